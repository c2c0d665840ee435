"""EFS's population: the inputs, and an archive of features composed from them."""

from random import Random
from typing import NamedTuple

import numpy as np

from ..fitting.standard_scores import compute_standard_scores
from ..formulas.model import compute_column_ranges
from ..machine.intervals import compute_bounds
from ..machine.programs import Programs
from ..machine.tokens import Input, Token, Tokens, apply_primitive
from ..primitives.table import BUILT_INS
from ..validation import MAX_DATA_MAGNITUDE
from .efs_lasso import LassoPath, compute_lasso_path
from .training_set import TrainingSet

BINARY_PRIMITIVES = ("mul", "efs_div", "add", "sub")
UNARY_PRIMITIVES = ("efs_log", "exp", "psqrt", "square", "cube", "cos", "sin")
DUPLICATE_CORRELATION = 1 - 1e-9

_UNPROTECTED: dict[Token, Token] = {
    BUILT_INS[name]: BUILT_INS[unprotected[0]]
    for name in BINARY_PRIMITIVES + UNARY_PRIMITIVES
    if (unprotected := BUILT_INS[name].unprotected)
}


class Feature(NamedTuple):
    """A tree, and its standard scores on the training rows."""

    tokens: Tokens
    scores: np.ndarray
    mean: float
    std: float


class FeaturePopulation:
    """The inputs, which are permanent, followed by at most `archive_size` composed features."""

    def __init__(
        self, data: TrainingSet, archive_size: int, max_nodes: int, max_correlation: float, rng: Random
    ) -> None:
        self.data = data
        self.archive_size = archive_size
        self.max_nodes = max_nodes
        self.max_correlation = max_correlation
        self.rng = rng
        self._ranges = compute_column_ranges(data.X)
        self._target = compute_standard_scores(data.y, data.weights)[0]
        row_count, self._input_count = data.X.shape
        self._min_penalty_ratio = 1e-4 if row_count >= 2 * self._input_count + archive_size else 0.05
        self.features = self._create_features([(Input(column),) for column in range(self._input_count)], data.X.T)
        self._gram, self._correlations = self._compute_correlations(self.features)
        self._importance = self.compute_path().importance

    def compute_path(self) -> LassoPath:
        """Return the lasso path of the target on the current features."""
        return compute_lasso_path(self._gram, self._correlations, self._min_penalty_ratio)

    def run_generation(self) -> bool:
        """Compose one child per input and keep the most important features. Return whether any child was kept."""
        children = self._create_children()
        if not children:
            return False
        parent_count = len(self.features)
        features = self.features + children
        gram, correlations = self._compute_correlations(features)
        # The lasso could keep either of two features that are equal up to scale and offset.
        is_duplicate = np.triu(np.abs(gram) > DUPLICATE_CORRELATION, k=1).any(axis=0)
        is_duplicate[:parent_count] = False
        candidates = np.flatnonzero(~is_duplicate)
        importance = np.zeros(len(features))
        importance[candidates] = compute_lasso_path(
            gram[np.ix_(candidates, candidates)], correlations[candidates], self._min_penalty_ratio
        ).importance

        composed = candidates[self._input_count :]
        archive = composed[np.argsort(-importance[composed], kind="stable")[: self.archive_size]]
        kept = np.concatenate([candidates[: self._input_count], np.sort(archive)])
        self.features = [features[i] for i in kept]
        self._importance = importance[kept]
        self._gram = gram[np.ix_(kept, kept)]
        self._correlations = correlations[kept]
        return bool(kept[-1] >= parent_count)

    def _compute_correlations(self, features: list[Feature]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features' correlations with each other, and with the target."""
        scores = np.array([feature.scores for feature in features])
        weighted = scores * self.data.weights
        return weighted @ scores.T, weighted @ self._target

    def _create_features(self, trees: list[Tokens], values: np.ndarray) -> list[Feature]:
        return list(map(Feature, trees, *compute_standard_scores(values, self.data.weights)))

    def _select_parent(self) -> Feature:
        aspirants = self.rng.choices(range(len(self.features)), k=2)
        return self.features[max(aspirants, key=self._importance.__getitem__)]

    def _create_children(self) -> list[Feature]:
        """Make one attempt per input. A rejected child is not replaced."""
        existing_trees = {feature.tokens for feature in self.features}
        parents_by_tree: dict[Tokens, list[Feature]] = {}
        for _ in range(self._input_count):
            name = self.rng.choice(self.rng.choice((BINARY_PRIMITIVES, UNARY_PRIMITIVES)))
            parents = [self._select_parent() for _ in range(BUILT_INS[name].arity)]
            tokens = apply_primitive(name, *(parent.tokens for parent in parents))
            if len(tokens) <= self.max_nodes and tokens not in existing_trees:
                parents_by_tree[tokens] = parents
        if not parents_by_tree:
            return []

        # Protections are for prediction: a child that needs one on the training rows is rejected.
        trees = list(parents_by_tree)
        unprotected_trees = [tuple(_UNPROTECTED.get(token, token) for token in tree) for tree in trees]
        values, unprotected_values = np.split(Programs.from_tokens(trees + unprotected_trees).predict(self.data.X), 2)
        return [
            child
            for child, is_defined in zip(
                self._create_features(trees, values), (values == unprotected_values).all(axis=1)
            )
            if is_defined and self._is_admissible(child, parents_by_tree[child.tokens])
        ]

    def _is_admissible(self, child: Feature, parents: list[Feature]) -> bool:
        weighted = child.scores * self.data.weights
        return (
            bool(weighted.any())
            and all(weighted @ parent.scores < self.max_correlation for parent in parents)
            and all(abs(bound) < MAX_DATA_MAGNITUDE for bound in compute_bounds(child.tokens, *self._ranges))
        )
