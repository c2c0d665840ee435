"""Encodes DEAP individuals as programs, so that a `Criterion` can score them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.losses import LossLike, resolve_loss
from ..formulas.model import Model
from ..machine.encoding import Codec, get_codec
from ..machine.programs import Programs
from ..machine.tokens import Tokens
from ..objectives.complexity import compute_complexities
from ..objectives.criterion import Criterion
from ..objectives.penalties import PENALTIES, Penalty
from ..objectives.wn import SegmentSet
from ..objectives.wn_objective import WNScorer
from .individuals import is_multigene

SEARCH_MAX_SEGMENTS = 96
"""The default ``max_segments`` of the WN score during a search. More segments cost time, and select no better."""


class IndividualEncoder:
    """Converts individuals to programs, tokens and models. It can be pickled for another process."""

    def __init__(self, pset: gp.PrimitiveSetTyped, criterion: Criterion) -> None:
        self.pset = pset
        self.criterion = criterion
        self._codec = get_codec(pset)

    @property
    def codec(self) -> Codec:
        """The current codec of ``pset``, which a script may extend or whose arguments it may rename at any time."""
        return self._codec if self.pset is None else get_codec(self.pset)

    def __getstate__(self) -> dict[str, Any]:
        # A set with a lambda ephemeral does not pickle.
        return {"pset": None, "criterion": self.criterion, "_codec": self.codec}

    def check_individual(self, individual: Any) -> None:
        """Raise a TypeError if this encoder does not support the type of ``individual``."""
        if is_multigene(individual):
            raise TypeError(
                "For lists of genes, register a toolbox.individual that creates them before deap_wn.register."
            )

    def to_programs(self, individuals: Sequence[Any]) -> Programs:
        return self.codec.to_programs(individuals)

    def to_tokens(self, individual: Any) -> Tokens:
        return self.codec.to_tokens(individual)

    def compute_complexities(self, individuals: Sequence[Any]) -> np.ndarray:
        return compute_complexities(self.codec.to_programs(individuals))

    def to_model(self, individual: Any, labels: Sequence[str] | None = None) -> Model:
        """Return the model, with its inputs named by ``labels`` or else by ``pset``."""
        data = self.criterion.data
        tokens = self.to_tokens(individual)
        names = labels or self.codec.names
        return Model.from_tokens(tokens, names, data.ranges, self.pset, data.X, target_std=data.std)


class CriterionObjective(IndividualEncoder):
    """The criterion as a function of an individual, for `selCriterion` or a fitness in a manually configured toolbox.

    Lower is better. The parameters are those of `register`; the WN score is on one fixed partition.
    """

    def __init__(
        self, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike, metric: LossLike = "rmse",
        penalties: Sequence[Penalty] = PENALTIES, *, sample_weight: ArrayLike | None = None, **wn_options: Any,
    ) -> None:  # fmt: skip
        data = Dataset.from_user_data(X, y, get_codec(pset).names, sample_weight, wn_options.get("domain"))
        wn_options.setdefault("max_segments", SEARCH_MAX_SEGMENTS)
        segments = SegmentSet(data.X, data.y, np.random.default_rng(0), **wn_options)
        super().__init__(pset, Criterion(data, resolve_loss(metric), WNScorer(segments), tuple(penalties)))

    def __call__(self, individual: gp.PrimitiveTree) -> float:
        return float(self.many([individual])[0])

    def many(self, individuals: Sequence[gp.PrimitiveTree]) -> np.ndarray:
        programs = self.to_programs(individuals)
        return self.criterion(
            programs, self.criterion.compute_errors(programs), self.criterion.compute_wn_scores(programs)
        )
