"""Shape constraints on a formula. To add a constraint, write a class like `Monotonic`."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs
from ..machine.proofs import VALUE, Claim, find_unverified_point
from ..primitives.table import OPCODES

Directions = Sequence[int] | Mapping[str, int] | np.ndarray
OutputRange = tuple[float | None, float | None]
TermFunction = Callable[[np.ndarray], np.ndarray]
"""Maps points of shape (n_points, n_inputs) to the values of a sum's terms, of shape (n_terms, n_points)."""

_CLAMP_OPCODES = {name: [OPCODES[row] for row in OPCODES if row.label == name] for name in ("max", "min")}
_RELATIVE_STEP = 1e-5
"""The finite-difference step, as a fraction of the input's range."""


class Constraint(ABC):
    """A property that a formula must be proved to have throughout a box of shape (2, n_inputs)."""

    @abstractmethod
    def doubt(self, formula: Programs, box: np.ndarray) -> np.ndarray | None:
        """Return None if the constraint is proved for ``formula``, or else a point near which the proof fails."""

    def conditions(self, terms: TermFunction, points: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, float]:
        """Return ``(matrix, lower_bound)``: the linear inequalities on a sum's weights at ``points``.

        The sum satisfies the constraint there if ``weights @ matrix >= lower_bound``. These inequalities allow a sum
        that violates the constraint to be repaired. By default there are none, and such a sum is rejected.
        """
        return terms(points)[:, :0], 0.0

    def rescale(self, offset: float, scale: float) -> Self:
        """Return the equivalent constraint for ``(y - offset) / scale``."""
        return self


@dataclass(frozen=True)
class Monotonic(Constraint):
    """The formula is non-decreasing in the input ``column``, or non-increasing if ``sign`` is -1."""

    column: int
    sign: float

    def doubt(self, formula: Programs, box: np.ndarray) -> np.ndarray | None:
        return find_unverified_point(formula, box, Claim(self.column, self.sign, 0.0))

    def conditions(self, terms: TermFunction, points: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, float]:
        step = _RELATIVE_STEP * (box[1] - box[0]) * (np.arange(box.shape[1]) == self.column)
        return self.sign * (terms(np.minimum(points + step, box[1])) - terms(np.maximum(points - step, box[0]))), 0.0


@dataclass(frozen=True)
class Bound(Constraint):
    """The formula is at least ``limit``, or at most ``limit`` if ``sign`` is -1."""

    limit: float
    sign: float

    @property
    def clamp(self) -> str:
        """The name of the primitive that clamps a formula at ``limit``."""
        return "max" if self.sign > 0 else "min"

    def doubt(self, formula: Programs, box: np.ndarray) -> np.ndarray | None:
        return find_unverified_point(formula, box, Claim(VALUE, self.sign, self.limit))

    def conditions(self, terms: TermFunction, points: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, float]:
        return self.sign * terms(points), self.sign * self.limit

    def rescale(self, offset: float, scale: float) -> Self:
        return replace(self, limit=(self.limit - offset) / scale)


def find_first_unverified_point(
    constraints: Sequence[Constraint], formula: Programs, box: np.ndarray
) -> np.ndarray | None:
    """Return a point near which the proof of a constraint fails, or None if all ``constraints`` are proved.

    ``formula`` is a single tree, encoded with ``keep_intermediates=True``.
    """
    for constraint in constraints:
        if (point := constraint.doubt(formula, box)) is not None:
            return point
    return None


def find_unverified_bounds(constraints: Sequence[Constraint], formula: Programs, box: np.ndarray) -> list[Bound]:
    return [bound for bound in constraints if isinstance(bound, Bound) and bound.doubt(formula, box) is not None]


def strip_clamps(constraints: Sequence[Constraint], programs: Programs) -> Programs:
    """Return the trees without an outermost ``max(low, ...)`` or ``min(high, ...)``."""
    symbols = np.append(programs.symbols, CONSTANT)
    starts = programs.root_indices
    keep_mask = np.ones(len(symbols), bool)
    for constraint in reversed(constraints):
        if isinstance(constraint, Bound):
            has_clamp = np.isin(symbols[starts], _CLAMP_OPCODES[constraint.clamp]) & (symbols[starts + 1] == CONSTANT)
            has_clamp &= programs.values[starts + 1] == constraint.limit
            keep_mask[starts[has_clamp]] = keep_mask[starts[has_clamp] + 1] = False
            starts = starts + 2 * has_clamp
    ends = np.cumsum(programs.ends - starts)
    return Programs(
        programs.symbols[keep_mask[:-1]],
        programs.values[keep_mask],
        ends,
        programs.foreign,
        programs.keep_intermediates,
    )


def clip_to_bounds(constraints: Sequence[Constraint], value: float) -> float:
    """Return ``value`` clipped to each `Bound` in ``constraints``."""
    for constraint in constraints:
        if isinstance(constraint, Bound) and constraint.sign * (value - constraint.limit) < 0:
            value = constraint.limit
    return value


def create_constraints(
    monotonic_cst: Directions | None, output_range: OutputRange | None, names: Sequence[str], y: np.ndarray
) -> tuple[Constraint, ...]:  # fmt: skip
    """Validate ``monotonic_cst`` against ``names`` and ``output_range`` against ``y``, and return their constraints."""
    directions = [] if monotonic_cst is None else _validate_directions(monotonic_cst, list(names))
    low, high = (-math.inf, math.inf) if output_range is None else _validate_output_range(output_range, y)
    return (
        *(Monotonic(column, float(sign)) for column, sign in enumerate(directions) if sign),
        *(Bound(limit, sign) for limit, sign in ((low, 1.0), (high, -1.0)) if math.isfinite(limit)),
    )


def _validate_directions(monotonic_cst: Any, names: list[str]) -> list[Any]:
    if hasattr(monotonic_cst, "keys"):
        if unknown := [name for name in dict(monotonic_cst) if name not in names]:
            raise ValueError(f"monotonic_cst names {unknown[0]!r}, but the inputs are {names}.")
        monotonic_cst = [monotonic_cst.get(name, 0) for name in names]
    directions = np.asarray(monotonic_cst, dtype=object)
    if directions.shape != (len(names),):
        raise ValueError(
            f"monotonic_cst must be a dict by column name, or a list with one entry for each of the {len(names)} "
            f"inputs; got {monotonic_cst!r}."
        )
    for name, sign in zip(names, directions):
        if not isinstance(sign, numbers.Real) or sign not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must be 1 (increasing), -1 (decreasing) or 0 (none); got {sign!r} for {name!r}."
            )
    return list(directions)


def _validate_output_range(output_range: Any, y: np.ndarray) -> tuple[float, float]:
    limits = np.asarray(output_range, dtype=object)
    if limits.shape != (2,) or not all(limit is None or isinstance(limit, numbers.Real) for limit in limits):
        raise ValueError(f"output_range must be (low, high), each a number or None; got {output_range!r}.")
    low = -math.inf if limits[0] is None else float(limits[0])
    high = math.inf if limits[1] is None else float(limits[1])
    if not low < high:
        raise ValueError(f"output_range must have low below high; got {output_range!r}.")
    if y.max() < low or y.min() > high:
        raise ValueError(
            f"output_range is {output_range!r}, but all the targets lie on one side of it, "
            f"from {y.min():g} to {y.max():g}."
        )
    return low, high
