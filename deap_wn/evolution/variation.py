"""The wrapper that `register` installs around a toolbox's ``mate`` and ``mutate``."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from deap import gp

from ..objectives.age import age
from .guidance import GuidanceState
from .individuals import copy_nodes, get_stamp, is_multigene, set_nodes
from .toolbox_evaluation import ToolboxEvaluation
from .user_functions import get_registered_function

Limit = tuple[Callable[[Any], Any], Any]
"""A key and its maximum value, as ``gp.staticLimit`` takes them."""

_HEIGHT_KEY = attrgetter("height")
_STATIC_LIMIT_CODE = gp.staticLimit(len, 0)(len).__code__


def _unwrap_static_limits(operator: Any) -> tuple[Any, list[Limit]]:
    """Return ``operator`` without its outer ``gp.staticLimit`` decorators, and their limits."""
    if isinstance(operator, partial):
        function, limits = _unwrap_static_limits(operator.func)
        return (partial(function, *operator.args, **operator.keywords) if limits else operator), limits
    if getattr(operator, "__code__", None) is not _STATIC_LIMIT_CODE:
        return operator, []
    closure = inspect.getclosurevars(operator).nonlocals
    function, limits = _unwrap_static_limits(closure["func"])
    key = _HEIGHT_KEY if repr(closure["key"]) == repr(_HEIGHT_KEY) else closure["key"]
    return function, [(key, closure["max_value"]), *limits]


class Variation:
    """Wraps the user's ``mate`` or ``mutate``: passes on the age, enforces the limits, and queues the children."""

    __slots__ = ("original", "operator", "limits", "is_active", "_evaluation", "_guidance", "_compute_height")

    def __init__(self, operator: Callable[..., Any], evaluation: ToolboxEvaluation, guidance: GuidanceState) -> None:
        self.original = self.operator = operator
        self._evaluation = evaluation
        self._guidance = guidance
        self._compute_height = evaluation.evaluator.encoder.codec.table.compute_height
        max_height = evaluation.settings.max_height
        self.limits: list[Limit] = [] if max_height is None else [(_HEIGHT_KEY, max_height)]
        if evaluation.offspring_queue:
            # Fitting adds nodes after the operator has run, so this wrapper has to enforce its limits.
            self.operator, limits = _unwrap_static_limits(operator)
            self.limits += limits
        # A wrapper that the user has since decorated cannot be removed, so it is deactivated instead.
        self.is_active = True

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.original

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not self.is_active:
            return self.original(*arguments, **options)
        evaluation = self._evaluation
        queue = evaluation.offspring_queue
        operands = (*arguments, *options.values()) if options else arguments
        if len(operands) == 1:
            parent = operands[0]
            max_age = age(parent)
            parent_nodes = [copy_nodes(parent)]
        else:
            parents = [operand for operand in operands if hasattr(operand, "fitness")] or operands[:1]
            parent, *_ = parents
            max_age = max(age(parent), age(parents[-1]))
            parent_nodes = list(map(copy_nodes, parents))
        parent_stamp = get_stamp(parent)
        evaluation.check_evaluate(parent)
        children = self.operator(*arguments, **options)
        for index, child in enumerate(children):
            child.age = max_age
            child.wn_stamp = parent_stamp
            child.__dict__.pop("wn_fitness", None)
            if not self.is_within_limits(child):
                set_nodes(child, parent_nodes[index % len(parent_nodes)])
            elif queue and child is not self._guidance.last_child:
                queue.add_child(child, parent_nodes[index % len(parent_nodes)], self.is_within_limits)
        if queue and not evaluation.is_installed:
            evaluation.fit_offspring()
        return children

    def is_within_limits(self, tree: Sequence[Any]) -> bool:
        for key, max_value in self.limits:
            if key is not _HEIGHT_KEY:
                if key(tree) > max_value:
                    return False
            elif isinstance(tree, gp.PrimitiveTree) or not is_multigene(tree):
                if len(tree) > max_value and self._compute_height(tree) > max_value:
                    return False
            elif max(map(self._compute_height, tree)) > max_value:
                return False
        return True


def wrap_variation(evaluation: ToolboxEvaluation, guidance: GuidanceState) -> list[Variation]:
    """Make `Variation` the outermost layer of ``mate`` and ``mutate``, and the only active one."""
    toolbox = evaluation.toolbox
    wrappers = []
    for name in ("mate", "mutate"):
        if hasattr(toolbox, name):
            operator = getattr(toolbox, name)
            if isinstance(wrapper := get_registered_function(operator), Variation):
                operator = wrapper.original
            if previous := vars(toolbox).get(f"_wn_{name}"):
                previous.is_active = False
            wrappers.append(Variation(operator, evaluation, guidance))
            setattr(toolbox, f"_wn_{name}", wrappers[-1])
            toolbox.register(name, wrappers[-1])
    return wrappers
