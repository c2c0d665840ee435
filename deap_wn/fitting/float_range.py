"""Detection of a fit that stopped at the limits of float64, as ``a*exp(b*year)`` does for a fast rate."""

import numpy as np

from ..formulas.forms import Form
from ..machine.derivatives import compute_tree_jacobian
from ..machine.programs import Programs
from .dataset import Dataset
from .sensitivity import compute_jacobian_qr, find_independent_constants

EXTREME_MAGNITUDE = 1e150
MAX_REDUCIBLE_FRACTION = 0.5
"""A fit is rejected if a Gauss-Newton step would remove more than this fraction of its sum of squares."""
MIN_RELATIVE_ERROR = 1e-9
"""Residuals below this fraction of the target's scale are round-off."""
RANGE_ADVICE = "If an input is far from zero, as a year is, subtract a reference value: a*exp(b*(year - 2000))."


def find_extreme_values(values: np.ndarray) -> np.ndarray:
    """Return a mask of the nonzero values whose square is near overflow or underflow."""
    return (np.abs(values) > EXTREME_MAGNITUDE) | ((values != 0) & (np.abs(values) < 1 / EXTREME_MAGNITUDE))


def check_float_range(form: Form, values: np.ndarray, data: Dataset) -> None:
    """Raise ValueError if ``values`` has an extreme constant and is far from a least-squares solution.

    An infinite derivative counts as that too, since neither the solver nor the standard errors can follow it.
    """
    is_extreme = find_extreme_values(values)
    if not is_extreme.any():
        return
    program = Programs.from_tokens([form.substitute_constants(values)], keep_intermediates=True)
    residuals = data.y - program.predict(data.X)[0]
    row_factors = np.sqrt(data.normalized_weights) / data.scale
    triangle, coordinates = compute_jacobian_qr(program, form.occurrences, data.X, row_factors, residuals)
    reducible_sum = np.square(coordinates[find_independent_constants(triangle)]).sum()
    max_reducible_sum = MAX_REDUCIBLE_FRACTION * np.square(row_factors * residuals).sum() + MIN_RELATIVE_ERROR**2
    if reducible_sum > max_reducible_sum or np.isinf(compute_tree_jacobian(program, data.X)).any():
        index = int(is_extreme.argmax())
        raise ValueError(
            f"The least-squares fit of {form} lies outside the range of float64: the fit stopped at "
            f"{form.constants[index]} = {values[index]:.3g}. {RANGE_ADVICE}"
        )
