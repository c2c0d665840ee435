"""The instructions that each opcode expands to: one for a built-in, and several for a traced primitive."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..primitives.operation import BuiltIn
from ..primitives.steps import Argument, Step, Value, collect_steps
from ..primitives.table import BUILT_INS, DEPEND, FAIL, FAN_OUT, OPCODES, SELECT
from ..primitives.tracing import Trace
from .interpreter import FIRST_FOREIGN, INPUT, LITERAL, SLOT, UNUSED


class Routines(NamedTuple):
    """The tables that `translate_trees` reads."""

    headers: np.ndarray
    """For each opcode: its arity, its first step, the number of its steps, and whether one of them may raise."""
    steps: np.ndarray
    """``(opcode, operand, ...)``. Here a `SLOT` is an earlier step of the routine, and an `INPUT` an argument."""
    literals: np.ndarray
    max_step_count: int
    """The maximum step count of any routine."""
    calls_python: bool


def _find_unconditional_dependencies(steps: Sequence[Step]) -> set[Value]:
    """Return the values that the last step depends on, whichever branches are taken."""
    dependencies: dict[Value, set[Value]] = {}
    for step in steps:
        sets = [dependencies.get(operand, {operand}) for operand in step.operands]
        dependencies[step] = sets[0] | (sets[1] & sets[2]) if step.operation is SELECT else set().union(*sets)
    return dependencies[steps[-1]]


def _order_steps(trace: Trace, keep_intermediates: bool) -> list[Step]:
    def append_step(operation: BuiltIn, *operands: Value) -> None:
        steps.append(Step(operation, operands, size=0))

    steps = collect_steps(trace.value, trace.failure)
    if trace.failure != 0.0:
        append_step(FAIL, trace.value, trace.failure)
    elif not steps:
        append_step(BUILT_INS["pos"], trace.value)
    if keep_intermediates:
        # Python computes every argument, so a pole in one counts even where the branch ignores it.
        dependencies = _find_unconditional_dependencies(steps)
        for argument in map(Argument, range(trace.arity)):
            if argument not in dependencies:
                append_step(DEPEND, steps[-1], argument)
    return steps


def _build_routine(trace: Trace, keep_intermediates: bool, literals: list[float]) -> list[list[int]]:
    """Return the instructions of ``trace``, and append its numbers to ``literals``.

    With ``keep_intermediates``, each use of a value but the last reads it through `FAN_OUT`, which sums adjoints.
    """
    steps = _order_steps(trace, keep_intermediates)
    remaining_uses = Counter(operand for step in steps for operand in step.operands)
    encoded_operands: dict[Value, int] = {Argument(i): 8 * i + INPUT for i in range(trace.arity)}
    routine: list[list[int]] = []

    def emit_instruction(*instruction: int) -> int:
        routine.append(list(instruction))
        return 8 * (len(routine) - 1) + SLOT

    def encode_operand(operand: Value) -> int:
        if isinstance(operand, float):
            literals.append(operand)
            return 8 * (len(literals) - 1) + LITERAL
        remaining_uses[operand] -= 1
        if keep_intermediates and remaining_uses[operand]:
            return emit_instruction(OPCODES[FAN_OUT], encoded_operands[operand])
        return encoded_operands[operand]

    for step in steps:
        encoded_operands[step] = emit_instruction(OPCODES[step.operation], *map(encode_operand, step.operands))
    return routine


@lru_cache(maxsize=64)
def get_routines(user_primitives: tuple[Trace | int, ...], keep_intermediates: bool) -> Routines:
    """Build the tables. ``user_primitives`` holds each user primitive's trace, or its arity if it runs in Python."""
    literals: list[float] = []
    raising_opcodes = {opcode for operation, opcode in OPCODES.items() if operation.raises}
    headers = []
    steps: list[list[int]] = []
    for opcode, entry in enumerate([*(operation.arity for operation in OPCODES), *user_primitives]):
        if isinstance(entry, Trace):
            arity = entry.arity
            routine = _build_routine(entry, keep_intermediates, literals)
        else:
            arity = entry
            routine = [[opcode, *(8 * i + INPUT for i in range(entry))]]
        can_raise = any(step[0] >= FIRST_FOREIGN or step[0] in raising_opcodes for step in routine)
        headers.append((arity, len(steps), len(routine), can_raise))
        steps += routine
    width = max(map(len, steps))
    table = np.array(headers, np.int32)
    padded = np.array([step + [UNUSED] * (width - len(step)) for step in steps], np.int32)
    calls_python = int in map(type, user_primitives)
    return Routines(table, padded, np.array(literals, float), int(table[:, 2].max()), calls_python)
