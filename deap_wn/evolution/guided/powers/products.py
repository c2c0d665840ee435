"""Sums of power products, ``c * x1**a1 * ... * f(sum)**p``, as immutable data."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

PERIODIC_FUNCTIONS = ("sin", "cos")
_SIMPLE_EXPONENTS = {0, 0.5, 1, 1.5, 2, 3, 4, 5, 6}

# Contributions to the complexity, in which each product counts 1.
_INPUT_COST = 0.2
_FACTOR_COST = 0.5
_NON_SIMPLE_EXPONENT_COST = 0.5


class Factor(NamedTuple):
    """``function(argument) ** power``, where ``argument`` is a sum or the column index of an input."""

    function: str
    """The name of a built-in, or "" for the identity."""
    argument: Sum | int
    power: float = 1.0
    has_free_power: bool = False
    """Whether ``power`` may be fitted, which requires a positive base."""


class Product(NamedTuple):
    coefficient: float
    exponents: dict[int, float]
    """The exponents of positive inputs, by column. Any other input can only be a factor with a fixed power."""
    factors: tuple[Factor, ...] = ()
    is_frozen: bool = False
    """Whether ``exponents`` and the powers of ``factors`` are excluded from fitting."""

    @property
    def is_constant(self) -> bool:
        return not (self.exponents or self.factors)

    def scale_by(self, scale: float) -> Product:
        return Product(self.coefficient * scale, self.exponents, self.factors, self.is_frozen)

    def append_factor(self, factor: Factor) -> Product:
        return Product(self.coefficient, self.exponents, (*self.factors, factor), self.is_frozen)


Sum = tuple[Product, ...]
ONE = Product(1.0, {}, (), True)


class Site(NamedTuple):
    """The outermost sum, or a sum that is nested in it."""

    terms: Sum
    replace_terms: Callable[[Sum], Sum]
    """Returns the outermost sum with the given terms in place of ``terms``."""
    function: str | None
    """The function of the enclosing factor, or None for the outermost sum."""


def scale_terms(terms: Sum, scale: float) -> Sum:
    return tuple(term.scale_by(scale) for term in terms)


def parenthesize_sum(terms: Sum, power: float = 1.0, has_free_power: bool = False) -> Factor:
    """Return ``(terms)**power``. The first term is frozen, because it is redundant with the enclosing product."""
    return Factor("", (terms[0]._replace(is_frozen=True), *terms[1:]), power, has_free_power)


def replace_item[Item](items: tuple[Item, ...], index: int, *new_items: Item) -> tuple[Item, ...]:
    return (*items[:index], *new_items, *items[index + 1 :])


def iter_sites(terms: Sum, replace_terms: Callable[[Sum], Sum] = tuple, function: str | None = None) -> Iterator[Site]:
    """Yield the site of ``terms``, and then that of every nested sum."""
    yield Site(terms, replace_terms, function)
    for i, term in enumerate(terms):
        for j, factor in enumerate(term.factors):
            if not isinstance(factor.argument, int):

                def replace_argument(argument: Sum, i: int = i, j: int = j) -> Sum:
                    factors = replace_item(terms[i].factors, j, terms[i].factors[j]._replace(argument=argument))
                    return replace_terms(replace_item(terms, i, terms[i]._replace(factors=factors)))

                yield from iter_sites(factor.argument, replace_argument, factor.function)


def collect_products(terms: Sum) -> list[Product]:
    """Return the products at every depth, breadth first."""
    products = list(terms)
    for term in products:
        for factor in term.factors:
            if not isinstance(factor.argument, int):
                products += factor.argument
    return products


def is_simple_exponent(exponent: float) -> bool:
    return abs(exponent) in _SIMPLE_EXPONENTS


def count_non_simple_exponents(terms: Sum) -> int:
    """Return the number of exponents and powers that are not small integers or halves."""
    return sum(
        not is_simple_exponent(exponent)
        for term in collect_products(terms)
        for exponent in (*term.exponents.values(), *(factor.power for factor in term.factors))
    )


def compute_complexity(terms: Sum) -> float:
    costs = (
        1 + _INPUT_COST * len(term.exponents) + _FACTOR_COST * len(term.factors) for term in collect_products(terms)
    )
    return sum(costs) + _NON_SIMPLE_EXPONENT_COST * count_non_simple_exponents(terms)


def unfreeze_exponents(terms: Sum, columns: Sequence[int], nested: bool = True, function: str | None = None) -> Sum:
    """Return ``terms`` with a free exponent for each of ``columns``, in each product that may have one.

    If ``nested`` is false, the products inside factors stay frozen where all their exponents are simple. ``function``
    is that of the enclosing factor.
    """
    zero_exponents = dict.fromkeys(columns, 0.0)
    products = []
    for index, (coefficient, exponents, factors, _) in enumerate(terms):
        is_frozen = function is not None and (
            (function in ("", "log") and index == 0)
            # A periodic function with free exponents fits nearly anything, and is never the true formula.
            or ((function in PERIODIC_FUNCTIONS or not nested) and all(map(is_simple_exponent, exponents.values())))
        )
        factors = tuple(
            f
            if isinstance(f.argument, int)
            else f._replace(argument=unfreeze_exponents(f.argument, columns, nested, f.function))
            for f in factors
        )
        products.append(
            Product(coefficient, exponents if is_frozen else zero_exponents | exponents, factors, is_frozen)
        )
    return tuple(products)


def freeze_exponents(terms: Sum) -> Sum:
    """Return ``terms`` with only the coefficients free."""
    products = []
    for coefficient, exponents, factors, _ in terms:
        factors = tuple(
            f if isinstance(f.argument, int) else f._replace(argument=freeze_exponents(f.argument)) for f in factors
        )
        products.append(Product(coefficient, {column: a for column, a in exponents.items() if a}, factors, True))
    return tuple(products)
