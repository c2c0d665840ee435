"""Generates random products and factors, with initial constants that are scaled to the data."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from random import Random

import numpy as np

from ..grammar import WeightedSampler, draw_item
from .products import ONE, PERIODIC_FUNCTIONS, Factor, Product, Sum, iter_sites, parenthesize_sum, scale_terms

Powers = dict[int, float]

_INPUT_COUNT_SAMPLER = WeightedSampler({1: 35, 2: 40, 3: 17, 4: 8})
_ANGLE_INPUT_COUNT_SAMPLER = WeightedSampler({1: 62, 2: 30, 3: 8})
_EXPONENT_SAMPLER = WeightedSampler({1.0: 42, -1.0: 34, 2.0: 12, -2.0: 12})
_POSITIVE_BASE_POWER_SAMPLER = WeightedSampler({-1.0: 35, 1.0: 20, 0.5: 15, -0.5: 20, 2.0: 4, -2.0: 6})
_SIGNED_BASE_POWER_SAMPLER = WeightedSampler({1.0: 60, 2.0: 28, 3.0: 12})
INTEGER_TOLERANCE = 0.2
REUSE_GROUP_PROBABILITY = 0.5
"""The probability that a new product uses a recorded group of inputs."""
CONSTANT_DIFFERENCE_PROBABILITY = 0.2
"""The probability that a difference is ``x - k`` and not ``x - k*y``."""
NEGATIVE_BINOMIAL_TERM_PROBABILITY = 0.4
"""The probability that a binomial is ``1 - u`` and not ``1 + u``."""

# These apply to periodic factors.
REUSE_ANGLE_PROBABILITY = 0.3
HIGH_FREQUENCY_PROBABILITY = 0.15
ANGLE_DIFFERENCE_PROBABILITY = 0.15
PHASE_PROBABILITY = 0.15
SQUARE_PROBABILITY = 0.3


def draw_sign(rng: Random) -> float:
    return 1.0 if rng.random() < 0.5 else -1.0


def draw_log_uniform(rng: Random, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


class FactorGenerator:
    """Generates products and factors from the inputs in ``table`` (see `build_input_table`) and from ``functions``.

    Attributes
    ----------
    zero_exponents : dict
        An exponent of zero for each positive input.
    freezes_exponents : bool
        Whether new products keep their integer exponents during selection, which favors exact formulas over
        approximations.
    parent_factors : list of Factor
        The factors that new factors may repeat.
    """

    def __init__(
        self, table: np.ndarray, positive_columns: Sequence[int], functions: Collection[str], rng: Random
    ) -> None:
        self.rng = rng
        self.columns = table.T.copy()
        self.inputs = range(table.shape[1] // 2)
        self.functions = functions
        self.zero_exponents = dict.fromkeys(positive_columns, 0.0)
        self.freezes_exponents = False
        self.parent_factors: list[Factor] = []
        self._groups: list[Powers] = []
        self._method_sampler = WeightedSampler(
            {method: weight for method, (weight, *required) in FACTOR_METHODS.items() if {*required} <= {*functions}}
        )

    def record_input_groups(self, terms: Sum) -> None:
        """Record the input groups in ``terms``. Even in a poor fit of ``f(x*y/z)``, terms differ by powers of x*y/z."""
        for site_terms, _, function in iter_sites(terms):
            pairs = combinations((term.exponents for term in site_terms), 2)
            ratios = [
                {column: a.get(column, 0.0) - b.get(column, 0.0) for column in self.zero_exponents} for a, b in pairs
            ]
            for ratio in ratios + [term.exponents for term in site_terms if function]:
                largest = max(ratio.values(), key=abs, default=0.0)
                if not largest:
                    continue
                for max_exponent in (1, 2, 3):
                    powers = {column: a * max_exponent / largest for column, a in ratio.items()}
                    if all(abs(a - round(a)) < INTEGER_TOLERANCE for a in powers.values()):
                        self._groups.append({column: float(round(a)) for column, a in powers.items() if round(a)})
                        break

    def _sample_inputs(self, count: int) -> list[int]:
        return self.rng.sample(self.inputs, min(count, len(self.inputs)))

    def _draw_recorded_group(self) -> Powers | None:
        return (
            draw_item(self.rng, self._groups) if self._groups and self.rng.random() < REUSE_GROUP_PROBABILITY else None
        )

    def _create_monomial(self, powers: Powers, is_frozen: bool = True) -> tuple[Product, np.ndarray]:
        """Return a product of inputs, and its values."""
        exponents = {column: a for column, a in powers.items() if column in self.zero_exponents}
        factors = tuple(Factor("", column, abs(a)) for column, a in powers.items() if column not in self.zero_exponents)
        values = np.exp(sum(a * self.columns[2 * column + 1] for column, a in exponents.items()))
        for column in powers.keys() - exponents.keys():
            values = values * self.columns[2 * column] ** abs(powers[column])
        return Product(1.0, exponents if is_frozen else self.zero_exponents | exponents, factors, is_frozen), values

    def generate_product(self, scale: float, statistic: Callable[[np.ndarray], float] = np.ndarray.mean) -> Product:
        """Return a random product of inputs, normalized so that ``statistic(abs(values))`` is 1, times ``scale``."""
        if group := self._draw_recorded_group():
            exponent = _EXPONENT_SAMPLER(self.rng)
            powers = {column: exponent * a for column, a in group.items()}
        else:
            columns = self._sample_inputs(_INPUT_COUNT_SAMPLER(self.rng))
            powers = {column: _EXPONENT_SAMPLER(self.rng) for column in columns}
        term, values = self._create_monomial(powers, self.freezes_exponents)
        return term.scale_by(scale / statistic(abs(values)))

    def generate_difference(self, span: float = 1.0) -> Sum:
        """Return ``x - k*y`` or ``x - k``, scaled so that the range of x has width ``span``."""
        columns = self._sample_inputs(1 if self.rng.random() < CONSTANT_DIFFERENCE_PROBABILITY else 2)
        x, x_values = self._create_monomial({columns[0]: 1.0})
        if len(columns) > 1:
            y, y_values = self._create_monomial({columns[1]: 1.0})
            second_term = y.scale_by(-np.ptp(x_values) / np.ptp(y_values))
        else:
            second_term = ONE.scale_by(-draw_item(self.rng, x_values.tolist()))
        return scale_terms((x, second_term), span / np.ptp(x_values))

    def generate_factor(self) -> Factor:
        return self._method_sampler(self.rng)(self)

    def generate_binomial(self) -> Factor:
        """Return ``(1 + u)**p``, as in the Lorentz factor."""
        if self.rng.random() < NEGATIVE_BINOMIAL_TERM_PROBABILITY:
            u = self.generate_product(-self.rng.uniform(0.2, 0.9), np.ndarray.max)
        else:
            u = self.generate_product(draw_log_uniform(self.rng, 0.15, 1.6))
        return parenthesize_sum((ONE, u), _POSITIVE_BASE_POWER_SAMPLER(self.rng), True)

    def generate_signed_binomial(self) -> Factor:
        """Return ``(1 - u)**p``, where the base may change sign."""
        u = self.generate_product(-math.exp(self.rng.gauss(0, 0.7)))
        return parenthesize_sum((ONE, u), _SIGNED_BASE_POWER_SAMPLER(self.rng))

    def generate_difference_factor(self) -> Factor:
        return parenthesize_sum(self.generate_difference(), draw_item(self.rng, (1.0, 2.0)))

    def generate_periodic(self) -> Factor:
        span = draw_log_uniform(self.rng, 1.2, 7.5)
        if self.rng.random() < HIGH_FREQUENCY_PROBABILITY:
            span *= self.rng.uniform(1, 4)
        angles = [factor.argument for factor in self.parent_factors if factor.function in PERIODIC_FUNCTIONS]
        if angles and self.rng.random() < REUSE_ANGLE_PROBABILITY:
            return Factor(
                draw_item(self.rng, PERIODIC_FUNCTIONS), draw_item(self.rng, angles), draw_item(self.rng, (1.0, 2.0))
            )
        if self.rng.random() < ANGLE_DIFFERENCE_PROBABILITY:
            angle = self.generate_difference(span)
        else:
            group = self._draw_recorded_group() if self.rng.random() < 0.5 else None
            powers = group or dict.fromkeys(self._sample_inputs(_ANGLE_INPUT_COUNT_SAMPLER(self.rng)), 1.0)
            term, values = self._create_monomial(powers)
            angle = (term.scale_by(span * len(powers) / np.ptp(values)),)
        phase = ONE.scale_by(self.rng.uniform(-math.pi, math.pi))
        if self.rng.random() < PHASE_PROBABILITY:
            angle += (phase,)
        return Factor(
            draw_item(self.rng, PERIODIC_FUNCTIONS), angle, 2.0 if self.rng.random() < SQUARE_PROBABILITY else 1.0
        )

    def generate_sine_power(self) -> Factor:
        """Return a free power of a sine that covers less than half a period."""
        term, values = self._create_monomial({draw_item(self.rng, self.inputs): 1.0})
        return Factor("sin", (term.scale_by(self.rng.uniform(1, 3) / values.max()),), _EXPONENT_SAMPLER(self.rng), True)

    def generate_modulation(self) -> Factor:
        """Return ``(1 + u*cos(v))**p``, as in the equation of an orbit."""
        u = self.generate_product(draw_sign(self.rng) * self.rng.uniform(0.2, 0.8), np.ndarray.max)
        power = _POSITIVE_BASE_POWER_SAMPLER(self.rng)
        return parenthesize_sum((ONE, u.append_factor(self.generate_periodic())), power, power != 1)

    def generate_exp(self) -> Factor:
        return Factor(
            "exp",
            (self.generate_product(draw_log_uniform(self.rng, 0.15, 1.6) * draw_item(self.rng, (-1.0, -1.0, 0.5))),),
        )

    def generate_expm1(self) -> Factor:
        u = self.generate_product(draw_sign(self.rng) * draw_log_uniform(self.rng, 0.2, 2.7))
        return Factor("expm1", (u,), draw_sign(self.rng))

    def generate_sech(self) -> Factor:
        return Factor("cosh", (self.generate_product(draw_log_uniform(self.rng, 0.2, 2.7)),), -1.0)

    def generate_gaussian(self) -> Factor:
        square = parenthesize_sum(self.generate_difference(self.rng.uniform(1.5, 6)), 2.0)
        return Factor("exp", (Product(-0.5, self.zero_exponents, (square,)),))

    def generate_logistic(self) -> Factor:
        term, values = self._create_monomial({draw_item(self.rng, self.inputs): 1.0})
        slope = draw_sign(self.rng) * draw_log_uniform(self.rng, 1, 4.5) / values.std()
        midpoint = draw_item(self.rng, values.tolist())
        exponential = Product(float(np.exp(-slope * midpoint)), {}, (Factor("exp", (term.scale_by(slope),)),), True)
        return parenthesize_sum((ONE, exponential), -1.0, True)

    def generate_tanh(self) -> Factor:
        return Factor("tanh", (self.generate_product(draw_log_uniform(self.rng, 0.2, 2.7)),))

    def generate_atan(self) -> Factor:
        return Factor("atan", (self.generate_product(draw_log_uniform(self.rng, 0.2, 2.7)),))

    def generate_asin(self) -> Factor:
        return Factor("asin", (self.generate_product(self.rng.uniform(0.5, 0.95), np.ndarray.max),))

    def generate_log(self) -> Factor:
        powers = self._draw_recorded_group() or dict(zip(self._sample_inputs(draw_item(self.rng, (1, 2))), (1.0, -1.0)))
        return Factor("log", (self._create_monomial(powers)[0].scale_by(draw_log_uniform(self.rng, 0.5, 2)),))

    def generate_log1p(self) -> Factor:
        return Factor("log", self.generate_binomial().argument)

    def generate_variable_power(self) -> Factor:
        """Return ``u**v``, as ``exp(v*log(u))``."""
        v = self.generate_product(draw_sign(self.rng) * draw_log_uniform(self.rng, 0.2, 1.5))
        return Factor("exp", (v.append_factor(self.generate_log()),))

    def repeat_parent_factor(self) -> Factor:
        if not self.parent_factors:
            return self.generate_binomial()
        factor = draw_item(self.rng, self.parent_factors)
        return factor._replace(power=draw_item(self.rng, (1.0, -1.0, 2.0, factor.power)))

    def generate_signed_input(self) -> Factor:
        column = draw_item(self.rng, self.inputs)
        if column in self.zero_exponents:
            return self.generate_binomial()
        return Factor("", column, draw_item(self.rng, (1.0, 1.0, 2.0, -1.0)))


FACTOR_METHODS: dict[Callable[[FactorGenerator], Factor], tuple] = {
    FactorGenerator.generate_binomial: (26,),
    FactorGenerator.generate_signed_binomial: (6,),
    FactorGenerator.generate_difference_factor: (8,),
    FactorGenerator.repeat_parent_factor: (4,),
    FactorGenerator.generate_signed_input: (4,),
    FactorGenerator.generate_periodic: (20, "sin"),
    FactorGenerator.generate_sine_power: (3, "sin"),
    FactorGenerator.generate_modulation: (10, "sin"),
    FactorGenerator.generate_exp: (8, "exp"),
    FactorGenerator.generate_expm1: (5, "exp"),
    FactorGenerator.generate_sech: (1, "exp"),
    FactorGenerator.generate_gaussian: (3, "exp"),
    FactorGenerator.generate_logistic: (2, "exp"),
    FactorGenerator.generate_variable_power: (1.5, "exp", "log"),
    FactorGenerator.generate_log: (3, "log"),
    FactorGenerator.generate_log1p: (1.5, "log"),
    FactorGenerator.generate_tanh: (2, "tanh"),
    FactorGenerator.generate_asin: (1, "asin"),
    FactorGenerator.generate_atan: (0.7, "atan"),
}
"""For each method that generates a factor: its sampling weight, then the functions that it requires."""
