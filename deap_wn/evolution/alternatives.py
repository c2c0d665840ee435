"""Simpler alternatives to the best formula of a search, which may only approximate the ground truth."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..fitting.alternatives.factorization import propose_factorizations
from ..fitting.alternatives.sinusoid_extrema import propose_parabolas
from ..fitting.alternatives.substitution import propose_substitutions
from ..fitting.alternatives.target_transforms import TransformedTargetFitter, select_monomial_columns
from ..fitting.dataset import Dataset
from ..fitting.least_squares import Fitter
from ..fitting.simple_constants import EXPONENT_SPACING, find_free_constants
from ..formulas.protection import MAX_COMPACT_SIZE
from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs
from ..machine.tokens import Tokens, get_used_columns, has_finite_constants, replace_constants
from ..objectives.criterion import Criterion
from ..objectives.penalties import PRICES
from ..primitives.operation import Operation
from .simplification import find_shortest_equivalent

MIN_ROW_COUNT = 128
MAX_ROW_COUNT = 1250
ROWS_PER_STEP = 0.35
"""The sample for fitting alternatives grows with the search's step count, to take a small fraction of its time."""
MIN_ALTERNATIVES = 2
MAX_ALTERNATIVES = 6
STEPS_PER_ALTERNATIVE = 1000
"""The number of alternatives of each kind also grows with the step count."""
DEFAULT_STEP_COUNT = (MAX_ALTERNATIVES - MIN_ALTERNATIVES) * STEPS_PER_ALTERNATIVE
MAX_SUBSTITUTION_SIZE = 48
STEPS_PER_SUBSTITUTION_NODE = 100
"""Substitution is expensive, so it requires this many search steps per node of the formula."""
MIN_FACTORIZATION_STEPS = 2000
FACTORIZATION_ROW_COUNT = 320
REFIT_STEPS = 6
REFIT_TOLERANCE = 1e-4
MAX_LOG_LOSS_GAP = 0.7
"""Discard an alternative whose log loss, before the final refit, exceeds the incumbent's by more than this."""
MIN_FACTORIZATION_GAIN = 10.0
"""The chance gain of the best of very many factorizations, in noise variances. A larger tree must gain more."""
MAX_REFINEMENT_ROUNDS = 3
"""An alternative that becomes the incumbent gets alternatives in turn, for at most this many rounds."""


class _AlternativeSelector:
    """Compares alternatives with the ``incumbent`` formula on a sample of the rows."""

    def __init__(self, incumbent: Tokens, criterion: Criterion, operations: Sequence[Operation], steps: float) -> None:
        self.incumbent = incumbent
        self.criterion = criterion
        self.operations = operations
        self.data = criterion.data.sample(MAX_ROW_COUNT)
        self.X_sample = self.data.sample(MIN_ROW_COUNT).X
        self.incumbent_log_loss = self._compute_log_losses(Programs.from_tokens([incumbent]))[0]
        self.max_count = min(MIN_ALTERNATIVES + int(steps / STEPS_PER_ALTERNATIVE), MAX_ALTERNATIVES)

    def select_best(self, formulas: list[Tokens], min_gain: float = -math.inf) -> list[Tokens]:
        """Return the shortest forms of the best ``formulas`` by penalized loss, at most ``max_count`` of them.

        A form that is larger than the incumbent must gain more than ``min_gain``.
        """
        formulas = list(filter(has_finite_constants, formulas))
        if not formulas:
            return []
        programs = Programs.from_tokens(formulas)
        gains = len(self.data) * (self.incumbent_log_loss - self._compute_log_losses(programs))
        constant_counts = programs.count_nodes(programs.symbols == CONSTANT)
        order = np.argsort(PRICES.node * programs.sizes + PRICES.non_simple_constant * constant_counts - gains)
        # Formulas with equal errors are treated as duplicates.
        order = order[np.sort(np.unique(gains[order].round(1), return_index=True)[1])]
        order = order[gains[order] > -MAX_LOG_LOSS_GAP * len(self.data)][: self.max_count]
        forms = (find_shortest_equivalent(formulas[index], self.X_sample, self.operations) for index in order)
        return [form for form, gain in zip(forms, gains[order]) if len(form) <= len(self.incumbent) or gain > min_gain]

    def _compute_log_losses(self, programs: Programs) -> np.ndarray:
        return self.criterion.to_log_losses(self.criterion.loss.compute_errors(programs, self.data))


@np.errstate(all="ignore")
def propose_alternatives(
    incumbent: Tokens, criterion: Criterion, operations: Sequence[Operation], steps: float = DEFAULT_STEP_COUNT
) -> list[Tokens]:
    """Return the best alternatives of each kind that use only ``operations``.

    The kinds come from `propose_parabolas`, `propose_substitutions`, `TransformedTargetFitter` and
    `propose_factorizations`. ``steps`` is the search's step count.
    """
    selector = _AlternativeSelector(incumbent, criterion, operations, steps)
    program = Programs.from_tokens([incumbent])
    sample = selector.data.sample(max(MIN_ROW_COUNT, int(ROWS_PER_STEP * steps)))
    weighted_sample = replace(sample, weights=criterion.loss.compute_fitting_weights(program, sample))
    columns = select_monomial_columns(sample, get_used_columns(incumbent))
    alternatives = []
    if selector.incumbent_log_loss <= 2 * math.log(PRICES.good_fit_error):
        if len(incumbent) <= MAX_COMPACT_SIZE:
            formulas = list(propose_parabolas(incumbent, selector.X_sample))
            alternatives += selector.select_best(_fit_constants(formulas, weighted_sample))
        if len(incumbent) <= min(steps / STEPS_PER_SUBSTITUTION_NODE, MAX_SUBSTITUTION_SIZE):
            formulas = propose_substitutions(incumbent, weighted_sample)
            alternatives += selector.select_best(_fit_constants(formulas, weighted_sample))
        if columns:
            formulas = TransformedTargetFitter(weighted_sample, columns, program.predict(sample.X)[0]).fit_formulas()
            alternatives += selector.select_best(formulas)
        if columns and steps >= MIN_FACTORIZATION_STEPS:
            formulas = propose_factorizations(incumbent, weighted_sample.sample(FACTORIZATION_ROW_COUNT), columns)
            alternatives += selector.select_best(_fit_constants(formulas, weighted_sample), MIN_FACTORIZATION_GAIN)
    return [form for form in alternatives if all(token in operations for token in form if isinstance(token, Operation))]


def _fit_constants(formulas: list[Tokens], data: Dataset) -> list[Tokens]:
    """Return ``formulas`` with all constants fitted, except for simple exponents."""
    if not formulas:
        return []
    programs = Programs.from_tokens(formulas, keep_intermediates=True)
    free_mask = find_free_constants(formulas, EXPONENT_SPACING)
    groups = np.arange(len(formulas))[:, None]
    Fitter(data).fit(programs, groups, REFIT_STEPS, free_mask=free_mask, linear=False, tolerance=REFIT_TOLERANCE)
    return replace_constants(formulas, programs.values)
