"""Removes the parts of a sum of power products that simple constants have made redundant."""

import numpy as np

from ....formulas.simplification.normal_form import HALF_PI
from ....primitives.table import BUILT_INS
from .products import PERIODIC_FUNCTIONS, Factor, Product, Sum, parenthesize_sum, scale_terms


def simplify_sum(terms: Sum) -> Sum:
    """Drop zero terms and zero exponents, collect like terms, and expand each power of a single product."""
    collected: list[Product] = []
    for product in map(_simplify_product, terms):
        for term in _distribute_coefficient(product):
            for index, other in enumerate(collected):
                if (other.exponents, other.factors) == (term.exponents, term.factors):
                    collected[index] = other._replace(coefficient=other.coefficient + term.coefficient)
                    break
            else:
                collected.append(term)
    return tuple(term for term in collected if term.coefficient)


def _distribute_coefficient(term: Product) -> Sum:
    """Expand ``term`` if it is a number times a sum. Otherwise return it as a sum of one term."""
    if not term.exponents and len(term.factors) == 1:
        function, argument, power, _ = term.factors[0]
        if not function and power == 1 and not isinstance(argument, int):
            return scale_terms(argument, term.coefficient)
    return (term,)


def _simplify_product(term: Product) -> Product:
    coefficient = term.coefficient
    exponents = dict(term.exponents)
    factors: list[Factor] = []
    for product in (_simplify_factor(factor) for factor in term.factors if factor.power):
        coefficient *= product.coefficient
        for column, exponent in product.exponents.items():
            exponents[column] = exponents.get(column, 0.0) + exponent
        for factor in product.factors:
            same_base = next((other for other in factors if other[:2] == factor[:2]), None)
            if same_base:
                factors.remove(same_base)
                factor = factor._replace(power=factor.power + same_base.power)
            if factor.power:
                factors.append(factor)
    exponents = {column: a for column, a in exponents.items() if a}
    return Product(float(coefficient), exponents, tuple(factors), term.is_frozen)


def _simplify_factor(factor: Factor) -> Product:
    """Return ``factor`` as a product, with constants and input powers factored out where possible."""
    function, argument, power, has_free_power = factor
    if isinstance(argument, int):
        return Product(1.0, {}, (factor,))
    argument = simplify_sum(argument)
    varying = tuple(term for term in argument if not term.is_constant)
    shift = np.float64(sum(term.coefficient for term in argument if term.is_constant))
    if not varying:
        return Product((BUILT_INS[function].function(shift) if function else shift) ** power, {})
    if function == "exp":
        return Product(np.exp(shift * power), {}, (Factor("exp", scale_terms(varying, power)),))
    if function in PERIODIC_FUNCTIONS and shift % HALF_PI == 0:
        quadrant = (round(shift / HALF_PI) + PERIODIC_FUNCTIONS.index(function)) % 4
        if quadrant < 2 or power % 1 == 0:
            unshifted = Factor(PERIODIC_FUNCTIONS[quadrant % 2], varying, power, has_free_power and quadrant < 2)
            return Product(1.0 if quadrant < 2 else (-1.0) ** power, {}, (unshifted,))
    if function:
        return Product(1.0, {}, (Factor(function, argument, power, has_free_power),))
    coefficient, exponents, factors, _ = argument[0]
    if len(argument) > 1 or (
        power % 1 and not all(inner.has_free_power or inner.function == "exp" for inner in factors)
    ):
        return Product(1.0, {}, (parenthesize_sum(argument, power, has_free_power),))
    factors = tuple(inner._replace(power=inner.power * power) for inner in factors)
    return Product(np.float64(coefficient) ** power, {column: a * power for column, a in exponents.items()}, factors)
