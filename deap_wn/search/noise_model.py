"""`NoiseModel`: the row weights and the outliers of a backfitting search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..fitting.losses import Poisson, RelativeLoss
from ..fitting.noise import select_reference_formulas
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from .data_scaler import DataScaler
from .noise_estimator import NoiseEstimator


class NoiseModel:
    """The noise of ``problem``. ``criterion`` supplies the penalties and the WN score.

    Attributes
    ----------
    criterion : Criterion
        On the problem's rows, under the current estimate.
    base_criterion : Criterion
        On those rows, before any estimate.
    is_fixed : bool
        Whether the loss leaves nothing to estimate.
    """

    def __init__(self, problem: Problem, criterion: Criterion, rng: np.random.Generator) -> None:
        self._problem = problem
        self.base_criterion = replace(criterion, data=problem.data)
        self.is_fixed = problem.loss is not None and not isinstance(problem.loss, RelativeLoss | Poisson)
        self.outlier_mask = np.zeros(len(problem.data), bool)
        if self.is_fixed:
            self.criterion = replace(self.base_criterion, loss=problem.loss or criterion.loss)
        else:
            self._estimator = NoiseEstimator(
                DataScaler(problem.data, rng, problem.levels), problem.loss, problem.has_sigma
            )
            self.criterion = self._estimator.create_final_criterion(self.base_criterion)

    def update(self, best: Candidate, others: Sequence[Candidate]) -> None:
        """Estimate the noise from the residuals of ``best``, and of ``others`` in ascending order of error."""
        if self.is_fixed:
            return
        best_formula, *other_formulas = (
            self._problem.instantiate_candidate(candidate).tokens for candidate in [best, *others]
        )
        self._estimator.reference_formulas = list(
            map(self._estimator.scaler.scale_formula, select_reference_formulas(best_formula, other_formulas))
        )
        self.criterion = self._estimator.create_final_criterion(self.base_criterion)
        self.outlier_mask = self._estimator.noise.outlier_mask
