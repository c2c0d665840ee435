"""`run_search`: the solver of every `Problem`."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..evolution.progress import open_progress_bar
from ..interrupts import defer_interrupt
from ..machine.tokens import Tokens
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from .backfitting import backfit
from .budget import Budget
from .history import History, HistoryRow, Status
from .postprocessing import postprocess_candidates
from .selection import Selection
from .slot_search import FittedCandidates, evolve_slot

PROGRESS_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


class SearchOptions(NamedTuple):
    """The limits, parallelism and progress reports, as in `WNRegressor`. A template without slots takes no steps."""

    max_steps: int = 0
    max_time: float | None = None
    island_count: int = 1
    n_jobs: int | None = None
    callback: Callable[[Status], Any] | None = None
    progress: bool = False


class SearchResult(NamedTuple):
    selection: Selection
    criterion: Criterion
    """With the row weights and the loss of the final noise model."""
    outlier_mask: np.ndarray
    history: list[HistoryRow]
    step_count: int


def run_search(
    problem: Problem, options: SearchOptions, initial_candidates: Sequence[Candidate], rng: np.random.Generator
) -> SearchResult:
    """Search for candidates, and return their protected front."""
    deadline = math.inf if options.max_time is None else time.monotonic() + options.max_time
    budget = Budget(
        options.max_steps, deadline, problem.max_size, len(problem.data), options.island_count, options.n_jobs
    )
    # Backfitting alternates between a slot and the rest of a candidate. If there is no rest, one slot search suffices.
    search = _evolve_formula if problem.is_identity else backfit
    with open_progress_bar(options.progress, 100, bar_format=PROGRESS_FORMAT) as show_progress:
        history = History(problem, options.callback, show_progress)
        fitted = search(problem, initial_candidates, budget, history, rng)
        show_progress(100)
    with defer_interrupt():
        selection = postprocess_candidates(problem, fitted.criterion, fitted.candidates)
        rows = history.finalize_rows(*selection.pick.formula.split_level_parameters(problem.levels))
        return SearchResult(selection, fitted.criterion, fitted.outlier_mask, rows, int(budget.steps))


def _evolve_formula(
    problem: Problem, initial_candidates: Sequence[Candidate], budget: Budget, history: History,
    rng: np.random.Generator,
) -> FittedCandidates:  # fmt: skip
    def observe(get_best_formula: Callable[[], Tokens]) -> bool:
        if budget.last_improvement_step == budget.steps:
            with suppress(ArithmeticError):  # A constant is not representable in the user's units.
                history.record_formula(budget.steps, get_best_formula())
        return history.report_progress(budget.steps, budget.progress)

    history.record_formula(0, (problem.data.mean,))
    return evolve_slot(problem, initial_candidates, budget, observe, rng, budget.deadline)
