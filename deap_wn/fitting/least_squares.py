"""The least-squares solver: Levenberg-Marquardt with variable projection.

The model is an intercept plus a weighted sum of trees. For any nonlinear constants, the weights follow
from linear least squares, so steps are taken in the nonlinear constants alone, along derivatives from which
the span of the trees is projected out (Kaufman's form of Golub and Pereyra's method).
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..machine.derivatives import differentiate_tree
from ..machine.interpreter import CONSTANT, SLOT_LENGTH, TILE, Machine, copy_values, run_forward_pass
from ..machine.jit import kernel, subroutine
from ..machine.programs import Programs, allocate_aligned, to_padded_columns
from ..machine.subdivision import Subboxes, enclose_by_subdivision
from .algebra import (
    DEPENDENCE_TOLERANCE,
    dot,
    multiply,
    orthonormalize_row,
    project_out,
    solve_damped,
    solve_transposed,
)
from .dataset import Dataset

MAX_CONSTANTS = 200
"""At most this many constants of one model are fitted, since the cost of a step is quadratic in their count."""

EXACT_FIT_TOLERANCE = 1e-17
"""A squared error, as a fraction of the target's variance, below which models count as equally exact."""
SIGNIFICANCE_THRESHOLD = 4.0
"""The significance threshold of a coefficient: two standard errors, squared. Noise alone gives a small intercept."""

_INITIAL_DAMPING = 1e-2
_MIN_DAMPING_AFTER_FAILURE = 1e-4
_MAX_DAMPING = 1e4
_MAX_DERIVATIVE = 1e150
"""The square of a larger derivative would overflow."""


class WeightedRows(NamedTuple):
    """The data of a fit, as kernels read it."""

    inputs: np.ndarray
    sqrt_weights: np.ndarray
    """The square root of each row's normalised weight; 0 on the padding."""
    target: np.ndarray
    """``y`` times ``sqrt_weights``."""
    guarded: bool
    """Whether to reject constants that may put a pole in the data's box."""
    constant_tolerance: float
    """A tree that varies by less than this fraction of its norm counts as a constant."""
    dependence_tolerance: float
    """See `DEPENDENCE_TOLERANCE`."""


def _apply_weights(y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    sqrt_weights, target = allocate_aligned(2, len(y))
    sqrt_weights[: len(y)] = np.sqrt(1 / len(y) if weights is None else weights / weights.sum())
    target[: len(y)] = sqrt_weights[: len(y)] * y
    return sqrt_weights, target


class ParameterConstraints(NamedTuple):
    """Ties and bounds on constants. The arrays have an entry for each free constant of a group, in order."""

    tie_indices: np.ndarray = np.arange(MAX_CONSTANTS)
    """The index of each constant's first occurrence. Tied occurrences must start equal, and then stay equal."""
    low: np.ndarray = np.full(MAX_CONSTANTS, -np.inf)
    high: np.ndarray = np.full(MAX_CONSTANTS, np.inf)
    unweighted_count: int = 0
    """This many of a group's first trees have a weight of 1. It requires ``fixed_count=0`` and ``intercept=False``."""


_UNCONSTRAINED = ParameterConstraints()


class _Job(NamedTuple):
    """The arguments of a fit; see `Fitter.fit`."""

    ends: np.ndarray
    free_mask: np.ndarray
    groups: np.ndarray
    fixed_count: int
    linear: bool
    intercept: bool
    max_steps: int
    tolerance: float
    constraints: ParameterConstraints


class _Workspace(NamedTuple):
    basis: np.ndarray
    """The intercept's and the trees' weighted columns, made orthonormal."""
    triangle: np.ndarray
    coordinates: np.ndarray
    """The coordinates of the target in the basis."""
    residuals: np.ndarray
    """The residual of the fixed trees, and the residual after the group is added."""
    jacobian: np.ndarray
    matrices: np.ndarray
    """The Gram matrix of the Jacobian, and its Cholesky factor."""
    vectors: np.ndarray
    """Per constant: gradient, damping scale, step, and the best value so far."""
    adjoints: np.ndarray
    nodes: np.ndarray
    """The nodes of the group's free constants."""
    offsets: np.ndarray
    """Where each tree's constants start in ``nodes``."""
    subbox_bounds: np.ndarray
    subbox_states: np.ndarray
    """The fields of `Subboxes`: numba is slow to infer the type of a tuple within a tuple."""


@subroutine
def _add_column(machine: Machine, tree: int, rows: WeightedRows, workspace: _Workspace, level: int) -> bool:
    """Put a tree's weighted values in the basis. Return whether they are finite."""
    for offset in range(0, len(rows.sqrt_weights), TILE):
        n = min(TILE, len(rows.sqrt_weights) - offset)
        sqrt_weights = rows.sqrt_weights[offset:]
        column = workspace.basis[level][offset:]
        run_forward_pass(machine, tree, rows.inputs, offset, n, column)
        for i in range(np.uint64(n)):
            column[i] *= sqrt_weights[i]
    return math.isfinite(dot(workspace.basis[level], workspace.basis[level]))


@subroutine
def _extend_basis(rows: WeightedRows, workspace: _Workspace, level: int, residual: np.ndarray) -> None:
    orthonormalize_row(workspace.basis, workspace.triangle, level, rows.dependence_tolerance, rows.constant_tolerance)
    workspace.coordinates[level] = project_out(workspace.basis[level], residual)


@partial(subroutine, inline="always")
def _compute_loss(
    machine: Machine, group: np.ndarray, rows: WeightedRows, workspace: _Workspace,
    first_level: int, unweighted_count: int,
) -> float:  # fmt: skip
    """Return the mean squared error with the group's trees added to the basis from ``first_level`` on.

    It is inf if a tree is not finite, or if the guard rejects it.
    """
    residual = workspace.residuals[1]
    is_valid = True
    copy_values(workspace.residuals[0], residual, len(residual))
    for member in range(len(group)):
        if is_valid and rows.guarded:
            subboxes = Subboxes(workspace.subbox_bounds, workspace.subbox_states)
            is_valid = math.isfinite(enclose_by_subdivision(machine, group[member], subboxes, workspace.adjoints)[0])
        is_valid = is_valid and _add_column(machine, group[member], rows, workspace, first_level + member)
        if is_valid and member >= unweighted_count:
            _extend_basis(rows, workspace, first_level + member, residual)
        elif is_valid:
            for i in range(len(residual)):
                residual[i] -= workspace.basis[first_level + member, i]
                workspace.basis[first_level + member, i] = 0.0
            workspace.triangle[first_level + member, first_level + member] = 0.0
    return dot(residual, residual) if is_valid else math.inf


@subroutine
def _sanitize_column(column: np.ndarray) -> float:
    """Set undefined derivatives to zero, and return the squared norm of ``column``.

    For example, the derivative of sqrt(a*x) is undefined at x = 0, although a has no effect there.
    """
    squared_norm = dot(column, column)
    if math.isfinite(squared_norm):
        return squared_norm
    for i in range(len(column)):
        column[i] = column[i] if abs(column[i]) < _MAX_DERIVATIVE else 0.0
    return dot(column, column)


@subroutine
def _constrain_jacobian(workspace: _Workspace, constraints: ParameterConstraints, count: int) -> None:
    """Sum the Jacobian columns of tied constants into the first, and zero the columns of those at an active bound."""
    for k in range(count - 1, -1, -1):
        column = workspace.jacobian[k]
        first_column = workspace.jacobian[constraints.tie_indices[k]]
        value = workspace.vectors[3, k]
        is_frozen = constraints.tie_indices[k] < k
        if is_frozen:
            for i in range(np.uint64(len(column))):
                first_column[i] += column[i]
        elif not constraints.low[k] < value < constraints.high[k] and _sanitize_column(column):
            would_increase = dot(column, workspace.residuals[1]) > 0
            is_frozen = value == (constraints.high[k] if would_increase else constraints.low[k])
        for i in range(np.uint64(len(column) if is_frozen else 0)):
            column[i] = 0.0


@subroutine
def _build_normal_equations(workspace: _Workspace, level_count: int, count: int) -> None:
    gram, gradient, scale = workspace.matrices[0], workspace.vectors[0], workspace.vectors[1]
    for k in range(count):
        column = workspace.jacobian[k]
        squared_norm = _sanitize_column(column)
        for level in range(level_count):
            project_out(workspace.basis[level], column)
        for j in range(k + 1):
            gram[k, j] = dot(column, workspace.jacobian[j])
        gradient[k] = dot(column, workspace.residuals[1])
        # The lower limit on the damping prevents steps in a constant that is redundant with a linear weight.
        scale[k] = gram[k, k] + 1e-8 * squared_norm


@subroutine
def _list_constants(
    group: np.ndarray, ends: np.ndarray, free_mask: np.ndarray, nodes: np.ndarray, offsets: np.ndarray
) -> int:
    count = 0
    for member in range(len(group)):
        offsets[member] = count
        tree = group[member]
        for node in range(ends[tree - 1] if tree else 0, ends[tree]):
            if free_mask[node] and count < len(nodes):
                nodes[count] = node
                count += 1
    offsets[len(group)] = count
    return count


@kernel
def _fit_groups(
    machine: Machine, rows: WeightedRows, job: _Job, workspace: _Workspace, adjoint_rows: np.ndarray, out: np.ndarray
) -> None:
    """Write each group's loss and weights to its row of ``out``. ``adjoint_rows`` is scratch, one entry per node.

    A level is an index into the basis. The intercept is at level 0. The fixed trees, which are projected out once,
    follow it, and the group's trees come last.
    """
    values = machine.values
    first_level = 1 + job.fixed_count
    linear, max_steps, constraints = job.linear, job.max_steps, job.constraints
    nodes, offsets = workspace.nodes, workspace.offsets
    gradient, scale = workspace.vectors[0], workspace.vectors[1]
    delta, best = workspace.vectors[2], workspace.vectors[3]
    copy_values(rows.target, workspace.residuals[0], len(rows.target))
    multiply(rows.sqrt_weights, 1.0 if job.intercept else 0.0, workspace.basis[0], len(rows.sqrt_weights))
    for level in range(first_level if linear else 0):
        if level and not _add_column(machine, level - 1, rows, workspace, level):
            return
        _extend_basis(rows, workspace, level, workspace.residuals[0])

    for index in range(len(job.groups)):
        group = job.groups[index]
        weights = out[index, 1:]
        while len(group) and group[-1] < 0:
            group = group[:-1]
        level_count = first_level + len(group) if linear else 0
        unweighted_count = constraints.unweighted_count if linear else len(group)
        count = _list_constants(group, job.ends, job.free_mask, nodes, offsets)
        damping = _INITIAL_DAMPING
        for step in range(max_steps + 1 if count else 1):
            loss = _compute_loss(machine, group, rows, workspace, first_level, unweighted_count)
            last_loss = out[index, 0]
            if loss < last_loss:
                out[index, 0] = loss
                damping = damping / 10
                for k in range(count):
                    best[k] = values[nodes[k]]
                for level in range(level_count):
                    weights[level] = workspace.coordinates[level]
                solve_transposed(workspace.triangle, weights, level_count)
                if step == max_steps or count == 0 or loss > last_loss * (1 - job.tolerance):
                    break
                for member in range(len(group)):
                    weight = weights[first_level + member] if member >= unweighted_count else 1.0
                    tree_nodes = nodes[offsets[member] : offsets[member + 1]]
                    differentiate_tree(
                        machine, group[member], rows.inputs, rows.sqrt_weights, weight,
                        tree_nodes, workspace.adjoints, adjoint_rows, workspace.jacobian[offsets[member] :],
                    )  # fmt: skip
                _constrain_jacobian(workspace, constraints, count)
                _build_normal_equations(workspace, level_count, count)
            elif step == 0 or damping > _MAX_DAMPING:
                break
            else:
                damping = max(30 * damping, _MIN_DAMPING_AFTER_FAILURE)
            solve_damped(workspace.matrices[0], scale, damping, gradient, workspace.matrices[1], delta, count)
            for k in range(count):
                trial = best[k] + delta[constraints.tie_indices[k]]
                values[nodes[k]] = min(max(trial, constraints.low[k]), constraints.high[k])
        for k in range(count if out[index, 0] < math.inf else 0):
            values[nodes[k]] = best[k]


class Fitter:
    """Fits constants on one set of rows. It has mutable buffers, so threads cannot share an instance."""

    def __init__(
        self,
        data: Dataset,
        guarded: bool = False,
        constant_tolerance: float = DEPENDENCE_TOLERANCE,
        dependence_tolerance: float = DEPENDENCE_TOLERANCE,
    ) -> None:
        self.data = data
        sqrt_weights, target = _apply_weights(data.y, data.weights)
        self.rows = WeightedRows(
            to_padded_columns(data.X), sqrt_weights, target, guarded, constant_tolerance, dependence_tolerance
        )
        self._capacity = (0, 0, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitter, (self.data, self.rows.guarded, self.rows.constant_tolerance, self.rows.dependence_tolerance)

    def set_weights(self, weights: np.ndarray | None) -> None:
        sqrt_weights, target = _apply_weights(self.data.y, weights)
        self.rows = self.rows._replace(sqrt_weights=sqrt_weights, target=target)

    def _ensure_capacity(self, level_count: int, constant_count: int, slot_count: int) -> None:
        if level_count > self._capacity[0] or constant_count > self._capacity[1] or slot_count > self._capacity[2]:
            level_count, constant_count, slot_count = map(
                max, self._capacity, (level_count, constant_count, slot_count)
            )
            self._capacity = level_count, constant_count, slot_count
            n = len(self.rows.sqrt_weights)
            self._workspace = _Workspace(
                allocate_aligned(level_count, n), np.zeros((level_count, level_count)), np.zeros(level_count),
                allocate_aligned(2, n),
                allocate_aligned(constant_count, n), np.zeros((2, constant_count, constant_count)),
                np.zeros((4, constant_count)), allocate_aligned(slot_count + constant_count, SLOT_LENGTH),
                np.zeros(constant_count, np.int64), np.zeros(level_count + 1, np.int64),
                *Subboxes.from_box(self.data.box),
            )  # fmt: skip

    def fit(
        self, programs: Programs, groups: np.ndarray, max_steps: int, *, free_mask: np.ndarray | None = None,
        fixed_count: int = 0, linear: bool = True, intercept: bool = True, tolerance: float = 1e-3,
        constraints: ParameterConstraints = _UNCONSTRAINED,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """Fit each group of trees in turn, and leave its best constants in ``programs.values``.

        Parameters
        ----------
        programs : Programs
            Made with ``keep_intermediates=True``.
        groups : ndarray of shape (n_groups, group_size)
            Tree indices. A shorter group is padded with -1.
        max_steps : int
            The maximum number of trial steps per group; 0 fits the linear weights only.
        free_mask : ndarray of bool, optional
            Which nodes are constants that may change; by default all constants.
        fixed_count : int
            The first ``fixed_count`` trees are added to every group, with fitted weights but fixed constants.
        linear : bool
            False leaves out the intercept and the weights.
        intercept : bool
            False holds the intercept at 0.
        tolerance : float
            Stop once a step reduces the loss by less than this fraction.
        constraints : ParameterConstraints, optional
            Ties and bounds on the constants, the same for every group.

        Returns
        -------
        losses : ndarray of shape (n_groups,)
            Mean squared errors; inf for a group that is not finite, or that the guard rejects.
        weights : ndarray of shape (n_groups, 1 + fixed_count + group_size)
            The intercept first.
        """
        level_count = 1 + fixed_count + groups.shape[1]
        free_mask = programs.symbols == CONSTANT if free_mask is None else free_mask
        constant_count = np.count_nonzero(free_mask) if max_steps else 0
        if constant_count > self._capacity[1] and len(groups) > 1:
            # The workspace holds one group at a time. All the constants of a population would need far more memory.
            counts = np.append(programs.count_nodes(free_mask), 0)
            constant_count = counts[groups].sum(axis=1).max(initial=0)
        self._ensure_capacity(level_count, min(int(constant_count), MAX_CONSTANTS), programs.slot_count)
        out = np.zeros((len(groups), 1 + level_count))
        out[:, 0] = np.inf
        job = _Job(programs.ends, free_mask, groups, fixed_count, linear, intercept, max_steps, tolerance, constraints)
        _fit_groups(programs.machine, self.rows, job, self._workspace, np.full(len(programs.values), -1), out)
        return out[:, 0], out[:, 1:]

    def drop_insignificant_intercepts(
        self, programs: Programs, groups: np.ndarray, losses: np.ndarray, weights: np.ndarray
    ) -> None:  # fmt: skip
        """Update the results of `fit` in place: an intercept within two standard errors of zero becomes zero."""
        reduced_losses, reduced_weights = self.fit(programs, groups, 0, intercept=False)
        max_losses = np.maximum(losses, EXACT_FIT_TOLERANCE * self.data.std**2) * math.exp(
            SIGNIFICANCE_THRESHOLD / len(self.data)
        )
        is_insignificant = (reduced_losses < max_losses) & reduced_weights.any(axis=1)
        losses[is_insignificant] = reduced_losses[is_insignificant]
        weights[is_insignificant] = reduced_weights[is_insignificant]

    def compute_covariance(self, level_count: int) -> np.ndarray:
        """Return the inverse Gram matrix of the intercept's and the trees' columns, for the last fitted group.

        Without column j, the loss would grow by ``weights[j] ** 2 / covariance[j, j]``.
        """
        from scipy.linalg.lapack import dtrtri

        triangle = self._workspace.triangle[:level_count, :level_count]
        inverse = dtrtri(triangle + np.diag(triangle.diagonal() == 0), lower=True)[0]
        return inverse.T @ inverse


def build_consecutive_groups(lengths: Sequence[int]) -> np.ndarray:
    """Return the ``groups`` of `Fitter.fit` for trees that are listed one group after another."""
    is_used = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return np.where(is_used, is_used.cumsum().reshape(is_used.shape) - 1, -1)
