"""`InnerExpressions`: small trees ``u``, and batch evaluation of elementary outer functions ``f(u)``."""

from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from ...formulas.model import Model
from ...machine.programs import Programs
from ...machine.tokens import Input, Tokens, apply_primitive, substitute_inputs

RATES = (*np.geomspace(0.15, 300, 12), *-np.geomspace(0.15, 300, 12), -0.45, -0.75, -0.9, -0.97)
"""Multipliers of an inner expression whose largest magnitude is 1. The last four approach the pole of ``1/(1 + u)``."""
RATE_FIT_ERROR_FRACTION = 0.05
"""The assumed fraction of the excess error that remains when a rate is fitted instead of taken from `RATES`."""

OuterFunction = Tokens
"""A function of an inner expression, which is input 0. Input 1 is that expression divided by its largest magnitude."""


@cache
def parse_outer_function(text: str) -> OuterFunction:
    """Parse ``text``, a formula in ``u``."""
    return Model.from_text(text, ["u"]).tokens


@cache
def build_rate_variants(text: str) -> list[OuterFunction]:
    """Return the formula ``text`` for each of the `RATES`, with ``u`` as the rate times the scaled inner expression."""
    return [
        substitute_inputs(parse_outer_function(text), [apply_primitive("mul", (float(rate),), (Input(1),))])
        for rate in RATES
    ]


def build_monomial(columns: Sequence[int], exponents: np.ndarray) -> Tokens:
    powers = [(Input(column), a) for column, a in zip(columns, exponents.tolist()) if a]
    factors = [(x,) if a == 1 else apply_primitive("pow", (x,), (float(a),)) for x, a in powers]
    return reduce(partial(apply_primitive, "mul"), factors) if factors else (1.0,)


def build_monomials_along(columns: Sequence[int], direction: np.ndarray) -> list[Tokens]:
    """Return the monomials whose exponents are ``direction``, scaled to a maximum of 1 or 2 and rounded to integers."""
    largest = max(direction, key=abs)
    if abs(largest) > 0:
        return [build_monomial(columns, (max_exponent * direction / largest).round()) for max_exponent in (1, 2)]
    return []


class InnerExpressions:
    """The distinct ``trees``, evaluated on ``X`` as arguments for outer functions."""

    def __init__(self, trees: Sequence[Tokens], X: np.ndarray) -> None:
        self.trees = list(dict.fromkeys(trees))
        self.sizes = np.array(list(map(len, self.trees)))
        values = Programs.from_tokens(self.trees).predict(X)
        self._scales = 1 / abs(values).max(axis=1)
        self._inputs = np.column_stack([values.ravel(), (values * self._scales[:, None]).ravel()])

    def evaluate_functions(self, functions: Sequence[OuterFunction]) -> np.ndarray:
        """Return the values of each function of each tree, with shape (functions, trees, rows)."""
        return Programs.from_tokens(functions).predict(self._inputs).reshape(len(functions), len(self.trees), -1)

    def compose_tree(self, function: OuterFunction, index: int) -> Tokens:
        """Return the formula ``function(trees[index])``."""
        return substitute_inputs(
            function, [self.trees[index], apply_primitive("mul", (float(self._scales[index]),), self.trees[index])]
        )
