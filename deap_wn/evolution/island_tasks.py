"""One island's task: a short run of `eaFront` with serializable input and output, so that any process can run it."""

import io
import math
import operator
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import cloudpickle
from deap import base, creator, gp
from threadpoolctl import ThreadpoolController

from ..lazy_imports import is_lazy_import
from ..machine.encoding import create_ephemeral_node, get_codec
from .generators import use_seed
from .individuals import is_multigene
from .loop import eaFront
from .ranking import Incumbent
from .run import Run, get_run
from .weighted_sum_codec import Nodes

_lock = threading.RLock()

SerializedNode = str | tuple[str | type, Any]
"""A node's name; an ephemeral constant's name and value; or the type and value of a literal, which may be in no set."""
SerializedTree = tuple[SerializedNode, ...]


def _serialize_node(node: Any) -> SerializedNode:
    if node.arity or not isinstance(node, gp.Terminal) or node.conv_fct is str:
        return node.name
    name_or_type = node.name if isinstance(type(node), gp.MetaEphemeral) else node.ret
    return name_or_type, node.value


def serialize_tree(tree: Nodes) -> SerializedTree:
    if is_multigene(tree):
        raise TypeError("Islands take gp.PrimitiveTree individuals, and not lists of genes.")
    return tuple(map(_serialize_node, tree))


def deserialize_trees(pset: gp.PrimitiveSetTyped, trees: Iterable[SerializedTree]) -> list[gp.PrimitiveTree]:
    """Rebuild ``trees`` from the node objects of ``pset``, because operators compare nodes by identity."""
    nodes_by_name = {node.name: node for node in get_codec(pset).nodes}

    def create_constant(name_or_type: str | type, value: Any) -> gp.Terminal:
        if isinstance(name_or_type, str):
            return create_ephemeral_node(nodes_by_name[name_or_type], value)
        return gp.Terminal(value, False, name_or_type)

    return [
        gp.PrimitiveTree([nodes_by_name[node] if isinstance(node, str) else create_constant(*node) for node in tree])
        for tree in trees
    ]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Notebooks redefine creator's classes, and cloudpickle cannot rebuild a class whose name was rebound.
        if isinstance(value, creator.MetaCreator) and getattr(creator, value.__name__, None) is not value:
            return creator.MetaCreator, value.reduce_args
        if is_lazy_import(value):
            return operator.getitem, ((value.resolve(),), 0)
        return super().reducer_override(value)


class ToolboxFactory:
    """A picklable toolbox constructor. Each process calls it once, as filling the caches takes longer than a task."""

    def __init__(self, make_toolbox: Callable[[], base.Toolbox]) -> None:
        self.make_toolbox = make_toolbox

    @cached_property
    def toolbox(self) -> base.Toolbox:
        toolbox = self.make_toolbox()
        get_run(toolbox, "An island")
        if not hasattr(toolbox, "individual"):
            raise ValueError("An island creates individuals of the class of toolbox.individual; register it first.")
        return toolbox

    @cached_property
    def threadpool_controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def create_individuals(self, trees: Iterable[SerializedTree]) -> list[Any]:
        run: Run = get_run(self.toolbox)
        individual_type = type(run.evaluation.probes[0])
        return list(map(individual_type, deserialize_trees(run.evaluator.encoder.pset, trees)))

    @cached_property
    def _pickled(self) -> bytes:
        stream = io.BytesIO()
        _Pickler(stream).dump(self.make_toolbox)
        return stream.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_factory, (self._pickled,)


@lru_cache(maxsize=2)
def _load_factory(pickled: bytes) -> ToolboxFactory:
    factory = ToolboxFactory(lambda: cloudpickle.loads(pickled)())
    factory._pickled = pickled
    return factory


@dataclass(frozen=True)  # Not a NamedTuple, because Dask would traverse every node inside a tuple.
class IslandTask:
    """The initial state of one island for one epoch, and the limits that end the epoch.

    ``step_count`` and ``descent_probability`` initialise the run's `GuidanceState`.
    """

    toolbox_factory: ToolboxFactory
    trees: tuple[SerializedTree, ...]
    population_size: int
    step_count: int
    descent_probability: float
    seed: int
    generations: int = sys.maxsize
    max_steps: float = math.inf
    """The limit on the steps of this task, in addition to ``step_count``."""
    deadline: float = math.inf
    """A value of ``time.time``, which is comparable across the machines of a cluster."""


class IslandResult(NamedTuple):
    """The result of a `IslandTask`."""

    seed: int
    trees: tuple[SerializedTree, ...]
    """The archive, the lowest error first."""
    incumbent: Incumbent
    """Its individual is a `SerializedTree`."""
    step_count: int
    descent_probability: float
    was_interrupted: bool


def run_island_task(task: IslandTask) -> IslandResult:
    # Tasks on several threads run one at a time, because they share a toolbox and the process's BLAS thread limit.
    with _lock:
        return _evolve_island(task)


def _evolve_island(task: IslandTask) -> IslandResult:
    factory = task.toolbox_factory
    toolbox = factory.toolbox
    run: Run = get_run(toolbox)
    # One BLAS thread, so that the summation order is the same on every worker.
    with use_seed(task.seed, run.rng), factory.threadpool_controller.limit(limits=1):
        individuals = factory.create_individuals(task.trees)
        is_finished = task.generations == 0
        run.start_run(individuals, task.step_count, task.descent_probability)
        # A full generation would exceed a very small step limit.
        initial_size = math.ceil(min(task.population_size, 1 + task.max_steps))
        population = toolbox.select(individuals, task.population_size)[:initial_size]

        def check_limits(generation: int, _population: list[Any]) -> bool:
            nonlocal is_finished
            is_finished = (
                generation >= task.generations
                or run.guidance.step_count - task.step_count >= task.max_steps
                or time.time() >= task.deadline
            )
            return is_finished

        if not is_finished:
            eaFront(population, toolbox, sys.maxsize, callback=check_limits)
            toolbox.select(population, task.population_size)  # Update the archive with the last offspring.
        archive = run.archive
        assert archive.incumbent is not None
        weighted_errors = run.evaluator.get_weighted_values(archive.members)[:, run.evaluator.error_index]
        trees = tuple(serialize_tree(archive.members[index]) for index in (-weighted_errors).argsort(kind="stable"))
        incumbent = archive.incumbent._replace(individual=serialize_tree(archive.incumbent.individual))
        step_count = run.guidance.step_count - task.step_count
        return IslandResult(task.seed, trees, incumbent, step_count, run.guidance.descent_probability, not is_finished)
