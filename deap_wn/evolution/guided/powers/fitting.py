"""Least-squares fitting of sums of power products, and snapping of their exponents."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....fitting.dataset import Dataset
from ....fitting.least_squares import EXACT_FIT_TOLERANCE, Fitter, build_consecutive_groups
from ....fitting.uncertainty import compute_inverse_gram, snap_constants
from ....formulas.simplification.normal_form import HALF_PI
from ....machine.derivatives import compute_tree_jacobian
from ....machine.interpreter import CONSTANT
from ....machine.programs import Programs
from .encoding import COEFFICIENT, EXPONENT, FIXED, PHASE, POWER, encode_sums, replace_sum_constants
from .products import Sum, collect_products
from .simplification import simplify_sum

HALVING_ROUNDS = ((6, 6), (8, 2), (20, 1))
"""For each round of successive halving, the solver steps per candidate and the number of survivors."""
MAX_STEP_COUNT = 10
TOLERANCE = 1e-4
"""Low, because the loss has long valleys in the exponents, where the first damped steps gain little."""
PRODUCT_PENALTY = 0.12
"""The penalty per product, as a fraction of the best gain in log loss. Flexible forms fit well but are seldom true."""
NON_INTEGER_PENALTY = 0.04
"""The penalty per non-integer exponent, in the same unit."""
MAX_PENALIZED_GAIN = 5.0
"""The gain that scales the penalties is clipped at this value, so that they cannot outweigh an exact fit."""
NON_INTEGER_DISTANCE = 0.17
"""An exponent this far from an integer gets the full penalty."""
LARGE_EXPONENT = 3.5
"""An exponent gets the penalty again for each unit by which its magnitude exceeds this, up to twice."""

SNAP_REWARD = 12.0
"""The reward for an integer exponent, in units of the noise variance."""
REWARD_ROW_COUNT = 500
"""Above this many rows the reward grows in proportion, because a small model error then becomes significant."""
_SNAP_GRIDS = {
    COEFFICIENT: ((math.inf, 2.0), (math.nan, 0.0)),
    EXPONENT: ((1.0, 1.0), (0.5, 0.3)),
    POWER: ((1.0, 1.0), (0.5, 0.9)),
    PHASE: ((HALF_PI, 1.0), (math.nan, 0.0)),
}
"""Two (grid spacing, relative reward) pairs per kind of constant. A spacing of inf gives only 0, and NaN nothing."""
_FORCING_REWARD = 1e30


class Fit(NamedTuple):
    terms: Sum
    log_loss: float

    @property
    def is_exact(self) -> bool:
        return self.log_loss <= math.log(EXACT_FIT_TOLERANCE)


class PowerSumFitter:
    """Fits sums of power products to ``data``, whose inputs come from `build_input_table`."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._fitter = Fitter(data)
        self._variance = data.std**2 or 1.0

    def evaluate_sum(self, terms: Sum) -> np.ndarray:
        return encode_sums([terms])[0].predict(self.data.X).sum(axis=0)

    def _fit_groups(
        self, programs: Programs, groups: np.ndarray, free_mask: np.ndarray, max_steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log loss of each group, and the weights of its terms."""
        losses, weights = self._fitter.fit(
            programs, groups, max_steps, free_mask=free_mask, intercept=False, tolerance=TOLERANCE
        )
        losses[~np.isfinite(weights).all(axis=1)] = np.inf
        return np.log(np.maximum(losses / self._variance, EXACT_FIT_TOLERANCE)), weights[:, 1:]

    def _fit_encoded(self, terms: Sum, programs: Programs, free_mask: np.ndarray, max_steps: int) -> Fit:
        (log_loss,), (weights,) = self._fit_groups(programs, np.arange(len(terms))[None], free_mask, max_steps)
        return Fit(_decode_sum(terms, programs, 0, weights), float(log_loss))

    def fit(self, terms: Sum, max_steps: int = MAX_STEP_COUNT) -> Fit:
        programs, kinds = encode_sums([terms])
        return self._fit_encoded(terms, programs, kinds != FIXED, max_steps)

    def select_candidate(self, parent: Sum, candidates: Sequence[Sum]) -> Sum:
        """Return the candidate with the lowest penalized log loss, fitted. It is found by successive halving."""
        sums = [parent, *candidates]
        programs, kinds = encode_sums(sums)
        groups = build_consecutive_groups(list(map(len, sums)))
        free_mask = kinds != FIXED
        starts = programs.root_indices[groups[:, 0]]
        values = programs.values[:-1]  # A view, which the solver updates.
        product_counts = np.array([sum(not term.is_constant for term in collect_products(terms)) for terms in sums])
        aic_penalties = 2 * np.add.reduceat(free_mask, starts) / len(self.data)
        (parent_log_loss,) = self._fit_groups(programs, groups[:1], free_mask, MAX_STEP_COUNT)[0]
        survivors = np.arange(1, len(sums))
        for max_steps, survivor_count in HALVING_ROUNDS:
            log_losses, weights = self._fit_groups(programs, groups[survivors], free_mask, max_steps)
            rounding_costs = np.minimum(abs(values - values.round()) / NON_INTEGER_DISTANCE, 1)
            magnitude_costs = (abs(values) - LARGE_EXPONENT).clip(0, 2)
            exponent_costs = np.add.reduceat((rounding_costs + magnitude_costs) * (kinds == EXPONENT), starts)
            gain_fractions = PRODUCT_PENALTY * product_counts + NON_INTEGER_PENALTY * exponent_costs
            best_gain = np.clip(parent_log_loss - log_losses.min(), 0, MAX_PENALIZED_GAIN)
            penalties = aic_penalties + gain_fractions * best_gain
            order = (log_losses + penalties[survivors]).argsort(kind="stable")[:survivor_count]
            survivors = survivors[order]
        return _decode_sum(sums[survivors[0]], programs, groups[survivors[0], 0], weights[order[0]])

    def snap_exponents(self, fit: Fit, force: bool = False) -> Fit:
        """Snap exponents and phases to simple values and drop insignificant terms, as far as the data allows.

        If ``force`` is true, snap the exponents and powers whatever the loss.
        """
        kinds = encode_sums([fit.terms], COEFFICIENT)[1]
        free_mask = kinds != FIXED
        if POWER in kinds:
            # In (1 + k*x**a)**p the three constants trade off along a curve, so p is snapped only after a.
            fit, free_mask = self._snap_free_constants(fit, free_mask, kinds == POWER, force)
        fit, _ = self._snap_free_constants(fit, free_mask, kinds == FIXED, force)
        return Fit(simplify_sum(fit.terms) or fit.terms, fit.log_loss)

    def _snap_free_constants(
        self, fit: Fit, free_mask: np.ndarray, skip_mask: np.ndarray, force: bool
    ) -> tuple[Fit, np.ndarray]:
        """Snap the nodes that are in ``free_mask`` and not in ``skip_mask``. Return the new fit and free mask."""
        programs, kinds = encode_sums([fit.terms], COEFFICIENT)
        n = len(self.data)
        if not free_mask.any():
            return fit, free_mask
        initial_values = programs.values[:-1][free_mask]
        kinds = kinds[free_mask]
        derivatives = np.hstack(
            [compute_tree_jacobian(programs, self.data.X, free_mask, tree) for tree in range(len(programs))]
        )
        noise_variance = self._variance * math.exp(fit.log_loss) / max(n - len(initial_values), 1)
        covariance = noise_variance * compute_inverse_gram(derivatives * self._fitter.rows.sqrt_weights[:n, None])
        spacings, relative_rewards = np.array([_SNAP_GRIDS[kind] for kind in kinds.tolist()]).T
        spacings[:, skip_mask[free_mask]] = np.nan
        multipliers = np.where(np.isinf(spacings), 0.0, spacings)
        reward = SNAP_REWARD * max(1.0, n / REWARD_ROW_COUNT)
        if force:
            relative_rewards[0, kinds == EXPONENT] += _FORCING_REWARD
            relative_rewards[1, kinds == POWER] += _FORCING_REWARD

        # Snapping linearizes the model, which fails if constants are nearly redundant. The retry snaps only the surest.
        for rewards in (reward * relative_rewards, reward * relative_rewards / 10):

            def propose_values(values: np.ndarray, rewards: np.ndarray = rewards) -> tuple[np.ndarray, np.ndarray]:
                return (values / spacings).round() * multipliers, rewards

            values, is_snapped = snap_constants(initial_values, covariance, propose_values)
            if not is_snapped.any():
                break
            programs.values[:-1][free_mask] = values
            new_free_mask = free_mask.copy()
            new_free_mask[free_mask] = ~is_snapped
            new_fit = self._fit_encoded(fit.terms, programs, new_free_mask, MAX_STEP_COUNT)
            max_increase = _FORCING_REWARD if force else reward * (1 + is_snapped.sum()) / n
            if new_fit.log_loss - fit.log_loss <= max_increase:
                return new_fit, new_free_mask
        return fit, free_mask


def _decode_sum(terms: Sum, programs: Programs, first_tree: int, weights: np.ndarray) -> Sum:
    """Return ``terms`` times ``weights``, with the constants of their trees, which start at index ``first_tree``."""
    nodes = slice(programs.root_indices[first_tree], programs.ends[first_tree + len(terms) - 1])
    fitted = replace_sum_constants(terms, iter(programs.values[nodes][programs.symbols[nodes] == CONSTANT].tolist()))
    return tuple(term.scale_by(weight) for term, weight in zip(fitted, weights.tolist()))
