"""The Worst Neighbors score (thesis, section 3.2), for any function.

Along each segment between neighboring rows, compare the model's chord with its chords on the
subsegments of a partition. The segment's score is the largest angle between them (equation 3.2), and the
model's is the largest or the mean over the segments (equation 3.3).
"""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..fitting.dataset import validate_domain
from ..machine.jit import kernel, subroutine
from ..validation import check_choice, check_count, get_column_labels, validate_inputs, validate_target
from .neighbors import compute_interdecile_range, find_segments
from .partitions import MAX_POINTS, PARTITIONS, draw_partitions

MAX_SEGMENTS = 2048
_ROUND_OFF = 4 * np.finfo(float).eps

Seed = int | np.random.Generator | None


@subroutine
def slopes(
    values: np.ndarray, inverse_steps: np.ndarray, slope_scale: float, relative_roundoff: float
) -> tuple[float, float, float]:
    """Return the slope of one segment's chord, and the minimum and maximum slope of its subsegments.

    The chord's slope is NaN if any of ``values`` is not finite. ``inverse_steps`` is 1 over each step of the partition,
    and ``slope_scale`` converts a rise over the full segment to a slope. Each subsegment's slope is moved towards the
    chord's by its round-off error; ``relative_roundoff`` is that of the inputs, as a fraction of the segment's length.
    """
    first, last = values[0], values[len(inverse_steps)]
    chord = last - first
    tolerance = _ROUND_OFF * (abs(first) + abs(last)) + relative_roundoff * (abs(chord) + 1 / slope_scale)
    min_slope, max_slope = chord, chord
    nan_flag = 0.0
    for j in range(len(inverse_steps)):
        rise = values[j + 1] - values[j]
        min_slope = min(min_slope, (rise + tolerance) * inverse_steps[j])
        max_slope = max(max_slope, (rise - tolerance) * inverse_steps[j])
        nan_flag += rise
    return chord * slope_scale + 0.0 * nan_flag, min_slope * slope_scale, max_slope * slope_scale


@subroutine
def worst_angle(chord: float, min_slope: float, max_slope: float) -> float:
    """Return the angle of equation 3.2. arctan is monotone, so only the extreme slopes matter; it is exact near 0."""
    if math.isnan(chord):
        return math.pi
    return max(math.atan(max_slope) - math.atan(chord), math.atan(chord) - math.atan(min_slope))


@kernel
def _compute_worst_angles(
    values: np.ndarray,
    inverse_steps: np.ndarray,
    slope_scales: np.ndarray,
    relative_roundoffs: np.ndarray,
    out: np.ndarray,
) -> None:
    for k in range(len(out)):
        chord, min_slope, max_slope = slopes(values[k], inverse_steps[k], slope_scales[k], relative_roundoffs[k])
        out[k] = worst_angle(chord, min_slope, max_slope) if math.isfinite(values[k, 0]) else math.pi


def _create_rng(rng: Seed) -> np.random.Generator:
    """Return a generator. If ``rng`` is None, seed it from ``random``, so that ``random.seed`` fixes a DEAP run."""
    return np.random.default_rng(random.getrandbits(64) if rng is None else rng)


class SegmentSet:
    """The segments of one data set and the options of `wn_score`, prepared once for many models.

    Pickles and checkpoints store the names of this class and its attributes.

    Attributes
    ----------
    starts, ends : ndarray of shape (n_segments, n_inputs)
    units : ndarray of shape (n_segments,)
        The factor that converts a rise over each segment to a slope.
    blurs : ndarray of shape (n_segments,)
        The round-off error of the inputs, as a fraction of each segment's length.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray | None, rng: np.random.Generator, *,
        scale: bool = True, points: int = 10, partition: str = "jittered", aggregate: str = "max",
        neighbors: int | None = None, max_segments: int = MAX_SEGMENTS,
        domain: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:  # fmt: skip
        check_choice("scale", scale, (True, False))
        check_choice("partition", partition, PARTITIONS)
        check_choice("aggregate", aggregate, ("max", "mean"))
        check_count("points", points, 2, MAX_POINTS)
        check_count("max_segments", max_segments, 1)
        if neighbors is not None:
            check_count("neighbors", neighbors, 1)
        if len(X) < 2:
            raise ValueError("The WN score needs at least two distinct points in X.")
        self.points = int(points)
        self.partition = partition
        self.aggregate = aggregate
        scales = compute_interdecile_range(X) if scale else np.ones(X.shape[1])
        box = None if domain is None else validate_domain(domain, X.shape[1])
        self.starts, self.ends = find_segments(X, scales if scale else None, neighbors, max_segments, box, rng)

        lengths = np.linalg.norm((self.ends - self.starts) / scales, axis=1)
        magnitudes = np.where(self.starts == self.ends, 0.0, np.maximum(abs(self.starts), abs(self.ends))) / scales
        self.blurs = _ROUND_OFF * np.linalg.norm(magnitudes, axis=1) / lengths
        self.units = 1 / (lengths * (compute_interdecile_range(y) if scale and y is not None and len(y) else 1.0))

    def get_fingerprint_fields(self) -> tuple[Any, ...]:
        """Return a tuple that is equal for two instances that give the same scores."""
        return self.points, self.partition, self.aggregate, self.ends.tobytes(), self.units.astype("f4").tobytes()

    def compute_angles(self, function: Callable[[np.ndarray], ArrayLike], rng: np.random.Generator) -> np.ndarray:
        """Return each segment's worst angle, on newly drawn partitions."""
        angles = np.empty(len(self.starts))
        if len(angles):
            partitions = draw_partitions(self.partition, len(angles), self.points, rng)
            points = self.starts[:, None] + partitions[:, :, None] * (self.ends - self.starts)[:, None]
            points[:, -1] = self.ends
            values = evaluate_model(function, points.reshape(partitions.size, -1))
            _compute_worst_angles(
                values.reshape(partitions.shape), compute_inverse_steps(partitions), self.units, self.blurs, angles
            )
        return angles

    def aggregate_angles(self, angles: np.ndarray) -> float:
        """Return the score of equation 3.3. A model with a non-finite value scores pi under the mean too."""
        if len(angles) == 0:
            return 0.0
        return float(angles.max() if self.aggregate == "max" or angles.max() == math.pi else angles.mean())


def compute_inverse_steps(partitions: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(np.diff(partitions), 1e-300)


def evaluate_model(function: Callable[[np.ndarray], ArrayLike], X: np.ndarray) -> np.ndarray:
    """Return ``function(X)`` as one float per row, with NaN for complex and masked values."""
    with np.errstate(all="ignore"):
        values = np.asanyarray(function(X))
    if values.shape not in ((), (len(X),), (len(X), 1)):
        raise ValueError(f"The model must return one value per row; got shape {values.shape} for X of shape {X.shape}.")
    real = np.where(np.iscomplex(values) | np.ma.getmask(values), np.nan, values.real)
    return np.array(np.broadcast_to(real.ravel(), len(X)), dtype=float)


def prepare_score_arguments(
    model: Any, X: Any, y: ArrayLike | None, scale: bool
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Return ``model`` as a function of arrays, the validated inputs, and the values whose range scales the output."""
    function = getattr(model, "predict", model)
    if not callable(function):
        raise TypeError(f"model must be a function of X or have predict, but is {type(model).__name__}.")
    bound_instance = getattr(function, "__self__", None)
    names = getattr(bound_instance, "names", None) if get_column_labels(X) else None
    if (features := getattr(bound_instance, "feature_names_in_", None)) is not None:
        import pandas as pd

        predict = function
        names = list(features)

        def function(points: np.ndarray) -> ArrayLike:
            return predict(pd.DataFrame(points, columns=names))

    inputs = validate_inputs(X, names, strict=True)
    if y is not None:
        return function, inputs, validate_target(y, len(inputs))
    predictions = evaluate_model(function, inputs.copy()) if scale and len(inputs) else np.empty(0)
    return function, inputs, predictions[np.isfinite(predictions)]


def wn_score(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *,
    scale: bool = True, points: int = 10, partition: str = "jittered", aggregate: str = "max",
    neighbors: int | None = None, max_segments: int = MAX_SEGMENTS,
    domain: tuple[ArrayLike, ArrayLike] | None = None, rng: Seed = None,
) -> float:  # fmt: skip
    """Return how sharply a model turns between neighboring rows: 0 for a plane, up to pi for a pole.

    Parameters
    ----------
    model : callable, or an object with ``predict``
        Maps an array of shape (n_samples, n_inputs) to one of shape (n_samples,).
    X : array-like of shape (n_samples, n_inputs), or (n_samples,) for one input
    y : array-like of shape (n_samples,), optional
        Only its 10% to 90% range is used, to scale the output. The default is the model's predictions on ``X``.
    scale : bool
        Divide each axis by its 10% to 90% range, so that units do not matter. False gives the
        thesis's definition, in raw units.
    points : int
        The number of elements of each partition, both ends included.
    partition : {"jittered", "random", "semi-uniform", "uniform"}
    aggregate : {"max", "mean"}
        How the segments' angles combine.
    neighbors : int, optional
        Join each row to this many nearest ones, as the thesis does, instead of the default segments.
    max_segments : int
        The maximum number of segments, which bounds the cost. Rows are subsampled evenly to meet it.
    domain : (low, high), optional
        Also evaluate the model beyond the data, out to these bounds: each a number, or one per input.
    rng : int or numpy.random.Generator, optional
        Seeds the partitions. By default they follow ``random.seed``.

    Returns
    -------
    float
        Radians; pi if the model is not finite at some point.
    """
    function, inputs, target = prepare_score_arguments(model, X, y, scale)
    rng = _create_rng(rng)
    segments = SegmentSet(
        inputs, target, rng, scale=scale, points=points, partition=partition, aggregate=aggregate,
        neighbors=neighbors, max_segments=max_segments, domain=domain,
    )  # fmt: skip
    return segments.aggregate_angles(segments.compute_angles(function, rng))


def wn_angles(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, rng: Seed = None, **options: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each segment's start, end and worst angle. The parameters are those of `wn_score`."""
    function, inputs, target = prepare_score_arguments(model, X, y, options.get("scale", True))
    rng = _create_rng(rng)
    segments = SegmentSet(inputs, target, rng, **options)
    return segments.starts, segments.ends, segments.compute_angles(function, rng)
