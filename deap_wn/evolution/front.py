"""`Front`: the nondominated models of a run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from deap import base
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.losses import FAILED, Loss, LossLike, resolve_loss
from ..formulas.forms import mask_constants
from ..formulas.latex_tables import format_front_table
from ..formulas.model import Model
from ..machine.programs import Programs
from ..objectives.criterion import Criterion, select_minimum
from ..serialization.pickles import Fields, VersionedPickleMixin
from ..validation import check_row_order
from .evaluator import Evaluator, has_failed
from .front_serialization import (
    deserialize_evaluator,
    deserialize_front_model,
    deserialize_loss,
    serialize_evaluator,
    serialize_loss,
)
from .individuals import remove_duplicate_references
from .run import get_run
from .selection import find_nondominated

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PARTITION_SEED = 0
_ERROR_TOLERANCE = 1e-4
"""Relative. Two fits of one structure within both tolerances differ only in the step at which fitting stopped."""
_WN_TOLERANCE = 1e-3
"""In radians."""


def _sort_by_costs(indices: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Sort ``indices`` lexicographically by their rows of ``costs``, with the error as the primary key."""
    return indices[np.lexsort(costs[indices].T[::-1])]


def _remove_near_duplicates(indices: np.ndarray, models: Sequence[Model], costs: np.ndarray, pick: int) -> np.ndarray:
    """Of the models with the same structure and nearly equal ``costs``, keep ``pick``, or else the first."""
    kept_by_structure = {mask_constants(models[pick].tokens): [pick]}
    for index in indices.tolist():
        kept = kept_by_structure.setdefault(mask_constants(models[index].tokens), [])
        tolerances = [_ERROR_TOLERANCE * abs(costs[index, 0]), 0, _WN_TOLERANCE]
        if not (np.abs(costs[kept] - costs[index]) <= tolerances).all(axis=1).any():
            kept.append(index)
    return np.concatenate(list(kept_by_structure.values()))


class Front(VersionedPickleMixin, Sequence[Model]):
    """The nondominated models seen so far, in order of increasing error. It can be used as a ``halloffame``.

    Dominance is on size and on every objective except age, so an AFPO run also yields a range of models. The WN
    score is recomputed on one fixed partition and rounded to 0.01, so that no model is kept for a favourable partition.

    Parameters
    ----------
    toolbox : deap.base.Toolbox
        A toolbox that was passed to `register`; it supplies the primitives, data and objectives.

    Attributes
    ----------
    objectives : tuple of str
        The names of the objectives that define dominance, the error first.
    """

    objectives: tuple[str, ...]
    _evaluator: Evaluator | None = None
    # A final front has no evaluator, so it stores the loss and the index of its pick.
    _final_loss: Loss
    _pick_index: int

    def __init__(self, toolbox: base.Toolbox) -> None:
        run = get_run(toolbox, "Front")
        self._attach_evaluator(run.evaluator, run.labels)

    def _attach_evaluator(self, evaluator: Evaluator, labels: tuple[str, ...] | None) -> None:
        self._evaluator = evaluator
        self._labels = labels
        names = evaluator.names
        fitness_indices = [index for index, name in enumerate(names) if name not in ("age", "size", "wn")]
        # The indices of the objectives that are read from an individual's fitness, the error first.
        self._from_fitness = sorted(fitness_indices, key=lambda index: index != evaluator.error_index)
        self.objectives = (*(names[index] for index in self._from_fitness), "size")
        if "wn" in names:
            self.objectives += ("wn",)
        self.clear()

    @classmethod
    def from_models(cls, models: Sequence[Model], criterion: Criterion, pick: int | None = None) -> Front:
        """Score ``models`` by ``criterion``, and create their front as `from_costs` does."""
        programs = Programs.from_tokens([model.tokens for model in models])
        errors = criterion.compute_errors(programs)
        wn_scores = criterion.compute_wn_scores(programs)
        values = criterion.score_for_selection(programs, errors, wn_scores, select_minimum)
        costs = np.column_stack([errors, programs.sizes, wn_scores])
        return cls.from_costs(models, costs, values, criterion.loss, pick)

    @classmethod
    def from_costs(
        cls, models: Sequence[Model], costs: np.ndarray, values: np.ndarray, loss: Loss, pick: int | None
    ) -> Front:
        """Create a final front, which keeps no data. ``costs`` has each model's error, size and WN score.

        The model at index ``pick``, by default the one with the lowest of the criterion's ``values``, is a member
        even if it is dominated, because another model may owe its lower error to a spike.
        """
        valid_indices = np.flatnonzero(~has_failed(costs))
        indices = valid_indices[find_nondominated(costs[valid_indices])]
        if len(indices) and pick is None:
            pick = int(valid_indices[np.lexsort([*costs[valid_indices].T[::-1], values[valid_indices]])[0]])
        if pick is not None:
            other_indices = _sort_by_costs(indices[(costs[indices] != costs[pick]).any(axis=1)], costs)
            indices = _remove_near_duplicates(other_indices, models, costs, pick)
        order = _sort_by_costs(indices, costs).tolist()
        front = cls.__new__(cls)
        front.objectives = ("error", "size", "wn")
        front._members = [models[index] for index in order], costs[order]
        front._final_loss = loss
        front._pick_index = 0 if pick is None else order.index(pick)
        return front

    @property
    def _loss(self) -> Loss:
        return self._evaluator.encoder.criterion.loss if self._evaluator else self._final_loss

    @property
    def metric(self) -> str:
        """The name of the loss that the search used."""
        return self._loss.name

    def clear(self) -> None:
        # One attribute, so that an interrupt cannot leave the models and their costs inconsistent.
        self._members: tuple[list[Model], np.ndarray] = [], np.empty((0, len(self.objectives)))

    def update(self, population: Sequence[Any]) -> None:
        """Add the evaluated individuals that no member dominates, and remove the members that they dominate."""
        if self._evaluator is None:
            raise TypeError("This front is an estimator's result; only Front(toolbox) can be updated with individuals.")
        evaluator = self._evaluator
        old_models, old_costs = self._members
        population = [
            individual for individual in remove_duplicate_references(population) if individual.fitness.wvalues
        ]
        if not population:
            return
        evaluator.configure_fitness(population[0])
        evaluator.synchronize_wn_fitness(population)
        wvalues = evaluator.get_weighted_values(population)
        weights = evaluator.weights[self._from_fitness]
        valid_indices = np.flatnonzero(~has_failed(wvalues))
        encoder = evaluator.encoder
        if encoder.criterion.constraints:  # The fitness may come from an evaluate that ignores the constraints.
            valid_indices = valid_indices[
                encoder.criterion.satisfies_constraints(encoder.to_programs(population))[valid_indices]
            ]
        if len(valid_indices) == 0:
            return

        trees = [population[index] for index in valid_indices.tolist()]
        programs = encoder.to_programs(trees)
        wn_scorer = encoder.criterion.wn
        costs = np.column_stack([wvalues[valid_indices][:, self._from_fitness] / -np.abs(weights), programs.sizes])
        if wn_scorer:
            costs = np.column_stack([costs, wn_scorer(programs, _PARTITION_SEED, costs, old_costs)])
        candidate_indices = find_nondominated(costs)
        costs = np.concatenate([old_costs, costs[candidate_indices]])
        old_count = len(old_models)
        if wn_scorer:
            # Smaller differences are sampling noise of the partition, and would make the front ten times larger.
            costs[old_count:, -1] = np.minimum(costs[old_count:, -1].round(2), np.pi)
        indices = find_nondominated(costs)
        if indices[-1] >= old_count:
            indices = _sort_by_costs(indices, costs)
            models = [
                old_models[index]
                if index < old_count
                else encoder.to_model(trees[candidate_indices[index - old_count]], self._labels)
                for index in indices
            ]
            self._members = models, costs[indices]

    def create_snapshot(self) -> tuple[list[str], np.ndarray]:
        """Return the members as JSON, and their costs, for a checkpoint. The resumed run supplies the primitives."""
        return [model.to_json() for model in self], self._members[1]

    def restore_snapshot(self, snapshot: tuple[list[str], np.ndarray]) -> None:
        assert self._evaluator is not None
        texts, costs = snapshot
        self._members = [deserialize_front_model(self._evaluator.encoder, text, self._labels) for text in texts], costs

    def _get_fields(self) -> Fields:
        fields = {"objectives": self.objectives, "models": self._members[0], "costs": self._members[1]}
        if self._evaluator is None:
            return fields | {"loss": serialize_loss(self._final_loss), "pick": self._pick_index}
        return fields | {"evaluator": serialize_evaluator(self._evaluator), "labels": self._labels}

    def _set_fields(self, fields: Fields) -> None:
        if "evaluator" in fields:
            self._attach_evaluator(deserialize_evaluator(fields["evaluator"]), fields["labels"])
        else:
            self._final_loss = deserialize_loss(fields["loss"])
            self._pick_index = fields["pick"]
        self.objectives = fields["objectives"]
        self._members = fields["models"], fields["costs"]

    def __len__(self) -> int:
        return len(self._members[0])

    @overload
    def __getitem__(self, index: int) -> Model: ...
    @overload
    def __getitem__(self, index: slice) -> list[Model]: ...
    def __getitem__(self, index: int | slice) -> Model | list[Model]:
        return self._members[0][index]

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """Each objective's value for each model."""
        values = self._members[1].copy()
        if self._evaluator:
            values[:, : len(self._from_fitness)] *= -np.sign(self._evaluator.weights[self._from_fitness])
        return dict(zip(self.objectives, values.T))

    def _check_not_empty(self) -> None:
        if not self:
            raise ValueError("The front is empty: pass it to a loop as halloffame first.")

    def _to_programs(self) -> Programs:
        return Programs.from_tokens([model.tokens for model in self])

    def errors(self, X: ArrayLike, y: ArrayLike, metric: LossLike | None = None) -> np.ndarray:
        """Return each model's error on ``X`` and ``y``, or inf if not finite. ``metric`` defaults to the run's."""
        self._check_not_empty()
        check_row_order(X, y)
        data = Dataset.from_user_data(self[0].encode_inputs(X), y, self[0].names)
        values = resolve_loss(metric or self._loss).compute_errors(self._to_programs(), data)
        return np.where(values < FAILED, values, np.inf)

    def pick(self) -> Model:
        """Return the member with the lowest criterion, which combines error, size, WN score and other penalties."""
        self._check_not_empty()
        if self._evaluator is None:
            return self[self._pick_index]
        programs = self._to_programs()
        scores = self.scores
        errors = self._evaluator.convert_to_losses(programs, scores[self.objectives[0]])
        wn_scores = scores.get("wn", np.zeros(len(self)))
        values = self._evaluator.encoder.criterion.score_for_selection(programs, errors, wn_scores, select_minimum)
        return self[int(values.argmin())]

    def best(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, metric: str | None = None, *,
        max_size: float = math.inf, max_wn: float = math.inf,
    ) -> Model:  # fmt: skip
        """Return the model with the lowest error on the validation data ``X`` and ``y``, or else on the training data.

        Only models within ``max_size`` and ``max_wn`` are considered. Ties are broken by size.
        """
        if (X is None) != (y is None):
            raise TypeError("best takes both X and y, or neither.")
        self._check_not_empty()
        sizes = np.array([model.n_nodes for model in self])
        if max_wn < math.inf and "wn" not in self.objectives:
            raise ValueError("max_wn needs 'wn' among the objectives.")
        within_limits = (sizes <= max_size) & (self.scores.get("wn", 0.0) <= max_wn)
        if not within_limits.any():
            raise ValueError(f"No model has size <= {max_size} and WN <= {max_wn}; see the front's to_frame().")
        errors = self._members[1][:, 0] if X is None or y is None else self.errors(X, y, metric)
        costs = np.where(within_limits, errors, np.inf)
        if not np.isfinite(costs).any():
            raise ValueError("No model within max_size and max_wn has a finite error on this data.")
        return self[int(np.lexsort([sizes, costs])[0])]

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row per model, in order: its objectives and its rounded formula."""
        import pandas as pd

        frame = pd.DataFrame(self.scores | {"formula": [model.infix() for model in self]})
        return frame.astype({"size": int}) if "size" in frame else frame

    def latex(
        self, digits: int | None = None, *, members: Iterable[int] | None = None,
        symbols: Mapping[str, str] | None = None,
    ) -> str:  # fmt: skip
        """Return `to_frame` as a LaTeX ``tabular``, or only its rows at the indices ``members``; see `Model.latex`."""
        return format_front_table(self, self.scores, members, digits, symbols)

    def plot(self, x: str | None = None, *, bins: int | None = None, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw the error on a logarithmic axis against the objective ``x``, by default size, and mark the pick."""
        from ..plots.search import plot_members

        return plot_members(self, None, x, bins=bins, ax=ax, **style)

    def __repr__(self) -> str:
        return f"<Front of {len(self)} models on {', '.join(self.objectives)}>"

    def _repr_html_(self) -> str:
        # The classes keep MathJax from typesetting a column name that has dollar signs.
        return self.to_frame().to_html(max_rows=40, classes=["tex2jax_ignore", "mathjax_ignore"])
