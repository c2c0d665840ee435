"""Replacement of a sine or cosine by the parabola at one of its extrema."""

import math
from collections.abc import Iterator

import numpy as np

from ...formulas.simplification.allowed_primitives import get_canonical_name
from ...machine.programs import Programs
from ...machine.tokens import Tokens, apply_primitive, build_weighted_sum, find_subtree_end
from ...primitives.operation import Operation

MAX_HALF_PERIODS = 4
"""Data that span this many half periods are evidence of periodicity, so the sinusoid is kept."""


def propose_parabolas(formula: Tokens, X: np.ndarray) -> Iterator[Tokens]:
    """Yield ``formula`` with one sinusoid replaced by its quadratic approximation, for each extremum within ``X``.

    The constants still need fitting. A search finds ``exp(a*cos(w*x))`` before a Gaussian peak, because it has one
    constant fewer.
    """
    for start, token in enumerate(formula):
        if not isinstance(token, Operation):
            continue
        name = get_canonical_name(token)
        if name not in ("sin", "cos"):
            continue
        end = find_subtree_end(formula, start)
        phase = math.pi / 2 if name == "sin" else 0.0
        angle = formula[start + 1 : end]
        half_periods = (Programs.from_tokens([angle]).predict(X)[0] - phase) / math.pi
        if np.ptp(half_periods) < MAX_HALF_PERIODS:
            for k in range(math.ceil(half_periods.min()), math.floor(half_periods.max()) + 1):
                square = apply_primitive("square", apply_primitive("add", angle, (-phase - k * math.pi,)))
                sign = (-1.0) ** k
                yield (*formula[:start], *build_weighted_sum(sign, [-sign / 2], [square]), *formula[end:])
