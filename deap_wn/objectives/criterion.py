"""The criterion: a loss plus a list of penalties. It selects a search's parents and a front's default model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.least_squares import EXACT_FIT_TOLERANCE
from ..fitting.losses import FAILED, Loss
from ..machine.programs import Programs
from ..machine.tokens import Tokens
from .constraints import Constraint, find_first_unverified_point, strip_clamps
from .leverage import LeverageEstimator, sample_segment_points
from .oscillation import OscillationEstimator
from .penalties import EXPENSIVE_PENALTIES, PENALTIES, PRICES, ModelBatch, Penalty, compute_node_penalty
from .target_range import MAX_PENALTY_ROW_COUNT, TargetRange
from .tree_cache import TreeCache
from .wn_objective import WNScorer

_ROUND_OFF = 4 * np.finfo(float).eps

ActiveSelector = Callable[[np.ndarray], np.ndarray]
"""Maps the trees' criterion values to the indices of the active trees: those that can still be selected.

An increase in an inactive tree's value must not make it active.
"""


def select_minimum(values: np.ndarray) -> np.ndarray:
    return values.argmin(axis=0, keepdims=True)


@dataclass(frozen=True, eq=False)
class Criterion:
    """The model selection criterion on one data set. For n rows, it is ``n * log(squared error) + penalties``."""

    data: Dataset
    loss: Loss
    wn: WNScorer | None
    penalties: Sequence[Penalty] = PENALTIES
    is_unguided: bool = False
    """Whether the models come from unguided variation, and not from `mutGuided` or an estimator."""
    constraints: Sequence[Constraint] = ()
    """A model that is not proved to satisfy these throughout the data's box gets the error `FAILED`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", self.loss.prepare_data(self.data))

    @cached_property
    def _normalization(self) -> tuple[float, float]:
        return self.loss.get_normalization(self.data)

    @property
    def node_penalty(self) -> float:
        return compute_node_penalty(len(self.data), self.is_unguided)

    @cached_property
    def _target_range(self) -> TargetRange:
        return TargetRange(self.data)

    @cached_property
    def _leverage_cache(self) -> TreeCache:
        unlabeled_points = sample_segment_points(self.wn.segment_set, self.data.ranges) if self.wn else self.data.X[:0]
        return TreeCache(
            LeverageEstimator(
                self.data.sample(MAX_PENALTY_ROW_COUNT), self.loss, unlabeled_points
            ).compute_excess_variance
        )

    @cached_property
    def _oscillation_cache(self) -> TreeCache:
        return TreeCache(
            OscillationEstimator(self.data.sample(MAX_PENALTY_ROW_COUNT)) if self.wn else lambda _tree: 0.0
        )

    @cached_property
    def _proof_cache(self) -> TreeCache:
        return TreeCache(lambda tree: find_first_unverified_point(self.constraints, tree, self.data.box) is None)

    def __reduce__(self) -> tuple[Any, ...]:
        # The caches are not pickled; each process rebuilds them.
        return Criterion, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def exact_log_loss(self) -> float:
        """The log loss of an exact fit. It is higher for a target far from zero, whose round-off error is larger."""
        return math.log(max(EXACT_FIT_TOLERANCE, (_ROUND_OFF * self.data.mean / self.data.scale) ** 2))

    def satisfies_constraints(self, programs: Programs) -> np.ndarray:
        """Return the mask of the trees that are proved to satisfy the constraints."""
        if not self.constraints:
            return np.ones(len(programs), bool)
        return self._proof_cache(programs, range(len(programs))).astype(bool)

    def compute_errors(self, programs: Programs) -> np.ndarray:
        errors = self.loss.compute_errors(programs, self.data)
        return np.where(self.satisfies_constraints(programs), errors, FAILED) if self.constraints else errors

    def compute_wn_scores(self, programs: Programs, seeds: int | Sequence[int] = 0) -> np.ndarray:
        return self.wn(programs, seeds) if self.wn else np.zeros(len(programs))

    @np.errstate(divide="ignore")
    def to_log_losses(self, errors: np.ndarray) -> np.ndarray:
        """Return the logarithm of each squared error divided by the target's variance, which is free of units."""
        power, scale = self._normalization
        log_normalized_errors = np.log(errors) / power - math.log(scale)
        return np.maximum(2 * log_normalized_errors, self.exact_log_loss)

    def compute_log_losses(self, formulas: Sequence[Tokens]) -> np.ndarray:
        return self.to_log_losses(self.compute_errors(Programs.from_tokens(formulas)))

    def compute_normalized_errors(self, formulas: Sequence[Tokens]) -> list[float]:
        """Return each formula's error divided by the target's standard deviation."""
        return np.exp(self.compute_log_losses(formulas) / 2).tolist()

    def __call__(
        self, programs: Programs, errors: np.ndarray, wn: np.ndarray, select_active: ActiveSelector | None = None
    ) -> np.ndarray:
        """Return each tree's criterion value, given its error and WN score. Lower is better.

        With ``select_active``, an inactive tree may get only a lower bound, which still shows that it is inactive.
        """
        return self._compute_values(programs, self.to_log_losses(errors), wn, 0.0, select_active)

    def score_for_selection(
        self, programs: Programs, errors: np.ndarray, wn: np.ndarray, select_active: ActiveSelector | None = None
    ) -> np.ndarray:
        """Return the criterion values of a front, with an extra penalty on nodes beyond its smallest near-exact fit."""
        sizes = programs.sizes
        log_losses = self.to_log_losses(errors)
        is_near_exact = log_losses < 2 * math.log(PRICES.near_exact_error)
        sufficient_size = sizes.min(where=is_near_exact, initial=sizes.max(initial=0))
        extra_penalties = len(self.data) * PRICES.near_exact_node_per_row * np.maximum(sizes - sufficient_size, 0)
        return self._compute_values(programs, log_losses, wn, extra_penalties, select_active, is_pick=True)

    def _compute_values(
        self, programs: Programs, log_losses: np.ndarray, wn: np.ndarray,
        extra_penalties: np.ndarray | float, select_active: ActiveSelector | None, is_pick: bool = False,
    ) -> np.ndarray:  # fmt: skip
        if self.constraints:
            clamped_sizes = programs.sizes
            programs = strip_clamps(self.constraints, programs)
            extra_penalties = extra_penalties + PRICES.clamp_node * (clamped_sizes - programs.sizes)
        models = ModelBatch(
            programs, wn, log_losses, self.data, self._target_range, self._leverage_cache, self._oscillation_cache,
            self.is_unguided, is_pick,
        )  # fmt: skip
        values = len(self.data) * log_losses + extra_penalties
        values += sum(penalty(models) for penalty in self.penalties if penalty not in EXPENSIVE_PENALTIES)
        expensive_penalties = [penalty for penalty in EXPENSIVE_PENALTIES if penalty in self.penalties]
        # Trees of equal value are taken to be equivalent and penalized together, or each would become active in turn.
        group_keys = values.round(6) if select_active else np.arange(len(values))
        # Expensive penalties are relative to the error, so they do not apply to an exact fit.
        is_pending = log_losses > self.exact_log_loss
        while True:
            indices = select_active(values) if select_active else group_keys
            if not expensive_penalties:
                return values
            indices = indices[is_pending[indices]]
            if not len(indices):
                return values
            totals = np.sum([penalty(models, indices) for penalty in expensive_penalties], axis=0)
            for index, total in zip(indices, totals):
                group_mask = is_pending & (group_keys == group_keys[index])
                group_mask[index] = True  # A NaN from a user's penalty is not equal to itself.
                values[group_mask] += total
                is_pending[group_mask] = False
