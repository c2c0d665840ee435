"""Segments between neighboring rows, along which the WN score evaluates a model."""

from typing import NamedTuple

import numpy as np

from ..formulas.extrapolation import find_binary_columns
from ..machine.jit import kernel, subroutine

_MIN_SPACING = 1e-3
"""Scaled rows closer than this are merged."""
_MAX_CANDIDATE_COUNT = 32_768


class Segments(NamedTuple):
    starts: np.ndarray
    ends: np.ndarray


def compute_interdecile_range(values: np.ndarray) -> np.ndarray:
    """Return each column's 10% to 90% range, which is robust to outliers; if that is 0, its full range, or else 1."""
    minimum, low, high, maximum = np.percentile(values, [0, 10, 90, 100], axis=0)
    round_off = 16 * np.spacing(np.maximum(np.abs(low), np.abs(high)))
    return np.where(high - low > round_off, high - low, np.where(maximum > minimum, maximum - minimum, 1.0))


@subroutine
def _squared_distance(points: np.ndarray, i: int, j: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (points[i, axis] - points[j, axis]) ** 2
    return total


@kernel
def _traverse_points(
    points: np.ndarray, farthest: bool, spacing: float, order: np.ndarray, distances: np.ndarray, links: np.ndarray
) -> int:
    """Append point indices to ``order``, link each point to the nearest earlier one, and return the number appended.

    With ``farthest``, this is farthest-point sampling, which stops at the distance ``spacing``. Otherwise it is Prim's
    algorithm, and ``links`` is the minimum spanning tree. ``distances`` is squared, and -1 for added points.
    """
    next_index = 0
    for count in range(len(order)):
        order[count] = next_index
        distances[next_index] = -1.0
        added_index = next_index
        next_index = -1
        for i in range(len(points)):
            if distances[i] < 0:
                continue
            distance = _squared_distance(points, i, added_index)
            if distance < distances[i]:
                distances[i] = distance
                links[i] = added_index
            if next_index < 0 or (
                distances[i] > distances[next_index] if farthest else distances[i] < distances[next_index]
            ):
                next_index = i
        if next_index < 0 or (farthest and distances[next_index] <= spacing * spacing):
            return count + 1
    return len(order)


@kernel
def _find_nearest_larger(points: np.ndarray, distances: np.ndarray, links: np.ndarray) -> None:
    """Write to ``links``, for each point and axis, the index of the nearest point that is larger on that axis."""
    for i in range(len(points)):
        for j in range(len(points)):
            distance = _squared_distance(points, i, j)
            for axis in range(points.shape[1]):
                if distance < distances[i, axis] and points[j, axis] > points[i, axis]:
                    distances[i, axis] = distance
                    links[i, axis] = j


def _compute_traversal(
    points: np.ndarray, farthest: bool, max_count: int, spacing: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``order`` and ``links`` of `_traverse_points`, for at most ``max_count`` points."""
    order = np.zeros(min(max_count, len(points)), np.int64)
    links = np.zeros(len(points), np.int64)
    count = _traverse_points(
        np.ascontiguousarray(points), farthest, spacing, order, np.full(len(points), np.inf), links
    )
    return order[:count], links


def _sample_indices_evenly(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max(max_count, 0))).round().astype(int)


def _sample_distinct_rows(X: np.ndarray, max_count: int) -> np.ndarray:
    """Return the sorted distinct rows; above ``max_count``, those of a sample that includes each column's extremes."""
    if len(X) > max_count:
        sample = np.random.default_rng(0).choice(len(X), max_count, replace=False)
        X = X[np.concatenate([sample, X.argmin(axis=0), X.argmax(axis=0)])]
    return np.unique(X, axis=0)


def _find_default_pairs(points: np.ndarray, max_count: int) -> np.ndarray:
    """Return the minimum spanning tree's edges, which cross any pole that separates the rows, then per-axis edges."""
    n, d = points.shape
    if d == 1:
        return np.column_stack([np.arange(n - 1), np.arange(1, n)])
    tree = np.sort(np.column_stack([np.arange(n), _compute_traversal(points, False, n)[1]])[1:], axis=1)
    links = np.full((n, d), -1)
    _find_nearest_larger(np.ascontiguousarray(points), np.full((n, d), np.inf), links)
    rows, axes = np.nonzero(links >= 0)
    edges = np.sort(np.column_stack([rows, links[rows, axes]]), axis=1)
    extra = np.setdiff1d(edges @ [n, 1], tree @ [n, 1])
    return np.vstack(
        [tree, np.column_stack(np.divmod(extra[_sample_indices_evenly(len(extra), max_count - len(tree))], n))]
    )


def _find_nearest_pairs(points: np.ndarray, neighbors: int) -> np.ndarray:
    from scipy.spatial import KDTree

    k = min(neighbors, len(points) - 1)
    nearest = KDTree(points).query(points, list(range(2, k + 2)))[1]
    return np.column_stack([np.repeat(np.arange(len(points)), k), nearest.ravel()])


def _extend_segments_to_box(rows: np.ndarray, step: float, box: np.ndarray, max_count: int) -> Segments:
    """Return segments at the mean spacing ``step``, from the data's ends to those of ``box`` (thesis, section 4.2)."""
    first, last = rows[0, 0], rows[-1, 0]
    margins = np.maximum([first - box[0, 0], box[1, 0] - last], 0.0)
    step = max(step, margins.sum() / max(max_count, 1))
    below, above = (np.arange(int(margin / step + 1e-9) + 1) * step for margin in margins)
    inner = np.append(first - below[:-1], last + above[:-1])
    outer = np.append(first - below[1:], last + above[1:])
    return Segments(np.minimum(inner, outer)[:max_count, None], np.maximum(inner, outer)[:max_count, None])


def _sample_box_segments(
    rows: np.ndarray, scales: np.ndarray, box: np.ndarray, count: int, rng: np.random.Generator
) -> Segments:
    """Return segments to ``count`` random points of ``box``, each from its nearest row."""
    from scipy.spatial import KDTree

    extra = rng.uniform(box[0], box[1], (count, rows.shape[1]))
    return Segments(rows[KDTree((rows - rows[0]) / scales).query((extra - rows[0]) / scales)[1]], extra)


def find_segments(
    X: np.ndarray, scales: np.ndarray | None, neighbors: int | None, max_segments: int,
    box: np.ndarray | None, rng: np.random.Generator,
) -> Segments:  # fmt: skip
    """Return at most ``max_segments`` segments. If ``scales`` is None, they are in raw units, as in the thesis."""
    d = X.shape[1]
    rows = _sample_distinct_rows(X, max(_MAX_CANDIDATE_COUNT, 2 * max_segments))
    if len(rows) < 2:
        raise ValueError("The WN score needs at least two distinct points in X.")
    extent = np.ptp(rows, axis=0)
    mean_step = extent[0] / (len(rows) - 1)
    if scales is None:
        # Merge only rows that are equal up to round-off.
        points = rows
        spacing = 1e-8 * float(extent.max())
    else:
        # Rounded, so that ties on a grid break the same way in any units.
        points = np.round((rows - rows.min(axis=0)) / scales * 2**24) / 2**24
        spacing = _MIN_SPACING

    domain_segments = Segments(rows[:0], rows[:0])
    if box is not None and d == 1:
        domain_segments = _extend_segments_to_box(
            rows, mean_step, box, max(max_segments // 2, max_segments - len(rows) + 1)
        )
    elif box is not None:
        count = min(max(len(rows), 64), max_segments // 4)
        domain_segments = _sample_box_segments(rows, np.ones(d) if scales is None else scales, box, count, rng)
    capacity = max_segments - len(domain_segments.starts)
    if neighbors:
        max_row_count = capacity // neighbors
    elif d == 1:
        max_row_count = capacity + 1
    else:
        max_row_count = capacity // 2 + 1
    row_indices = np.sort(_compute_traversal(points, True, max(max_row_count, 2), spacing)[0])
    pairs = (
        _find_nearest_pairs(points[row_indices], neighbors)
        if neighbors
        else _find_default_pairs(points[row_indices], capacity)
    )

    starts, ends = (np.vstack([rows[row_indices[pairs[:capacity, side]]], domain_segments[side]]) for side in (0, 1))
    if d > 1 and scales is not None:
        # A binary column has no intermediate values, so hold it fixed.
        ends = np.where(find_binary_columns(rows), starts, ends)
    lengths = np.linalg.norm((ends - starts) / (1.0 if scales is None else scales), axis=1)
    return Segments(starts[lengths > spacing / 2], ends[lengths > spacing / 2])
