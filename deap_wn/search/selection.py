"""`select_front`: the nondominated candidates, and the one that the criterion prefers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..evolution.front import Front
from ..machine.programs import Programs
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.parametric import ParametricFormula
from ..problem.problem import Problem
from .level_selection import compute_level_penalty


class Member(NamedTuple):
    candidate: Candidate
    formula: ParametricFormula
    """The candidate's formula within any clamps."""


class Selection(NamedTuple):
    """``members`` and ``values`` are in the order of ``front``. Only the pick's value is more than a lower bound."""

    front: Front
    members: list[Member]
    values: np.ndarray

    @property
    def pick_index(self) -> int:
        return self.front.index(self.front.pick())

    @property
    def pick(self) -> Member:
        return self.members[self.pick_index]


def score_formulas(
    problem: Problem, criterion: Criterion, formulas: Sequence[ParametricFormula], is_exhaustive: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each formula's error, size and WN score, with shape (formulas, 3), and its value by the criterion.

    With levels, the WN score and the penalties are those of the median level. Unless ``is_exhaustive``, every value
    but the lowest is only a lower bound.
    """
    errors = criterion.compute_errors(Programs.from_tokens([formula.tokens for formula in formulas]))
    if problem.levels:
        criterion = replace(criterion, data=problem.drop_level_columns(criterion.data))
    programs = Programs.from_tokens(
        [problem.get_median_tokens(formula) for formula in formulas], keep_intermediates=True
    )
    wn_scores = criterion.compute_wn_scores(programs)
    costs = np.column_stack([errors, programs.sizes, wn_scores])
    if len(formulas) == 1:
        return costs, np.zeros(1)  # The penalties are expensive, and there is nothing to compare.
    penalties = np.array([compute_level_penalty(formula, len(criterion.data)) for formula in formulas])

    def find_best(values: np.ndarray) -> np.ndarray:
        return np.argmin(values + penalties, keepdims=True)

    values = criterion.score_for_selection(programs, errors, wn_scores, None if is_exhaustive else find_best)
    return costs, values + penalties


def select_front(
    problem: Problem, criterion: Criterion, members: Sequence[Member], pick_index: int | None = None
) -> Selection:
    """The pick is the member at ``pick_index``, by default the criterion's choice. It stays even if it is dominated."""
    members = list({(member.formula.tokens, member.formula.columns): member for member in members}.values())
    costs, values = score_formulas(problem, criterion, [member.formula for member in members])
    models = [problem.create_model(member.formula, criterion.data) for member in members]
    front = Front.from_costs(models, costs, values, criterion.loss, pick_index)
    index_by_id = {id(model): index for index, model in enumerate(models)}
    indices = [index_by_id[id(model)] for model in front]
    return Selection(front, [members[index] for index in indices], values[indices])
