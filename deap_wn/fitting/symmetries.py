"""Selection of canonical constants among equivalent fits.

A width may have either sign, a phase is defined modulo 2*pi, and evenly spaced rows fit a periodic function as well as
any of its aliases. The canonical fit has the lowest frequency, the smallest phase and a positive width.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ..formulas.forms import Form
from ..machine.programs import Programs

_RELATIVE_STEP = 1e-7
_SAMPLE_SIZE = 64


def argsort_by_frequency(form: Form, values: np.ndarray, nonlinear_indices: list[int], X: np.ndarray) -> np.ndarray:
    """Return the order of the rows of ``values`` by the sensitivity of the predictions to the nonlinear constants."""
    perturbed = values.copy()
    perturbed[:, nonlinear_indices] *= 1 + _RELATIVE_STEP
    before, after = (
        Programs.from_tokens(list(map(form.substitute_constants, fits))).predict(X[:_SAMPLE_SIZE])
        for fits in (values, perturbed)
    )
    return np.argsort(np.abs(after - before).sum(axis=1), kind="stable")


def canonicalize_constants(
    values: np.ndarray, nonlinear_indices: list[int], filter_equivalent: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return ``values`` with phases in [-pi, pi], and the other constants positive if possible, earlier ones first.

    ``filter_equivalent`` refits the linear constants of each row, and returns the rows that fit as well as ``values``.
    """
    if not nonlinear_indices:
        return values
    is_phase = np.zeros(len(values), bool)
    for index in nonlinear_indices:
        shifted = np.tile(values, (2, 1))
        shifted[:, index] = math.remainder(values[index], math.tau) + np.array([0.0, math.tau])
        equivalents = filter_equivalent(shifted)
        if len(equivalents) == 2:
            values = equivalents[equivalents[:, index].argmin()]
            is_phase[index] = True
    singletons = [[index] for index in nonlinear_indices]
    groups = [[], nonlinear_indices, *singletons, *map(list, pairwise(nonlinear_indices))]
    negation_masks = np.array([np.isin(np.arange(len(values)), group) for group in groups])
    # A phase shift of pi changes the sign of a sinusoid's amplitude.
    phase_shifts = np.vstack([np.zeros(len(values)), math.pi * np.eye(len(values))[is_phase]])[:, None]
    while True:
        negated = np.where(negation_masks, -values, values)
        candidates = (negated - np.copysign(phase_shifts, negated)).reshape(-1, len(values))
        best = min([values, *filter_equivalent(candidates)], key=lambda fit: (fit[~is_phase] < 0).tolist())
        if best is values:
            return values
        values = best
