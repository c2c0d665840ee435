"""Accepts or reverts the least-squares fit of a child, according to the user's objective."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .individuals import clone, has_identical_items, set_nodes
from .weighted_sum_codec import Nodes

Scorer = Callable[[Sequence[Any]], np.ndarray]
"""Maps individuals to weighted fitness values of shape (individuals, values). Higher is better."""


def revert_unimproved_fits(individuals: Sequence[Any], unfitted_nodes: Sequence[Nodes], scorer: Scorer) -> None:
    """Restore ``unfitted_nodes`` in each individual that the fit did not improve according to ``scorer``.

    With several fitness values, a fit must improve at least one, and at least as many as it worsens. Only clones are
    scored, because an ``evaluate`` may modify its argument.
    """
    changed = [pair for pair in zip(individuals, unfitted_nodes) if not has_identical_items(*pair)]
    if not changed:
        return
    candidates = []
    for individual, nodes in changed:
        unfitted = clone(individual)
        set_nodes(unfitted, nodes)
        candidates += [clone(individual), unfitted]
    scores = scorer(candidates)
    scores[~np.isfinite(scores).all(axis=1)] = -np.inf
    fitted_scores, unfitted_scores = scores[::2], scores[1::2]
    improved_counts = (fitted_scores > unfitted_scores).sum(axis=1)
    worsened_counts = (fitted_scores < unfitted_scores).sum(axis=1)
    for index in np.flatnonzero(improved_counts < np.maximum(worsened_counts, 1)):
        set_nodes(*changed[index])
