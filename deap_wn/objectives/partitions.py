"""Partitions of [0, 1]: the positions along a segment at which the model is evaluated (thesis, section 3.1)."""

import numpy as np

PARTITIONS = ("jittered", "random", "semi-uniform", "uniform")
MAX_POINTS = 100_000


def draw_partitions(kind: str, count: int, point_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return ``count`` partitions of ``point_count`` elements each, both ends included."""
    partitions = np.tile(np.linspace(0.0, 1.0, point_count), (count, 1))
    inner = partitions[:, 1:-1]
    if kind == "jittered":
        # Every step is at least half the uniform step, so round-off cannot dominate its slope.
        inner += rng.uniform(-0.25, 0.25, inner.shape) / (point_count - 1)
    elif kind == "random":
        inner[:] = np.sort(rng.random(inner.shape), axis=1)
    elif kind == "semi-uniform":
        inner[:] = (np.arange(point_count - 2) + rng.random(inner.shape)) / max(point_count - 2, 1)
    return partitions
