"""Proxies that replace Python's and NumPy's functions in a traced function, and accept symbols."""

import contextlib
import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from .paths import abort_tracing
from .steps import create_select
from .symbols import (
    COLUMN,
    PYTHON,
    SCALAR,
    Complex,
    Symbol,
    apply_bitwise,
    apply_built_in,
    apply_math_function,
    is_finite,
    is_infinite,
    is_nan,
    to_boolean,
    to_python_float,
    to_symbol,
)
from .table import BUILT_INS

Function = Callable[..., Any]


def _promote_to_numpy(number: Any, *other_operands: Any) -> Symbol:
    """Return ``number`` at the highest promotion level of the arguments, and at least as a NumPy scalar."""
    level = max(SCALAR, *(to_symbol(operand).level for operand in (number, *other_operands)))
    return Symbol(to_symbol(number).value, level, to_symbol(number).is_boolean)


def _trace_where(condition: Any, a: Any, b: Any) -> Symbol:
    value = create_select(to_boolean(condition).value, to_symbol(a).value, to_symbol(b).value)
    is_boolean = to_symbol(a).is_boolean and to_symbol(b).is_boolean
    return _promote_to_numpy(Symbol(value, PYTHON, is_boolean), condition, a, b)


def _create_ufunc(function: Function) -> Function:
    def call(*numbers: Any, out: Any = None, where: Any = True) -> Symbol:
        result = function(*map(_promote_to_numpy, numbers))
        if out is None:
            return result if where is True else abort_tracing("it passes where= to a ufunc without out=")
        out.value = _trace_where(where, result, out).value
        return out

    return call


def _trace_clip(a: Any, a_min: Any = None, a_max: Any = None) -> Symbol:
    if a_min is not None:
        a = apply_built_in("max", a, a_min)
    if a_max is not None:
        a = apply_built_in("min", a, a_max)
    return _promote_to_numpy(a)


def _trace_nan_to_num(a: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Symbol:
    high = sys.float_info.max if posinf is None else posinf
    low = -sys.float_info.max if neginf is None else neginf
    return _trace_where(is_nan(a), nan, _trace_where(a == math.inf, high, _trace_where(a == -math.inf, low, a)))


def _trace_array(a: Any, dtype: Any = None, *, copy: bool) -> Symbol:
    if dtype is not None and np.dtype(dtype) != float:
        abort_tracing(f"it converts to {np.dtype(dtype)}")
    source = to_symbol(a)
    if not copy and source.level == COLUMN and not source.is_boolean:
        return source
    return _promote_to_numpy(Symbol(source.value, PYTHON, source.is_boolean and dtype is None), a)


def _trace_full_like(a: Any, fill_value: Any, dtype: Any = None) -> Symbol:
    return _promote_to_numpy(_trace_array(Symbol(to_symbol(fill_value).value), dtype, copy=True), a)


def _trace_extremum(function: Function, *numbers: Any) -> Any:
    """Trace ``max`` or ``min`` without branching, unless a NumPy operand makes the result's type depend on values."""
    candidates = list(map(to_symbol, numbers[0] if len(numbers) == 1 else numbers))
    if any(candidate.level != PYTHON for candidate in candidates):
        return function(candidates)
    return reduce(partial(apply_built_in, f"builtins.{function.__name__}"), candidates)


def _trace_log(a: Any, base: Any = None) -> Any:
    log: Any = partial(apply_math_function, "log")
    return log(a) if base is None else log(a) / log(base)


def _build_symbolic_functions() -> dict[Function, Function]:
    """Return the implementation for symbols of each supported function."""
    table: dict[Function, Function] = {}
    for built_in in BUILT_INS.values():
        for function in (built_in.function, *built_in.aliases):
            if getattr(function, "__module__", "") == "math":
                table[function] = partial(apply_math_function, built_in.label)
            elif isinstance(function, np.ufunc):
                table[function] = _create_ufunc(partial(apply_built_in, built_in.label))
    predicates = {"isnan": is_nan, "isinf": is_infinite, "isfinite": is_finite}
    for name, predicate in predicates.items():
        table[getattr(np, name)] = _create_ufunc(predicate)
        table[getattr(math, name)] = partial(lambda predicate, a: predicate(to_python_float(a)), predicate)
    return table | {
        float: to_python_float,
        max: partial(_trace_extremum, max),
        min: partial(_trace_extremum, min),
        math.log: _trace_log,
        np.float64: lambda a: _trace_array(a, float, copy=True),
        np.invert: _create_ufunc(partial(apply_bitwise, "not_")),
        np.where: _trace_where,
        np.clip: _trace_clip,
        np.nan_to_num: _trace_nan_to_num,
        np.isscalar: lambda a: to_symbol(a).level != COLUMN,
        np.array: partial(_trace_array, copy=True),
        np.asarray: partial(_trace_array, copy=False),
        np.copy: partial(_trace_array, copy=True),
        np.full_like: _trace_full_like,
        np.ones_like: partial(_trace_full_like, fill_value=1.0),
        np.zeros_like: partial(_trace_full_like, fill_value=0.0),
    }


def _contains_symbol(value: Any) -> bool:
    if isinstance(value, Symbol | Complex):
        return True
    return isinstance(value, list | tuple) and any(map(_contains_symbol, value))


def _unwrap_proxies(value: Any) -> Any:
    """Replace each proxy by its original function or type, as ``isinstance`` and ``dtype=`` require."""
    if type(value) is tuple:
        return tuple(map(_unwrap_proxies, value))
    return value.original if type(value) is FunctionProxy else value


class FunctionProxy:
    """Calls ``symbolic`` if an argument contains a symbol, and otherwise ``original``."""

    def __init__(self, original: Function, symbolic: Function) -> None:
        self.original = original
        self._symbolic = symbolic

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        arguments = _unwrap_proxies(arguments)
        options = {name: _unwrap_proxies(value) for name, value in options.items()}
        if not _contains_symbol([*arguments, *options.values()]):
            return self.original(*arguments, **options)
        try:
            return self._symbolic(*arguments, **options)
        except TypeError, AttributeError:
            if any(isinstance(argument, Complex) for argument in arguments):
                raise
            abort_tracing(f"it calls {self.original.__name__} with unsupported arguments")

    def __or__(self, other: Any) -> Any:
        return self.original | _unwrap_proxies(other)

    __ror__ = __or__


_PASS_THROUGH = (
    abs, pow, sum, all, any, bool, int, complex, range, len, tuple, list, zip, map, enumerate, reversed, sorted, round,
    operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.abs, operator.pow,
    operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, operator.not_,
    np.errstate, np.ndarray, np.generic, np.floating, np.number, contextlib.suppress,
)  # fmt: skip

PROXIES: dict[int, Any] = {
    **{id(function): function for function in _PASS_THROUGH},
    **{id(function): FunctionProxy(function, symbolic) for function, symbolic in _build_symbolic_functions().items()},
    **{id(function): FunctionProxy(function, function) for function in (isinstance, np.finfo)},
}
"""The replacement for each function, by its ``id``. Any other library function may have state, and is not called."""
