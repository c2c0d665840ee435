"""`Problem`: the data, the template, the loss and the constraints of one fit."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.loss import Loss
from ..fitting.losses import LOSSES
from ..formulas.model import Model
from ..machine.programs import Programs
from ..machine.tokens import Input, Tokens, apply_primitive
from ..objectives.constraints import Constraint, find_unverified_bounds
from ..objectives.criterion import Criterion
from ..objectives.wn_objective import create_scorer
from ..primitives.operation import Operation
from ..validation import Levels
from .candidate import Candidate
from .parametric import ParametricFormula
from .template import Template


@dataclass(frozen=True, eq=False)
class Problem:
    """The definition of a fit, independent of the search algorithm."""

    data: Dataset
    template: Template
    loss: Loss | None
    """None lets the search choose the noise model and exclude outliers."""
    constraints: Sequence[Constraint] = ()
    levels: Levels = field(default_factory=dict)
    """The columns of ``data`` that hold level codes. Any parameter may have one value per level of one of them."""
    operations: Sequence[Operation] = ()
    """The primitives from which the slots' expressions are built."""
    max_size: int = sys.maxsize
    has_sigma: bool = False
    """Whether the weights are inverse variances that the user gave."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.template.form.inputs

    @property
    def is_identity(self) -> bool:
        """Whether the formula is the expression of its only slot, so that `linearize` would return the same problem."""
        return self.template.is_free and not self.levels

    @cached_property
    def criterion(self) -> Criterion:
        """The criterion before the noise is known, when a least-squares loss has not yet weighted the rows."""
        loss = LOSSES["squared"] if self.loss is None or self.loss.is_least_squares else self.loss
        scorer = create_scorer(self.drop_level_columns(self.data))
        return Criterion(self.data, loss, scorer, constraints=self.constraints)

    @cached_property
    def _numeric_columns(self) -> list[int]:
        return [column for column in range(len(self.names)) if column not in self.levels]

    def drop_level_columns(self, data: Dataset) -> Dataset:
        """Return ``data`` with only its numeric columns, or with one column of zeros if it has none."""
        if not self.levels:
            return data
        if not self._numeric_columns:
            return replace(data, X=np.zeros((len(data), 1)), domain=None)
        domain = None if data.domain is None else data.domain[:, self._numeric_columns]
        return replace(data, X=data.X[:, self._numeric_columns], domain=domain)

    def get_median_tokens(self, formula: ParametricFormula) -> Tokens:
        """Return the formula of the median level, in the columns of `drop_level_columns`."""
        input_mapping = {Input(column): Input(index) for index, column in enumerate(self._numeric_columns)}
        return tuple(input_mapping[token] if isinstance(token, Input) else token for token in formula.median_tokens)

    def instantiate_candidate(self, candidate: Candidate) -> ParametricFormula:
        """Return the candidate's formula, with a clamp at each output bound that it may violate."""
        formula = candidate.formula
        if self.constraints:
            program = Programs.from_tokens([formula.tokens], keep_intermediates=True)
            for bound in find_unverified_bounds(self.constraints, program, self.data.box):
                formula = formula.replace_tokens(apply_primitive(bound.clamp, (bound.limit,), formula.form.tokens))
        return formula

    def create_model(self, formula: ParametricFormula, data: Dataset) -> Model:
        """``data`` has the weights under which ``formula`` was fitted, which determine its printed precision."""
        tokens, groups = formula.split_level_parameters(self.levels)
        return data.create_model(tokens, self.names, groups)

    def rank_levels(self) -> tuple[int, np.ndarray]:
        """Return the column that has the most levels, and its codes by descending row count."""
        column = max(self.levels, key=lambda column: len(self.levels[column]))
        row_counts = np.bincount(self.data.X[:, column].astype(int))
        return column, np.argsort(-row_counts, kind="stable")
