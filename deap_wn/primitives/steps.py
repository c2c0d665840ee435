"""The expression graph of a traced function: steps that apply built-ins, share their operands, and never raise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard
from weakref import WeakValueDictionary

import numpy as np

from .operation import BuiltIn
from .table import BUILT_INS, SELECT

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARRAY_FUNCTIONS = {
    "builtins.max": lambda a, b: np.where(b > a, b, a),
    "builtins.min": lambda a, b: np.where(b < a, b, a),
}


class Argument(NamedTuple):
    position: int


@dataclass(frozen=True, eq=False)
class Step:
    """A built-in applied to earlier values. `create_step` interns steps, so equal steps are identical."""

    operation: BuiltIn
    operands: tuple[Value, ...]
    size: int
    """The node count if the step were expanded to a tree."""


Value = Step | Argument | float
_interned_steps: WeakValueDictionary[tuple[Any, ...], Step] = WeakValueDictionary()


def get_value_key(value: Value) -> Any:
    """Return a dictionary key for which, unlike for floats, -0.0 differs from 0.0 and NaN equals NaN."""
    return value.hex() if isinstance(value, float) else value


@np.errstate(all="ignore")
def _compute_with_numpy(operation: BuiltIn, operands: Sequence[Any]) -> np.ndarray:
    return np.asarray(_ARRAY_FUNCTIONS.get(operation.name, operation.function)(*operands), dtype=float)


def count_value_nodes(*values: Value) -> int:
    """Return the total size of ``values`` if they were expanded to trees."""
    return sum(value.size if isinstance(value, Step) else 1 for value in values)


def create_step(operation: BuiltIn | str, *operands: Value) -> Value:
    """Return the interned step, or its value if all ``operands`` are constants."""
    if isinstance(operation, str):
        operation = BUILT_INS[operation]
    if all(isinstance(operand, float) for operand in operands):
        return float(_compute_with_numpy(operation, operands))
    size = 1 + count_value_nodes(*operands)
    return _interned_steps.setdefault((operation, *map(get_value_key, operands)), Step(operation, operands, size))


def is_step(value: Value, *names: str) -> TypeGuard[Step]:
    return isinstance(value, Step) and value.operation.name in names


def create_select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Return ``if_true if condition else if_false``, simplified to as few steps as possible."""
    if isinstance(condition, float):
        return if_true if condition else if_false
    if get_value_key(if_true) == get_value_key(if_false):
        return if_true
    if is_step(condition, *COMPARISONS) and (if_true, if_false) == (1.0, 0.0):
        return condition
    if is_step(condition, "eq", "ne") and condition.operands[1] == 0.0:
        branches = (if_true, if_false) if condition.operation.name == "ne" else (if_false, if_true)
        return create_select(condition.operands[0], *branches)
    if is_step(if_true, "div") and if_true.operands[1] == condition and if_false == 1.0:
        return create_step("pdiv", *if_true.operands)
    return create_step(SELECT, condition, if_true, if_false)


def collect_steps(*results: Value) -> list[Step]:
    """Return the steps that ``results`` depend on, each after its operands."""
    visited: dict[Step, None] = {}
    pending = list(results)
    while pending:
        value = pending.pop()
        if isinstance(value, Step) and value not in visited:
            visited[value] = None
            pending += value.operands
    return sorted(visited, key=lambda trace_step: trace_step.size)


def evaluate_value(result: Value, arguments: np.ndarray) -> np.ndarray:
    """Evaluate ``result`` with NumPy, on ``arguments`` of shape (arity, rows)."""
    columns: dict[Value, Any] = {Argument(index): column for index, column in enumerate(arguments)}
    for trace_step in collect_steps(result):
        operands = [columns.get(operand, operand) for operand in trace_step.operands]
        columns[trace_step] = _compute_with_numpy(trace_step.operation, operands)
    return np.broadcast_to(columns.get(result, result), arguments.shape[1:])


def create_boundary_values(*thresholds: float) -> np.ndarray:
    """Return zero, infinity, NaN and ``thresholds``, each with both signs and with its adjacent floats."""
    centers = [sign * threshold for threshold in (0.0, math.inf, *thresholds) for sign in (1, -1)]
    neighbors = [math.nextafter(center, direction) for center in centers for direction in (-math.inf, math.inf)]
    return np.append(np.unique([*centers, *neighbors, math.nan]), -0.0)
