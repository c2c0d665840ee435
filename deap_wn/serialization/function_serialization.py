"""Pickling of user functions.

A function is stored by value, as bytecode with a snapshot of everything that it reads. Another Python version cannot
run that bytecode, so it takes the bytecode of an equivalent function from one of the user's modules.
"""

import inspect
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from importlib import import_module
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .bytecode import RUNNING_VERSION, StoredCode, are_equivalent, detect_version
from .snapshots import (
    CACHED_FUNCTION_TYPE,
    SNAPSHOT_MODULE_NAME,
    find_global_names,
    is_library_member,
    is_library_namespace,
    take_snapshot,
    walk_code,
)

_TRAILER_PREFIX = b"\ncompiled for "
_VERSION_TRAILER = _TRAILER_PREFIX + sys.implementation.cache_tag.encode()
"""Appended after the pickle's STOP opcode, where unpicklers ignore it."""
PICKLING_ERRORS = (pickle.PicklingError, TypeError, ValueError, RuntimeError)
"""What objects such as locks, ctypes pointers and process pools raise when they are pickled."""
_active_ids: ContextVar[frozenset[int]] = ContextVar("active_ids", default=frozenset())
"""The ids of the values that `dumps` is pickling. It is re-entered for each estimator or front that a value reads."""


class UndefinedFunctionError(pickle.UnpicklingError):
    """A pickle has a function that another Python compiled, and no user module defines an equivalent one."""


def _is_user_module(module: Any) -> bool:
    return isinstance(module, ModuleType) and not is_library_namespace(vars(module))


def _get_module_code(module: ModuleType) -> Iterator[CodeType]:
    """Yield the code of the module's functions and methods, and that of its source file, which has its lambdas too."""
    values = list(vars(module).values())
    members = [member for value in values if type(value) is type for member in vars(value).values()]
    for value in values + members:
        if type(value) in (FunctionType, staticmethod, CACHED_FUNCTION_TYPE):
            with suppress(AttributeError):  # A wrapper of a built-in function has no code.
                yield inspect.unwrap(value).__code__
    with suppress(OSError, TypeError, SyntaxError):  # A notebook has no source file.
        yield compile(inspect.getsource(module), module.__name__, "exec")


def _find_equivalent_code(stored: StoredCode, module_name: str | None) -> CodeType:
    """Return code with the qualified name and the operations of ``stored``, from its module or another user module."""
    modules = [module for module in list(sys.modules.values()) if _is_user_module(module)]
    with suppress(ImportError):
        modules.insert(0, import_module(module_name or "__main__"))
    version = detect_version(stored)
    for module in modules:
        for code in chain.from_iterable(map(walk_code, _get_module_code(module))):
            if version and code.co_qualname == stored.co_qualname and are_equivalent(stored, code, version):
                return code
    raise UndefinedFunctionError(
        f"The pickle has your function {stored.co_qualname}, from line {stored.co_firstlineno} of its script, as "
        "another version of Python compiled it, and no function of that name in your modules has equivalent "
        "bytecode. Define it unchanged at the top level before you load the pickle. Or open the pickle with the Python "
        "that wrote it, and use Model.save."
    )


def _make_function(
    constructor: Callable[..., FunctionType], code: CodeType | StoredCode, namespace: dict[str, Any], *arguments: Any
) -> FunctionType:
    if isinstance(code, StoredCode):
        code = _find_equivalent_code(code, namespace.get("__name__"))
    return constructor(code, namespace, *arguments)


class _Unpickler(pickle.Unpickler):
    """Intercepts cloudpickle's constructors of code objects and functions."""

    def __init__(self, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled))
        self.has_trailer = _TRAILER_PREFIX in pickled[-2 * len(_VERSION_TRAILER) :]

    def find_class(self, module: str, name: str) -> Any:
        value = super().find_class(module, name)
        match module.partition(".")[0], name:
            case "cloudpickle", "_builtin_type":
                return lambda type_name: self._create_code if type_name == "CodeType" else value(type_name)
            case "cloudpickle", "_make_function":
                return partial(_make_function, value)
        return value

    def _create_code(self, *arguments: Any) -> CodeType | StoredCode:
        stored = StoredCode(*arguments)
        is_native = not self.has_trailer and detect_version(stored) == RUNNING_VERSION
        return CodeType(*arguments) if is_native else stored


class _SnapshotPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._library_globals: dict[int, tuple[ModuleType, str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            self._record_library_globals(value)
        elif isinstance(value, ModuleType):
            # As state, the entries may refer back to the module. cloudpickle's reducer would recurse infinitely.
            if value.__name__ == SNAPSHOT_MODULE_NAME:
                return ModuleType, (SNAPSHOT_MODULE_NAME,), vars(value)
        elif id(value) in self._library_globals:
            return getattr, self._library_globals[id(value)]
        elif isinstance(value, CACHED_FUNCTION_TYPE) and not is_library_member(value):
            # A cached function pickles by name, and the name refers to the original, not to the snapshot.
            return lru_cache, (value.__wrapped__,)
        return super().reducer_override(value)

    def _record_library_globals(self, function: FunctionType) -> None:
        """Mark the globals of a library's wrapper, such as one from ``np.errstate``, to be stored by name."""
        namespace = function.__globals__
        if is_library_namespace(namespace) and not is_library_member(function):
            module = import_module(namespace["__name__"])
            for name in namespace.keys() & find_global_names(function.__code__):
                if not callable(namespace[name]):
                    self._library_globals[id(namespace[name])] = module, name


def dumps(value: Any, original: Any = None) -> bytes:
    """Pickle a snapshot of ``value``.

    If it reads an object that cannot be pickled, such as a lock, importable functions are stored by name instead.
    For a ``value`` that is itself a snapshot, those names are taken from its ``original``.
    """
    if id(value) in _active_ids.get():
        raise pickle.PicklingError(f"{value!r} cannot be pickled, because it reads the object that contains it.")
    with _active_ids.set(_active_ids.get() | {id(value)}):
        file = io.BytesIO()
        try:
            _SnapshotPickler(file).dump(take_snapshot(value).copy)
        except PICKLING_ERRORS:
            return cloudpickle.dumps(value if original is None else original) + _VERSION_TRAILER
    return file.getvalue() + _VERSION_TRAILER


def loads(pickled: bytes) -> Any:
    return pickle.loads(pickled) if pickled.endswith(_VERSION_TRAILER) else _Unpickler(pickled).load()
