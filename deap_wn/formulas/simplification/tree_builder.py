"""`TreeBuilder`: converts normal forms to trees of the allowed primitives, ordered to print as ``2*a*b/c``."""

from functools import cache, reduce

from ...machine.tokens import Input, Tokens
from ...primitives.operation import BuiltIn
from ...primitives.table import MAGNITUDE_VARIANTS
from .allowed_primitives import MissingPrimitiveError
from .normal_form import Algebra, Monomial, Sum, Term, scale_pairs

_NAMED_POWERS = {2.0: "square", 3.0: "cube"}
_MAX_PRODUCT_EXPONENT = 8
"""The highest power that is written as a repeated product if no power primitive is allowed."""
_ABSOLUTE_VARIANTS = {unprotected: name for name, unprotected in MAGNITUDE_VARIANTS.items()}


class TreeBuilder:
    """Builds trees from the sums of ``algebra``, or raises `MissingPrimitiveError`.

    A coefficient or exponent that several terms or bases share appears once. With ``as_ratios``, the dominant
    coefficient of each sum is factored out, so that its other constants are ratios.
    """

    def __init__(self, algebra: Algebra, as_ratios: bool = False) -> None:
        self.algebra = algebra
        self.primitives = algebra.primitives
        self.as_ratios = as_ratios
        self.build_tree = cache(self._build_sum)
        self._get_factors = cache(self._build_factors)

    def _build_sum(self, terms: Sum) -> Tokens:
        if len(terms) < 2:
            return self._build_term(*terms[0]) if terms else (0.0,)
        if self.as_ratios and all(abs(coefficient) != 1 for _, coefficient in terms):
            return self._build_term(*self._extract_factor(terms, self.algebra.get_dominant_coefficient(terms)))
        terms_by_magnitude: dict[str, list[Term]] = {}
        for term in sorted(terms, key=lambda term: (term[1] < 0, not term[0])):
            terms_by_magnitude.setdefault(f"{abs(term[1]):.12g}", []).append(term)
        parts = []
        for magnitude, group in terms_by_magnitude.items():
            if len(group) > 1 and magnitude != "1":
                parts.append(self._extract_factor(tuple(sorted(group)), group[0][1]))
            else:
                parts += group
        # The constant goes last, unless placing it first avoids a leading minus sign.
        first = min(parts, key=lambda term: (term[1] < 0, not term[0]))
        others = sorted((term for term in parts if term is not first), key=lambda term: not term[0])
        tokens = self._build_term(*first)
        for monomial, coefficient in others:
            subtracts = coefficient < 0 and "sub" in self.primitives
            part = self._build_term(monomial, abs(coefficient) if subtracts else coefficient)
            tokens = self.primitives.build_call("sub" if subtracts else "add", tokens, part)
        return tokens

    def _extract_factor(self, terms: Sum, factor: float) -> Term:
        ratios = scale_pairs(terms, 1 / factor)
        snapped_ratios = tuple((monomial, round(r) * 1.0 if f"{abs(r):.10g}" == "1" else r) for monomial, r in ratios)
        return self.algebra.parenthesize_sum(snapped_ratios)[0][0], factor

    def _build_term(self, monomial: Monomial, coefficient: float) -> Tokens:
        numerator, denominator = self._get_factors(monomial)
        if coefficient == -1 and numerator and "neg" in self.primitives:
            return self._build_quotient([self.primitives.build_call("neg", numerator[0]), *numerator[1:]], denominator)
        return self._build_quotient(numerator if coefficient == 1 else [(coefficient,), *numerator], denominator)

    def _build_factors(self, monomial: Monomial) -> tuple[list[Tokens], list[Tokens]]:
        """Return the factors of the numerator and of the denominator. Bases with equal exponents share one power."""
        exponent, rest = self.algebra.split_exponentials(monomial)
        powers: dict[float, tuple[list[Tokens], list[Tokens]]] = {1.0: ([], [])}
        for base, power in rest:
            numerator_bases, denominator_bases = powers.setdefault(abs(power), ([], []))
            bases = denominator_bases if power < 0 else numerator_bases
            bases.append(self._build_base(base, power))
        numerator, denominator = powers.pop(1.0)
        for power, (numerator_bases, denominator_bases) in powers.items():
            is_signed = any(self.algebra.bases[base].head == "abs" for base, p in rest if abs(p) == power)
            if numerator_bases:
                numerator.append(
                    self._build_power(self._build_quotient(numerator_bases, denominator_bases), power, is_signed)
                )
            elif (2 * power).is_integer():
                denominator.append(self._build_power(self._build_product(denominator_bases), power, is_signed))
            else:
                numerator.append(self._build_power(self._build_product(denominator_bases), -power, is_signed))
        return sorted([*numerator, *self._build_exponentials(exponent)], key=len), sorted(denominator, key=len)

    def _build_exponentials(self, exponent: Sum) -> list[Tokens]:
        """Return the factors of ``exp(exponent)``: ``u**v`` for each term ``v*log(u)``, and ``exp`` of the rest."""
        factors = []
        rest = []
        bases = self.algebra.bases
        for monomial, coefficient in exponent:
            logarithm = next((f for f in monomial if f[1] == 1 and bases[f[0]].head == "log"), None)
            if logarithm and ("pow" in self.primitives or "ppow" in self.primitives):
                power = self._build_term(tuple(factor for factor in monomial if factor != logarithm), coefficient)
                factors.append(self._build_absolute_call("pow", self.build_tree(*bases[logarithm[0]].arguments), power))
            else:
                rest.append((monomial, coefficient))
        return [*factors, self.primitives.build_call("exp", self.build_tree(tuple(rest)))] if rest else factors

    def _build_base(self, base: int, power: float) -> Tokens:
        head, arguments = self.algebra.bases[base]
        if isinstance(head, Input):
            return (head,)
        inner = list(map(self.build_tree, arguments))
        if head == "sum" or (head == "abs" and not power.is_integer()):
            return inner[0]
        if head == "abs" and head not in self.primitives:
            return self._build_power(self._build_power(inner[0], 2.0), 0.5)
        return self._build_absolute_call("log", *inner) if head == "log" else self.primitives.build_call(head, *inner)

    def _build_absolute_call(self, name: str, first: Tokens, *others: Tokens, is_signed: bool = False) -> Tokens:
        """Build a call of ``name`` on the absolute value of ``first``, which may be negative if ``is_signed``."""
        if _ABSOLUTE_VARIANTS[name] in self.primitives:
            return self.primitives.build_call(_ABSOLUTE_VARIANTS[name], first, *others)
        needs_abs = is_signed and isinstance(self.primitives[name], BuiltIn)
        return self.primitives.build_call(
            name, self.primitives.build_call("abs", first) if needs_abs else first, *others
        )

    def _build_power(self, base: Tokens, exponent: float, is_signed: bool = False) -> Tokens:
        is_allowed = self.primitives.__contains__
        if exponent == 0.5 and (is_allowed("sqrt") or is_allowed("psqrt")):
            return self._build_absolute_call("sqrt", base, is_signed=is_signed)
        if not exponent.is_integer():
            return self._build_absolute_call("pow", base, (exponent,), is_signed=is_signed)
        name = _NAMED_POWERS.get(exponent, "")
        if is_allowed(name):
            return self.primitives.build_call(name, base)
        if is_allowed("pow") or is_allowed("ppow"):
            return self.primitives.build_call("pow" if is_allowed("pow") else "ppow", base, (exponent,))
        if not 0 < exponent <= _MAX_PRODUCT_EXPONENT:
            raise MissingPrimitiveError("pow")
        if exponent % 2 == 0 and is_allowed("square"):
            return self.primitives.build_call("square", self._build_power(base, exponent / 2))
        return self._build_product([base] * int(exponent))

    def _build_product(self, factors: list[Tokens]) -> Tokens:
        return reduce(self._multiply_trees, factors) if factors else (1.0,)

    def _multiply_trees(self, left: Tokens, right: Tokens) -> Tokens:
        """Build a left-associative product, so that ``2*a*a`` prints without parentheses."""
        mul = self.primitives["mul"]
        start = next(index for index, token in enumerate(right) if token is not mul)
        return (*right[:start], mul, *left, *right[start:])

    def _build_quotient(self, numerator: list[Tokens], denominator: list[Tokens]) -> Tokens:
        if not denominator:
            return self._build_product(numerator)
        divisor = self._build_product(denominator)
        if "div" in self.primitives and (numerator or "inv" not in self.primitives):
            return self.primitives.build_call("div", self._build_product(numerator), divisor)
        reciprocal = (
            self.primitives.build_call("inv", divisor) if "inv" in self.primitives else self._build_power(divisor, -1.0)
        )
        return self._build_product([*numerator, reciprocal])
