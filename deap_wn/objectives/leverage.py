"""Leverage: the sensitivity of a formula's value at a point to the noise of the rows that its constants were fitted to.

For the Jacobian J with respect to the constants, and its row j at the point, it is ``h = j @ inv(J.T @ J) @ j``. A
prediction there has h times the noise variance. At a training row h <= 1, with equality if a constant fits only it.
"""

import math

import numpy as np

from ..fitting.algebra import DEPENDENCE_TOLERANCE, dot, multiply
from ..fitting.dataset import Dataset
from ..fitting.losses import Loss
from ..machine.derivatives import differentiate_tree
from ..machine.interpreter import CONSTANT, SLOT_LENGTH, Machine
from ..machine.jit import kernel
from ..machine.programs import Programs, allocate_aligned, to_padded_columns
from .wn import SegmentSet

SEGMENT_POINT_COUNT = 128
MAX_ROW_VARIANCE = 1e6
"""The cap at a training row, in noise variances. The penalty of a spike is then finite, but exceeds the gain of any
formula except the ground truth."""
MAX_UNLABELED_VARIANCE = 4.0
"""The cap at a point between the rows. It is low, because no new row falls between the levels of a discrete input."""
_MIN_SQUARED_NORM = 1e-200


@kernel
def _add_leverages(
    machine: Machine, inputs: np.ndarray, sqrt_weights: np.ndarray, row_count: int, constant_indices: np.ndarray,
    adjoints: np.ndarray, adjoint_rows: np.ndarray, basis: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Orthonormalize the Jacobian's columns on the first ``row_count`` points, and add their squares to ``out``."""
    differentiate_tree(machine, 0, inputs, sqrt_weights, 1.0, constant_indices, adjoints, adjoint_rows, basis)
    point_count = np.uint64(len(sqrt_weights))
    for k in range(len(constant_indices)):
        column = basis[k]
        squared_norm = dot(column, column)
        if not _MIN_SQUARED_NORM < squared_norm < 1 / _MIN_SQUARED_NORM:
            # In the user's units, the square of a derivative may overflow or underflow.
            max_magnitude = 0.0
            for i in range(point_count):
                max_magnitude = max(max_magnitude, abs(column[i]))
            multiply(column, 1 / max_magnitude, column, len(sqrt_weights))
            squared_norm = dot(column, column)
        if math.isnan(squared_norm):
            for i in range(point_count):
                column[i] = 0.0
            continue
        for j in range(k):
            previous = basis[j]
            projection = dot(previous[:row_count], column[:row_count])
            for i in range(point_count):
                column[i] -= projection * previous[i]
        # With this floor, a linearly dependent column vanishes, but one that is nonzero only between rows stays large.
        norm = math.sqrt(dot(column[:row_count], column[:row_count]) + DEPENDENCE_TOLERANCE**2 * squared_norm)
        multiply(column, 1 / norm, column, len(sqrt_weights))
        for i in range(point_count):
            out[i] += column[i] * column[i]


def sample_segment_points(segments: SegmentSet, ranges: np.ndarray) -> np.ndarray:
    """Return equidistant points along the ``segments`` that lie within ``ranges``, the ranges of the inputs."""
    endpoints = np.array([segments.starts, segments.ends])
    inside = np.flatnonzero(((ranges[0] <= endpoints) & (endpoints <= ranges[1])).all(axis=(0, 2)))
    # A segment's entry in `units` is inversely proportional to its length.
    offsets = np.append(0.0, np.cumsum(segments.units[inside].min(initial=np.inf) / segments.units[inside]))
    distances = (np.arange(SEGMENT_POINT_COUNT if len(inside) else 0) + 0.5) / SEGMENT_POINT_COUNT * offsets[-1]
    fractions, indices = np.modf(np.interp(distances, offsets, np.arange(len(offsets))))
    starts, ends = endpoints[:, inside[indices.astype(int)]]
    return starts + fractions[:, None] * (ends - starts)


class LeverageEstimator:
    """Compute the leverage of trees at the rows of ``data``, and at ``unlabeled_points`` between them."""

    def __init__(self, data: Dataset, loss: Loss, unlabeled_points: np.ndarray) -> None:
        self.data = data
        self.loss = loss
        self.unlabeled_points = unlabeled_points
        self._inputs = to_padded_columns(np.vstack([data.X, unlabeled_points]))
        self._target_order = np.argsort(data.y)

    def __call__(self, tree: Programs) -> tuple[np.ndarray, np.ndarray]:
        """Return the leverages at the rows and at the unlabeled points, for one tree with ``keep_intermediates``."""
        n = len(self.data)
        point_count = n + len(self.unlabeled_points)
        constant_indices = np.flatnonzero(tree.symbols == CONSTANT)
        workspace = allocate_aligned(len(constant_indices) + 2, point_count)
        sqrt_weights, out = workspace[-2:]
        sqrt_weights[:point_count] = 1.0
        if (weights := self.loss.compute_fitting_weights(tree, self.data)) is not None:
            # Weights tend to depend on the target's magnitude, so interpolate them at each point's prediction.
            predictions = tree.predict(self.unlabeled_points)[0]
            point_weights = np.interp(predictions, self.data.y[self._target_order], weights[self._target_order])
            sqrt_weights[:point_count] = np.sqrt(np.append(weights, point_weights))
        adjoints = allocate_aligned(tree.slot_count + len(constant_indices), SLOT_LENGTH, np.empty)
        adjoint_rows = np.full(len(tree.values), -1)
        _add_leverages(
            tree.machine, self._inputs, sqrt_weights, n, constant_indices, adjoints, adjoint_rows, workspace, out
        )
        return out[:n], out[n:point_count]

    def compute_excess_variance(self, tree: Programs) -> float:
        """Return twice the log-likelihood that ``tree`` loses on new rows, in excess of the loss at uniform leverage.

        In noise variances, the error variance is 1/(1 - h) at a left-out row, and 1 + h at an unlabeled point.
        """
        at_rows, at_points = self(tree)
        mean_leverage = at_rows.mean()
        row_factor = np.mean(1 / np.maximum(1 - at_rows, 1 / MAX_ROW_VARIANCE)) * (1 - mean_leverage)
        point_factor = 1.0
        if len(at_points):
            point_factor = (1 + np.fmin(at_points, MAX_UNLABELED_VARIANCE).mean()) / (1 + mean_leverage)
        return len(self.data) * math.log(max(row_factor, 1.0) * max(point_factor, 1.0))
