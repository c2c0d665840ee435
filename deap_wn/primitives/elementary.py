"""Branch-free sin, cos, exp, log and tanh on `Lanes`.

Each reduces its argument without loss of precision, and applies a Chebyshev fit. Against libm, over
all doubles, exp and log are within 1 unit in the last place, sin and cos within 2, tanh within 3.
"""

import math
from fractions import Fraction

from .lanes import (
    Lanes,
    clamp_max,
    clamp_min,
    copysign,
    has_fused_multiply_add,
    libm,
    multiply_add,
    polynomial,
    where,
    where_unlikely,
)

_FRACTION_BITS = 52
_EXPONENT_BITS = 11
_EXPONENT_BIAS = 1023
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52
_PI_PARTS = (math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33)
_LN2_PARTS = (math.log(2), 2.3190468138462996e-17)
# Angles with more integer bits than these go to libm. Beyond 42 bits, x / pi is too imprecise to keep the reduced
# angle within the domain of the fit.
_FUSED_ANGLE_BITS = 42
_UNFUSED_ANGLE_BITS = 26
# A logarithm's argument is scaled by a power of two into [_MIN_MANTISSA, 2 * _MIN_MANTISSA).
_MIN_MANTISSA = math.nextafter(math.sqrt(0.5), 1.0)
_SUBNORMAL_SHIFT = 54

# fmt: off
_SIN_COEFFICIENTS = (  # (sin(r) / r - 1) / z, for z = r^2 and |r| <= pi/2 + 0.003
    -0.16666666666666666, 0.008333333333333316, -0.0001984126984125463, 2.755731921907076e-06,
    -2.5052107605242045e-08, 1.6058976551835617e-10, -7.643946058351498e-13, 2.731143117228736e-15,
)
_EXP_COEFFICIENTS = (  # (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2
    0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136, 0.001388888888888375,
    0.00019841269874815834, 2.480158732554432e-05, 2.7557255406285044e-06, 2.7557273647451087e-07,
    2.5105214474751413e-08, 2.0914685161418067e-09,
)
_LOG_COEFFICIENTS = (  # (2 atanh(s) / s - 2) / z, for z = s^2 and |s| <= 3 - 2 sqrt(2)
    0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726,
    0.18182889433757515, 0.15331711346672997, 0.14616576421644387,
)
# fmt: on


def _split_constant(parts: tuple[float, ...], multiple_bits: int, count: int) -> tuple[float, ...]:
    """Split ``sum(parts)`` into terms that `multiply_add` multiplies exactly by a number of ``multiple_bits`` bits.

    With fused multiply-add, any terms qualify. Otherwise the result is ``count`` terms with short mantissas and a
    negligible remainder (Cody and Waite).
    """
    if has_fused_multiply_add():
        return parts
    remainder = sum(map(Fraction, parts))
    terms = []
    for _ in range(count):
        unit = math.ulp(remainder) * 2**multiple_bits
        terms.append(round(remainder / unit) * unit)
        remainder -= Fraction(terms[-1])
    return *terms, float(remainder)


def _split_ln2() -> tuple[float, ...]:
    return _split_constant(_LN2_PARTS, _EXPONENT_BITS, 1)


def _reduce_argument(x: Lanes, multiple: Lanes, parts: tuple[float, ...]) -> Lanes:
    for part in parts:
        x = multiply_add(multiple, -part, x)
    return x


def _compute_sinusoid(name: str, x: Lanes, half_turns: Lanes, rounded: Lanes) -> Lanes:
    """Return sin(x - pi * half_turns), negated where the integer in ``rounded`` is odd."""
    angle_bits = _FUSED_ANGLE_BITS if has_fused_multiply_add() else _UNFUSED_ANGLE_BITS
    r = _reduce_argument(x, half_turns, _split_constant(_PI_PARTS, angle_bits, 3))
    z = r * r
    sine = clamp_max(clamp_min(multiply_add(r * z, polynomial(z, _SIN_COEFFICIENTS), r), -1.0), 1.0)
    signed = (sine.to_bits() ^ (rounded.to_bits() << 63)).to_floats()
    return where_unlikely(abs(x) > 2.0**angle_bits, lambda: libm(name, x), signed)


def sin(x: Lanes) -> Lanes:
    rounded = multiply_add(x, 1 / math.pi, _ROUNDING_OFFSET)
    return _compute_sinusoid("sin", x, rounded - _ROUNDING_OFFSET, rounded)


def cos(x: Lanes) -> Lanes:
    rounded = multiply_add(x, 1 / math.pi, 0.5) + _ROUNDING_OFFSET
    return _compute_sinusoid("cos", x, (rounded - _ROUNDING_OFFSET) - 0.5, rounded)


def _compute_power_of_two(biased_exponent: Lanes) -> Lanes:
    """Return the float whose exponent field is the low bits of the integer ``biased_exponent``."""
    return (biased_exponent << _FRACTION_BITS).to_floats()


def _split_exponential(x: Lanes, bias: int) -> tuple[Lanes, Lanes]:
    """For exp(x) = 2^k (1 + p), return an integer with k + ``bias`` in its low bits, and the small p."""
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDING_OFFSET + bias)
    r = _reduce_argument(x, rounded - (_ROUNDING_OFFSET + bias), _split_ln2())
    return rounded.to_bits(), multiply_add(r * r, polynomial(r, _EXP_COEFFICIENTS), r)


def exp(x: Lanes) -> Lanes:
    exponents, p = _split_exponential(clamp_max(clamp_min(x, -746.0), 710.0), 2 * _EXPONENT_BIAS)
    # Two factors, so that overflow and gradual underflow happen in the last product.
    first = _compute_power_of_two(exponents >> 1)
    second = _compute_power_of_two(exponents.add_integer(1) >> 1)
    return multiply_add(p, first, first) * second


def tanh(x: Lanes) -> Lanes:
    exponent, p = _split_exponential(2.0 * clamp_max(abs(x), 20.0), _EXPONENT_BIAS)
    scale = _compute_power_of_two(exponent)
    expm1 = multiply_add(p, scale, scale - 1.0)
    return copysign(expm1 / (expm1 + 2.0), x)


def _split_logarithm(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the integer k and the small f for which a positive x = 2^k (1 + f)."""
    is_subnormal = x < 2.0**-1022
    min_mantissa_bits = x.broadcast(_MIN_MANTISSA).to_bits()
    # The fraction carries into the exponent exactly where the mantissa must be halved.
    normalized = where(is_subnormal, x * 2.0**_SUBNORMAL_SHIFT, x)
    bits = normalized.to_bits().add_integer(x.broadcast(1.0).to_bits()).subtract_integer(min_mantissa_bits)
    exponent = ((bits >> _FRACTION_BITS) | x.broadcast(_ROUNDING_OFFSET).to_bits()).to_floats()
    k = exponent - where(
        is_subnormal, _ROUNDING_OFFSET + _EXPONENT_BIAS + _SUBNORMAL_SHIFT, _ROUNDING_OFFSET + _EXPONENT_BIAS
    )
    return k, (bits & (2**_FRACTION_BITS - 1)).add_integer(min_mantissa_bits).to_floats() - 1.0


def log(x: Lanes) -> Lanes:
    k, f = _split_logarithm(x)
    ln2_high, ln2_low = _split_ln2()
    s = f / (f + 2.0)
    z = s * s
    correction = multiply_add(s, multiply_add(z, polynomial(z, _LOG_COEFFICIENTS), -f), k * ln2_low)
    finite_result = multiply_add(k, ln2_high, f + correction)
    return where(x > 0.0, where(x < math.inf, finite_result, x), where(x == 0.0, -math.inf, math.nan))
