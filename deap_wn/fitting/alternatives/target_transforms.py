"""Formulas that become linear under a transform of the target, each found by a few linear fits.

Either a transform of the target is a sum of up to three monomials: ``1/y**2`` for the Lorentz factor, ``sin(y)`` for
Snell's law. Or the target or its logarithm is linear in the logarithms of the inputs and one monomial, as for a gamma
density. An evolutionary search can miss these formulas, because no smaller formula leads to them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...machine.tokens import Input, Tokens, apply_primitive
from ..dataset import Dataset
from .monomials import MonomialLibrary

MAX_INPUT_COUNT = 8
MIN_EXTRA_ROWS = 5
"""The row count must exceed the input count by at least this."""
POWERS = (1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0)
"""The powers to which a sum of monomials may be raised."""
ODD_POWERS = (1.0, 3.0)
"""The `POWERS` that can fit a target with both signs."""
MIN_SAME_SIGN_FRACTION = 0.9
"""A root or a logarithm requires this fraction of the targets to have the same sign. The other rows are ignored."""
MAX_LOGARITHM_RANGE = 100.0
"""A target with a wider range is not modeled as a natural logarithm."""

_build_sum = partial(reduce, partial(apply_primitive, "add"))


class _TransformedTarget(NamedTuple):
    """A transform of the target, expanded to first order about predictions of the target."""

    predictions: np.ndarray
    """The transformed predictions."""
    sqrt_weights: np.ndarray
    """The row factors that convert residuals of the transformed target to residuals of the original target."""
    target: np.ndarray
    """The transformed target times ``sqrt_weights``."""

    def fit_coefficients(self, features: np.ndarray) -> np.ndarray:
        """Return the least-squares coefficient of each row of ``features``."""
        design = features * self.sqrt_weights
        norms = np.linalg.norm(design, axis=1)
        if not (np.isfinite(norms).all() and norms.all() and np.isfinite(self.target).all()):
            raise FloatingPointError
        return np.linalg.lstsq(design.T / norms, self.target)[0] / norms


_InverseTransform = Callable[[Tokens], Tokens]
"""Converts a formula for the transformed target to a formula for the original target."""


class TransformedTargetFitter:
    """Fits such formulas in the given ``columns``. Their constants still need fitting to the original target.

    Noise biases a transformed target, so each transform is expanded to first order about the ``predictions`` of a good
    formula.
    """

    @np.errstate(all="ignore")
    def __init__(self, data: Dataset, columns: Sequence[int], predictions: np.ndarray) -> None:
        self.monomials = MonomialLibrary(data.X, columns)
        self.predictions = predictions
        self.scale = float(np.quantile(predictions, 0.5, method="lower")) or data.unit
        self.scaled_predictions = predictions / self.scale
        self.scaled_residuals = (data.y - predictions) / self.scale
        self.sqrt_weights = np.ones(len(data)) if data.weights is None else np.sqrt(data.weights)
        self.has_constant_sign = np.mean(self.scaled_predictions > 0) >= MIN_SAME_SIGN_FRACTION
        self.log_features = np.vstack([np.ones(len(data)), np.log(self.monomials.X.T[self.monomials.positive_mask])])

    @np.errstate(all="ignore")
    def fit_formulas(self) -> list[Tokens]:
        """Return the power laws, the sums of logarithms, and the sums of monomials under each transform."""
        formulas = self.fit_power_laws()
        sum_generators = [self._fit_monomial_sums(*transform) for transform in self._generate_transforms()]
        for generator in self._fit_logarithm_sums(), *sum_generators:
            with suppress(FloatingPointError):
                formulas += generator
        return formulas

    @np.errstate(all="ignore")
    def fit_power_laws(self) -> list[Tokens]:
        """Return a power product, and a power product times the exponential of a monomial."""
        if not self.has_constant_sign:
            return []
        formulas = []
        transformed = self._transform_target(np.log(self.scaled_predictions), self.scaled_predictions)
        with suppress(FloatingPointError):
            for intercept, slopes, extra_terms in self._fit_log_linear(transformed):
                product = self.monomials.build_term(self.scale * np.exp(intercept), slopes)
                formulas.append(
                    apply_primitive("mul", product, apply_primitive("exp", *extra_terms)) if extra_terms else product
                )
        return formulas

    def _fit_logarithm_sums(self) -> Iterator[Tokens]:
        """Yield a weighted sum of logarithms, without and with an added monomial."""
        transformed = self._transform_target(self.predictions, 1 / self.scale)
        for intercept, slopes, extra_terms in self._fit_log_linear(transformed):
            pairs = zip(self.monomials.columns, slopes.tolist())
            logarithms = [
                apply_primitive("mul", (slope,), apply_primitive("log", (Input(column),)))
                for column, slope in pairs
                if slope
            ]
            yield _build_sum([*logarithms, *extra_terms, (float(intercept - slopes @ np.log(self.monomials.scales)),)])

    def _fit_log_linear(self, transformed: _TransformedTarget) -> Iterator[tuple[float, np.ndarray, list[Tokens]]]:
        """Yield the intercept, the slope in each log input, and the extra terms: first none, then one monomial."""
        monomials = self.monomials
        sqrt_weights = transformed.sqrt_weights
        best_monomial = monomials.find_best_term(transformed.target, sqrt_weights, self.log_features * sqrt_weights)
        feature_count = len(self.log_features)
        for extra_terms in [], [best_monomial]:
            features = np.vstack([self.log_features, *map(monomials.evaluate_monomial, extra_terms)])
            coefficients = transformed.fit_coefficients(features)
            slopes = np.zeros(len(monomials.columns))
            slopes[monomials.positive_mask] = coefficients[1:feature_count]
            yield coefficients[0], slopes, list(map(monomials.build_term, coefficients[feature_count:], extra_terms))

    def _fit_monomial_sums(self, transformed: _TransformedTarget, invert: _InverseTransform) -> Iterator[Tokens]:
        """Yield sums of one, two and three monomials, starting from the power product that fits ``transformed``."""
        monomials = self.monomials
        leading_term = np.zeros(len(monomials.columns), int)
        if np.mean(transformed.predictions > 0) >= MIN_SAME_SIGN_FRACTION:
            log_weights = abs(transformed.predictions * transformed.sqrt_weights)
            logarithms = np.log(abs(transformed.predictions), where=log_weights > 0, out=0 * log_weights)
            log_target = _TransformedTarget(logarithms, log_weights, logarithms * log_weights)
            leading_term[monomials.positive_mask] = log_target.fit_coefficients(self.log_features)[1:].round()

        def evaluate_terms(terms: list[np.ndarray]) -> np.ndarray:
            return np.array([monomials.evaluate_monomial(term) for term in terms])

        def add_best_term(terms: list[np.ndarray]) -> list[np.ndarray]:
            features = evaluate_terms(terms) * transformed.sqrt_weights
            return [*terms, terms[0] + monomials.find_best_term(transformed.target, features[0], features)]

        leading_values = monomials.evaluate_monomial(leading_term) * transformed.sqrt_weights
        pair = add_best_term([leading_term + monomials.find_second_of_best_pair(transformed.target, leading_values)])
        for terms in [leading_term], pair, add_best_term(pair):
            coefficients = transformed.fit_coefficients(evaluate_terms(terms))
            yield invert(_build_sum(map(monomials.build_term, coefficients, terms)))

    def _transform_target(self, values: np.ndarray, derivatives: np.ndarray | float) -> _TransformedTarget:
        """Expand a transform about the predictions. Rows where it is undefined get zero weight.

        ``values`` are the transformed predictions, and ``derivatives`` those of ``scaled_predictions`` in ``values``.
        """
        is_finite = np.isfinite(values * derivatives)
        values = np.where(is_finite, values, 0.0)
        sqrt_weights = np.where(is_finite, derivatives * self.sqrt_weights, 0.0)
        target = values * sqrt_weights + is_finite * self.scaled_residuals * self.sqrt_weights
        return _TransformedTarget(values, sqrt_weights, target)

    def _generate_transforms(self) -> Iterator[tuple[_TransformedTarget, _InverseTransform]]:
        """Yield the transforms of the target that may be a sum of monomials, each with its inverse."""
        predictions = self.predictions
        scale = self.scale
        median = float(np.median(predictions))

        def build_power(power: float, argument: Tokens) -> Tokens:
            return apply_primitive("mul", (scale,), apply_primitive("pow", argument, (power,)))

        def build_logarithm(sign: float, argument: Tokens) -> Tokens:
            return apply_primitive("add", apply_primitive("mul", (sign,), apply_primitive("log", argument)), (median,))

        for power in POWERS if self.has_constant_sign else ODD_POWERS:
            signs = np.where(self.scaled_predictions >= 0, 1.0, -1.0 if power in ODD_POWERS else np.nan)
            values = signs * abs(self.scaled_predictions) ** (1 / power)
            yield self._transform_target(values, power * values ** (power - 1)), partial(build_power, power)
        if np.ptp(predictions) < MAX_LOGARITHM_RANGE:
            for sign in 1.0, -1.0:
                values = np.exp(sign * (predictions - median))
                yield self._transform_target(values, sign / values / scale), partial(build_logarithm, sign)
        if abs(predictions).max() < math.pi / 2:
            yield (
                self._transform_target(np.sin(predictions), 1 / np.cos(predictions) / scale),
                partial(apply_primitive, "asin"),
            )
            yield (
                self._transform_target(np.tan(predictions), np.cos(predictions) ** 2 / scale),
                partial(apply_primitive, "atan"),
            )


def select_monomial_columns(data: Dataset, relevant_columns: Sequence[int]) -> list[int]:
    """Return the non-constant columns or, if there are too many, those among ``relevant_columns``.

    The result is empty if too many columns remain, or too few rows to identify a formula.
    """
    varying = data.varying_columns.tolist()
    columns = varying if len(varying) <= MAX_INPUT_COUNT else [i for i in relevant_columns if i in varying]
    return columns if len(columns) <= min(MAX_INPUT_COUNT, len(data) - MIN_EXTRA_ROWS) else []
