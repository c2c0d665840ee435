"""`SearchSpace`: conversion between the user's functions, formulas and units and the DEAP trees of the search."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from deap import gp

from ..evolution.alternatives import propose_alternatives
from ..evolution.constraint_repair import remove_outer_clamps
from ..evolution.weighted_sum_codec import TERM_OVERHEAD, Nodes, WeightedSumCodec
from ..formulas.rescaling import Affine, split_outer_sum
from ..formulas.simplification.display_form import remove_inactive_protections
from ..machine.programs import Programs
from ..machine.tokens import Tokens, build_weighted_sum
from ..objectives.constraints import Bound
from ..objectives.criterion import Criterion
from ..primitives.operation import Operation
from ..primitives.table import BUILT_INS
from .constraint_enforcement import add_bound_clamps, enforce_constraints
from .data_scaler import DataScaler
from .primitive_set import create_search_pset
from .simplification_pool import RefinedFormula, SimplificationPool, create_initial_formula_penalty
from .sum_refitter import SumRefitter, split_affine_terms

PRIORITIZED_ROW_COUNT = 64
"""If a fit is exact only on the sample, the next sample includes this many rows with the largest errors."""
EXACT_LOG_LOSS_MARGIN = math.log(100)
"""The log loss above that of an exact fit which the rounding of the search's data may cause."""


class SearchSpace:
    """The primitive set, the scaling and the initial trees of one fit.

    Parameters
    ----------
    criterion : Criterion
        On all the rows, in the user's units.
    user_formulas : list of Tokens
        From ``initial_formula``.
    previous_formulas : list of Tokens
        The front of the previous fit.
    """

    def __init__(
        self, criterion: Criterion, operations: Sequence[Operation], user_formulas: list[Tokens],
        previous_formulas: list[Tokens], max_size: int, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.data = data = criterion.data
        self.operations = operations
        self.user_formulas = user_formulas
        self.previous_formulas = previous_formulas
        self.seed = int(rng.integers(2**31))
        self.scaler = DataScaler(data, rng)
        self.refitter = SumRefitter(criterion, max_size)
        self.constraints = [
            constraint.rescale(self.scaler.target_offset, data.std or 1.0) for constraint in criterion.constraints
        ]
        for formula in user_formulas:
            if failure_count := np.count_nonzero(~np.isfinite(Programs.from_tokens([formula]).predict(data.X))):
                raise ValueError(
                    f"initial_formula has a pole or is undefined at {failure_count} of the rows. Change its constants."
                )
        unprotected_formulas = [remove_inactive_protections(formula, data.box) for formula in previous_formulas]
        formulas = [(0.0,), *user_formulas, *unprotected_formulas]
        genomes = [list(filter(None, map(self.scaler.scale_term, split_outer_sum(formula)))) for formula in formulas]
        size = max(1 + sum(len(gene) + TERM_OVERHEAD for gene in genes) for genes in genomes[: 1 + len(user_formulas)])
        if size > max_size:
            raise ValueError(f"initial_formula needs {size} nodes with its weights, but max_size is {max_size}.")
        clamps = tuple(BUILT_INS[bound.clamp] for bound in self.constraints if isinstance(bound, Bound))
        self.pset_factory = partial(create_search_pset, operations, [*chain(*genomes), clamps], data.X.shape[1])
        self.pset = self.pset_factory()[0]
        self.sum_codec = WeightedSumCodec(self.pset)
        self.initial_trees = [
            self.sum_codec.codec.to_tree(build_weighted_sum(0.0, [1.0] * len(genes), genes)) for genes in genomes
        ]

    def remove_clamps(self, tree: Nodes) -> Nodes:
        return remove_outer_clamps(tree, self.sum_codec, self.constraints)

    def _unscale_tree(self, tree: gp.PrimitiveTree) -> tuple[list[Affine], Tokens]:
        """Return the unweighted terms of ``tree`` and its unclamped formula, in the user's units."""
        codec = self.sum_codec.codec
        nodes = self.remove_clamps(tree)
        terms = [self.scaler.unscale_term(codec.to_tokens(gene)) for gene in self.sum_codec.split_terms(nodes)[0]]
        total = self.scaler.unscale_term(codec.to_tokens(nodes)).scale_by(self.data.std)
        total = total._replace(offset=total.offset + self.scaler.target_offset)
        return [term for term in terms if term.tokens], total.to_tokens()

    def to_formula(self, tree: gp.PrimitiveTree) -> Tokens:
        """Return ``tree`` in the user's units, without refitting its constants."""
        return add_bound_clamps(self._unscale_tree(tree)[1], self.refitter.criterion)

    def refine_formulas(
        self, trees: Sequence[gp.PrimitiveTree], step_count: float, deadline: float
    ) -> tuple[list[RefinedFormula], Criterion]:
        """Return the candidates for the front after a search of ``step_count`` steps, and the criterion to select by.

        They are the valid formulas of ``trees``, refitted on all the rows and simplified, and also the mean, the user's
        formulas and the previous front. After ``deadline``, by ``time.monotonic``, optional work is skipped.
        """
        self.scaler.free_memory()
        refitter = self.refitter
        criterion = refitter.criterion
        search_formulas = self._refit_trees(trees)
        user_formulas = list(map(self._improve_constants, self.user_formulas))
        if user_formulas:
            criterion = replace(
                criterion, penalties=(*criterion.penalties, create_initial_formula_penalty(user_formulas, criterion))
            )
        retained_formulas = [(criterion.data.mean,), *filter(refitter.is_valid, self.previous_formulas)]
        if self.constraints:
            search_formulas = enforce_constraints([*search_formulas, *user_formulas], criterion, refitter.max_size)
        pool = SimplificationPool(criterion, self.operations, search_formulas, user_formulas, retained_formulas)

        def fit_alternatives(formula: Tokens) -> list[Tokens]:
            alternatives = list(
                map(self._improve_constants, propose_alternatives(formula, criterion, pool.operations, step_count))
            )
            refitter.free_memory()
            return list(filter(refitter.is_valid, alternatives))

        refitter.free_memory()  # The simplifier makes another copy of the data.
        pool.simplify_best(step_count)
        if not user_formulas:  # The user's structure is more plausible than a simpler one that fits about as well.
            pool.add_alternatives(fit_alternatives, step_count, deadline)
        pool.correct_bias(partial(self._refit_formula, intercept=True), refitter.max_size)
        return pool.get_valid_formulas(), criterion

    def _refit_trees(self, trees: Sequence[gp.PrimitiveTree]) -> list[Tokens]:
        formulas: list[Tokens] = []
        for tree in trees:
            with suppress(ArithmeticError):  # A constant is not representable in the user's units.
                terms, formula = self._unscale_tree(tree)
                if refitted := self.refitter(terms, formula):
                    formulas.append(refitted)
                if self.constraints:  # The refit ignores the constraints, so the search's constants may be better.
                    formulas.append(formula)
                # A single term such as c*x**p belongs on the front even if an intercept would lower its error.
                if len(terms) == 1 and (refitted := self.refitter(terms, formula, intercept=False)):
                    formulas.append(refitted)
        return formulas

    def _refit_formula(self, formula: Tokens, intercept: bool | None = None) -> Tokens | None:
        with suppress(ArithmeticError):
            return self.refitter(split_affine_terms(formula, self.data.box), formula, intercept)
        return None

    def _improve_constants(self, formula: Tokens) -> Tokens:
        """Return the refitted ``formula``, or the original if that has a lower loss."""
        refitted = self._refit_formula(formula)
        variants = [refitted, formula] if refitted else [formula]
        return variants[int(self.refitter.criterion.compute_log_losses(variants).argmin())]

    @np.errstate(all="ignore")
    def prioritize_inexact_rows(self, tree: gp.PrimitiveTree) -> bool:
        """If ``tree`` is not exact on all the rows, add its worst rows to the next sample and return True."""
        formula = self.to_formula(tree)
        criterion = self.refitter.criterion
        if criterion.compute_log_losses([formula])[0] <= criterion.exact_log_loss + EXACT_LOG_LOSS_MARGIN:
            return False
        absolute_errors = np.abs(Programs.from_tokens([formula]).predict(self.data.X)[0] - self.data.y)
        self.scaler.prioritize_rows(np.argsort(absolute_errors)[-PRIORITIZED_ROW_COUNT:])
        return True
