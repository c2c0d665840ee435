"""Whether a toolbox uses `mutGuided`, and the state that `mutGuided` keeps between its calls."""

from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from ..serialization.snapshots import walk_code


def has_guided_mutation(toolbox: Any) -> bool:
    """Return whether `mutGuided` is registered, under any name, or a registered function calls it by name."""
    operators = [operator for name, operator in vars(toolbox).items() if not name.startswith("_wn_")]
    return any(map(_refers_to_guided_mutation, operators))


def _refers_to_guided_mutation(operator: Any) -> bool:
    if isinstance(operator, partial):
        return _refers_to_guided_mutation(operator.func)
    if hasattr(operator, "__wrapped__"):
        return _refers_to_guided_mutation(operator.__wrapped__)
    if not isinstance(operator, FunctionType):
        return False
    return any("mutGuided" in (code.co_name, *code.co_names) for code in walk_code(operator.__code__))


@dataclass
class GuidanceState:
    step_count: int = 0
    """The cost of all the calls in this run, in ordinary steps."""
    last_step_cost: int = 0
    descent_probability: float = 0.0
    """The probability of a power-product search, which adapts to the success of the previous ones."""
    mutator: Any = None
    """The caches for the options of the last call."""
    last_child: Any = None
    """The last result of `mutGuided`, which is already fitted and must not be queued for fitting."""
