"""Deep copies of user functions, together with the globals, closures, objects, classes and modules that they read.

``copy.deepcopy`` shares functions, classes and modules with the original. A snapshot shares only the code of installed
libraries, and objects that do not support copying.
"""

import builtins
import copyreg
import dis
import hashlib
import pickle
import re
import site
import sys
import sysconfig
from abc import ABCMeta
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy as shallow_copy
from functools import cache, lru_cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..lazy_imports import resolve_lazy_import

CACHED_FUNCTION_TYPE = type(cache(abs))
SNAPSHOT_MODULE_NAME = "<snapshot>"

_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_CREATE_INSTANCE = copyreg.__newobj__  # type: ignore[attr-defined]
_SCALAR_TYPES = {type(None), bool, int, float, complex, str, bytes, np.float64}
_GENERATED_CLASS_MEMBERS = {
    "__abstractmethods__", "__annotate_func__", "__annotations_cache__", "__dict__", "__slotnames__", "__weakref__",
    "_abc_impl",
}  # fmt: skip


class Snapshot(NamedTuple):
    """A ``copy``, and a ``digest`` of its contents that is comparable within one process."""

    copy: Any
    digest: bytes


def take_snapshot(value: Any) -> Snapshot:
    """Copy ``value`` so that no later assignment or mutation in the user's code affects the copy."""
    copier = _Copier()
    copy = copier.copy_value(value)
    copier.fill_namespaces()
    return Snapshot(copy, copier.hasher.digest())


def is_library_namespace(namespace: Mapping[str, Any]) -> bool:
    """Whether ``namespace`` is the dictionary of an installed module, and not of one of the user's."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package == "__main__":
        return False
    is_installed = str(namespace.get("__file__")).startswith(_LIBRARY_DIRECTORIES)
    return is_installed or package in ("deap", "deap_wn", *sys.builtin_module_names)


def is_library_member(value: Any) -> bool:
    """Whether an installed module has this function or class under its qualified name."""
    module = sys.modules.get(value.__module__)
    if module is None or not is_library_namespace(vars(module)):
        return False
    member: Any = module
    for name in value.__qualname__.split("."):
        member = getattr(member, name, None)
    return isinstance(value, type) or member is value


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield ``code``, and the code of every function nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _walk_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for nested_code in walk_code(code):
        yield from dis.get_instructions(nested_code)


@lru_cache(maxsize=1024)
def find_global_names(code: CodeType) -> tuple[str, ...]:
    """Return the sorted names of the globals that ``code`` reads."""
    instructions = _walk_instructions(code)
    loads = (instruction for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return tuple(sorted({instruction.argval for instruction in loads}))


@lru_cache(maxsize=1024)
def _find_imported_names(code: CodeType) -> tuple[str, ...]:
    """Return the module names in the import statements of ``code``, without the dots of a relative import."""
    instructions = _walk_instructions(code)
    return tuple(instruction.argval for instruction in instructions if instruction.opname == "IMPORT_NAME")


def _import_module_copy(module_copies: Mapping[str, ModuleType], *arguments: Any) -> ModuleType:
    """``__import__`` for a copied function."""
    module = builtins.__import__(*arguments)
    return module_copies.get(module.__name__, module)


def _is_shared(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return is_library_namespace(vars(value))
    if isinstance(value, type):
        # Another metaclass, such as Enum's, cannot build a class from its members.
        return is_library_member(value) or type(value) not in (type, ABCMeta)
    if isinstance(value, FunctionType | CACHED_FUNCTION_TYPE):
        return is_library_member(value)
    if hasattr(type(value), "__del__"):
        return True  # The finalizer of a copy would release a resource that the original still uses.
    # numba compiles the values of globals into its functions.
    return type(value).__module__.startswith("numba.")


def _is_scalar_collection(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    if type(value) is dict:
        return {*map(type, value), *map(type, value.values())} <= _SCALAR_TYPES
    return type(value) in (list, set) and set(map(type, value)) <= _SCALAR_TYPES


class _Copier:
    """Traverses an object graph once, and hashes each value that it copies."""

    def __init__(self) -> None:
        self.hasher = hashlib.sha256()
        # By the id of the original: the visit index, the copy, and the original, which keeps its id in use.
        self._copies: dict[int, tuple[int, Any, Any]] = {}
        self._globals: dict[int, dict[str, Any]] = {}
        self._namespaces: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._imported_modules: dict[str, ModuleType] = {}
        self._referenced_names = {"__getattr__"}

    def copy_value(self, value: Any) -> Any:
        value = resolve_lazy_import(value)
        if type(value) in _SCALAR_TYPES or isinstance(value, np.generic | np.dtype):
            self._hash(value)
            if isinstance(value, str):
                self._referenced_names.update(re.findall(r"\w+", value))
            return value
        if type(value) is tuple:
            self._hash("tuple", len(value))
            return tuple(map(self.copy_value, value))
        if id(value) in self._copies:
            index, copy, _ = self._copies[id(value)]
            self._hash("reference", index)
            return copy
        # A lock, an open file or a connection raises an arbitrary exception when copied, and is shared.
        with suppress(Exception):
            if not _is_shared(value):
                return self._register(value, self._create_copy(value))
        self._copies.pop(id(value), None)
        self._hash("shared", id(value))
        return value

    def fill_namespaces(self) -> None:
        """Copy those entries of the user's modules whose names occur in the copied code and strings."""
        is_complete = False
        while not is_complete:
            is_complete = True
            for source, target in self._namespaces:
                missing_names = sorted((self._referenced_names & source.keys()) - target.keys())
                self._copy_entries(missing_names, source, target)
                is_complete &= not missing_names

    def _hash(self, *values: Any) -> None:
        for value in values:
            self.hasher.update(pickle.dumps(value))

    def _register(self, original: Any, copy: Any) -> Any:
        """Record ``copy`` before its contents are copied, as they may refer to ``original``."""
        return self._copies.setdefault(id(original), (len(self._copies), copy, original))[1]

    def _copy_entries(self, names: list[str], source: Mapping[str, Any], target: dict[str, Any]) -> None:
        for name in names:
            self._hash(name)
            target[name] = self.copy_value(source[name])

    def _create_copy(self, value: Any) -> Any:
        self._hash(type(value).__name__)
        if _is_scalar_collection(value):
            copy = value.copy()
            self._hash(copy)
            return copy
        if isinstance(value, FunctionType):
            return self._copy_function(value)
        if isinstance(value, type):
            return self._copy_class(value)
        if isinstance(value, ModuleType):
            module = ModuleType(SNAPSHOT_MODULE_NAME)
            self._namespaces.append((vars(value), vars(module)))
            return module
        if isinstance(value, MethodType):
            return MethodType(*self.copy_value((value.__func__, value.__self__)))
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self.copy_value(value.__func__))
        if isinstance(value, property):
            return property(*self.copy_value((value.fget, value.fset, value.fdel)))
        if isinstance(value, CACHED_FUNCTION_TYPE):
            return lru_cache(**value.cache_parameters())(self.copy_value(value.__wrapped__))
        if isinstance(value, np.vectorize):
            # Its cache holds ufuncs that call the original function, and that cannot be copied.
            value = shallow_copy(value)
            vars(value)["_ufunc"] = {}
        return self._copy_instance(value)

    def _copy_function(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        source_globals = function.__globals__
        for nested_code in walk_code(code):
            self._hash_code(nested_code)
        is_library_code = is_library_namespace(source_globals)
        target_globals = source_globals if is_library_code else self._get_globals(source_globals)

        source_cells = function.__closure__ or ()
        new_cells = [cell for cell in source_cells if id(cell) not in self._copies]
        closure = tuple(self._register(cell, CellType()) for cell in source_cells)
        copy = self._register(function, FunctionType(code, target_globals, function.__name__, closure=closure))
        copy.__module__ = function.__module__
        copy.__qualname__ = function.__qualname__
        self._hash([self._copies[id(cell)][0] for cell in source_cells])
        for cell in new_cells:
            with suppress(ValueError):  # The variable is not assigned yet.
                self._copies[id(cell)][1].cell_contents = self.copy_value(cell.cell_contents)
        copy.__defaults__, copy.__kwdefaults__ = self.copy_value((function.__defaults__, function.__kwdefaults__))
        self._copy_entries(sorted(vars(function)), vars(function), vars(copy))

        if not is_library_code:
            names = find_global_names(code)
            self._copy_entries([name for name in names if name in source_globals], source_globals, target_globals)
            if {"eval", "exec", "globals"} & set(names):
                self._namespaces.append((source_globals, target_globals))
            self._copy_imported_modules(code, source_globals.get("__package__") or "")
        return copy

    def _copy_imported_modules(self, code: CodeType, package: str) -> None:
        """Copy each module that an import statement in ``code`` may return, if it is absolute or one level up."""
        for name in _find_imported_names(code):
            for module_name in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
                if module_name in sys.modules:
                    self._imported_modules[module_name] = self.copy_value(sys.modules[module_name])

    def _hash_code(self, code: CodeType) -> None:
        self._hash(code.co_code, code.co_exceptiontable, code.co_argcount, code.co_kwonlyargcount)
        constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
        self._hash(repr((code.co_names, code.co_varnames, code.co_flags, constants)))
        self._referenced_names.update(code.co_names, re.findall(r"\w+", repr(constants)))

    def _get_globals(self, source: dict[str, Any]) -> dict[str, Any]:
        """Return the globals that the copies of a module's functions share, as they may assign each other's."""
        if id(source) not in self._globals:
            target: dict[str, Any] = {name: source[name] for name in ("__name__", "__package__") if name in source}
            target["__builtins__"] = vars(builtins) | {
                "__import__": partial(_import_module_copy, self._imported_modules)
            }
            self._globals[id(source)] = target
        return self._globals[id(source)]

    def _copy_class(self, cls: type) -> type:
        metadata = {"__qualname__": cls.__qualname__}
        members = {}
        for name, member in vars(cls).items():
            if name in _GENERATED_CLASS_MEMBERS or isinstance(member, MemberDescriptorType):
                continue
            if re.fullmatch(r"__\w+__", name) and not isinstance(member, FunctionType | staticmethod | classmethod):
                metadata[name] = member
            else:
                members[name] = member
        copy = self._register(cls, type(cls)(cls.__name__, self.copy_value(cls.__bases__), metadata))
        for name in sorted(members):
            self._hash(name)
            setattr(copy, name, self.copy_value(members[name]))
        return copy

    def _copy_instance(self, value: Any) -> Any:
        """Rebuild ``value`` by the pickle protocol. Raise `TypeError` if it is a singleton."""
        reducer = copyreg.dispatch_table.get(type(value))
        reduce_value = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduce_value, str):
            raise TypeError(f"{reduce_value} is a singleton.")
        factory, arguments, *optional_parts = reduce_value
        state, items, pairs = (*optional_parts, None, None, None)[:3]
        is_stateless = factory is _CREATE_INSTANCE and len(arguments) == 1 and state is items is pairs is None
        if is_stateless and is_library_member(type(value)):
            raise TypeError(f"A library may compare this {type(value).__name__} with its sentinel by identity.")
        copy = self._register(value, self.copy_value(factory)(*self.copy_value(arguments)))
        if state is not None:
            _set_state(copy, self.copy_value(state))
        for item in self.copy_value(tuple(items or ())):
            copy.append(item)
        for key, item in self.copy_value(tuple(pairs or ())):
            copy[key] = item
        return copy


def _set_state(instance: Any, state: Any) -> None:
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        object.__setattr__(instance, name, value)
