"""Formulas that are a power product times one or two elementary factors, such as ``(a - b)/log(a/b)``.

The logarithm of such a formula is linear in the logarithms of its inputs and its factors. So all pairs of some thousand
factors can be scored at once, whereas an evolutionary search would have to find both factors together.
"""

from functools import partial, reduce
from itertools import combinations, product

import numpy as np

from ...machine.programs import Programs
from ...machine.tokens import Input, Tokens, apply_primitive
from ..dataset import Dataset
from .inner_expressions import (
    RATE_FIT_ERROR_FRACTION,
    InnerExpressions,
    OuterFunction,
    build_monomial,
    build_monomials_along,
    build_rate_variants,
    parse_outer_function,
)

FUNCTIONS_WITHOUT_RATE = (
    "1 + u", "1 - u", "1 + u**2", "1 - u**2", "log(u)", "log(1 + u)", "log(1 - u)",
    "exp(u)", "exp(u) - 1", "exp(u) + 1", "1 - exp(-u)", "log(1 + exp(u))", "exp(u) + exp(-u)",
    "tanh(u)", "atan(u)", "asin(u)", "sin(u)", "cos(u)", "sin(u/2)",
)  # fmt: skip
FUNCTIONS_WITH_RATE = ("1 + u", "1 + u**2", "1 - u**2", "log(1 + u)", "exp(u)", "exp(u) - 1", "exp(u) + 1")
"""A factor is one of these functions of an inner expression ``u``."""
POWER_PAIRS = np.array([*product((1.0, -1.0, 2.0, -2.0, 0.5, -0.5), (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5))])
"""The powers of the first and the second factor."""
MAX_INNER_INPUTS = 3
"""Inner expressions use at most this many inputs: those in which the formula deviates most from a power law."""
MIN_RELATIVE_DEVIATION = 0.1
"""Ignore an input whose deviation from a power law is below this fraction of the largest deviation."""
MAX_UNEXPLAINED_FRACTION = 0.1
"""Two factors give deviations of rank 2. Skip the search if more of the squared deviation is in other directions."""
TOP_FACTOR_COUNT = 64
"""This many of the best single factors, which may have a rate, are paired with every other factor."""
MAX_PAIR_COUNT = 400
"""The number of pairs that each screening pass keeps."""
MAX_FORMULA_COUNT = 24
NODE_PENALTY = 1.0
"""In noise variances, like `RATE_PENALTY`."""
RATE_PENALTY = 4.0
_STEP_SIZE = 1e-6
_COLLINEARITY_TOLERANCE = 1e-9


@np.errstate(all="ignore")
def propose_factorizations(formula: Tokens, data: Dataset, columns: list[int]) -> list[Tokens]:
    """Return products in ``columns`` that approximate the fitted ``formula``. Their constants still need fitting."""
    program = Programs.from_tokens([formula])
    sqrt_weights = np.ones(len(data)) if data.weights is None else np.sqrt(data.weights)
    predictions = program.predict(data.X)[0]
    sqrt_weights /= np.sqrt(np.mean(np.square(sqrt_weights * (data.y - predictions))))
    # To first order, these weights convert residuals of the logarithm to the target's, in noise standard deviations.
    log_weights = sqrt_weights * predictions
    log_predictions = np.log(abs(predictions), where=predictions != 0, out=0 * predictions)
    target = log_weights * log_predictions + sqrt_weights * (data.y - predictions)
    if not np.isfinite(target).all():
        return []
    inner_trees = _propose_inner_trees(program, data.X, columns, predictions, sqrt_weights)
    if not inner_trees:
        return []
    columns = [column for column in columns if data.X[:, column].all()]
    design = np.column_stack([np.ones(len(data)), np.log(abs(data.X[:, columns]))]) * log_weights[:, None]
    factors = _FactorLibrary(InnerExpressions(inner_trees, data.X), log_weights, design)

    formulas = []
    for pair, powers, exponents in zip(*factors.find_best_products(target)):
        raised_factors = (
            apply_primitive("pow", factors.build_factor(index), (float(power),))
            for index, power in zip(pair, powers)
            if power
        )
        tree = reduce(partial(apply_primitive, "mul"), raised_factors, build_monomial(columns, exponents))
        values = Programs.from_tokens([tree]).predict(data.X)[0] * sqrt_weights
        formulas.append(apply_primitive("mul", (float(values @ (sqrt_weights * data.y) / (values @ values)),), tree))
    return formulas


def _propose_inner_trees(
    program: Programs, X: np.ndarray, columns: list[int], predictions: np.ndarray, sqrt_weights: np.ndarray
) -> list[Tokens]:
    """Return monomials along which the log-log slope of ``program`` changes, and their reciprocals."""
    perturbed_inputs = (X * (1 + _STEP_SIZE * (np.arange(X.shape[1]) == column)) for column in columns)
    slopes = np.array([program.predict(rows)[0] - predictions for rows in perturbed_inputs]) * sqrt_weights
    values = predictions * sqrt_weights
    deviations = slopes - np.outer(slopes @ values / (values @ values), values)
    if not (np.isfinite(deviations).all() and deviations.any()):
        return []
    directions, singular_values, _ = np.linalg.svd(deviations, full_matrices=False)
    if np.square(singular_values[2:]).sum() > MAX_UNEXPLAINED_FRACTION * np.square(singular_values).sum():
        return []
    norms = np.linalg.norm(deviations, axis=1)
    top_indices = np.argsort(-norms)[:MAX_INNER_INPUTS]
    inputs = [(Input(columns[i]),) for i in top_indices if norms[i] > MIN_RELATIVE_DEVIATION * norms.max()]
    pairs = [apply_primitive(name, *pair) for pair in combinations(inputs, 2) for name in ("mul", "div")]
    trees = [*inputs, *pairs, *build_monomials_along(columns, directions[:, 0])]
    return [*trees, *(apply_primitive("inv", tree) for tree in trees)]


class _FactorLibrary:
    """Each function of each inner expression, as the residuals of its weighted logarithm regressed on ``design``."""

    def __init__(self, inner_expressions: InnerExpressions, log_weights: np.ndarray, design: np.ndarray) -> None:
        self.inner_expressions = inner_expressions
        self.design = design
        self.pseudoinverse = np.linalg.pinv(design)
        self.functions: list[OuterFunction] = [
            *map(parse_outer_function, FUNCTIONS_WITHOUT_RATE),
            *(function for text in FUNCTIONS_WITH_RATE for function in build_rate_variants(text)),
        ]
        logarithms = (
            np.log(abs(inner_expressions.evaluate_functions(self.functions))).reshape(-1, len(log_weights))
            * log_weights
        )
        self.finite_indices = np.flatnonzero(np.isfinite(logarithms).all(axis=1))
        self.exponents = logarithms[self.finite_indices] @ self.pseudoinverse.T
        self.residuals = logarithms[self.finite_indices] - self.exponents @ design.T
        function_indices, inner_indices = np.divmod(self.finite_indices, len(inner_expressions.trees))
        self.has_rate = function_indices >= len(FUNCTIONS_WITHOUT_RATE)
        sizes = np.take(list(map(len, self.functions)), function_indices) + inner_expressions.sizes[inner_indices]
        self.penalties = NODE_PENALTY * sizes + RATE_PENALTY * self.has_rate

    def build_factor(self, index: int) -> Tokens:
        function_index, inner_index = divmod(self.finite_indices[index], len(self.inner_expressions.trees))
        return self.inner_expressions.compose_tree(self.functions[function_index], inner_index)

    def find_best_products(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each of the best products, two factor indices, their powers, and the exponents of the inputs."""
        target_exponents = self.pseudoinverse @ target
        residual = target - self.design @ target_exponents
        pairs = self._screen_pairs(residual)
        vectors = self.residuals[pairs]
        is_used = POWER_PAIRS != 0
        quadratic_terms = np.einsum("ci,pij,cj->pc", POWER_PAIRS, vectors @ vectors.mT, POWER_PAIRS)
        errors = quadratic_terms - 2 * vectors @ residual @ POWER_PAIRS.T
        # Rounding the inputs' exponents to multiples of 1/2 adds to the error. Entry 0 is the intercept.
        exponents = target_exponents - POWER_PAIRS @ self.exponents[pairs]
        rounded_exponents = (2 * exponents[..., 1:]).round() / 2
        intercept_column = self.design[:, 0]
        log_inputs = self.design[:, 1:]
        means = intercept_column @ log_inputs / (intercept_column @ intercept_column)
        centered = log_inputs - np.outer(intercept_column, means)
        rounding_errors = exponents[..., 1:] - rounded_exponents
        errors += np.vecdot(rounding_errors @ (centered.T @ centered), rounding_errors)
        excess_errors = self._compute_excess_errors(errors + residual @ residual, self.has_rate[pairs] @ is_used.T)
        costs = excess_errors + self.penalties[pairs] @ is_used.T
        # Products with equal errors are treated as duplicates.
        order = costs.argsort(axis=None)[: MAX_FORMULA_COUNT * len(POWER_PAIRS)]
        order = order[np.sort(np.unique(errors.ravel()[order].round(3), return_index=True)[1])][:MAX_FORMULA_COUNT]
        pair_indices, power_indices = np.divmod(order, len(POWER_PAIRS))
        return pairs[pair_indices], POWER_PAIRS[power_indices], rounded_exponents[pair_indices, power_indices]

    def _compute_excess_errors(self, errors: np.ndarray, has_rate: np.ndarray) -> np.ndarray:
        """Return the squared errors above the noise level, discounted where a rate is still to be fitted."""
        excess = np.where(np.isnan(errors), np.inf, errors - len(self.design))
        return np.where(has_rate & (excess > 0), RATE_FIT_ERROR_FRACTION * excess, excess)

    def _screen_pairs(self, residual: np.ndarray) -> np.ndarray:
        """Return the best single factors, each paired with itself, and the best pairs under unconstrained powers."""
        unit_vectors = self.residuals / np.linalg.norm(self.residuals, axis=1, keepdims=True)
        projections = unit_vectors @ residual
        total_error = residual @ residual
        single_costs = self._compute_excess_errors(total_error - projections**2, self.has_rate) + self.penalties
        top_indices = np.argsort(single_costs)[:TOP_FACTOR_COUNT]
        without_rate = np.flatnonzero(~self.has_rate)
        pairs = [np.column_stack([top_indices, top_indices])]
        for left, right in (without_rate, without_rate), (top_indices, np.arange(len(unit_vectors))):
            cosines = unit_vectors[left] @ unit_vectors[right].T
            left_projections = projections[left, None]
            errors = (
                total_error
                - left_projections**2
                - (projections[right] - cosines * left_projections) ** 2
                / np.fmax(1 - cosines**2, _COLLINEARITY_TOLERANCE)
            )
            costs = self._compute_excess_errors(errors, self.has_rate[left, None] | self.has_rate[right])
            costs += self.penalties[left, None] + self.penalties[right]
            best = np.argpartition(costs, min(MAX_PAIR_COUNT, costs.size) - 1, axis=None)[:MAX_PAIR_COUNT]
            pairs.append(np.column_stack([left[best // len(right)], right[best % len(right)]]))
        return np.vstack(pairs)
