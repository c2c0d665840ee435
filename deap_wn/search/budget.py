"""`Budget`: the schedule of `WNRegressor`'s search: when it stops, reviews the noise or enlarges its sample."""

import math
import time
from collections.abc import Callable, Iterator

from ..evolution.ranking import Incumbent

EPOCH_FRACTION = 0.2
"""An island's steps between migrations, as a fraction of the steps so far. Early epochs improve fast, so are short."""
MIN_EPOCH_STEP_COUNT = 40
MAX_EPOCH_STEP_COUNT = 600
SINGLE_ISLAND_STEP_COUNT = 240
"""The first steps run on one island in this process, which solves an easy problem before a worker could start."""
REFINEMENT_TIME_FRACTION = 0.05
REFINEMENT_SECONDS = 0.07
"""Reserved for refitting and simplification, in addition to the fraction. The total is at most half of the time."""
INITIAL_SAMPLE_SIZE = 1250
MAX_SAMPLE_SIZE = 20_000
SAMPLE_GROWTH = 4
MIN_STALL_STEP_COUNT = 3000
"""The search ends after this many steps without improvement, if they are also half of all its steps."""
STEPS_PER_EXACT_NODE = 30
"""The search continues for this many steps per node of an exact fit, as a smaller formula may be exact too."""
STAGE_BUDGET_FRACTION = 0.12
"""The fraction of the budget after which the sample is enlarged."""
LARGE_MODEL_STAGE_BUDGET_FRACTION = 0.6
"""Replaces `STAGE_BUDGET_FRACTION` if the best model has at least `LARGE_MODEL_FRACTION` of ``max_size`` nodes."""
LARGE_MODEL_FRACTION = 0.7
FIRST_REVIEW_STEP_COUNT = 100
"""A stage's row weights are reviewed after this many steps, at growing intervals from then on, and when it ends. Each
restart adds this many steps to the first interval, so that ambiguous noise causes few restarts."""
REVIEW_INTERVAL_GROWTH = 3
EARLY_STEP_COUNT = 500
"""Reviews count as early up to the first one after this many steps, or after `EARLY_BUDGET_FRACTION`. Until then, the
search may not have found a feature that covers only a few rows."""
EARLY_BUDGET_FRACTION = 0.1


class Budget:
    """Counts steps, weighted by the sample size, or seconds if ``deadline`` is finite.

    Parameters
    ----------
    deadline : float
        For the complete fit, by ``time.monotonic``.
    island_count : int
    n_jobs : int or None
        The number of workers that run the islands.

    Attributes
    ----------
    is_exact : bool
        Whether the best model is exact on the sample.
    needs_more_rows : bool
        Whether a stage on a larger sample follows this one.
    needs_restart : bool
        Whether a stage with different row weights follows this one.
    """

    def __init__(
        self, max_steps: int, deadline: float, max_size: int, row_count: int, island_count: int, n_jobs: int | None
    ) -> None:
        self.max_steps = max_steps
        self.deadline = deadline
        self.max_size = max_size
        self.island_count = island_count
        self.n_jobs = n_jobs
        self.max_sample_size = min(row_count, MAX_SAMPLE_SIZE)
        self.steps = 0.0
        self._sample_size = min(row_count, INITIAL_SAMPLE_SIZE)
        self._start_time = time.monotonic()
        seconds = deadline - self._start_time
        self._search_seconds = max((1 - REFINEMENT_TIME_FRACTION) * seconds - REFINEMENT_SECONDS, seconds / 2, 1e-9)
        self._progress_at_last_growth = 0.0
        self._restart_count = 0
        self._is_early = True
        self._start_stage()

    def _start_stage(self) -> None:
        self._best_value = math.inf
        self.last_improvement_step = self._stage_start_step = self.steps
        self._next_review_step = FIRST_REVIEW_STEP_COUNT * (1.0 + self._restart_count)
        self.needs_more_rows = self.needs_restart = self.is_exact = False

    @property
    def progress(self) -> float:
        """The fraction of the budget that is used."""
        if self.deadline < math.inf:
            return (time.monotonic() - self._start_time) / self._search_seconds
        return self.steps / self.max_steps

    @property
    def _step_weight(self) -> float:
        """The cost of one step on the current sample."""
        return max(1.0, (1 + self._sample_size / INITIAL_SAMPLE_SIZE) / 2)

    def plan_round(self) -> tuple[int, dict[str, float]]:
        """Return the number of islands in the next round, and the limits of each `IslandTask`."""
        island_count = 1 if self.steps < SINGLE_ISLAND_STEP_COUNT or self.is_exact else self.island_count
        step_count = min(max(MIN_EPOCH_STEP_COUNT, EPOCH_FRACTION * self.steps), MAX_EPOCH_STEP_COUNT)
        if self.deadline == math.inf:
            step_count = min(step_count, (self.max_steps - self.steps) / island_count)
        seconds_left = self._start_time + self._search_seconds - time.monotonic()
        return island_count, {"max_steps": step_count / self._step_weight, "deadline": time.time() + seconds_left}

    def add_steps(self, step_count: int) -> None:
        self.steps += self._step_weight * step_count
        if self.deadline == math.inf:
            self.steps = min(self.steps, self.max_steps)

    def iter_sample_sizes(self) -> Iterator[int]:
        """Yield the row count of each stage of the search."""
        yield self._sample_size
        while (self.needs_more_rows or self.needs_restart) and self.progress < 1:
            if self.needs_more_rows:
                self._sample_size = min(SAMPLE_GROWTH * self._sample_size, self.max_sample_size)
                self._progress_at_last_growth = self.progress
            self._start_stage()
            yield self._sample_size

    def review_weights(self, update_weights: Callable[[int, bool, bool], bool], is_stage_end: bool) -> None:
        """If a review is due, call ``update_weights(row_count, is_early, is_exact)``. True requests a restart."""
        stage_step_count = self.steps - self._stage_start_step
        is_due = is_stage_end or stage_step_count >= self._next_review_step
        if is_due and self.progress < 1:
            self._next_review_step = REVIEW_INTERVAL_GROWTH * stage_step_count
            self.needs_restart = update_weights(self._sample_size, self._is_early and not is_stage_end, self.is_exact)
            self._is_early = self.steps < EARLY_STEP_COUNT and self.progress < EARLY_BUDGET_FRACTION
            if self.needs_restart:
                self._restart_count += 1

    def check_stage_end(self, incumbent: Incumbent) -> bool:
        """Record the best individual of a round, and return whether the stage ends."""
        if incumbent.value < self._best_value - 1:
            self._best_value = incumbent.value
            self.last_improvement_step = self.steps
        stall_step_count = self.steps - self.last_improvement_step
        self.is_exact = incumbent.is_exact
        if self.progress >= 1:
            return True
        if self.is_exact:
            return stall_step_count > STEPS_PER_EXACT_NODE * incumbent.size
        if self._sample_size < self.max_sample_size:
            is_small = incumbent.size < LARGE_MODEL_FRACTION * self.max_size
            stage_fraction = STAGE_BUDGET_FRACTION if is_small else LARGE_MODEL_STAGE_BUDGET_FRACTION
            self.needs_more_rows = self.progress - self._progress_at_last_growth > stage_fraction
            return self.needs_more_rows
        return self.deadline == math.inf and stall_step_count > max(MIN_STALL_STEP_COUNT, self.steps / 2)
