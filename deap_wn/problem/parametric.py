"""`ParametricFormula`: a form with fitted parameters, each of which is shared or has one value per level."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..formulas.forms import Form, find_fitted_indices, generate_constant_names
from ..formulas.groups import Groups, LevelConstant, build_level_switch
from ..machine.tokens import Input, Tokens, substitute_inputs
from ..validation import Levels


class ParametricFormula(NamedTuple):
    """``columns`` has each parameter's level column, or None if it is shared. ``values`` has an array for each."""

    form: Form
    columns: tuple[int | None, ...]
    values: tuple[np.ndarray, ...]

    @classmethod
    def from_form(cls, form: Form, values: Sequence[float] | np.ndarray) -> ParametricFormula:
        """Create a formula whose parameters are all shared."""
        return cls(form, (None,) * len(values), tuple(np.array(values, dtype=float).reshape(-1, 1)))

    @classmethod
    def from_tokens(
        cls, tokens: Tokens, inputs: Sequence[str], level_parameters: Sequence[LevelConstant] = ()
    ) -> ParametricFormula:
        """Invert `split_level_parameters`. The fitted numbers become shared parameters, named from the left."""
        fitted_indices = set(find_fitted_indices(tokens))
        parameter_indices: dict[Input | int, int] = {}
        occurrences: dict[int, int] = {}
        columns: list[int | None] = []
        values: list[np.ndarray] = []
        for index, token in enumerate(tokens):
            if index in fitted_indices:
                occurrences[index] = len(values)
                columns.append(None)
                values.append(np.array([token]))
            elif isinstance(token, Input) and token.column >= len(inputs):
                if token not in parameter_indices:
                    parameter = level_parameters[token.column - len(inputs)]
                    parameter_indices[token] = len(values)
                    columns.append(parameter.column)
                    values.append(np.array(parameter.values))
                occurrences[index] = parameter_indices[token]
        form = Form.from_tokens(tokens, inputs, occurrences, generate_constant_names(len(values), inputs))
        return cls(form, tuple(columns), tuple(values))

    @property
    def node_count(self) -> int:
        """A parameter is one node, regardless of its level count."""
        return len(self.form.tokens)

    @property
    def flat_values(self) -> np.ndarray:
        return np.concatenate([[], *self.values])

    @property
    def parameter_trees(self) -> list[Tokens]:
        """Each parameter as a number, or as a tree that selects its value by the level code."""
        return [build_level_switch(column or 0, values.tolist()) for column, values in zip(self.columns, self.values)]

    @property
    def tokens(self) -> Tokens:
        """The formula that the evaluator runs."""
        return substitute_inputs(self.form.tokens, self.parameter_trees, len(self.form.inputs))

    @property
    def median_values(self) -> np.ndarray:
        return np.array([_compute_lower_median(values) for values in self.values])

    @property
    def median_tokens(self) -> Tokens:
        """The formula of a level that has the median value of each parameter."""
        return self.form.substitute_constants(self.median_values)

    def expand_levels(self, levels: Levels) -> Form:
        """Return the form that has one constant for each of the `flat_values`."""
        input_count = len(self.form.inputs)
        trees = []
        names: list[str] = []
        for name, column in zip(self.form.constants, self.columns):
            labels = [name] if column is None else [f"{name}[{level}]" for level in levels[column]]
            first_index = input_count + len(names)
            trees.append(
                build_level_switch(column or 0, [Input(first_index + offset) for offset in range(len(labels))])
            )
            names += labels
        return Form(substitute_inputs(self.form.tokens, trees, input_count), self.form.inputs, tuple(names))

    def split_level_parameters(self, levels: Levels) -> tuple[Tokens, Groups]:
        """Return the formula as a `Model` holds it: shared parameters are numbers, and the others further inputs."""
        input_count = len(self.form.inputs)
        trees: list[Tokens] = []
        level_parameters: list[LevelConstant] = []
        for name, column, values in zip(self.form.constants, self.columns, self.values):
            if column is None:
                trees.append((float(values[0]),))
            else:
                trees.append((Input(input_count + len(level_parameters)),))
                level_parameters.append(LevelConstant(name, column, tuple(values.tolist())))
        return substitute_inputs(self.form.tokens, trees, input_count), Groups(levels, tuple(level_parameters))

    def rewrite_tokens(self, transform: Callable[[Tokens], Tokens]) -> ParametricFormula:
        """Apply ``transform`` to the tokens of `split_level_parameters`. The parameters are renamed."""
        tokens, groups = self.split_level_parameters({})
        new_tokens = transform(tokens)
        if new_tokens == tokens and not self.values:
            return self  # Preserve the numbers that `fix_parameters` has fixed.
        return self.from_tokens(new_tokens, self.form.inputs, groups.constants)

    def replace_tokens(self, form_tokens: Tokens) -> ParametricFormula:
        return self._replace(form=self.form._replace(tokens=form_tokens))

    def replace_values(self, flat_values: np.ndarray) -> ParametricFormula:
        ends = np.cumsum([len(values) for values in self.values], dtype=int)
        return self._replace(values=tuple(np.split(flat_values, ends)[:-1]))

    def replace_columns(self, columns: Sequence[int | None], levels: Levels) -> ParametricFormula:
        """A parameter whose column changes starts from its median value."""
        new_values = []
        for old_column, column, values in zip(self.columns, columns, self.values):
            value_count = 1 if column is None else len(levels[column])
            new_values.append(values if column == old_column else np.full(value_count, _compute_lower_median(values)))
        return ParametricFormula(self.form, tuple(columns), tuple(new_values))

    def convert_levels(self, old_levels: Levels, new_levels: Levels) -> ParametricFormula:
        """Match the values to ``new_levels`` by level. A new level gets the median value."""
        new_values = []
        for column, values in zip(self.columns, self.values):
            if column is None:
                new_values.append(values)
                continue
            value_by_level = dict(zip(old_levels[column], values))
            median = _compute_lower_median(values)
            new_values.append(np.array([value_by_level.get(level, median) for level in new_levels[column]]))
        return self._replace(values=tuple(new_values))

    def pool_levels(self) -> ParametricFormula:
        """Return the formula with every parameter shared, at its median value."""
        return self.from_form(self.form, self.median_values)

    def fix_parameters(self, is_fixed: Sequence[bool] | np.ndarray) -> ParametricFormula:
        """Turn the marked parameters, which must be shared, into numbers of the form."""
        is_free = np.logical_not(is_fixed)
        tokens, inputs, names = self.form
        new_indices = (len(inputs) + np.cumsum(is_free) - 1).tolist()
        trees: list[Tokens] = [
            (Input(index),) if free else (float(values[0]),)
            for free, index, values in zip(is_free, new_indices, self.values)
        ]
        form = Form(substitute_inputs(tokens, trees, len(inputs)), inputs, tuple(compress(names, is_free)))
        return ParametricFormula(form, tuple(compress(self.columns, is_free)), tuple(compress(self.values, is_free)))


def _compute_lower_median(values: Sequence[float] | np.ndarray) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])
