"""The base class of the estimators that do not use `run_search`: FFX, EFS and multi-gene GP."""

import math
import time
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.losses import LOSSES
from ..interrupts import defer_interrupt
from ..machine.intervals import compute_bounds
from ..machine.programs import Programs
from ..machine.tokens import Input, Tokens
from ..objectives.criterion import Criterion
from ..objectives.wn_objective import create_scorer
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from ..problem.template import Template
from ..search.protection import CandidateProtector
from ..search.selection import Member, select_front
from .base import SymbolicRegressor
from .sum_penalties import SUM_PENALTIES
from .training_set import TrainingSet


class SumRegressor(SymbolicRegressor):
    """A subclass implements `_search_formulas`. Its formulas are protected and selected as in `run_search`."""

    _accepts_levels = False

    @abstractmethod
    def _search_formulas(self, data: TrainingSet) -> Sequence[Tokens]:
        """Return the candidates for the front, as complete formulas in the user's units."""

    def _fit(self, data: TrainingSet) -> None:
        dataset = Dataset(data.X, data.y, data.weights)
        template = Template.create_free(data.names, {})
        problem = Problem(dataset, template, LOSSES["rmse"])
        criterion = Criterion(dataset, LOSSES["rmse"], create_scorer(dataset), SUM_PENALTIES)
        formulas = self._search_formulas(data)
        with defer_interrupt():
            candidates = [
                Candidate.from_template(template, {template.slots[0]: tokens}, "search") for tokens in formulas
            ]
            members = self._protect_candidates(problem, criterion, candidates)
            self._store_selection(data, problem, criterion, select_front(problem, criterion, members))

    def _protect_candidates(self, problem: Problem, criterion: Criterion, candidates: list[Candidate]) -> list[Member]:
        normalized_errors = criterion.compute_normalized_errors([candidate.formula.tokens for candidate in candidates])
        return list(map(CandidateProtector(problem, problem.data).protect, candidates, normalized_errors))


def compute_deadline(max_time: float | None) -> float:
    """Return the `time.monotonic` at which a search must stop. Kernels are compiled first, outside ``max_time``."""
    if max_time is None:
        return math.inf
    Programs.from_tokens([(Input(0),)]).predict(np.zeros((2, 2)))
    compute_bounds((Input(0),), np.zeros(1), np.ones(1))
    return time.monotonic() + max_time
