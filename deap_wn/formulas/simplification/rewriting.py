"""Greedy search for the smallest tree of a normal form: factored, expanded, over a common denominator, and so on.

Each rewrite rule yields sums that are equal to its argument. The search applies the best rewrite until none is smaller.
"""

import math
from collections.abc import Iterator
from functools import cache, reduce
from itertools import combinations, permutations

from ...machine.tokens import Input
from .normal_form import (
    Algebra,
    Monomial,
    Sum,
    Term,
    add_sums,
    create_constant_sum,
    multiply_monomials,
    scale_pairs,
    split_offset,
    to_sine_angle,
)
from .tree_builder import TreeBuilder

_MAX_TERM_COUNT = 24
"""A sum with more terms is neither created by expansion nor searched for pairs of terms."""
_MAX_TRIAL_COUNT = 200
"""The number of forms that are evaluated for one formula. It bounds the run time."""
_BINOMIAL_POWERS = (2, 3, 4)
_RELATIVE_TOLERANCE = 1e-9


def _find_common_factor(terms: Sum) -> Monomial:
    """Return the monomial of the highest powers that all terms share."""
    first, *others = (dict(monomial) for monomial, _ in terms)
    powers = {base: [power, *(other.get(base, 0.0) for other in others)] for base, power in first.items()}
    return tuple((base, min(values, key=abs)) for base, values in powers.items() if min(values) * max(values) > 0)


def _find_lowest_powers(terms: Sum) -> Monomial:
    """Return the monomial of the minimum exponents. Dividing by it removes all denominators and common factors."""
    power_maps = [dict(monomial) for monomial, _ in terms]
    factors = ((base, min(powers.get(base, 0.0) for powers in power_maps)) for base in sorted(set().union(*power_maps)))
    return tuple(factor for factor in factors if factor[1])


def _multiply_terms(algebra: Algebra, terms: Sum, multiplier: Monomial, factor: float = 1.0) -> Sum:
    return add_sums(
        *(
            algebra.create_term(multiply_monomials(monomial, multiplier), coefficient * factor)
            for monomial, coefficient in terms
        )
    )


def _remove_terms(terms: Sum, *removed_terms: Term) -> Sum:
    return tuple(term for term in terms if term not in removed_terms)


def _expand_sum(algebra: Algebra, terms: Sum) -> Sum:
    """Multiply out the parenthesized sums. Return ``terms`` unchanged if the result would exceed `_MAX_TERM_COUNT`."""
    expanded_terms: list[Term] = []
    pending = list(terms)
    for _ in range(8 * _MAX_TERM_COUNT):
        if not pending:
            result = add_sums(expanded_terms)
            return result if len(result) <= _MAX_TERM_COUNT else terms
        monomial, coefficient = term = pending.pop()
        for base, power in monomial:
            head, arguments = algebra.bases[base]
            if head == "sum" and power in (1, *_BINOMIAL_POWERS):
                pending += _multiply_terms(
                    algebra, arguments[0], multiply_monomials(monomial, ((base, -1.0),)), coefficient
                )
                break
        else:
            expanded_terms.append(term)
    return terms


def _extract_common_factors(algebra: Algebra, terms: Sum) -> Iterator[Sum]:
    """Rewrite ``a*b + a*c + d`` as ``a*(b + c) + d``."""
    groups: dict[tuple[int, bool], list[Term]] = {}
    for term in terms:
        for base, power in term[0]:
            groups.setdefault((base, power > 0), []).append(term)
    for group in dict.fromkeys(tuple(group) for group in groups.values() if len(group) > 1):
        factor = _find_common_factor(group)
        rest = _multiply_terms(algebra, group, scale_pairs(factor, -1.0))
        yield add_sums(_remove_terms(terms, *group), algebra.multiply(algebra.create_term(factor), rest))


def _factor_binomials(algebra: Algebra, terms: Sum) -> Iterator[Sum]:
    """Rewrite ``a**2 - 2*a*b + b**2 + c`` as ``(a - b)**2 + c``, and likewise for higher powers."""
    coefficients = dict(terms)
    for (first, a), (second, b) in permutations(terms if len(terms) > 2 else (), 2):
        step = multiply_monomials(second, scale_pairs(first, -1.0))
        if multiply_monomials(second, step) not in coefficients:
            continue
        for n in _BINOMIAL_POWERS:
            ratio = b / (n * a)
            series = {
                multiply_monomials(first, scale_pairs(step, k)): math.comb(n, k) * a * ratio**k for k in range(n + 1)
            }
            if all(
                math.isclose(coefficients.get(monomial, 0), value, rel_tol=_RELATIVE_TOLERANCE)
                for monomial, value in series.items()
            ):
                divisor = tuple((base, -power) for base, power in step if power < 0)
                inner = _multiply_terms(algebra, add_sums(create_constant_sum(1.0), [(step, ratio)]), divisor)
                outer = algebra.create_term(multiply_monomials(first, scale_pairs(divisor, -n)), a)
                rest = (term for term in terms if term[0] not in series)
                yield add_sums(rest, algebra.multiply(outer, algebra.power(inner, float(n))))


def _match_calls(algebra: Algebra, term: Term, *names: str) -> Iterator[tuple[str, Sum, Monomial]]:
    """Yield each decomposition of the monomial of ``term`` as ``name(argument) * rest``."""
    for base, power in term[0]:
        head, arguments = algebra.bases[base]
        if isinstance(head, str) and head in names and power >= 1 and power.is_integer():
            yield head, arguments[0], multiply_monomials(term[0], ((base, -1.0),))


def _match_sinusoids(algebra: Algebra, term: Term) -> Iterator[tuple[Sum, Monomial]]:
    """Yield each decomposition of the monomial of ``term`` as ``sin(angle) * rest``."""
    for name, angle, rest in _match_calls(algebra, term, "sin", "cos"):
        yield to_sine_angle(name, angle), rest


def _merge_calls(algebra: Algebra, terms: Sum) -> Iterator[Sum]:
    """Rewrite ``log(a) - log(b)`` as ``log(a/b)``, and merge two sinusoids of equal frequency."""
    logarithms = [(term, *call[1:]) for term in terms for call in _match_calls(algebra, term, "log")]
    for (a, u, rest), (b, v, other) in combinations(logarithms, 2):
        if rest != other:
            continue
        ratio = b[1] / a[1]
        if math.isclose(abs(ratio), 1, rel_tol=_RELATIVE_TOLERANCE):
            merged = algebra.apply_function("log", algebra.multiply(u, algebra.power(v, float(round(ratio)))))
            yield add_sums(_remove_terms(terms, a, b), _multiply_terms(algebra, merged, rest, a[1]))
    sinusoids = [
        (term, *split_offset(angle), rest) for term in terms for angle, rest in _match_sinusoids(algebra, term)
    ]
    for (a, p, u, rest), (b, q, v, other) in combinations(sinusoids, 2):
        if (u, rest) == (v, other):
            x, y = (a[1] * part(p) + b[1] * part(q) for part in (math.cos, math.sin))
            merged = algebra.sine(add_sums(u, create_constant_sum(math.atan2(y, x))))
            yield add_sums(_remove_terms(terms, a, b), _multiply_terms(algebra, merged, rest, math.hypot(x, y)))


def _expand_sinusoid_products(algebra: Algebra, terms: Sum) -> Iterator[Sum]:
    """Rewrite each product of two sinusoids as a sum, so ``cos(a)*cos(b) + sin(a)*sin(b)`` becomes ``cos(a - b)``."""

    def to_sum(term: Term) -> Sum:
        for u, others in _match_sinusoids(algebra, term):
            for v, rest in _match_sinusoids(algebra, (others, 1.0)):
                difference_cosine = algebra.apply_function("cos", add_sums(u, scale_pairs(v, -1.0)))
                sum_cosine = algebra.apply_function("cos", add_sums(u, v))
                return _multiply_terms(
                    algebra, add_sums(difference_cosine, scale_pairs(sum_cosine, -1.0)), rest, term[1] / 2
                )
        return (term,)

    yield add_sums(*map(to_sum, terms))


class _RewriteSearch:
    def __init__(self, builder: TreeBuilder) -> None:
        self.builder = builder
        self.algebra = builder.algebra
        self.trial_count = 0
        self.results: dict[Sum, Sum] = {}
        self._get_minimal_term = cache(self._minimize_term)
        self._get_cost = cache(self._compute_cost)

    def _compute_cost(self, terms: Sum) -> tuple[float, ...]:
        """Return the node count, followed by the counts of inputs and of negative constants as tie-breakers."""
        self.trial_count += 1
        try:
            tokens = self.builder.build_tree(terms)
        except ArithmeticError:
            return (math.inf,)
        input_count = list(map(type, tokens)).count(Input)
        negative_count = sum(isinstance(token, float) and token < 0 for token in tokens)
        return len(tokens), input_count, negative_count

    def minimize_sum(self, terms: Sum) -> Sum:
        if terms not in self.results:
            self.results[terms] = terms  # Ends the recursion if a rule leads back to these terms.
            best = self._minimize_greedily(terms)
            if self.trial_count < _MAX_TRIAL_COUNT:
                best = min([best, *map(self._minimize_greedily, self._generate_expansions(terms))], key=self._get_cost)
            self.results[terms] = self.results[best] = best
        return self.results[terms]

    def _generate_expansions(self, terms: Sum) -> Iterator[Sum]:
        """Yield larger forms, in which terms may cancel: expanded, and over a common denominator."""
        algebra = self.algebra
        expanded_terms = _expand_sum(algebra, terms)
        if expanded_terms != terms:
            yield expanded_terms
        lowest_powers = _find_lowest_powers(expanded_terms)
        if len(expanded_terms) > 1 and any(
            power < 0 and algebra.bases[base].head == "sum" for base, power in lowest_powers
        ):
            yield algebra.multiply(
                algebra.create_term(lowest_powers),
                _expand_sum(algebra, _multiply_terms(algebra, expanded_terms, scale_pairs(lowest_powers, -1.0))),
            )

    def _minimize_greedily(self, terms: Sum) -> Sum:
        # The rules on the sum are applied first, because they require identical forms of shared subexpressions.
        terms = self._apply_sum_rules(terms)
        minimized = add_sums(*map(self._get_minimal_term, terms))
        return (
            self._minimize_greedily(minimized)
            if minimized != terms and self._get_cost(minimized) < self._get_cost(terms)
            else terms
        )

    def _apply_sum_rules(self, terms: Sum) -> Sum:
        while 1 < len(terms) <= _MAX_TERM_COUNT and self.trial_count < _MAX_TRIAL_COUNT:
            rules = _factor_binomials, _merge_calls, _expand_sinusoid_products, _extract_common_factors
            forms = dict.fromkeys([terms, *(form for rule in rules for form in rule(self.algebra, terms))])
            if len(forms) == 1:
                break
            best = min(forms, key=self._get_cost)
            if best == terms:
                break
            terms = best
        return terms

    def _minimize_term(self, term: Term) -> Sum:
        if all(not self.algebra.bases[base].arguments for base, _ in term[0]) or self.trial_count >= _MAX_TRIAL_COUNT:
            return (term,)
        forms = dict.fromkeys([(term,), self._minimize_arguments(term), *self._move_factors(term)])
        return min(forms, key=self._get_cost)

    def _minimize_arguments(self, term: Term) -> Sum:
        algebra = self.algebra
        exponent, rest = algebra.split_exponentials(term[0])
        factors = [create_constant_sum(term[1]), algebra.apply_function("exp", self.minimize_sum(exponent))]
        for base, power in rest:
            head, arguments = algebra.bases[base]
            minimized = tuple(map(self.minimize_sum, arguments))
            if minimized == arguments or not isinstance(head, str):
                factors.append(((((base, power),), 1.0),))
            else:
                inner = minimized[0] if head == "sum" else algebra.apply_function(head, *minimized)
                factors.append(algebra.parenthesize_sum(algebra.power(algebra.parenthesize_sum(inner), power)))
        return reduce(algebra.multiply, factors)

    def _move_factors(self, term: Term) -> Iterator[Sum]:
        """Move a factor into or out of parentheses, as from ``x*sqrt(1 + y**2/x**2)`` to ``sqrt(x**2 + y**2)``."""
        algebra = self.algebra
        monomial, coefficient = term
        for base, power in monomial:
            if algebra.bases[base].head != "sum":
                continue
            (inner,) = algebra.bases[base].arguments
            outside = multiply_monomials(monomial, ((base, -power),))
            inner_bases = {inner_base for factors, _ in inner for inner_base, _ in factors}
            movable = tuple(factor for factor in outside if factor[0] in inner_bases)
            monomials = [_find_lowest_powers(inner), scale_pairs(movable, -1 / power)]
            if len(inner) == 2:
                monomials += [factors for factors, _ in inner]
            monomials += [scale_pairs((factor,), -1 / power) for factor in movable]
            numbers = [*(value for _, value in inner), -1.0]
            if (2 * power).is_integer():
                numbers.append(abs(coefficient) ** (-1 / power))
            for divisor, value in dict.fromkeys([*((m, 1.0) for m in monomials if m), *(((), n) for n in numbers)]):
                is_real = all(p.is_integer() or algebra.is_positive(divisor_base) for divisor_base, p in divisor)
                if is_real and (divisor, value) != ((), 1) and (value > 0 or power.is_integer()):
                    quotient = algebra.parenthesize_sum(
                        _multiply_terms(algebra, inner, scale_pairs(divisor, -1.0), 1 / value)
                    )
                    moved = [algebra.power(part, power) for part in (quotient, ((divisor, value),))]
                    yield reduce(algebra.multiply, map(algebra.parenthesize_sum, moved), ((outside, coefficient),))


def find_shortest_form(builder: TreeBuilder, terms: Sum) -> Sum:
    """Return the sum equal to ``terms`` with the fewest nodes that a greedy search finds."""
    return _RewriteSearch(builder).minimize_sum(terms)
