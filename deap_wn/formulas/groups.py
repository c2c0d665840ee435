"""`Groups`: the constants of a formula that differ by the level of a categorical input.

In the *shared form*, each such constant is an additional input, after the data columns. The evaluator receives the
expanded form, in which each is replaced by a tree of conditionals on the level codes, so it is independent of groups.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..machine.tokens import Input, Token, Tokens, apply_primitive, substitute_inputs
from ..validation import Levels
from .infix import format_float, quote_name


class LevelConstant(NamedTuple):
    """A constant with a value for each level of one input."""

    name: str
    column: int
    values: tuple[float, ...]


def format_constant_label(name: str, column: int | None, inputs: Sequence[str]) -> str:
    """Return the display label of a constant: ``k[site]``, or ``k`` if ``column`` is None."""
    return quote_name(name) + ("" if column is None else f"[{quote_name(inputs[column])}]")


def build_level_switch(column: int, options: Sequence[Token], first_code: int = 0) -> Tokens:
    """Return a balanced tree of conditionals that selects ``options[x - first_code]``, for x in ``column``."""
    if len(options) == 1:
        return (options[0],)
    half = len(options) // 2
    halves = (
        build_level_switch(column, options[:half], first_code),
        build_level_switch(column, options[half:], first_code + half),
    )
    return apply_primitive(
        "if_then_else", apply_primitive("lt", (Input(column),), (float(first_code + half),)), *halves
    )


class Groups(NamedTuple):
    """A model's categorical inputs, and its constants that differ by their levels. Most models have neither."""

    levels: Levels = {}
    constants: tuple[LevelConstant, ...] = ()

    def expand_constants(self, form: Tokens, n_inputs: int) -> Tokens:
        """Return the expanded form of the shared ``form``."""
        return substitute_inputs(form, [build_level_switch(c.column, c.values) for c in self.constants], n_inputs)

    def map_values(self, convert: Callable[[float], float]) -> Groups:
        return self._replace(constants=tuple(c._replace(values=tuple(map(convert, c.values))) for c in self.constants))

    def append_constant_columns(self, X: np.ndarray) -> np.ndarray:
        """Return the inputs of the shared form: ``X``, followed by a column of values for each constant."""
        return np.column_stack([X, *(np.take(c.values, X[:, c.column].astype(int)) for c in self.constants)])

    def append_constant_ranges(self, input_ranges: np.ndarray) -> np.ndarray:
        """Return ``input_ranges``, followed by a column with the minimum and maximum of each constant."""
        return np.column_stack([input_ranges, *([min(c.values), max(c.values)] for c in self.constants)])

    def expand_box_to_levels(self, box: np.ndarray) -> np.ndarray:
        """Return a copy of ``box`` in which each categorical input ranges over all its level codes."""
        box = np.array(box)
        for column, levels in self.levels.items():
            box[:, column] = 0, len(levels) - 1
        return box

    def decode_levels(self, X: np.ndarray) -> np.ndarray:
        """Return ``X`` with level codes replaced by the levels."""
        decoded_rows = X.astype(object) if self.levels else X
        for column, levels in self.levels.items():
            decoded_rows[:, column] = np.array(levels, dtype=object)[X[:, column].astype(int)]
        return decoded_rows

    def format_labels(self, names: Sequence[str]) -> list[str]:
        return [format_constant_label(constant.name, constant.column, names) for constant in self.constants]

    def format_legend(self) -> str:
        """Return the "where" clause that lists the values by level after the text of the shared form."""

        def format_values(constant: LevelConstant) -> str:
            pairs = zip(self.levels[constant.column], constant.values)
            return ", ".join(f"{level!r}: {format_float(value)}" for level, value in pairs)

        definitions = [f"{quote_name(c.name)} = {{{format_values(c)}}}" for c in self.constants]
        return f" where {', '.join(definitions)}" if definitions else ""


NO_GROUPS = Groups()
