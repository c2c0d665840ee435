"""`DataScaler`: the data of `WNRegressor`'s search, with each column divided by its standard deviation."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..fitting.dataset import Dataset, find_extreme_rows
from ..formulas.model import compute_column_ranges
from ..formulas.rescaling import Affine, rescale_inputs
from ..machine.tokens import Input, Tokens, apply_primitive, substitute_inputs

_MANTISSA_BITS = 34
"""Scaled values are rounded to this precision, so that data in other units gives a bit-identical search."""
_RELATIVE_ROUNDOFF = 1e-15
_MAX_UNCENTERED_MEAN = 1000.0
"""In standard deviations. A target with a smaller mean is not centered, as its formula may have no intercept."""


def _compute_std(values: np.ndarray) -> float:
    """Return the standard deviation without overflow or underflow, or 0 if ``values`` differ only by round-off."""
    max_magnitude = float(np.abs(values).max())
    relative_std = float(np.std(values / max_magnitude)) if max_magnitude else 0.0
    return max_magnitude * relative_std if relative_std > _RELATIVE_ROUNDOFF else 0.0


def _round_mantissas(values: np.ndarray) -> np.ndarray:
    # A column far from zero needs additional bits for its offset.
    extra_bits = np.log2(np.maximum(np.abs(values).min(axis=0), 1.0)).round().astype(int)
    bit_counts = _MANTISSA_BITS + extra_bits
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.ldexp(mantissas, bit_counts).round(), exponents - bit_counts)


class DataScaler:
    """Scales and samples the training data. Inputs are not shifted, as that would change a formula's structure."""

    def __init__(self, data: Dataset, rng: np.random.Generator, level_columns: Collection[int] = ()) -> None:
        self.data = data
        stds = np.array([_compute_std(column) for column in data.X.T])
        self._is_nonnegative = data.box[0] >= 0
        self._is_varying = stds > 0
        self._scales = np.where(self._is_varying, stds, 1.0)
        self._scales[list(level_columns)] = 1.0  # Level codes are compared with integers, so they must stay exact.
        self.has_signal = bool(self._is_varying.any() and _compute_std(data.y) and data.std)
        self.target_offset = data.mean if abs(data.mean) > _MAX_UNCENTERED_MEAN * data.std else 0.0
        self._row_order = rng.permutation(len(data))
        self.prioritize_rows(find_extreme_rows(data.X))  # Every sample then spans the range of each column.

    def scale_term(self, term: Tokens) -> Tokens:
        """Convert a term in the user's units to a gene, up to a factor and an offset."""
        return rescale_inputs(term, self._scales, self._is_nonnegative).tokens

    def scale_formula(self, formula: Tokens) -> Tokens:
        """Convert a complete formula in the user's units to one for the `scaled` data."""
        # A constant column is 1 in the scaled data.
        factors = np.where(self._is_varying, self._scales, self.data.X[0]).tolist()
        inputs = [apply_primitive("mul", (factor,), (Input(column),)) for column, factor in enumerate(factors)]
        centered = apply_primitive("sub", substitute_inputs(formula, inputs), (self.target_offset,))
        return apply_primitive("div", centered, (self.data.scale,))

    def unscale_term(self, gene: Tokens) -> Affine:
        return rescale_inputs(gene, 1 / self._scales, self._is_nonnegative)

    def prioritize_rows(self, row_indices: np.ndarray) -> None:
        """Include the rows at ``row_indices`` in every later sample."""
        self._row_order = np.concatenate([row_indices, self._row_order[~np.isin(self._row_order, row_indices)]])

    @cached_property
    def scaled(self) -> Dataset:
        """All the rows, in their original order."""
        data = self.data
        X = np.ones(data.X.shape)
        for column in np.flatnonzero(self._is_varying):  # By column, as rounding makes several copies.
            X[:, column] = _round_mantissas(data.X[:, column] / self._scales[column])
        y = _round_mantissas((data.y - self.target_offset) / data.scale)
        domain = (
            None
            if data.domain is None
            else compute_column_ranges(np.vstack([X, _round_mantissas(data.box / self._scales)]))
        )
        return Dataset(X, y, data.weights, domain)

    def free_memory(self) -> None:
        vars(self).pop("scaled", None)

    def get_sample_indices(self, row_count: int) -> np.ndarray:
        """Return the indices of a sample of at most ``row_count`` rows. A larger sample contains a smaller one."""
        return self._row_order[:row_count]

    def get_sample(self, row_count: int) -> Dataset:
        return replace(self.scaled.select_rows(self.get_sample_indices(row_count)), domain=self.scaled.domain)
