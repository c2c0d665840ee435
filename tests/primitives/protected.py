"""User primitives in the styles that DEAP scripts use."""

import math
import sys
from functools import partial
from math import log
from types import SimpleNamespace

import numpy as np

SETTINGS = {"threshold": 1e-5}
LIMITS = SimpleNamespace(high=1e13)


def try_division(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return 1


def repaired_division(a, b):
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient = np.divide(a, b)
        if isinstance(quotient, np.ndarray):
            quotient[np.isinf(quotient)] = 1
            quotient[np.isnan(quotient)] = 1
        elif np.isinf(quotient) or np.isnan(quotient):
            quotient = 1
    return quotient


def threshold_division(a, b, threshold=0.001):
    return 1000 if -threshold <= b <= threshold else a / b


def where_division(a, b):
    with np.errstate(all="ignore"):
        return np.where(np.abs(b) > 0.001, np.divide(a, b), 1.0)


def capped_division(a, b):
    try:
        quotient = float(a) / b
    except:  # noqa: E722
        return 0.0
    return quotient if math.isfinite(quotient) and not abs(quotient) > LIMITS.high else 1.0


def raising_division(a, b):
    try:
        with np.errstate(divide="raise", invalid="raise"):
            return np.float64(a) / b
    except FloatingPointError:
        return 1e7


def out_division(a, b):
    return np.divide(a, b, out=np.ones_like(a, dtype=float), where=b != 0)


@np.errstate(all="ignore")
def masked_division(a, b):
    quotient = a / b
    quotient[~np.isfinite(quotient)] = 1
    return quotient


def try_log(a):
    try:
        return log(a)
    except ValueError:
        return 0


def threshold_log(a):
    return math.log(abs(a), 10) if abs(a) > SETTINGS["threshold"] else math.log(sys.float_info.epsilon)


def signed_sqrt(a):
    from math import sqrt

    return sqrt(a) if a >= 0 else -sqrt(-a)


def try_exp(a):
    try:
        return math.exp(a)
    except OverflowError:
        return float("inf")


def try_power(a, b):
    try:
        result = a**b
    except OverflowError, ZeroDivisionError:
        return 1.0
    return 0.0 if isinstance(result, complex) else result


def math_power(a, b):
    try:
        return math.pow(a, b)
    except ValueError, OverflowError:
        return 1


def square_or_raise(a):
    if a > 3:
        raise ValueError("too large")
    return a * a


def create_clamp(limit):
    return lambda a: max(-limit, min(a, limit))


def horner(a):
    total = 0
    for coefficient in (1, -2, 0.5):
        total *= a
        total += coefficient
    return total


TRACEABLE = {
    function.__name__: function
    for function in (
        try_division, repaired_division, threshold_division, where_division, capped_division, raising_division,
        out_division, try_log, threshold_log, signed_sqrt, try_exp, try_power, math_power, square_or_raise, horner,
    )
} | {
    "partial": partial(threshold_division, threshold=0.25),
    "closure": create_clamp(5.0),
    "helpers": lambda a, b: try_log(try_division(a, b)) + threshold_log(b),
    "truthy": lambda a, b: a / b if b else a,
    "unprotected_division": lambda a, b: a / b,
    "unprotected_power": lambda a, b: a**b,
    "unprotected_log": lambda a: math.log(a),
    "root": lambda a: math.sqrt(abs(a)),
    "magnitude_power": lambda a, b: pow(abs(a), b),
    "sigmoid": lambda a: 1 / (1 + math.exp(-a)),
    "clamped_exp": lambda a: math.exp(min(a, 100)),
    "clipped_exp": lambda a: np.exp(np.clip(a, -50, 50)),
    "where_log": lambda a: np.where(np.abs(a) > 0.001, np.log(np.abs(a)), 0.0),
    "nan_to_num": lambda a: np.nan_to_num(np.sqrt(a), posinf=9.0),
    "epsilon": lambda a, b: a / (abs(b) + np.finfo(float).eps),
    "analytic": lambda a, b: a / (1 + b**2) ** 0.5,
    "not_a_number": lambda a: 0.0 if a != a or math.isinf(a) else math.sin(a),
    "step": lambda a, b: (a > b) * 2.0,
    "first": lambda a, b: a,
    "constant": lambda a: 2.5,
    "choice": lambda a, b, c, d: c if a < b else d,
}  # fmt: skip
