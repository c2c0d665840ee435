"""Encoding and constant fitting for multi-gene individuals, which represent their least-squares weighted sums."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from deap import gp

from ..fitting.weighted_sums import WeightedSumFitter
from ..formulas.model import Model
from ..machine.programs import Programs
from ..machine.tokens import Tokens, build_weighted_sum
from ..objectives.criterion import Criterion
from .constants import ConstantFitter
from .genes import Genes
from .individual_encoder import IndividualEncoder
from .individuals import is_multigene
from .weighted_sum_codec import Nodes, WeightedSumCodec


class GeneEncoder(IndividualEncoder):
    """The encoder of lists of genes. With ``guard``, an individual fails if one of its genes may have a pole."""

    _weighted_sums: WeightedSumFitter | None = None

    def __init__(self, pset: gp.PrimitiveSetTyped, criterion: Criterion, guard: bool = False) -> None:
        super().__init__(pset, criterion)
        self.guard = guard

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"guard": self.guard}

    def check_individual(self, individual: Any) -> None:
        if not is_multigene(individual):
            raise TypeError("A multi-gene individual is a list of one or more gp.PrimitiveTree; see genGenes.")

    def _prepare_weighted_sums(self, individuals: Sequence[Genes]) -> WeightedSumFitter:
        for individual in individuals:
            self.check_individual(individual)
        if self._weighted_sums is None or self._weighted_sums.codec is not self.codec:
            self._weighted_sums = WeightedSumFitter(self.codec, self.criterion.data, self.guard)
        return self._weighted_sums

    def to_programs(self, individuals: Sequence[Genes]) -> Programs:
        return self._prepare_weighted_sums(individuals).build_programs(individuals)

    def to_tokens(self, individual: Genes) -> Tokens:
        (fit,) = self._prepare_weighted_sums([individual])([individual])
        return build_weighted_sum(fit.intercept, fit.weights, map(self.codec.to_tokens, individual))

    def to_model(self, individual: Genes, labels: Sequence[str] | None = None) -> Model:
        """Return the model with a new primitive set, because the genes' set may lack addition or multiplication."""
        return self.criterion.data.create_model(self.to_tokens(individual), labels or self.codec.names)

    def compute_complexities(self, individuals: Sequence[Genes]) -> np.ndarray:
        """Return the total complexity of each individual's genes, excluding weights and intercept, as in GPTIPS."""
        individual_indices = np.repeat(np.arange(len(individuals)), list(map(len, individuals)))
        return np.bincount(individual_indices, super().compute_complexities(list(chain.from_iterable(individuals))))


class _GeneSumCodec(WeightedSumCodec):
    """Treats the genes as the terms. Their weights are not stored, so the primitive set needs no nodes for them."""

    has_weighted_sums = True

    def split_terms(self, tree: Genes) -> tuple[list[Nodes], list[float]]:
        return list(tree), [1.0] * len(tree)

    def build_weighted_sum(self, intercept: float, weights: Sequence[float], genes: Sequence[Nodes]) -> Genes:
        return list(map(gp.PrimitiveTree, genes))


class GeneConstantFitter(ConstantFitter):
    """Fits the constants inside the genes, by least squares like their weights."""

    def __init__(self, pset: gp.PrimitiveSetTyped, *data: Any, **options: Any) -> None:
        options.update(linear_scaling=True, metric="mse")
        super().__init__(pset, *data, **options)

    def _fit_batch(self, individuals: Sequence[Genes]) -> None:
        if not isinstance(self._sum_codec, _GeneSumCodec):
            self._sum_codec = _GeneSumCodec(self._sum_codec.pset)
        if self.steps:
            super()._fit_batch(individuals)
