"""Derivatives of a tree's values with respect to its constants."""

from functools import partial

import numpy as np

from .interpreter import CONSTANT, RESULT, SLOT_LENGTH, TILE, Machine, copy_values, run_backward_pass, run_forward_pass
from .jit import kernel, subroutine
from .programs import Programs, allocate_aligned, to_padded_columns


@partial(subroutine, inline="always")
def differentiate_tree(
    machine: Machine, tree_index: int, inputs: np.ndarray, factors: np.ndarray, weight: float,
    nodes: np.ndarray, adjoints: np.ndarray, adjoint_rows: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Set ``out[k, i]`` to ``weight * factors[i]`` times the derivative on row i for the constant at ``nodes[k]``.

    ``adjoints`` has a row for each slot and constant. ``adjoint_rows`` has an entry for each node, initially -1.
    """
    slot_count = len(machine.stack)
    for k in range(len(nodes)):
        adjoint_rows[nodes[k]] = slot_count + k
    for offset in range(0, len(factors) if len(nodes) else 0, TILE):
        n = min(TILE, len(factors) - offset)
        run_forward_pass(machine, tree_index, inputs, offset, n, machine.stack[RESULT])
        seeds = adjoints[RESULT]
        tile_factors = factors[offset:]
        for i in range(np.uint64(n)):
            seeds[i] = weight * tile_factors[i]
        run_backward_pass(machine, tree_index, inputs, offset, n, adjoints, adjoint_rows)
        for k in range(len(nodes)):
            copy_values(adjoints[slot_count + k], out[k][offset:], n)


@kernel
def _fill_jacobian(
    machine: Machine, tree_index: int, inputs: np.ndarray, nodes: np.ndarray,
    adjoints: np.ndarray, adjoint_rows: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    differentiate_tree(machine, tree_index, inputs, out[-1], 1.0, nodes, adjoints, adjoint_rows, out)


def compute_tree_jacobian(
    programs: Programs, X: np.ndarray, free_mask: np.ndarray | None = None, tree_index: int = 0
) -> np.ndarray:
    """Return one tree's derivatives, with shape (rows, constants) and the constants in node order.

    ``programs`` requires ``keep_intermediates=True``. ``free_mask`` selects the nodes; by default all constants.
    """
    if free_mask is None:
        free_mask = programs.symbols == CONSTANT
    start, end = programs.root_indices[tree_index], programs.ends[tree_index]
    nodes = start + np.flatnonzero(free_mask[start:end])
    out = allocate_aligned(len(nodes) + 1, len(X))
    out[-1] = 1.0  # The last row holds the factors.
    adjoints = allocate_aligned(programs.slot_count + len(nodes), SLOT_LENGTH)
    _fill_jacobian(
        programs.machine, tree_index, to_padded_columns(X), nodes, adjoints, np.full(len(programs.values), -1), out
    )
    return out[:-1, : len(X)].T
