"""Storage of a fitted `WNRegressor`'s candidates as built-in types and models, independent of the search's classes."""

from typing import NotRequired, TypedDict

import numpy as np

from ..formulas.forms import Form
from ..formulas.groups import Groups
from ..formulas.model import Model
from ..machine.tokens import Input, substitute_inputs
from ..problem.candidate import Candidate, Origin
from ..problem.linearization import evaluate_arguments
from ..problem.parametric import ParametricFormula
from ..problem.problem import Problem
from ..problem.template import Slot
from ..validation import Level

MAX_ROW_COUNT = 5000
"""The maximum number of rows on which a slot's model checks the rounding of its printed constants."""


class StoredCandidate(TypedDict):
    """One member of the front of a fit with ``form``."""

    form: tuple[str, tuple[str, ...]]
    """The form's text and input names."""
    values: list[float]
    """The values of the named parameters at the median level."""
    functions: dict[str, Model]
    values_by_level: NotRequired[dict[str, tuple[str, dict[Level, float]]]]
    """For each named parameter that differs by level, the column's name and the values."""


def store_candidate(problem: Problem, candidate: Candidate) -> StoredCandidate:
    outer = candidate.outer
    stored: StoredCandidate = {
        "form": (str(outer.form), problem.names),
        "values": outer.median_values.tolist(),
        "functions": {slot.name: _create_slot_model(problem, candidate, slot) for slot in candidate.expressions},
    }
    level_parameters = outer.split_level_parameters(problem.levels)[1].constants
    if level_parameters:
        stored["values_by_level"] = {
            parameter.name: (
                problem.names[parameter.column],
                dict(zip(problem.levels[parameter.column], parameter.values)),
            )
            for parameter in level_parameters
        }
    return stored


def restore_candidates(problem: Problem, stored_candidates: list[StoredCandidate]) -> list[Candidate]:
    """Return the members of a previous fit, for a warm start."""
    form = problem.template.form
    if not stored_candidates or stored_candidates[0]["form"] != (str(form), form.inputs):
        raise ValueError("warm_start needs the form and the columns of the last fit. Use warm_start=False for others.")
    candidates = []
    for stored in stored_candidates:
        functions = stored["functions"]
        expressions = {slot: _read_expression(problem, slot, functions[slot.name]) for slot in problem.template.slots}
        candidates.append(Candidate(_restore_outer(problem, form, stored), expressions, "retained"))
    return candidates


def create_free_candidate(problem: Problem, model: Model, origin: Origin) -> Candidate:
    """Return ``model`` as a candidate of a free template. Inputs and levels are matched by name."""
    (slot,) = problem.template.slots
    numeric_names = [name for column, name in enumerate(problem.names) if column not in problem.levels]
    if set(model.names) not in (set(problem.names), set(numeric_names)):
        raise ValueError(f"The initial model has the inputs {list(model.names)}, not {list(problem.names)}.")
    outer = ParametricFormula.from_form(problem.template.form, [])
    return Candidate(outer, {slot: _read_expression(problem, slot, model)}, origin)


def _create_slot_model(problem: Problem, candidate: Candidate, slot: Slot) -> Model:
    """Return the slot's expression as a model of its arguments, followed by the level columns that it depends on."""
    expression = candidate.expressions[slot]
    data = problem.data.sample(MAX_ROW_COUNT)
    arguments, box = evaluate_arguments(candidate, slot, data)
    tokens, groups = expression.split_level_parameters(problem.levels)
    level_columns = sorted({parameter.column for parameter in groups.constants})
    new_columns = {column: slot.arity + index for index, column in enumerate(level_columns)}
    input_count = slot.arity + len(level_columns)
    tokens = substitute_inputs(
        tokens, [(Input(input_count + index),) for index in range(len(groups.constants))], slot.arity
    )
    groups = Groups(
        {new_columns[column]: problem.levels[column] for column in level_columns},
        tuple(parameter._replace(column=new_columns[parameter.column]) for parameter in groups.constants),
    )
    names = [*expression.form.inputs, *(problem.names[column] for column in level_columns)]
    level_codes = np.tile(data.X[:, level_columns], (len(arguments) // len(data), 1))
    ranges = np.hstack([box, data.box[:, level_columns]])
    return Model.from_tokens(tokens, names, ranges, rows=np.hstack([arguments, level_codes]), groups=groups)


def _read_expression(problem: Problem, slot: Slot, model: Model) -> ParametricFormula:
    """Return ``model`` as an expression for ``slot``, with the problem's level columns and levels."""
    argument_names = problem.template.get_argument_names(slot)
    groups = model._groups
    input_mapping = {
        Input(model.names.index(name)): Input(index) for index, name in enumerate(argument_names) if name in model.names
    }
    parameters = []
    old_levels = {}
    for index, parameter in enumerate(groups.constants):
        column = _find_level_column(problem, model.names[parameter.column])
        input_mapping[Input(len(model.names) + index)] = Input(slot.arity + index)
        parameters.append(parameter._replace(column=column))
        old_levels[column] = groups.levels[parameter.column]
    for token in model._form:
        if isinstance(token, Input) and token not in input_mapping:
            raise ValueError(f"The initial formula names {model.names[token.column]!r}, whose levels are not numeric.")
    tokens = tuple(input_mapping[token] if isinstance(token, Input) else token for token in model._form)
    return ParametricFormula.from_tokens(tokens, argument_names, parameters).convert_levels(old_levels, problem.levels)


def _restore_outer(problem: Problem, form: Form, stored: StoredCandidate) -> ParametricFormula:
    columns: list[int | None] = [None] * len(form.constants)
    values = [np.array([value]) for value in stored["values"]]
    old_levels = {}
    for name, (column_name, value_by_level) in stored.get("values_by_level", {}).items():
        index = form.constants.index(name)
        column = _find_level_column(problem, column_name)
        columns[index] = column
        values[index] = np.array(list(value_by_level.values()))
        old_levels[column] = tuple(value_by_level)
    return ParametricFormula(form, tuple(columns), tuple(values)).convert_levels(old_levels, problem.levels)


def _find_level_column(problem: Problem, name: str) -> int:
    if name not in problem.names or problem.names.index(name) not in problem.levels:
        raise ValueError(f"The initial model has constants per level of {name!r}, which is not categorical in X.")
    return problem.names.index(name)
