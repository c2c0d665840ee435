"""Runs a power-product search as a mutation, from one tree of a primitive set to new trees."""

import math
from contextlib import suppress
from random import Random

import numpy as np

from ....fitting.dataset import Dataset
from ...weighted_sum_codec import Nodes
from ..grammar import Grammar
from .local_search import PowerProductSearch
from .products import scale_terms
from .translation import TranslationError, Translator, get_factor_functions

MAX_ROW_COUNT = 1250
MAX_INPUT_COUNT = 10
MAX_RESULT_COUNT = 3
"""The number of a search's sums that are refitted on all rows: the most accurate, and others at random."""


class PowerProductMutator:
    def __init__(self, grammar: Grammar, data: Dataset, rng: Random) -> None:
        self.rng = rng
        self.grammar = grammar
        self.data = data
        self.functions = get_factor_functions(grammar)
        pset = grammar.sum_codec.pset
        self.column_by_name = {pset.mapping[name].name: column for column, name in enumerate(pset.arguments)}
        self.rows = np.sort(np.random.default_rng(0).permutation(len(data))[:MAX_ROW_COUNT])

    def __call__(
        self, parent: Nodes, from_parent: bool, max_rounds: int, weights: np.ndarray
    ) -> tuple[list[Nodes], int]:
        """Return the best trees of one search with the row ``weights``, and the number of rounds that it ran."""
        data = self.data
        # If there are too many inputs, those that the parent uses are the most likely to be relevant.
        used_names = {node.name for node in parent}
        inputs = [node for node, _ in self.grammar.leaves]
        inputs = sorted(inputs, key=lambda node: (node.name not in used_names, self.rng.random()))[:MAX_INPUT_COUNT]
        columns = [self.column_by_name[node.name] for node in inputs]
        X = data.X[self.rows[:, None], columns]
        y = data.y[self.rows] / data.unit
        weights = weights[self.rows]
        search = PowerProductSearch(
            Dataset(X, y, weights / weights.sum(), data.box[:, columns]), self.functions, self.rng
        )
        translator = Translator(self.grammar, inputs, search)
        initial_sum = None
        if from_parent:
            with suppress(TranslationError):
                initial_sum = translator.to_sum(parent)
        fits = search(max_rounds, initial_sum)
        selected = fits[-1:] + self.rng.sample(fits[:-1], min(len(fits[:-1]), MAX_RESULT_COUNT - 1))
        trees = []
        for fit in map(search.refit_full_data, selected):
            with suppress(TranslationError):
                if math.isfinite(fit.log_loss):
                    trees.append(translator.to_tree(scale_terms(fit.terms, data.unit)))
        return trees, search.round_count
