"""Formatting of basic steps as text, with the parentheses that preserve their evaluation order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from ...primitives.operation import BuiltIn
from ...primitives.steps import Argument, Step, Value
from ...validation import Level

_PRECEDENCES = {"": 0, "sum": 1, "product": 2, "power": 3, "atom": 4}


def check_numeric_levels(levels: Sequence[Level], significant_digits: int) -> None:
    """Raise `ValueError` if two levels are equal as floats of ``significant_digits`` digits."""
    levels_by_text: dict[str, Level] = {}
    for level in levels:
        if isinstance(level, str):
            continue
        first_level = levels_by_text.setdefault(f"{level:.{significant_digits}g}", level)
        if first_level != level:
            raise ValueError(
                f"The levels {first_level!r} and {level!r} are the same number in the exported code; "
                "convert the column to text."
            )


class Code(NamedTuple):
    """An expression and its precedence. In a pattern, ``{0:product}`` parenthesizes an operand of lower precedence."""

    text: str
    precedence: str = "atom"

    def __format__(self, min_precedence: str) -> str:
        return self.text if _PRECEDENCES[self.precedence] >= _PRECEDENCES[min_precedence] else f"({self.text})"


class Writer(ABC):
    """Formats steps, each after its operands. A subclass defines the patterns and function calls of a language."""

    patterns: ClassVar[dict[str, Code]] = {
        "add": Code("{0:sum} + {1:product}", "sum"), "sub": Code("{0:sum} - {1:product}", "sum"),
        "mul": Code("{0:product}*{1:power}", "product"), "div": Code("{0:product}/{1:power}", "product"),
        # Languages differ in the relative precedence of negation and power, so both are parenthesized.
        "neg": Code("-{0:atom}", "product"),
        "lt": Code("{0:sum} < {1:sum}", ""), "le": Code("{0:sum} <= {1:sum}", ""),
        "gt": Code("{0:sum} > {1:sum}", ""), "ge": Code("{0:sum} >= {1:sum}", ""),
        "eq": Code("{0:sum} == {1:sum}", ""), "ne": Code("{0:sum} != {1:sum}", ""),
    }  # fmt: skip
    infinity: ClassVar[str]
    nan: ClassVar[str]

    def __init__(self, inputs: Sequence[str]) -> None:
        self.code_by_value: dict[Value, Code] = {Argument(column): Code(name) for column, name in enumerate(inputs)}

    @abstractmethod
    def get_call_pattern(self, operation: BuiltIn) -> str:
        """Return the format string for a call of the library function ``operation``."""

    def get_pattern(self, operation: BuiltIn) -> Code:
        return self.patterns.get(operation.name) or Code(self.get_call_pattern(operation))

    def format_number(self, value: float) -> str:
        return repr(value)

    def get_code(self, value: Value) -> Code:
        if not isinstance(value, float):
            return self.code_by_value[value]
        if math.isnan(value):
            return Code(self.nan)
        text = self.infinity if math.isinf(value) else self.format_number(abs(value))
        return Code("-" + text, "product") if math.copysign(1, value) < 0 else Code(text)

    def format_step(self, step: Step) -> Code:
        pattern = self.get_pattern(step.operation)
        operands = list(map(self.get_code, step.operands))
        last_operand = operands[-1]
        if step.operation.name == "add" and last_operand.precedence == "product" and last_operand.text.startswith("-"):
            pattern = self.patterns["sub"]
            operands[-1] = Code(last_operand.text[1:], "product")
        return Code(pattern.text.format(*operands), pattern.precedence)
