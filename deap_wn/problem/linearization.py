"""The regression problem of one slot, to first order, while the rest of a candidate is held constant."""

from collections.abc import Iterator

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.losses import LOSSES
from ..fitting.sensitivity import iter_jacobian_blocks
from ..formulas.model import compute_column_ranges
from ..machine.intervals import compute_proven_bounds
from ..machine.programs import Programs
from ..machine.tokens import Input
from ..objectives.constraints import Constraint, Monotonic
from .candidate import Candidate, count_template_nodes
from .problem import Problem
from .template import Slot, Template

MIN_RELATIVE_WEIGHT = 1e-14
"""A row below this fraction of the largest weight has no information on the slot."""


def evaluate_arguments(candidate: Candidate, slot: Slot, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the slot's arguments for each call and row, and their bounds for inputs anywhere in ``data.box``."""
    calls = candidate.expand_calls(slot)[0]
    if calls == [[(Input(column),) for column in range(data.X.shape[1])]]:
        return data.X, data.box
    rows = np.vstack([Programs.from_tokens(arguments).predict(data.X).T for arguments in calls])
    bounds = [
        np.transpose([compute_proven_bounds(argument, *data.box) for argument in arguments]) for arguments in calls
    ]
    # An argument with a pole has no finite bounds, so the range of the rows applies.
    points = np.vstack([rows, *bounds])
    return rows, compute_column_ranges(points[np.isfinite(points).all(axis=1)])


@np.errstate(all="ignore")
def linearize(problem: Problem, candidate: Candidate, slot: Slot, data: Dataset) -> Problem | None:
    """Return the slot's problem on the weighted rows ``data``, or None if the formula does not depend on the slot.

    Where the formula has the derivative d with respect to the slot's value, the target is that value plus residual / d,
    and the row's weight is multiplied by d². Each call of the slot contributes separate rows. The residuals are added
    to the expression of the median level, which aligns the levels on one curve.
    """
    X, box = evaluate_arguments(candidate, slot, data)
    calls, shifted_form = candidate.expand_calls(slot)
    program = Programs.from_tokens([shifted_form.substitute_constants(np.zeros(len(calls)))], keep_intermediates=True)
    derivatives = np.zeros((len(calls), len(data)))
    if shifted_form.occurrences:
        for rows, block in iter_jacobian_blocks(program, shifted_form.occurrences, data.X):
            derivatives[: block.shape[1], rows] = block.T

    residuals = data.y - program.predict(data.X)
    slot_values = Programs.from_tokens([candidate.expressions[slot].median_tokens]).predict(X)[0]
    y = slot_values + (residuals / derivatives).ravel()
    weights = (np.square(derivatives / np.abs(derivatives).max()) * data.normalized_weights).ravel()
    is_used = (weights > MIN_RELATIVE_WEIGHT * weights.max()) & np.isfinite(y) & np.isfinite(X).all(axis=1)
    if not is_used.any():
        return None
    template = problem.template
    domain = None if template.is_free and problem.data.domain is None else box
    return Problem(
        Dataset(X[is_used], y[is_used], weights[is_used] / weights[is_used].sum(), domain),
        Template.create_free(template.get_argument_names(slot), {}),
        LOSSES["squared"],
        tuple(_derive_slot_constraints(problem, slot, derivatives)),
        operations=problem.operations,
        max_size=_compute_slot_max_size(problem),
    )


def _compute_slot_max_size(problem: Problem) -> int:
    """Divide the remaining node budget equally among the calls, so that the first slot cannot use all of it."""
    return 1 + max(problem.max_size - count_template_nodes(problem.template), 0) // problem.template.call_count


def _derive_slot_constraints(problem: Problem, slot: Slot, derivatives: np.ndarray) -> Iterator[Constraint]:
    """Yield the constraints that the slot's search can enforce. The others are checked on the complete formula."""
    template = problem.template
    argument_columns = template.find_argument_columns(slot)
    signs = set(np.sign(derivatives[derivatives != 0]).tolist())
    for constraint in problem.constraints:
        if not isinstance(constraint, Monotonic):
            if template.is_free:
                yield constraint
            continue
        occurs_once = template.form.tokens.count(Input(constraint.column)) == 1
        if occurs_once and constraint.column in argument_columns and len(signs) == 1:
            yield Monotonic(argument_columns.index(constraint.column), constraint.sign * min(signs))
