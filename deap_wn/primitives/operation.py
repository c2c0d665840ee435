"""The classes that describe a primitive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Rule = Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """A function that a tree may apply: a `BuiltIn`, or a user function (`Foreign`)."""

    name: str
    arity: int
    function: Rule

    @property
    def label(self) -> str:
        """The name in formulas, where ``math.sin`` is just ``sin``."""
        return self.name.rpartition(".")[2]

    @property
    def canonical(self) -> Operation:
        """The equivalent built-in, such as ``add`` for ``lambda a, b: a + b``, or ``self`` if there is none."""
        return self

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class BuiltIn(Operation):
    """An entry in the table of primitives."""

    kernel: Rule
    """Maps the arguments to the result, on `Lanes`."""
    partials: Rule
    """Maps the result and the arguments to the partial derivative for each argument, on `Lanes`."""
    interval: Rule
    """Maps the intervals of the arguments to the interval of the result, on `Lanes`."""
    symbolic: Rule
    """Maps a namespace of sympy functions and the arguments to a sympy expression."""
    aliases: tuple[Rule, ...] = ()
    """Other callables that give the same values as ``function``."""
    raises: Rule | None = None
    """Maps the result and the arguments to a mask of where ``function`` raises on floats, which fails the data row."""
    total: bool = True
    """Whether arguments of moderate magnitude always give a finite result."""
    unprotected: tuple[str, Rule] | None = None
    """The unprotected built-in's name, and a predicate of the guarded argument's bounds: whether the two are equal."""
    guarded_index: int = -1
    """The index of the argument that the protection tests."""
    strict: bool = True
    """Whether an unbounded argument always makes the result unbounded. If not, ``interval`` handles that case."""
