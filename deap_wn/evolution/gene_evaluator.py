"""`GeneEvaluator`: ``toolbox.evaluate`` for lists of genes, in a toolbox that is set up by hand."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.losses import FAILED, LOSSES, RootMeanSquared
from ..fitting.weighted_sums import NEGLIGIBLE_FRACTION
from ..formulas.model import Model
from ..machine.encoding import get_codec
from ..objectives.age import age
from ..objectives.criterion import Criterion
from ..objectives.wn import SegmentSet
from ..objectives.wn_objective import WNScorer
from ..validation import check_choice, resolve_input_names
from .evaluator import BUILT_IN_OBJECTIVES, Evaluator
from .front import Front
from .gene_encoder import GeneEncoder
from .genes import Genes
from .individuals import SEED_BITS


class _SolversRMSE(RootMeanSquared):
    """The RMSE that the least-squares solver returned, which saves a pass over the rows.

    It has a lower limit, so that exact fits tie and are ranked by size.
    """

    def compute_errors(self, programs: Any, data: Dataset) -> np.ndarray:
        return np.fmin(np.maximum(programs.rmse, NEGLIGIBLE_FRACTION * data.scale), FAILED)


class _SeededGenes(list):
    """Genes with the seed of their WN partition, and without the fitness, whose layout the user defines."""

    def __init__(self, genes: Genes, seed: int) -> None:
        super().__init__(genes)
        self.wn_stamp = seed


class GeneEvaluator:
    """Scores a list of genes as an intercept plus their least-squares weighted sum.

    Parameters
    ----------
    pset : gp.PrimitiveSet
    X : array-like of shape (rows, inputs), or (rows,) for one input
    y : array-like of shape (rows,)
    objectives : sequence of {"error", "wn", "age", "size", "complexity"}
        The fitness values, all to be minimised. The error is the RMSE, or `FAILED` if a gene is not
        finite; size counts the genes' nodes; complexity sums the sizes of all their subtrees.
    sample_weight : array-like of shape (rows,), optional
    allow_poles : bool
        By default a gene also fails if interval arithmetic cannot show it to be finite throughout the
        ranges of `X`. True gives GPTIPS's rule, which checks only the rows of `X`.
    **wn_options
        The options of `wn_score`.
    """

    def __init__(
        self, pset: gp.PrimitiveSet, X: ArrayLike, y: ArrayLike, objectives: Sequence[str] = ("error", "complexity"),
        *, sample_weight: ArrayLike | None = None, allow_poles: bool = False, **wn_options: Any,
    ) -> None:  # fmt: skip
        if isinstance(objectives, str):
            raise TypeError(f"objectives must be a tuple such as ('error', 'wn'); got {objectives!r}.")
        for objective in objectives:
            check_choice("An objective", objective, BUILT_IN_OBJECTIVES)
        if wn_options and "wn" not in objectives:
            raise TypeError(f"Unknown options, or options of WN without that objective: {', '.join(wn_options)}.")
        names = get_codec(pset).names
        data = Dataset.from_user_data(X, y, names, sample_weight)
        scorer = None
        if "wn" in objectives:
            scorer = WNScorer(SegmentSet(data.X, data.y, np.random.default_rng(0), **wn_options))
        self.objectives = tuple(objectives)
        self._labels = resolve_input_names(X, names)
        self._measure = GeneEncoder(pset, Criterion(data, _SolversRMSE(), scorer), guard=not allow_poles)
        self._evaluator = Evaluator(self._measure, ["error", *sorted({"wn", "complexity"} & set(objectives))], None)

    def __call__(self, individual: Genes) -> tuple[float, ...]:
        return self.many([individual])[0]

    def many(self, individuals: Sequence[Genes]) -> list[tuple[float, ...]]:
        """Return the fitness values of ``individuals``, on one WN partition. It is faster than one call for each."""
        seed = random.getrandbits(SEED_BITS) if "wn" in self.objectives else 0
        rows = self._evaluator([_SeededGenes(individual, seed) for individual in individuals])
        columns: dict[str, Any] = dict(zip(self._evaluator.names, zip(*rows)))
        columns |= {"age": map(age, individuals), "size": (sum(map(len, genes)) for genes in individuals)}
        return list(zip(*(columns.get(name, ()) for name in self.objectives)))

    def model(self, individual: Genes) -> Model:
        """Return the weighted sum of the genes of ``individual``, with its intercept, as a `Model`."""
        if not self._select_valid([individual]):
            raise ValueError("This individual has a gene that may not be finite, so it has no weights.")
        return self._measure.to_model(individual, self._labels)

    def front(self, individuals: Sequence[Genes]) -> Front:
        """Return the models that are nondominated in error, size and, if it is an objective, WN."""
        models = [self._measure.to_model(individual, self._labels) for individual in self._select_valid(individuals)]
        criterion = self._measure.criterion
        return Front.from_models(models, Criterion(criterion.data, LOSSES["rmse"], criterion.wn))

    def _select_valid(self, individuals: Sequence[Genes]) -> list[Genes]:
        errors = self._measure.criterion.compute_errors(self._measure.to_programs(individuals))
        return [individual for individual, error in zip(individuals, errors) if error < FAILED]
