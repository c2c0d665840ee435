"""Formatting of trees as infix text, which `parsing` can parse."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from ..machine.tokens import Input, Token, Tokens, fold_tree, get_built_in_label
from ..primitives.operation import Operation

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
UNQUOTED_NAME_PATTERN = rf"(?!\d)[^\W{SUPERSCRIPTS}]+"

_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)
_OPERATORS = {
    "add": (" + ", _SUM), "add3": (" + ", _SUM), "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT), "mul3": ("*", _PRODUCT), "div": ("/", _PRODUCT),
}  # fmt: skip
_EXPONENTS = {"square": "2", "cube": "3"}
_RESERVED_NAMES = {"pi", "π", "e", "E", "I", "inf", "nan", "oo", "zoo"}
"""Names that denote numbers in mathematics, Python or sympy."""

_PI_FACTORS = {"": 1.0, "pi": math.pi, "pi**2": math.pi**2, "sqrt(2*pi)": math.sqrt(math.tau)}
MAX_FRACTION_TERM = 32
"""The maximum numerator and denominator of a simple fraction."""

_Expression = tuple[str, int]
"""Infix text and its precedence."""


def round_significant(value: float, digits: int | None) -> float:
    return value if digits is None else float(f"{value:.{digits}g}")


class Ratio(NamedTuple):
    """A positive number as a quotient of factors. Each factor is an integer's digits or a key of `_PI_FACTORS`."""

    numerator: tuple[str, ...]
    denominator: tuple[str, ...]


class RatioConstant(float):
    """A rounded constant that stores its exact absolute value as ``ratio``."""

    ratio: Ratio


@lru_cache(maxsize=1024)
def _find_ratio(value: float) -> Ratio | None:
    """Return a ratio such as ``2/3`` or ``1/(4*pi)`` that equals ``abs(value)``, unless it is a short decimal."""
    if not 1e-3 < abs(value) < 1e3 or math.isclose(round_significant(value, 8), value, rel_tol=1e-14):
        return None
    for name, pi_factor in _PI_FACTORS.items():
        for is_divisor, factor in enumerate([pi_factor, 1 / pi_factor]):
            p, q = Fraction(abs(value) / factor).limit_denominator(MAX_FRACTION_TERM).as_integer_ratio()
            if p <= MAX_FRACTION_TERM and math.isclose(p * factor / q, abs(value), rel_tol=1e-14):
                numerator = [str(p)] if p > 1 else []
                denominator = [str(q)] if q > 1 else []
                if name:
                    (denominator if is_divisor else numerator).append(name)
                return Ratio(tuple(numerator or ["1"]), tuple(denominator))
    return None


def round_for_display(value: float, digits: int) -> float:
    """Round ``value`` to ``digits`` significant digits. A simple fraction or multiple of pi is displayed as such."""
    if ratio := _find_ratio(value):
        constant = RatioConstant(round_significant(value, digits))
        constant.ratio = ratio
        return constant
    return round_significant(value, digits)


def format_float(value: float) -> str:
    """Return the shortest text that parses to the same float."""
    return repr(float(value)).removesuffix(".0")


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and re.fullmatch(UNQUOTED_NAME_PATTERN, name) is not None


def needs_quotes(name: str) -> bool:
    """Return whether an input's name, such as ``1``, ``pi`` or ``a-b``, would be misparsed without backticks."""
    return name in _RESERVED_NAMES or not _is_identifier(name)


def add_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def quote_name(name: str) -> str:
    return add_backticks(name) if needs_quotes(name) else name


def _parenthesize(expression: _Expression, min_precedence: int) -> str:
    text, precedence = expression
    return text if precedence >= min_precedence else f"({text})"


def _join_operands(symbol: str, precedence: int, operands: list[_Expression]) -> _Expression:
    text = _parenthesize(operands[0], precedence)
    for operand in operands[1:]:
        # Parentheses preserve the evaluation order, so that the text gives the same floats as the tree.
        right = _parenthesize(operand, precedence + 1)
        if precedence == _SUM and right.startswith("-"):
            text += (" - " if symbol == " + " else " + ") + right[1:]
        else:
            text += symbol + (f"({right})" if right.startswith("-") else right)
    return text, precedence


def _format_operation(operation: Operation, operands: list[_Expression]) -> _Expression:
    label = get_built_in_label(operation)
    if label == "neg" or (label == "mul" and operands[0][0] == "-1"):
        return "-" + _parenthesize(operands[-1], _POWER), _SIGN
    if label in _OPERATORS:
        return _join_operands(*_OPERATORS[label], operands)
    if label == "inv":
        return _join_operands(*_OPERATORS["div"], [("1", _ATOM), *operands])
    if label in _EXPONENTS or label == "pow":
        exponent = _EXPONENTS.get(label) or _parenthesize(operands[1], _ATOM)
        return f"{_parenthesize(operands[0], _ATOM)}**{exponent}", _POWER
    name = label or (operation.name if _is_identifier(operation.name) else add_backticks(operation.name))
    return f"{name}({', '.join(text for text, _ in operands)})", _ATOM


def _format_ratio(value: RatioConstant) -> _Expression:
    numerator, denominator = value.ratio
    text = ("-" if value < 0 else "") + "*".join(numerator)
    if len(denominator) > 1:
        text += f"/({'*'.join(denominator)})"
    elif denominator:
        text += f"/{denominator[0]}"
    if text not in _PI_FACTORS:
        return text, _PRODUCT
    return text, _POWER if "**" in text else _ATOM


def to_infix(tokens: Tokens, names: Sequence[str], extra_labels: Sequence[str] = ()) -> str:
    """Format a tree without rounding its constants.

    ``names`` are quoted where necessary. ``extra_labels``, for the inputs after those, are used verbatim.
    """
    inputs = [*map(quote_name, names), *extra_labels]

    def visit(token: Token, operands: list[_Expression]) -> _Expression:
        if isinstance(token, Operation):
            return _format_operation(token, operands)
        if isinstance(token, Input):
            return inputs[token.column], _ATOM
        if isinstance(token, RatioConstant) and "pi" not in names:
            return _format_ratio(token)
        text = format_float(token)
        return text, _SIGN if text.startswith("-") else _ATOM

    return fold_tree(tokens, visit)[0]
