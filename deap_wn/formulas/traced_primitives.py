"""Expansion of traced user primitives for display."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..machine.intervals import compute_proven_bounds
from ..machine.tokens import Tokens, expand_traced_value
from ..primitives.steps import COMPARISONS, Argument, Step, Value, collect_steps, create_step, is_step
from ..primitives.table import BUILT_INS, SELECT
from ..primitives.tracing import Trace

_MAX_INLINED_NODES = 6
"""Above this node count, a primitive's name is more readable than its inlined definition."""


def convert_trace_to_sympy(trace: Trace, functions: Any, arguments: Sequence[Any]) -> Any:
    """Convert ``trace`` to a sympy expression of ``arguments``, with the ``functions`` namespace of `symbolic`."""

    @cache
    def convert_value(value: Value) -> Any:
        if not isinstance(value, Step):
            return arguments[value.position] if isinstance(value, Argument) else functions.number(value)
        if value.operation is SELECT:
            return convert_conditional(value.operands[0], *map(convert_value, value.operands[1:]))
        return functions.apply_operation(value.operation, *map(convert_value, value.operands))

    def convert_conditional(condition: Value, if_true: Any, if_false: Any) -> Any:
        """Nest compound conditions, because sympy's logic would rewrite ``not a < b`` as ``a >= b``."""
        if isinstance(condition, float):
            return if_true if condition else if_false
        if is_step(condition, SELECT.name):
            inner_condition, *branches = condition.operands
            expressions = [convert_conditional(branch, if_true, if_false) for branch in branches]
            return convert_conditional(inner_condition, *expressions)
        if is_step(condition, *COMPARISONS):
            relation = getattr(functions, condition.operation.name.title())(*map(convert_value, condition.operands))
            return functions.choose(relation, if_true, if_false)
        return functions.choose(functions.Eq(convert_value(condition), 0), if_false, if_true)

    return convert_value(trace.value)


def is_protected(trace: Trace) -> bool:
    return any(is_step(traced_step, SELECT.name, "pdiv") for traced_step in collect_steps(trace.value))


def inline_taken_branch(trace: Trace, arguments: Sequence[Tokens], ranges: np.ndarray) -> Tokens | None:
    """Return the inlined primitive if its conditions are constant within ``ranges`` and the taken branch is short."""

    def evaluate_condition(condition: Value) -> bool | None:
        low, high = compute_proven_bounds(expand_traced_value(condition, arguments), *ranges)
        if low > 0 or high < 0:
            return True
        return False if low == high == 0 else None

    @cache
    def resolve_branches(value: Value) -> Value:
        if not isinstance(value, Step):
            return value
        if value.operation is SELECT:
            is_true = evaluate_condition(value.operands[0])
            return value if is_true is None else resolve_branches(value.operands[1 if is_true else 2])
        has_nonzero_divisor = value.operation is BUILT_INS["pdiv"] and evaluate_condition(value.operands[1])
        return create_step("div" if has_nonzero_divisor else value.operation, *map(resolve_branches, value.operands))

    branch = Trace(trace.arity, resolve_branches(trace.value), 0.0)
    if is_protected(branch) or (isinstance(branch.value, Step) and branch.value.size > _MAX_INLINED_NODES):
        return None
    can_fail = evaluate_condition(trace.failure) is not False
    if can_fail or (isinstance(branch.value, float) and not np.isfinite(branch.value)):
        return None
    inlined = expand_traced_value(branch.value, arguments)
    # An argument that occurs twice would double the formula at each level.
    return inlined if len(inlined) <= _MAX_INLINED_NODES + sum(map(len, arguments)) else None
