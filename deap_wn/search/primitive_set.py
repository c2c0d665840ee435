"""Conversion of `WNRegressor`'s ``functions`` to operations, and to the primitive set of its search."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from deap import gp

from ..machine.sets import build_pset_from_operations, create_uniform_ephemeral, get_built_in
from ..machine.tokens import Tokens
from ..primitives.foreign import create_validated_primitive
from ..primitives.operation import Operation
from ..primitives.table import BUILT_INS, PUBLIC_BUILT_INS, find_built_in

DEFAULT_FUNCTIONS = tuple("add mul div square cube sqrt pow log exp sin cos tanh asin atan".split())
_SUBSTITUTES = {
    BUILT_INS["div"]: BUILT_INS["inv"],
    BUILT_INS["pow"]: BUILT_INS["ppow"],
    BUILT_INS["log"]: BUILT_INS["log_abs"],
}
"""The search's replacements for the user's functions. The simplifier restores the originals where that is safe."""
_BUILT_IN_ARITIES = (1, 2, 3)


def _resolve_operation(function: str | Callable[..., Any]) -> Operation:
    if not callable(function):
        return get_built_in(function)
    # Built-ins are looked up first, since Python cannot inspect the signature of functions such as math.log and max.
    for arity in _BUILT_IN_ARITIES:
        if operation := find_built_in(function, (float,) * arity):
            return PUBLIC_BUILT_INS[operation.label]
    name = getattr(function, "__name__", "")
    arity = getattr(function, "nin", None) or _count_required_arguments(function)
    if arity == 0 or not name.isidentifier():
        raise ValueError(f"{function!r} needs a name and at least one named argument; wrap it in a def.")
    return create_validated_primitive(name, function, ["float"] * arity).freeze()


def _count_required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    except ValueError:
        return 0
    positional_kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(parameter.default is parameter.empty and parameter.kind in positional_kinds for parameter in parameters)


def resolve_operations(functions: Sequence[str | Callable[..., Any]] | None) -> list[Operation]:
    operations = list(map(_resolve_operation, DEFAULT_FUNCTIONS if functions is None else functions))
    if len({operation.name for operation in operations}) < len({operation.function for operation in operations}):
        raise ValueError("Two of the functions have the same name, which would make a formula ambiguous.")
    return operations


@cache
def _get_constant_class() -> gp.MetaEphemeral:
    constant = create_uniform_ephemeral(-1.0, 1.0)
    constant.arity = 0  # Terminal.arity is a property, which is too slow for the inner loops that read it.
    return constant


def create_search_pset(
    operations: Sequence[Operation], initial_genes: Iterable[Tokens], input_count: int
) -> tuple[gp.PrimitiveSet, tuple[str, ...]]:
    """Return the primitive set of the search, and the names of the primitives that new genes may use.

    The set also has the primitives that weighted sums and ``initial_genes`` need.
    """
    allowed = [_SUBSTITUTES.get(operation, operation) for operation in operations]  # type: ignore[call-overload]
    required = (token for gene in initial_genes for token in gene if isinstance(token, Operation))
    all_operations = list(dict.fromkeys([BUILT_INS["add"], BUILT_INS["mul"], *allowed, *required]))
    pset = build_pset_from_operations(all_operations, input_count)
    pset.mapping["constant"] = _get_constant_class()
    pset.addEphemeralConstant("constant", _get_constant_class().func)
    pairs = zip(pset.primitives[object], all_operations)
    return pset, tuple(primitive.name for primitive, operation in pairs if operation in allowed)
