"""Enforcement of `WNRegressor`'s constraints on refitted formulas."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..evolution.weighted_sum_codec import TERM_OVERHEAD
from ..fitting.dataset import Dataset
from ..fitting.least_squares import Fitter
from ..formulas.protection import fit_linear_formula
from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs
from ..machine.tokens import Tokens, apply_primitive, build_weighted_sum, replace_constants
from ..objectives.constraints import clip_to_bounds, find_unverified_bounds
from ..objectives.criterion import Criterion
from ..objectives.repair import MAX_REPAIR_ROW_COUNT, ConstrainedWeightFitter
from .sum_refitter import split_affine_terms

CLAMPED_FIT_STEP_COUNT = 20


def _is_feasible(formula: Tokens, criterion: Criterion) -> bool:
    return bool(criterion.satisfies_constraints(Programs.from_tokens([formula]))[0])


def enforce_constraints(formulas: Sequence[Tokens], criterion: Criterion, max_size: int) -> list[Tokens]:
    """Return the feasible ``formulas``, repaired or clamped variants of the others, and the best feasible constant."""
    weight_fitter = ConstrainedWeightFitter(criterion)
    candidates: list[Tokens] = []
    for formula in dict.fromkeys([*formulas, *_propose_linear_formulas(criterion.data, max_size)]):
        if _is_feasible(formula, criterion):
            candidates.append(formula)
            continue
        if repaired := _repair_weights(formula, weight_fitter):
            candidates.append(repaired)
        clamped = add_bound_clamps(formula, criterion)
        if clamped != formula:
            clamp_count = (len(clamped) - len(formula)) // 2
            candidates += [clamped, _refit_clamped_formula(clamped, clamp_count, criterion)]
    candidates.append((clip_to_bounds(criterion.constraints, criterion.data.mean),))
    return [formula for formula in candidates if len(formula) <= max_size and _is_feasible(formula, criterion)]


def _propose_linear_formulas(data: Dataset, max_size: int) -> list[Tokens]:
    """Return the linear fit if it is within ``max_size``. The search prefers a curve, but a clamp makes it a hinge."""
    data = data.sample(MAX_REPAIR_ROW_COUNT)
    columns = data.varying_columns
    if not 0 < len(columns) * (1 + TERM_OVERHEAD) < max_size:
        return []
    return [fit_linear_formula(data.X, data.y, columns.tolist())]


def _repair_weights(formula: Tokens, weight_fitter: ConstrainedWeightFitter) -> Tokens | None:
    try:
        terms = [term.tokens for term in split_affine_terms(formula, weight_fitter.data.box)]
    except ArithmeticError:
        return None
    weights = weight_fitter(terms, formula)
    return None if weights is None else build_weighted_sum(weights[0], weights[1:], terms)


def add_bound_clamps(formula: Tokens, criterion: Criterion) -> Tokens:
    """Return ``formula`` with a clamp at each bound that it may violate."""
    for bound in find_unverified_bounds(
        criterion.constraints, Programs.from_tokens([formula], keep_intermediates=True), criterion.data.box
    ):
        formula = apply_primitive(bound.clamp, (bound.limit,), formula)
    return formula


@np.errstate(all="ignore")
def _refit_clamped_formula(formula: Tokens, clamp_count: int, criterion: Criterion) -> Tokens:
    """Fit the constants with the clamps applied, so that the rows at a limit do not bias the fit of the others."""
    data = criterion.data.sample(MAX_REPAIR_ROW_COUNT)
    fitter = Fitter(replace(data, y=data.y / data.unit), guarded=True)
    fitter.set_weights(criterion.loss.compute_fitting_weights(Programs.from_tokens([formula]), data))
    program = Programs.from_tokens([apply_primitive("mul", (1 / data.unit,), formula)], keep_intermediates=True)
    free_mask = program.symbols == CONSTANT
    free_mask[: 2 + 2 * clamp_count] = False  # The first nodes are the unit factor and the clamps with their limits.
    free_mask &= program.values[:-1] % 1 != 0  # An integer may be the exponent of a negative base.
    fitter.fit(program, np.array([[0]]), CLAMPED_FIT_STEP_COUNT, free_mask=free_mask, linear=False, tolerance=1e-6)
    return replace_constants([formula], program.values[2:])[0]
