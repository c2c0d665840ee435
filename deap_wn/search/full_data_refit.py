"""The last step of backfitting: from candidates of a sample to candidates of all the rows and levels."""

from dataclasses import replace

import numpy as np

from ..objectives.bias import apply_bias_correction, find_bias_correction, is_additive
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from ..problem.sampling import sample_rows
from .level_selection import select_levels
from .noise_model import NoiseModel
from .parameter_fitting import ParameterFitter
from .pool import CandidatePool
from .slot_search import FittedCandidates
from .sum_refitter import MAX_REFIT_ROW_COUNT

LEVEL_SELECTION_ROW_COUNT = 4000
MAX_TRANSFERRED_COUNT = 8
"""With levels, this many candidates are transferred from the sample to all the rows."""
RESELECTED_COUNT = 2
"""The level selection is repeated for this many of the best candidates."""


def refit_full_data(
    problem: Problem, pool: CandidatePool, noise_model: NoiseModel, rng: np.random.Generator
) -> FittedCandidates:
    """Only the best candidate is fitted to every row of a large table; the others are fitted to a larger sample."""
    candidates = pool.candidates
    by_error = pool.by_error
    if pool.problem is not problem:
        noise_model = NoiseModel(problem, noise_model.base_criterion, rng)
        if problem.levels:
            candidates = _transfer_levels(problem, noise_model.criterion, pool)
            by_error = []
    elif noise_model.is_fixed and not problem.levels:
        return FittedCandidates(candidates, pool.criterion, noise_model.outlier_mask)
    noise_model.update(candidates[0], by_error)
    criterion = noise_model.criterion

    sample_fitter = _create_sample_fitter(problem, criterion)
    reselected_count = RESELECTED_COUNT if problem.levels else 0
    reselected = [
        select_levels(sample_fitter, start, changes_structure=False).candidate
        for start in candidates[:reselected_count]
    ]
    refitted = [*reselected, *map(sample_fitter.fit, candidates[reselected_count:])]
    # A refit ignores the constraints, so a previous fit may be the only one that satisfies them.
    fallbacks = candidates if problem.constraints else []
    pool = CandidatePool(problem, criterion, [*refitted, *fallbacks])

    fitter = ParameterFitter(problem, criterion)
    best, *others = pool.candidates
    candidates = [fitter.fit(best, is_precise=True), *others]
    if problem.constraints:
        candidates.append(best)
    if problem.template.is_free:
        candidates = [_correct_bias(fitter, candidate) for candidate in candidates]
    return FittedCandidates(candidates, criterion, noise_model.outlier_mask)


def _create_sample_fitter(problem: Problem, criterion: Criterion) -> ParameterFitter:
    row_count = LEVEL_SELECTION_ROW_COUNT if problem.levels else MAX_REFIT_ROW_COUNT
    sample = sample_rows(replace(problem, data=criterion.data), row_count)
    return ParameterFitter(sample, replace(criterion, data=sample.data))


def _transfer_levels(problem: Problem, criterion: Criterion, pool: CandidatePool) -> list[Candidate]:
    """Return the best candidates with values for all the levels. The first is fitted, for the noise estimate."""
    transferred = pool.candidates[:MAX_TRANSFERRED_COUNT]
    best, *others = (candidate.convert_levels(pool.problem.levels, problem.levels) for candidate in transferred)
    return [select_levels(_create_sample_fitter(problem, criterion), best, changes_structure=True).candidate, *others]


def _correct_bias(fitter: ParameterFitter, candidate: Candidate) -> Candidate:
    """Add a shared parameter if the formula needs it to estimate the mean of the target, within ``max_size``."""
    problem = fitter.problem
    correction = find_bias_correction(problem.instantiate_candidate(candidate).tokens, fitter.criterion)
    if correction is None:
        return candidate
    corrected = candidate.map_expressions(
        lambda expression: expression.rewrite_tokens(lambda tokens: apply_bias_correction(tokens, *correction))
    )
    if corrected.formula.node_count > problem.max_size:
        return candidate
    return fitter.fit(corrected, is_precise=True) if is_additive(fitter.loss) else corrected
