"""A short local search over sums of power products.

Most physical formulas are a few such products, joined by sums and one or two functions. Fitting the exponents turns
the discrete choice of inputs into a smooth optimization problem::

    start from one product, or from a given sum
    for a few rounds:
        generate neighbors of one of the best sums so far
        select one by successive halving, with free exponents
        snap its exponents to integers and halves, and drop the parts that become redundant
"""

import math
from collections.abc import Collection
from random import Random

import numpy as np

from ....fitting.dataset import Dataset
from ..grammar import WeightedSampler, draw_item
from .encoding import build_input_table
from .factor_generator import FactorGenerator, draw_sign
from .fitting import Fit, PowerSumFitter
from .neighbors import NeighborGenerator
from .products import (
    Factor,
    Product,
    Sum,
    compute_complexity,
    count_non_simple_exponents,
    freeze_exponents,
    parenthesize_sum,
    unfreeze_exponents,
)
from .simplification import simplify_sum

NEIGHBOR_COUNT = 32
SCREENING_ROW_COUNT = 96
SCORING_ROW_COUNT = 384
MAX_COMPLEXITY = 22.0
MAX_NON_SIMPLE_EXPONENTS = 3
"""A sum with more is never a parent, because further terms would only refine an approximation."""
MIN_GAIN = 0.006
"""A sum enters the front if its log loss is this much below that of every member that is no more complex."""
SIGNIFICANT_GAIN = 0.3
"""Record the input groups of a child whose log loss is this much below its parent's. Discard one this much above."""
_LINK_SAMPLER = WeightedSampler({1: 62, 2: 13, -1: 13, -2: 6, 0: 6})
"""The link is the power of the target that is fitted; 0 is the logarithm. It turns a root or a divisor into a sum."""
FREEZE_ALL_PROBABILITY = 0.4
"""The probability that a round fits no exponent. On noisy data, only rounds with frozen exponents distinguish the true
formula from the approximations that free exponents allow."""
FREEZE_NESTED_PROBABILITY = 0.4
"""The probability that any other round fits no exponent inside factors."""
CONTINUE_PROBABILITY = 0.6
"""The probability that a child that enters the front is the next parent."""
MIN_SAME_SIGN_FRACTION = 0.9
"""A link other than 1 requires this fraction of the targets to have the same sign."""
LOGARITHM_PROBABILITY = 0.15
"""The probability that the initial sum is the logarithm of a product."""
RELATIVE_WEIGHTS_PROBABILITY = 0.6
"""The probability of down-weighting large targets. Otherwise a few rows dominate a target that spans decades."""
MIN_SQUARED_TARGET = 1e-290
"""A weight is the reciprocal of a squared target, and could overflow for a smaller value."""


class PowerProductSearch:
    """One local search on ``data``.

    Attributes
    ----------
    log_means : ndarray
        The mean logarithm of each input. An exponent applies to the input divided by its geometric mean.
    positive_columns : list of int
        The columns that may have exponents.
    round_count : int
        The number of completed rounds.
    """

    def __init__(self, data: Dataset, functions: Collection[str], rng: Random) -> None:
        self.rng = rng
        self.functions = functions
        table, self.log_means = build_input_table(data.X)
        self.positive_columns = np.flatnonzero(data.box[0] > 0).tolist()
        self.round_count = 0
        self.full_data_fitter = PowerSumFitter(Dataset(table, data.y, data.weights))
        self._front: list[tuple[float, Fit]] = []

    def __call__(self, max_rounds: int, initial_sum: Sum | None = None) -> list[Fit]:
        """Return the Pareto front of complexity and log loss, simplest first. Pass each fit to `refit_full_data`."""
        if initial_sum:
            link = 1
        elif max_rounds:
            link = _LINK_SAMPLER(self.rng)
        else:
            link = draw_item(self.rng, (1, 1, 0))
        self._create_fitters(link)
        generator = FactorGenerator(self._screening_fitter.data.X, self.positive_columns, self.functions, self.rng)
        fitter = self._scoring_fitter
        initial_fit = fitter.fit(initial_sum or self._create_initial_sum(max_rounds), max_steps=0)
        if not math.isfinite(initial_fit.log_loss):
            return []
        generator.record_input_groups(initial_fit.terms)
        self._add_to_front(initial_fit if initial_sum else fitter.snap_exponents(initial_fit, force=True))
        parent = self._add_snapped_fits(
            fitter.fit(unfreeze_exponents(initial_fit.terms, self.positive_columns, nested=False))
        )
        # One product cannot fit a target of both signs, and its least-squares exponents then diverge.
        if self.rng.random() < 0.5:
            parent = initial_fit
        while self._front and self.round_count < max_rounds and not self._front[-1][1].is_exact:
            parents = [
                fit for _, fit in self._front if count_non_simple_exponents(fit.terms) <= MAX_NON_SIMPLE_EXPONENTS
            ]
            parent = self._run_round(parent or draw_item(self.rng, parents or [initial_fit]), generator)
            self.round_count += 1
        return [fit for _, fit in self._front]

    def refit_full_data(self, fit: Fit) -> Fit:
        """Invert the link, and refit the resulting sum to the original target on all rows."""
        terms = fit.terms
        if self._link != 1:
            inverse = parenthesize_sum(terms, 1 / self._link) if self._link else Factor("exp", terms)
            terms = simplify_sum((Product(1.0, {}, (inverse,)),))
        if not terms:
            return Fit(terms, math.inf)
        fit = self.full_data_fitter.fit(terms if count_non_simple_exponents(terms) else freeze_exponents(terms))
        return self.full_data_fitter.snap_exponents(fit) if math.isfinite(fit.log_loss) else fit

    def _create_fitters(self, link: int) -> None:
        """Sample the rows and their weights, and apply ``link`` to the target if its signs allow that."""
        data = self.full_data_fitter.data
        y = data.y
        weights = np.ones(len(data)) if data.weights is None else data.weights
        floor = np.quantile(weights * y**2, draw_item(self.rng, (0.1, 0.4, 0.8))) or 1.0
        self._relative_weights = weights / (weights * y**2 + max(floor, MIN_SQUARED_TARGET))
        if self.rng.random() < RELATIVE_WEIGHTS_PROBABILITY:
            weights = self._relative_weights
        has_median_sign = y * np.sign(np.median(y)) > 0
        is_link_valid = has_median_sign.mean() >= MIN_SAME_SIGN_FRACTION and (link or "exp" in self.functions)
        self._link = link if is_link_valid else 1
        if self._link != 1:
            relative_y = np.where(has_median_sign, y / np.median(y), 1.0)
            y = relative_y**link if link else np.log(relative_y)
            # To first order, these weights give the residuals of the original target.
            weights = has_median_sign * weights * relative_y ** (2 - 2 * link)
        rows = np.random.default_rng(self.rng.getrandbits(64)).permutation(np.flatnonzero(weights > 0))
        transformed = Dataset(data.X, y, weights)
        self._screening_fitter = PowerSumFitter(transformed.select_rows(rows[:SCREENING_ROW_COUNT]))
        self._scoring_fitter = PowerSumFitter(transformed.select_rows(rows[:SCORING_ROW_COUNT]))

    def _create_initial_sum(self, max_rounds: int) -> Sum:
        if self._link == 0:
            return self._create_linear_sum()
        allows_logarithm = max_rounds and self._link == 1 and self.positive_columns and "log" in self.functions
        if allows_logarithm and self.rng.random() < LOGARITHM_PROBABILITY:
            return self._create_log_of_product()
        return self._fit_log_linear()

    def _create_log_of_product(self) -> Sum:
        """Return the logarithm of a product with integer exponents, plus a constant."""
        data = self.full_data_fitter.data
        slopes = np.linalg.lstsq(data.X[:, 1::2][:, self.positive_columns], data.y - data.y.mean())[0]
        scaled_slopes = slopes * draw_sign(self.rng) * draw_item(self.rng, (1, 2, 3)) / abs(slopes).max()
        exponents = np.nan_to_num(scaled_slopes).round().tolist()
        argument = Product(1.0, dict(zip(self.positive_columns, exponents)), (), True)
        return Product(1.0, {}, (Factor("log", (argument,)),)), Product(1.0, {})

    def _fit_log_linear(self) -> Sum:
        """Return the product whose logarithm best fits ``log(abs(y))``."""
        data = self.full_data_fitter.data
        sqrt_weights = np.sqrt(self._relative_weights) * abs(data.y)
        log_y = np.log(abs(data.y), where=data.y != 0, out=0 * data.y)
        design = np.column_stack([data.X[:, 1::2], np.ones(len(data))]) * sqrt_weights[:, None]
        slopes = (np.linalg.lstsq(design, log_y * sqrt_weights)[0][:-1] * self._link).tolist()
        signed_factors = tuple(
            Factor("", column, float(round(slope)))
            for column, slope in enumerate(slopes)
            if column not in self.positive_columns and round(slope)
        )
        return (Product(1.0, {column: slopes[column] for column in self.positive_columns}, signed_factors),)

    def _create_linear_sum(self) -> Sum:
        """Return the sum of the inputs and a constant."""
        inputs = (
            Product(1.0, {column: 1.0}) if column in self.positive_columns else Product(1.0, {}, (Factor("", column),))
            for column in range(len(self.log_means))
        )
        return (*inputs, Product(1.0, {}))

    def _run_round(self, parent: Fit, generator: FactorGenerator) -> Fit | None:
        """Select and fit a neighbor of ``parent``. Return it if it is to be the next parent, or else None."""
        freezes_all = self.rng.random() < FREEZE_ALL_PROBABILITY and not count_non_simple_exponents(parent.terms)
        generator.freezes_exponents = freezes_all or self.rng.random() < FREEZE_NESTED_PROBABILITY
        terms = (
            freeze_exponents(parent.terms)
            if freezes_all
            else unfreeze_exponents(parent.terms, self.positive_columns, not generator.freezes_exponents)
        )
        generate_neighbor = NeighborGenerator(terms, generator, self._screening_fitter)
        candidates = [generate_neighbor() for _ in range(NEIGHBOR_COUNT)]
        if freezes_all:
            selected = self._scoring_fitter.select_candidate(terms, list(map(freeze_exponents, candidates)))
        else:
            selected = unfreeze_exponents(
                self._screening_fitter.select_candidate(terms, candidates), self.positive_columns
            )
        fit = self._scoring_fitter.fit(selected)
        if not fit.log_loss < parent.log_loss + SIGNIFICANT_GAIN:
            return None
        if fit.log_loss < parent.log_loss - SIGNIFICANT_GAIN:
            generator.record_input_groups(fit.terms)
        child = self._add_snapped_fits(fit)
        return child if self.rng.random() < CONTINUE_PROBABILITY else None

    def _add_snapped_fits(self, fit: Fit) -> Fit | None:
        """Add the nondominated snapped variants of ``fit`` to the front, and return one that can be a parent."""
        variants = [self._scoring_fitter.snap_exponents(fit)]
        if count_non_simple_exponents(variants[0].terms):
            variants.append(self._scoring_fitter.snap_exponents(variants[0], force=True))
        parents = []
        for variant in variants:
            if self._add_to_front(variant) and count_non_simple_exponents(variant.terms) <= MAX_NON_SIMPLE_EXPONENTS:
                parents.append(variant)
        return draw_item(self.rng, parents) if parents else None

    def _add_to_front(self, fit: Fit) -> bool:
        """Add ``fit`` unless it is dominated or too complex, and return whether it was added."""
        cost = compute_complexity(fit.terms)
        threshold = min((other.log_loss for other_cost, other in self._front if other_cost <= cost), default=math.inf)
        if cost > MAX_COMPLEXITY or not fit.log_loss < threshold - MIN_GAIN:
            return False
        nondominated = [entry for entry in self._front if entry[0] < cost or entry[1].log_loss < fit.log_loss]
        self._front = sorted([*nondominated, (cost, fit)], key=lambda entry: entry[0])
        return True
