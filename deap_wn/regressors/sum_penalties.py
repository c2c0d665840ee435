"""Model selection penalties for estimators whose formulas are weighted sums of terms without fitted constants."""

import math

import numpy as np

from ..fitting.dataset import Dataset
from ..machine.interpreter import FIRST_INPUT
from ..objectives.penalties import PRICES, ModelBatch, Penalty, overshoot, roughness

PARAMETERS_PER_NODE = 1 / 3
"""A term of six nodes counts as two parameters: its weight, and the choice of that term. Tuned on real tables."""
MAX_DUPLICATES_PER_ROW = 4
"""Rows that recur more often than this on average are treated as repeated observations, not as duplicates."""


def _count_independent_rows(data: Dataset) -> float:
    """A duplicate row, as in a bootstrap sample, adds no evidence. Nor does a weight, so the two are equivalent."""
    distinct_count = len({hash((row.tobytes(), target)) for row, target in zip(data.X, data.y)})
    return max(distinct_count, len(data) / MAX_DUPLICATES_PER_ROW)


def freedom(models: ModelBatch) -> np.ndarray:
    """Return the degrees-of-freedom penalty of generalized cross-validation (Craven and Wahba, 1979).

    It is near AIC's 2 per parameter on many rows, and grows without bound as the parameter count nears the row count.
    """
    parameters_per_input = math.log(max(len(models.data.varying_columns) / PRICES.free_input_count, 1))
    input_counts = models.programs.count_nodes(models.programs.symbols <= FIRST_INPUT)
    parameter_counts = PARAMETERS_PER_NODE * models.programs.sizes + parameters_per_input * input_counts
    independent_row_count = _count_independent_rows(models.data)
    penalties = PRICES.prohibitive * parameter_counts
    is_feasible = parameter_counts < independent_row_count
    penalties[is_feasible] = -2 * len(models.data) * np.log1p(-parameter_counts[is_feasible] / independent_row_count)
    return penalties


SUM_PENALTIES: tuple[Penalty, ...] = (freedom, roughness, overshoot)
"""With the default penalties for nodes and constants, these estimators would fit worse than a linear model."""
