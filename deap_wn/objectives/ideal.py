"""The ideal WN score (thesis, section 3.3): the limit of ever finer partitions, for one input."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .wn import SegmentSet, evaluate_model, prepare_score_arguments

_GRID_SIZE = 257
_REFINEMENT_COUNT = 3
"""The number of grids searched on each segment. Each spans the two cells around the previous grid's maximum."""


def _estimate_derivative(function: Any, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return second-order differences that stay on the segment, outside which the model may be undefined."""
    step = 1e-5 * (high - low) * np.where(x < (low + high) / 2, 1.0, -1.0)
    f0, f1, f2 = (evaluate_model(function, (x + k * step).reshape(-1, 1)).reshape(x.shape) for k in range(3))
    return (4 * f1 - 3 * f0 - f2) / (2 * step)


@np.errstate(all="ignore")
def ideal_wn_score(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *,
    derivative: Callable[[np.ndarray], ArrayLike] | None = None,
    scale: bool = True, aggregate: str = "max", domain: tuple[float, float] | None = None,
) -> float:  # fmt: skip
    """Return the largest angle between a segment's chord and any tangent on it (equation 3.15).

    It is defined for differentiable models of one input. ``derivative`` takes and returns arrays as
    ``model`` does; by default it is estimated. The other parameters are those of `wn_score`.
    """
    function, inputs, target = prepare_score_arguments(model, X, y, scale)
    if inputs.shape[1] != 1:
        raise ValueError(f"The ideal score is defined for one input, but X has {inputs.shape[1]}.")
    segments = SegmentSet(inputs, target, np.random.default_rng(0), scale=scale, aggregate=aggregate, domain=domain)
    starts, ends = segments.starts, segments.ends
    units = segments.units[:, None]
    chords = np.arctan((evaluate_model(function, ends) - evaluate_model(function, starts))[:, None] * units)

    low, high = starts, ends
    max_angles = np.zeros(len(starts))
    for _ in range(_REFINEMENT_COUNT):
        x = low + np.linspace(0, 1, _GRID_SIZE) * (high - low)
        if derivative is None:
            tangents = _estimate_derivative(function, x, starts, ends)
        else:
            tangents = evaluate_model(derivative, x.reshape(-1, 1)).reshape(x.shape)
        angles = np.nan_to_num(np.abs(np.arctan(tangents * (ends - starts) * units) - chords), nan=math.pi)
        max_angles = np.maximum(max_angles, angles.max(axis=1))
        peak = np.take_along_axis(x, angles.argmax(axis=1)[:, None], axis=1)
        cell_width = (high - low) / (_GRID_SIZE - 1)
        low, high = np.maximum(peak - cell_width, starts), np.minimum(peak + cell_width, ends)
    return segments.aggregate_angles(max_angles)
