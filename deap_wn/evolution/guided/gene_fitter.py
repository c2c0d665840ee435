"""Fits weighted sums of genes for `mutGuided`: parses a parent, fits a child and converts it to a tree."""

import math
from typing import NamedTuple

import numpy as np
from deap import gp

from ...fitting.least_squares import Fitter
from ...machine.programs import Programs
from ...objectives.criterion import Criterion
from ...objectives.guard import may_have_poles
from ..weighted_sum_codec import TERM_OVERHEAD, Nodes, WeightedSumCodec
from .grammar import Gene, Genes

INITIAL_STEP_COUNT = 3
"""The solver steps on all the constants of the best candidate's model."""
REFINEMENT_STEP_COUNT = 12
"""The further steps, if that model is expected to beat the loss threshold."""
REFINEMENT_TOLERANCE = 3e-4
PRUNED_STEP_COUNT = 6
"""The steps after removing the least significant term."""
EXPECTED_REFINEMENT_GAIN = 0.04
"""The typical reduction in log loss from refinement, at a log loss of 0. It is larger for closer fits."""
EXPECTED_PRUNED_GAIN = 0.3
"""The typical reduction in log loss from refitting a pruned model."""
MAX_CACHED_PARENTS = 512


class Fit(NamedTuple):
    """An intercept plus some of the trees of a `Programs`, fitted together."""

    tree_indices: list[int]
    size: int
    log_loss: float
    weights: np.ndarray
    """The intercept, then the weight of each tree."""
    values: np.ndarray
    """The value of every node of the programs."""


class Parent(NamedTuple):
    genes: list[Gene]
    weights: list[float]
    log_loss: float


def count_sum_nodes(programs: Programs, tree_indices: list[int]) -> int:
    """Return the node count of the weighted sum of the trees at ``tree_indices``, including its intercept."""
    return 1 + sum(map(programs.sizes.item, tree_indices)) + TERM_OVERHEAD * len(tree_indices)


class GeneFitter:
    """Holds the solver and a cache of parsed parents. ``thresholds`` are the log losses to beat, indexed by size."""

    def __init__(self, sum_codec: WeightedSumCodec, criterion: Criterion, guard: bool, tune: bool) -> None:
        self.sum_codec = sum_codec
        self.criterion = criterion
        self.data = criterion.data
        self.tune = tune
        self.fitter = Fitter(self.data, guard)
        self.log_variance = 2 * math.log(self.data.scale)
        self._parent_cache: dict[tuple[int, ...], tuple[Nodes, Parent]] = {}

    def to_log_losses(self, losses: np.ndarray) -> np.ndarray:
        return np.maximum(np.log(losses) - self.log_variance, self.criterion.exact_log_loss)

    def set_row_weights(self, individual: gp.PrimitiveTree) -> float:
        """Set row weights so that least squares approximates the run's loss near ``individual``.

        Return the log of the run's loss minus the log of the weighted squared error.
        """
        loss = self.criterion.loss
        if loss.is_least_squares:
            return 0.0
        program = self.sum_codec.codec.to_programs([individual])
        weights = loss.compute_fitting_weights(program, self.data)
        self.fitter.set_weights(weights)
        mse = np.average(np.square(program.predict(self.data.X)[0] - self.data.y), weights=weights)
        offset = self.criterion.to_log_losses(self.criterion.compute_errors(program))[0] - (
            np.log(mse) - self.log_variance
        )
        return float(offset) if np.isfinite(offset) else 0.0

    def parse_parent(self, tree: Nodes) -> Parent:
        """Return the genes of ``tree`` that the guard accepts. Clones share nodes, so most calls hit the cache."""
        key = tuple(map(id, tree))
        if key not in self._parent_cache or self.criterion.loss.reweighs:
            if len(self._parent_cache) >= MAX_CACHED_PARENTS:
                self._parent_cache.clear()
            terms = self.sum_codec.split_terms(self._convert_to_ephemerals(tree))[0]
            # The entry references the nodes, so that their ids cannot be reused.
            self._parent_cache[key] = list(tree), self._fit_parent(terms)
        return self._parent_cache[key][1]

    def _convert_to_ephemerals(self, tree: Nodes) -> Nodes:
        """Return ``tree`` with each fixed number, such as 1 or pi, replaced by an ephemeral that can be fitted."""
        sum_codec = self.sum_codec
        nodes = list(tree)
        for index, node in enumerate(tree):
            if not node.arity and type(node) is not sum_codec.constant_class:
                token = sum_codec.codec.to_token(node)
                if isinstance(token, float) and node.ret is tree[0].ret:
                    nodes[index] = sum_codec.create_constant(token)
        return nodes

    def _fit_parent(self, terms: Genes) -> Parent:
        programs = self.sum_codec.codec.to_programs(terms, keep_intermediates=True)
        is_rejected = may_have_poles(programs, self.data.box) & self.fitter.rows.guarded
        if fit := self.fit_sum(programs, np.flatnonzero(~is_rejected).tolist(), max_steps=0):
            return Parent(
                [Gene(terms[i], self.sum_codec) for i in fit.tree_indices], fit.weights[1:].tolist(), fit.log_loss
            )
        return Parent([], [], 0.0)

    def fit_sum(
        self, programs: Programs, tree_indices: list[int], max_steps: int = INITIAL_STEP_COUNT, tolerance: float = 1e-3
    ) -> Fit | None:
        """Fit the weighted sum of the trees at ``tree_indices``. Return None if the result is not finite."""
        group = np.array([tree_indices], np.int64)
        losses, weights = self.fitter.fit(programs, group, max_steps if self.tune else 0, tolerance=tolerance)
        if not math.isfinite(losses[0] + weights.sum()):
            return None
        log_loss = float(self.to_log_losses(losses)[0])
        return Fit(tree_indices, count_sum_nodes(programs, tree_indices), log_loss, weights[0], programs.values.copy())

    def fit_child(self, programs: Programs, tree_indices: list[int], thresholds: np.ndarray) -> Fit | None:
        """Fit the sum of the trees at ``tree_indices``. Refine and prune it if it is expected to beat its threshold."""
        child = self.fit_sum(programs, tree_indices)
        if child and child.log_loss - EXPECTED_REFINEMENT_GAIN * (1 - child.log_loss / 2) < thresholds[child.size]:
            child = self.fit_sum(programs, tree_indices, REFINEMENT_STEP_COUNT, REFINEMENT_TOLERANCE) or child
            if len(tree_indices) > 1:
                child = self._prune_term(programs, child, thresholds)
            self._drop_insignificant_intercept(programs, child)
        return child

    def _prune_term(self, programs: Programs, child: Fit, thresholds: np.ndarray) -> Fit:
        """Remove the least significant term of ``child``, if that improves the margin over the threshold.

        ``child`` must be the solver's latest fit, whose covariance is used.
        """
        loss_increases = (np.square(child.weights) / self.fitter.compute_covariance(len(child.weights)).diagonal())[1:]
        weakest = int(loss_increases.argmin())
        tree_indices = child.tree_indices[:weakest] + child.tree_indices[weakest + 1 :]
        expected_log_loss = np.logaddexp(child.log_loss, np.log(loss_increases[weakest]) - self.log_variance)
        if not expected_log_loss - EXPECTED_PRUNED_GAIN < thresholds[count_sum_nodes(programs, tree_indices)]:
            return child
        pruned = self.fit_sum(programs, tree_indices, PRUNED_STEP_COUNT) or child
        return min(pruned, child, key=lambda fit: fit.log_loss - thresholds[fit.size])

    def _drop_insignificant_intercept(self, programs: Programs, fit: Fit) -> None:
        """Update ``fit.weights`` in place."""
        programs.values[:] = fit.values
        losses = np.exp([fit.log_loss + self.log_variance])
        self.fitter.drop_insignificant_intercepts(
            programs, np.array([fit.tree_indices], np.int64), losses, fit.weights[None]
        )

    def to_tree(self, programs: Programs, genes: Genes, fit: Fit) -> Nodes:
        """Return ``fit`` as a tree. ``genes`` are the trees of ``programs``."""
        weights = fit.weights.tolist()
        return self.sum_codec.build_weighted_sum(weights[0], weights[1:], self._get_fitted_genes(programs, genes, fit))

    def _get_fitted_genes(self, programs: Programs, genes: Genes, fit: Fit) -> Genes:
        return [self.sum_codec.replace_constants(genes[i], fit.values, programs.ends.item(i)) for i in fit.tree_indices]
