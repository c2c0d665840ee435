"""The penalties that the criterion adds to a model's error. To add one, write a function like those in `PENALTIES`.

A penalty takes a `ModelBatch` and returns one value per model, in the units of ``n * log(squared error)`` for n rows:
twice a log-likelihood. A redundant constant gains 1 by chance, on average.

Checkpoints store the names of the functions in `PENALTIES`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.simple_constants import MIN_EXPONENT, is_simple_constant
from ..formulas.extrapolation import ExtrapolationRegion
from ..formulas.protection import MAX_COMPACT_SIZE
from ..machine.interpreter import CONSTANT, FIRST_INPUT
from ..machine.programs import Programs, get_arities
from ..primitives.table import OPCODES
from .guard import may_have_poles
from .target_range import TargetRange
from .tree_cache import TreeCache


@dataclass(frozen=True)
class Prices:
    """The weights and thresholds of the penalties. They were tuned on noisy curves and small real data sets.

    The normalized error is the error divided by the target's standard deviation. A compact formula has at most
    `MAX_COMPACT_SIZE` nodes.
    """

    node: float = 1.75
    """The minimum per initial node: a little under AIC's 2, as most nodes add less than one degree of freedom."""
    initial_node_count: int = 15
    """The number of initial nodes. Noise alone seldom supports a larger formula, so further nodes indicate signal."""
    min_node: float = 0.75
    """The minimum for each further node. The formula for a small data set is a sum of many weak terms."""
    node_per_row: float = 0.003
    """On many rows a real term gains far more than a spurious one, so a higher penalty separates them at no cost."""
    max_node: float = 3.0
    """The maximum per node. It exceeds the gain of the best spurious term of a long search."""
    unguided_node: float = 1.0
    """The minimum per node in a run without `mutGuided`, which finds far fewer trees that fit the noise."""
    unguided_node_per_row: float = 0.005
    """Per node and row in such a run. On many rows any node gains something, and unguided variation bloats."""
    clamp_node: float = 0.25
    """The only penalty per node of a clamp at a limit of ``output_range``, whose constant is given and not fitted."""
    constant: float = 1.0
    """Per constant, in addition to its node. With one input there are few spurious fits, so it is not increased."""
    max_constant: float = 2.5
    """The maximum per constant with several inputs."""
    small_row_count: float = 150.0
    """With several inputs, the penalty per constant is doubled at this row count, and decreases with more rows."""
    max_constants_per_row: float = 0.45
    """With more constants than this, a model can nearly interpolate any targets."""
    free_input_count: int = 8
    """The node penalty covers a choice among this many inputs. A wider choice is penalized by its information."""
    radian_per_row: float = 0.2
    """Per radian of the WN score and per row. On few rows, a fixed weight would exclude any curvature."""
    oscillation_factor: float = 3.0
    """Multiplies the measured variance of an oscillation, as five points capture between a third and all of it."""
    max_oscillation: float = 60.0
    """Twice the largest chance gain. An oscillation that gains more at ordinary leverage is confirmed by many rows."""
    periodic: float = 1.0
    """Per sine or cosine, in addition to its node. It breaks a tie in favor of a non-periodic formula."""
    periodic_on_trend: float = 7.0
    """Replaces `periodic` if the target is monotonic in an input, where a periodic term must be significant."""
    overshoot_per_sqrt_row: float = 1.1
    """The weight of log(1 + overshoot), divided by the square root of the row count."""
    max_weight: float = 30.0
    """The maximum per radian or unit of log overshoot, so that a formula that many rows support outweighs both."""
    compact_gain_threshold: float = 50.0
    """A gain per node over a constant model. Above it, the overshoot penalty of a compact good fit decreases with the
    square of the gain, because a true formula that is steep at the edge of the data continues beyond it."""
    fixed_shape_overshoot_factor: float = 0.25
    """Multiplies the overshoot penalty of a good fit with at most one constant, whose steepness is not fitted."""
    nearby_pole: float = 6.0
    """With one input, for a singularity just outside the data. A logarithm or root may fail there without overshoot or
    a high WN score."""
    pole_per_row: float = 14.0
    """For a possible pole in the data's box. To offset it, a formula must reduce the error a thousandfold."""
    compact_pole: float = 15.0
    """Replaces that for a compact formula with a very low error, whose pole may be real and far from the rows."""
    compact_pole_error: float = 0.1
    """Such a formula also gets n * (normalized error / this)**4, up to the full pole penalty."""
    good_fit_error: float = 0.4
    """A good fit has a lower normalized error, and suggests that a compact ground truth exists. The next six weights
    apply only to the pick from a front with a good fit. On noisier data they would only reduce accuracy."""
    non_simple_constant: float = 3.5
    """Per constant that is no small integer, fraction or multiple of pi. Approximations need more of them."""
    non_simple_exponent: float = 2.0
    """Added once if such a constant is an exponent, with which a power can approximate a logarithm or a root."""
    near_zero_exponent: float = 6.0
    """Added once more if it is below `MIN_EXPONENT`: about the node penalty of a logarithm and its intercept."""
    sigmoid: float = 2.0
    """Per tanh or atan. They are rare in true formulas, and add curvature to any subexpression with one node."""
    periodic_on_few_rows: float = 3.0
    """Per sine or cosine. Up to `small_row_count` rows, some frequency always fits a part of the noise."""
    offset_periodic: float = 7.0
    """Per sine or cosine whose argument spans under two periods, all over one period from zero. The frequency then sets
    both width and phase, as in cos(0.0078*year), so this offsets the constant that it saves."""
    max_non_simple_constant_count: int = 3
    """Further non-simple constants are not penalized, or a data set that needs many terms would lose some."""
    near_exact_error: float = 0.003
    """A near-exact fit has a lower normalized error. Its residual may be approximation error and not noise."""
    near_exact_node_per_row: float = 0.25
    """Per row and node beyond a near-exact fit. Without noise any node gains something, so each must gain 12%."""
    prohibitive: float = 1e9


PRICES = Prices()
_IS_PERIODIC = np.array([*(operation.label in ("sin", "cos") for operation in OPCODES), False])
_IS_SIGMOID = np.array([*(operation.label in ("tanh", "atan") for operation in OPCODES), False])
_POWER_OPCODES = [OPCODES[operation] for operation in OPCODES if operation.label in ("pow", "ppow")]


@dataclass(frozen=True)
class ModelBatch:
    """The models to be penalized, and the data that they were fitted to."""

    programs: Programs
    wn: np.ndarray
    """Each model's WN score; 0 if WN is not an objective."""
    log_losses: np.ndarray
    """The logarithm of each model's squared error divided by the target's variance."""
    data: Dataset
    target_range: TargetRange
    leverage_cache: TreeCache
    """Caches `LeverageEstimator.compute_excess_variance`. Without WN, it uses no points between the rows."""
    oscillation_cache: TreeCache
    """Caches the results of `OscillationEstimator`. Without WN, they are 0."""
    is_unguided: bool
    """Whether the models come from unguided variation, and not from `mutGuided` or an estimator."""
    is_pick: bool
    """Whether the final model is being selected, and not parents."""

    @property
    def surroundings(self) -> ExtrapolationRegion:
        """The region in which new rows are expected."""
        return self.target_range.region

    @cached_property
    def may_have_pole(self) -> np.ndarray:
        return may_have_poles(self.programs, self.data.box)

    @property
    def is_good_fit(self) -> np.ndarray:
        """The mask of the models whose normalized error is below `Prices.good_fit_error`."""
        return self.log_losses < 2 * math.log(PRICES.good_fit_error)


Penalty = Callable[[ModelBatch], np.ndarray]


def compute_node_penalty(row_count: int, is_unguided: bool) -> float:
    """Return the marginal penalty per node of a large formula."""
    if is_unguided:
        return max(PRICES.unguided_node, PRICES.unguided_node_per_row * row_count)
    return min(max(PRICES.min_node, PRICES.node_per_row * row_count), PRICES.max_node)


def size(models: ModelBatch) -> np.ndarray:
    """Penalize the node count. On few rows, the first `Prices.initial_node_count` nodes have a higher weight."""
    weight = compute_node_penalty(len(models.data), models.is_unguided)
    extra_weight = 0.0 if models.is_unguided else max(PRICES.node - weight, 0.0)
    sizes = models.programs.sizes
    return weight * sizes + extra_weight * np.minimum(sizes, PRICES.initial_node_count)


def _find_first_arguments(programs: Programs, node_mask: np.ndarray) -> list[slice]:
    """Return the slice of the first argument of each node in ``node_mask``."""
    symbols = programs.symbols
    open_counts = np.cumsum(np.where(symbols < 0, 0, get_arities(programs.foreign).take(symbols, mode="clip")) - 1)
    return [
        slice(index + 1, index + 1 + np.argmax(open_counts[index:] < open_counts[index]))
        for index in np.flatnonzero(node_mask).tolist()
    ]


def _find_exponents(programs: Programs) -> np.ndarray:
    """Return the mask of the nodes that begin the second argument of a power."""
    mask = np.zeros(len(programs.symbols), bool)
    mask[[base.stop for base in _find_first_arguments(programs, np.isin(programs.symbols, _POWER_OPCODES))]] = True
    return mask


def _find_offset_periodic_nodes(programs: Programs, points: np.ndarray) -> np.ndarray:
    """Return the mask of the sines and cosines that incur `Prices.offset_periodic` on ``points``."""
    mask = _IS_PERIODIC.take(programs.symbols, mode="clip")
    if spans := _find_first_arguments(programs, mask):
        nodes = np.r_[*spans]
        ends = np.cumsum([span.stop - span.start for span in spans])
        arguments = Programs(programs.symbols[nodes], programs.values[[*nodes, -1]], ends, programs.foreign)
        angles = arguments.predict(points)
        mask[mask] = (abs(angles).min(axis=1) > math.tau) & (np.ptp(angles, axis=1) < 2 * math.tau)
    return mask


def _compute_approximation_penalty(models: ModelBatch) -> np.ndarray:
    """Penalize features that are common in approximations and rare in true formulas.

    It applies only to the pick, because only simplified formulas have simple constants.
    """
    programs = models.programs
    if models.is_unguided or not (models.is_pick and models.is_good_fit.any()):
        return np.zeros(len(programs))
    values = programs.values[:-1]
    is_non_simple = programs.symbols == CONSTANT
    is_non_simple[is_non_simple] = ~is_simple_constant(values[is_non_simple], decimals=False)
    is_non_simple_exponent = is_non_simple & _find_exponents(programs)
    periodic_weight = PRICES.periodic_on_few_rows * min(PRICES.small_row_count / len(models.data), 1.0)
    return (
        PRICES.non_simple_constant
        * np.minimum(programs.count_nodes(is_non_simple), PRICES.max_non_simple_constant_count)
        + PRICES.non_simple_exponent * (programs.count_nodes(is_non_simple_exponent) > 0)
        + PRICES.near_zero_exponent * (programs.count_nodes(is_non_simple_exponent & (abs(values) < MIN_EXPONENT)) > 0)
        + PRICES.sigmoid * programs.count_nodes(_IS_SIGMOID.take(programs.symbols, mode="clip"))
        + periodic_weight * programs.count_nodes(_IS_PERIODIC.take(programs.symbols, mode="clip"))
        + PRICES.offset_periodic
        * programs.count_nodes(_find_offset_periodic_nodes(programs, models.surroundings.probes))
    )


def luck(models: ModelBatch) -> np.ndarray:
    """Penalize overfitting: the gain expected by chance from the fitted constants and the choices of input."""
    n = len(models.data)
    symbols = models.programs.symbols
    input_counts = models.programs.count_nodes(symbols <= FIRST_INPUT)
    # Using any input adds a degree of freedom to a constant model's, even if the intercept is then dropped.
    constant_counts = np.maximum(models.programs.count_nodes(symbols == CONSTANT), 1 + (input_counts > 0))
    max_count = max(1, min(max(3, int(PRICES.max_constants_per_row * n)), n - 1))
    capped_counts = np.minimum(constant_counts, max_count)
    weight = PRICES.constant
    if models.data.X.shape[1] > 1:
        weight = min(PRICES.max_constant, weight * (1 + PRICES.small_row_count / n))
    input_choice = input_counts * 2 * math.log(max(len(models.data.varying_columns) / PRICES.free_input_count, 1))
    cross_validation = -2 * n * np.log1p(-(capped_counts - 1) / (n - 0.5))
    excess = PRICES.prohibitive * (constant_counts - capped_counts)
    return (
        weight * (capped_counts - 1) + input_choice + cross_validation + excess + _compute_approximation_penalty(models)
    )


def roughness(models: ModelBatch) -> np.ndarray:
    """Penalize the WN score."""
    return min(PRICES.radian_per_row * len(models.data), PRICES.max_weight) * models.wn


def leverage(models: ModelBatch, trees: np.ndarray | None = None) -> np.ndarray:
    """Penalize predictions that few rows determine: a spike at one row, or an excursion in a gap between rows."""
    return models.leverage_cache(models.programs, np.arange(len(models.programs)) if trees is None else trees)


def ripple(models: ModelBatch, trees: np.ndarray | None = None) -> np.ndarray:
    """Penalize oscillation finer than the row spacing. It is counted as error, which cancels what it can gain."""
    trees = np.arange(len(models.programs)) if trees is None else trees
    variance_ratios = models.oscillation_cache(models.programs, trees) * np.exp(-models.log_losses[trees])
    return np.fmin(len(models.data) * np.log1p(PRICES.oscillation_factor * variance_ratios), PRICES.max_oscillation)


def waves(models: ModelBatch) -> np.ndarray:
    """Penalize sines and cosines, which can approximate almost any curvature but reverse direction beyond the rows."""
    weight = PRICES.periodic_on_trend if models.target_range.has_monotonic_trend else PRICES.periodic
    return weight * models.programs.count_nodes(_IS_PERIODIC.take(models.programs.symbols, mode="clip"))


def _compute_pole_weights(models: ModelBatch) -> np.ndarray:
    """Return each model's penalty if it has a pole in the data's box. It is reduced for compact, accurate formulas."""
    n = len(models.data)
    weights = np.full(len(models.programs), PRICES.pole_per_row * n)
    if not models.is_unguided and models.data.domain is None:
        normalized_errors = np.exp(np.minimum(models.log_losses, 0.0) / 2)
        reduced_weights = PRICES.compact_pole + n * (normalized_errors / PRICES.compact_pole_error) ** 4
        np.minimum(weights, reduced_weights, out=weights, where=models.programs.sizes <= MAX_COMPACT_SIZE)
    return weights


def overshoot(models: ModelBatch) -> np.ndarray:
    """Penalize predictions near the data that exceed the target range, unless `poles` applies its reduced penalty."""
    weight = min(PRICES.overshoot_per_sqrt_row * math.sqrt(len(models.data)), PRICES.max_weight)
    values = weight * np.log1p(models.target_range.compute_overshoot(models.programs))
    if not models.is_unguided:
        sizes = models.programs.sizes
        is_compact_fit = (sizes <= MAX_COMPACT_SIZE) & models.is_good_fit
        gains_per_node = -len(models.data) * models.log_losses / sizes * is_compact_fit
        values /= np.square(np.fmax(gains_per_node / PRICES.compact_gain_threshold, 1.0))
        has_fixed_shape = models.programs.count_nodes(models.programs.symbols == CONSTANT) <= 1
        values[has_fixed_shape & models.is_good_fit] *= PRICES.fixed_shape_overshoot_factor
    has_reduced_weight = _compute_pole_weights(models) < PRICES.pole_per_row * len(models.data)
    return np.where(has_reduced_weight & models.may_have_pole, 0.0, values) if has_reduced_weight.any() else values


def poles(models: ModelBatch) -> np.ndarray:
    """Penalize a pole that cannot be excluded in the data's box or, with one input, just outside it."""
    values = _compute_pole_weights(models) * models.may_have_pole
    if models.data.X.shape[1] == 1:
        # A script's hall of fame gets no protections, so a pole at a nearby zero counts there too.
        box = models.surroundings.expected_box_with_zero if models.is_unguided else models.surroundings.expected_box
        values += PRICES.nearby_pole * may_have_poles(models.programs, box)
    return values


PENALTIES: tuple[Penalty, ...] = (size, luck, leverage, roughness, ripple, waves, overshoot, poles)
"""The default penalties."""
EXPENSIVE_PENALTIES = (leverage, ripple)
"""The expensive penalties. They accept ``trees``, the indices to evaluate, so that the criterion can skip the rest."""
