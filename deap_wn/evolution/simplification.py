"""Formula simplification: rounding to simple constants, cancellation of terms, and the shortest equivalent form."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..fitting.least_squares import SIGNIFICANCE_THRESHOLD, Fitter
from ..fitting.simple_constants import (
    RoundingRule,
    get_grid_spacings,
    is_simple_constant,
    propose_exponents_and_phases,
    propose_simple_constants,
    propose_zeros,
)
from ..fitting.uncertainty import compute_inverse_gram, snap_constants
from ..formulas.simplification.allowed_primitives import AllowedPrimitives
from ..formulas.simplification.normal_form import Algebra, remove_roundoff
from ..formulas.simplification.rewriting import find_shortest_form
from ..formulas.simplification.tree_builder import TreeBuilder
from ..machine.derivatives import compute_tree_jacobian
from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs
from ..machine.tokens import Tokens, apply_primitive
from ..objectives.criterion import Criterion
from ..objectives.guard import is_pole_free
from ..primitives.operation import Operation

MAX_SIGN_ROW_COUNT = 256
"""The algebra determines the signs of subexpressions on at most this many rows."""
MAX_FORMULA_SIZE = 1000
"""In nodes. Larger formulas are not simplified: the algebra is recursive, and they would be unreadable anyway."""
MAX_REFIT_STEPS = 20
REFIT_TOLERANCE = 0.01
"""A refit ends when a step reduces the squared error by less than this, in noise variances."""
SYSTEMATIC_LOG_LOSS = 2 * math.log(1e-3)
"""Below this log loss, residuals may come from an unconverged fit, and then do not average out as noise does."""
REWRITE_TOLERANCE = 0.01
"""The allowed increase in squared error from an algebraic rewrite, in noise variances."""
TOLERANCE_PER_SNAP = 2.0
"""The additional allowed increase per snapped constant: twice the expected increase for a correct snap."""
MAX_ROUND_COUNT = 3


def _get_constants(tokens: Tokens) -> np.ndarray:
    return np.array([token for token in tokens if isinstance(token, float)])


def _replace_constants(tokens: Tokens, values: np.ndarray) -> Tokens:
    remaining = iter(values.tolist())
    return tuple(next(remaining) if isinstance(token, float) else token for token in tokens)


def _count_free_constants(tokens: Tokens) -> int:
    """Return the number of constants that are not simple."""
    return int(np.count_nonzero(~is_simple_constant(_get_constants(tokens))))


def _rebuild_formula(formula: Tokens, builder: TreeBuilder, search_shortest: bool) -> Tokens:
    # These errors mean that a subexpression overflows, or that the allowed primitives cannot express it.
    with suppress(ArithmeticError, ValueError, RecursionError):
        terms = builder.algebra.to_normal_form(formula)
        return builder.build_tree(find_shortest_form(builder, terms) if search_shortest else terms)
    return formula


def find_shortest_equivalent(formula: Tokens, X: np.ndarray, operations: Iterable[Operation]) -> Tokens:
    """Return the shortest form in ``operations`` that equals ``formula`` on the rows ``X``, or else ``formula``."""
    return _rebuild_formula(
        formula, TreeBuilder(Algebra(X, AllowedPrimitives(operations)), False), search_shortest=True
    )


class _FormulaSimplifier:
    """Simplifies one formula. Each change is verified on the data, and a provably pole-free formula remains so."""

    def __init__(self, formula: Tokens, criterion: Criterion, operations: Iterable[Operation]) -> None:
        self.formula = formula
        self.criterion = criterion
        self.data = criterion.data
        formula_operations = (token for token in formula if isinstance(token, Operation))
        self.allowed_primitives = AllowedPrimitives([*operations, *formula_operations])
        self.sign_rows = self.data.X[:: math.ceil(len(self.data) / MAX_SIGN_ROW_COUNT)]
        self.is_guarded = is_pole_free(formula, self.data.box)
        self.log_loss = criterion.compute_log_losses([formula])[0]
        weights = criterion.loss.compute_fitting_weights(Programs.from_tokens([formula]), self.data)
        if weights is not None:
            weights = weights / weights.sum()
        self.scaled_data = replace(self.data, y=self.data.y / self.data.unit, weights=weights)
        self.fitter = Fitter(self.scaled_data, self.is_guarded)
        self.max_reward = max(SIGNIFICANCE_THRESHOLD, math.log(len(self.data)))
        self.attempted_snaps: set[tuple[Tokens, RoundingRule]] = set()

    def simplify(self) -> Tokens:
        self._collect_terms()
        for _ in range(MAX_ROUND_COUNT):
            previous_formula = self.formula
            for rule in (propose_exponents_and_phases, propose_zeros, propose_simple_constants):
                if self._snap_constants(self.formula, rule):
                    self._collect_terms()
            if self.formula == previous_formula:
                break
        if _count_free_constants(self.formula) > 1:
            ratio_form = self._rewrite_formula(as_ratios=True)
            if ratio_form != self.formula:
                self._snap_constants(ratio_form, propose_simple_constants)
        self._shorten_formula()
        if self._snap_constants(self.formula, propose_simple_constants):
            self._collect_terms()
            self._shorten_formula()
        return self.formula

    def _collect_terms(self) -> None:
        """Replace the formula with its normal form, unless that has more free constants."""
        form = self._rewrite_formula()
        if _count_free_constants(form) <= _count_free_constants(self.formula):
            self._try_accept(form, REWRITE_TOLERANCE)

    def _shorten_formula(self) -> None:
        form = self._rewrite_formula(search_shortest=True)
        if len(form) <= len(self.formula):
            self._try_accept(form, REWRITE_TOLERANCE)

    def _rewrite_formula(self, as_ratios: bool = False, search_shortest: bool = False) -> Tokens:
        builder = TreeBuilder(Algebra(self.sign_rows, self.allowed_primitives), as_ratios)
        return _rebuild_formula(self.formula, builder, search_shortest)

    def _snap_constants(self, form: Tokens, rule: RoundingRule) -> bool:
        """Round the constants of ``form``, an equivalent of the formula, by ``rule``. Return whether that succeeded."""
        values = _get_constants(form)
        grid_spacings = get_grid_spacings(form)
        free_mask = ~is_simple_constant(values)
        eligible_mask = free_mask & ~np.isnan(grid_spacings) if rule is propose_exponents_and_phases else free_mask
        if (form, rule) in self.attempted_snaps or not eligible_mask.any():
            return False
        self.attempted_snaps.add((form, rule))

        def propose_values(standard_errors: np.ndarray, free_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return rule(free_values, grid_spacings[free_mask], standard_errors, self.max_reward)

        for covariance, standard_errors in self._estimate_covariances(form, free_mask):
            new_values, fixed_mask = snap_constants(
                values[free_mask], covariance, partial(propose_values, standard_errors)
            )
            if fixed_mask.any():
                refitted_form = self._refit_constants(form, free_mask, new_values, fixed_mask)
                if self._try_accept(refitted_form, self.max_reward + TOLERANCE_PER_SNAP * fixed_mask.sum()):
                    return True
        return False

    def _compile_scaled(self, form: Tokens, free_mask: np.ndarray) -> tuple[Programs, np.ndarray]:
        """Return the program of ``form`` for the scaled target, and the mask of the nodes of its free constants."""
        program = Programs.from_tokens([apply_primitive("mul", (1 / self.data.unit,), form)], keep_intermediates=True)
        node_mask = program.symbols == CONSTANT
        node_mask[node_mask] = np.append(False, free_mask)
        return program, node_mask

    def _estimate_covariances(self, form: Tokens, free_mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the free constants' covariance and standard errors, from the most to the least permissive estimate."""
        program, node_mask = self._compile_scaled(form, free_mask)
        data = self.scaled_data
        sqrt_weights = self.fitter.rows.sqrt_weights[: len(data)]
        squared_error = np.square(sqrt_weights * (program.predict(data.X)[0] - data.y)).sum()
        min_squared_error = math.exp(self.criterion.exact_log_loss) * data.std**2
        variance = max(squared_error, min_squared_error) / max(len(data) - free_mask.sum(), 1)
        gradients = compute_tree_jacobian(program, data.X, node_mask)
        gradients *= sqrt_weights[:, None]
        covariance = variance * compute_inverse_gram(gradients)
        variance_inflation = len(data) if self.log_loss < SYSTEMATIC_LOG_LOSS else 1
        standard_errors = np.sqrt(np.abs(covariance.diagonal()))
        for factor in dict.fromkeys([variance_inflation, 1]):
            yield factor * covariance, math.sqrt(factor) * standard_errors
        # Far from the optimum the other constants may not compensate for a snap, so this estimate holds them fixed.
        yield np.diag(variance_inflation * variance / np.vecdot(gradients.T, gradients.T)), standard_errors

    def _refit_constants(
        self, form: Tokens, free_mask: np.ndarray, new_values: np.ndarray, fixed_mask: np.ndarray
    ) -> Tokens:
        """Set the constants in ``fixed_mask`` to their ``new_values``, and refit the other free constants.

        The refit starts from the best of three updates of those others: none, linear, or multiplicative.
        """
        values = _get_constants(form)
        old_values = values[free_mask]
        new_values = np.where(fixed_mask, list(map(remove_roundoff, new_values.tolist())), new_values)
        initial_forms = []
        for initial_values in (old_values, new_values, old_values * np.exp(new_values / old_values - 1)):
            values[free_mask] = np.where(fixed_mask, new_values, initial_values)
            initial_forms.append(_replace_constants(form, values))
        initial_form = initial_forms[int(self.criterion.compute_log_losses(initial_forms).argmin())]
        refit_mask = free_mask.copy()
        refit_mask[free_mask] = ~fixed_mask
        program, node_mask = self._compile_scaled(initial_form, refit_mask)
        tolerance = REFIT_TOLERANCE / len(self.data)
        self.fitter.fit(
            program, np.array([[0]]), MAX_REFIT_STEPS, free_mask=node_mask, linear=False, tolerance=tolerance
        )
        return _replace_constants(form, program.values[:-1][program.symbols == CONSTANT][1:])

    def _try_accept(self, form: Tokens, tolerance: float) -> bool:
        """Replace the formula with ``form`` if the squared error increases by at most ``tolerance`` noise variances."""
        if form == self.formula:
            return False
        log_loss = self.criterion.compute_log_losses([form])[0]
        degrees_of_freedom = max(len(self.data) - _count_free_constants(self.formula), 1)
        if not degrees_of_freedom * (log_loss - self.log_loss) <= tolerance:
            return False
        if self.is_guarded and not is_pole_free(form, self.data.box):
            return False
        self.formula = form
        self.log_loss = log_loss
        return True


@np.errstate(all="ignore")
def simplify_formula(formula: Tokens, criterion: Criterion, operations: Iterable[Operation]) -> Tokens:
    """Simplify ``formula``, whose constants are a least-squares fit, using its primitives and ``operations``.

    The result is never larger than ``formula``.
    """
    if not 1 < len(formula) <= MAX_FORMULA_SIZE:
        return formula
    return min(_FormulaSimplifier(formula, criterion, operations).simplify(), formula, key=len)
