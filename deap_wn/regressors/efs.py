"""`EFSRegressor`: Evolutionary Feature Synthesis."""

import numbers
import time
from random import Random
from typing import Any

import numpy as np

from ..fitting.standard_scores import compute_standard_scores
from ..formulas.protection import clip_formula
from ..interrupts import defer_interrupt, stop_on_interrupt
from ..machine.tokens import Tokens, build_weighted_sum
from ..validation import check_choice, check_count
from .base import check_max_time, draw_seed
from .efs_features import Feature, FeaturePopulation
from .efs_lasso import LassoPath
from .sum_regressor import SumRegressor, compute_deadline
from .training_set import TrainingSet

MIN_R2_IMPROVEMENT = 1e-10
"""A smaller increase in R² is rounding error."""


class EFSRegressor(SumRegressor):
    """Evolutionary Feature Synthesis (Arnaldo, O'Reilly and Veeramachaneni, 2015).

    The population is a set of features, which together make one lasso model. Each generation composes
    new features from existing ones, drops those that correlate with their parents, and keeps the most
    important along the lasso path. `front_` holds the most accurate model seen, ``front_.best()``, the
    sparser ones on its path, and the lasso on the inputs alone. `model_` is the one with the lowest
    estimated prediction error. Ctrl-C keeps the best so far.

    Parameters
    ----------
    features_per_input : int, default=3
        The size of the archive of composed features, per input.
    max_feature_nodes : int, default=5
    max_correlation : float, default=0.95
        A new feature is rejected if its correlation with a parent is this or more.
    patience : int, default=200
        Stop after more generations than this without a better model.
    clip : bool, default=True
        Keep predictions within the training targets' range, as the original does. The clipping is part
        of the formula. Turn it off to extrapolate.
    max_time : float, optional
        Search for this many seconds, regardless of `patience`.
    random_state : int or RandomState, optional

    Attributes
    ----------
    n_generations_ : int
    """

    def __init__(
        self, *, features_per_input: int = 3, max_feature_nodes: int = 5, max_correlation: float = 0.95,
        patience: int = 200, clip: bool = True, max_time: float | None = None, random_state: Any = None,
    ) -> None:  # fmt: skip
        self.features_per_input = features_per_input
        self.max_feature_nodes = max_feature_nodes
        self.max_correlation = max_correlation
        self.patience = patience
        self.clip = clip
        self.max_time = max_time
        self.random_state = random_state

    def _check_parameters(self) -> None:
        check_count("features_per_input", self.features_per_input, 1)
        check_count("max_feature_nodes", self.max_feature_nodes, 2)
        if not (isinstance(self.max_correlation, numbers.Real) and 0 < self.max_correlation <= 1):
            raise ValueError(f"max_correlation must be above 0 and at most 1, not {self.max_correlation!r}.")
        check_count("patience", self.patience, 0)
        check_choice("clip", self.clip, (True, False))
        check_max_time(self.max_time)

    def _search_formulas(self, data: TrainingSet) -> list[Tokens]:
        deadline = compute_deadline(self.max_time)
        population = FeaturePopulation(
            data, self.features_per_input * len(data.names), self.max_feature_nodes, self.max_correlation,
            Random(draw_seed(self.random_state)),
        )  # fmt: skip
        best_features = population.features
        best_path = population.compute_path()
        # On few rows the evolved features overfit, and the inputs alone predict better.
        linear_formulas = self._create_path_formulas(best_features, best_path, data)
        generation = best_generation = 0
        with stop_on_interrupt():
            while time.monotonic() < deadline if self.max_time else generation - best_generation <= self.patience:
                generation += 1
                if not population.run_generation():
                    continue
                path = population.compute_path()
                if path.r2[-1] > best_path.r2[-1] + MIN_R2_IMPROVEMENT:
                    # One statement, so that Ctrl-C cannot separate the features from their path.
                    best_features, best_path, best_generation = population.features, path, generation
        with defer_interrupt():
            self.n_generations_ = generation
            return [data.mean_model, *self._create_path_formulas(best_features, best_path, data), *linear_formulas]

    def _create_path_formulas(self, features: list[Feature], path: LassoPath, data: TrainingSet) -> list[Tokens]:
        """Return one formula for each active set of ``path``, with the weights of its lowest penalty."""
        weights_by_active_set = {(weights != 0).tobytes(): weights for weights in path.weights if weights.any()}
        return [self._create_formula(features, weights, data) for weights in weights_by_active_set.values()]

    def _create_formula(self, features: list[Feature], weights: np.ndarray, data: TrainingSet) -> Tokens:
        """Return the formula, in the user's units, for the ``weights`` of the standardized features."""
        _, mean, std = compute_standard_scores(data.y, data.weights)
        weights = weights * std / [feature.std for feature in features]
        intercept = mean - weights @ [feature.mean for feature in features]
        formula = build_weighted_sum(intercept, weights, [feature.tokens for feature in features])
        if not self.clip:
            return formula
        return clip_formula(formula, float(data.y.min()), float(data.y.max()))
