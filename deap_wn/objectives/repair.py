"""Constrained least squares for the weights of a sum of terms."""

import math
from collections.abc import Sequence

import numpy as np

from ..machine.programs import Programs
from ..machine.tokens import Tokens, build_weighted_sum
from .constraints import Bound, clip_to_bounds, find_first_unverified_point
from .criterion import Criterion

MAX_REPAIR_ROW_COUNT = 4096
POINT_COUNT = 128
"""The number of points of the box at which the constraints are imposed on the weights."""
BOUNDARY_FRACTION = 0.4
"""The fraction of those points' coordinates that lie on the boundary of the box."""
MARGINS = (0.002, 0.02, 0.1)
"""For each attempt, the slack that is left for the proof, as a fraction of the terms that cancel one another."""
RIDGE = 1e-7
"""Regularizes linearly dependent terms. It is in units of the target's standard deviation."""
ZERO_TOLERANCE = 1e-8
"""In the same units, a smaller weight is zero up to round-off."""
ROUND_OFF = 1e-14
"""A smaller difference between the values of a standardized term has no reliable sign."""


def solve_constrained_least_squares(
    r_factor: np.ndarray, unconstrained: np.ndarray, matrix: np.ndarray, lower_bounds: np.ndarray
) -> np.ndarray:
    """Minimize ``|r_factor @ (w - unconstrained)|`` subject to ``w @ matrix >= lower_bounds``, and return ``w``.

    The result is not finite if no solution exists. It is Lawson and Hanson's reduction to non-negative least squares.
    """
    from scipy.optimize import nnls

    inverse = np.linalg.inv(r_factor)
    system = np.vstack([inverse.T @ matrix, lower_bounds - unconstrained @ matrix])
    system /= np.maximum(np.linalg.norm(system, axis=0), np.finfo(float).tiny)
    right_side = np.eye(len(system))[-1]
    try:
        residual = system @ nnls(system, right_side)[0] - right_side
    except RuntimeError, ValueError:  # nnls did not converge, or a term is not finite at one of the points.
        return unconstrained * np.nan
    return unconstrained - inverse @ residual[:-1] / residual[-1]


class ConstrainedWeightFitter:
    """Fit weights under the criterion's constraints at sample points of the box, then prove them on the entire box.

    If the proof fails, the fit is repeated with the point of failure added and a larger margin.
    """

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self.data = criterion.data.sample(MAX_REPAIR_ROW_COUNT)
        low, high = self.data.box
        draws = np.random.default_rng(0).random((POINT_COUNT, len(low)))
        self.points = np.clip(low + (high - low) * (draws - BOUNDARY_FRACTION / 2) / (1 - BOUNDARY_FRACTION), low, high)
        self._standardized_constraints = [
            constraint.rescale(self.data.mean, self.data.scale) for constraint in criterion.constraints
        ]

    def check_sample_points(self, programs: Programs, term_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the mask of the sums that satisfy the constraints at the sample points.

        Each row of ``term_indices`` lists the trees of ``programs`` in one sum, and each row of ``weights`` has the
        intercept first. A `Bound` is ignored, because a shift or a clamp can repair its violation.
        """
        sum_count = len(term_indices)
        coefficients = np.zeros((sum_count, 1 + len(programs)))
        coefficients[:, 0] = weights[:, 0]
        coefficients[np.arange(sum_count)[:, None], 1 + term_indices] = weights[:, 1:]

        def evaluate_sums(points: np.ndarray) -> np.ndarray:
            return coefficients[:, :1] + coefficients[:, 1:] @ np.nan_to_num(programs.predict(points))

        is_satisfied = np.ones(sum_count, bool)
        for constraint in self.criterion.constraints:
            if not isinstance(constraint, Bound):
                matrix, lower_bound = constraint.conditions(evaluate_sums, self.points, self.data.box)
                is_satisfied &= (matrix >= lower_bound - ROUND_OFF * self.data.unit).all(axis=1)
        return is_satisfied

    @np.errstate(all="ignore")
    def __call__(
        self, terms: Sequence[Tokens], formula: Tokens, max_log_loss_increase: float = math.inf
    ) -> list[float] | None:
        """Return the intercept and the weights of ``terms``, or None if no solution is proved.

        ``formula`` is the current sum. The result is also None once the log squared error exceeds that of the
        unconstrained solution by ``max_log_loss_increase``.
        """
        data = self.data
        programs = Programs.from_tokens([(1.0,), *terms])
        row_weights = data.weights
        if self.criterion.loss.reweighs:
            row_weights = self.criterion.loss.compute_fitting_weights(Programs.from_tokens([formula]), data)
        sqrt_weights = np.sqrt(
            np.full(len(data), 1 / len(data)) if row_weights is None else row_weights / row_weights.sum()
        )

        # Terms and target are standardized, so that no margin depends on an offset or a unit.
        columns = programs.predict(data.X)
        means = np.append(0.0, columns[1:] @ sqrt_weights**2)[:, None]
        scales = np.abs(columns - means).max(axis=1, keepdims=True)
        scales[scales <= ZERO_TOLERANCE * np.abs(means)] = np.inf
        system = np.vstack([(columns - means) / scales, (data.y - data.mean) / data.scale]) * sqrt_weights
        if not np.isfinite(system).all():
            return None
        augmented_r = np.asarray(np.linalg.qr(np.vstack([system.T, RIDGE * np.eye(len(system))]), mode="r"))
        r_factor = augmented_r[:-1, :-1]
        weights = unconstrained = np.linalg.solve(r_factor, augmented_r[:-1, -1])

        def evaluate_standardized_terms(points: np.ndarray) -> np.ndarray:
            return (programs.predict(points) - means) / scales

        points = self.points
        for margin in MARGINS:
            conditions = [
                constraint.conditions(evaluate_standardized_terms, points, data.box)
                for constraint in self._standardized_constraints
            ]
            matrix = np.hstack([block for block, _ in conditions])
            lower_bounds = np.concatenate([np.full(block.shape[1], bound) for block, bound in conditions])
            matrix[abs(matrix) < ROUND_OFF] = 0.0
            matrix[1:] -= margin * np.abs(matrix[1:]) * np.sign(weights[1:, None])
            weights = (
                solve_constrained_least_squares(r_factor, unconstrained, matrix, lower_bounds)
                if matrix.size
                else unconstrained
            )
            log_loss_increase = np.log1p(np.square(r_factor @ (weights - unconstrained) / augmented_r[-1, -1]).sum())
            if not log_loss_increase < max_log_loss_increase:
                return None
            solution = data.scale * np.where(abs(weights) < ZERO_TOLERANCE, 0.0, weights) / scales[:, 0]
            solution[0] = clip_to_bounds(self.criterion.constraints, data.mean + solution[0]) - solution @ means[:, 0]
            repaired = Programs.from_tokens(
                [build_weighted_sum(solution[0], solution[1:], terms)], keep_intermediates=True
            )
            if (point := find_first_unverified_point(self.criterion.constraints, repaired, data.box)) is None:
                return list(solution.tolist())
            points = np.vstack([points, point])
        return None
