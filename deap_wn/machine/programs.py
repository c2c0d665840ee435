"""Batches of trees, translated to instructions for the stack machine."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..primitives.foreign import Foreign
from ..primitives.lanes import WIDTH
from ..primitives.operation import BuiltIn, Operation
from ..primitives.table import OPCODES
from .bridge import Bridge
from .common_calls import extract_common_calls
from .interpreter import CONSTANT, FIRST_FOREIGN, FIRST_INPUT, SLOT_LENGTH, TILE, Machine, run_on_table, translate_trees
from .routines import get_routines
from .tokens import Input, Tokens

_ARITIES = np.array([operation.arity for operation in OPCODES])
_TREES_PER_BLOCK = 128
_ROWS_PER_BLOCK = 1024
_MAX_BUFFERED_VALUES = 48_000
"""The number of input values that `run_on_table` buffers at a time, chosen to fit in the L2 cache."""
_MIN_WORK_FOR_EXTRACTION = 4_000_000
"""The node count times row count from which `extract_common_calls` takes a small fraction of the evaluation time."""


def allocate_aligned(row_count: int, column_count: int, allocate: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """Allocate an array whose rows are padded to a multiple of `WIDTH` and aligned to cache lines."""
    column_count += -column_count % WIDTH
    flat = allocate(row_count * column_count + 8)
    start = -flat.__array_interface__["data"][0] % 64 // 8
    return flat[start : start + row_count * column_count].reshape(row_count, column_count)


def to_padded_columns(X: np.ndarray) -> np.ndarray:
    """Return ``X`` transposed, as kernels read it in place. The padding repeats the last row of ``X``."""
    inputs = allocate_aligned(X.shape[1], len(X))
    inputs[:, : len(X)] = X.T
    inputs[:, len(X) :] = X[-1:].T
    return inputs


def get_arities(foreign: Sequence[Foreign]) -> np.ndarray:
    """Return the arities, indexed by opcode."""
    return np.append(_ARITIES, [operation.arity for operation in foreign]) if foreign else _ARITIES


def encode_token(token: Operation | Input, foreign: list[Foreign]) -> int:
    """Return the entry of ``token`` in ``symbols``. A new user primitive is appended to ``foreign``."""
    if isinstance(token, Input):
        return FIRST_INPUT - token.column
    if isinstance(token, BuiltIn):
        return OPCODES[token]
    assert isinstance(token, Foreign)
    if token not in foreign:
        foreign.append(token)
    return FIRST_FOREIGN + foreign.index(token)


class Programs:
    """Trees as flat arrays, in the format that the ``interpreter`` module describes.

    Parameters
    ----------
    symbols, values : ndarray
        One entry per node; ``values`` has one more, which is set here.
    ends : ndarray
        The index after each tree's last node.
    foreign : sequence of Foreign
        The user's primitives, in the order of their opcodes.
    keep_intermediates : bool
        Keep every intermediate value, for derivatives and intervals.
    """

    def __init__(
        self, symbols: np.ndarray, values: np.ndarray, ends: np.ndarray,
        foreign: Sequence[Foreign] = (), keep_intermediates: bool = False,
    ) -> None:  # fmt: skip
        self.symbols, self.values, self.ends = symbols, values, ends
        self.foreign = foreign
        self.keep_intermediates = keep_intermediates
        values[-1] = 1.0
        routines = get_routines(
            tuple([operation.trace or operation.arity for operation in foreign]), keep_intermediates
        )
        self._routines = routines
        # A leaf's symbol is negative, and counts as one instruction.
        capacity = (
            len(symbols) if routines.max_step_count == 1 else routines.headers[:, 2].take(symbols, mode="clip").sum()
        )
        self.code = np.empty((capacity + 2 * len(ends), 1 + routines.steps.shape[1]), np.int32)
        self.starts = np.empty(len(ends) + 1, np.int64)
        operand_stack = np.empty(len(symbols), np.int32)
        self.slot_count = translate_trees(
            symbols, ends, routines.headers, routines.steps, keep_intermediates, operand_stack, self.code, self.starts
        )
        if self.slot_count < 0:
            raise ValueError(
                f"Tree {-1 - self.slot_count} is malformed: its nodes do not form exactly one complete tree."
            )

    @classmethod
    def from_tokens(cls, trees: Sequence[Tokens], keep_intermediates: bool = False) -> Programs:
        foreign: list[Foreign] = []
        tokens = list(chain.from_iterable(trees))
        symbols = [CONSTANT if isinstance(token, float) else encode_token(token, foreign) for token in tokens]
        values = [token if isinstance(token, float) else 0.0 for token in tokens]
        ends = np.fromiter(accumulate(map(len, trees)), np.int64, len(trees))
        return cls(np.array(symbols, np.int32), np.array([*values, 1.0]), ends, foreign, keep_intermediates)

    def __len__(self) -> int:
        return len(self.ends)

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.symbols, self.values, self.ends, self.foreign, self.keep_intermediates)

    def slice_trees(self, first_tree: int, end_tree: int) -> Programs:
        """Return the trees in ``range(first_tree, end_tree)``, with separate buffers."""
        start = self.ends[first_tree - 1] if first_tree else 0
        end = self.ends[end_tree - 1]
        values = self.values[start : end + 1].copy()
        return Programs(
            self.symbols[start:end],
            values,
            self.ends[first_tree:end_tree] - start,
            self.foreign,
            self.keep_intermediates,
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.ends - self.root_indices

    @cached_property
    def root_indices(self) -> np.ndarray:
        """The index of each tree's first node."""
        return np.concatenate([[0], self.ends])[:-1]

    def get_used_columns(self) -> np.ndarray:
        return np.unique(FIRST_INPUT - self.symbols[self.symbols <= FIRST_INPUT]).astype(np.int64)

    def count_nodes(self, mask: np.ndarray) -> np.ndarray:
        """Return the sum over each tree's nodes of ``mask``, which has one entry per symbol."""
        return np.add.reduceat(mask, self.root_indices, dtype=np.int64)

    @cached_property
    def machine(self) -> Machine:
        """The argument for kernels. It is valid only during the lifetime of this object, which owns the bridge."""
        stack = allocate_aligned(self.slot_count, SLOT_LENGTH, np.empty)
        arrays = self.code, self.starts, self.values, self._routines.literals, stack
        if not self._routines.calls_python:
            return Machine(*arrays, stack, 0)
        self._bridge = Bridge(self.foreign, self.code.shape[1] - 2)
        return Machine(*arrays, self._bridge.exchange, id(self._bridge))

    def _write_values(
        self, first_tree: int, end_tree: int, X: np.ndarray, out: np.ndarray, offset: int, extracted_count: int = 0
    ) -> None:
        """Call `run_on_table`. The last ``extracted_count`` trees compute additional inputs of the other trees."""
        column_count = X.shape[1] + extracted_count
        used_columns = np.arange(X.shape[1])
        if len(self.symbols) < 8 * X.shape[1]:
            used_columns = self.get_used_columns()
            used_columns = used_columns[used_columns < X.shape[1]]
        # Long blocks write each tree's values sequentially. The padding maps the columns to different cache sets.
        tile_count = max(
            1, min(-(-len(X) // TILE), _MAX_BUFFERED_VALUES // (TILE * column_count), end_tree - first_tree)
        )
        block = allocate_aligned(column_count, tile_count * TILE + WIDTH)
        run_on_table(self.machine, first_tree, end_tree, X, used_columns, block, out, offset)

    def predict(self, X: np.ndarray, thread_count: int = 1) -> np.ndarray:
        """Return every tree's values on the float64 array ``X``, with shape (trees, rows)."""
        out = np.empty((len(self), len(X)))
        optimized = self
        if len(X) >= TILE and len(X) * len(self.symbols) >= _MIN_WORK_FOR_EXTRACTION:
            arrays = extract_common_calls(self.symbols, self.values, self.ends, X.shape[1])
            if arrays[0] is not self.symbols:
                optimized = Programs(*arrays, self.foreign, self.keep_intermediates)
        extracted_count = len(optimized) - len(self)
        if thread_count == 1 or len(self) == 0 or len(X) < 2 * TILE * thread_count:
            optimized._write_values(0, len(self), X, out, 0, extracted_count)
            return out
        chunk_size = -(-len(X) // (thread_count * TILE)) * TILE

        def write_chunk(start: int) -> None:
            thread_copy = optimized.slice_trees(0, len(optimized))
            thread_copy._write_values(0, len(self), X[start : start + chunk_size], out, start, extracted_count)

        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(write_chunk, range(0, len(X), chunk_size)))
        return out

    def predict_blocks(self, X: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Yield `predict` in cache-sized blocks of (tree slice, row slice, values). The caller may overwrite values.

        The rows of a block do not depend on the number of trees, so neither do sums over them.
        """
        for start in range(0, len(X), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            for first_tree in range(0, len(self), _TREES_PER_BLOCK):
                end_tree = min(first_tree + _TREES_PER_BLOCK, len(self))
                values = np.empty((end_tree - first_tree, len(X[rows])))
                self._write_values(first_tree, end_tree, X[rows], values, 0)
                yield slice(first_tree, end_tree), rows, values
