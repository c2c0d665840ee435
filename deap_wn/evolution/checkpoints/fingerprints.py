"""Digests of a script's functions and values that are the same on every run of the script, in any process.

A user function's fingerprint covers its instructions and everything that they refer to: defaults, closure and globals.
It ignores the function's name, comments and line numbers. A library function's covers its name and closure.
Checkpoints store fingerprints, so a digest must not change unless one of its `Fingerprint.dependencies` does.
"""

import dis
import hashlib
import inspect
import io
import itertools
import random
import re
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, cached_property, partial
from multiprocessing.pool import Pool
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from deap import base, gp, tools

from ...fitting.loss import Loss
from ...lazy_imports import resolve_lazy_import
from ...objectives.constraints import Constraint
from ...serialization.snapshots import find_global_names, is_library_namespace, walk_code
from ..evaluate import Evaluate
from ..front import Front
from ..run import Run
from ..user_functions import get_registered_function
from ..variation import Variation

_RUNTIME_STATE_TYPES = (
    Run, Evaluate, Front, tools.HallOfFame, tools.Logbook, tools.History,
    random.Random, np.random.Generator, np.random.RandomState, Iterator, io.IOBase, Executor, Pool,
)  # fmt: skip
"""Types whose state changes during a run, or only determines where the run executes."""
_MUTATING_METHODS = {"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "pop", "clear", "put"}
_LAYOUT_OPNAMES = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL", "RESUME"}
"""Instructions whose presence depends on line breaks, or on the other contents of the file."""


class Fingerprint(str):
    """A digest, with the parts of the environment on which it depends.

    ``dependencies`` has "python" if the digest covers bytecode, and "package" if it covers the internal state of one of
    this package's objects, such as a `ConstantFitter`.
    """

    dependencies: set[str]


@cache
def describe_environment() -> dict[str, str]:
    """Return the current value of each dependency that a `Fingerprint` can have."""
    source_paths = sorted(Path(__file__).parents[2].rglob("*.py"))
    source_digest = hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).hexdigest()
    return {"python": sys.implementation.cache_tag, "package": source_digest}


def compute_fingerprint(value: Any, excluded: Any = None) -> Fingerprint:
    """Return a digest of ``value`` and all that it refers to, except ``excluded``, which is compared separately."""
    hasher = _ObjectHasher(excluded)
    parts = [hasher.compute_digest(value)]
    # Only those entries of a toolbox or module that the code refers to count. Each entry may refer to further ones.
    while entries := hasher.pop_referenced_entries():
        parts += [hasher.compute_digest(entry) for entry in entries]
    digest = Fingerprint(_hash_strings(*parts))
    digest.dependencies = hasher.dependencies
    return digest


def _hash_strings(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or not is_library_namespace(vars(module))


def _flatten_partial(value: Any) -> Any:
    """Merge nested partials. Python does not if the inner partial's ``__dict__`` was accessed, as in a toolbox."""
    while isinstance(value, partial) and isinstance(inner := value.func, partial):
        value = partial(inner.func, *inner.args, *value.args, **inner.keywords | value.keywords)
    return value


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions without borrowed loads and superinstructions, whose use depends on line breaks."""
    for instruction in dis.get_instructions(code):
        name = instruction.opname.replace("_BORROW", "")
        if pair := re.fullmatch(r"(\w+_FAST)_(\w+_FAST)", name):
            yield instruction._replace(opname=pair[1], argval=instruction.argval[0])
            yield instruction._replace(opname=pair[2], argval=instruction.argval[1], positions=None)
        else:
            yield instruction._replace(opname=name)


def _normalize_instructions(code: CodeType) -> list[tuple[str, Any]]:
    """Return the name and argument of each instruction, in a form that is independent of the source's layout."""
    # Omit the load of the line number that a class body stores in ``__firstlineno__``.
    pairs = itertools.pairwise([*_iter_instructions(code), None])
    candidates = (current for current, following in pairs if not (following and following.argval == "__firstlineno__"))
    instructions = [
        instruction for instruction in candidates if instruction and instruction.opname not in _LAYOUT_OPNAMES
    ]
    offsets = [instruction.offset for instruction in instructions]
    jump_opcodes = set(dis.hasjump)

    def resolve_argument(instruction: dis.Instruction) -> Any:
        if instruction.opcode in jump_opcodes:
            return int(np.searchsorted(offsets, instruction.argval))
        return code.co_consts[instruction.arg or 0] if instruction.opcode in dis.hasconst else instruction.argval

    return [(instruction.opname, resolve_argument(instruction)) for instruction in instructions]


@cache
def _find_mutated_names(code: CodeType) -> frozenset[str]:
    """Return the variables and attributes that ``code`` mutates, which are assumed to be counters, logs or caches."""
    names = set()
    for nested_code in walk_code(code):
        # In ``log.append(x)`` or ``self.seen[key] = x``, the mutation has the same source position as its object.
        # The second load of a superinstruction has no position, and is stored under None.
        last_loaded: dict[Any, str] = {}
        for instruction in _iter_instructions(nested_code):
            position = instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
            is_attribute = instruction.opname == "LOAD_ATTR"
            is_nonlocal = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
            if is_nonlocal or instruction.opname in ("STORE_GLOBAL", "STORE_ATTR"):
                names.add(instruction.argval)
            elif instruction.opname == "STORE_SUBSCR" or (is_attribute and instruction.argval in _MUTATING_METHODS):
                names.add(last_loaded.get(position) or last_loaded.get(None, ""))
            elif is_attribute or instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST"):
                last_loaded[position] = instruction.argval
    return frozenset(names)


class _ObjectHasher:
    """Computes the digest of an object by traversing everything that it refers to."""

    def __init__(self, excluded: Any) -> None:
        # Each entry keeps its object alive, so that the id is not reused.
        self.digests: dict[int, tuple[Any, str]] = {id(excluded): (excluded, "known")}
        self.namespaces: list[dict[str, Any]] = []
        self.referenced_names: set[str] = set()
        self.mutated_names: set[str] = set()
        self.dependencies: set[str] = set()

    def compute_digest(self, value: Any) -> str:
        value = get_registered_function(_flatten_partial(resolve_lazy_import(value)))
        if isinstance(value, Variation):
            return self.compute_digest(value.original)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, int | float | complex | str | itertools.repeat | np.generic):
            return repr(value)
        if id(value) not in self.digests:
            self.digests[id(value)] = value, "cycle"
            self.digests[id(value)] = value, self._compute_uncached_digest(value)
        return self.digests[id(value)][1]

    def pop_referenced_entries(self) -> list[tuple[str, Any]]:
        """Remove and return the entries of toolboxes and user modules that the code refers to."""
        names = sorted(self.referenced_names - self.mutated_names - {"map"})
        return [(name, namespace.pop(name)) for namespace in self.namespaces for name in names if name in namespace]

    def _compute_uncached_digest(self, value: Any) -> str:
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, set | frozenset | Mapping):
            items = value.items() if isinstance(value, Mapping) else value
            return _hash_strings(*sorted(map(self.compute_digest, items)))
        parts = value if isinstance(value, list | tuple) else self._get_parts(value)
        return _hash_strings(*map(self.compute_digest, parts))

    def _get_parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, _RUNTIME_STATE_TYPES):
            return ()
        if isinstance(value, base.Toolbox | ModuleType):
            if isinstance(value, ModuleType) and is_library_namespace(vars(value)):
                return (value.__name__,)
            self.namespaces.append(dict(vars(value)))
            return ()
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            is_runtime_state = isinstance(value.__self__, _RUNTIME_STATE_TYPES)
            return (value.__name__,) if is_runtime_state else (value.__func__, value.__self__)
        if isinstance(value, FunctionType):
            return self._get_function_parts(value)
        if isinstance(value, CodeType):
            self.referenced_names.update(value.co_names)
            self.dependencies.add("python")
            return value.co_varnames[: value.co_argcount], _normalize_instructions(value)
        if isinstance(value, type):
            return self._get_class_parts(value)
        return self._get_instance_parts(value)

    def _get_function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        code = function.__code__
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # The variable has no value yet.
                variables[name] = cell.cell_contents
        if is_library_namespace(function.__globals__):
            if variables and function.__globals__["__name__"].startswith("deap_wn."):
                self.dependencies.add("package")
            return code.co_qualname, variables

        global_names = set(find_global_names(code))
        variables |= {name: function.__globals__[name] for name in global_names & function.__globals__.keys()}
        variables |= zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
        variables |= function.__kwdefaults__ or {}
        if function.__name__ not in ("__init__", "__post_init__"):
            self.mutated_names |= _find_mutated_names(code)
        return code, {name: variables[name] for name in sorted(variables.keys() - _find_mutated_names(code))}

    def _get_class_parts(self, cls: type) -> tuple[Any, ...]:
        if isinstance(cls, gp.MetaEphemeral):
            return cls.name, cls.ret, cls.func
        if not _is_user_class(cls):
            # The class and attribute names of losses and constraints are part of the checkpoint format.
            if cls.__module__.startswith("deap_wn.") and not issubclass(cls, Loss | Constraint):
                self.dependencies.add("package")
            return (cls.__name__,)
        members = {name: getattr(member, "__func__", member) for name, member in vars(cls).items()}
        methods = {name: member for name, member in members.items() if inspect.isfunction(member)}
        self.compute_digest(methods)  # This records which attributes the methods mutate.
        unmutated_names = members.keys() - self.mutated_names
        attributes = {name: members[name] for name in unmutated_names if not name.startswith(("__", "_abc"))}
        return cls.__bases__, methods, dict(sorted(attributes.items()))

    def _get_instance_parts(self, value: Any) -> tuple[Any, ...]:
        cls = type(value)
        if isinstance(value, gp.PrimitiveSetTyped):
            context = {name: entry for name, entry in value.context.items() if name[:2] != "__"}
            return list(value.mapping.items()), context
        if isinstance(value, property):
            return (value.fget,)
        if not _is_user_class(cls) and hasattr(value, "__wrapped__"):  # A cached or a numba function.
            return (value.__wrapped__,)
        if hasattr(cls, "__array__"):
            array = np.asarray(value)
            contents = array.tolist() if array.dtype.hasobject else array.tobytes()
            return array.shape, array.dtype.str, contents, list(getattr(value, "columns", ()))
        self.compute_digest(cls)
        try:
            reduce_value = value.__reduce_ex__(4)
        except Exception:  # Unpicklable objects raise arbitrary exceptions. Their class identifies them.
            return cls, getattr(value, "__name__", None)
        if isinstance(reduce_value, str):
            return getattr(value, "__module__", None), reduce_value
        _, arguments, state, items, pairs = (*reduce_value, None, None, None)[:5]
        if isinstance(state, dict):
            cached = {name for name in state if isinstance(getattr(cls, str(name), None), cached_property)}
            state = {name: state[name] for name in state if name not in cached and name not in self.mutated_names}
        return cls, arguments, state, list(items or ()), list(pairs or ())
