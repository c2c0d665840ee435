"""The compiled primitives that Python and NumPy lack, as Python functions of numbers or arrays.

In any ``gp.PrimitiveSet``, they are evaluated by the compiled kernels; ``gp.compile`` calls the code in this module.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

EFS_THRESHOLD = 1e-6
"""EFS's protections apply to an argument whose magnitude is below this."""


@np.errstate(all="ignore")
def pdiv(a: Any, b: Any) -> Any:
    """The thesis's protected division: 1 where ``b`` is 0."""
    return np.where(np.equal(b, 0), 1.0, np.divide(a, b))[()]


def psqrt(a: Any) -> Any:
    """The thesis's protected square root, sqrt|a|."""
    return np.sqrt(np.abs(a))


@np.errstate(all="ignore")
def log_abs(a: Any) -> Any:
    """log|a|, which is -inf at 0."""
    return np.log(np.abs(a))


@np.errstate(all="ignore")
def ppow(a: Any, b: Any) -> Any:
    """The protected power |a|^b, as exp(b log|a|): ten times faster than ``pow``, and a few digits less accurate."""
    return np.where(np.equal(b, 0) | (np.abs(a) == 1), 1.0, np.exp(b * log_abs(a)))[()]


def plog(a: Any) -> Any:
    """GPTIPS's protected logarithm: log|a|, and 0 where that is infinite."""
    return np.where(np.isinf(log_abs(a)), 0.0, log_abs(a))[()]


@np.errstate(all="ignore")
def aq(a: Any, b: Any) -> Any:
    """The analytic quotient, a / sqrt(1 + b^2)."""
    return a / np.sqrt(1.0 + b * b)


@np.errstate(all="ignore")
def gptips_div(a: Any, b: Any) -> Any:
    """GPTIPS's protected division: 0 where the quotient is infinite; 0 / 0 stays NaN."""
    return np.where(np.isinf(np.divide(a, b)), 0.0, np.divide(a, b))[()]


@np.errstate(all="ignore")
def efs_div(a: Any, b: Any) -> Any:
    """EFS's protected division: 1 where |b| < 1e-6."""
    return np.where(np.abs(b) < EFS_THRESHOLD, 1.0, np.divide(a, b))[()]


def efs_log(a: Any) -> Any:
    """EFS's protected logarithm: log|a|, and 0 where |a| < 1e-6."""
    return np.where(np.abs(a) < EFS_THRESHOLD, 0.0, log_abs(a))[()]


def inv(a: Any) -> Any:
    """1 / a, for integers too, for which ``np.reciprocal`` truncates the result."""
    return np.divide(1.0, a)


def cube(a: Any) -> Any:
    return a * a * a


def add3(a: Any, b: Any, c: Any) -> Any:
    return a + b + c


def mul3(a: Any, b: Any, c: Any) -> Any:
    return a * b * c


def if_then_else(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


# Checkpoints hash the names _as_number, function and predicate, so they must not change.
def _as_number(name: str, predicate: np.ufunc) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        """A comparison or logical operator that returns 1.0 or 0.0, which is a valid argument of any primitive."""
        return predicate(*arguments).astype(float)

    function.__name__ = function.__qualname__ = name
    return function


lt = _as_number("lt", np.less)
le = _as_number("le", np.less_equal)
gt = _as_number("gt", np.greater)
ge = _as_number("ge", np.greater_equal)
eq = _as_number("eq", np.equal)
ne = _as_number("ne", np.not_equal)
and_ = _as_number("and_", np.logical_and)
or_ = _as_number("or_", np.logical_or)
xor = _as_number("xor", np.logical_xor)
not_ = _as_number("not_", np.logical_not)
