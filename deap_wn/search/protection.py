"""`CandidateProtector`: the protections of `reference_formulas.protection`, applied to a candidate's expressions."""

from functools import cached_property, partial

import numpy as np

from ..fitting.dataset import Dataset
from ..formulas.extrapolation import ExtrapolationRegion
from ..formulas.protection import clamp_formula, protect_formula
from ..problem.candidate import Candidate
from ..problem.linearization import evaluate_arguments
from ..problem.problem import Problem
from ..problem.template import Slot
from .output_range import enforce_output_range
from .selection import Member

MAX_ROW_COUNT = 5000
"""For the arguments of a slot, which may differ between candidates."""


class CandidateProtector:
    """Makes candidates that were fitted to ``data`` safe on new rows. A user's form is not changed."""

    def __init__(self, problem: Problem, data: Dataset) -> None:
        self.problem = problem
        self.data = data

    def protect(self, candidate: Candidate, normalized_error: float) -> Member:
        """The lower the ``normalized_error``, the further the formula may extrapolate."""
        problem = self.problem
        data = self.data
        for slot, expression in candidate.expressions.items():
            protect_tokens = partial(
                protect_formula, X=self._create_region(candidate, slot), normalized_error=normalized_error
            )
            candidate = candidate.replace_expression(slot, expression.rewrite_tokens(protect_tokens))
        formula = candidate.formula
        # With a domain the user expects values beyond the targets, and targets that span decades give no bounds.
        if problem.template.is_free and data.domain is None and data.sigma is None:
            # The median level decides, as no row pairs the values of different levels.
            clamped_tokens = clamp_formula(
                formula.median_tokens, self._input_region, data.y, normalized_error=normalized_error
            )
            formula = formula.replace_tokens(clamped_tokens[: -formula.node_count] + formula.form.tokens)
        return Member(candidate, enforce_output_range(formula, problem.constraints, data.box))

    @cached_property
    def _input_region(self) -> ExtrapolationRegion:
        return ExtrapolationRegion(self.data.X, self.data.box)

    @cached_property
    def _sample(self) -> Dataset:
        return self.data.sample(MAX_ROW_COUNT)

    def _create_region(self, candidate: Candidate, slot: Slot) -> ExtrapolationRegion:
        """Return where the slot's arguments, followed by its parameters by level, may lie."""
        if self.problem.is_identity:
            return self._input_region
        arguments, box = evaluate_arguments(candidate, slot, self._sample)
        groups = candidate.expressions[slot].split_level_parameters(self.problem.levels)[1]
        parameter_columns = groups.append_constant_columns(self._sample.X)[:, len(self.problem.names) :]
        call_count = len(arguments) // len(self._sample)
        rows = np.hstack([arguments, np.tile(parameter_columns, (call_count, 1))])
        return ExtrapolationRegion(rows[np.isfinite(rows).all(axis=1)], groups.append_constant_ranges(box))
