"""Export of trees as cell formulas, using only functions common to Excel and LibreOffice Calc.

A spreadsheet has no variables, and represents both NaN and the infinities as error values.
"""

import math
import re
from collections.abc import Sequence
from itertools import accumulate, count, islice, product
from string import ascii_uppercase

from ...machine.tokens import Tokens
from ...primitives.operation import BuiltIn
from ...primitives.steps import COMPARISONS, Step, Value, collect_steps, is_step
from ...primitives.table import SELECT
from ...validation import Level
from ..groups import Groups, LevelConstant
from ..infix import format_float
from .basic_steps import to_basic_steps
from .writer import Code, Writer, check_numeric_levels

# Excel's limits, which are within those of LibreOffice.
_MAX_LENGTH = 8192
_MAX_NESTING = 64
_MAX_COLUMNS = 16_384

_SIGNIFICANT_DIGITS = 15
_STRING_PART = re.compile(r"([\x00-\x1f])|([^\x00-\x1f]{1,127})")
"""A control character, or the text of one literal. Excel allows 255 UTF-16 units, and a character may take two."""
_STRING_LITERAL = re.compile(r'"[^"]*"')
_FIRST_ROW = 2
"""Row 1 is the header."""
_MAX_SAFE_EXPONENT = 10
"""Up to this exponent, the power of a base of typical magnitude does not underflow."""

_NAN_CONDITIONS = {
    "div": "AND({0:sum} = 0, {1:sum} = 0)", "pow": "AND({0:sum} < 0, {1:sum} <> INT({1}))",
    "log1p": "{0:sum} < -1", **dict.fromkeys(("sqrt", "log", "log2", "log10"), "{0:sum} < 0"),
    **dict.fromkeys(("asin", "acos"), "ABS({0}) > 1"),
}  # fmt: skip
"""The condition under which a step with finite operands is NaN. Any other error value represents an infinity."""


class _SpreadsheetWriter(Writer):
    patterns = Writer.patterns | {
        "eq": Code("{0:sum} = {1:sum}", ""), "ne": Code("{0:sum} <> {1:sum}", ""),
        SELECT.name: Code("IF({0}, {1}, {2})"),
        "pow": Code("{0:atom}^{1:atom}", "power"), "square": Code("{0:atom}^2", "power"),
        "log": Code("LN({0})"), "log2": Code("LOG({0}, 2)"), "floor": Code("INT({0})"),
        "hypot": Code("SQRT(SUMSQ({0}, {1}))"),
        # These forms are accurate near zero, where LN(1 + a) and EXP(a) - 1 lose precision.
        "log1p": Code("IF(ABS({0}) < 0.5, 2*ATANH({0:product}/(2 + {0:product})), LN(1 + {0:product}))"),
        "expm1": Code("TANH({0:product}/2)*(EXP({0}) + 1)", "product"),
    }  # fmt: skip
    infinity = nan = "NA()"

    def get_call_pattern(self, operation: BuiltIn) -> str:
        placeholders = ", ".join(f"{{{index}}}" for index in range(operation.arity))
        return f"{operation.name.upper()}({placeholders})"

    def format_number(self, value: float) -> str:
        return format_float(value).upper()

    def format_step(self, step: Step) -> Code:
        name, operands = step.operation.name, step.operands
        if name in COMPARISONS and {math.inf, -math.inf} & set(operands):
            return self._format_infinity_comparison(step)
        identity = {"min": math.inf, "max": -math.inf}.get(name)
        if identity in operands:
            return self.get_code(operands[1] if operands[0] == identity else operands[0])
        return self._format_power(step) if name == "pow" else super().format_step(step)

    def _format_power(self, step: Step) -> Code:
        """Correct three deviations: LibreOffice takes odd roots of negatives and fails on underflow; 0^0 may fail."""
        base, exponent = step.operands
        power = super().format_step(step)
        a, b = self.get_code(base), self.get_code(exponent)
        if not isinstance(exponent, float) or abs(exponent) > _MAX_SAFE_EXPONENT:
            power = Code(f"IFERROR({power}, IF({b:product}*LN(ABS({a})) < 0, 0, {self.nan}))")
        if isinstance(base, float) and base > 0:
            return power
        if not isinstance(exponent, float) or exponent == 0:
            power = Code(f"IF({b:sum} = 0, 1, {power})")
        if is_step(base, "abs") or (isinstance(exponent, float) and not _is_odd_root(exponent)):
            return power
        return Code(f"IF({self._format_nan_test(step)}, {self.nan}, {power})")

    def _format_infinity_comparison(self, comparison: Step) -> Code:
        a = comparison.operands[0]
        name = comparison.operation.name
        # Protected operators use these three comparisons to test whether a value is finite, infinite or not NaN.
        if is_step(a, "abs") and comparison.operands[1] == math.inf and name in ("lt", "eq", "le"):
            value = self.get_code(a.operands[0])
            nan_test = self._format_nan_test(a.operands[0])
            tests = {"lt": f"ISNUMBER({value})", "eq": f"IF({nan_test}, 0, ISERROR({value}))", "le": f"NOT({nan_test})"}
            return Code(tests[name])
        # For finite x, comparing x with an infinity equals comparing 0*x with its sign. 0*x propagates errors.
        sides = (
            self.get_code(math.copysign(1, side)) if isinstance(side, float) else Code(f"0*{self.get_code(side):power}")
            for side in comparison.operands
        )
        return Code(self.get_pattern(comparison.operation).text.format(*sides), "")

    def _format_nan_test(self, value: Value) -> str:
        """Return an expression that tests whether ``value`` is NaN. It propagates an error value of an operand."""
        if not isinstance(value, Step):
            return str(int(value != value))
        operands = list(map(self.get_code, value.operands))
        if value.operation is SELECT:
            return f"IF({operands[0]}, {', '.join(map(self._format_nan_test, value.operands[1:]))})"
        if value.operation.name in _NAN_CONDITIONS:
            return _NAN_CONDITIONS[value.operation.name].format(*operands)
        return " + ".join(f"0*{operand:power}" for operand in operands)


def _is_odd_root(exponent: float) -> bool:
    return 0 < abs(exponent) < 1 and math.isclose(1 / abs(exponent) % 2, 1)


def _list_cell_references(input_count: int) -> list[str]:
    columns = ("".join(letters) for width in count(1) for letters in product(ascii_uppercase, repeat=width))
    return [f"{column}{_FIRST_ROW}" for column in islice(columns, input_count)]


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(
            f"The formula needs more than a spreadsheet's {limit:,} {unit}; "
            "take a smaller model from the front, or export it as Python or C."
        )


def _format_text(text: str) -> str:
    """Return an expression whose value is ``text``: a concatenation of literals and control characters."""
    if re.search(r"[\x00\ud800-\udfff\ufffe\uffff]", text):
        raise ValueError(f"The level {text!r} has a character that a spreadsheet cannot store; rename the level.")
    parts = []
    for control_character, literal in _STRING_PART.findall(text):
        escaped = literal.replace('"', '""')
        parts.append(f"CHAR({ord(control_character)})" if control_character else f'"{escaped}"')
    return " & ".join(parts) or '""'


def _measure_nesting(formula: str) -> int:
    """Return the maximum depth of parentheses outside string literals."""
    syntax = _STRING_LITERAL.sub("", formula)
    return max(accumulate((character == "(") - (character == ")") for character in syntax))


def _format_level_test(cell: str, level: Level) -> str:
    # The equals sign would ignore the case of text, and a lookup function would read * and ? as wildcards.
    if isinstance(level, str):
        return f"EXACT({cell}, {_format_text(level)})"
    return f"({cell} = {str(level).upper()})"


def _format_lookup(constant: LevelConstant, groups: Groups, cell: str) -> str:
    """Return the lookup as a sum, as nested IFs would exceed the nesting limit. An unseen level divides by zero."""
    levels = groups.levels[constant.column]
    check_numeric_levels(levels, _SIGNIFICANT_DIGITS)
    tests = [_format_level_test(cell, level) for level in levels]
    terms = (f"{test}*({format_float(value).upper()})" for test, value in zip(tests, constant.values))
    return f"(({' + '.join(terms)})/({' + '.join(tests)}))"


def to_cell_formula(tokens: Tokens, names: Sequence[str], groups: Groups) -> str:
    _check_size(len(names) + 1, _MAX_COLUMNS, "columns")
    cells = _list_cell_references(len(names))
    cells += [_format_lookup(constant, groups, cells[constant.column]) for constant in groups.constants]
    writer = _SpreadsheetWriter(cells)
    # An operation that raises in Python already gives an error value in a spreadsheet.
    result = to_basic_steps(tokens, nan_on_failure=False)
    for step in collect_steps(result):
        writer.code_by_value[step] = writer.format_step(step)
        # Check after each step, because the text grows exponentially with nested protected operators.
        _check_size(len(writer.code_by_value[step].text) + 1, _MAX_LENGTH, "characters")
    formula = f"={writer.get_code(result)}"
    _check_size(len(formula.encode("utf-16-le")) // 2, _MAX_LENGTH, "characters")
    _check_size(_measure_nesting(formula), _MAX_NESTING, "levels of parentheses")
    return formula
