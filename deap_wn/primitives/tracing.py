"""Converts a user function to steps of built-ins, by calling it on symbols once for each execution path."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .operation import BuiltIn
from .paths import ExecutionPath, Untraceable, current_path
from .sandbox import Sandbox
from .steps import (
    Argument,
    Step,
    Value,
    collect_steps,
    count_value_nodes,
    create_boundary_values,
    create_select,
    create_step,
    evaluate_value,
    get_value_key,
)
from .symbols import PYTHON, Complex, Symbol, to_symbol
from .table import BUILT_INS

EVALUATION_ERRORS = (ArithmeticError, ValueError)
"""The exceptions that fail an individual. Any other exception is a bug in the primitive, and propagates."""
_MAX_PATH_COUNT = 64
MAX_STEP_COUNT = 200
MAX_TRACE_NODE_COUNT = 100_000
_TEST_MAGNITUDES = (1.0, 2.0, 3.0, 0.5, 0.37, 7.3, 1e-4, 1e-12, 1e-200, 40.0, 800.0, 1e15, 1e200)
_MAX_TEST_ROW_COUNT = 3000

ReferenceFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | float]]
"""Maps arguments of shape (arity, rows) to the values, and a validity that is NaN in the rows that raised."""


@dataclass(frozen=True, eq=False)
class Trace:
    """A function's ``value``, and the ``failure`` condition on which it raises, as formulas of its arguments."""

    arity: int
    value: Value
    failure: Value

    @property
    def content_key(self) -> Hashable:
        """Equal for traces that have the same steps."""
        return self.arity, get_value_key(self.value), get_value_key(self.failure)

    @property
    def node_count(self) -> int:
        """The size of the value and the failure condition, if they were expanded to trees."""
        return count_value_nodes(self.value, self.failure)

    @cached_property
    def built_in(self) -> BuiltIn | None:
        """The built-in to which the function forwards its arguments, if it does nothing else."""
        if not isinstance(self.value, Step) or self.failure != 0.0:
            return None
        forwards_arguments = self.value.operands == tuple(map(Argument, range(self.arity)))
        return self.value.operation if forwards_arguments and self.value.operation in BUILT_INS.values() else None


class _PathExplorer:
    """Executes every path of a function, on symbols of the promotion ``level``."""

    def __init__(self, function: Any, kinds: Sequence[str], level: int, sandbox: Sandbox) -> None:
        self.function = function
        self.kinds = kinds
        self.level = level
        self.sandbox = sandbox
        self.path_count = 0

    def _create_argument(self, index: int) -> Symbol:
        if self.kinds[index] == "bool":
            return Symbol(create_step("ne", Argument(index), 0.0), self.level, True)
        return Symbol(Argument(index), self.level)

    def _run_path(self, path: ExecutionPath) -> Value | None:
        """Return the function's result on ``path``, or None if it fails there."""
        token = current_path.set(path)
        try:
            copy = self.sandbox.copy(self.function, getattr(self.function, "__name__", "an object"))
            result = copy(*map(self._create_argument, range(len(self.kinds))))
            return None if isinstance(result, Complex) else to_symbol(result).value
        except EVALUATION_ERRORS:
            return None
        except Exception as error:
            raise Untraceable(f"it can raise {type(error).__name__}") from None
        finally:
            current_path.reset(token)
            if path.abort_reason:
                raise Untraceable(path.abort_reason)

    def explore_paths(self, outcomes: Sequence[bool] = ()) -> tuple[Value | None, Value]:
        """Return the value and the failure condition, merged over all paths that start with ``outcomes``."""
        self.path_count += 1
        if self.path_count > _MAX_PATH_COUNT:
            raise Untraceable(f"it has more than {_MAX_PATH_COUNT} paths")
        path = ExecutionPath(outcomes)
        value = self._run_path(path)
        failure: Value = float(value is None)
        if value is None and path.ends_in_user_condition:
            # An explicit raise appears in the formula as a NaN branch. The domain of a log or a root stays implicit.
            value = math.nan
        for depth in reversed(range(len(outcomes), len(path.conditions))):
            condition = path.conditions[depth]
            value_if_true, failure_if_true = self.explore_paths([*path.outcomes[:depth], True])
            failure = create_select(condition, failure_if_true, failure)
            if value_if_true is not None:
                value = value_if_true if value is None else create_select(condition, value_if_true, value)
        return value, failure


def _create_test_arguments(trace: Trace, kinds: Sequence[str]) -> np.ndarray:
    """Return every combination of edge cases, or a sample if there are too many, with shape (arity, rows)."""
    steps = collect_steps(trace.value, trace.failure)
    constants = {operand for trace_step in steps for operand in trace_step.operands if isinstance(operand, float)}
    values = np.concatenate([create_boundary_values(*constants), _TEST_MAGNITUDES, np.negative(_TEST_MAGNITUDES)])
    combination_count = len(values) ** trace.arity
    if combination_count <= _MAX_TEST_ROW_COUNT:
        arguments = np.reshape(np.meshgrid(*[values] * trace.arity), (trace.arity, combination_count))
    else:
        arguments = np.random.default_rng(0).choice(values, (trace.arity, _MAX_TEST_ROW_COUNT))
    for column, kind in zip(arguments, kinds):
        if kind != "float":
            column[:] = column > 0 if kind == "bool" else np.nan_to_num(column).clip(-100, 100).round() + 0.0
    return arguments


def _verify_trace(trace: Trace, kinds: Sequence[str], reference: ReferenceFunction) -> None:
    arguments = _create_test_arguments(trace, kinds)
    try:
        expected, validity = reference(arguments)
    except Exception as error:
        raise Untraceable(f"it can raise {type(error).__name__}") from None
    has_failed = evaluate_value(trace.failure, arguments) != 0
    is_close = np.isclose(evaluate_value(trace.value, arguments), expected, rtol=1e-9, atol=0, equal_nan=True)
    mismatches = arguments.T[(has_failed != np.isnan(validity)) | ~(has_failed | is_close)]
    if len(mismatches):
        raise Untraceable(f"its trace differs from it at ({', '.join(map(repr, mismatches[0].tolist()))})")


def _substitute_raising_variant(trace: Trace) -> Trace:
    """Reduce the trace of a wrapper, such as ``lambda x: math.log(x)``, to the built-in with the same failures."""
    built_in = Trace(trace.arity, trace.value, 0.0).built_in
    if built_in is None:
        return trace
    variants = [variant for variant in BUILT_INS.values() if variant.raises and variant.label == built_in.label]
    for variant in variants:
        for function in (variant.function, *variant.aliases):
            _, failure = _PathExplorer(function, ["float"] * trace.arity, PYTHON, Sandbox()).explore_paths()
            if failure == trace.failure:
                return Trace(trace.arity, create_step(variant, *map(Argument, range(trace.arity))), 0.0)
    return trace


def trace_function(
    function: Any, kinds: Sequence[str], level: int, sandbox: Sandbox, reference: ReferenceFunction
) -> Trace:
    """Return the trace of ``function``. Raise `Untraceable` if there is none that agrees with ``reference``."""
    explorer = _PathExplorer(function, kinds, level, sandbox)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        value, failure = explorer.explore_paths()
        trace = Trace(len(kinds), math.nan if value is None else value, failure)
        if len(collect_steps(trace.value, failure)) > MAX_STEP_COUNT or trace.node_count > MAX_TRACE_NODE_COUNT:
            raise Untraceable("its trace is too long")
        _verify_trace(trace, kinds, reference)
    return _substitute_raising_variant(trace)
