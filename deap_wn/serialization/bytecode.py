"""Decides whether bytecode from another Python version and bytecode from this one compute the same function.

Both are decoded into control-flow graphs of version-independent operations, which are traversed in parallel. An
unknown version or an unknown difference between the compilers counts as a mismatch.
"""

import dis
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from .opcode_tables import OPCODE_TABLES

Version = tuple[int, int]
Operation = tuple[str, Any]
"""A normalized instruction name and its resolved argument."""

RUNNING_VERSION = sys.version_info.major, sys.version_info.minor

_NAME_VARIANTS = re.compile("_BORROW|_CHECK$|_FORWARD|_BACKWARD|_NO_INTERRUPT|_KW$")
_NAME_ALIASES = {"KW_NAMES": "LOAD_CONST", "LOAD_CLOSURE": "LOAD_FAST", "LOAD_METHOD": "LOAD_ATTR"}
_BOOKKEEPING_NAMES = {
    "COPY_FREE_VARS", "END_FOR", "EXTENDED_ARG", "GET_ITER", "JUMP", "MAKE_CELL", "NOP", "NOT_TAKEN", "POP_ITER",
    "POP_TOP", "PRECALL", "PUSH_NULL", "RESUME", "RETURN_GENERATOR", "TO_BOOL",
}  # fmt: skip
"""Instructions that the other instructions imply, and that each compiler emits at different offsets."""
_NAMES_WITHOUT_FALLTHROUGH = {"JUMP", "RAISE_VARARGS", "RERAISE", "RETURN_VALUE"}
_NAMES_THAT_CANNOT_RAISE = re.compile("_CONST|_FAST|JUMP|RETURN_VALUE")
"""Compilers differ on whether an exception handler's range includes these."""
_FLAG_BIT_COUNTS = {
    "COMPARE_OP": ((3, 13), 5), "IMPORT_NAME": ((3, 15), 2), "LOAD_ATTR": ((3, 12), 1), "LOAD_GLOBAL": ((3, 11), 1),
    "LOAD_SUPER_ATTR": ((3, 12), 2),
}  # fmt: skip
"""The first version in which the low bits of an instruction's argument are flags, and the number of those bits."""
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any, list, set, None, "", True, False, -1)
_SUBSCRIPT_OPERATOR = 26
_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


class StoredCode(NamedTuple):
    """The arguments of `CodeType`, as any Python version has pickled them."""

    co_argcount: int
    co_posonlyargcount: int
    co_kwonlyargcount: int
    co_nlocals: int
    co_stacksize: int
    co_flags: int
    co_code: bytes
    co_consts: tuple[Any, ...]
    co_names: tuple[str, ...]
    co_varnames: tuple[str, ...]
    co_filename: str
    co_name: str
    co_qualname: str
    co_firstlineno: int
    co_linetable: bytes
    co_exceptiontable: bytes
    co_freevars: tuple[str, ...]
    co_cellvars: tuple[str, ...]


Code = CodeType | StoredCode


class _Instruction(NamedTuple):
    """Offsets count code units of two bytes."""

    name: str
    argument: int
    offset: int
    next_offset: int


class _Node(NamedTuple):
    """A node of the control-flow graph. A bookkeeping instruction has no ``operation`` and one successor."""

    operation: Operation | None
    successors: tuple[float, ...]


@cache
def _parse_opcode_table(version: Version) -> dict[int, tuple[str, int]]:
    """Return the name and the inline cache count of each opcode."""
    entries = (f"{entry}:0".split(":") for entry in OPCODE_TABLES[version].split())
    return {int(entry[0]): (entry[1], int(entry[2])) for entry in entries}


def _decode_instructions(code: Code, version: Version) -> list[_Instruction] | None:
    """Return the instructions, or None if their opcodes and inline caches are not those of ``version``."""
    table = _parse_opcode_table(version)
    opcodes = code.co_code[::2]
    arguments = code.co_code[1::2]
    offsets = [offset for offset, opcode in enumerate(opcodes) if opcode]
    instructions = []
    high_bits = 0
    for offset, next_offset in zip(offsets, [*offsets[1:], len(opcodes)]):
        name, cache_count = table.get(opcodes[offset], ("", -1))
        if next_offset != offset + 1 + cache_count:
            return None
        argument = high_bits | arguments[offset]
        high_bits = argument << 8 if name == "EXTENDED_ARG" else 0
        instructions.append(_Instruction(name, argument, offset, next_offset))
    has_entry_point = any(instruction.name == "RESUME" for instruction in instructions)
    return instructions if has_entry_point else None


def detect_version(code: StoredCode) -> Version | None:
    """Return the Python version that compiled ``code``, or None if no opcode table decodes it."""
    return next((version for version in OPCODE_TABLES if _decode_instructions(code, version)), None)


def _describe_constant(value: Any) -> Operation:
    """Return the operation that loads ``value``. Its repr distinguishes 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(value, Code):
        return "LOAD_CODE", value
    return "LOAD_CONST", sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _normalize_operations(name: str, argument: int, code: Code) -> list[Operation]:
    """Return the operations of one instruction: two for a superinstruction, and otherwise one."""
    if name == "LOAD_CONST":
        return [_describe_constant(code.co_consts[argument])]
    if name == "LOAD_SMALL_INT":
        return [_describe_constant(argument)]
    if name == "LOAD_COMMON_CONSTANT":
        return [_describe_constant(_COMMON_CONSTANTS[argument])]
    if name == "BINARY_SUBSCR":
        return [("BINARY_OP", _SUBSCRIPT_OPERATOR)]
    if "_FAST" in name or name.endswith("_DEREF"):
        variables = [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]
        if pair := re.fullmatch(r"(\w+_FAST)_(\w+_FAST)", name):
            return [(pair[1], variables[argument >> 4]), (pair[2], variables[argument & 15])]
        return [(name, variables[argument])]
    if name.endswith(("_ATTR", "_GLOBAL", "_GLOBALS", "_NAME", "IMPORT_FROM")):
        return [(name, code.co_names[argument])]
    if _is_jump(name) or name in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
        # The argument is a distance in the bytecode or on the stack, which depends on the version.
        return [(name, None)]
    return [(name, argument)]


def _is_jump(name: str) -> bool:
    return "JUMP" in name or name in ("FOR_ITER", "SEND")


def _find_handlers(code: Code) -> dict[int, int]:
    """Return the offset of the exception handler of each offset that has one."""
    dummy_code = _find_handlers.__code__.replace(co_exceptiontable=code.co_exceptiontable)
    entries = dis.Bytecode(dummy_code).exception_entries  # type: ignore[attr-defined]
    return {offset // 2: entry.target // 2 for entry in entries for offset in range(entry.start, entry.end, 2)}


def _build_graph(code: Code, version: Version) -> dict[float, _Node]:
    """Return the nodes by offset. The second operation of a superinstruction is at its offset plus 0.5."""
    graph: dict[float, _Node] = {}
    handlers = _find_handlers(code)
    for raw_name, argument, offset, next_offset in _decode_instructions(code, version) or ():
        first_version, flag_bit_count = _FLAG_BIT_COUNTS.get(raw_name, (version, 0))
        if version >= first_version:
            argument >>= flag_bit_count
        name = _NAME_ALIASES.get(raw_name) or _NAME_VARIANTS.sub("", raw_name)
        successors = [] if name in _NAMES_WITHOUT_FALLTHROUGH else [next_offset]
        if _is_jump(name):
            successors.append(next_offset - argument if "BACKWARD" in raw_name else next_offset + argument)
        if name == "POP_JUMP_IF_TRUE":
            name = "POP_JUMP_IF_FALSE"
            successors.reverse()
        if name in _BOOKKEEPING_NAMES:
            graph[offset] = _Node(None, tuple(successors))
            continue
        operations = _normalize_operations(name, argument, code)
        if len(operations) == 2:
            graph[offset] = _Node(operations[0], (offset + 0.5,))
            graph[offset + 0.5] = _Node(operations[1], tuple(successors))
            continue
        if offset in handlers and not _NAMES_THAT_CANNOT_RAISE.search(operations[0][0]):
            successors.append(handlers[offset])
        graph[offset] = _Node(operations[0], tuple(successors))
    return graph


def _skip_bookkeeping(graph: dict[float, _Node], offset: float) -> float:
    visited = set()
    while graph[offset].operation is None and offset not in visited:
        visited.add(offset)
        [offset] = graph[offset].successors
    return offset


def _pair_nodes(stored_graph: dict[float, _Node], local_graph: dict[float, _Node]) -> Iterator[tuple[_Node, _Node]]:
    """Yield each pair of nodes that the same sequence of branches reaches in the two graphs."""
    pending: list[tuple[float, float]] = [(0, 0)]
    visited = set()
    while pending:
        stored_offset, local_offset = pending.pop()
        offsets = _skip_bookkeeping(stored_graph, stored_offset), _skip_bookkeeping(local_graph, local_offset)
        if offsets not in visited:
            visited.add(offsets)
            stored_node, local_node = stored_graph[offsets[0]], local_graph[offsets[1]]
            yield stored_node, local_node
            pending += zip(stored_node.successors, local_node.successors)


def _get_signature(code: Code) -> tuple[Any, ...]:
    flags = code.co_flags & _SIGNATURE_FLAGS
    variadic_count = (flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic_count]
    return parameters, code.co_argcount, code.co_posonlyargcount, flags, code.co_freevars


def _are_nodes_equivalent(stored: _Node, local: _Node, version: Version) -> bool:
    if len(stored.successors) != len(local.successors):
        return False
    match stored.operation, local.operation:
        case ("LOAD_CODE", stored_code), ("LOAD_CODE", local_code):
            return are_equivalent(stored_code, local_code, version)
    return stored.operation == local.operation


def are_equivalent(stored: StoredCode, local: CodeType, version: Version) -> bool:
    """Whether ``stored``, which Python ``version`` compiled, has the parameters and the operations of ``local``."""
    if RUNNING_VERSION not in OPCODE_TABLES or _get_signature(stored) != _get_signature(local):
        return False
    pairs = _pair_nodes(_build_graph(stored, version), _build_graph(local, RUNNING_VERSION))
    return all(_are_nodes_equivalent(stored_node, local_node, version) for stored_node, local_node in pairs)
