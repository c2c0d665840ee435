"""`SumRefitter`: the least-squares refit of a sum of terms, in the user's units and on all the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..fitting.least_squares import Fitter
from ..fitting.simple_constants import find_free_constants
from ..formulas.protection import MAX_COMPACT_SIZE
from ..formulas.rescaling import Affine, rescale_inputs, split_outer_sum
from ..machine.programs import Programs
from ..machine.tokens import Tokens, apply_primitive, build_weighted_sum, has_finite_constants, replace_constants
from ..objectives.criterion import Criterion
from ..objectives.guard import is_pole_free

MAX_REFIT_ROW_COUNT = 40_000
"""The sample size for the constants inside terms. The weights of the terms are always fitted on all the rows."""
MAX_STEP_COUNT = 40
TOLERANCE = 1e-9
LONG_FORMULA_TOLERANCE = 0.1
"""In noise variances. A formula above `MAX_COMPACT_SIZE` converges slowly, so its fit ends at a smaller gain."""
MAX_IRLS_ITERATIONS = 30
IRLS_TOLERANCE = 0.05
"""Rows are reweighted until the loss changes by less than this many noise variances."""


def split_affine_terms(formula: Tokens, box: np.ndarray) -> list[Affine]:
    """Return the non-constant terms of ``formula``, each with its factor separated."""
    terms = [rescale_inputs(term, np.ones(box.shape[1]), box[0] >= 0) for term in split_outer_sum(formula)]
    return [term for term in terms if term.tokens]


class SumRefitter:
    """Fits sums of terms to all the rows of ``criterion``, under its loss."""

    def __init__(self, criterion: Criterion, max_size: int) -> None:
        self.criterion = criterion
        self.data = criterion.data
        self.max_size = max_size

    @cached_property
    def _full_fitter(self) -> Fitter:
        return Fitter(replace(self.data, y=self.data.y / self.data.unit))

    @cached_property
    def _sample_fitter(self) -> Fitter:
        sample = self._full_fitter.data.sample(MAX_REFIT_ROW_COUNT)
        return self._full_fitter if sample is self._full_fitter.data else Fitter(sample)

    def free_memory(self) -> None:
        """Drop the solver's copy of the data until it is needed again."""
        vars(self).pop("_full_fitter", None)

    @np.errstate(all="ignore")
    def __call__(self, terms: Sequence[Affine], estimate: Tokens, intercept: bool | None = None) -> Tokens | None:
        """Return the fitted weighted sum of ``terms``, or None if it is invalid.

        ``estimate`` is a formula close to the result. If it is pole-free, so is the result. If ``intercept`` is None,
        the sum has an intercept only if that is significant.
        """
        for fitter in {self._sample_fitter, self._full_fitter}:
            fitter.rows = fitter.rows._replace(guarded=is_pole_free(estimate, self.data.box))
        # In the user's units a term's square may overflow, so each is multiplied by a power of two near its factor.
        trees = [
            apply_primitive("mul", (math.ldexp(1.0, math.frexp(term.factor)[1] - 1),), term.tokens) for term in terms
        ]
        for _ in range(MAX_IRLS_ITERATIONS):
            if self.criterion.loss.reweighs:
                self._set_irls_weights(estimate)
            trees, formula = self._fit_terms(trees, intercept)
            if formula is None or not self.criterion.loss.reweighs:
                break
            if len(self.data) * np.ptp(self.criterion.compute_log_losses([estimate, formula])) < IRLS_TOLERANCE:
                break
            estimate = formula
        return formula if formula and self.is_valid(formula) else None

    def is_valid(self, formula: Tokens) -> bool:
        return has_finite_constants(formula) and len(formula) <= self.max_size

    def _set_irls_weights(self, formula: Tokens) -> None:
        for fitter in {self._sample_fitter, self._full_fitter}:
            # A custom loss must receive the targets in the user's units.
            data = replace(fitter.data, y=fitter.data.y * self.data.unit)
            fitter.set_weights(self.criterion.loss.compute_fitting_weights(Programs.from_tokens([formula]), data))

    def _fit_terms(self, terms: Sequence[Tokens], intercept: bool | None) -> tuple[list[Tokens], Tokens | None]:
        """Return ``terms``, each a factor times a tree, with fitted constants, and their weighted sum."""
        programs = Programs.from_tokens(terms, keep_intermediates=True)
        free_mask = find_free_constants(terms, 1.0)  # An integer exponent is fixed, as its base may be negative.
        free_mask[programs.root_indices + 1] = False
        loss, weights = self._fit_constants(programs, free_mask, intercept)
        if intercept is None and terms and weights[0] == 0:
            loss, weights = self._fit_constants(programs, free_mask, intercept=False)
        terms = replace_constants(terms, programs.values)
        weights = (weights * self.data.unit).tolist()
        summands = [
            Affine(weight * term[1], term[2:]).to_tokens() for weight, term in zip(weights[1:], terms) if weight
        ]
        formula = build_weighted_sum(weights[0], [1.0] * len(summands), summands) if loss < math.inf else None
        return terms, formula

    def _fit_constants(
        self, programs: Programs, free_mask: np.ndarray, intercept: bool | None
    ) -> tuple[float, np.ndarray]:
        """Update the constants of ``programs`` in place. Return the loss, and the intercept followed by the weights."""
        group = np.arange(len(programs))[None]
        is_long = len(programs.symbols) > MAX_COMPACT_SIZE
        tolerance = LONG_FORMULA_TOLERANCE / len(self._sample_fitter.data) if is_long else TOLERANCE
        has_intercept = intercept is not False
        self._sample_fitter.fit(
            programs, group, MAX_STEP_COUNT, free_mask=free_mask, intercept=has_intercept, tolerance=tolerance
        )
        losses, weights = self._full_fitter.fit(programs, group, 0, intercept=has_intercept)
        if intercept is None:
            self._full_fitter.drop_insignificant_intercepts(programs, group, losses, weights)
        return losses[0], weights[0]
