"""Wraps a script's ``evaluate``, and substitutes a compiled loss for it if the two are equivalent."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.losses import FAILED, LOSSES, Loss
from ..machine.programs import Programs
from .individuals import has_identical_items
from .tree_access import is_compile_only
from .user_functions import Mapper, call_objective, map_objective

MATCH_TOLERANCE = 1e-7
"""The relative tolerance between two sums of the same residuals, for any summation order and math library."""
CHECKED_BEST_COUNT = 5
"""An individual is checked if its error is among this many lowest of the run, as a hall of fame would report it."""


class AffineLoss(NamedTuple):
    """``slope * loss + offset``. That covers sums, means and roots, and also R² and normalised errors."""

    loss: Loss
    slope: float
    offset: float

    def match_values(self, errors: np.ndarray, values: np.ndarray, scale: float) -> np.ndarray:
        """Return a mask of the ``values`` that match ``errors``.

        ``scale`` is a typical error, which sets the absolute tolerance near an exact fit.
        """
        tolerance = MATCH_TOLERANCE * (
            abs(self.slope) * (errors + MATCH_TOLERANCE * scale) + MATCH_TOLERANCE * abs(self.offset)
        )
        return abs(self.slope * errors + self.offset - values) <= tolerance


def find_affine_loss(values: np.ndarray, probes: Programs, data: Dataset) -> AffineLoss | None:
    """Return the affine function of a standard loss that reproduces ``values`` on ``probes``, or None."""
    for loss in (LOSSES[name] for name in ("mse", "rmse", "mae")):
        errors = loss.compute_errors(probes, data)
        finite_mask = (errors < FAILED) & np.isfinite(values)
        errors, indices = np.unique(errors[finite_mask], return_index=True)
        if len(errors) < 3:
            continue
        observed = values[finite_mask][indices]
        middle = len(errors) // 2
        slope = float((observed[middle] - observed[0]) / (errors[middle] - errors[0]))
        factors = 1.0, float(len(data)), math.sqrt(len(data)), slope
        candidates = [AffineLoss(loss, factor, 0.0) for factor in factors]
        candidates.append(AffineLoss(loss, slope, observed[0] - slope * errors[0]))
        for candidate in candidates:
            if candidate.slope and candidate.match_values(errors, observed, errors[0]).all():
                return candidate
    return None


def _list_attributes(individuals: Sequence[Any]) -> list[Any]:
    return [value for individual in individuals for value in getattr(individual, "__dict__", {}).values()]


class ScriptObjective:
    """The ``evaluate`` that a toolbox had before `register`.

    Attributes
    ----------
    width : int
        The number of values that it returns.
    standard : AffineLoss or None
        The function of a standard loss that it equals on the probes.
    checked_values : dict
        Maps each of the run's lowest compiled errors to the value of the script's function.
    """

    def __init__(self, function: Callable[[Any], Any], probes: Sequence[Any], programs: Programs, data: Dataset):
        with np.errstate(all="ignore"):
            results = [call_objective(function, probe) for probe in probes]
        self.function = function
        self.width = max(map(len, results))
        self.data = data
        values = np.concatenate(results)
        self.standard = find_affine_loss(values, programs, data) if self.width == 1 else None
        self._is_compile_only = False
        if self.standard:
            index = int(np.isfinite(values).argmax())
            with np.errstate(all="ignore"):
                self._is_compile_only = is_compile_only(function, probes[index])
        self._mismatch_count = 0
        self.reset_state()

    @property
    def is_compiled(self) -> bool:
        """Whether ``standard`` substitutes for the function. Otherwise the function is called for every individual."""
        return self.standard is not None and self._is_compile_only and self._mismatch_count == 0

    @property
    def has_stale_values(self) -> bool:
        """Whether this run used values of ``standard`` before the function was found to differ from it."""
        return bool(self.checked_values) and not self.is_compiled

    def reset_state(self) -> None:
        self.checked_values: dict[float, float] = {}

    def create_snapshot(self) -> tuple[Any, ...]:
        standard = self.standard and (self.standard.loss.name, self.standard.slope, self.standard.offset)
        return standard, self._mismatch_count, self.checked_values

    def restore_snapshot(self, snapshot: tuple[Any, ...]) -> None:
        standard, *_, self._mismatch_count, self.checked_values = snapshot
        self.standard = standard and AffineLoss(LOSSES[standard[0]], *standard[1:])

    def __call__(self, individuals: Sequence[Any], errors: np.ndarray, mapper: Mapper) -> np.ndarray:
        """Return the script's values, with shape (individuals, width). ``errors`` are those of the standard loss."""
        standard = self.standard
        if standard is None or not self.is_compiled:
            return map_objective(self.function, individuals, self.width, mapper)
        values = standard.slope * errors + standard.offset
        unchecked_mask = np.ones(len(errors), bool)
        indices = self._select_indices_to_check(errors)
        sample = [individuals[index] for index in indices]
        attributes = _list_attributes(sample)
        values[indices] = map_objective(self.function, sample, 1, map)[:, 0]
        unchecked_mask[indices] = False
        match_mask = standard.match_values(errors[indices], values[indices], self.data.scale**standard.loss.power)
        # The script may assign any value to a tree that is not finite.
        has_other_value = (~match_mask & (errors[indices] < FAILED)).any()
        if has_other_value or not has_identical_items(attributes, _list_attributes(sample)):
            self._mismatch_count += 1
            return self(individuals, errors, mapper)
        matched = indices[match_mask]
        checked_values = self.checked_values | dict(zip(errors[matched].tolist(), values[matched].tolist()))
        self.checked_values = dict(sorted(checked_values.items())[:CHECKED_BEST_COUNT])
        # A copy of a checked tree must not outrank it by round-off.
        for error, value in self.checked_values.items():
            values[unchecked_mask & (errors == error)] = value
        return values[:, None]

    def _select_indices_to_check(self, errors: np.ndarray) -> np.ndarray:
        """Return the indices of the failures, of new errors among the run's lowest, and of the batch's extremes."""
        failed_indices = np.flatnonzero(errors >= FAILED)
        finite_indices = np.flatnonzero(errors < FAILED)
        unique_errors, first_indices = np.unique(errors[finite_indices], return_index=True)
        batch_best = unique_errors[:CHECKED_BEST_COUNT].tolist()
        run_best = sorted({*self.checked_values, *batch_best})[:CHECKED_BEST_COUNT]
        check_mask = np.zeros(len(unique_errors), bool)
        check_mask[: len(batch_best)] = [error in run_best and error not in self.checked_values for error in batch_best]
        if len(unique_errors):
            check_mask[[0, -1]] = True
        return np.concatenate([failed_indices, finite_indices[first_indices[check_mask]]])
