"""`evolve_slot`: the genetic-programming search for one expression."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..interrupts import defer_interrupt
from ..machine.tokens import Tokens
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from .budget import Budget
from .noise_estimator import NoiseEstimator
from .space import SearchSpace
from .stages import evolve_in_stages
from .sum_refitter import SumRefitter

FormulaObserver = Callable[[Callable[[], Tokens]], bool]
"""It is called after each round with a function that computes the best formula, and returns whether to stop."""


class FittedCandidates(NamedTuple):
    candidates: list[Candidate]
    criterion: Criterion
    """With the row weights and the loss of the final noise model."""
    outlier_mask: np.ndarray
    was_interrupted: bool = False


def evolve_slot(
    problem: Problem, initial_candidates: Sequence[Candidate], budget: Budget,
    observe: FormulaObserver, rng: np.random.Generator, refinement_deadline: float,
) -> FittedCandidates:  # fmt: skip
    """Solve a problem that `is_identity`. The candidates are fitted to all its rows and simplified."""
    (slot,) = problem.template.slots
    user_formulas = [start.formula.tokens for start in initial_candidates if start.origin == "user"]
    other_formulas = [start.formula.tokens for start in initial_candidates if start.origin != "user"]
    space = SearchSpace(problem.criterion, problem.operations, user_formulas, other_formulas, problem.max_size, rng)
    noise_estimator = NoiseEstimator(space.scaler, problem.loss, problem.has_sigma)
    trees, was_interrupted = evolve_in_stages(
        space, noise_estimator, budget, lambda tree: observe(partial(space.to_formula, tree))
    )
    with defer_interrupt() as interrupted:
        space.refitter = SumRefitter(noise_estimator.create_final_criterion(problem.criterion), problem.max_size)
        formulas, criterion = space.refine_formulas(trees, budget.steps, refinement_deadline)
        candidates = [Candidate.from_template(problem.template, {slot: tokens}, origin) for tokens, origin in formulas]
    return FittedCandidates(
        candidates, criterion, noise_estimator.noise.outlier_mask, was_interrupted or interrupted.is_set()
    )
