"""Formatting of trees as LaTeX math.

The primitives' symbolic forms are applied to LaTeX strings. Unlike sympy, this rearranges nothing, so the displayed
constants are exactly those whose rounding was checked.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import sympy

from ..machine.tokens import Input, Token, Tokens, fold_tree
from ..primitives.operation import BuiltIn, Operation
from .groups import Groups, LevelConstant
from .infix import RatioConstant, format_float
from .latex_names import format_upright, format_variable_names
from .symbolic import check_sympy_limits

_CASES, _SUM, _PRODUCT, _FACTOR, _ATOM = range(5)
_COEFFICIENT = re.compile(r"-?([0-9.]+|([0-9]+ )?\\pi)")
# Implicit multiplication is used before a name or a function. Before a digit, a fraction or e^x it is ambiguous.
_IMPLICIT_FACTOR = re.compile(r"(?!e\^|\\frac)[A-Za-z\\]")


@dataclass(frozen=True)
class _Expression:
    """LaTeX text and its precedence. The arithmetic operators build larger expressions."""

    text: str
    precedence: int = _ATOM

    def parenthesize(self, min_precedence: int) -> str:
        """Return the text, in parentheses if its precedence is below ``min_precedence``."""
        return self.text if self.precedence >= min_precedence else rf"\left({self.text}\right)"

    def __neg__(self) -> _Expression:
        text = self.parenthesize(_PRODUCT)
        return _Expression(text[1:] if text.startswith("-") else "-" + text, _PRODUCT)

    def __add__(self, other: _Expression | float) -> _Expression:
        right = _to_expression(other).parenthesize(_SUM)
        return _Expression(
            self.parenthesize(_SUM) + (" - " + right[1:] if right.startswith("-") else " + " + right), _SUM
        )

    def __radd__(self, other: float) -> _Expression:
        return _to_expression(other) + self

    def __sub__(self, other: _Expression | float) -> _Expression:
        return self + -_to_expression(other)

    def __mul__(self, other: _Expression) -> _Expression:
        if self == other:
            return self**2
        if self.text == "-1":
            return -other
        left = self.parenthesize(_PRODUCT)
        right = other.parenthesize(_FACTOR if other.text.startswith("-") else _PRODUCT)
        is_implicit = _COEFFICIENT.fullmatch(left) and _IMPLICIT_FACTOR.match(right)
        return _Expression(left + (" " if is_implicit else r" \cdot ") + right, _PRODUCT)

    def __truediv__(self, other: _Expression) -> _Expression:
        if self.precedence == _PRODUCT and self.text.startswith("-"):
            return -(-self / other)
        return _Expression(rf"\frac{{{self.text}}}{{{other.text}}}", _FACTOR)

    def __rtruediv__(self, other: float) -> _Expression:
        return _to_expression(other) / self

    def __pow__(self, other: _Expression | float) -> _Expression:
        return _Expression(f"{self.parenthesize(_ATOM)}^{{{_to_expression(other).text}}}", _FACTOR)


def _to_expression(value: _Expression | float) -> _Expression:
    if isinstance(value, _Expression):
        return value
    if not math.isfinite(value):
        return _Expression(str(value).replace("inf", r"\infty").replace("nan", r"\text{NaN}"), _PRODUCT)
    shortest = min(format_float(value), np.format_float_scientific(value, trim="-"), key=len)
    mantissa, _, exponent = shortest.partition("e")
    if exponent:
        return _Expression(rf"{mantissa} \cdot 10^{{{int(exponent)}}}", _PRODUCT)
    return _Expression(mantissa, _PRODUCT if mantissa.startswith("-") else _ATOM)


_PI_FACTORS = {
    "pi": _Expression(r"\pi"),
    "pi**2": _Expression(r"\pi") ** 2,
    "sqrt(2*pi)": _Expression(r"\sqrt{2 \pi}", _FACTOR),
}


def _format_ratio(value: RatioConstant) -> _Expression:
    numerator, *denominator = (
        reduce(mul, (_PI_FACTORS.get(factor, _Expression(factor)) for factor in factors))
        for factors in value.ratio
        if factors
    )
    magnitude = numerator / denominator[0] if denominator else numerator
    return -magnitude if value < 0 else magnitude


def _format_call(name: str, *arguments: _Expression | float) -> _Expression:
    argument_list = ", ".join(_to_expression(argument).text for argument in arguments)
    return _Expression(rf"{name}{{\left({argument_list}\right)}}", _FACTOR)


def _create_relation(operator: str) -> Callable[..., str]:
    return staticmethod(lambda a, b: f"{a.parenthesize(_SUM)} {operator} {_to_expression(b).parenthesize(_SUM)}")


def _create_unary_function(pattern: str, precedence: int) -> Callable[[_Expression], _Expression]:
    return staticmethod(lambda a: _Expression(pattern % a.text, precedence))


class _Functions:
    """The sympy-like namespace that is passed to the primitives' symbolic forms."""

    Eq, Ne, Lt, Le, Gt, Ge = map(_create_relation, ("=", r"\neq", "<", r"\leq", ">", r"\geq"))
    Abs = _create_unary_function(r"\left|{%s}\right|", _ATOM)
    floor = _create_unary_function(r"\left\lfloor{%s}\right\rfloor", _ATOM)
    sqrt = _create_unary_function(r"\sqrt{%s}", _FACTOR)
    exp = _create_unary_function("e^{%s}", _FACTOR)
    number = staticmethod(_to_expression)
    nan = math.nan

    def __getattr__(self, name: str) -> Callable[..., _Expression]:
        command = re.sub("^a(?=sin|cos|tan)", "arc", name.lower()).replace("sign", "operatorname{sign}")
        return lambda *arguments: _format_call("\\" + command, *arguments)

    @staticmethod
    def choose(condition: str, if_true: _Expression | float, if_false: _Expression | float) -> _Expression:
        a, b = _to_expression(if_true).text, _to_expression(if_false).text
        rows = rf"{a} & \text{{for}}\: {condition} \\ {b} & \text{{otherwise}}"
        return _Expression(rf"\begin{{cases}} {rows} \end{{cases}}", _CASES)

    # Mathematical notation has no overflow and no NaN.
    zero_if_infinite = staticmethod(lambda a: a)
    may_be_nan = staticmethod(lambda a: False)


def _format_user_form(form: Callable[..., Any], arguments: list[_Expression]) -> _Expression:
    """Format a user's ``form``, a function of sympy expressions, without implicit products or scientific notation."""
    symbol_names = {sympy.Dummy(): argument.parenthesize(_ATOM) for argument in arguments}
    expression = form(*symbol_names)
    if isinstance(expression, int | float):
        return _to_expression(expression)
    text = sympy.latex(expression, symbol_names=symbol_names, mul_symbol="dot", min=-math.inf, max=math.inf)
    return _Expression(text, _CASES if expression.has(sympy.Piecewise) else _SUM)


def _parse_symbol(symbol: str) -> _Expression:
    """Infer the precedence of a user's ``symbol``, which may be a formula (T - T_0) or have a superscript (x^*)."""
    top_level_text = re.sub(r"[_^][-+]", "^", symbol)
    removed_count = 1
    while removed_count:
        top_level_text, removed_count = re.subn(r"{[^{}]*}", "", top_level_text)
    if re.search(r"[-+/]|\\(cdot|times|pm)\b", top_level_text):
        return _Expression(symbol, _SUM)
    return _Expression(symbol, _FACTOR if re.search(r"[\^']|\\[dt]?frac", top_level_text) else _ATOM)


def _format_level_cases(constant: LevelConstant, groups: Groups, allow_unicode: bool) -> str:
    rows = (
        rf"{_to_expression(value).text} & \text{{for}}\: {format_upright(str(level), allow_unicode)}"
        for value, level in zip(constant.values, groups.levels[constant.column])
    )
    return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}"


def to_latex(
    tokens: Tokens, names: Sequence[str], forms: Mapping[str, Callable[..., Any]], *, groups: Groups,
    allow_unicode: bool = False, symbols: Mapping[str, str] | None = None,
) -> str:  # fmt: skip
    """Format a tree as LaTeX, without rounding its constants. For ``allow_unicode``, see `format_upright`."""
    check_sympy_limits(tokens)
    latex_symbols = format_variable_names(
        [*names, *(constant.name for constant in groups.constants)], allow_unicode, symbols
    )
    inputs = list(map(_parse_symbol, latex_symbols[: len(names)]))
    definitions = []
    for symbol, constant in zip(latex_symbols[len(names) :], groups.constants):
        inputs.append(_Expression(rf"{{{symbol}}}[{latex_symbols[constant.column]}]"))
        definitions.append(rf",\quad {inputs[-1].text} = {_format_level_cases(constant, groups, allow_unicode)}")
    functions = _Functions()

    def visit(token: Token, arguments: list[_Expression]) -> _Expression:
        if isinstance(token, BuiltIn):
            return token.symbolic(functions, *arguments)
        if isinstance(token, Operation) and token.name in forms:
            return _format_user_form(forms[token.name], arguments)
        if isinstance(token, Operation):
            return _format_call(format_upright(token.name, allow_unicode), *arguments)
        if isinstance(token, RatioConstant) and r"\pi" not in latex_symbols:
            return _format_ratio(token)
        return inputs[token.column] if isinstance(token, Input) else _to_expression(token)

    return fold_tree(tokens, visit).text + "".join(definitions)
