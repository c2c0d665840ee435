"""Selects the genes of a parent to keep, and generates candidates for one more gene."""

from collections.abc import Mapping, Sequence
from itertools import islice

from ..weighted_sum_codec import TERM_OVERHEAD, Nodes
from .grammar import Gene, WeightedSampler, count_model_nodes, draw_item
from .moves import Move
from .subtree_generator import SubtreeGenerator

CANDIDATE_COUNT = 24
MAX_ATTEMPT_COUNT = 72
FIRST_REMOVAL_PROBABILITY = 0.75
FURTHER_REMOVAL_PROBABILITY = 0.15
MUTATE_REMOVED_PROBABILITY = 0.8
"""The probability that a candidate is a mutant of the removed gene."""
MUTATE_KEPT_PROBABILITY = 0.45
"""The probability that any other candidate is a mutant of a kept gene, and not a new gene."""
ROOT_SITE_PROBABILITY = 0.15
"""The probability that a move applies to the complete gene, and not to a uniformly drawn site."""


class CandidateGenerator:
    def __init__(self, generator: SubtreeGenerator, moves: Mapping[Move, float], max_size: int) -> None:
        self.rng = generator.rng
        self.subtree_generator = generator
        self.draw_move = WeightedSampler(moves)
        self.max_size = max_size

    def __call__(self, genes: Sequence[Gene]) -> tuple[list[Gene], list[Nodes]]:
        """Return the genes to keep, and candidates that each keep the model within ``max_size``."""
        kept, removed = self._remove_genes(genes)
        node_budget = self.max_size - count_model_nodes(kept) - TERM_OVERHEAD
        candidates = (
            self.subtree_generator.extract_gene(self._generate_replacement(kept, removed))
            for _ in range(MAX_ATTEMPT_COUNT)
        )
        return kept, list(islice((nodes for nodes in candidates if len(nodes) <= node_budget), CANDIDATE_COUNT))

    def _remove_genes(self, genes: Sequence[Gene]) -> tuple[list[Gene], Gene | None]:
        """Return the genes to keep, and the last one removed."""
        kept = list(genes)
        removed = None
        probability = FIRST_REMOVAL_PROBABILITY
        while kept and (self.rng.random() < probability or count_model_nodes(kept) >= self.max_size - TERM_OVERHEAD):
            removed = kept.pop(int(self.rng.random() * len(kept)))
            probability = FURTHER_REMOVAL_PROBABILITY
        return kept, removed

    def _generate_replacement(self, kept: Sequence[Gene], removed: Gene | None) -> Nodes:
        if removed and self.rng.random() < MUTATE_REMOVED_PROBABILITY:
            return self._mutate_gene(removed)
        if kept and self.rng.random() < MUTATE_KEPT_PROBABILITY:
            return self._mutate_gene(draw_item(self.rng, kept))
        return self.subtree_generator.generate_gene()

    def _mutate_gene(self, gene: Gene) -> Nodes:
        nodes = gene.nodes
        start, end = gene.sites[-1] if self.rng.random() < ROOT_SITE_PROBABILITY else draw_item(self.rng, gene.sites)
        move = self.draw_move(self.rng)
        return [*nodes[:start], *move(self.subtree_generator, nodes[start:end]), *nodes[end:]]
