"""A normal form for formulas: sums of products of powers. Like terms and powers of one base are merged.

The identities are only valid on the given rows: ``x/x`` is 1, and ``sqrt(x**2)`` is ``x`` if x is positive in every
row. Results must therefore be validated on the data. Non-integer powers and logarithms apply to absolute values.
"""

import math
from collections.abc import Hashable, Iterable
from functools import cache, lru_cache, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...machine.programs import Programs
from ...machine.tokens import Input, Token, Tokens, fold_tree
from ...primitives.operation import Operation
from ...primitives.table import EXPONENTS
from ..infix import round_significant
from .allowed_primitives import AllowedPrimitives, get_canonical_name

Monomial = tuple[tuple[int, float], ...]
"""Pairs of an index into `Algebra.bases` and an exponent, sorted by index."""
Term = tuple[Monomial, float]
Sum = tuple[Term, ...]
"""Pairs of a distinct monomial and its coefficient, sorted by monomial."""

_ROUNDOFF_TOLERANCE = 1e-12
"""Numbers with a smaller relative difference are treated as equal."""
HALF_PI = math.pi / 2
_ROUNDING_DIGITS = 8
MAX_EXP_OFFSET = 30.0
"""A constant term of larger magnitude is not factored out of ``exp``, because the factor may overflow."""
_EXPONENTS = EXPONENTS | {"pos": 1.0, "psqrt": 0.5}
_OPPOSITES = {"min": "max", "max": "min"}
_PARITIES = {"tanh": -1.0, "tan": -1.0, "sinh": -1.0, "asin": -1.0, "atan": -1.0, "cosh": 1.0}


class Base(NamedTuple):
    """The base of a power: an input, a parenthesized ``"sum"``, or a function's canonical name with its arguments.

    The argument of ``"exp"`` is one monomial. Its coefficient is the exponent, so exponentials merge as powers do.
    """

    head: Input | str | Operation
    arguments: tuple[Sum, ...] = ()


@lru_cache(maxsize=1024)
def remove_roundoff(value: float) -> float:
    """Round ``value`` to `_ROUNDING_DIGITS` digits if that only removes round-off, as in 0.9999999999999999."""
    rounded_value = value if value.is_integer() else round_significant(value, _ROUNDING_DIGITS)
    return rounded_value if abs(rounded_value - value) <= _ROUNDOFF_TOLERANCE / 10 * abs(value) else value


def _require_finite(value: float) -> float:
    """Validate a coefficient or exponent. Float products overflow silently, and division by the result gives 0."""
    if not math.isfinite(value):
        raise OverflowError("A constant of the normal form is not finite.")
    return value


def create_constant_sum(value: float) -> Sum:
    return (((), _require_finite(value)),) if value else ()


def _merge_pairs[Key: (int, Monomial)](pairs: Iterable[tuple[Key, float]]) -> tuple[tuple[Key, float], ...]:
    """Sum the values by key, drop the totals that cancel, and sort by key."""
    totals: dict[Key, float] = {}
    for key, value in pairs:
        if key in totals:
            total = _require_finite(totals[key] + value)
            value = remove_roundoff(total) if abs(total) > _ROUNDOFF_TOLERANCE * abs(value) else 0.0
        totals[key] = value
    return tuple(sorted([pair for pair in totals.items() if pair[1]]))


def add_sums(*sums: Iterable[Term]) -> Sum:
    return _merge_pairs(chain(*sums))


def scale_pairs[Key: (int, Monomial)](
    pairs: tuple[tuple[Key, float], ...], factor: float
) -> tuple[tuple[Key, float], ...]:
    """Multiply a sum by ``factor``, or raise a monomial to the power ``factor``."""
    return tuple([(key, remove_roundoff(_require_finite(factor * value))) for key, value in pairs]) if factor else ()


def multiply_monomials(a: Monomial, b: Monomial) -> Monomial:
    return _merge_pairs(a + b) if a and b else a or b


def split_offset(terms: Sum) -> tuple[float, Sum]:
    """Return the constant term and the sum of the other terms."""
    return (terms[0][1], terms[1:]) if terms and not terms[0][0] else (0.0, terms)


def to_sine_angle(name: str, angle: Sum) -> Sum:
    """Return the argument u for which ``sin(u)`` equals ``name(angle)``, where ``name`` is "sin" or "cos"."""
    return add_sums(angle, create_constant_sum(HALF_PI if name == "cos" else 0.0))


class Algebra:
    """Builds normal forms and interns their bases. Signs and magnitudes are evaluated on the rows ``X``."""

    def __init__(self, X: np.ndarray, primitives: AllowedPrimitives) -> None:
        self.X = X
        self.primitives = primitives
        self.bases = [Base(Input(column)) for column in range(X.shape[1])]
        self._base_indices: dict[Hashable, int] = {}
        self._get_base_values = cache(self._evaluate_base)
        self._get_monomial_values = cache(self._evaluate_monomial)
        self._get_base_sign = cache(lambda base: _get_common_sign(self._get_base_values(base)))

    def to_normal_form(self, tokens: Tokens) -> Sum:
        def visit(token: Token, arguments: list[Sum]) -> Sum:
            if isinstance(token, Input):
                return ((((token.column, 1.0),), 1.0),)
            return (
                create_constant_sum(token)
                if isinstance(token, float)
                else self.apply_function(get_canonical_name(token), *arguments)
            )

        return fold_tree(tokens, visit)

    def apply_function(self, name: str | Operation, *arguments: Sum) -> Sum:
        """Return the normal form of the function with the canonical name ``name``, applied to ``arguments``."""
        a, b = (arguments[0], arguments[-1]) if arguments else ((), ())
        exponent, variable_terms = split_offset(b)
        match name:
            case "add" | "add3":
                return add_sums(*arguments)
            case "sub" | "neg":
                return add_sums(*arguments[:-1], scale_pairs(b, -1.0))
            case "mul" | "mul3":
                return reduce(self.multiply, arguments)
            case "div":
                return self.multiply(a, self.power(b, -1.0))
            case str() if name in _EXPONENTS:
                return self.power(a, _EXPONENTS[name])
            case "pow" | "ppow" if not variable_terms:
                return self.power(self._absolute(a) if name == "ppow" else a, exponent)
            case "pow" | "ppow" if single_power := self._match_single_power(a):
                base, inner_exponent = single_power
                return self._create_call(name, self.create_term(((base, 1.0),)), scale_pairs(b, inner_exponent))
            case "abs":
                return self._absolute(a)
            case "exp":
                return self._exponential(a)
            case "log" | "log_abs":
                return self._logarithm(a)
            case "sin" | "cos":
                return self.sine(to_sine_angle(str(name), a))
            case "min" | "max" | "hypot" | "sign" if any(split_offset(argument)[1] for argument in arguments):
                return self._apply_homogeneous(str(name), arguments)
            case str() if name in _PARITIES and a and a[-1][1] < 0:
                return scale_pairs(self.apply_function(name, scale_pairs(a, -1.0)), _PARITIES[name])
        return self._create_call(name, *arguments)

    def _apply_homogeneous(self, name: str, arguments: tuple[Sum, ...]) -> Sum:
        """Apply a function that commutes with a positive factor, or ignores it, after dividing it out.

        For ``min`` and ``max``, a common offset is extracted too, as is a sign if the opposite function is allowed.
        """
        offset, variable_terms = next(parts for parts in map(split_offset, arguments) if parts[1])
        factor = self.get_dominant_coefficient(variable_terms)
        if name not in _OPPOSITES or not all(split_offset(argument)[0] for argument in arguments):
            offset = 0.0
        if factor < 0 and _OPPOSITES.get(name, "") in self.primitives:
            name = _OPPOSITES[name]
        elif name != "sign":
            factor = abs(factor)
        inner = [scale_pairs(add_sums(argument, create_constant_sum(-offset)), 1 / factor) for argument in arguments]
        if name == "hypot":
            inner = [scale_pairs(terms, -1.0) if terms and terms[-1][1] < 0 else terms for terms in inner]
        outer_factor = math.copysign(1.0, factor) if name == "sign" else factor
        return add_sums(scale_pairs(self._create_call(name, *inner), outer_factor), create_constant_sum(offset))

    def create_term(self, monomial: Monomial, coefficient: float = 1.0) -> Sum:
        """Return a term as a sum. A sole parenthesized sum is unwrapped, and so is ``abs`` under an even power."""
        for index, (base, exponent) in enumerate(monomial):
            head, arguments = self.bases[base]
            if head == "sum" and exponent == len(monomial) == 1:
                return scale_pairs(arguments[0], coefficient)
            if head == "abs" and exponent % 2 == 0:
                rest = self.create_term(monomial[:index] + monomial[index + 1 :], coefficient)
                return self.multiply(rest, self.power(arguments[0], exponent))
        return ((monomial, remove_roundoff(_require_finite(coefficient))),) if coefficient else ()

    def _match_single_power(self, terms: Sum) -> tuple[int, float] | None:
        """Return the base and the exponent if ``terms`` is a single power of a positive base, or else None."""
        match terms:
            case ((((base, exponent),), 1.0),) if self.is_positive(base):
                return base, exponent
        return None

    def parenthesize_sum(self, terms: Sum) -> Sum:
        """Wrap ``terms`` in a single term, without normalizing the coefficients."""
        return terms if len(terms) < 2 else ((((self._intern_base("sum", terms), 1.0),), 1.0),)

    def get_dominant_coefficient(self, terms: Sum) -> float:
        """Return the coefficient of the term with the largest total magnitude on the rows."""
        return max(terms, key=lambda term: abs(term[1]) * np.abs(self._get_monomial_values(term[0])).sum())[1]

    def _to_term(self, terms: Sum) -> Term:
        """Convert a sum to one term. The dominant coefficient is factored out, so that no constant is redundant."""
        if len(terms) < 2:
            return terms[0] if terms else ((), 0.0)
        factor = self.get_dominant_coefficient(terms)
        factor = abs(factor) * _get_common_sign(self._evaluate_sum(terms)) or factor
        return self.parenthesize_sum(scale_pairs(terms, 1 / factor))[0][0], factor

    def multiply(self, a: Sum, b: Sum) -> Sum:
        for factor, other in ((a, b), (b, a)):
            if not split_offset(factor)[1] and len(other) > 1:
                return scale_pairs(other, split_offset(factor)[0])
        monomial_a, coefficient_a = self._to_term(a)
        monomial_b, coefficient_b = self._to_term(b)
        return self.create_term(multiply_monomials(monomial_a, monomial_b), coefficient_a * coefficient_b)

    def power(self, terms: Sum, exponent: float) -> Sum:
        monomial, coefficient = self._to_term(terms)
        if not exponent.is_integer():
            monomial = self._to_absolute_monomial(monomial)
            coefficient = abs(coefficient)
        return self.create_term(scale_pairs(monomial, exponent), coefficient**exponent)

    def _absolute(self, terms: Sum) -> Sum:
        monomial, coefficient = self._to_term(terms)
        return self.create_term(self._to_absolute_monomial(monomial), abs(coefficient))

    def _to_absolute_monomial(self, monomial: Monomial) -> Monomial:
        def get_absolute_base(base: int) -> int:
            return base if self.is_positive(base) else self._intern_base("abs", self.create_term(((base, 1.0),)))

        return _merge_pairs((get_absolute_base(base), exponent) for base, exponent in monomial)

    def is_positive(self, base: int) -> bool:
        return self.bases[base].head in ("exp", "abs") or self._get_base_sign(base) > 0

    def _exponential(self, terms: Sum) -> Sum:
        result = create_constant_sum(1.0)
        for monomial, coefficient in terms:
            if not monomial and abs(coefficient) < MAX_EXP_OFFSET:
                factor = create_constant_sum(math.exp(coefficient))
            elif len(monomial) == 1 and monomial[0][1] == 1 and self.bases[monomial[0][0]].head == "log":
                factor = self.power(self._absolute(*self.bases[monomial[0][0]].arguments), coefficient)
            else:
                factor = self.create_term(((self._intern_base("exp", ((monomial, 1.0),)), coefficient),))
            result = self.multiply(result, factor)
        return result

    def _logarithm(self, terms: Sum) -> Sum:
        monomial, coefficient = self._to_term(terms)
        exponent, rest = self.split_exponentials(monomial)
        if rest:
            # Non-integer exponents, or exponents of equal magnitude, are redundant with the logarithm's coefficient.
            magnitudes = {abs(power) for _, power in rest}
            keeps_exponents = len(magnitudes) > 1 and all(magnitude.is_integer() for magnitude in magnitudes)
            power = 1.0 if keeps_exponents else rest[0][1]
            inner = self.create_term(scale_pairs(rest if power == 1 else self._to_absolute_monomial(rest), 1 / power))
            exponent = add_sums(exponent, scale_pairs(self._create_call("log", inner), power))
        return add_sums(exponent, create_constant_sum(math.log(abs(coefficient))))

    def split_exponentials(self, monomial: Monomial) -> tuple[Sum, Monomial]:
        """Split ``monomial`` as ``exp(u) * rest``, and return u and rest."""
        powers = [(self.bases[base], power) for base, power in monomial]
        exponent = add_sums(*(scale_pairs(base.arguments[0], power) for base, power in powers if base.head == "exp"))
        return exponent, tuple(factor for factor in monomial if self.bases[factor[0]].head != "exp")

    def sine(self, angle: Sum) -> Sum:
        """Return ``sin(angle)``, with a positive first coefficient and the smallest phase that the primitives allow."""
        phase, terms = split_offset(angle)
        if not terms:
            return create_constant_sum(math.sin(phase))
        sign = math.copysign(1.0, terms[0][1])
        quarter_turns = sign * phase / HALF_PI
        is_even = round(quarter_turns) % 2 == 0
        name = "sin" if "cos" not in self.primitives or (is_even and "sin" in self.primitives) else "cos"
        shifted_quarter_turns = quarter_turns - 1 if name == "cos" else quarter_turns
        half_turns = round(shifted_quarter_turns / 2)
        remainder = shifted_quarter_turns - 2 * half_turns
        phase = 0.0 if abs(remainder) < _ROUNDOFF_TOLERANCE * max(1, abs(quarter_turns)) else remainder * HALF_PI
        return scale_pairs(
            self._create_call(name, add_sums(scale_pairs(terms, sign), create_constant_sum(phase))),
            sign * (-1) ** (half_turns % 2),
        )

    def _create_call(self, name: str | Operation, *arguments: Sum) -> Sum:
        base = self._intern_base(name, *arguments)
        if not any(split_offset(argument)[1] for argument in arguments):
            return create_constant_sum(float(self._get_base_values(base)[0]))
        return ((((base, 1.0),), 1.0),)

    def _intern_base(self, head: str | Operation, *arguments: Sum) -> int:
        """Return the index of the base in `bases`, adding it if new. Coefficients are compared to 12 digits."""
        key = head, *(tuple((monomial, f"{value:.12g}") for monomial, value in terms) for terms in arguments)
        if key not in self._base_indices:
            self._base_indices[key] = len(self.bases)
            self.bases.append(Base(head, arguments))
        return self._base_indices[key]

    def _evaluate_sum(self, terms: Sum) -> np.ndarray:
        return sum((value * self._get_monomial_values(monomial) for monomial, value in terms), np.zeros(len(self.X)))

    def _evaluate_monomial(self, monomial: Monomial) -> np.ndarray:
        exponent, rest = self.split_exponentials(monomial)
        start = np.exp(self._evaluate_sum(exponent)) if exponent else np.ones(len(self.X))
        return math.prod((self._get_base_values(base) ** power for base, power in rest), start=start)

    def _evaluate_base(self, base: int) -> np.ndarray:
        head, arguments = self.bases[base]
        if isinstance(head, Input):
            return self.X[:, head.column]
        values = list(map(self._evaluate_sum, arguments))
        if head == "sum":
            return values[0]
        if head in ("abs", "log"):
            return np.abs(values[0]) if head == "abs" else np.log(np.abs(values[0]))
        call = self.primitives.build_call(head, *((Input(column),) for column in range(len(values))))
        return Programs.from_tokens([call]).predict(np.column_stack(values) if values else self.X)[0]


def _get_common_sign(values: np.ndarray) -> float:
    """Return 1 if no value is negative, -1 if no value is positive, or else 0."""
    if values.min() >= 0:
        return 1.0
    return -1.0 if values.max() <= 0 else 0.0
