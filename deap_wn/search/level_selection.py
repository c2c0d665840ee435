"""Stepwise selection of the parameters that differ by level."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from scipy.special import chdtri

from ..problem.candidate import Candidate
from ..problem.parametric import ParametricFormula
from .level_moves import propose_column_changes, propose_extensions, propose_reductions
from .parameter_fitting import ParameterFitter

SIGNIFICANCE_LEVEL = 0.001
"""The probability that noise alone makes a shared parameter differ by level."""
MIN_VALUE_PENALTY = 2.0
"""Akaike's. With many levels, a difference can be significant and yet too small to be worth their values."""
NODE_PENALTY = 2.5
"""Approximately the criterion's penalties for one node."""
MIN_IMPROVEMENT = 1.0
"""Refitting a previous candidate gains a little too, which must not continue the selection."""


class LevelFit(NamedTuple):
    candidate: Candidate
    value: float
    """Lower is better. It compares the candidates that are derived from one formula."""


def compute_level_penalty(formula: ParametricFormula, row_count: int) -> float:
    """Return the penalty for the values by level, in the criterion's units."""
    value_counts = list(map(len, formula.values))
    penalty = sum(map(_compute_parameter_penalty, value_counts))
    if not penalty:
        return 0.0
    # The fewer degrees of freedom remain, the more of the noise a value absorbs.
    degrees_of_freedom = row_count - sum(value_counts)
    return penalty * row_count / degrees_of_freedom if degrees_of_freedom > 0 else math.inf


@cache
def _compute_parameter_penalty(level_count: int) -> float:
    if level_count == 1:
        return 0.0
    return max(float(chdtri(level_count - 1, SIGNIFICANCE_LEVEL)), MIN_VALUE_PENALTY * (level_count - 1))


def fit_levels(fitter: ParameterFitter, candidate: Candidate) -> LevelFit:
    candidate = fitter.fit(candidate)
    formula, row_count = fitter.problem.instantiate_candidate(candidate), len(fitter.data)
    log_loss = fitter.criterion.compute_log_losses([formula.tokens])[0]
    penalty = compute_level_penalty(formula, row_count) + NODE_PENALTY * formula.node_count
    return LevelFit(candidate, row_count * log_loss + penalty)


def select_levels(fitter: ParameterFitter, start: Candidate, changes_structure: bool) -> LevelFit:
    """Apply the best single change until none improves the fit.

    A change makes one parameter shared or by level. With ``changes_structure``, it may also add a parameter to an
    expression or remove one.
    """
    best = fit_levels(fitter, start)
    while True:
        candidate = best.candidate
        neighbors = map(candidate.replace_parameters, propose_column_changes(candidate.formula, fitter.problem.levels))
        structures = _propose_structures(fitter, candidate) if changes_structure else ()
        fits = [fit_levels(fitter, neighbor) for neighbor in chain(neighbors, structures)]
        best_neighbor = min([best, *fits], key=attrgetter("value"))
        if not best_neighbor.value < best.value - MIN_IMPROVEMENT:
            return best
        best = best_neighbor


def _propose_structures(fitter: ParameterFitter, candidate: Candidate) -> Iterator[Candidate]:
    problem = fitter.problem
    for slot, expression in candidate.expressions.items():
        for new_expression in chain(propose_reductions(expression), propose_extensions(expression, problem.levels)):
            new_candidate = candidate.replace_expression(slot, new_expression)
            if new_candidate.formula.node_count <= problem.max_size and new_candidate.uses_all_parameters:
                yield new_candidate
