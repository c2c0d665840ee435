"""The symbolic arguments of a traced function. They record operations, and raise the exceptions that floats would."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .paths import abort_tracing, current_path
from .steps import COMPARISONS, Step, Value, create_select, create_step, is_step
from .table import BUILT_INS, find_built_in

PYTHON, SCALAR, COLUMN = range(3)
"""The promotion levels: a Python number, a NumPy scalar and an array. A result has the highest level of its operands.

Python's arithmetic raises where NumPy's returns inf or NaN.
"""
_MAX_NODE_COUNT = 2000
"""The limit for one symbol. It is low because printed formulas expand shared steps."""
_REFLECTED_COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_LOGICAL_OPERATORS: dict[str, Callable[..., Value]] = {
    "and_": lambda a, b: create_select(a, b, 0.0),
    "or_": lambda a, b: create_select(a, 1.0, b),
    "xor": lambda a, b: create_step("ne", a, b),
    "not_": lambda a: create_select(a, 0.0, 1.0),
}


class Symbol:
    """A float, a boolean or a column of either, whose ``value`` is a formula of the arguments."""

    def __init__(self, value: Value, level: int = PYTHON, is_boolean: bool = False) -> None:
        if isinstance(value, Step) and value.size > _MAX_NODE_COUNT:
            abort_tracing("its trace is too long")
        self.value = value
        self.level = level
        self.is_boolean = is_boolean

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The type that ``isinstance`` tests."""
        types = (bool, np.bool_, np.ndarray) if self.is_boolean else (float, np.float64, np.ndarray)
        return types[self.level]

    def __bool__(self) -> bool:
        if self.level == COLUMN:
            abort_tracing("it uses the truth value of an array")
        return current_path.get().decide_branch(self.value, is_user_condition=True)

    def __abs__(self) -> Symbol:
        return apply_built_in("abs", self)

    def __neg__(self) -> Symbol:
        return apply_built_in("neg", self)

    def __pos__(self) -> Symbol:
        return self.copy()

    def __invert__(self) -> Symbol:
        if self.level == PYTHON:
            abort_tracing("it uses ~ on a Python number")
        return apply_bitwise("not_", self)

    def __getitem__(self, index: Any) -> Symbol:
        """The rows that a mask excludes are computed too, and `__setitem__` discards them."""
        selects_all = index is ... or (index.__class__ is tuple and not index)
        if self.level == PYTHON or not (selects_all or _is_mask(index)):
            abort_tracing("it indexes a number or selects rows")
        return self.copy()

    def __setitem__(self, mask: Any, new_value: Any) -> None:
        if self.level != COLUMN or not _is_mask(mask):
            abort_tracing("it assigns to rows other than by a mask")
        self.value = create_select(mask.value, to_symbol(new_value).value, self.value)

    def copy(self) -> Symbol:
        return Symbol(self.value, self.level, self.is_boolean)

    def __getattr__(self, name: str) -> Any:
        abort_tracing(f"it uses the attribute {name} of a number")


def _is_mask(index: object) -> bool:
    return isinstance(index, Symbol) and index.is_boolean


class Complex:
    """A fractional power of a negative float. It stays complex under arithmetic, and fails the row if returned."""

    __class__ = complex  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        abort_tracing("it computes with a complex number")


def to_symbol(number: Any) -> Symbol:
    if isinstance(number, Symbol):
        return number
    if not isinstance(number, int | float | np.integer | np.bool_):
        abort_tracing(f"it computes with a {type(number).__name__}")
    level = SCALAR if isinstance(number, np.generic) else PYTHON
    return Symbol(float(number), level, type(number) in (bool, np.bool_))


def _is_true_on_path(condition: Symbol) -> bool:
    return current_path.get().decide_branch(condition.value)


def to_boolean(number: Any) -> Symbol:
    return number if _is_mask(number) else apply_built_in("ne", number, 0.0)


def apply_built_in(name: str, *numbers: Any) -> Symbol:
    """Apply a built-in. Python numbers never raise here; NumPy's raise according to the current ``np.errstate``."""
    operands = list(map(to_symbol, numbers))
    level = max(operand.level for operand in operands)
    values = [operand.value for operand in operands]
    if name in _LOGICAL_OPERATORS:
        return Symbol(_LOGICAL_OPERATORS[name](*(to_boolean(operand).value for operand in operands)), level, True)
    if name in COMPARISONS:
        if isinstance(values[0], float):
            name = _REFLECTED_COMPARISONS.get(name, name)
            values = values[::-1]
        if name in ("eq", "ne") and values[0] == values[1]:
            return is_nan(operands[0]) if name == "ne" else apply_built_in("not_", is_nan(operands[0]))
        return Symbol(current_path.get().simplify_condition(create_step(name, *values)), level, True)
    if level != PYTHON and name not in ("mul", "div") and all(operand.is_boolean for operand in operands):
        abort_tracing("it uses NumPy's arithmetic on booleans")
    if name == "pow" and values[1] == 2.0:
        name = "square"
        values = values[:1]
    if name == "sqrt" and not is_step(values[0], "abs") and apply_built_in("lt", operands[0], 0).value == 0.0:
        # The argument is nonnegative on this path. The explicit max makes that visible to interval arithmetic.
        values = [create_step("builtins.max", values[0], 0.0)]
    result = Symbol(create_step(name, *values), level)
    if level != PYTHON and "raise" in np.geterr().values():
        _raise_numpy_errors(name, result, operands)
    return result


def is_nan(a: Any) -> Symbol:
    return apply_built_in("not_", apply_built_in("le", _create_magnitude(a), math.inf))


def is_infinite(a: Any) -> Symbol:
    return apply_built_in("eq", _create_magnitude(a), math.inf)


def is_finite(a: Any) -> Symbol:
    return apply_built_in("lt", _create_magnitude(a), math.inf)


def _create_magnitude(a: Any) -> Symbol:
    return Symbol(create_step("abs", to_symbol(a).value), to_symbol(a).level)


def _is_overflow(result: Symbol, *operands: Any) -> Symbol:
    return reduce(operator.and_, map(is_finite, operands), is_infinite(result))


def _raise_numpy_errors(name: str, result: Symbol, operands: list[Symbol]) -> None:
    modes: Any = np.geterr()
    if result.level == COLUMN or modes["under"] == "raise" or name == "pow":
        abort_tracing("it sets NumPy to raise on underflow, on a power or on an array")
    became_infinite = _is_overflow(result, *operands)
    is_pole = apply_built_in("eq", operands[-1], 0) if name in ("div", "inv") else to_symbol(name.startswith("log"))
    operands_not_nan = (apply_built_in("not_", is_nan(operand)) for operand in operands)
    became_nan = reduce(operator.and_, operands_not_nan, is_nan(result))
    flags = {
        "divide": apply_built_in("and_", became_infinite, is_pole),
        "over": apply_built_in("and_", became_infinite, apply_built_in("not_", is_pole)),
        "invalid": became_nan,
    }
    if any(modes[flag] == "raise" and _is_true_on_path(condition) for flag, condition in flags.items()):
        raise FloatingPointError


_OUTSIDE_DOMAIN: dict[str, Callable[[Any], Symbol]] = {
    **dict.fromkeys(("log", "log2", "log10"), lambda a: a <= 0),
    **dict.fromkeys(("sin", "cos", "tan"), is_infinite),
    **dict.fromkeys(("asin", "acos"), lambda a: abs(a) > 1),
    "log1p": lambda a: a <= -1,
    "sqrt": lambda a: a < 0,
}


def to_python_float(number: Any) -> Symbol:
    if isinstance(number, Complex):
        raise TypeError("must be real number, not complex")
    operand = to_symbol(number)
    if operand.level == COLUMN:
        abort_tracing("it converts an array to a float")
    return Symbol(operand.value)


def apply_math_function(name: str, *numbers: Any) -> Symbol:
    """Apply the function ``name`` of the `math` module."""
    operands = list(map(to_python_float, numbers))
    if name == "pow":
        return _apply_float_power(operands[0], operands[1], is_math_pow=True)
    if name in _OUTSIDE_DOMAIN and _is_true_on_path(_OUTSIDE_DOMAIN[name](*operands)):
        raise ValueError("math domain error")
    result = apply_built_in(name, *operands)
    if name in ("exp", "expm1", "sinh", "cosh") and _is_true_on_path(_is_overflow(result, *operands)):
        raise OverflowError("math range error")
    return result


def _apply_float_power(a: Any, b: Any, is_math_pow: bool) -> Any:
    """Apply ``math.pow(a, b)`` if ``is_math_pow``, and otherwise ``a**b``."""
    if _is_true_on_path((a == 0) & (b < 0) & is_finite(b)):
        raise ValueError if is_math_pow else ZeroDivisionError
    is_complex = _is_true_on_path((a < 0) & (apply_built_in("floor", b) < b) & is_finite(a))
    if is_complex and is_math_pow:
        raise ValueError("math domain error")
    result = apply_built_in("pow", abs(a) if is_complex else a, b)
    if _is_true_on_path(_is_overflow(result, a, b)):
        raise OverflowError
    return Complex() if is_complex else result


def apply_bitwise(name: str, *numbers: Any) -> Symbol:
    if not all(to_symbol(number).is_boolean for number in numbers):
        abort_tracing("it applies a bitwise operator to a number")
    return apply_built_in(name, *numbers)


def _apply_operator(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, Complex) or isinstance(b, Complex):
        if name in ("lt", "le", "gt", "ge"):
            raise TypeError("complex numbers have no order")
        if name not in ("add", "sub", "mul", "div"):
            abort_tracing("it computes with a complex number")
        if name == "div" and not isinstance(b, Complex) and _is_true_on_path(apply_built_in("eq", b, 0)):
            raise ZeroDivisionError
        return Complex()
    if name in _LOGICAL_OPERATORS:
        return apply_bitwise(name, a, b)
    a, b = to_symbol(a), to_symbol(b)
    if a.level == b.level == PYTHON:
        if name == "pow":
            return _apply_float_power(a, b, is_math_pow=False)
        if name == "div" and _is_true_on_path(b == 0):
            raise ZeroDivisionError
    return apply_built_in(name, a, b)


def _create_in_place_operator(name: str) -> Callable[[Symbol, Any], Any]:
    def apply_in_place(self: Symbol, other: Any) -> Any:
        result = _apply_operator(name, self, other)
        if self.level != COLUMN:
            return result
        self.value = result.value
        return self

    return apply_in_place


def _define_operators(cls: Any) -> None:
    # NumPy's scalars delegate an operation to an operand that opts out of ufuncs.
    cls.__array_ufunc__ = None
    for method in (*"add sub mul truediv pow and or xor".split(), *COMPARISONS):
        built_in = find_built_in(getattr(operator, f"__{method}__"), (float, float))
        name = (built_in or BUILT_INS[method]).label
        setattr(cls, f"__{method}__", lambda a, b, name=name: _apply_operator(name, a, b))
        if name not in COMPARISONS:
            setattr(cls, f"__r{method}__", lambda b, a, name=name: _apply_operator(name, a, b))
        if name not in COMPARISONS and cls is Symbol:
            setattr(cls, f"__i{method}__", _create_in_place_operator(name))
    unsupported = "mod rmod floordiv rfloordiv divmod round int index float hash len iter str repr format abs neg bool"
    for method in unsupported.split():
        if vars(cls).get(f"__{method}__") is None:
            name = method.removeprefix("r") if method in ("rmod", "rfloordiv") else method
            setattr(cls, f"__{method}__", lambda *_, name=name: abort_tracing(f"it applies {name} to a number"))


_define_operators(Symbol)
_define_operators(Complex)
