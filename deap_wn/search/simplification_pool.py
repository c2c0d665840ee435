"""`SimplificationPool`: selects the refitted formulas to simplify, and the candidates for the front."""

import time
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..evolution.alternatives import MAX_REFINEMENT_ROUNDS
from ..evolution.simplification import find_shortest_equivalent, simplify_formula
from ..fitting.losses import FAILED
from ..formulas.forms import mask_constants
from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs
from ..machine.tokens import Token, Tokens
from ..objectives.bias import apply_bias_correction, find_bias_correction, is_additive
from ..objectives.criterion import ActiveSelector, Criterion, select_minimum
from ..objectives.guard import may_have_poles
from ..objectives.penalties import PRICES, ModelBatch, Penalty, poles
from ..primitives.operation import Operation
from ..primitives.table import BUILT_INS, MAGNITUDE_VARIANTS
from ..problem.candidate import Origin
from .primitive_set import resolve_operations

BASE_NODE_BUDGET = 30
"""With `NODE_BUDGET_PER_STEP`, the nodes to simplify in one call. It keeps simplification a small part of a fit."""
NODE_BUDGET_PER_STEP = 0.02
FULL_BUDGET_ROW_COUNT = 2000
"""With more rows, the node budget is reduced in proportion, as each node takes longer."""
MAX_BUDGET_OVERRUN = 3
"""Simplification may use this multiple of its node budget while the best formula is not yet simplified."""
REWRITING_FUNCTIONS = ("sub", "neg", "abs")
"""The search does not need these, but a simplified formula may use them unless the user chose the functions."""
MIN_ALTERNATIVE_GAIN = 2.0
"""In the criterion's units. An alternative that gains less is nearly the same formula, with the same alternatives."""
DUPLICATE_TOLERANCE = 0.1
"""In noise variances. Formulas of the same structure whose errors differ by less have the same constants."""
INITIAL_FORMULA_TOLERANCE = 2.0
"""In noise variances: the amount by which the pick may be worse than an initial formula."""
MAX_PROTECTION_PENALTY = 30.0
"""In the criterion's units. An entry further behind the best cannot become the pick through the protections' sizes."""


class RefinedFormula(NamedTuple):
    tokens: Tokens
    origin: Origin


def create_initial_formula_penalty(user_formulas: Sequence[Tokens], criterion: Criterion) -> Penalty:
    """Return a penalty that excludes formulas with a larger residual variance than the best of ``user_formulas``.

    The criterion's penalties correct for the selection bias of a search, which the user's formulas do not have. So if
    one of them has a pole, the pole penalty is cancelled for formulas up to its size.
    """
    n = len(criterion.data)

    def compute_adjusted_losses(programs: Programs, log_losses: np.ndarray) -> np.ndarray:
        """Return ``n * log_losses``, corrected for the degrees of freedom of the constants."""
        constant_counts = np.minimum(programs.count_nodes(programs.symbols == CONSTANT), n - 0.5)
        return n * (log_losses - np.log1p(-constant_counts / n))

    user_programs = Programs.from_tokens(user_formulas, keep_intermediates=True)
    has_pole = may_have_poles(user_programs, criterion.data.box) & (criterion.data.domain is None)
    max_size_with_pole = user_programs.sizes.max(where=has_pole, initial=0)
    user_log_losses = criterion.to_log_losses(criterion.compute_errors(user_programs))
    threshold = compute_adjusted_losses(user_programs, user_log_losses).min() + INITIAL_FORMULA_TOLERANCE

    def compute_penalty(models: ModelBatch) -> np.ndarray:
        exceeds_threshold = compute_adjusted_losses(models.programs, models.log_losses) > threshold
        is_worse = exceeds_threshold & (models.log_losses > user_log_losses.min())
        is_exempt = models.may_have_pole & (models.programs.sizes <= max_size_with_pole)
        # The factor 1/2 keeps this below the penalty of a formula with too many constants.
        return PRICES.prohibitive / 2 * is_worse - is_exempt * poles(models)

    return compute_penalty


class _Entry(NamedTuple):
    formula: Tokens
    error: float
    wn_score: float
    is_final: bool
    """Whether the formula is simplified, or must stay as it is."""
    origin: Origin


class SimplificationPool:
    """Simplifies the best formulas by the criterion, and drops those with a pole that the data does not support.

    Parameters
    ----------
    search_formulas : list of Tokens
    user_formulas : list of Tokens
        They are kept even if they have poles, and their simplified forms are added.
    retained_formulas : list of Tokens
        They are not simplified.
    """

    def __init__(
        self, criterion: Criterion, operations: Sequence[Operation],
        search_formulas: list[Tokens], user_formulas: list[Tokens], retained_formulas: list[Tokens],
    ) -> None:  # fmt: skip
        self.criterion = criterion
        magnitude_names = [name for name, base_name in MAGNITUDE_VARIANTS.items() if BUILT_INS[base_name] in operations]
        implied_names = ["add", "mul", *magnitude_names]
        if operations == resolve_operations(None):
            implied_names += REWRITING_FUNCTIONS
        self.operations = [*(BUILT_INS[name] for name in implied_names), *operations]
        self._entries = self._create_entries(retained_formulas, is_final=True, origin="retained")
        simplified = [simplify_formula(formula, criterion, self.operations) for formula in user_formulas]
        self._entries += self._create_entries([*user_formulas, *simplified], is_final=True, origin="user")
        self._add_formulas(search_formulas)

    def _add_formulas(self, formulas: list[Tokens]) -> None:
        """Of the ``formulas`` that differ only in the last digits of their constants, add only the best."""
        valid_entries = (entry for entry in self._create_entries(formulas, is_final=False) if entry.error < FAILED)
        entries = sorted(valid_entries, key=lambda entry: entry.error)
        values = len(self.criterion.data) * self.criterion.to_log_losses(np.array([entry.error for entry in entries]))
        last_value_by_skeleton: dict[tuple[Token | None, ...], float] = {}
        for entry, value in zip(entries, values):
            skeleton = mask_constants(entry.formula)
            if not value - last_value_by_skeleton.get(skeleton, -np.inf) < DUPLICATE_TOLERANCE:
                self._entries.append(entry)
                last_value_by_skeleton[skeleton] = value

    def simplify_best(self, step_count: float, start_index: int = 0) -> None:
        """Simplify the best entries from ``start_index`` on, and then the best of all.

        The node budget grows with ``step_count``, the length of the search.
        """
        row_factor = min(1, FULL_BUDGET_ROW_COUNT / len(self.criterion.data))
        node_budget = (BASE_NODE_BUDGET + NODE_BUDGET_PER_STEP * step_count) * row_factor
        node_count = 0
        while node_count < MAX_BUDGET_OVERRUN * node_budget or not node_count:
            is_pending = np.array([not entry.is_final for entry in self._entries])
            is_pending[:start_index] = False
            index = self._find_best(is_pending) if node_count < node_budget and is_pending.any() else self._find_best()
            if self._entries[index].is_final:
                break
            formula = self._entries[index].formula
            simplified = simplify_formula(formula, self.criterion, self.operations)
            (self._entries[index],) = self._create_entries([simplified], is_final=True)
            node_count += len(formula)

    def add_alternatives(
        self, get_alternatives: Callable[[Tokens], list[Tokens]], step_count: float, deadline: float
    ) -> None:
        """Add and simplify the alternatives to the best formula. Until ``deadline``, repeat while one is better."""
        for _ in range(MAX_REFINEMENT_ROUNDS):
            incumbent = self._entries[self._find_best()]
            start_index = len(self._entries)
            self._add_formulas(get_alternatives(incumbent.formula))
            if len(self._entries) == start_index:
                break
            self.simplify_best(step_count, start_index)
            if time.monotonic() > deadline:
                break
            if np.ptp(self._score_entries([incumbent, self._entries[self._find_best()]])) < MIN_ALTERNATIVE_GAIN:
                break

    def correct_bias(self, refit_with_intercept: Callable[[Tokens], Tokens | None], max_size: int) -> None:
        """Replace each biased formula that could become the pick with one that estimates the mean of the target.

        A corrected formula above ``max_size`` does not reach the front, so the next best ones are corrected too.
        """
        best_value = np.inf
        values = self._score_entries(self._entries, select_minimum)  # Lower bounds, except for the best.
        for index in np.argsort(values).tolist():
            if values[index] > best_value + MAX_PROTECTION_PENALTY:
                break
            formula = self._entries[index].formula
            is_from_search = self._entries[index].origin == "search"
            if is_from_search and (correction := find_bias_correction(formula, self.criterion)):
                refitted = refit_with_intercept(formula) if is_additive(self.criterion.loss) else None
                corrected = refitted or apply_bias_correction(formula, *correction)
                corrected = min(
                    find_shortest_equivalent(corrected, self.criterion.data.X, self.operations), corrected, key=len
                )
                (entry,) = self._create_entries([corrected], is_final=True)
                if entry.error < FAILED:
                    self._entries[index] = entry
            if values[index] < best_value and len(self._entries[index].formula) <= max_size:
                best_value = min(best_value, self._score_entries([self._entries[index]])[0])

    def get_valid_formulas(self) -> list[RefinedFormula]:
        """Return the candidates for the front. A search formula with a pole is included only if it is the best."""
        formulas = [entry.formula for entry in self._entries]
        is_valid = ~may_have_poles(Programs.from_tokens(formulas, keep_intermediates=True), self.criterion.data.box)
        is_valid |= [entry.origin == "user" for entry in self._entries]
        if self.criterion.data.domain is None and not is_valid.all():
            is_valid[self._find_best()] = True
        return [RefinedFormula(entry.formula, entry.origin) for entry in compress(self._entries, is_valid)]

    def _find_best(self, mask: np.ndarray | bool = True) -> int:
        """Return the index of the best entry within ``mask``."""

        def select_active(values: np.ndarray) -> np.ndarray:
            return select_minimum(np.where(mask, values, np.inf))

        return int(select_active(self._score_entries(self._entries, select_active))[0])

    def _score_entries(self, entries: list[_Entry], select_active: ActiveSelector | None = None) -> np.ndarray:
        formulas, errors, wn_scores, *_ = zip(*entries)
        programs = Programs.from_tokens(formulas, keep_intermediates=True)
        return self.criterion.score_for_selection(programs, np.array(errors), np.array(wn_scores), select_active)

    def _create_entries(self, formulas: list[Tokens], is_final: bool, origin: Origin = "search") -> list[_Entry]:
        if not formulas:
            return []
        programs = Programs.from_tokens(formulas)
        scored_formulas = zip(
            formulas, self.criterion.compute_errors(programs), self.criterion.compute_wn_scores(programs)
        )
        return [_Entry(formula, error, wn_score, is_final, origin) for formula, error, wn_score in scored_formulas]
