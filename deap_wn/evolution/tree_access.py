"""Tests whether a script's ``evaluate`` uses a tree for anything but one call of ``gp.compile``."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from deap import gp

from .individuals import clone
from .user_functions import call_objective

_RECORDED_METHODS = (
    "__getattribute__", "__setattr__", "__len__", "__iter__", "__reversed__",
    "__getitem__", "__setitem__", "__contains__", "__eq__", "__repr__",
)  # fmt: skip


def _create_recording_class(tree: gp.PrimitiveTree, accesses: list[str]) -> type:
    """Return a subclass of the tree's class that appends the name of each operation to ``accesses``."""
    tree_class, source = type(tree), str(tree)

    def create_recording_method(name: str) -> Callable[..., Any]:
        def call_method(instance: Any, *arguments: Any) -> Any:
            accesses.append(name)
            return getattr(tree_class, name)(instance, *arguments)

        return call_method

    def get_source(_instance: Any) -> str:
        is_compiling = sys._getframe(1).f_code is gp.compile.__code__
        accesses.append("compile" if is_compiling else "__str__")
        return source

    methods = {name: create_recording_method(name) for name in _RECORDED_METHODS} | {"__str__": get_source}
    # The metaclass of DEAP's creator has a constructor with another signature.
    return type.__new__(type(tree_class), tree_class.__name__, (tree_class,), methods)


def is_compile_only(evaluate: Callable[[Any], Any], tree: Any) -> bool:
    """Return whether ``evaluate`` passes ``tree`` to ``gp.compile`` once, and neither inspects nor retains it.

    A feasibility test must inspect the tree, or compile it again, even if the tree passes the test. So this detects
    a branch that no probe takes. It also detects an ``evaluate`` that sets attributes or edits the tree.
    """
    if not isinstance(tree, gp.PrimitiveTree):
        return False
    accesses: list[str] = []
    recorded_tree = clone(tree)
    recorded_tree.__class__ = _create_recording_class(tree, accesses)
    try:
        call_objective(evaluate, recorded_tree)
    finally:
        object.__setattr__(recorded_tree, "__class__", type(tree))
    reference = weakref.ref(recorded_tree)
    del recorded_tree
    return accesses == ["compile"] and reference() is None
