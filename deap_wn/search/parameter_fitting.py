"""Local least-squares fits of all the parameters of a candidate."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.form_fitter import FormFitter, find_linear_constants
from ..fitting.least_squares import MAX_CONSTANTS, Fitter, ParameterConstraints
from ..fitting.loss import Loss
from ..fitting.simple_constants import is_simple_constant
from ..machine.programs import Programs
from ..machine.tokens import Tokens, apply_primitive
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.parametric import ParametricFormula
from ..problem.problem import Problem

MAX_STEP_COUNT = 60
TOLERANCE = 1e-10
MAX_IRLS_ITERATIONS = 12
IRLS_TOLERANCE = 0.02
"""Rows are reweighted until the loss changes by less than this fraction of one row's."""
LEVEL_IRLS_ITERATIONS = 3
COARSE_LEVEL_FIT = (25, 1e-4, 2)
"""The solver's step count and tolerance, and the sweep count for a formula with over `MAX_CONSTANTS` values."""
PRECISE_LEVEL_FIT = (200, 1e-10, 8)


def apply_loss_weights(data: Dataset, loss: Loss, formula: Tokens) -> Dataset:
    """Return ``data`` with the weights under which least squares lowers ``loss`` near ``formula``."""
    weights = loss.compute_fitting_weights(Programs.from_tokens([formula]), data) if loss.reweighs else None
    return data if weights is None else replace(data, weights=weights / weights.sum())


def find_rounded_parameters(candidate: Candidate) -> np.ndarray:
    """Return a mask of the expressions' parameters that the simplifier has rounded, which a refit preserves."""
    formula = candidate.formula
    is_rounded = is_simple_constant(formula.median_values) & np.array(
        [column is None for column in formula.columns], bool
    )
    is_rounded[: len(candidate.outer.values)] = False
    return is_rounded


class ParameterFitter:
    """Fits candidates of ``problem`` to the rows and the loss of ``criterion``."""

    def __init__(self, problem: Problem, criterion: Criterion) -> None:
        self.problem = problem
        self.criterion = criterion
        self.data = criterion.data
        self.loss = criterion.loss

    @np.errstate(all="ignore")
    def fit(self, candidate: Candidate, is_precise: bool = False) -> Candidate:
        """Return ``candidate`` at its nearest optimum. With levels, the fit is coarse unless ``is_precise``."""
        if not self.problem.levels:
            return self._fit_by_variable_projection(candidate)
        formula = candidate.formula
        for _ in range(LEVEL_IRLS_ITERATIONS if self.loss.reweighs else 1):
            if self.loss.reweighs:
                self._level_solver.set_weights(
                    self.loss.compute_fitting_weights(Programs.from_tokens([formula.tokens]), self.data)
                )
            formula = self._fit_in_blocks(formula, *(PRECISE_LEVEL_FIT if is_precise else COARSE_LEVEL_FIT))
        return candidate.replace_parameters(formula)

    def _fit_by_variable_projection(self, candidate: Candidate) -> Candidate:
        data = self.data
        loss = self.loss
        is_rounded = find_rounded_parameters(candidate)
        free_formula = candidate.formula.fix_parameters(is_rounded)
        form = free_formula.form
        values = free_formula.flat_values
        if not 0 < len(form.occurrences) <= MAX_CONSTANTS:
            return candidate
        bounds = self.problem.template.get_bounds(form.constants)
        unbounded_indices = np.flatnonzero(np.isinf(bounds).all(axis=0)).tolist()
        fitter = FormFitter(form, find_linear_constants(form, unbounded_indices), bounds, data.unit)
        if fitter.nonlinear_occurrence_count > MAX_CONSTANTS:
            fitter = FormFitter(form, set(), bounds, data.unit)
        for _ in range(MAX_IRLS_ITERATIONS if loss.reweighs else 1):
            solver = fitter.create_solver(apply_loss_weights(data, loss, form.substitute_constants(values)))
            trials = np.vstack([values, fitter(solver, values[None], MAX_STEP_COUNT, TOLERANCE).values])
            errors = loss.compute_errors(Programs.from_tokens(list(map(form.substitute_constants, trials))), data)
            values = trials[errors.argmin()]
            if errors[-1] >= errors[0] * (1 - IRLS_TOLERANCE / len(data)):
                break
        flat_values = candidate.formula.flat_values
        flat_values[~is_rounded] = values
        return candidate.replace_values(flat_values)

    @cached_property
    def _level_solver(self) -> Fitter:
        # A user's form may have a pole by design.
        return Fitter(replace(self.data, y=self.data.y / self.data.unit), guarded=self.problem.template.is_free)

    def _fit_in_blocks(
        self, formula: ParametricFormula, step_count: int, tolerance: float, sweep_count: int
    ) -> ParametricFormula:
        form = formula.expand_levels(self.problem.levels)
        values = formula.flat_values
        form = form._replace(tokens=apply_primitive("div", form.tokens, (self.data.unit,)))
        programs = Programs.from_tokens([form.substitute_constants(values)], keep_intermediates=True)
        node_indices, value_indices = np.array(list(form.occurrences.items()), dtype=int).reshape(-1, 2).T
        value_counts = np.array(list(map(len, formula.values)), dtype=int)
        bounds = np.repeat(self.problem.template.get_bounds(formula.form.constants), value_counts, axis=1)
        level_fractions = [np.arange(count) / count if count > 1 else [np.nan] for count in value_counts]
        for block in _split_blocks(np.concatenate([[], *level_fractions])[value_indices], sweep_count):
            is_free = np.zeros(len(programs.symbols), bool)
            is_free[node_indices[block]] = True
            _, first_indices, inverse = np.unique(value_indices[block], return_index=True, return_inverse=True)
            constraints = ParameterConstraints(
                first_indices[inverse], *np.ascontiguousarray(bounds[:, value_indices[block]])
            )
            self._level_solver.fit(
                programs, np.zeros((1, 1), np.int64), step_count,
                free_mask=is_free, linear=False, tolerance=tolerance, constraints=constraints,
            )  # fmt: skip
        values[value_indices] = programs.values[node_indices]
        return formula.replace_values(values)


def _split_blocks(level_fractions: np.ndarray, sweep_count: int) -> Iterator[np.ndarray]:
    """Yield masks of the occurrences to fit together: all the shared ones, and those of a range of levels.

    ``level_fractions`` has each occurrence's level code over the level count, or NaN if it is shared.
    """
    is_shared = np.isnan(level_fractions)
    for block_count in range(1, len(level_fractions) + 1):
        blocks = [is_shared | (np.floor(level_fractions * block_count) == index) for index in range(block_count)]
        if max(map(np.count_nonzero, blocks)) <= MAX_CONSTANTS:
            yield from blocks * (sweep_count if block_count > 1 else 1)
            return
