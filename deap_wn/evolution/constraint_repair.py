"""Repairs DEAP trees that violate a run's constraints, by refitting their weights or by adding a clamp."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..objectives.constraints import Bound, Constraint, find_unverified_bounds
from ..objectives.penalties import PRICES
from ..objectives.repair import ConstrainedWeightFitter
from .individual_encoder import IndividualEncoder
from .individuals import set_nodes
from .weighted_sum_codec import Nodes, WeightedSumCodec


def remove_outer_clamps(tree: Nodes, sum_codec: WeightedSumCodec, constraints: Sequence[Constraint]) -> Nodes:
    """Return ``tree`` without an outermost ``max(low, ...)`` or ``min(high, ...)``, which would hide its terms."""
    for constraint in reversed(constraints):
        if isinstance(constraint, Bound) and tree[0] in sum_codec.find_primitives(constraint.clamp):
            tree = tree[2:] if sum_codec.codec.to_token(tree[1]) == constraint.limit else tree
    return tree


class ConstraintRepair:
    """Repairs trees that violate a constraint. Their primitive set must support weighted sums."""

    def __init__(self, encoder: IndividualEncoder) -> None:
        self.encoder = encoder
        self.sum_codec = WeightedSumCodec(encoder.pset)
        self.repairer = ConstrainedWeightFitter(encoder.criterion)
        bounds = [constraint for constraint in encoder.criterion.constraints if isinstance(constraint, Bound)]
        self.clamp_size = 2 * sum(bool(self.sum_codec.find_primitives(bound.clamp)) for bound in bounds)

    def is_feasible(self, tree: Nodes) -> bool:
        return bool(self.encoder.criterion.satisfies_constraints(self.encoder.to_programs([tree]))[0])

    def remove_clamps(self, tree: Nodes) -> Nodes:
        return remove_outer_clamps(tree, self.sum_codec, self.encoder.criterion.constraints)

    def repair_tree(self, tree: Nodes, max_loss_increase: float = math.inf, max_size: float = math.inf) -> Nodes | None:
        """Return a variant of ``tree`` that provably satisfies the constraints, or None.

        New weights may increase the log loss by at most ``max_loss_increase``.
        """
        if self.is_feasible(tree):
            return tree
        clamped = self._add_clamps(tree)
        if len(tree) < len(clamped) <= max_size and self.is_feasible(clamped):
            clamp_penalty = PRICES.clamp_node * (len(clamped) - len(tree)) / len(self.encoder.criterion.data)
            return self._refit_weights(tree, min(clamp_penalty, max_loss_increase), max_size) or clamped
        return self._refit_weights(tree, max_loss_increase, max_size)

    def many(self, individuals: Sequence[Any]) -> None:
        """Repair the infeasible ``individuals`` in place, where possible."""
        for index in np.flatnonzero(
            ~self.encoder.criterion.satisfies_constraints(self.encoder.to_programs(individuals))
        ).tolist():
            if nodes := self.repair_tree(list(individuals[index])):
                set_nodes(individuals[index], nodes)

    def _add_clamps(self, tree: Nodes) -> Nodes:
        criterion = self.encoder.criterion
        program = self.sum_codec.codec.to_programs([tree], keep_intermediates=True)
        for bound in find_unverified_bounds(criterion.constraints, program, criterion.data.box):
            if clamps := self.sum_codec.find_primitives(bound.clamp):
                tree = [clamps[0], self.sum_codec.create_constant(bound.limit), *tree]
        return tree

    def _refit_weights(self, tree: Nodes, max_loss_increase: float, max_size: float) -> Nodes | None:
        genes = self.sum_codec.split_terms(tree)[0]
        weights = self.repairer(
            list(map(self.encoder.to_tokens, genes)), self.encoder.to_tokens(tree), max_loss_increase
        )
        if weights is None:
            return None
        nodes = self.sum_codec.build_weighted_sum(weights[0], weights[1:], genes)
        return nodes if len(nodes) <= max_size else None
