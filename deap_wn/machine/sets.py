"""Construction of primitive sets, and a report of which primitives are compiled."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from deap import gp

from ..primitives.foreign import Foreign
from ..primitives.operation import Operation
from ..primitives.table import BUILT_INS, PUBLIC_BUILT_INS
from ..validation import check_choice, check_count, validate_distinct_names
from .encoding import get_codec

THESIS_FUNCTIONS = ("add", "sub", "mul", "pdiv", "sin", "cos")


def _uniform(low: float, high: float) -> float:
    return random.uniform(low, high)


@cache
def _get_cached_ephemeral(low: float, high: float) -> gp.MetaEphemeral:
    """Return one class per range, because DEAP never releases an ephemeral class."""
    return create_uniform_ephemeral(low, high)


def get_uniform_range(ephemeral: gp.MetaEphemeral) -> tuple[float, float] | None:
    """Return the range of one of this package's ephemeral constants, and None for any other."""
    function = ephemeral.func
    return function.args if isinstance(function, partial) and function.func is _uniform else None  # type: ignore[return-value]


def create_uniform_ephemeral(low: float, high: float) -> gp.MetaEphemeral:
    return gp.MetaEphemeral("constant", partial(_uniform, low, high))


def get_built_in(name: str) -> Operation:
    check_choice("A function's name", name, PUBLIC_BUILT_INS)
    return PUBLIC_BUILT_INS[name]


def build_pset_from_operations(operations: Sequence[Operation], n_inputs: int) -> gp.PrimitiveSet:
    """Build a primitive set of ``operations``, in order, with inputs named x0, x1 and so on.

    A user primitive whose name is in use, or is that of a built-in, gets trailing underscores.
    """
    pset = gp.PrimitiveSet("main", n_inputs, prefix="x")
    for operation in operations:
        name = operation.name.replace(".", "_")
        reserved_names = [*pset.mapping, *BUILT_INS, "constant"] if isinstance(operation, Foreign) else []
        while name in reserved_names:
            name += "_"
        gp.PrimitiveSetTyped.addPrimitive(pset, operation.function, [object] * operation.arity, object, name)
    return pset


def primitive_set(
    n_inputs: int,
    functions: Sequence[str] = THESIS_FUNCTIONS,
    constants: tuple[float, float] | None = (-1000.0, 1000.0),
    names: Sequence[str] | None = None,
) -> gp.PrimitiveSet:
    """Create a ``gp.PrimitiveSet`` of compiled primitives; by default those of the thesis.

    Parameters
    ----------
    n_inputs : int
    functions : sequence of str
        Names from the table in ``docs/primitives.md``.
    constants : (low, high) or None
        The range of the uniform ephemeral constants, or None for no constants.
    names : sequence of str, optional
        The inputs' names; by default x0, x1 and so on.
    """
    check_count("n_inputs", n_inputs, 1)
    if isinstance(functions, str) or len(functions) == 0:
        raise ValueError(f"functions must be a list of names, such as ['add', 'mul']; got {functions!r}.")
    pset = build_pset_from_operations([get_built_in(name) for name in functions], n_inputs)
    if constants is not None:
        if np.shape(constants) != (2,) or not np.isfinite(constants).all() or constants[0] > constants[1]:
            raise ValueError(f"constants must be a finite (low, high) or None; got {constants!r}.")
        ephemeral = pset.mapping["constant"] = _get_cached_ephemeral(float(constants[0]), float(constants[1]))
        pset.addEphemeralConstant("constant", ephemeral.func)
    if names is not None:
        names = validate_distinct_names(names)
        if len(names) != n_inputs:
            raise ValueError(f"n_inputs is {n_inputs}, but names has {len(names)} entries.")
        if conflicts := set(names) & (set(pset.mapping) - set(pset.arguments)):
            raise ValueError(f"{conflicts.pop()!r} names a primitive. Pass a DataFrame to use it as a column name.")
        # Rename through temporary names, because a new name may be another input's old name.
        pset.renameArguments(**{old: f"\0{old}" for old in pset.arguments})
        pset.renameArguments(**dict(zip(pset.arguments, names)))
    return pset


@dataclass(frozen=True, repr=False)
class PrimitiveReport:
    """The names of a set's primitives, grouped by how they run. Its ``repr`` includes advice."""

    compiled: tuple[str, ...]
    on_columns: tuple[str, ...]
    row_by_row: tuple[str, ...]
    traced: tuple[str, ...]
    """The compiled primitives that are user functions."""
    reasons: dict[str, str] = field(hash=False)
    """For each primitive that runs in Python, why it could not be traced."""

    def __repr__(self) -> str:
        lines = [f"Compiled: {', '.join(self.compiled) or 'none'}"]
        if self.traced:
            lines.append(f"Of those, traced from user functions: {', '.join(self.traced)}")
        for name, reason in self.reasons.items():
            mode = "on whole columns" if name in self.on_columns else "row by row (slowest)"
            lines.append(f"In Python, {mode}: {name}, because {reason}")
        if self.reasons:
            lines.append(
                "A function is compiled if it keeps no state and uses only arithmetic, conditions, and the math and "
                "numpy functions in docs/primitives.md. Otherwise, decorate it with numba.vectorize, and it runs "
                "on whole columns."
            )
        return "\n".join(lines)


def primitive_report(pset: gp.PrimitiveSetTyped) -> PrimitiveReport:
    """Report which primitives of ``pset`` are compiled, and why the others are not."""
    operations = get_codec(pset).operations
    user_operations = {name: operation for name, operation in operations.items() if isinstance(operation, Foreign)}
    reasons = {
        name: operation.untraceable_reason for name, operation in user_operations.items() if operation.trace is None
    }
    return PrimitiveReport(
        compiled=tuple(name for name in operations if name not in reasons),
        on_columns=tuple(name for name in reasons if user_operations[name].convention != "rows"),
        row_by_row=tuple(name for name in reasons if user_operations[name].convention == "rows"),
        traced=tuple(name for name in user_operations if name not in reasons),
        reasons=reasons,
    )
