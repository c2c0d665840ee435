"""A `Trace` as JSON data, in the format of ``docs/stored.md``. Decoding validates all of it and executes none."""

import math
from typing import Any

from .steps import Argument, Step, Value, collect_steps, create_step
from .table import BUILT_INS, SELECT
from .tracing import MAX_STEP_COUNT, MAX_TRACE_NODE_COUNT, Trace

_FUNCTIONS = BUILT_INS | {SELECT.name: SELECT}
_NON_FINITE_NUMBERS = ("inf", "-inf", "nan")


def encode_number(value: float) -> float | str:
    """JSON has no literal for an infinity or NaN, so those become text."""
    return value if math.isfinite(value) else repr(value)


def is_finite_number(value: Any) -> bool:
    """Return whether decoded JSON is a number that a float can hold."""
    return (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**1023)


def is_encoded_number(value: Any) -> bool:
    return is_finite_number(value) or value in _NON_FINITE_NUMBERS


def encode_trace(trace: Trace) -> dict[str, Any]:
    step_indices = {traced_step: index for index, traced_step in enumerate(collect_steps(trace.value, trace.failure))}

    def encode_operand(value: Value) -> dict[str, Any]:
        if isinstance(value, Step):
            return {"step": step_indices[value]}
        if isinstance(value, Argument):
            return {"argument": value.position}
        return {"constant": encode_number(value)}

    steps = [[traced_step.operation.name, *map(encode_operand, traced_step.operands)] for traced_step in step_indices]
    return {"steps": steps, "value": encode_operand(trace.value), "failure": encode_operand(trace.failure)}


def _decode_operand(operand: Any, arity: int, earlier_steps: list[Value]) -> Value:
    if isinstance(operand, dict) and len(operand) == 1:
        [(kind, value)] = operand.items()
        if kind == "constant" and is_encoded_number(value):
            return float(value)
        if kind == "argument" and type(value) is int and 0 <= value < arity:
            return Argument(value)
        if kind == "step" and type(value) is int and 0 <= value < len(earlier_steps):
            return earlier_steps[value]
    raise ValueError(f"unknown or out-of-range operand {str(operand)[:80]}")


def _decode_step(entry: Any, arity: int, earlier_steps: list[Value]) -> Value:
    match entry:
        case [str(name), *operands] if name in _FUNCTIONS and len(operands) == _FUNCTIONS[name].arity:
            return create_step(
                _FUNCTIONS[name], *(_decode_operand(operand, arity, earlier_steps) for operand in operands)
            )
    raise ValueError(f"step {str(entry)[:80]} is not a built-in function with its operands")


def decode_trace(document: Any, arity: int) -> Trace:
    """Return the trace of a function of ``arity`` arguments. Raise `ValueError` if ``document`` is invalid."""
    if not isinstance(document, dict) or set(document) != {"steps", "value", "failure"}:
        raise ValueError('a trace must have the fields "steps", "value" and "failure"')
    if not isinstance(document["steps"], list) or len(document["steps"]) > MAX_STEP_COUNT:
        raise ValueError(f'"steps" must be a list of at most {MAX_STEP_COUNT} steps')
    steps: list[Value] = []
    for entry in document["steps"]:
        steps.append(_decode_step(entry, arity, steps))
    value = _decode_operand(document["value"], arity, steps)
    failure = _decode_operand(document["failure"], arity, steps)
    trace = Trace(arity, value, failure)
    if trace.node_count > MAX_TRACE_NODE_COUNT:
        raise ValueError(f"the trace expands to more than {MAX_TRACE_NODE_COUNT:,} nodes")
    return trace
