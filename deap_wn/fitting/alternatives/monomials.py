"""`MonomialLibrary`: all low-degree products of integer powers of the inputs, for forward selection in a linear fit."""

from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from ...machine.tokens import Input, Tokens, apply_primitive

MAX_DEGREE = 4
"""The degree is the sum of the exponents' magnitudes."""
MAX_MONOMIAL_COUNT = 900
"""The maximum degree is lowered until there are at most this many monomials."""
FIRST_TERM_COUNT = 13
"""The first term of a pair is chosen among this many of the simplest monomials, and as many that fit best alone."""
_MIN_INDEPENDENT_FRACTION = 1e-10
"""The fraction of a monomial's squared norm that must lie outside the span of a fit's features."""


@cache
def _enumerate_exponents(input_count: int) -> np.ndarray:
    """Return the exponents of all monomials by ascending degree, then the squares of all but the highest degree."""
    steps = np.vstack([np.eye(input_count, dtype=int), -np.eye(input_count, dtype=int)])
    layers = [np.zeros((1, input_count), int)]
    for degree in range(1, MAX_DEGREE + 1):
        layer = (layers[-1][:, None] + steps).reshape(-1, input_count)
        layer = np.unique(layer[abs(layer).sum(axis=1) == degree], axis=0)
        if sum(map(len, layers)) + len(layer) > MAX_MONOMIAL_COUNT:
            break
        layers.append(layer)
    return np.vstack([*layers, *(2 * layer for layer in layers[(len(layers) + 1) // 2 : -1])])


def _compute_gains(products: np.ndarray, squared_norms: np.ndarray, explained: np.ndarray | float) -> np.ndarray:
    """Return the reduction of a fit's squared error by each candidate feature.

    ``products`` are the dot products with the residuals. ``explained`` is the part of ``squared_norms`` that lies in
    the span of the fit's features.
    """
    unexplained = squared_norms - explained
    return np.where(unexplained > _MIN_INDEPENDENT_FRACTION * squared_norms, np.square(products) / unexplained, 0.0)


class MonomialLibrary:
    """The monomials in the given ``columns`` of ``X``. A monomial is an array with one exponent per column.

    Attributes
    ----------
    X : ndarray
        The columns divided by ``scales``, so that high powers do not overflow.
    positive_mask : ndarray of bool
        The mask of the strictly positive columns, which may have any real exponent.
    """

    def __init__(self, X: np.ndarray, columns: Sequence[int]) -> None:
        X = X[:, columns]
        self.columns = columns
        self.scales = abs(X).mean(axis=0)
        self.positive_mask = (X > 0).all(axis=0)
        self.X = X / self.scales
        exponents = _enumerate_exponents(len(columns))
        self._exponents = exponents[(exponents[:, ~X.all(axis=0)] >= 0).all(axis=1)]
        self._values = np.ones((len(self._exponents), len(X)))
        for column, column_exponents in zip(self.X.T, self._exponents.T):
            powers = np.vander(column, 2 * MAX_DEGREE, increasing=True).T
            self._values[column_exponents > 0] *= powers[column_exponents[column_exponents > 0]]
            self._values[column_exponents < 0] /= powers[-column_exponents[column_exponents < 0]]
        self._squares = np.square(self._values)

    def evaluate_monomial(self, monomial: np.ndarray) -> np.ndarray:
        return np.prod([column**exponent for column, exponent in zip(self.X.T, monomial.tolist())], axis=0)

    def find_best_term(self, target: np.ndarray, factor: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the monomial that, times ``factor``, most improves the fit of ``target`` by the ``features`` rows."""
        basis = np.linalg.qr(features.T)[0]
        products = self._values @ (factor[:, None] * np.column_stack([basis, target - basis @ (target @ basis)]))
        squared_norms = self._squares @ np.square(factor)
        gains = _compute_gains(products[:, -1], squared_norms, np.square(products[:, :-1]).sum(axis=1))
        return self._exponents[gains.argmax()]

    def find_second_of_best_pair(self, target: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Return the second of the two monomials that, times ``factor``, best fit ``target``.

        The first is restricted to a few candidates; see `FIRST_TERM_COUNT`.
        """
        single_gains = _compute_gains(self._values @ (factor * target), self._squares @ np.square(factor), 0.0)
        # The best single monomial may lie between the true terms, or outside them if they nearly cancel.
        best_indices = np.argsort(-single_gains)[:FIRST_TERM_COUNT]
        indices = np.union1d(best_indices, np.arange(len(single_gains))[:FIRST_TERM_COUNT])
        first_terms = self._values[indices] * factor
        first_terms /= np.linalg.norm(first_terms, axis=1, keepdims=True)
        residuals = target - (first_terms @ target)[:, None] * first_terms
        squares = np.square(first_terms)
        products, projections = np.split(np.vstack([first_terms * residuals, squares]) @ self._values.T, 2)
        second_gains = _compute_gains(products, squares @ self._squares.T, np.square(projections))
        gains = single_gains[indices, None] + second_gains
        first_index, ratio_index = np.unravel_index(gains.argmax(), gains.shape)
        return self._exponents[indices[first_index]] + self._exponents[ratio_index]

    def build_term(self, coefficient: float, monomial: np.ndarray) -> Tokens:
        """Return ``coefficient`` times the ``monomial`` of the scaled columns, as a formula in the unscaled inputs."""
        powers = (
            apply_primitive("pow", (Input(i),), (float(a),)) for i, a in zip(self.columns, monomial.tolist()) if a
        )
        return reduce(partial(apply_primitive, "mul"), powers, (float(coefficient / np.prod(self.scales**monomial)),))
