"""The recovery criterion: a formula is about as small as the ground truth, and equals it after a refit."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import sympy
from scipy.optimize import least_squares

from ...formulas.model import Model
from ...machine.derivatives import compute_tree_jacobian
from ...machine.programs import Programs
from ...machine.tokens import Input, Token, Tokens, apply_primitive
from ..metrics import count_sympy_nodes, rmse
from .problem import Problem

EXACT_TOLERANCE = 1e-7
"""The largest RMSE of an exact formula, as a fraction of the ground truth's standard deviation."""
REDUNDANCY_TOLERANCE = 1e-5
"""A leaf is redundant if the normalized error without it is at most this.

It exceeds `EXACT_TOLERANCE` because a refit does not remove a term's effect completely.
"""
MAX_UNEXPLAINED_VARIANCE = 2.0**-23
SIZE_FACTOR = 1.5
EXTRA_NODE_COUNT = 6
MAX_REFIT_EVALUATIONS = 100
MIN_TARGET = 1e-100
"""Logarithms are compared only where the ground truth exceeds this, as a correct formula may underflow below it."""


class Verdict(NamedTuple):
    """The result of `judge`. Sizes are in sympy nodes.

    `is_exact` without `is_found` means that the formula equals the ground truth but is too large or has a
    redundant leaf.
    """

    is_found: bool
    is_exact: bool
    size: int
    size_limit: int


def judge(formula: str, problem: Problem) -> Verdict:
    """Check whether `formula`, a `Model.infix` text in the problem's input names, recovers the ground truth.

    On measured data, the formula must also have no redundant leaf: one that has no effect after the refit.
    """
    model = Model.from_text(formula, problem.ground_truth.names)
    tokens = model.tokens
    true_tokens = problem.ground_truth.tokens
    X = problem.points
    if problem.spans_decades:
        X = X[_evaluate_tokens(true_tokens, X) > MIN_TARGET]
        tokens = apply_primitive("log", tokens)
        true_tokens = apply_primitive("log", true_tokens)
    y = _evaluate_tokens(true_tokens, X)
    with np.errstate(all="ignore"):
        for method in ("lm", "trf"):  # Each stalls on some ill-conditioned problems that the other solves.
            tokens = _refit_constants(tokens, X, y, method)
        is_exact = _compute_normalized_error(tokens, X, y) <= EXACT_TOLERANCE
        has_redundancy = is_exact and problem.is_measured and _has_redundant_leaf(tokens, X, y)
    size = count_sympy_nodes(model.sympy())
    limit = _compute_size_limit(problem.ground_truth.sympy())
    return Verdict(is_exact and size <= limit and not has_redundancy, is_exact, size, limit)


def contains_ground_truth(formulas: Iterable[str], problem: Problem) -> bool:
    """Return whether any of `formulas` recovers the ground truth. Those above the size limit are not refitted."""
    limit = _compute_size_limit(problem.ground_truth.sympy())
    candidates = (
        text
        for text in formulas
        if count_sympy_nodes(Model.from_text(text, problem.ground_truth.names).sympy()) <= limit
    )
    return any(judge(text, problem).is_found for text in candidates)


def passes_numeric_test(model: Model, test_problem: Problem) -> bool:
    """Apply srbf's test: at most `MAX_UNEXPLAINED_VARIANCE` of the variance is unexplained on new, noise-free rows."""
    with np.errstate(all="ignore"):
        return (
            _compute_normalized_error(model.tokens, test_problem.points, test_problem.y) ** 2
            <= MAX_UNEXPLAINED_VARIANCE
        )


def _compute_size_limit(ground_truth: sympy.Expr) -> int:
    size = count_sympy_nodes(ground_truth)
    return max(int(SIZE_FACTOR * size), size + EXTRA_NODE_COUNT)


def _evaluate_tokens(tokens: Tokens, X: np.ndarray) -> np.ndarray:
    return Programs.from_tokens([tokens]).predict(X)[0]


def _compute_normalized_error(tokens: Tokens, X: np.ndarray, y: np.ndarray) -> float:
    return rmse(_evaluate_tokens(tokens, X), y) / float(y.std() or abs(y[0]) or 1.0)


def _replace_tokens(tokens: Tokens, changes: dict[int, Token]) -> Tokens:
    return tuple(changes.get(index, token) for index, token in enumerate(tokens))


def _refit_constants(tokens: Tokens, X: np.ndarray, y: np.ndarray, method: str) -> Tokens:
    """Return `tokens` with least-squares constants, fitted by SciPy to be independent of the solver under test."""
    constants = {index: token for index, token in enumerate(tokens) if isinstance(token, float)}
    # Fix a constant if both perturbations give a non-finite error, as for the integer exponent of a negative base.
    is_free = [
        any(
            _compute_normalized_error(_replace_tokens(tokens, {index: value * factor}), X, y) < np.inf
            for factor in (1 - 1e-9, 1 + 1e-9)
        )
        for index, value in constants.items()
    ]
    if not any(is_free) or not EXACT_TOLERANCE < _compute_normalized_error(tokens, X, y) < np.inf:
        return tokens
    free_indices = np.array(list(constants))[is_free]
    initial_values = np.array(list(constants.values()))[is_free]
    scales = np.where(initial_values == 0, 1, np.abs(initial_values))
    std = y.std()

    def build_tokens(scaled: np.ndarray) -> Tokens:
        return _replace_tokens(tokens, dict(zip(free_indices.tolist(), (scaled * scales).tolist())))

    def compute_jacobian(scaled: np.ndarray) -> np.ndarray:
        derivatives = compute_tree_jacobian(Programs.from_tokens([build_tokens(scaled)], keep_intermediates=True), X)[
            :, is_free
        ]
        return np.nan_to_num(derivatives * scales / std, posinf=0, neginf=0)

    def compute_residuals(scaled: np.ndarray) -> np.ndarray:
        return (_evaluate_tokens(build_tokens(scaled), X) - y) / std

    options = {"x_scale": "jac", "ftol": 1e-6, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": MAX_REFIT_EVALUATIONS}
    return build_tokens(
        least_squares(compute_residuals, initial_values / scales, compute_jacobian, method=method, **options).x
    )


def _has_redundant_leaf(tokens: Tokens, X: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the formula still fits with one constant set to zero, or one input leaf set to its median."""
    medians = np.median(X, axis=0).tolist()
    replacements = {
        index: medians[token.column] if isinstance(token, Input) else 0.0
        for index, token in enumerate(tokens)
        if isinstance(token, Input | float)
    }
    return any(
        _compute_normalized_error(_replace_tokens(tokens, {index: value}), X, y) <= REDUNDANCY_TOLERANCE
        for index, value in replacements.items()
    )
