"""Substitution of one subtree of a formula by an elementary function of a simpler inner expression.

Under noise, a search converges to any formula that approximates the ground truth: ``(1 + u/50)**50`` for ``exp(u)``, or
a ratio of powers for ``log(1 + u)``. No small mutation improves it, but the subtree's values identify the function.
"""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...formulas.simplification.allowed_primitives import get_canonical_name
from ...machine.programs import Programs
from ...machine.tokens import (
    Input,
    Token,
    Tokens,
    apply_primitive,
    build_weighted_sum,
    find_subtree_end,
    fold_tree,
    get_used_columns,
)
from ...primitives.operation import Operation
from ..dataset import Dataset
from .inner_expressions import (
    RATE_FIT_ERROR_FRACTION,
    InnerExpressions,
    OuterFunction,
    build_monomials_along,
    build_rate_variants,
    parse_outer_function,
)

MAX_INNER_SIZE = 20
SAMPLE_ROW_COUNT = 96
MAX_PROPOSAL_COUNT = 32
FAMILIES_WITHOUT_RATE = (
    ("u",), ("log(u)", "sqrt(u)", "asin(u)"), ("exp(u)", "exp(-u)"), ("tanh(u)",), ("log(1 + u)", "log(1 - u)"),
    ("1/(1 + u)", "1/(1 - u)"), ("sqrt(1 + u)", "sqrt(1 - u)"), ("(1 + u)**-0.5", "(1 - u)**-0.5"),
)  # fmt: skip
FUNCTIONS_WITH_RATE = ("exp(u)", "tanh(u)", "log(1 + u)", "1/(1 + u)", "sqrt(1 + u)", "(1 + u)**-0.5")
"""Each of these, over all rates, is also a family of outer functions. A subtree gets one proposal per family."""
NEGLIGIBLE_CHANGE = 0.05
"""A squared change in the predictions below this fraction of the formula's squared error is negligible."""
NODE_PENALTY = 0.2
"""The cost of one node, in units of the logarithm of the squared change."""
_STEP_SIZE = 1e-6


class _Proposal(NamedTuple):
    cost: float
    subtree_index: int
    inner_index: int
    function: OuterFunction


@np.errstate(all="ignore")
def propose_substitutions(formula: Tokens, data: Dataset) -> list[Tokens]:
    """Return the variants of the fitted ``formula`` that save the most nodes for the least change in the predictions.

    Their constants still need fitting.
    """
    squared_error = np.average(
        np.square(Programs.from_tokens([formula]).predict(data.X)[0] - data.y), weights=data.weights
    )
    sample = data.sample(SAMPLE_ROW_COUNT)
    X = sample.X
    weights = 1 / len(sample) if sample.weights is None else sample.weights / sample.weights.sum()
    formula = _group_operands(formula)
    spans = [(start, find_subtree_end(formula, start)) for start in range(len(formula))]
    spans = [(start, end) for start, end in spans if get_used_columns(formula[start:end])]
    subtrees = [formula[start:end] for start, end in spans]

    def replace_subtree(index: int, replacement: Tokens) -> Tokens:
        start, end = spans[index]
        return (*formula[:start], *replacement, *formula[end:])

    if not subtrees:
        return []
    values = Programs.from_tokens(subtrees).predict(X)
    if not np.isfinite(values).all():
        return []
    scales = abs(values).max(axis=1).tolist()
    perturbed = [
        replace_subtree(i, apply_primitive("add", (_STEP_SIZE * scale,), subtrees[i])) for i, scale in enumerate(scales)
    ]
    # The relative error that a change in each subtree adds on each row. Subtree 0 is the complete formula.
    derivatives = np.nan_to_num((Programs.from_tokens(perturbed).predict(X) - values[0]) / _STEP_SIZE)
    sensitivities = weights * derivatives**2 / squared_error
    values /= np.c_[scales]

    inner_expressions = InnerExpressions(_propose_inner_trees(subtrees, values, X), X)
    node_savings = np.subtract.outer(list(map(len, subtrees)), inner_expressions.sizes)
    proposals: list[_Proposal] = []
    for texts in FAMILIES_WITHOUT_RATE:
        family = list(map(parse_outer_function, texts))
        proposals += _generate_proposals(family, inner_expressions, values, sensitivities, node_savings)
    for text in FUNCTIONS_WITH_RATE:
        family = build_rate_variants(text)
        discounted = RATE_FIT_ERROR_FRACTION * sensitivities
        proposals += _generate_proposals(family, inner_expressions, values, discounted, node_savings)
    proposals.sort(key=lambda proposal: proposal.cost)

    formulas = []
    for _, index, inner_index, function in proposals[:MAX_PROPOSAL_COUNT]:
        tree = inner_expressions.compose_tree(function, inner_index)
        sqrt_weights = np.sqrt(sensitivities[index])
        design = np.column_stack([Programs.from_tokens([tree]).predict(X)[0], np.ones(len(X))]) * sqrt_weights[:, None]
        for matrix in design, design * [1, 0]:  # With and without an intercept.
            slope, intercept = scales[index] * np.linalg.lstsq(matrix, values[index] * sqrt_weights)[0]
            formulas.append(replace_subtree(index, build_weighted_sum(intercept, [slope], [tree])))
    return formulas


def _group_operands(formula: Tokens) -> Tokens:
    """Return an equivalent formula in which the terms or factors that use the same inputs form one subtree."""

    def visit_node(token: Token, arguments: list[tuple[str, list[Tokens]]]) -> tuple[str, list[Tokens]]:
        name = get_canonical_name(token) if isinstance(token, Operation) else ""
        if name == "div":
            name = "mul"
            arguments = [arguments[0], ("", [apply_primitive("inv", join_operands(*arguments[1]))])]
        if name not in ("add", "mul"):
            return "", [sum((join_operands(*argument) for argument in arguments), (token,))]
        operands = []
        for child_name, child_operands in arguments:
            operands += child_operands if child_name == name else [join_operands(child_name, child_operands)]
        return name, operands

    def join_operands(name: str, operands: list[Tokens]) -> Tokens:
        join = partial(reduce, partial(apply_primitive, name))
        # Constants sort last, so they become the outermost operands.
        groups = groupby(sorted(operands, key=get_used_columns, reverse=True), get_used_columns)
        return join(join(group) for _, group in groups)

    return join_operands(*fold_tree(formula, visit_node))


def _propose_inner_trees(subtrees: list[Tokens], values: np.ndarray, X: np.ndarray) -> list[Tokens]:
    """Return the small ``subtrees`` and combinations of their inputs, with their squares and all reciprocals."""
    trees = list(subtrees)
    for subtree, subtree_values in zip(subtrees, values):
        trees += _combine_inputs(get_used_columns(subtree), subtree_values, X)
    trees = [tree for tree in trees if len(tree) <= MAX_INNER_SIZE]
    squares = [apply_primitive("square", tree) for tree in trees]
    return [*trees, *squares, *(apply_primitive("inv", tree) for tree in trees + squares)]


def _combine_inputs(columns: list[int], values: np.ndarray, X: np.ndarray) -> Iterator[Tokens]:
    """Yield the difference of two ``columns``, and monomials whose ranks approximate those of ``values``."""
    if len(columns) == 2:
        yield apply_primitive("sub", *((Input(column),) for column in columns))
    if len(columns) > 1 and (X[:, columns] > 0).all():
        logarithms = np.log(X[:, columns])
        ranks = values.argsort().argsort()
        yield from build_monomials_along(columns, np.linalg.lstsq(logarithms - logarithms.mean(axis=0), ranks)[0])


def _generate_proposals(
    family: list[OuterFunction],
    inner_expressions: InnerExpressions,
    values: np.ndarray,
    weights: np.ndarray,
    node_savings: np.ndarray,
) -> Iterator[_Proposal]:
    """Yield, for each subtree, the best combination of a function in ``family`` and an inner expression."""
    features = inner_expressions.evaluate_functions(family).reshape(-1, values.shape[1])
    changes = _compute_regression_errors(values, features, weights).reshape(len(values), len(family), -1)
    node_savings = node_savings - len(family[0]) + 1
    log_changes = np.log(changes.min(axis=1) + NEGLIGIBLE_CHANGE)
    costs = np.where(node_savings <= 0, np.inf, log_changes - NODE_PENALTY * node_savings)
    for subtree_index, inner_index in enumerate(costs.argmin(axis=1).tolist()):
        cost = costs[subtree_index, inner_index]
        if cost < np.inf:
            yield _Proposal(cost, subtree_index, inner_index, family[changes[subtree_index, :, inner_index].argmin()])


def _compute_regression_errors(targets: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the squared error of the linear regression of each target on each feature, or inf if it is undefined.

    ``weights`` has one row per target.
    """
    weight_sums = weights.sum(axis=1, keepdims=True)
    targets = targets - (weights * targets).sum(axis=1, keepdims=True) / weight_sums
    features = (features - features[:, :1]).T
    variations = weights @ features**2 - (weights @ features) ** 2 / weight_sums
    errors = (weights * targets**2).sum(axis=1, keepdims=True) - ((weights * targets) @ features) ** 2 / variations
    return np.where((variations > 0) & np.isfinite(errors), abs(errors), np.inf)
