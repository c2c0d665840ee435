"""The probabilities that a step of `mutGuided` is a power-product search or a subtree insertion."""

import math

SINGLE_PRODUCT_STEP_COUNT = 20
"""The first steps of a run fit single power products, so that ``c*x**p`` is always tried."""
WARM_UP_STEP_COUNT = 200
"""Before this many steps a search would beat any model, so its success would say nothing about the data."""
MIN_SEARCH_PROBABILITY = 0.002
"""One search costs about 70 steps, so at this probability searches take 12% of the time."""
MAX_SEARCH_PROBABILITY = 0.06
"""At this probability searches take 80% of the time."""
MIN_SUCCESSFUL_GAIN = 0.3
"""A search is successful if it lowers the best log loss by at least this much."""
PROBABILITY_DECAY = 0.7
"""Each unsuccessful search multiplies the adaptive probability by this."""
NOISY_LOG_LOSS = 2 * math.log(0.04)
"""Models of real-world data seldom reach a lower log loss."""
CLEAN_LOG_LOSS = 2 * math.log(0.015)
"""Data on which a model reaches this log loss is likely to follow a compact formula."""
INSERTION_PROBABILITY = 0.5
UNIVARIATE_INSERTION_PROBABILITY = 0.1
"""With one input there are few insertion points and subtrees to screen, so an insertion gains less."""


def compute_search_probability(step_count: int, adaptive_probability: float, best_log_loss: float) -> float:
    """Return the probability of a power-product search, which is higher on clean data and after a success."""
    cleanness = min(max((NOISY_LOG_LOSS - best_log_loss) / (NOISY_LOG_LOSS - CLEAN_LOG_LOSS), 0.0), 1.0)
    if step_count >= WARM_UP_STEP_COUNT or cleanness == 1:
        return max(
            adaptive_probability,
            MIN_SEARCH_PROBABILITY * (MAX_SEARCH_PROBABILITY / MIN_SEARCH_PROBABILITY) ** cleanness,
        )
    return 0.0


def update_adaptive_probability(adaptive_probability: float, gain: float) -> float:
    """Return the adaptive probability after a search that lowered the best log loss by ``gain``."""
    if gain >= MIN_SUCCESSFUL_GAIN:
        return min(MAX_SEARCH_PROBABILITY, MAX_SEARCH_PROBABILITY * gain / (3 * MIN_SUCCESSFUL_GAIN))
    return adaptive_probability * PROBABILITY_DECAY
