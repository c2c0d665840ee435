"""`Tidier`: `WNRegressor`'s simplification of a formula, as a DEAP operator."""

from contextlib import suppress

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.losses import LossLike, resolve_loss
from ..machine.programs import Programs
from ..machine.tokens import Tokens
from ..objectives.criterion import Criterion
from ..objectives.guard import may_have_poles
from .alternatives import MAX_REFINEMENT_ROUNDS, propose_alternatives
from .constants import ConstantFitter
from .individuals import set_nodes
from .simplification import MAX_REFIT_STEPS, REFIT_TOLERANCE, simplify_formula
from .weighted_sum_codec import WeightedSumCodec


class Tidier:
    """Simplifies a tree in place, using only the nodes of ``pset``. It can be registered as a mutation.

    The constants are fitted, and snap to 0, integers, simple fractions and multiples of pi where the data allow it.
    Terms that cancel are removed, and the shorter of the factored and expanded forms is used. The tree does not grow,
    and gains no pole within the ranges of ``X`` or the ``domain``. A call takes milliseconds, so it suits a hall of
    fame.

    Parameters
    ----------
    pset : gp.PrimitiveSet
    X : array-like of shape (rows, inputs), or (rows,) for one input
    y : array-like of shape (rows,)
    rivals : bool
        Also try alternative structures: the tree with one subexpression substituted, and compact formulas with similar
        predictions. The best by the criterion replaces the tree, even if it is larger.
    metric, sample_weight, domain
        As in `register`.
    """

    def __init__(
        self, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike, *, rivals: bool = False,
        metric: LossLike = "mse", sample_weight: ArrayLike | None = None,
        domain: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:  # fmt: skip
        self._pset = pset
        self.rivals = bool(rivals)
        data = Dataset.from_user_data(X, y, WeightedSumCodec(pset).codec.names, sample_weight, domain)
        self._criterion = Criterion(data, resolve_loss(metric), None)
        self._fit = ConstantFitter(
            pset, X, y, steps=MAX_REFIT_STEPS, linear_scaling=False, metric=metric, max_rows=len(data),
            tolerance=REFIT_TOLERANCE / len(data), sample_weight=sample_weight, domain=domain,
        )  # fmt: skip

    def __call__(self, individual: gp.PrimitiveTree) -> tuple[gp.PrimitiveTree]:
        sum_codec = WeightedSumCodec(self._pset)
        codec = sum_codec.codec
        operations = [codec.operations[node.name] for node in sum_codec.primitives]

        def fit_and_simplify(tree: gp.PrimitiveTree) -> gp.PrimitiveTree:
            self._fit(tree)
            with suppress(ValueError):  # The types of a typed set may forbid the new form.
                set_nodes(tree, codec.to_tree(simplify_formula(codec.to_tokens(tree), self._criterion, operations)))
            return tree

        fit_and_simplify(individual)
        for _ in range(MAX_REFINEMENT_ROUNDS if self.rivals else 0):
            formulas = [codec.to_tokens(individual)]
            for alternative in propose_alternatives(formulas[0], self._criterion, operations):
                with suppress(ValueError):
                    formulas.append(codec.to_tokens(fit_and_simplify(codec.to_tree(alternative))))
            best_index = self._find_best_index(formulas)
            if best_index == 0:
                break
            set_nodes(individual, codec.to_tree(formulas[best_index]))
        return (individual,)

    def _find_best_index(self, formulas: list[Tokens]) -> int:
        """Return the index of the best formula by the criterion. Only the first formula may have poles."""
        criterion = self._criterion
        programs = Programs.from_tokens(formulas, keep_intermediates=True)
        scores = criterion.score_for_selection(
            programs, criterion.compute_errors(programs), criterion.compute_wn_scores(programs)
        )
        scores[1:][may_have_poles(programs, criterion.data.box)[1:]] = np.inf
        return int(scores.argmin())
