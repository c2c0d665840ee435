"""`fit_candidates`: from new expressions to fitted candidates."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from ..machine.tokens import Tokens
from ..problem.candidate import Candidate
from .level_moves import propose_saturating_forms
from .level_selection import fit_levels, select_levels
from .parameter_fitting import ParameterFitter
from .redundant_parameters import remove_redundant_parameters

RESTRUCTURED_COUNT = 3
"""Structural changes take many fits, so only this many of the best candidates get them."""

VisitedFits = set[tuple[Tokens, tuple[int | None, ...], float]]
"""The form, the level columns and the rounded value of each fit from which a level selection has started."""


def fit_candidates(fitter: ParameterFitter, candidates: Iterable[Candidate], visited: VisitedFits) -> list[Candidate]:
    """Fit the parameters, and select those that differ by level. The result has only candidates within ``max_size``."""
    problem = fitter.problem
    candidates = [candidate for candidate in candidates if candidate.uses_all_parameters]
    if problem.template.slots and not problem.template.is_free:
        candidates = [remove_redundant_parameters(problem, candidate) for candidate in candidates]
    candidates = [candidate for candidate in candidates if candidate.formula.node_count <= problem.max_size]
    if not problem.levels:
        return list(map(fitter.fit, candidates))

    fitted = _select_candidate_levels(fitter, candidates, visited)
    return [candidate for candidate in fitted if candidate.formula.node_count <= problem.max_size]


def _select_candidate_levels(
    fitter: ParameterFitter, candidates: list[Candidate], visited: VisitedFits
) -> list[Candidate]:
    starts = []
    for candidate in chain.from_iterable(map(_propose_variants, candidates)):
        # Every slot search proposes the same short expressions, and those take the most changes.
        key = candidate.formula.form.tokens, candidate.formula.columns, round(fit_levels(fitter, candidate).value, 1)
        if key not in visited:
            visited.add(key)
            starts.append(candidate)
    # A new parameter can hide that an existing one would have sufficed, so the first pass keeps the structure.
    fits = [select_levels(fitter, start, changes_structure=False) for start in starts]
    ranking = np.argsort([fit.value for fit in fits], kind="stable")
    fits += [select_levels(fitter, starts[index], changes_structure=True) for index in ranking[:RESTRUCTURED_COUNT]]
    return [fit.candidate for fit in fits]


def _propose_variants(candidate: Candidate) -> Iterator[Candidate]:
    yield candidate
    for slot, expression in candidate.expressions.items():
        for variant in propose_saturating_forms(expression):
            yield candidate.replace_expression(slot, variant)
