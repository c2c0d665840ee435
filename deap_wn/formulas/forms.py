"""`Form`: a formula whose constants have names."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..machine.tokens import Input, Token, Tokens, get_arity, get_built_in_label
from ..primitives.operation import Operation
from ..primitives.table import PUBLIC_BUILT_INS
from .infix import UNQUOTED_NAME_PATTERN, to_infix
from .parsing import find_names, parse_tokens, resolve_function_name

_LEFT_SIDE = re.compile(rf"\s*(?P<name>{UNQUOTED_NAME_PATTERN}|`[^`]*`)\s*(?P<arguments>\([^()]*\)\s*)?=")
_EXPONENT_DENOMINATOR = 12
"""An exponent that is an integer multiple of 1/12, such as 2, 1/2 or 4/3, is structural and is not fitted."""


class Form(NamedTuple):
    """A tree in which the named constants are additional inputs, after ``inputs``. Its floats are fixed."""

    tokens: Tokens
    inputs: tuple[str, ...]
    constants: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, inputs: Sequence[str], functions: Mapping[str, Operation] = PUBLIC_BUILT_INS) -> Form:
        """Parse a formula. Names that are not in ``inputs`` become constants, in order of first occurrence."""
        text = strip_left_side(text, inputs)
        constants = tuple(name for name in find_names(text, inputs) if name not in inputs)
        leaves = {name: Input(column) for column, name in enumerate([*inputs, *constants])}
        return cls(parse_tokens(text, functions, leaves), tuple(inputs), constants)

    @classmethod
    def from_tokens(
        cls, tokens: Tokens, inputs: Sequence[str], occurrences: Mapping[int, int], constants: Sequence[str]
    ) -> Form:  # fmt: skip
        """Replace the token at each index in ``occurrences`` with its named constant."""
        form_tokens = tuple(
            Input(len(inputs) + occurrences[index]) if index in occurrences else token
            for index, token in enumerate(tokens)
        )
        return cls(form_tokens, tuple(inputs), tuple(constants))

    @property
    def occurrences(self) -> dict[int, int]:
        """A map from the index of each named constant in `tokens` to its index in `constants`."""
        input_count = len(self.inputs)
        return {
            index: token.column - input_count
            for index, token in enumerate(self.tokens)
            if isinstance(token, Input) and token.column >= input_count
        }

    def substitute_constants(self, values: np.ndarray) -> Tokens:
        """Return `tokens` with ``values`` substituted for the named constants."""
        tokens = list(self.tokens)
        for node_index, constant_index in self.occurrences.items():
            tokens[node_index] = float(values[constant_index])
        return tuple(tokens)

    def __str__(self) -> str:
        return to_infix(self.tokens, self.inputs + self.constants)


def strip_left_side(text: str, inputs: Sequence[str]) -> str:
    """Blank out a leading ``y =`` or ``y(t) =``. A leading ``log(y) =`` is kept, so that the parser rejects it."""
    left_side = _LEFT_SIDE.match(text) if isinstance(text, str) else None
    if left_side is None or not set(find_names(left_side["arguments"] or "")) <= set(inputs):
        return text
    if left_side["arguments"] and resolve_function_name(left_side["name"], PUBLIC_BUILT_INS):
        return text
    return " " * left_side.end() + text[left_side.end() :]  # Padding preserves the positions in parse errors.


def mask_constants(tokens: Tokens) -> tuple[Token | None, ...]:
    """Return ``tokens`` with each constant replaced by None."""
    return tuple(None if isinstance(token, float) else token for token in tokens)


def find_fitted_indices(tokens: Tokens) -> list[int]:
    """Return the indices of the fitted constants of an evolved formula, which excludes structural numbers."""
    indices = []
    parent_indices = [-1]
    for index, token in enumerate(tokens):
        parent_index = parent_indices.pop()
        if not isinstance(token, float):
            parent_indices += [index] * get_arity(token)
        elif parent_index < 0 or not _is_structural(tokens, parent_index, index, token):
            indices.append(index)
    return indices


def _is_structural(tokens: Tokens, parent_index: int, index: int, value: float) -> bool:
    name = get_built_in_label(tokens[parent_index])
    is_first_argument = index == parent_index + 1
    is_clamp_bound = name in ("max", "min") and is_first_argument
    is_knot = name == "sub" and tokens[parent_index - 2 : parent_index] == (PUBLIC_BUILT_INS["max"], 0.0)
    is_exponent = name in ("pow", "ppow") and not is_first_argument and (_EXPONENT_DENOMINATOR * value).is_integer()
    return is_clamp_bound or is_knot or is_exponent or abs(value) == 1


def generate_constant_names(count: int, inputs: Sequence[str]) -> tuple[str, ...]:
    """Return the names c0, c1, ..., with a longer prefix if an input has a name of that pattern."""
    prefix = "c"
    while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in inputs):
        prefix += "c"
    return tuple(f"{prefix}{index}" for index in range(count))
