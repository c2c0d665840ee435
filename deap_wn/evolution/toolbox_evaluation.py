"""`ToolboxEvaluation`: the fitting and evaluation of offspring, under whichever ``evaluate`` the toolbox has now."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .data_check import check_script_data, check_toolbox_evaluate
from .evaluate import Evaluate
from .evaluator import Evaluator
from .offspring_queue import OffspringQueue
from .script_objective import ScriptObjective
from .settings import Settings
from .user_functions import Mapper, get_registered_function, map_objective


class ToolboxEvaluation:
    """A script may decorate or replace ``toolbox.evaluate`` after `register`, and its function then has precedence.

    Attributes
    ----------
    evaluate : Evaluate
        The callable that `register` installs.
    offspring_queue : OffspringQueue or None
        The queue of offspring that await fitting.
    user_map : callable
        The ``map`` that the script registered.
    probes : list
        The random individuals on which `register` examined the script's ``evaluate``.
    """

    def __init__(
        self, toolbox: Any, evaluator: Evaluator, queue: OffspringQueue | None, settings: Settings,
        user_map: Mapper, probes: Sequence[Any],
    ) -> None:  # fmt: skip
        self.toolbox = toolbox
        self.evaluator = evaluator
        self.offspring_queue = queue
        self.settings = settings
        self.user_map = user_map
        self.probes = probes
        self.evaluate = Evaluate(evaluator, self._fit_siblings)
        self._checked_evaluate: Callable[..., Any] | None = None

    @property
    def is_installed(self) -> bool:
        """Whether ``toolbox.evaluate`` is still the one from `register`, and not decorated or replaced."""
        return get_registered_function(self.toolbox.evaluate) is self.evaluate

    @property
    def _uses_targets(self) -> bool:
        return self.offspring_queue is not None or self.settings.selects_by_criterion(self.evaluator.objectives)

    def start_run(self, individual: Any) -> None:
        """Check the script's data, and clear the state of the previous run."""
        self.evaluator.configure_fitness(individual)
        self.check_evaluate(individual)
        if self._uses_targets:
            check_script_data(self.evaluator, self.probes, individual)
        if self.offspring_queue:
            self.offspring_queue.reset_state()
        if self.evaluator.script_objective:
            self.evaluator.script_objective.reset_state()

    def check_evaluate(self, individual: Any) -> None:
        """Raise if ``toolbox.evaluate`` was replaced by a function that may exclude some of the registered rows."""
        function = get_registered_function(self.toolbox.evaluate)
        if function is not self.evaluate and function is not self._checked_evaluate and self._uses_targets:
            check_toolbox_evaluate(function, self.evaluate, self.probes, individual)
            self._checked_evaluate = function

    def fit_offspring(self, individuals: Iterable[Any] | None = None) -> list[Any]:
        """Fit the pending offspring, or only those among ``individuals``, and return them."""
        if self.offspring_queue is None:
            return []
        script_objective = self.evaluator.script_objective
        if not self.is_installed:
            return self.offspring_queue.fit_pending_offspring(individuals, self._score_with_toolbox)
        if script_objective and not script_objective.is_compiled:
            return self.offspring_queue.fit_pending_offspring(
                individuals, partial(self._score_with_script, script_objective)
            )
        return self.offspring_queue.fit_pending_offspring(individuals, None)

    def update_fitness(self, individuals: list[Any]) -> None:
        """Score ``individuals`` with the partition seeds in their stamps."""
        evaluator = self.evaluator
        if not self.is_installed:
            for individual in individuals:
                individual.fitness.values = self.toolbox.evaluate(individual)
            evaluator.synchronize_wn_fitness(individuals)
            return
        unevaluated = [individual for individual in individuals if not evaluator.is_evaluated(individual)]
        evaluator.update_wn_and_age(list(filter(evaluator.is_evaluated, individuals)))
        for individual, values in zip(unevaluated, evaluator(unevaluated)):
            individual.fitness.values = values

    def _fit_siblings(self, individual: Any) -> list[Any]:
        is_pending = self.offspring_queue is not None and id(individual) in self.offspring_queue.pending_children
        return self.fit_offspring() if is_pending else []

    def _score_with_script(self, objective: ScriptObjective, individuals: Sequence[Any]) -> np.ndarray:
        self.evaluator.configure_fitness(individuals[0])
        values = map_objective(objective.function, individuals, objective.width, self.user_map)
        return values * np.array(self.evaluator.fitness_weights)[self.evaluator.error_columns]

    def _score_with_toolbox(self, individuals: Sequence[Any]) -> np.ndarray:
        self.evaluator.configure_fitness(individuals[0])
        weights = np.array(self.evaluator.fitness_weights)
        values = map_objective(self.toolbox.evaluate, individuals, len(weights), map)
        return (values * weights)[:, self.evaluator.error_columns]
