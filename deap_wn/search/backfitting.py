"""The search for a template whose slots interact with parameters, levels or other slots::

    fit the parameters, with a constant or a linear function in each slot
    repeat, for each slot:
        linearize the best candidate in that slot, which gives a target and weights for the slot's arguments
        evolve expressions for those
        fit each expression together with all the other parameters, and keep the front

At first, the errors of the other parts look like noise to a slot. They shrink in each round, so the rounds start short.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..interrupts import defer_interrupt, stop_on_interrupt
from ..machine.tokens import Tokens
from ..problem.candidate import Candidate, Origin
from ..problem.linearization import linearize
from ..problem.parametric import ParametricFormula
from ..problem.problem import Problem
from ..problem.sampling import sample_levels, sample_rows
from ..problem.template import Slot
from .budget import MIN_STALL_STEP_COUNT, Budget
from .candidate_fitting import VisitedFits, fit_candidates
from .full_data_refit import LEVEL_SELECTION_ROW_COUNT, refit_full_data
from .history import History
from .initial_candidates import create_initial_candidates, search_parameters
from .noise_model import NoiseModel
from .parameter_fitting import ParameterFitter, apply_loss_weights
from .pool import CandidatePool, create_template_criterion
from .selection import Member, select_front
from .slot_search import FittedCandidates, evolve_slot

MAX_ROW_COUNT = 5000
MAX_LEVEL_COUNT = 8
"""The time of a fit grows with the square of the level count, so expressions are searched for on a few levels."""
MIN_GROUPED_ROW_COUNT = 200
MAX_GROUPED_ROW_COUNT = 1000
FIRST_SLOT_STEP_COUNT = 120
MAX_SLOT_STEP_COUNT = 1500
STEP_COUNT_GROWTH = 1.5
MIN_SEPARATE_ROW_COUNT = 6
SEPARATE_LEVEL_COUNT = 3
"""The first round also searches each of the largest levels alone, as their pooled rows may follow no curve."""
GLOBAL_SEARCH_ROUNDS = (0, 2, 5)
"""After these, the named parameters are searched for again, as a better expression can uncover a frequency or peak."""


def backfit(
    problem: Problem, initial_candidates: Sequence[Candidate], budget: Budget, history: History,
    rng: np.random.Generator,
) -> FittedCandidates:  # fmt: skip
    """Return candidates that are fitted to all the rows. Ctrl-C keeps those found so far."""
    search = _Backfitting(problem, initial_candidates, budget, history, rng)
    if problem.template.slots:
        with stop_on_interrupt():
            search.run()
    with defer_interrupt():
        return refit_full_data(problem, search.pool, search.noise_model, rng)


def _sample_problem(problem: Problem) -> Problem:
    if not problem.template.slots:
        return sample_rows(problem, LEVEL_SELECTION_ROW_COUNT) if problem.levels else problem
    if not problem.levels:
        return sample_rows(problem, MAX_ROW_COUNT)
    return sample_rows(sample_levels(problem, MAX_LEVEL_COUNT, MIN_GROUPED_ROW_COUNT), MAX_GROUPED_ROW_COUNT)


class _Backfitting:
    """The search on a sample of the problem. ``pool`` is replaced atomically, so Ctrl-C cannot corrupt it."""

    def __init__(
        self, problem: Problem, initial_candidates: Sequence[Candidate], budget: Budget, history: History,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.all_levels = problem.levels
        self.budget = budget
        self.history = history
        self.rng = rng
        self.problem = _sample_problem(problem)
        self.noise_model = NoiseModel(self.problem, create_template_criterion(problem), rng)
        self.fitter = ParameterFitter(self.problem, self.noise_model.criterion)
        self.visited: VisitedFits = set()
        starts = [start.convert_levels(problem.levels, self.problem.levels) for start in initial_candidates]
        self.user_candidates = [start for start in starts if start.origin == "user"]
        retained = [self.fitter.fit(start) for start in starts if start.formula.node_count <= problem.max_size]
        candidates = [*create_initial_candidates(self.fitter, rng), *retained]
        self.pool = CandidatePool(self.problem, self.noise_model.criterion, candidates)

    def run(self) -> None:
        """Run rounds until the budget is spent, a round adds nothing to an exact fit, or the search has stalled."""
        budget = self.budget
        step_count = float(FIRST_SLOT_STEP_COUNT)
        last_improvement_step = 0.0
        has_improved = True
        self._record_best()
        for round_index in itertools.count():
            previous_best = self.pool.best
            previous_steps = budget.steps
            # A factor near zero can disable a slot of the best candidate, so a stalled search tries another candidate.
            uses_random_incumbent = not has_improved and round_index % 2 == 0
            for incumbent, slot, row_mask in self._plan_round(round_index, uses_random_incumbent):
                self._search_slot(incumbent, slot, row_mask, step_count)
                self._record_best()
                if self.history.report_progress(budget.steps, budget.progress) or budget.progress >= 1:
                    return
            if round_index in GLOBAL_SEARCH_ROUNDS and self.problem.template.form.constants and not self.pool.is_exact:
                with suppress(ValueError):  # The formula is too large for the global search.
                    self._merge_candidates(
                        [search_parameters(self.fitter, self.pool.best, self.rng, includes_expressions=False)]
                    )
            self._update_noise_model()

            has_improved = self.pool.improves_on(previous_best)
            if has_improved:
                last_improvement_step = budget.steps
            stall_limit = max(MIN_STALL_STEP_COUNT, last_improvement_step)
            has_stalled = budget.deadline == math.inf and budget.steps - last_improvement_step > stall_limit
            # A round takes no step if no argument varies.
            if has_stalled or (not has_improved and (self.pool.is_exact or budget.steps == previous_steps)):
                return
            step_count = min(STEP_COUNT_GROWTH * step_count, MAX_SLOT_STEP_COUNT)

    def _plan_round(
        self, round_index: int, uses_random_incumbent: bool
    ) -> Iterator[tuple[Candidate, Slot, np.ndarray | None]]:
        """Yield the candidate to linearize, the slot and the rows of each slot search. Each uses the latest pool."""
        for slot_index, slot in enumerate(self.problem.template.slots):
            if round_index == 0 and self.problem.levels:
                pooled = self.pool.best.map_expressions(ParametricFormula.pool_levels)
                for row_mask in (None, *self._select_separate_levels()):
                    yield pooled, slot, row_mask
            elif uses_random_incumbent and slot_index == 0:
                yield self.pool.by_error[self.rng.integers(len(self.pool.by_error))], slot, None
            else:
                yield self.pool.best, slot, None

    def _select_separate_levels(self) -> list[np.ndarray]:
        column, codes = self.problem.rank_levels()
        masks = [self.problem.data.X[:, column] == code for code in codes[:SEPARATE_LEVEL_COUNT]]
        return [mask for mask in masks if MIN_SEPARATE_ROW_COUNT <= mask.sum() < len(mask)]

    def _search_slot(self, incumbent: Candidate, slot: Slot, row_mask: np.ndarray | None, step_count: float) -> None:
        budget = self.budget
        criterion = self.pool.criterion
        data = apply_loss_weights(criterion.data, criterion.loss, incumbent.formula.tokens)
        data = data if row_mask is None else data.select_rows(np.flatnonzero(row_mask))
        slot_problem = linearize(self.problem, incumbent, slot, data)
        if slot_problem is None:
            return
        if budget.deadline == math.inf:
            step_count = min(step_count, budget.max_steps - budget.steps)
        slot_budget = Budget(
            math.ceil(step_count),
            math.inf,
            slot_problem.max_size,
            len(slot_problem.data),
            budget.island_count,
            budget.n_jobs,
        )

        def observe(_get_formula: object) -> bool:
            return (
                self.history.report_progress(budget.steps + slot_budget.steps, budget.progress) or budget.progress >= 1
            )

        starts = self._create_slot_starts(slot_problem, incumbent, slot)
        result = evolve_slot(slot_problem, starts, slot_budget, observe, self.rng, budget.deadline)
        budget.steps += slot_budget.steps
        self.history.is_stopped |= result.was_interrupted
        members = [Member(candidate, candidate.formula) for candidate in result.candidates]
        selection = select_front(slot_problem, result.criterion, members)
        incumbent = replace(incumbent, origin="search")
        self._merge_candidates([incumbent.replace_expression(slot, member.formula) for member in selection.members])

    def _create_slot_starts(self, slot_problem: Problem, incumbent: Candidate, slot: Slot) -> list[Candidate]:
        """Return the pool's expressions and, for the first search, the user's, as candidates of ``slot_problem``."""
        retained = [incumbent, *self.pool.by_error]
        origins: dict[Tokens, Origin] = {start.expressions[slot].median_tokens: "retained" for start in retained}
        if not self.budget.steps:
            origins |= {start.expressions[slot].median_tokens: "user" for start in self.user_candidates}
        template = slot_problem.template
        return [
            Candidate.from_template(template, {template.slots[0]: tokens}, origin) for tokens, origin in origins.items()
        ]

    def _merge_candidates(self, candidates: Sequence[Candidate]) -> None:
        self.pool = self.pool.merge(fit_candidates(self.fitter, candidates, self.visited))

    def _update_noise_model(self) -> None:
        if self.noise_model.is_fixed:
            return
        self.noise_model.update(self.pool.best, self.pool.by_error)
        self.fitter = ParameterFitter(self.problem, self.noise_model.criterion)
        refitted = map(self.fitter.fit, self.pool.candidates)
        self.pool = CandidatePool(self.problem, self.noise_model.criterion, [*refitted, *self.pool.candidates])

    def _record_best(self) -> None:
        formula = self.problem.instantiate_candidate(self.pool.best).convert_levels(
            self.problem.levels, self.all_levels
        )
        self.history.record_formula(self.budget.steps, *formula.split_level_parameters(self.all_levels))
