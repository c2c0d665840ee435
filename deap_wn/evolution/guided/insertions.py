"""Subtree insertion: screens thousands of pairs of an insertion point and a small subtree at once.

To first order, adding ``p*v`` to a subtree u changes the model by ``p*v*a``, where a is the model's derivative with
respect to u, and multiplying u by ``1 + p*v`` changes it by ``p*v*a*u``. The vector ``a`` or ``a*u`` is the *effect* of
the insertion point. Linear algebra then gives the gain of each pair, with every constant of the model refitted.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...fitting.dataset import Dataset
from ...fitting.placeholders import PlaceholderInitializer
from ...machine.derivatives import compute_tree_jacobian
from ...machine.interpreter import CONSTANT
from ...machine.intervals import compute_all_bounds
from ..weighted_sum_codec import TERM_OVERHEAD, Nodes
from .grammar import Gene, Genes
from .screening import estimate_product_gains
from .subtree_generator import SubtreeGenerator

MAX_ROW_COUNT = 10_000
MAX_POINT_COUNT = 40
MAX_INPUT_COUNT = 24
RANDOM_SUBTREE_COUNT = 32
"""The number of random subtrees to screen, in addition to the inputs and their logarithms."""
MAX_SUBTREE_SIZE = 13
MAX_PROPOSAL_COUNT = 4
MIN_GAIN = 1e-4
EXPONENTIAL_PROBABILITY = 0.25
"""The probability that a new factor is ``exp(p*v)`` and not ``v + q``. The two agree to first order."""
_ADDITIVE_ROLES = {"add", "sub"}
"""A term added to an argument of one of these has the same effect as an insertion nearer the root."""
_MULTIPLICATIVE_ROLES = {"mul", "div", "inv", "square", "cube", "sqrt", "pow", "log"}
"""A factor on an argument of one of these has the same effect as an insertion nearer the root."""


class _InsertionPoint(NamedTuple):
    """A subtree of a gene, and whether it gets a new factor or a new term."""

    gene_index: int
    start: int
    end: int
    is_multiplicative: bool
    coefficient_index: int
    """The index of the constant that multiplies the subtree, or 0 if there is none."""

    @property
    def needs_scale(self) -> bool:
        """Whether a new factor must be ``1 + p*v``, because no existing constant can absorb p."""
        return self.is_multiplicative and self.start > 0 and not self.coefficient_index


class InsertionProposer:
    """Proposes the insertions with the best estimated gain on ``data``. The grammar must allow sums and products."""

    def __init__(self, generator: SubtreeGenerator, data: Dataset, initializer: PlaceholderInitializer) -> None:
        self.rng = generator.rng
        self.generator = generator
        self.grammar = generator.grammar
        self.sum_codec = generator.grammar.sum_codec
        self.initializer = initializer
        self.box = data.box
        self.rows = np.random.default_rng(0).permutation(len(data))[:MAX_ROW_COUNT]
        self.X, self.y = data.X[self.rows], data.y[self.rows]
        self.log, self.pow, self.exp = map(self.grammar.primitive_by_role.get, ("log", "pow", "exp"))
        inputs = [[node] for node, _ in self.grammar.leaves]
        lower_bounds = compute_all_bounds(self.sum_codec.codec.to_programs(inputs, keep_intermediates=True), data.box)[
            0
        ]
        self.inputs = list(zip(inputs, (lower_bounds > 0).tolist()))

    def __call__(
        self, genes: Sequence[Gene], weights: Sequence[float], sqrt_weights: np.ndarray,
        compute_size_penalties: Callable[[np.ndarray], np.ndarray],
    ) -> list[Genes]:  # fmt: skip
        """Return the best few models with one insertion, each at a different insertion point.

        ``weights`` belong to the genes and ``sqrt_weights`` to the rows. ``compute_size_penalties`` maps counts of
        added nodes to penalties in log loss.
        """
        points = list(self._iter_points(genes))
        points = self.rng.sample(points, min(len(points), MAX_POINT_COUNT))
        subtrees, log_count = self._generate_subtrees()
        programs = self.sum_codec.codec.to_programs(subtrees, keep_intermediates=True)
        self.initializer.fill_placeholders(programs, 0, self.rng)
        features = programs.predict(self.X)
        means = np.where(np.isnan(compute_all_bounds(programs, self.box)[0]), np.nan, features.mean(axis=1))
        derivatives, residual, effects = self._linearize_model(genes, weights, points, sqrt_weights[self.rows])
        gains, slopes = estimate_product_gains(derivatives, residual, effects, features - means[:, None], self.rng)

        # Row 0 is for a new gene, and row i + 1 for points[i].
        needs_scale = np.array([0, *(point.needs_scale for point in points)])
        added_sizes = TERM_OVERHEAD + programs.sizes + 2 * needs_scale[:, None]
        if self.pow:
            added_sizes[np.array([False, *(point.is_multiplicative for point in points)]), :log_count] = (
                TERM_OVERHEAD + 1
            )
        log_loss_changes = np.log(np.maximum(1 - gains, MIN_GAIN))
        costs = np.where(gains > MIN_GAIN, log_loss_changes + compute_size_penalties(added_sizes), np.inf)
        best_columns = costs.argmin(axis=1).tolist()
        best_costs = costs.min(axis=1)

        models = []
        for row in best_costs.argsort()[: min(MAX_PROPOSAL_COUNT, np.count_nonzero(best_costs < np.inf))].tolist():
            column = best_columns[row]
            model = [gene.nodes for gene in genes]
            v = self.sum_codec.replace_constants(subtrees[column], programs.values, programs.ends[column])
            if row == 0:
                model.append(v)
            else:
                point = points[row - 1]
                slope = float(slopes[row, column])
                model[point.gene_index] = self._insert_subtree(
                    model[point.gene_index], point, v, column < log_count, slope, float(means[column])
                )
            models.append(model)
        return models

    def _iter_points(self, genes: Sequence[Gene]) -> Iterator[_InsertionPoint]:
        grammar = self.grammar
        constant_class = self.sum_codec.constant_class
        for gene_index, gene in enumerate(genes):
            nodes = gene.nodes
            ends = dict(gene.sites)
            pending = [("add", 0)]
            for start, node in enumerate(nodes):
                parent_role, coefficient_index = pending.pop()
                if node is grammar.mul and type(nodes[start + 1]) is constant_class:
                    pending += [(parent_role, start + 1)] * 2
                    continue
                pending += [(grammar.role_by_name.get(node.name, ""), 0)] * node.arity
                if start in ends and parent_role not in _ADDITIVE_ROLES:
                    yield _InsertionPoint(gene_index, start, ends[start], False, coefficient_index)
                if start in ends and parent_role not in _MULTIPLICATIVE_ROLES:
                    yield _InsertionPoint(gene_index, start, ends[start], True, coefficient_index)

    def _generate_subtrees(self) -> tuple[list[Nodes], int]:
        """Return small subtrees with placeholder constants, and how many of the first are logarithms of inputs."""
        inputs = self.rng.sample(self.inputs, min(len(self.inputs), MAX_INPUT_COUNT))
        logarithms = [[self.log, *x] for x, is_positive in inputs if is_positive and self.log]
        attempts = (
            self.generator.extract_gene(self.generator.generate_subtree()) for _ in range(2 * RANDOM_SUBTREE_COUNT)
        )
        subtrees = islice((nodes for nodes in attempts if 1 < len(nodes) <= MAX_SUBTREE_SIZE), RANDOM_SUBTREE_COUNT)
        return [*logarithms, *(x for x, _ in inputs), *subtrees], len(logarithms)

    def _linearize_model(
        self, genes: Sequence[Gene], weights: Sequence[float], points: list[_InsertionPoint], sqrt_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the derivatives for the constants, the residual, and the effects of a new gene and of each point."""
        # The derivative with respect to a subtree equals that with respect to a constant zero that is added to it.
        sum_codec = self.sum_codec
        zero = sum_codec.create_constant(0.0)
        marked_genes = [list(gene.nodes) for gene in genes]
        locations = sorted({(point.gene_index, point.start) for point in points})
        for gene_index, start in reversed(locations):
            marked_genes[gene_index][start:start] = self.grammar.add, zero
        tree = sum_codec.build_weighted_sum(1.0, [weight or np.finfo(float).tiny for weight in weights], marked_genes)
        factors = [
            genes[point.gene_index].nodes[point.start : point.end] for point in points if point.is_multiplicative
        ]
        programs = sum_codec.codec.to_programs([tree, *factors], keep_intermediates=True)
        values = programs.predict(self.X)
        derivatives = compute_tree_jacobian(programs, self.X).T * sqrt_weights
        derivatives[~np.isfinite(derivatives)] = 0.0

        is_zero = np.array([node is zero for node in tree])[programs.symbols[: len(tree)] == CONSTANT]
        rows = dict(zip(locations, np.flatnonzero(is_zero).tolist()))
        # The effect of a new gene is the derivative for the intercept, which is the last constant.
        effects = derivatives[[-1, *(rows[point.gene_index, point.start] for point in points)]]
        effects[[False, *(point.is_multiplicative for point in points)]] *= values[1:]
        residual = (self.y - values[0]) * sqrt_weights
        centered_residual = residual - sqrt_weights * (sqrt_weights @ residual) / (sqrt_weights @ sqrt_weights)
        return derivatives[~is_zero], centered_residual, effects

    def _insert_subtree(
        self, nodes: Nodes, point: _InsertionPoint, v: Nodes, is_logarithm: bool, slope: float, mean: float
    ) -> Nodes:
        """Return ``nodes`` with ``v`` inserted. Where its form allows, the insertion has no effect until fitted."""
        add, mul = self.grammar.add, self.grammar.mul
        create_constant = self.sum_codec.create_constant
        before, u, after = nodes[: point.start], nodes[point.start : point.end], nodes[point.end :]
        zero_term = [mul, create_constant(0.0), *v]
        if not point.is_multiplicative:
            return [*before, add, *zero_term, *u, *after]
        if is_logarithm and self.pow:
            factor = [self.pow, *v[1:], create_constant(0.0)]
        elif self.exp and self.rng.random() < EXPONENTIAL_PROBABILITY:
            factor = [self.exp, *zero_term]
        elif point.needs_scale:
            factor = [add, create_constant(1.0), *zero_term]
        else:
            factor = [add, create_constant(1 / slope - mean), *v]
            if point.coefficient_index:
                before[point.coefficient_index] = create_constant(before[point.coefficient_index].value * slope)
        return [*before, mul, *u, *factor, *after]
