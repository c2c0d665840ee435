"""Nearest neighbours of rows, and a test for whether a subset of the rows is clustered."""

import numpy as np

CLUSTER_SIZES = np.array([2, 4, 8, 16])
"""The cluster sizes that are tested, each as the number of marked neighbours of a marked row."""
SIGNIFICANCE_LEVEL = 0.02
"""The probability of finding a cluster among rows that are marked at random."""


def compute_column_ranks(X: np.ndarray) -> np.ndarray:
    """Return twice the average rank of each value in its column, so that distances ignore units and spacing."""
    sorted_columns = np.sort(X, axis=0).T
    return np.column_stack(
        [column.searchsorted(x) + column.searchsorted(x, "right") for x, column in zip(X.T, sorted_columns)]
    )


def find_nearest_neighbors(points: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Return, for each index in ``rows``, the indices of the ``count`` nearest other ``points``."""
    from scipy.spatial import KDTree

    count = min(count, len(points) - 1)
    neighbors = KDTree(points).query(points[rows], count + 1)[1]
    is_other = neighbors != rows[:, None]
    is_other[is_other.all(axis=1), -1] = False  # Among equal points, the query may not return the row itself.
    return neighbors[is_other].reshape(len(rows), count)


def find_clustered_rows(points: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return a mask of the ``marked`` rows with significantly many marked neighbours, in one input or in all."""
    from scipy.spatial import KDTree
    from scipy.special import bdtrc

    is_clustered = np.zeros(len(points), bool)
    marked_count = np.count_nonzero(marked)
    sizes = CLUSTER_SIZES[marked_count > CLUSTER_SIZES]
    if not len(sizes):
        return is_clustered
    projections = [points, *points.T[:, :, None]] if points.shape[1] > 1 else [points]
    for projection in projections:
        radii = KDTree(projection[marked]).query(projection[marked], sizes + 1)[0]
        centers = projection[marked, None].repeat(len(sizes), 1)
        neighbor_counts = KDTree(projection).query_ball_point(centers, radii + 0.5, return_length=True) - 1
        p_values = bdtrc(sizes - 1, marked_count - 1, neighbor_counts / (len(points) - 1))
        is_clustered[marked] |= p_values.min(axis=1) * radii.size * len(projections) < SIGNIFICANCE_LEVEL
    return is_clustered
