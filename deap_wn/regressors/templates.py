"""The estimators' ``form``, ``formula`` and ``initial_formula`` options, as templates and candidates."""

from collections.abc import Callable, Sequence
from typing import Any

from ..formulas.forms import Form, strip_left_side
from ..formulas.model import Model
from ..formulas.parsing import find_names, parse_tokens
from ..formulas.typos import check_calls, check_spelling
from ..machine.tokens import Input, get_used_columns
from ..primitives.operation import Operation
from ..primitives.table import PUBLIC_BUILT_INS
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from ..problem.template import Template
from ..search.primitive_set import resolve_operations
from ..validation import Levels
from .candidate_storage import create_free_candidate

Functions = Sequence[str | Callable[..., Any]] | None


def get_callable_operations(functions: Functions) -> dict[str, Operation]:
    """Return the operations that a form may call, by name: all built-ins, and the user's ``functions``."""
    pairs = zip(functions or (), resolve_operations(functions or ()))
    return PUBLIC_BUILT_INS | {
        getattr(function, "__name__", operation.name): operation for function, operation in pairs
    }


def get_form_inputs(estimator: Any, names: tuple[str, ...], text: str) -> tuple[str, ...]:
    """Return the inputs' names in a form, which may call a single unnamed column x."""
    is_single_x = names == ("x0",) and not hasattr(estimator, "feature_names_in_") and "x" in find_names(text)
    return ("x",) if is_single_x else names


def parse_template(text: str, names: tuple[str, ...], levels: Levels, functions: Functions) -> Template:
    """Parse a partly known form, and warn of names that are probably misspelled."""
    operations = get_callable_operations(functions)
    text = strip_left_side(text, names)
    template = Template.parse(text, names, levels, operations)
    check_level_columns(template.form, levels)
    check_spelling(template.form)
    check_calls(text, operations)
    return template


def check_level_columns(form: Form, levels: Levels) -> None:
    """Raise if ``form`` uses a column of levels as a number."""
    if names := [form.inputs[column] for column in get_used_columns(form.tokens) if column in levels]:
        raise ValueError(
            f"The formula names {names}, whose levels are not numeric. Omit them: any constant may differ by level."
        )


def parse_initial_formulas(problem: Problem, formulas: str | Model | Sequence[str | Model] | None) -> list[Candidate]:
    if formulas is None:
        return []
    operations = PUBLIC_BUILT_INS | {operation.name: operation for operation in problem.operations}
    inputs = {name: Input(column) for column, name in enumerate(problem.names)}
    candidates = []
    for formula in [formulas] if isinstance(formulas, str | Model) else formulas:
        if not isinstance(formula, Model):
            formula = Model.from_tokens(parse_tokens(formula, operations, inputs), problem.names)
        candidates.append(create_free_candidate(problem, formula, "user"))
    return candidates
