"""Conversion of a tree to steps that every language supports: arithmetic, library calls and simple conditionals.

The primitives' symbolic forms are applied to steps, not to sympy expressions. sympy would reorder sums and expand
products, and a formula in ``t - 1700000000`` would lose half of its digits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from sympy.codegen import cfunctions

from ...machine.tokens import Input, Token, Tokens, fold_tree
from ...primitives.foreign import Foreign
from ...primitives.operation import BuiltIn, Operation
from ...primitives.steps import Argument, Value, collect_steps, create_step, is_step
from ...primitives.table import SELECT
from ...primitives.tracing import Trace


@dataclass(frozen=True)
class _Term:
    """A wrapper of a `Value` whose arithmetic operators create steps."""

    value: Value

    def __neg__(self) -> _Term:
        return _apply_operation("neg", self)

    def __add__(self, other: _Term | float) -> _Term:
        return _apply_operation("add", self, other)

    def __radd__(self, other: float) -> _Term:
        return _apply_operation("add", other, self)

    def __sub__(self, other: _Term | float) -> _Term:
        return _apply_operation("sub", self, other)

    def __mul__(self, other: _Term | float) -> _Term:
        return _apply_operation("mul", self, other)

    def __truediv__(self, other: _Term | float) -> _Term:
        return _apply_operation("div", self, other)

    def __rtruediv__(self, other: float) -> _Term:
        return _apply_operation("div", other, self)

    def __pow__(self, other: _Term | float) -> _Term:
        # The evaluator computes a cube by multiplication, which rounds differently from pow.
        if other == 3:
            return self * self * self
        return _apply_operation("square", self) if other == 2 else _apply_operation("pow", self, other)


def _unwrap_term(term: _Term | float) -> Value:
    return term.value if isinstance(term, _Term) else float(term)


def _apply_operation(operation: BuiltIn | str, *terms: _Term | float) -> _Term:
    return _Term(create_step(operation, *map(_unwrap_term, terms)))


class _Functions:
    """The sympy-like namespace that is passed to the primitives' symbolic forms."""

    number = float
    nan = math.nan

    def __getattr__(self, name: str) -> Callable[..., _Term]:
        return partial(_apply_operation, name.lower())

    @staticmethod
    def Ne(a: _Term, b: _Term | float) -> _Term:
        if b == 0 and is_step(a.value, SELECT.name) and a.value.operands[1:] == (1.0, 0.0):
            return _Term(a.value.operands[0])
        return _apply_operation("ne", a, b)

    @staticmethod
    def choose(condition: _Term, if_true: _Term | float, if_false: _Term | float) -> _Term:
        if isinstance(condition.value, float):
            return _Term(_unwrap_term(if_true if condition.value else if_false))
        return _apply_operation(SELECT, condition, if_true, if_false)

    def zero_if_infinite(self, a: _Term) -> _Term:
        return self.choose(self.Eq(self.Abs(a), math.inf), 0, a)

    @staticmethod
    def may_be_nan(a: _Term) -> bool:
        return not isinstance(a.value, float) or math.isnan(a.value)


_FUNCTIONS = _Functions()


def _expand_built_in(operation: BuiltIn, arguments: Sequence[_Term]) -> _Term:
    # Library functions such as log1p and hypot are more accurate than their symbolic forms.
    if hasattr(cfunctions, operation.label):
        return _apply_operation(operation.label, *arguments)
    return operation.symbolic(_FUNCTIONS, *arguments)


def _expand_traced_value(result: Value, arguments: Sequence[_Term]) -> _Term:
    """Convert ``result``, a value in a trace, to basic steps, with ``arguments`` substituted for its arguments."""
    terms: dict[Value, _Term] = {Argument(index): term for index, term in enumerate(arguments)}
    for traced_step in collect_steps(result):
        operands = [terms.get(operand, _Term(operand)) for operand in traced_step.operands]
        terms[traced_step] = _expand_built_in(traced_step.operation, operands)
    return terms.get(result, _Term(result))


def _require_trace(primitive: Foreign) -> Trace:
    if primitive.trace is None:
        raise ValueError(
            f"The primitive {primitive.name!r} cannot be written as code: it runs in Python, because "
            f"{primitive.untraceable_reason}. Rewrite it so that primitive_report says that it is traced."
        )
    return primitive.trace


@cache
def _trace_failure_condition(operation: BuiltIn) -> Value:
    """Return the condition on its arguments under which ``operation``, a standard library function, raises."""
    # Without the negation, the tracer would return ``operation`` itself instead of tracing it.
    negated = Foreign(operation.name, operation.arity, lambda *a: -operation.function(*a), ("float",) * operation.arity)
    return _require_trace(negated).failure


def to_basic_steps(tokens: Tokens, *, nan_on_failure: bool) -> Value:
    """Convert a tree to basic steps. With ``nan_on_failure``, it is NaN wherever a primitive raises."""
    failure_conditions: dict[_Term, None] = {}

    def visit(token: Token, arguments: list[_Term]) -> _Term:
        if not isinstance(token, Operation):
            return _Term(Argument(token.column) if isinstance(token, Input) else float(token))
        operation = token.canonical
        if isinstance(operation, Foreign):
            trace = _require_trace(operation)
            term = _expand_traced_value(trace.value, arguments)
            failure = trace.failure
        else:
            assert isinstance(operation, BuiltIn)
            term = _expand_built_in(operation, arguments)
            failure = _trace_failure_condition(operation) if operation.raises else 0.0
        if nan_on_failure:
            failure_conditions[_FUNCTIONS.Ne(_expand_traced_value(failure, arguments), 0)] = None
        return term

    result = fold_tree(tokens, visit)
    for condition in failure_conditions:
        result = _FUNCTIONS.choose(condition, math.nan, result)
    return result.value
