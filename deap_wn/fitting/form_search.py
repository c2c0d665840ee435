"""Global optimisation of a form's constants, without starting values.

Each round applies successive halving to many random starting points, on a few rows: all take a few steps, the better
ones take more, and the best are fitted to convergence on more rows. Later rounds also redraw a few constants of the
best fits so far, which finds a missing peak or periodic term. The search ends when the rounds stop reducing the loss.
"""

import numpy as np

from ..formulas.forms import Form
from ..machine.programs import Programs
from .dataset import Dataset
from .float_range import RANGE_ADVICE, check_float_range, find_extreme_values
from .form_fitter import FormFitter, RankedFits, find_linear_constants
from .initial_values import draw_initial_values
from .least_squares import MAX_CONSTANTS, Fitter
from .step_search import find_step_constants, get_search_width, search_step_constants
from .symmetries import argsort_by_frequency, canonicalize_constants

_MAX_NODE_COUNT = 300
"""Initial values are drawn by recursion over the form."""
_SCREENING_ROW_COUNT = 128
_SAMPLE_ROW_COUNT = 2048
_START_COUNT = 768
_SURVIVOR_COUNT = 64
_FINALIST_COUNT = 6
_START_STEPS = 5
_SURVIVOR_STEPS = 30
_FINALIST_STEPS = 100
_REFIT_STEPS = 2000
_SCREENING_TOLERANCE = 1e-4
"""A screening fit stops when a step reduces the loss by less than this fraction."""
_FINAL_TOLERANCE = 1e-13
_MAX_ROUND_COUNT = 16
_MAX_STALLED_ROUNDS = 2
"""The search ends after this many consecutive rounds without improvement, plus one per nonlinear constant."""
_MAX_STALLED_CONSTANT_ROUNDS = 30
"""A round's cost grows with the nonlinear constants. If no round has improved on the first, the search ends once their
count times the further rounds reaches this. In a large form with many optima, the first round is soon improved on."""
_MAX_REFIT_RESTARTS = 4
_RELATIVE_LOSS_TOLERANCE = 1e-6
_ABSOLUTE_LOSS_TOLERANCE = 1e-27
_DISTANCE_TOLERANCE = 0.01
"""Fits are equally near to the user's initial values if their relative distances differ by less than this."""


def search_form_constants(
    form: Form, data: Dataset, initial: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the values that minimise the squared error, within ``bounds`` of shape (2, n_constants).

    ``initial`` has NaN where there is no starting value.
    """
    if len(form.tokens) > _MAX_NODE_COUNT or len(form.occurrences) > MAX_CONSTANTS:
        raise ValueError(
            f"A form may have at most {_MAX_NODE_COUNT} nodes and {MAX_CONSTANTS} occurrences of named constants."
        )
    if len(data) < len(initial):
        raise ValueError(f"{len(initial)} constants need at least as many rows, but n_samples = {len(data)}.")
    with np.errstate(all="ignore"):
        return _Search(form, data, initial, bounds, rng).run()


class _Search:
    def __init__(
        self, form: Form, data: Dataset, initial: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.form = form
        self.data = data
        self.initial = initial
        self.bounds = bounds
        self.rng = rng
        self.sample = data.sample(_SAMPLE_ROW_COUNT)
        indices = list(range(len(initial)))
        self.fitter = self.create_fitter(indices)
        if self.fitter.nonlinear_occurrence_count > MAX_CONSTANTS:
            self.fitter = self.create_fitter([])
        self.nonlinear_indices = [index for index in indices if index not in self.fitter.linear_indices]
        self.sample_solver = self.fitter.create_solver(self.sample)

    def create_fitter(self, linear_candidates: list[int]) -> FormFitter:
        return FormFitter(self.form, find_linear_constants(self.form, linear_candidates), self.bounds, self.data.unit)

    def run(self) -> np.ndarray:
        start = draw_initial_values(self.form, self.sample, self.initial[None], self.bounds, self.rng)
        fits = self.fit_within_bounds(self.sample_solver, start, _FINALIST_STEPS)
        nonlinear_count = len(self.nonlinear_indices)
        stalled_count = 0
        for round_index in range(_MAX_ROUND_COUNT if nonlinear_count else 0):
            previous_loss = fits.losses.min(initial=np.inf)
            fits = _merge_fits(fits, self.run_round(fits))
            if previous_loss == np.inf or _is_lower(fits.losses[0], previous_loss):
                stalled_count = 0
            else:
                stalled_count += 1
            if stalled_count >= _MAX_STALLED_ROUNDS + nonlinear_count:
                break
            if stalled_count >= round_index and round_index * nonlinear_count >= _MAX_STALLED_CONSTANT_ROUNDS:
                break
        solver = self.fitter.create_solver(self.data)
        if len(fits.values):
            for values in [self.select_best(fits), *self.select_distinct(fits, _FINALIST_COUNT)]:
                refitted = self.refit_full_data(solver, values)
                if refitted is not None:
                    check_float_range(self.form, refitted, self.data)
                    return refitted
        raise ValueError(
            f"No values of the constants were found that make {self.form} finite on every row. Look for a logarithm, "
            f"root or division that some row makes undefined, or give initial values. {RANGE_ADVICE}"
        )

    def refit_full_data(self, solver: Fitter, values: np.ndarray) -> np.ndarray | None:
        """Return the optimum on all the rows that is nearest to ``values``, or None if the form is not finite there."""
        fits = self.fit_within_bounds(solver, values[None], _REFIT_STEPS)
        if not len(fits.values):
            return None
        for _ in range(_MAX_REFIT_RESTARTS):
            start = self.refine_steps(solver, fits.values[0])
            # The solver scales each term once per call, so an exponential whose rate changes much needs another call.
            if (start == fits.values[0]).all() and not find_extreme_values(start).any():
                break
            fits = _merge_fits(self.fit_within_bounds(solver, start[None], _REFIT_STEPS), fits)
        return fits.values[0]

    def refine_steps(self, solver: Fitter, values: np.ndarray) -> np.ndarray:
        """Return ``values`` with least-squares locations for the step functions, whose derivatives are zero."""
        formula = self.form.substitute_constants(values)
        occurrences = self.form.occurrences
        step_nodes = find_step_constants(formula, self.sample.X)
        step_indices = {occurrences[node] for node in step_nodes if node in occurrences}
        indices = sorted(step_indices & set(self.nonlinear_indices))
        if not indices:
            return values

        def compute_loss(candidate: np.ndarray) -> float:
            if (np.clip(candidate, *self.bounds) != candidate).any():
                return np.inf
            return float(self.fit_within_bounds(solver, candidate[None], 0).losses.min(initial=np.inf))

        return search_step_constants(compute_loss, values, indices, get_search_width(formula, self.sample.X))

    def run_round(self, fits: RankedFits) -> RankedFits:
        """Run one round of successive halving, given the ``fits`` of earlier rounds, and return its best fits."""
        preset_values = np.full((_START_COUNT, len(self.initial)), np.nan)
        # A quarter of the starting points keep the user's values, and half are mutations of the best fits.
        preset_values[: _START_COUNT // 4] = self.initial
        if len(fits.values) and len(self.nonlinear_indices) > 1:
            elite = self.select_distinct(fits, _FINALIST_COUNT)
            parents = elite[np.minimum(self.rng.geometric(0.5, _START_COUNT // 2), len(elite)) - 1]
            preset_values[-len(parents) :] = np.where(self.draw_mutation_masks(len(parents)), np.nan, parents)
        rows = self.sample_screening_rows(fits)
        starts = draw_initial_values(self.form, self.sample, preset_values, self.bounds, self.rng)
        solver = self.fitter.create_solver(rows)
        fits = self.clip_to_bounds(self.fitter(solver, starts, _START_STEPS, _SCREENING_TOLERANCE), rows)
        survivors = self.select_distinct(fits, _SURVIVOR_COUNT)
        fits = self.clip_to_bounds(self.fitter(solver, survivors, _SURVIVOR_STEPS, _SCREENING_TOLERANCE), rows)
        finalists = self.select_distinct(fits, _FINALIST_COUNT)
        return self.fit_within_bounds(self.sample_solver, finalists, _FINALIST_STEPS)

    def select_distinct(self, fits: RankedFits, count: int) -> np.ndarray:
        """Return one row of values for each of the best ``count`` optima. Among aliases, the lowest frequency wins."""
        tolerances = _SCREENING_TOLERANCE * fits.losses + _ABSOLUTE_LOSS_TOLERANCE
        optimum_ranks = np.cumsum(np.diff(fits.losses, prepend=-np.inf) > tolerances)
        values = fits.values[optimum_ranks <= count]
        order = argsort_by_frequency(self.form, values, self.nonlinear_indices, self.sample.X)
        return values[order[np.unique(optimum_ranks[order], return_index=True)[1]]]

    def draw_mutation_masks(self, count: int) -> np.ndarray:
        """Return ``count`` masks of one to three consecutive nonlinear constants, which mostly belong to one term."""
        nonlinear_count = len(self.nonlinear_indices)
        offsets = self.rng.integers(nonlinear_count, size=(count, 1))
        lengths = self.rng.integers(1, 4, (count, 1))
        masks = np.zeros((count, len(self.initial)), bool)
        masks[:, self.nonlinear_indices] = (np.arange(nonlinear_count) - offsets) % nonlinear_count < lengths
        return masks

    def sample_screening_rows(self, fits: RankedFits) -> Dataset:
        """Draw random rows, preferring those where the best fit has large errors, so as to include narrow features."""
        sample = self.sample
        if len(sample) <= 2 * _SCREENING_ROW_COUNT:
            return sample
        errors = sample.normalized_weights * self.compute_squared_errors(fits.values[:1], sample).sum(axis=0)
        weights = 1 / len(sample) + np.nan_to_num(errors / errors.sum())
        indices = self.rng.choice(len(sample), _SCREENING_ROW_COUNT, replace=False, p=weights / weights.sum())
        return sample.select_rows(indices)

    def compute_squared_errors(self, values: np.ndarray, rows: Dataset) -> np.ndarray:
        predicted = Programs.from_tokens([self.form.substitute_constants(constants) for constants in values]).predict(
            rows.X
        )
        return np.square((predicted - rows.y) / self.data.unit)

    def clip_to_bounds(self, fits: RankedFits, rows: Dataset) -> RankedFits:
        """Clip the linear constants to their bounds, and recompute the losses of the fits that change."""
        values = np.clip(fits.values, *self.bounds)
        losses = fits.losses.copy()
        is_clipped = (values != fits.values).any(axis=1)
        if is_clipped.any():
            squared_errors = self.compute_squared_errors(values[is_clipped], rows)
            losses[is_clipped] = np.average(squared_errors, axis=1, weights=rows.weights)
        return RankedFits.from_unsorted(values, losses)

    def fit_within_bounds(self, solver: Fitter, starts: np.ndarray, max_steps: int) -> RankedFits:
        """Return the local optima within the bounds. A linear constant that violates them is refitted as nonlinear."""
        fitter = self.fitter
        fits = fitter(solver, starts, max_steps, _FINAL_TOLERANCE)
        while (is_outside := np.clip(fits.values, *self.bounds) != fits.values).any():
            fitter = self.create_fitter([index for index in fitter.linear_indices if not is_outside[:, index].any()])
            fits = fitter(solver, np.clip(fits.values, *self.bounds), max_steps, _FINAL_TOLERANCE)
        return fits

    def select_best(self, fits: RankedFits) -> np.ndarray:
        """Among the fits with the lowest loss, return the canonical form of one nearest to the initial values."""

        def select_ties(others: RankedFits) -> np.ndarray:
            return others.values[~_is_lower(fits.losses[0], others.losses)]

        def compute_distances(values: np.ndarray) -> np.ndarray:
            return np.nansum(abs(values - self.initial) / (abs(values) + abs(self.initial)), axis=1)

        ties = select_ties(fits)
        distances = compute_distances(ties)
        max_distance = distances.min() + _DISTANCE_TOLERANCE

        def filter_equivalent(starts: np.ndarray) -> np.ndarray:
            completed = self.fitter(self.sample_solver, np.clip(starts, *self.bounds), 0, _FINAL_TOLERANCE)
            equivalents = select_ties(self.clip_to_bounds(completed, self.sample))
            return equivalents[compute_distances(equivalents) <= max_distance]

        nearest = ties[distances <= max_distance]
        order = argsort_by_frequency(self.form, nearest, self.nonlinear_indices, self.sample.X)
        return canonicalize_constants(nearest[order[0]], self.nonlinear_indices, filter_equivalent)


def _is_lower(loss: np.ndarray, other: np.ndarray) -> np.ndarray:
    return loss * (1 + _RELATIVE_LOSS_TOLERANCE) + _ABSOLUTE_LOSS_TOLERANCE < other


def _merge_fits(a: RankedFits, b: RankedFits) -> RankedFits:
    return RankedFits.from_unsorted(np.vstack([a.values, b.values]), np.concatenate([a.losses, b.losses]))
