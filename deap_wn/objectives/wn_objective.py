"""The WN scores of a population, computed in one kernel."""

import math
import random
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..machine.encoding import get_codec
from ..machine.interpreter import CONSTANT, TILE, Machine, run_forward_pass
from ..machine.jit import kernel, subroutine
from ..machine.programs import Programs, allocate_aligned
from ..primitives.lanes import WIDTH
from ..validation import validate_inputs, validate_target
from .partitions import draw_partitions
from .wn import SegmentSet, compute_inverse_steps, slopes, worst_angle

FRONT_SEGMENT_COUNT = 512
"""The maximum number of segments for an estimator, whose front may hold a hundred models of a thousand nodes."""
_PARTITION_POOL_SIZE = 1024
_BATCH_SIZE = 256
"""The number of points evaluated at a time."""
_PRUNING_BATCH_SIZE = 128
"""The batch size with dominance pruning. A smaller batch shows sooner that a tree is dominated, as most trees are."""


class _Layout(NamedTuple):
    """The arrays of a `SegmentSet`, and a pool of partitions from which a seed selects one for each segment."""

    starts: np.ndarray
    ends: np.ndarray
    slope_scales: np.ndarray
    relative_roundoffs: np.ndarray
    partitions: np.ndarray
    inverse_steps: np.ndarray


@lru_cache(maxsize=8)
def _get_partition_pool(kind: str, point_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return partitions and their inverse steps. Drawing new ones would cost more than evaluating the trees on them."""
    partitions = draw_partitions(
        kind, _PARTITION_POOL_SIZE if point_count <= 1024 else 16, point_count, np.random.default_rng(0)
    )
    return partitions, compute_inverse_steps(partitions)


@subroutine
def _combine_hash(seed: int, item: int) -> int:
    """Return a non-negative integer whose bits all depend on both ``seed`` and ``item``."""
    state = (seed ^ item) * 0x2545F4914F6CDD1D + 0x1E3779B97F4A7C15
    state = (state ^ state >> 31) * 0x3F58476D1CE4E5B9
    return (state ^ state >> 29) & 0x3FFFFFFFFFFFFFFF


@kernel
def _hash_trees_into_seeds(seeds: np.ndarray, symbols: np.ndarray, value_bits: np.ndarray, ends: np.ndarray) -> None:
    """Hash each tree's nodes into its entry of ``seeds``, which is then independent of the other trees."""
    for tree in range(len(ends)):
        for node in range(ends[tree - 1] if tree else 0, ends[tree]):
            seeds[tree] = _combine_hash(seeds[tree], value_bits[node] if symbols[node] == CONSTANT else symbols[node])


@subroutine
def _write_points(
    layout: _Layout, seed: int, first: int, last: int, points: np.ndarray, partition_indices: np.ndarray
) -> None:
    """Write the points of segments ``first`` to ``last`` (exclusive), and the index of each one's partition."""
    point_count = layout.partitions.shape[1]
    for k in range(first, last):
        partition_indices[k] = _combine_hash(seed, k) & len(layout.partitions) - 1
        partition = layout.partitions[partition_indices[k]]
        for axis in range(len(points)):
            start, end = layout.starts[k, axis], layout.ends[k, axis]
            row = points[axis][(k - first) * point_count :]
            for j in range(point_count - 1):
                row[j] = start + partition[j] * (end - start)
            row[point_count - 1] = end


@subroutine
def _find_score_threshold(costs: np.ndarray, scores: np.ndarray, front: np.ndarray, front_size: int, row: int) -> float:
    """Return the lowest score among the members of ``front`` that are no worse than ``row`` in all ``costs``.

    The result is negative if ``row`` is dominated whatever its score, by a member that scores 0 and has a lower cost.
    """
    threshold = math.pi
    for member in front[:front_size]:
        if scores[member] <= threshold:
            is_no_worse = True
            is_better = False
            for objective in range(costs.shape[1]):
                is_no_worse &= costs[member, objective] <= costs[row, objective]
                is_better |= costs[member, objective] < costs[row, objective]
            if is_no_worse and is_better and scores[member] == 0:
                return -1.0
            if is_no_worse:
                threshold = scores[member]
    return threshold


@subroutine
def _find_duplicate(seeds: np.ndarray, costs: np.ndarray, front: np.ndarray, front_size: int, tree: int) -> int:
    """Return the member of ``front`` with the per-tree seed and ``costs`` of ``tree``, and so its score; or -1."""
    for member in front[:front_size]:
        if member < len(seeds) and seeds[member] == seeds[tree]:
            is_equal = True
            for objective in range(costs.shape[1]):
                is_equal &= costs[member, objective] == costs[tree, objective]
            if is_equal:
                return member
    return -1


@kernel
def _score_trees(
    machine: Machine, layout: _Layout, use_mean: bool, per_individual: bool, seeds: np.ndarray, order: np.ndarray,
    costs: np.ndarray, scores: np.ndarray,
    points: np.ndarray, batch_seeds: np.ndarray, partition_indices: np.ndarray, values: np.ndarray,
) -> None:  # fmt: skip
    """Score the trees in ``order``, which starts with any reference rows: rows past the last tree, with known scores.

    ``costs`` holds each row's other objectives. If it has any columns, scoring a tree stops as soon as the partial
    score shows that it is dominated. The non-dominated rows overwrite the start of ``order``.
    ``batch_seeds`` holds the seed for which each batch of ``points`` was last written.
    """
    segment_count = len(layout.slope_scales)
    point_count = layout.partitions.shape[1]
    segments_per_batch = points.shape[2] // point_count
    front_size = len(order) - len(seeds)
    for position in range(front_size, len(order)):
        tree = order[position]
        duplicate = (
            _find_duplicate(seeds, costs, order, front_size, tree) if per_individual and costs.shape[1] > 0 else -1
        )
        if duplicate >= 0:
            scores[tree] = scores[duplicate]
            continue
        threshold = _find_score_threshold(costs, scores, order, front_size, tree) if costs.shape[1] else math.pi
        max_angle, sine, cosine = 0.0, 0.0, 1.0
        angle_sum = 0.0
        for batch in range(len(batch_seeds)):
            if max_angle > threshold or max_angle == math.pi:
                break
            first = batch * segments_per_batch
            last = min(segment_count, (batch + 1) * segments_per_batch)
            if batch_seeds[batch] != seeds[tree]:
                _write_points(layout, seeds[tree], first, last, points[batch], partition_indices)
                batch_seeds[batch] = seeds[tree]
            for offset in range(0, (last - first) * point_count, TILE):
                n = min(TILE, (last - first) * point_count - offset)
                run_forward_pass(machine, tree, points[batch], offset, n, values[offset:])
            for k in range(first, last):
                segment_values = values[(k - first) * point_count :]
                inverse_steps = layout.inverse_steps[partition_indices[k]]
                chord, min_slope, max_slope = slopes(
                    segment_values, inverse_steps, layout.slope_scales[k], layout.relative_roundoffs[k]
                )
                # Most segments do not exceed max_angle, which the tangent subtraction formula shows without an arctan.
                above = (max_slope - chord) * cosine - (1 + max_slope * chord) * sine
                below = (chord - min_slope) * cosine - (1 + min_slope * chord) * sine
                if use_mean or not (-1e300 < above <= 0 and -1e300 < below <= 0):
                    angle = worst_angle(chord, min_slope, max_slope)
                    angle_sum += angle
                    if angle > max_angle:
                        max_angle, sine, cosine = angle, math.sin(angle), math.cos(angle)
        scores[tree] = angle_sum / max(segment_count, 1) if use_mean and max_angle < math.pi else max_angle
        if max_angle < threshold:
            order[front_size] = tree
            front_size += 1


class WNScorer:
    """Score encoded trees on one `SegmentSet`. The partitions depend only on the seed."""

    def __init__(self, segments: SegmentSet, per_individual: bool = False) -> None:
        self.segment_set = segments
        self.per_individual = per_individual
        self._workspaces: dict[int, list[tuple[Any, ...]]] = {_BATCH_SIZE: [], _PRUNING_BATCH_SIZE: []}

    def __reduce__(self) -> tuple[Any, ...]:
        return WNScorer, (self.segment_set, self.per_individual)

    def _create_workspace(self, batch_size: int) -> tuple[Any, ...]:
        """Return the ``layout`` argument of `_score_trees`, followed by its four buffers."""
        segments = self.segment_set
        pool = _get_partition_pool(segments.partition, segments.points)
        layout = _Layout(segments.starts, segments.ends, segments.units, segments.blurs, *pool)
        segment_count, input_count = segments.starts.shape
        length = max(batch_size, segments.points + -segments.points % WIDTH)
        batch_count = -(-segment_count // (length // segments.points))
        points = allocate_aligned(batch_count * input_count, length).reshape(batch_count, input_count, length)
        return layout, points, np.full(batch_count, -1), np.zeros(segment_count, np.int64), np.zeros(length)

    def __call__(
        self, programs: Programs, seeds: ArrayLike,
        costs: np.ndarray | None = None, reference_costs: np.ndarray | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Return each tree's score, on the partitions of its seed.

        Given ``costs``, the trees' other objectives, a dominated tree may get only a lower bound, which still shows
        that it is dominated. ``reference_costs`` has further rows that may dominate, each with its WN score appended.
        """
        n = len(programs)
        tree_seeds = np.empty(n, np.int64)
        tree_seeds[:] = seeds
        if self.per_individual:
            _hash_trees_into_seeds(tree_seeds, programs.symbols, programs.values.view(np.int64), programs.ends)
        use_mean = self.segment_set.aggregate == "mean"
        scores = np.empty(n)
        if costs is None or use_mean or costs.shape[1] == 0:
            costs = np.empty((n, 0))
            order = np.arange(n)
        else:
            order = np.lexsort(costs.T[::-1])
            if reference_costs is not None:
                costs = np.concatenate([costs, reference_costs[:, :-1]])
                scores = np.concatenate([scores, reference_costs[:, -1]])
                order = np.concatenate([np.arange(n, len(scores)), order])
        batch_size = _PRUNING_BATCH_SIZE if costs.shape[1] else _BATCH_SIZE
        # Each concurrent call takes a separate workspace, which makes the scorer thread-safe.
        try:
            workspace = self._workspaces[batch_size].pop()
        except IndexError:
            workspace = self._create_workspace(batch_size)
        costs = np.ascontiguousarray(costs)
        _score_trees(
            programs.machine, workspace[0], use_mean, bool(self.per_individual), tree_seeds, order, costs, scores,
            *workspace[1:],
        )  # fmt: skip
        self._workspaces[batch_size].append(workspace)
        return scores[:n]


def create_scorer(data: Dataset) -> WNScorer | None:
    """Return an estimator's scorer for ``data``, or None if no input varies."""
    if not len(data.varying_columns):
        return None
    domain = None if data.domain is None else (data.domain[0], data.domain[1])
    return WNScorer(
        SegmentSet(data.X, data.y, np.random.default_rng(0), max_segments=FRONT_SEGMENT_COUNT, domain=domain)
    )


class WNObjective:
    """The WN score as a function of an individual, for a manually configured toolbox.

    Each call draws new partitions from ``random``. The options are those of `wn_score`.
    """

    def __init__(self, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike, **options: Any) -> None:
        self.codec = get_codec(pset)
        inputs = validate_inputs(X, self.codec.names)
        self.scorer = WNScorer(SegmentSet(inputs, validate_target(y, len(inputs)), np.random.default_rng(0), **options))

    def __call__(self, individual: gp.PrimitiveTree) -> float:
        return float(self.scorer(self.codec.to_programs([individual]), random.getrandbits(62))[0])
