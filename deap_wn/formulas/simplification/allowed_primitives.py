"""`AllowedPrimitives`: the primitives that a rewritten formula may use, indexed by canonical name."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ...machine.tokens import Input, Tokens
from ...primitives.operation import BuiltIn, Operation
from ...primitives.table import MAGNITUDE_VARIANTS
from .display_form import remove_inactive_protections


class MissingPrimitiveError(ArithmeticError):
    """The formula requires a primitive that is not allowed."""


@lru_cache(maxsize=256)
def get_canonical_name(operation: Operation) -> str | Operation:
    """Return the label of the built-in that ``operation`` is, wraps or protects, or else ``operation`` itself."""
    unwrapped = operation.canonical
    if isinstance(unwrapped, BuiltIn):
        if unwrapped.unprotected and unwrapped.label not in MAGNITUDE_VARIANTS:
            return unwrapped.unprotected[0]
        return unwrapped.label
    arguments = tuple(map(Input, range(operation.arity)))
    positive_ranges = np.outer([1.0, 2.0], np.ones(operation.arity))
    root, *rest = remove_inactive_protections((operation, *arguments), positive_ranges)
    return root.label if isinstance(root, BuiltIn) and tuple(rest) == arguments else operation


class AllowedPrimitives:
    """Primitives by canonical name. If several have the same canonical name, the first is used."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._operations: dict[str | Operation, Operation] = {}
        for operation in operations:
            self._operations.setdefault(get_canonical_name(operation), operation)

    def __contains__(self, name: str | Operation) -> bool:
        return name in self._operations

    def __getitem__(self, name: str | Operation) -> Operation:
        if name not in self._operations:
            raise MissingPrimitiveError(name)
        return self._operations[name]

    def build_call(self, name: str | Operation, *arguments: Tokens) -> Tokens:
        return sum(arguments, (self[name],))
