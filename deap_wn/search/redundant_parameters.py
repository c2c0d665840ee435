"""Removal of the parameters of a slot's expression that only repeat others, such as its scale in ``p*f(v)``."""

from collections.abc import Iterator

import numpy as np

from ..fitting.sensitivity import compute_jacobian_qr, find_independent_constants, get_parameter_scales
from ..formulas.simplification.identities import simplify
from ..machine.programs import Programs
from ..problem.candidate import Candidate
from ..problem.parametric import ParametricFormula
from ..problem.problem import Problem
from .level_moves import NEUTRAL_VALUES

COMPARED_ROW_COUNT = 256
RELATIVE_TOLERANCE = 1e-9
MIN_RELATIVE_COEFFICIENT = 1e-6
"""A parameter with a smaller coefficient in a linear dependence is not part of it."""


@np.errstate(all="ignore")
def remove_redundant_parameters(problem: Problem, candidate: Candidate) -> Candidate:
    """Return the same function with each redundant term of an expression set to 0, and each such factor to 1."""
    X = problem.data.sample(COMPARED_ROW_COUNT).X
    expected = Programs.from_tokens([candidate.formula.tokens]).predict(X)[0]
    tolerances = RELATIVE_TOLERANCE * (np.abs(expected) + np.median(np.abs(expected)))

    def is_equivalent(other: Candidate) -> bool:
        differences = np.abs(Programs.from_tokens([other.formula.tokens]).predict(X)[0] - expected)
        return bool((differences <= tolerances).all()) and other.uses_all_parameters

    while reduced := next(filter(is_equivalent, _propose_reductions(problem, candidate, X)), None):
        candidate = reduced
    return candidate


def _propose_reductions(problem: Problem, candidate: Candidate, X: np.ndarray) -> Iterator[Candidate]:
    """Move the parameters along each direction that changes nothing to first order, until one of them is neutral."""
    formula = candidate.formula
    form = formula.expand_levels(problem.levels)
    values = formula.flat_values
    named_count = len(candidate.outer.flat_values)
    is_removable = np.repeat([column is None for column in formula.columns], list(map(len, formula.values)))
    is_removable[:named_count] = False
    program = Programs.from_tokens([form.substitute_constants(values)], keep_intermediates=True)
    r_factor = compute_jacobian_qr(program, form.occurrences, X, np.ones(len(X)), np.zeros(len(X)))[0]
    if not np.isfinite(r_factor).all():
        return
    scales = get_parameter_scales(program, form.occurrences)
    column_norms = np.abs(r_factor).max(axis=0, initial=np.finfo(float).tiny)
    normalized = r_factor / column_norms
    for dependent_index in named_count + np.flatnonzero(~find_independent_constants(r_factor)[named_count:]):
        coefficients = np.zeros(len(values))
        coefficients[:dependent_index] = np.linalg.lstsq(
            normalized[:, :dependent_index], normalized[:, dependent_index]
        )[0]
        coefficients[dependent_index] = -1
        direction = np.where(np.abs(coefficients) > MIN_RELATIVE_COEFFICIENT, scales * coefficients / column_norms, 0.0)
        for neutral_value in NEUTRAL_VALUES:
            for index in np.flatnonzero(is_removable & (direction != 0)).tolist():
                for new_values in _compensate_change(values, direction / direction[index], index, neutral_value):
                    new_values[index] = neutral_value
                    if np.isfinite(new_values).all():
                        yield candidate.replace_values(new_values).map_expressions(_simplify_expression)


def _compensate_change(values: np.ndarray, direction: np.ndarray, index: int, new_value: float) -> Iterator[np.ndarray]:
    """Yield how the others may offset a change of one value: as terms, as factors of an exponential, or as factors."""
    step = new_value - values[index]
    relative_rates = np.where(direction == 0, 0.0, direction / values)
    yield values + step * direction
    yield values * np.exp(step * relative_rates)
    yield values * (new_value / values[index]) ** (values[index] * relative_rates).round(6)


def _simplify_expression(expression: ParametricFormula) -> ParametricFormula:
    expression = expression.rewrite_tokens(simplify)
    pairs = zip(expression.columns, expression.values)
    return expression.fix_parameters([column is None and values[0] in NEUTRAL_VALUES for column, values in pairs])
