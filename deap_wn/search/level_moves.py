"""Changes to a `ParametricFormula` that may let it fit the levels better."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ..formulas.forms import Form, generate_constant_names
from ..formulas.simplification.identities import simplify
from ..machine.tokens import (
    Input,
    Token,
    Tokens,
    apply_primitive,
    find_subtree_end,
    fold_tree,
    get_arity,
    get_built_in_label,
    get_used_columns,
)
from ..primitives.table import PUBLIC_BUILT_INS
from ..problem.parametric import ParametricFormula
from ..validation import Levels

NEUTRAL_VALUES = (0.0, 1.0)
"""Of a term, and of a factor or an exponent."""
MAX_EXTENDED_SIZE = 16
"""A larger formula is extended only at its root, as it has too many nodes to try."""

_ADD, _SUB, _MUL, _DIV = (PUBLIC_BUILT_INS[name] for name in ("add", "sub", "mul", "div"))
_EXPONENTS = {"sqrt": 0.5, "square": 2.0, "cube": 3.0}


def propose_column_changes(formula: ParametricFormula, levels: Levels) -> Iterator[ParametricFormula]:
    """Yield the formula with one parameter made shared, or given a value for each level of one column."""
    for index, old_column in enumerate(formula.columns):
        for column in (None, *_find_varying_columns(levels)):
            if column != old_column:
                columns = list(formula.columns)
                columns[index] = column
                yield formula.replace_columns(columns, levels)


def propose_saturating_forms(formula: ParametricFormula) -> Iterator[ParametricFormula]:
    """Yield the formula with ``-b/k*x/(x + k)`` in place of each ``b/(x + k)``, which differs from it by a constant.

    A search on pooled rows cannot distinguish them, but levels may share the value at x = 0 and not the asymptote.
    """
    tokens = formula.form.tokens
    occurrences = formula.form.occurrences
    for node_index, numerator_index in occurrences.items():
        is_hyperbola = tokens[node_index - 1 : node_index + 2 : 2] == (_DIV, _ADD)
        if not is_hyperbola or node_index + 3 not in occurrences or node_index + 2 in occurrences:
            continue
        variable = tokens[node_index + 2]
        prefix = tokens[:node_index]
        shift = formula.values[occurrences[node_index + 3]][0]
        # A subtraction becomes a sum, so that its first operand can be removed.
        if node_index >= 3 and prefix[-3] is _SUB and not get_arity(prefix[-2]):
            prefix = (*prefix[:-3], _ADD, *prefix[-2:])
            shift = -shift
        if isinstance(variable, Input) and shift:
            values = list(formula.values)
            values[numerator_index] = -values[numerator_index] / shift
            new_tokens = (*prefix, _MUL, tokens[node_index], variable, *tokens[node_index + 1 :])
            yield formula.replace_tokens(new_tokens)._replace(values=tuple(values))


def propose_reductions(formula: ParametricFormula) -> Iterator[ParametricFormula]:
    """Yield the formula without one parameter, where substituting a neutral value shortens it."""
    parameter_count = len(formula.values)
    for index, neutral_value in product(range(parameter_count), NEUTRAL_VALUES):
        values = list(formula.values)
        values[index] = np.array([neutral_value])
        fixed = formula._replace(values=tuple(values)).fix_parameters(np.arange(parameter_count) == index)
        reduced = fixed.replace_tokens(simplify(fold_tree(fixed.form.tokens, _remove_first_power)))
        uses_all_parameters = len(set(reduced.form.occurrences.values())) == len(reduced.values)
        if reduced.node_count < fixed.node_count and uses_all_parameters:
            yield reduced


def propose_extensions(formula: ParametricFormula, levels: Levels) -> Iterator[ParametricFormula]:
    """Yield the same function with a new parameter by level: a factor, an offset or an exponent."""
    inputs = formula.form.inputs
    parameter_count = len(formula.values)
    parameter = (Input(len(inputs) + parameter_count),)
    for tokens, initial_value in _insert_parameter(formula.form.tokens, parameter, len(inputs)):
        form = Form(tokens, inputs, generate_constant_names(parameter_count + 1, inputs))
        for column in _find_varying_columns(levels):
            values = np.full(len(levels[column]), initial_value)
            yield ParametricFormula(form, (*formula.columns, column), (*formula.values, values))


def _insert_parameter(tokens: Tokens, parameter: Tokens, input_count: int) -> Iterator[tuple[Tokens, float]]:
    """Yield each tree with ``parameter``, and the value at which that equals ``tokens``."""
    yield apply_primitive("mul", parameter, tokens), 1.0
    yield apply_primitive("add", tokens, parameter), 0.0
    if len(tokens) > MAX_EXTENDED_SIZE:
        return
    for variable in (Input(column) for column in get_used_columns(tokens) if column < input_count):
        yield _replace_variable(tokens, variable, apply_primitive("mul", parameter, (variable,))), 1.0
        yield _replace_variable(tokens, variable, apply_primitive("add", (variable,), parameter)), 0.0
    for start in range(len(tokens)):
        end = find_subtree_end(tokens, start)
        if power := _split_power(tokens[start:end], input_count):
            base, exponent = power
            yield tokens[:start] + apply_primitive("pow", base, parameter) + tokens[end:], exponent


def _replace_variable(tokens: Tokens, variable: Input, tree: Tokens) -> Tokens:
    return tuple(node for token in tokens for node in (tree if token == variable else (token,)))


def _remove_first_power(token: Token, arguments: list[Tokens]) -> Tokens:
    is_first_power = get_built_in_label(token) == "pow" and arguments[1] == (1.0,)
    return arguments[0] if is_first_power else sum(arguments, (token,))


def _find_varying_columns(levels: Levels) -> list[int]:
    return [column for column in levels if len(levels[column]) > 1]


def _split_power(tree: Tokens, input_count: int) -> tuple[Tokens, float] | None:
    """Return the base and the exponent of an input, or of a power whose exponent is not a parameter."""
    root, last = tree[0], tree[-1]
    if isinstance(root, Input):
        return (tree, 1.0) if root.column < input_count else None
    name = get_built_in_label(root)
    if name == "pow" and isinstance(last, float) and find_subtree_end(tree, 1) == len(tree) - 1:
        return tree[1:-1], last
    return (tree[1:], _EXPONENTS[name]) if name in _EXPONENTS else None
