"""The queue of offspring that are fitted in one batch before they are evaluated."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..objectives.criterion import select_minimum
from .constants import ConstantFitter
from .constraint_repair import ConstraintRepair
from .fit_acceptance import Scorer, revert_unimproved_fits
from .individual_encoder import IndividualEncoder
from .individuals import set_nodes
from .weighted_sum_codec import Nodes


class _PendingChild(NamedTuple):
    individual: Any
    parent_nodes: Nodes
    is_within_limits: Callable[[Any], bool]
    """Checks the script's limits on size and height."""


class OffspringQueue:
    """Fits the constants of queued offspring, and reverts those that are rejected to their parents.

    A hall of fame ranks by error only, so its first entry would be the most overfitted tree of the run. With
    ``guards_lowest_error``, a child may have the lowest error of the run only if it is also the best by the
    criterion. A child that violates a constraint is rejected too, unless ``repair`` can fix it.
    """

    def __init__(
        self,
        encoder: IndividualEncoder,
        fitter: ConstantFitter | None,
        guards_lowest_error: bool,
        repair: ConstraintRepair | None,
    ) -> None:
        self.encoder = encoder
        self.fitter = fitter
        self.guards_lowest_error = guards_lowest_error
        self.constraint_repair = repair
        self.reset_state()

    def reset_state(self) -> None:
        self.pending_children: dict[int, _PendingChild] = {}
        self.lowest_error = self.best_value = np.inf

    def create_snapshot(self) -> tuple[float, float]:
        return float(self.lowest_error), float(self.best_value)

    def restore_snapshot(self, snapshot: tuple[float, float]) -> None:
        self.reset_state()
        self.lowest_error, self.best_value = snapshot

    def add_child(self, individual: Any, parent_nodes: Nodes, is_within_limits: Callable[[Any], bool]) -> None:
        # A child that is mated and then mutated keeps the parent that was evaluated.
        self.pending_children.setdefault(id(individual), _PendingChild(individual, parent_nodes, is_within_limits))

    def fit_pending_offspring(self, requested: Iterable[Any] | None, scorer: Scorer | None) -> list[Any]:
        """Empty the queue, and fit and return its offspring, or only those in ``requested``.

        The loop has discarded the others. With a ``scorer``, a fit is kept only if it improves the child's score.
        """
        pending, self.pending_children = self.pending_children, {}
        keys = pending if requested is None else dict.fromkeys(map(id, requested))
        children = [pending[key] for key in keys if key in pending]
        if not children:
            return []
        individuals = [child.individual for child in children]
        if self.constraint_repair:
            for individual in individuals:
                set_nodes(individual, self.constraint_repair.remove_clamps(list(individual)))
        for operator in filter(None, [self.fitter, self.constraint_repair]):
            previous_nodes = list(map(list, individuals))
            operator.many(individuals)
            for child, nodes in zip(children, previous_nodes):
                if not child.is_within_limits(child.individual):
                    set_nodes(child.individual, nodes)
            if scorer and operator is self.fitter:
                revert_unimproved_fits(individuals, previous_nodes, scorer)
        if self.encoder.criterion.constraints:
            for index in np.flatnonzero(
                ~self.encoder.criterion.satisfies_constraints(self.encoder.to_programs(individuals))
            ):
                set_nodes(individuals[index], children[index].parent_nodes)
        if self.guards_lowest_error:
            self._revert_overfitted_children(children)
        return individuals

    def _revert_overfitted_children(self, children: list[_PendingChild]) -> None:
        criterion = self.encoder.criterion
        errors = criterion.compute_errors(self.encoder.to_programs([child.individual for child in children]))
        indices = np.flatnonzero(errors < self.lowest_error)
        if len(indices) == 0:
            return
        programs = self.encoder.to_programs([children[index].individual for index in indices])
        errors = errors[indices]
        values = criterion(programs, errors, criterion.compute_wn_scores(programs), select_minimum)
        self.best_value = min(self.best_value, values.min())
        self.lowest_error = errors.min(where=values <= self.best_value, initial=self.lowest_error)
        for index in indices[errors < self.lowest_error]:
            set_nodes(children[index].individual, children[index].parent_nodes)
