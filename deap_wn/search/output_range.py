"""Enforcement of `WNRegressor`'s ``output_range`` outside the box in which the search proves it."""

from collections.abc import Sequence

import numpy as np

from ..machine.intervals import compute_bounds
from ..machine.tokens import Input, Token, Tokens, apply_primitive, fold_tree, get_built_in_label
from ..objectives.constraints import Bound, Constraint
from ..problem.parametric import ParametricFormula

GLOBAL_EXTENT = 1e30
"""Relative to the largest magnitude of an input: the extent of the box that represents all inputs."""


def enforce_output_range(
    formula: ParametricFormula, constraints: Sequence[Constraint], box: np.ndarray
) -> ParametricFormula:
    """Return the formula with a clamp at each `Bound` that it does not satisfy on all inputs.

    The clamps are Python's ``max`` and ``min``, which return the limit where the formula is NaN.
    """
    bound_constraints = [constraint for constraint in constraints if isinstance(constraint, Bound)]
    if not bound_constraints:
        return formula
    tokens = formula.form.tokens
    for bound in reversed(bound_constraints):
        if get_built_in_label(tokens[0]) == bound.clamp and tokens[1] == bound.limit:
            tokens = tokens[2:]
    low, high = _compute_global_bounds(formula.replace_tokens(tokens).tokens, box)
    for bound in bound_constraints:
        extreme = low if bound.sign > 0 else high
        if not bound.sign * (extreme - bound.limit) >= 0:
            tokens = apply_primitive(f"builtins.{bound.clamp}", (bound.limit,), tokens)
    return formula.replace_tokens(tokens)


def _compute_global_bounds(formula: Tokens, box: np.ndarray) -> tuple[float, float]:
    """Return bounds on all inputs, or NaN. Each exponential becomes a new positive input, as it would overflow."""
    extents = (GLOBAL_EXTENT * np.maximum(abs(box).max(axis=0), 1.0)).tolist()
    ranges = [(-extent, extent) for extent in extents]

    def replace_exponential(token: Token, arguments: list[Tokens]) -> Tokens:
        if get_built_in_label(token) != "exp" or np.isnan(compute_bounds(arguments[0], *np.array(ranges).T)[0]):
            return sum(arguments, (token,))
        ranges.append((0.0, GLOBAL_EXTENT**3))
        return (Input(len(ranges) - 1),)

    formula = fold_tree(formula, replace_exponential)
    return compute_bounds(formula, *np.array(ranges).T)
