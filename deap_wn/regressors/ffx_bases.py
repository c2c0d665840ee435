"""FFX's basis functions. Each is finite throughout the training ranges, so none has a pole there."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from ..machine.tokens import Input, Tokens, apply_primitive

FAMILIES = ("powers", "functions", "hinges")
HINGE_POSITIONS = np.linspace(0.2, 0.8, 5)


def create_univariate_bases(X: np.ndarray, families: Collection[str]) -> dict[Tokens, bool]:
    """Map each univariate basis to whether it is a function or hinge. The inputs themselves are always included.

    The absolute value or logarithm of a power would duplicate the power or the input's logarithm, so
    those are omitted. An input with only two distinct values has no basis but itself.
    """
    bases: dict[Tokens, bool] = {}
    for column, values in enumerate(X.T):
        x: Tokens = (Input(column),)
        low, high = float(values.min()), float(values.max())
        if low < high:
            bases[x] = False
        if not np.any((low < values) & (values < high)):
            continue
        if "powers" in families:
            bases |= dict.fromkeys(_generate_powers(x, low, high), False)
        if "functions" in families:
            bases |= dict.fromkeys(_generate_functions(x, low, high), True)
        if "hinges" in families:
            bases |= dict.fromkeys(_generate_hinges(x, low, high), True)
    return bases


def create_product_bases(ranked_bases: Sequence[Tokens], is_function: dict[Tokens, bool], limit: int) -> list[Tokens]:
    """Return the first `limit` products of two bases that are not both functions, in the order of `ranked_bases`."""
    pairs = ((a, b) for count, b in enumerate(ranked_bases, 1) for a in ranked_bases[:count])
    allowed = (apply_primitive("mul", a, b) for a, b in pairs if not (is_function[a] and is_function[b]))
    return list(islice(allowed, limit))


def _generate_powers(x: Tokens, low: float, high: float) -> Iterator[Tokens]:
    if low >= 0:
        yield apply_primitive("psqrt", x)
    if low > 0:
        yield apply_primitive("inv", apply_primitive("psqrt", x))
    if low > 0 or high < 0:
        yield apply_primitive("inv", x)


def _generate_functions(x: Tokens, low: float, high: float) -> Iterator[Tokens]:
    if low < 0 < high:
        yield apply_primitive("abs", x)
    if low > 0 or high < 0:
        yield apply_primitive("log_abs", x)


def _generate_hinges(x: Tokens, low: float, high: float) -> Iterator[Tokens]:
    for threshold in (low + HINGE_POSITIONS * (high - low)).tolist():
        yield apply_primitive("max", (0.0,), apply_primitive("sub", x, (threshold,)))
        yield apply_primitive("max", (0.0,), apply_primitive("sub", (threshold,), x))
