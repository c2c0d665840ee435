"""`mutGuided`: generates candidates, selects one by successive halving, and fits it."""

from collections.abc import Collection, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from deap import base, gp

from ...fitting.least_squares import build_consecutive_groups
from ...fitting.placeholders import PlaceholderInitializer
from ...machine.programs import Programs
from ...objectives.criterion import select_minimum
from ...objectives.guard import may_have_poles
from ...objectives.penalties import PRICES
from ...validation import check_count
from ..constraint_repair import ConstraintRepair
from ..individuals import is_multigene, set_nodes
from ..run import Run, get_run
from ..weighted_sum_codec import TERM_OVERHEAD, Nodes, WeightedSumCodec
from .candidates import CANDIDATE_COUNT, CandidateGenerator
from .gene_fitter import Fit, GeneFitter, Parent, count_sum_nodes
from .grammar import Gene, Genes, Grammar, count_model_nodes, draw_item
from .insertions import InsertionProposer
from .moves import MOVES, Move
from .operator_probabilities import (
    INSERTION_PROBABILITY,
    MIN_SUCCESSFUL_GAIN,
    SINGLE_PRODUCT_STEP_COUNT,
    UNIVARIATE_INSERTION_PROBABILITY,
    compute_search_probability,
    update_adaptive_probability,
)
from .powers.mutator import PowerProductMutator
from .subtree_generator import SubtreeGenerator

HALVING_ROUNDS = ((1, 7), (5, 2))
"""For each round of successive halving, the solver steps per candidate and the number of survivors. The second
survivor of the last round is used only if the first beats its loss threshold but violates a constraint."""
CANDIDATE_NODE_PENALTY = 0.3 * PRICES.node
"""Less than the criterion's penalty, because a large candidate's constants are further from their optimum."""
DUPLICATE_TOLERANCE = 5e-4
"""A candidate this close to the parent's log loss duplicates the removed gene, and would always be selected."""

INSERTION_SOLVER_STEPS = 2
"""The solver steps on all the constants of each proposed insertion."""
INSERTION_COST = 3
"""The cost of an insertion, in ordinary steps."""
SEARCH_ROUND_COUNT = 8
"""The maximum number of rounds in a power-product search."""
SEARCH_ROUND_COST = 8
"""The cost of one such round, in ordinary steps."""
SEARCH_FROM_PARENT_PROBABILITY = 0.4


class _Selection(NamedTuple):
    """Candidate genes, and the indices of those that form the best and the second-best model."""

    programs: Programs
    genes: Genes
    best: list[int]
    second_best: list[int]


def mutGuided(
    individual: gp.PrimitiveTree, toolbox: base.Toolbox, max_size: int = 80, *,
    functions: Collection[str] | None = None, moves: Mapping[Move, float] = MOVES, tune: bool = True,
    grafts: float | None = None, descents: float | None = None,
) -> tuple[gp.PrimitiveTree]:  # fmt: skip
    """Replace or add one gene, which is a term of the tree's outermost sum, guided by the data::

        usually remove a gene
        generate 24 candidates: mutants of that gene or of another, or new genes
        select one by successive halving, fitting each candidate's constants alongside the remaining genes
        fit all the weights and constants of the selected model
        if it violates a constraint of `register`, repair it, and try the second-best candidate too

    The child uses only the toolbox's primitives and constants. If those lack a sum, a product or a float constant, the
    candidates come from ``gp.mutUniform`` and are compared without fitting.

    Parameters
    ----------
    individual : gp.PrimitiveTree
        Modified in place, as by DEAP's mutations.
    toolbox : deap.base.Toolbox
        Supplies the data, so it must be passed to `register` before the first call. Bind it with
        ``toolbox.register("mutate", wn.mutGuided, toolbox=toolbox)``.
    max_size : int
        The maximum number of nodes in a child.
    functions : collection of str, optional
        The names of the primitives that new genes may use; by default all.
    moves : dict, optional
        The functions that mutate a subtree, with their sampling weights; by default ``wn.moves.MOVES``.
    tune : bool
        If False, fit only the weights, and leave the constants inside genes at their initial values.
    grafts : float, optional
        The fraction of calls that insert a subtree at any depth instead. They screen thousands of insertions by their
        estimated gain. By default 0.5, or 0.1 if there is one input.
    descents : float, optional
        The fraction of calls that run a local search over sums of power products instead, such as
        ``x**a * (1 + k * y**b / z**c)**p``, with fitted exponents. One search costs about 70 ordinary calls.
        By default the fraction adapts to the success of previous searches, and is high on data with little noise.
    """
    run = get_run(toolbox, "mutGuided")
    if is_multigene(individual):
        raise TypeError("mutGuided takes one gp.PrimitiveTree; for a list of genes, use mutGene.")
    state = run.guidance
    state.last_step_cost = 1
    options = run.evaluator.encoder.codec, max_size, functions, moves, tune, grafts, descents
    if state.mutator is None or state.mutator.options != options:
        state.mutator = _GuidedMutator(run, *options)
    if child := state.mutator.create_child(individual):
        set_nodes(individual, child)
        state.last_child = individual
    state.step_count += state.last_step_cost
    return (individual,)


def _interleave_feasible(order: np.ndarray, is_feasible: np.ndarray) -> np.ndarray:
    """Reorder ``order`` to alternate between the next best candidate overall and the next best feasible candidate.

    Otherwise, where the data conflicts with a constraint, all the survivors would violate it.
    """
    ranks = np.where(is_feasible[order], is_feasible[order].cumsum() - 0.5, np.arange(len(order)))
    ranks[0] = 0
    return order[ranks.argsort(kind="stable")]


class _GuidedMutator:
    """The state shared by calls with the same options. ``thresholds`` are the log losses to beat, indexed by size."""

    def __init__(self, run: Run, *options: Any) -> None:
        self.options = options
        self.codec, self.max_size, functions, moves, tune, self.insertion_probability, self.search_probability = options
        self.archive = run.archive
        self.state = run.guidance
        self.has_guard = run.evaluation.settings.guard
        self.criterion = run.evaluator.encoder.criterion
        self.rng = run.rng
        check_count("max_size", self.max_size, 1)
        if unknown := set(functions or ()) - set(self.codec.operations):
            raise ValueError(f"functions names {unknown.pop()!r}, which is not in the primitive set.")
        self.sum_codec = WeightedSumCodec(run.evaluator.encoder.pset)
        self.data = self.criterion.data
        self.gene_fitter = GeneFitter(self.sum_codec, self.criterion, self.has_guard, tune)
        self.initializer = PlaceholderInitializer(self.data)
        self.repair = run.evaluation.offspring_queue.constraint_repair if run.evaluation.offspring_queue else None
        self.node_budget = self.max_size - (self.repair.clamp_size if self.repair else 0)
        self.candidate_generator = self.insertion_proposer = self.power_mutator = None
        if not self.sum_codec.has_weighted_sums:
            return
        grammar = Grammar(self.sum_codec, self.data, functions)
        if not grammar.leaves:
            return
        subtree_generator = SubtreeGenerator(grammar, self.rng)
        self.candidate_generator = CandidateGenerator(subtree_generator, moves, self.node_budget)
        if grammar.allows_sums and grammar.allows_products and tune:
            self.insertion_proposer = InsertionProposer(subtree_generator, self.data, self.initializer)
            if self.search_probability != 0:
                self.power_mutator = PowerProductMutator(grammar, self.data, self.rng)
        if self.insertion_probability is None:
            self.insertion_probability = (
                INSERTION_PROBABILITY if len(grammar.leaves) > 1 else UNIVARIATE_INSERTION_PROBABILITY
            )

    @np.errstate(all="ignore")
    def create_child(self, individual: gp.PrimitiveTree) -> Nodes | None:
        """Return the nodes of a child, or None to leave ``individual`` unchanged."""
        if self.candidate_generator is None:
            return self._select_uniform_mutant(individual)
        archive_genes = []
        if self.archive.members:
            archive_genes = self.gene_fitter.parse_parent(
                self._remove_clamps(draw_item(self.rng, self.archive.members))
            ).genes
        thresholds = self.archive.get_loss_thresholds(self.max_size) - self.gene_fitter.set_row_weights(individual)
        parent_tree = self._remove_clamps(individual)
        parent = self.gene_fitter.parse_parent(parent_tree)
        if self.power_mutator and (tree := self._try_power_search(self.power_mutator, parent_tree, bool(parent.genes))):
            return tree
        self.candidate_generator.subtree_generator.donors = [*parent.genes, *archive_genes]
        can_grow = bool(parent.genes) and count_model_nodes(parent.genes) + TERM_OVERHEAD < self.node_budget
        if self.insertion_proposer and can_grow and self.rng.random() < self.insertion_probability:
            return self._insert_subtree(self.insertion_proposer, parent, thresholds)
        kept, candidates = self.candidate_generator(parent.genes)
        if not candidates:
            return None
        return self._fit_selection(self._select_gene(kept, candidates, parent, thresholds), thresholds)

    def _remove_clamps(self, tree: Nodes) -> Nodes:
        return self.repair.remove_clamps(tree) if self.repair else tree

    def _compute_size_penalties(self, sizes: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return what is added to the log losses of candidate models with these ``sizes`` to rank them."""
        penalties = CANDIDATE_NODE_PENALTY / len(self.data) * sizes - thresholds.take(sizes, mode="clip")
        return np.where(sizes <= self.node_budget, penalties, np.inf)

    def _select_gene(self, kept: list[Gene], candidates: Genes, parent: Parent, thresholds: np.ndarray) -> _Selection:
        """Select a candidate to add to the ``kept`` genes, whose inner constants stay fixed, by successive halving."""
        genes = [*(gene.nodes for gene in kept), *candidates]
        gene_fitter = self.gene_fitter
        programs = self.codec.to_programs(genes, keep_intermediates=True)
        self.initializer.fill_placeholders(programs, len(kept), self.rng)
        sizes = count_model_nodes(kept) + TERM_OVERHEAD + programs.sizes[len(kept) :]
        size_penalties = self._compute_size_penalties(sizes, thresholds)
        is_not_smaller = sizes >= count_model_nodes(parent.genes)
        survivors = np.arange(len(sizes))
        for step_count, survivor_count in HALVING_ROUNDS:
            groups = survivors[:, None] + len(kept)
            max_steps = step_count if gene_fitter.tune else 0
            losses, weights = gene_fitter.fitter.fit(programs, groups, max_steps, fixed_count=len(kept))
            log_losses = gene_fitter.to_log_losses(losses)
            log_losses[(abs(log_losses - parent.log_loss) < DUPLICATE_TOLERANCE) & is_not_smaller[survivors]] = np.inf
            order = (log_losses + size_penalties[survivors]).argsort(kind="stable")
            if self.repair:
                sums = np.hstack([np.tile(np.arange(len(kept)), (len(groups), 1)), groups])
                order = _interleave_feasible(order, self.repair.repairer.check_sample_points(programs, sums, weights))
            survivors = survivors[order[:survivor_count]]
        best = [*range(len(kept)), len(kept) + survivors.item(0)]
        second_best = [*range(len(kept)), len(kept) + survivors.item(-1)]
        return _Selection(programs, genes, best, second_best)

    def _select_model(self, models: list[Genes], thresholds: np.ndarray) -> _Selection | None:
        """Select among complete ``models``, after fitting all their constants."""
        if not models:
            return None
        genes = list(chain.from_iterable(models))
        groups = build_consecutive_groups(list(map(len, models)))
        programs = self.codec.to_programs(genes, keep_intermediates=True)
        tree_indices = [group[: len(model)] for group, model in zip(groups.tolist(), models)]
        costs = np.log(self.gene_fitter.fitter.fit(programs, groups, INSERTION_SOLVER_STEPS)[0])
        sizes = np.array([count_sum_nodes(programs, indices) for indices in tree_indices])
        costs += self._compute_size_penalties(sizes, thresholds)
        ranked = [tree_indices[row] for row in costs.argsort(kind="stable")[:2] if costs[row] < np.inf]
        return _Selection(programs, genes, ranked[0], ranked[-1]) if ranked else None

    def _insert_subtree(self, proposer: InsertionProposer, parent: Parent, thresholds: np.ndarray) -> Nodes | None:
        self.state.last_step_cost += INSERTION_COST - 1
        size = count_model_nodes(parent.genes)
        models = proposer(
            parent.genes,
            parent.weights,
            self.gene_fitter.fitter.rows.sqrt_weights,
            lambda added_sizes: self._compute_size_penalties(size + added_sizes, thresholds),
        )
        selection = self._select_model(models, thresholds)
        return self._fit_selection(selection, thresholds) if selection else None

    def _fit_selection(self, selection: _Selection, thresholds: np.ndarray) -> Nodes | None:
        """Return the best model, fitted. If it violates a constraint, repair the best two and return the better."""
        child = self.gene_fitter.fit_child(selection.programs, selection.best, thresholds)
        if not child:
            return None
        build_tree = partial(self.gene_fitter.to_tree, selection.programs, selection.genes)
        tree = build_tree(child)
        if not self.repair or self.repair.is_feasible(tree):
            return tree
        if child.log_loss >= thresholds[child.size]:
            return None
        second = None
        if selection.second_best != selection.best:
            second = self.gene_fitter.fit_child(selection.programs, selection.second_best, thresholds)
        return self._select_repaired(
            self.repair, [(build_tree(fit), fit) for fit in (child, second) if fit], thresholds
        )

    def _select_repaired(
        self, repair: ConstraintRepair, fits: list[tuple[Nodes, Fit]], thresholds: np.ndarray
    ) -> Nodes | None:
        repaired = (repair.repair_tree(tree, thresholds[fit.size] - fit.log_loss, self.max_size) for tree, fit in fits)
        trees = list(filter(None, repaired))
        if not trees:
            return None
        programs = self.codec.to_programs(trees)
        log_losses = self.criterion.to_log_losses(self.criterion.compute_errors(programs))
        return trees[int((log_losses - thresholds[programs.sizes]).argmin())]

    def _try_power_search(self, power_mutator: PowerProductMutator, parent: Nodes, has_genes: bool) -> Nodes | None:
        """With some probability, run a power-product search and return the tree that most beats its threshold.

        The first steps of a run always search, but only for a single product.
        """
        state = self.state
        thresholds = self.archive.get_loss_thresholds(self.max_size)
        is_full_search = state.step_count >= SINGLE_PRODUCT_STEP_COUNT
        if is_full_search and self.rng.random() >= (
            self.search_probability
            or compute_search_probability(state.step_count, state.descent_probability, thresholds[-1])
        ):
            return None
        weights = np.square(self.gene_fitter.fitter.rows.sqrt_weights[: len(self.data)])
        from_parent = is_full_search and has_genes and self.rng.random() < SEARCH_FROM_PARENT_PROBABILITY
        trees, round_count = power_mutator(parent, from_parent, SEARCH_ROUND_COUNT if is_full_search else 0, weights)
        state.last_step_cost += SEARCH_ROUND_COST * round_count + len(trees)
        if self.repair:
            trees = [self.repair.repair_tree(tree) or tree for tree in trees]
        trees = [tree for tree in trees if len(tree) <= self.max_size]
        if not trees:
            return None
        programs = self.codec.to_programs(trees, keep_intermediates=True)
        errors = self.criterion.compute_errors(programs)
        log_losses = self.criterion.to_log_losses(errors)
        # The true formula may be slightly larger and less accurate than a flexible one, and still have a better score.
        scores = self.criterion(programs, errors, self.criterion.compute_wn_scores(programs), select_minimum)
        beats_incumbent = self.archive.incumbent is not None and scores.min() < self.archive.incumbent.value - 1
        gain = max(thresholds[-1] - log_losses.min(), MIN_SUCCESSFUL_GAIN if beats_incumbent else 0.0)
        state.descent_probability = update_adaptive_probability(
            state.descent_probability, gain if is_full_search else 0.0
        )
        if beats_incumbent:
            return trees[int(scores.argmin())]
        margins = thresholds[programs.sizes] - log_losses
        margins[may_have_poles(programs, self.data.box) & self.has_guard] = 0.0
        return trees[int(margins.argmax())] if margins.max() > DUPLICATE_TOLERANCE else None

    def _select_uniform_mutant(self, individual: gp.PrimitiveTree) -> Nodes | None:
        grow = partial(gp.genGrow, min_=0, max_=2)
        mutants = [
            gp.mutUniform(gp.PrimitiveTree(individual), grow, self.sum_codec.pset)[0] for _ in range(CANDIDATE_COUNT)
        ]
        programs = self.codec.to_programs([individual, *mutants])
        log_losses = self.criterion.to_log_losses(self.criterion.compute_errors(programs))
        costs = log_losses + CANDIDATE_NODE_PENALTY * programs.sizes / len(self.data)
        is_duplicate = (abs(log_losses - log_losses[0]) < DUPLICATE_TOLERANCE) & (programs.sizes >= len(individual))
        costs[is_duplicate | (programs.sizes > self.max_size)] = np.inf
        return mutants[int(np.argmin(costs)) - 1] if np.isfinite(costs).any() else None
