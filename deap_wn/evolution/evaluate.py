"""The callable that `register` installs as ``toolbox.evaluate``."""

import threading
from collections.abc import Callable
from typing import Any

from .evaluator import Evaluator
from .individuals import has_identical_items

_batch_lock = threading.RLock()


class Evaluate:
    """Returns the fitness values of one individual. Its pickle holds the evaluator only, without the run's state.

    A hand-written loop evaluates one new child at a time. The first call fits and evaluates all pending children in
    one batch, and later calls read the cached values.
    """

    __slots__ = ("evaluator", "_fit_siblings", "user_evaluate", "call_count", "_sibling_cache")

    def __init__(self, evaluator: Evaluator, fit_siblings: Callable[[Any], list[Any]] | None = None) -> None:
        self.evaluator = evaluator
        self._fit_siblings = fit_siblings
        self.user_evaluate: Callable[..., Any] | None = None
        self.call_count = 0
        self._sibling_cache: dict[int, tuple[Any, list[Any], tuple[float, ...]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluate, (self.evaluator,)

    def __call__(self, individual: Any, *arguments: Any, **options: Any) -> tuple[float, ...]:
        if arguments or options:
            # As in evaluate(best, points=test_points), which only the user's function accepts.
            if self.user_evaluate is None:
                raise TypeError("evaluate takes one individual; to score other data, use Front.errors or wn.predict.")
            return self.user_evaluate(individual, *arguments, **options)
        self.call_count += 1
        return self._evaluate_with_siblings(individual) or self.evaluator([individual])[0]

    def _evaluate_with_siblings(self, individual: Any) -> tuple[float, ...] | None:
        with _batch_lock:
            if self._fit_siblings and (children := self._fit_siblings(individual)):
                values = self.evaluator(children)
                # An entry holds its child, so that the id cannot be reused.
                self._sibling_cache = {id(child): (child, list(child), row) for child, row in zip(children, values)}
            _, nodes, fitness = self._sibling_cache.pop(id(individual), (None, (), None))
        return fitness if has_identical_items(nodes, individual) else None
