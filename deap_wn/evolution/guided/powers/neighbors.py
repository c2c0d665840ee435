"""Generates random neighbors of a sum of power products."""

import math

import numpy as np

from ..grammar import WeightedSampler, draw_item
from .factor_generator import FactorGenerator, draw_log_uniform, draw_sign
from .fitting import PowerSumFitter
from .products import (
    ONE,
    Factor,
    Product,
    Site,
    Sum,
    collect_products,
    iter_sites,
    parenthesize_sum,
    replace_item,
    scale_terms,
)

COPY_EXPONENTS_PROBABILITY = 0.55
"""The probability that a new term starts from the exponents of another term of the same sum."""
CONSTANT_TERM_PROBABILITY = 0.3
"""The probability that any other new product starts as a constant."""
RESET_EXPONENTS_PROBABILITY = 0.3
"""The probability of zeroing a term's exponents for the inputs of its new factor, which they may have approximated."""
DIVIDE_BY_ARGUMENT_PROBABILITY = 0.5
"""The probability of ``f(u)/u`` for a near-identity f. It starts near 1, as Planck's law starts near Rayleigh's."""
_NEAR_IDENTITY_FUNCTIONS = ("asin", "asin", "atan", "tanh", "sin", "expm1")
"""Functions that approximate the identity near zero, so that ``f(k*u)/k`` starts near ``u``."""
_REPLACEMENT_FUNCTIONS = ("exp", "expm1", "tanh", "cosh", "sin", "cos", "log", "")


class NeighborGenerator:
    """Each call returns a random neighbor of ``parent``."""

    def __init__(self, parent: Sum, generator: FactorGenerator, fitter: PowerSumFitter) -> None:
        self.rng = generator.rng
        self.generator = generator
        self.fitter = fitter
        self.sites = list(iter_sites(parent))
        generator.parent_factors = [
            factor
            for term in collect_products(parent)
            for factor in term.factors
            if not isinstance(factor.argument, int)
        ]
        self._values_by_site: dict[int, np.ndarray] = {}

    def __call__(self) -> Sum:
        move = _MOVE_SAMPLER(self.rng)
        return move(self, draw_item(self.rng, [self.sites[0], *self.sites]))

    def _evaluate_site(self, site: Site) -> np.ndarray:
        if id(site) not in self._values_by_site:
            self._values_by_site[id(site)] = self.fitter.evaluate_sum(site.terms)
        return self._values_by_site[id(site)]

    def _append_term(self, site: Site, term: Product) -> Sum:
        # A nested term starts small, so that the fit starts near the parent. Outermost weights are solved linearly.
        if site.function is not None:
            magnitudes = abs(self._evaluate_site(site))
            scale = magnitudes.mean() if site.function else magnitudes.min() + magnitudes.mean() / 20
            term = term.scale_by(scale * draw_sign(self.rng) * draw_log_uniform(self.rng, 0.08, 0.6))
        return site.replace_terms((*site.terms, term))

    def add_product(self, site: Site) -> Sum:
        term = self.generator.generate_product(1.0)
        zero_exponents = self.generator.zero_exponents
        if self.rng.random() < COPY_EXPONENTS_PROBABILITY:
            sibling = draw_item(self.rng, site.terms)
            exponents = {
                column: a + sibling.exponents.get(column, 0.0)
                for column, a in (zero_exponents | term.exponents).items()
            }
            term = Product(term.coefficient, exponents, term.factors + draw_item(self.rng, (sibling.factors, ())))
        elif self.rng.random() < CONSTANT_TERM_PROBABILITY:
            term = Product(1.0, zero_exponents)
        return self._append_term(site, term)

    def add_factor(self, site: Site) -> Sum:
        exponents = draw_item(self.rng, site.terms).exponents if self.rng.random() < COPY_EXPONENTS_PROBABILITY else {}
        return self._append_term(
            site, Product(1.0, self.generator.zero_exponents | exponents, (self.generator.generate_factor(),))
        )

    def add_squared_difference(self, site: Site) -> Sum:
        square = parenthesize_sum(self.generator.generate_difference(), 2.0)
        return self._append_term(site, Product(1.0, self.generator.zero_exponents, (square,)))

    def multiply_term(self, site: Site) -> Sum:
        index = self.rng.randrange(len(site.terms))
        factor = self.generator.generate_factor()
        term = site.terms[index]
        if (
            factor.function in _NEAR_IDENTITY_FUNCTIONS
            and not isinstance(factor.argument, int)
            and self.rng.random() < DIVIDE_BY_ARGUMENT_PROBABILITY
        ):
            exponents = {
                column: term.exponents.get(column, 0.0) - factor.power * a
                for column, a in factor.argument[0].exponents.items()
            }
            term = term._replace(exponents=term.exponents | exponents)
        elif self.rng.random() < RESET_EXPONENTS_PROBABILITY and not isinstance(factor.argument, int):
            columns = {column for inner in factor.argument for column, a in inner.exponents.items() if a}
            term = term._replace(exponents=term.exponents | dict.fromkeys(columns & term.exponents.keys(), 0.0))
        return site.replace_terms(replace_item(site.terms, index, term.append_factor(factor)))

    def _factor_out_first_term(self, terms: Sum, has_free_power: bool = False) -> Product:
        """Return ``terms`` as the input powers of the first term times a parenthesized sum."""
        common = self.generator.zero_exponents | terms[0].exponents
        quotients = [
            term._replace(exponents={column: term.exponents.get(column, 0.0) - a for column, a in common.items()})
            for term in terms[1:]
        ]
        return Product(
            1.0, common, (parenthesize_sum((terms[0]._replace(exponents={}), *quotients), 1.0, has_free_power),)
        )

    def multiply_sum(self, site: Site) -> Sum:
        if len(site.terms) == 1:
            return self.multiply_term(site)
        return site.replace_terms(
            (self._factor_out_first_term(site.terms).append_factor(self.generator.generate_factor()),)
        )

    def raise_sum_to_power(self, site: Site) -> Sum:
        values = self._evaluate_site(site)
        if len(site.terms) == 1 or values.min() <= 0 <= values.max():
            return self.multiply_term(site)
        sign = math.copysign(1.0, values[0])
        return site.replace_terms(
            (self._factor_out_first_term(scale_terms(site.terms, sign), has_free_power=True).scale_by(sign),)
        )

    def wrap_in_function(self, site: Site) -> Sum:
        function = draw_item(self.rng, _NEAR_IDENTITY_FUNCTIONS)
        if function not in self.generator.functions:
            return self.multiply_term(site)
        k = self.rng.uniform(0.5, 0.95) / abs(self._evaluate_site(site)).max()
        if function != "asin":
            k *= 2 * draw_sign(self.rng)
        return site.replace_terms(
            (Product(1 / k, self.generator.zero_exponents, (Factor(function, scale_terms(site.terms, k)),)),)
        )

    def drop_term(self, site: Site) -> Sum:
        if len(site.terms) == 1:
            return self.change_factor(site)
        return site.replace_terms(replace_item(site.terms, self.rng.randrange(len(site.terms))))

    def change_factor(self, site: Site) -> Sum:
        """Drop a factor, change its power or its function, or replace it with a new one."""
        term_index = self.rng.randrange(len(site.terms))
        term = site.terms[term_index]
        if not term.factors:
            return self.add_product(site)
        factor_index = self.rng.randrange(len(term.factors))
        factor = term.factors[factor_index]
        replacements = (
            (),
            (factor._replace(power=draw_item(self.rng, (1.0, 2.0, -1.0, -2.0, 3.0))),),
            (self._replace_function(factor),),
            (self.generator.generate_factor(),),
            (self.generator.generate_factor(),),
        )
        factors = replace_item(term.factors, factor_index, *draw_item(self.rng, replacements))
        return site.replace_terms(replace_item(site.terms, term_index, term._replace(factors=factors)))

    def _replace_function(self, factor: Factor) -> Factor:
        function = draw_item(self.rng, _REPLACEMENT_FUNCTIONS)
        if isinstance(factor.argument, int) or (function and function not in self.generator.functions):
            return self.generator.generate_factor()
        varying = tuple(term for term in factor.argument if not term.is_constant) or factor.argument
        argument = scale_terms(varying, draw_item(self.rng, (1.0, -1.0, 0.5, 2.0)))
        if function in ("log", ""):
            argument = (ONE, *argument)
        return Factor(function, argument, draw_sign(self.rng), not function)


_MOVE_SAMPLER = WeightedSampler({
    NeighborGenerator.multiply_term: 33,
    NeighborGenerator.multiply_sum: 10,
    NeighborGenerator.add_product: 20,
    NeighborGenerator.add_factor: 16,
    NeighborGenerator.add_squared_difference: 4,
    NeighborGenerator.raise_sum_to_power: 2,
    NeighborGenerator.wrap_in_function: 4,
    NeighborGenerator.drop_term: 4,
    NeighborGenerator.change_factor: 11,
})  # fmt: skip
