"""Oscillation of a formula between adjacent values of an input, where no row can confirm it."""

import numpy as np

from ..fitting.dataset import Dataset
from ..machine.programs import Programs
from .guard import may_have_poles

SEGMENT_COUNT = 96
MAX_SEGMENT_LENGTH = 1.5
"""In median gaps of the input. Across a longer gap, a periodic pattern that the other rows confirm may continue."""
JITTER = 0.1
"""The maximum random shift of a segment's interior points, as a fraction of its length. It prevents aliasing."""


class OscillationEstimator:
    """Measure oscillation at five points on short segments, each from a row towards the next value of one input."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        rng = np.random.default_rng(0)
        # A binary input has no intermediate values.
        levels = {axis: values for axis, values in enumerate(map(np.unique, data.X.T)) if len(values) > 2}
        axes = np.resize(rng.permutation(list(levels)), SEGMENT_COUNT if levels else 0).astype(int)
        rows = np.resize(rng.permutation(len(data)), len(axes))
        steps = np.zeros((len(axes), data.X.shape[1]))
        for axis in set(axes.tolist()):
            values = levels[axis]
            axis_mask = axes == axis
            indices = values.searchsorted(data.X[rows[axis_mask], axis])
            max_step = MAX_SEGMENT_LENGTH * np.median(np.diff(values))
            neighbors = np.where(indices + 1 < len(values), indices + 1, indices - 1)
            steps[axis_mask, axis] = np.clip(values[neighbors] - values[indices], -max_step, max_step)

        fractions = np.linspace(0, 1, 5)[:, None].repeat(len(axes), axis=1)
        fractions[1:-1] += rng.uniform(-JITTER, JITTER, (3, len(axes)))
        self._points = (data.X[rows] + fractions[:, :, None] * steps).reshape(-1, data.X.shape[1])
        # The coefficients of the fourth divided difference: the component of five values that no cubic fits.
        coefficients = 1 / np.prod(fractions[:, None] - fractions + np.eye(5)[:, :, None], axis=1)
        self._coefficients = coefficients / np.linalg.norm(coefficients, axis=0)
        weights = np.ones(len(rows)) if data.weights is None else len(data) * data.weights[rows]
        self._weights = weights * len(levels) / SEGMENT_COUNT

    @np.errstate(all="ignore")
    def __call__(self, tree: Programs) -> float:
        """Return one tree's mean squared oscillation, summed over the inputs, as a fraction of the target's variance.

        The amplitude is the smaller of the excursion beyond the segment's end values, which is 0 for a steep step, and
        the residual of a cubic fit, which is near 0 for a smooth peak.
        """
        values = tree.predict(self._points).reshape(5, -1) / self.data.scale
        end_values = values[::4]
        excursion = np.maximum(values.max(axis=0) - end_values.max(axis=0), end_values.min(axis=0) - values.min(axis=0))
        cubic_residual = abs((self._coefficients * values).sum(axis=0))
        variance = self._weights @ np.minimum(excursion, cubic_residual) ** 2
        # Poles have a separate penalty.
        return float(variance) if variance > 0 and not may_have_poles(tree, self.data.box)[0] else 0.0
