"""Copies a function and replaces its globals by proxies, without modifying the function or its modules."""

import builtins
import dis
import inspect
import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..lazy_imports import resolve_lazy_import
from .paths import abort_tracing
from .proxies import PROXIES

_SCALAR_TYPES = int | float | str | np.number | np.bool_ | None
_MISSING = object()
_ERRSTATE_WRAPPER_CODE = np.errstate()(lambda: None).__code__
"""The code of every function that is decorated with ``np.errstate``."""


def _find_persistent_writes(code: CodeType, closure_names: frozenset[str]) -> Iterator[str]:
    """Yield the globals, attributes and ``closure_names`` that ``code`` assigns or deletes."""
    for instruction in dis.get_instructions(code):
        action, _, scope = instruction.opname.partition("_")
        is_persistent = scope in ("GLOBAL", "ATTR") or (scope == "DEREF" and instruction.argval in closure_names)
        if action in ("STORE", "DELETE") and is_persistent:
            yield instruction.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _find_persistent_writes(inner, closure_names & set(inner.co_freevars))


class Sandbox:
    """Creates the copies, and records every external value that they read."""

    def __init__(self) -> None:
        self._reads: dict[tuple[int, Any, Any], tuple[Any, Any]] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}

    def is_current(self) -> bool:
        """Return whether every recorded value is unchanged."""
        try:
            for (_, getter, key), (owner, recorded) in self._reads.items():
                if not _is_unchanged(getter(owner, key), recorded):
                    return False
        except LookupError, AttributeError, ValueError:
            return False
        return True

    def record_read(self, getter: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
        value = getter(owner, key)
        self._reads[id(owner), getter, key] = owner, value
        return value

    def copy(self, value: Any, name: str) -> Any:
        if isinstance(value, _SCALAR_TYPES) or (isinstance(value, type) and issubclass(value, BaseException)):
            return value
        if id(value) in PROXIES:
            return PROXIES[id(value)]
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._create_copy(value, name)
        return self._copies[id(value)][1]

    def _create_copy(self, value: Any, name: str) -> Any:
        if type(value) is tuple:
            return tuple(self.copy(item, name) for item in value)
        if isinstance(value, partial):
            options = {key: self.copy(self.record_read(dict.get, value.keywords, key), key) for key in value.keywords}
            return partial(self.copy(value.func, name), *self.copy(value.args, name), **options)
        if isinstance(value, MethodType):
            return MethodType(self.copy(value.__func__, name), self.copy(value.__self__, name))
        if isinstance(value, FunctionType) and value.__code__ == _ERRSTATE_WRAPPER_CODE:
            return inspect.getclosurevars(value).nonlocals["self"](self.copy(vars(value)["__wrapped__"], name))
        if isinstance(value, FunctionType) and (value.__module__ or "").partition(".")[0] not in ("numpy", "random"):
            return self._copy_function(value)
        return _ReadOnlyProxy(self, value, name)

    def _copy_function(self, function: FunctionType) -> FunctionType:
        code = self.record_read(getattr, function, "__code__")
        for name in _find_persistent_writes(code, frozenset(code.co_freevars)):
            abort_tracing(f"it stores state in {name}")
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, _Globals(self, function), closure=cells)
        # Register the copy first, since the closure may contain the function itself.
        self._copies[id(function)] = function, copy
        for name, cell, original in zip(code.co_freevars, cells, function.__closure__ or ()):
            cell.cell_contents = self.copy(self.record_read(getattr, original, "cell_contents"), name)
        copy.__defaults__ = self.copy(self.record_read(getattr, function, "__defaults__"), "a default")
        if defaults := self.record_read(getattr, function, "__kwdefaults__"):
            copy.__kwdefaults__ = {key: self.copy(self.record_read(dict.get, defaults, key), key) for key in defaults}
        return copy


def _is_unchanged(current: Any, recorded: Any) -> bool:
    if current is recorded:
        return True
    # Each read may create a new scalar or bound method, so those are compared by value.
    return type(current) is type(recorded) and isinstance(current, _SCALAR_TYPES | MethodType) and current == recorded


def _get_global(function: Any, name: str) -> Any:
    return resolve_lazy_import(function.__globals__.get(name, function.__builtins__.get(name, _MISSING)))


class _Globals(dict):
    """A function's globals, each copied when it is read."""

    def __init__(self, sandbox: Sandbox, function: FunctionType) -> None:
        def import_module(name: str, _globals: Any, _locals: Any, fromlist: Any, level: int) -> Any:
            return sandbox.copy(builtins.__import__(name, function.__globals__, None, fromlist, level), name)

        super().__init__(__builtins__={"__import__": import_module})
        self.sandbox = sandbox
        self.function = function

    def __missing__(self, name: str) -> Any:
        value = self.sandbox.record_read(_get_global, self.function, name)
        if value is _MISSING:
            abort_tracing(f"{name} is not defined")
        return self.sandbox.copy(value, name)


class _ReadOnlyProxy:
    """A read-only proxy for any other object, such as a module or a dictionary of settings."""

    def __init__(self, sandbox: Sandbox, target: Any, name: str) -> None:
        self.__sandbox = sandbox
        self.__target = target
        self.__name = name

    def __read_member(self, getter: Callable[[Any, Any], Any], key: Any, name: str) -> Any:
        try:
            value = self.__sandbox.record_read(getter, self.__target, key)
        except LookupError, AttributeError, TypeError:
            abort_tracing(f"it reads {name}, which does not exist")
        return self.__sandbox.copy(value, name)

    def __getattr__(self, attribute: str) -> Any:
        name = f"{self.__name}.{attribute}"
        stored = inspect.getattr_static(self.__target, attribute, _MISSING)
        if not isinstance(self.__target, ModuleType) and (stored is _MISSING or isinstance(stored, property)):
            abort_tracing(f"it reads {name}, which is computed")
        return self.__read_member(getattr, attribute, name)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | str) or type(self.__target) not in (dict, list, np.ndarray):
            abort_tracing(f"it indexes {self.__name}")
        return self.__read_member(operator.getitem, key, f"{self.__name}[{key!r}]")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        call = inspect.getattr_static(type(self.__target), "__call__", None)
        if not isinstance(call, FunctionType):
            abort_tracing(f"it calls {self.__name}")
        return self.__sandbox.copy(call, self.__name)(self, *arguments, **options)

    def _abort(self, *_: Any) -> Any:
        abort_tracing(f"it uses {self.__name}")

    __bool__ = __eq__ = __ne__ = __hash__ = __len__ = __iter__ = __contains__ = __setitem__ = __delitem__ = _abort
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __mul__ = __rmul__ = __float__ = __enter__ = _abort

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self.__target)
