"""Looks up a primitive set's nodes by address, in kernels that traverse Python lists while holding the GIL.

Reading trees is on every hot path, and a dictionary lookup for each node would cost more than
evaluating it on twenty rows: a run with the thesis's settings would take about 50% longer.
Lists are read through CPython's public API, so nothing depends on the memory layout of objects.
"""

import ctypes
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from .instructions import intrinsic
from .interpreter import CONSTANT
from .jit import kernel, subroutine

_kernel_with_gil = partial(kernel, nogil=False)
_VALUE_ATTRIBUTE = "value"


@intrinsic
def _get_item(_context: Any, list_id: Any, index: Any) -> Any:
    """Return the ``id`` of the item at ``index`` in the list whose ``id`` is ``list_id``."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: list[Any]) -> Any:
        api = context.get_python_api(builder)
        item = api.list_getitem(builder.inttoptr(arguments[0], api.pyobj), arguments[1])
        return builder.ptrtoint(item, arguments[0].type)

    return types.intp(types.intp, types.intp), codegen


@intrinsic
def _append_item(_context: Any, list_id: Any, item_id: Any) -> Any:
    def codegen(context: Any, builder: Any, _signature: Any, arguments: list[Any]) -> Any:
        api = context.get_python_api(builder)
        api.list_append(*(builder.inttoptr(argument, api.pyobj) for argument in arguments))
        return context.get_dummy_value()

    return types.void(types.intp, types.intp), codegen


@intrinsic
def _get_float_attribute(_context: Any, owner_id: Any, name_id: Any) -> Any:
    """Return (is_float, value). ``is_float`` is true if the attribute exists and its type is exactly ``float``."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        api = context.get_python_api(builder)
        attribute = api.object_getattr(*(builder.inttoptr(argument, api.pyobj) for argument in arguments))
        is_float = cgutils.alloca_once_value(builder, cgutils.false_bit)
        value = cgutils.alloca_once_value(builder, api.double(0.0))
        with builder.if_else(cgutils.is_null(builder, attribute), likely=False) as (missing, found):
            with missing:
                api.err_clear()
            with found:
                has_float_type = builder.icmp_unsigned("==", api.get_type(attribute), api.get_c_object("PyFloat_Type"))
                with builder.if_then(has_float_type):
                    builder.store(cgutils.true_bit, is_float)
                    builder.store(api.float_as_double(attribute), value)
                api.decref(attribute)
        return context.make_tuple(builder, signature.return_type, [builder.load(is_float), builder.load(value)])

    return types.Tuple((types.boolean, types.float64))(types.intp, types.intp), codegen


@subroutine
def _find_row(address: int, table: np.ndarray) -> int:
    """Return the row of the open-addressing hash table that holds ``address``, or else an empty row."""
    mask = len(table) - 1
    row = (address >> 4) * 40503 >> 8 & mask
    # One branch, which nearly always exits at once. Separate tests for a match and an empty row would mispredict.
    while min(np.uint64(table[row, 0] ^ address), np.uint64(table[row, 0])) != 0:
        row = row + 1 & mask
    return row


@kernel
def _insert_entries(entries: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(entries)):
        row = _find_row(entries[i, 0], table)
        for column in range(table.shape[1]):
            table[row, column] = entries[i, column]


@_kernel_with_gil
def _read_symbols(
    trees_id: int, ends: np.ndarray, table: np.ndarray, symbols: np.ndarray, indices: np.ndarray, unknown_nodes_id: int
) -> None:
    start = unknown_count = 0
    for tree_index in range(len(ends)):
        tree_id = _get_item(trees_id, tree_index)
        for node_index in range(start, ends[tree_index]):
            node_id = _get_item(tree_id, node_index - start)
            symbols[node_index] = table[_find_row(node_id, table), 1]
            if symbols[node_index] == CONSTANT:
                _append_item(unknown_nodes_id, node_id)
                indices[unknown_count] = node_index
                unknown_count += 1
        start = ends[tree_index]


@_kernel_with_gil
def _read_floats(nodes_id: int, name_id: int, indices: np.ndarray, values: np.ndarray) -> bool:
    for index in range(len(indices)):
        is_float, values[indices[index]] = _get_float_attribute(_get_item(nodes_id, index), name_id)
        if not is_float:
            return False
    return True


@_kernel_with_gil
def _compute_height(tree_id: int, size: int, table: np.ndarray, depths: np.ndarray) -> int:
    """Return the height, or -1 if the arities do not form a tree or ``depths`` is too short.

    ``depths`` is a stack of the depths of pending arguments. Arities up to 2 need no branch.
    """
    depths[0] = 0
    top = 1
    height = 0
    for node_index in range(size):
        arity = table[_find_row(_get_item(tree_id, node_index), table), 2]
        if top == 0 or top + arity >= len(depths):
            return -1
        height = max(height, depths[top - 1])
        depths[top - 1] = depths[top] = depths[top - 1] + 1
        for argument in range(2, arity):
            depths[top - 1 + argument] = depths[top]
        top += arity - 1
    return height if top == 0 else -1


def _check_interpreter() -> None:
    """Raise RuntimeError if the kernels cannot safely read objects here. The check dereferences no pointer."""
    probe: list[Any] = []
    if sys.implementation.name != "cpython" or ctypes.c_void_p.from_buffer(ctypes.py_object(probe)).value != id(probe):
        raise RuntimeError("deap_wn needs CPython: it reads trees by address, and here id() is not an address.")
    if not sys._is_gil_enabled():
        raise RuntimeError("deap_wn needs the GIL while it reads trees; start Python with PYTHON_GIL=1.")


def read_floats(nodes: list[Any], indices: np.ndarray, values: np.ndarray) -> bool:
    """Set ``values[indices[i]] = nodes[i].value``. Return False at the first value that is not a Python float."""
    return _read_floats(id(nodes), id(_VALUE_ATTRIBUTE), indices, values)


class NodeTable:
    """Maps the ``id`` of each known node to its symbol and arity. The caller keeps those nodes alive."""

    def __init__(self, symbols: Mapping[int, int], arities: np.ndarray) -> None:
        _check_interpreter()
        self._table = np.zeros((2 ** (16 * len(symbols)).bit_length(), 3), np.int64)
        self._table[:, 1] = CONSTANT
        entries = [(address, symbol, arities[symbol] if symbol >= 0 else 0) for address, symbol in symbols.items()]
        _insert_entries(np.array(entries, np.int64).reshape(-1, 3), self._table)
        self._stack = np.empty(256, np.int64)

    def read_symbols(
        self, trees: Sequence[Sequence[Any]], ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        """Return (symbols, unknown_indices, unknown_nodes). Nodes that are not in the table get `CONSTANT`."""
        lists = [tree if isinstance(tree, list) else list(tree) for tree in trees]
        size = ends[-1] if len(ends) else 0
        symbols = np.empty(size, np.int32)
        indices = np.empty(size, np.int64)
        unknown_nodes: list[Any] = []
        _read_symbols(id(lists), ends, self._table, symbols, indices, id(unknown_nodes))
        return symbols, indices[: len(unknown_nodes)], unknown_nodes

    def compute_height(self, tree: Any) -> int:
        """Return ``tree.height``, many times faster unless the tree is very deep or an unknown node is no leaf."""
        height = _compute_height(id(tree), len(tree), self._table, self._stack) if isinstance(tree, list) else -1
        return tree.height if height < 0 else height
