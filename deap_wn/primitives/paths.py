"""An execution path through a function that is being traced: its branch conditions and their outcomes."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple, NoReturn

import numpy as np

from .steps import COMPARISONS, Argument, Value, create_boundary_values, create_step, evaluate_value, is_step

_MAX_CONDITION_COUNT = 24


class Untraceable(BaseException):
    """The message is the reason why a function must run in Python. ``except Exception`` does not catch it."""


class _ThresholdTest(NamedTuple):
    """A condition as a ``predicate`` of one ``operand``, whose result changes only at +/- ``threshold``."""

    operand: Value
    predicate: Value
    threshold: float


def _to_threshold_test(condition: Value) -> _ThresholdTest:
    if not is_step(condition, *COMPARISONS) or not isinstance(condition.operands[1], float):
        return _ThresholdTest(condition, create_step("ne", Argument(0), 0.0), 0.0)
    operand, threshold = condition.operands[0], condition.operands[1]
    sign_operations = []
    while is_step(operand, "abs", "neg"):
        sign_operations.append(operand.operation)
        operand = operand.operands[0]
    left_side: Value = Argument(0)
    for operation in reversed(sign_operations):
        left_side = create_step(operation, left_side)
    return _ThresholdTest(operand, create_step(condition.operation, left_side, threshold), threshold)


class ExecutionPath:
    """The path on which the first conditions have the given ``outcomes``, and all later ones are False."""

    def __init__(self, outcomes: Sequence[bool]) -> None:
        self.outcomes = list(outcomes)
        self.conditions: list[Value] = []
        self.abort_reason = ""
        self.ends_in_user_condition = False
        """Whether the last condition is in the user's code, as opposed to a built-in's domain check."""
        self._tests: list[_ThresholdTest] = []

    def simplify_condition(self, condition: Value) -> Value:
        """Return 1.0 or 0.0 if earlier outcomes determine ``condition``, and otherwise ``condition`` itself.

        For example, ``abs(b) > 0.001`` implies that ``b == 0`` is false.
        """
        if isinstance(condition, float):
            return condition
        test = _to_threshold_test(condition)
        facts = [(fact, outcome) for fact, outcome in zip(self._tests, self.outcomes) if fact.operand == test.operand]
        samples = create_boundary_values(test.threshold, *(fact.threshold for fact, _ in facts))[None]
        for fact, outcome in facts:
            samples = samples[:, evaluate_value(fact.predicate, samples) == outcome]
        possible_outcomes = np.unique(evaluate_value(test.predicate, samples))
        return float(possible_outcomes[0]) if len(possible_outcomes) == 1 else condition

    def decide_branch(self, condition: Value, is_user_condition: bool = False) -> bool:
        """Return the outcome of ``condition`` on this path, and record it unless earlier outcomes determine it."""
        self.ends_in_user_condition = is_user_condition
        condition = self.simplify_condition(condition)
        if isinstance(condition, float):
            return bool(condition)
        if len(self.conditions) == _MAX_CONDITION_COUNT:
            abort_tracing(f"it loops on a value, or has more than {_MAX_CONDITION_COUNT} conditions on one path")
        self.conditions.append(condition)
        self._tests.append(_to_threshold_test(condition))
        self.outcomes += [False] * (len(self.conditions) - len(self.outcomes))
        return self.outcomes[len(self.conditions) - 1]


current_path: ContextVar[ExecutionPath] = ContextVar("current_path")


def abort_tracing(reason: str) -> NoReturn:
    """Raise `Untraceable`. The path also stores ``reason``, since a bare ``except`` would discard the exception."""
    path = current_path.get()
    path.abort_reason = path.abort_reason or reason
    raise Untraceable(reason)
