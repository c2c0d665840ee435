"""SRBench's criterion: after rounding to three decimals, a formula matches up to a constant offset or factor."""

import numpy as np
import sympy

from ...formulas.model import Model
from .algebra import simplify_with_call_limit
from .problem import Problem

DECIMALS = 3
MAX_RELATIVE_VARIATION = 1e-6
"""Only a difference or ratio that varies by less than this is simplified, as sympy is slow on non-constant ones."""


def is_srbench_solution(formula: str, problem: Problem) -> bool:
    """Return whether sympy reduces the difference or ratio of the rounded formula and ground truth to a constant."""
    ground_truth = problem.ground_truth.sympy()
    candidate = _round_constants(Model.from_text(formula, problem.ground_truth.names).sympy())
    reference = _round_constants(ground_truth)
    # Rounding sets small physical constants to zero. A match with a ground truth that lost an input is meaningless.
    if (
        reference.free_symbols != ground_truth.free_symbols
        or candidate.has(sympy.zoo, sympy.nan)
        or not candidate.free_symbols
    ):
        return False
    with np.errstate(all="ignore"):
        values, targets = sympy.lambdify(problem.ground_truth.symbols, [candidate, reference])(*problem.points.T)
        ratios = values / targets
        variations = {
            candidate - reference: np.nanstd(values - targets) / np.nanstd(targets),
            candidate / reference: np.nanstd(ratios) / np.abs(np.nanmean(ratios)),
        }
    return any(
        variation < MAX_RELATIVE_VARIATION and _is_constant(expression) for expression, variation in variations.items()
    )


def _round_constants(expression: sympy.Expr) -> sympy.Expr:
    """Round each number to `DECIMALS` decimals, as an exact fraction so that x**0.5 cancels sqrt(x)."""
    return expression.xreplace(
        {
            number: sympy.Rational(str(round(float(number), DECIMALS)))
            for number in expression.atoms(sympy.Float, sympy.Rational, sympy.NumberSymbol)
        }
    )


def _is_constant(expression: sympy.Expr) -> bool:
    return not expression.free_symbols or not simplify_with_call_limit(expression).free_symbols
