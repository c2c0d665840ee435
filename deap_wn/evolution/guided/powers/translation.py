"""Converts between sums of power products and the trees of a primitive set."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....formulas.simplification.normal_form import HALF_PI
from ....primitives.table import EXPONENTS
from ...weighted_sum_codec import Nodes
from ..grammar import Grammar
from .local_search import PowerProductSearch
from .products import Factor, Product, Sum, parenthesize_sum, replace_item, scale_terms
from .simplification import simplify_sum

_UNARY_ROLES = ("exp", "log", "sin", "cos", "tanh", "asin", "atan")
_DERIVED_FUNCTIONS = {"exp": ("expm1", "cosh"), "sin": ("cos",), "cos": ("sin",)}
"""The other functions that each function can express."""
MAX_EXPANDED_POWER = 8
"""The highest power that is written as repeated multiplication."""


class TranslationError(Exception):
    """The expression has no equivalent in the other representation."""


def get_factor_functions(grammar: Grammar) -> set[str]:
    """Return the names of the functions that factors may use."""
    roles = [role for role in _UNARY_ROLES if role in grammar.primitive_by_role]
    return {name for role in roles for name in (role, *_DERIVED_FUNCTIONS.get(role, ()))}


class Translator:
    """Converts the sums of one ``search``, whose columns correspond to the terminals ``inputs``."""

    def __init__(self, grammar: Grammar, inputs: Sequence[Any], search: PowerProductSearch) -> None:
        self.grammar = grammar
        self.inputs = inputs
        self.search = search
        self.primitives = grammar.primitive_by_role
        self.column_by_name = {node.name: column for column, node in enumerate(inputs)}

    def to_tree(self, terms: Sum) -> Nodes:
        weights, genes = zip(*map(self._build_gene, terms))
        intercept = sum(weight for weight, gene in zip(weights, genes) if not gene)
        gene_weights = [weight for weight, gene in zip(weights, genes) if gene]
        return self.grammar.sum_codec.build_weighted_sum(intercept, gene_weights, [gene for gene in genes if gene])

    def _build_gene(self, term: Product) -> tuple[float, Nodes]:
        """Return ``term`` as a weight and a tree. The tree of a constant is empty."""
        powers = [([self.inputs[column]], a) for column, a in term.exponents.items()]
        log_scale = sum(a * self.search.log_means[column] for column, a in term.exponents.items())
        weight = term.coefficient * np.exp(-log_scale)
        for factor in term.factors:
            scale, base = self._build_base(factor)
            weight *= np.float64(scale) ** factor.power
            powers.append((base, factor.power))
        can_divide = "inv" in self.primitives or "div" in self.primitives
        numerator, denominator = [], []
        for base, a in powers:
            if a < 0 and can_divide and a % 0.5 == 0:
                denominator.append(self._build_power(base, -a))
            else:
                numerator.append(self._build_power(base, a))
        if denominator and "inv" in self.primitives:
            numerator.append([self.primitives["inv"], *self._build_product(denominator)])
        elif denominator:
            dividend = self._build_product(numerator) or [self.grammar.create_constant(1.0)]
            numerator = [[self.primitives["div"], *dividend, *self._build_product(denominator)]]
        if not math.isfinite(weight) or not weight:
            raise TranslationError
        return float(weight), self._build_product(numerator)

    def _build_product(self, factors: list[Nodes]) -> Nodes:
        return [*[self.grammar.mul] * (len(factors) - 1), *(node for factor in factors for node in factor)]

    def _build_power(self, base: Nodes, power: float) -> Nodes:
        if power == 1:
            return base
        for role, exponent in EXPONENTS.items():
            if power == exponent and role in self.primitives:
                return [self.primitives[role], *base]
        if power in (4, 6, 8) and "square" in self.primitives:
            return [self.primitives["square"], *self._build_power(base, power / 2)]
        if "pow" in self.primitives:
            return [self.primitives["pow"], *base, self.grammar.create_constant(power)]
        if power % 0.5 == 0 and 1 < power <= MAX_EXPANDED_POWER:
            return self._build_product([base, self._build_power(base, power - 1)])
        raise TranslationError

    def _build_base(self, factor: Factor) -> tuple[float, Nodes]:
        """Return ``factor`` without its power, as a scale and a tree."""
        function, argument = factor.function, factor.argument
        add = self.grammar.add
        if isinstance(argument, int):
            return 1.0, [self.inputs[argument]]
        if not function:
            # Factor out the weight of one term to save nodes. That saves none on a constant, so prefer another term.
            weight, gene = max(map(self._build_gene, argument), key=lambda pair: (bool(pair[1]), pair[0] > 0))
            if not gene or (weight < 0 and factor.power % 1):
                return 1.0, self.to_tree(argument)
            others = tuple(term for term in argument if self._build_gene(term) != (weight, gene))
            return weight, [add, *self.to_tree(scale_terms(others, 1 / weight)), *gene] if others else gene
        if function == "exp" and len(argument) == 1 and "pow" in self.primitives:
            for index, (name, base, power, _) in enumerate(argument[0].factors):
                if name == "log" and power == 1 and not isinstance(base, int):
                    exponent = argument[0]._replace(factors=replace_item(argument[0].factors, index))
                    return 1.0, [self.primitives["pow"], *self.to_tree(base), *self.to_tree((exponent,))]
        if function in self.primitives:
            return 1.0, [self.primitives[function], *self.to_tree(argument)]
        if function == "expm1":
            return 1.0, [add, self.grammar.create_constant(-1.0), *self._build_base(Factor("exp", argument))[1]]
        if function == "cosh":
            rising, falling = (self._build_base(Factor("exp", scale_terms(argument, sign)))[1] for sign in (1, -1))
            return 0.5, [add, *rising, *falling]
        if function in ("sin", "cos"):
            cofunction, phase = ("cos", -HALF_PI) if function == "sin" else ("sin", HALF_PI)
            return self._build_base(Factor(cofunction, (*argument, Product(phase, {}))))
        raise TranslationError

    def to_sum(self, nodes: Nodes) -> Sum:
        stack: list[Sum] = []
        for node in reversed(nodes):
            stack.append(self._apply_node(node, *(stack.pop() for _ in range(node.arity))))
        return simplify_sum(stack[0])

    def _apply_node(self, node: Any, *arguments: Sum) -> Sum:
        if not all(arguments):
            raise TranslationError  # The terms of an argument cancel.
        if not arguments:
            return (self._convert_leaf(node),)
        role = self.grammar.role_by_name.get(node.name)
        a, b = arguments[0], arguments[-1]
        if role in ("add", "sub"):
            return simplify_sum(a + scale_terms(b, 1.0 if role == "add" else -1.0))
        if role in ("mul", "div"):
            return simplify_sum(
                (Product(1.0, {}, (parenthesize_sum(a), parenthesize_sum(b, 1.0 if role == "mul" else -1.0))),)
            )
        if role == "pow" and len(b) == 1 and b[0].is_constant:
            return self._raise_to_power(a, b[0].coefficient)
        if role == "pow":
            logarithm = Factor("log", self._to_magnitude(a))
            return (Product(1.0, {}, (Factor("exp", tuple(term.append_factor(logarithm) for term in b)),)),)
        if role in EXPONENTS:
            return self._raise_to_power(a, EXPONENTS[role])
        if role in _UNARY_ROLES:
            return (Product(1.0, {}, (Factor(role, self._to_magnitude(a) if role == "log" else a),)),)
        raise TranslationError

    def _convert_leaf(self, node: Any) -> Product:
        column = self.column_by_name.get(node.name)
        if column is not None:
            if column in self.search.positive_columns:
                return Product(float(np.exp(self.search.log_means[column])), {column: 1.0})
            return Product(1.0, {}, (Factor("", column),))
        token = self.grammar.sum_codec.codec.to_token(node)
        if isinstance(token, float):
            return Product(token, {})
        raise TranslationError

    def _to_magnitude(self, terms: Sum) -> Sum:
        """Negate ``terms`` if their sum is negative on every row.

        Protected roots, powers and logarithms take the magnitude, and the guard ensures that the argument has one sign.
        """
        return scale_terms(terms, -1.0) if self.search.full_data_fitter.evaluate_sum(terms).max() < 0 else terms

    def _raise_to_power(self, terms: Sum, power: float) -> Sum:
        is_fractional = power % 1 != 0
        base = self._to_magnitude(terms) if is_fractional else terms
        return simplify_sum((Product(1.0, {}, (parenthesize_sum(base, power, is_fractional),)),))
