"""Support for unversioned pickles, which refer to internal modules and attributes of the package.

Importing this module makes their removed and moved names importable again. ``tests/stored`` contains such pickles, so
a test fails if another name that they refer to moves. That name then needs an entry in `_MOVED_NAMES`.
"""

import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import functions
from .evolution.front_serialization import serialize_codec, serialize_scorer
from .evolution.gene_evaluator import GeneEvaluator
from .evolution.parent_selection import selCriterion
from .evolution.subtree_mutation import mutGrow
from .fitting.dataset import Dataset
from .fitting.losses import LOSSES
from .formulas.model import Model
from .formulas.parsing import parse
from .machine import sets
from .machine.encoding import Codec
from .machine.evaluation import predict
from .machine.tokens import Input
from .objectives.error import ErrorObjective
from .objectives.wn import SegmentSet
from .primitives.foreign import Foreign, create_validated_primitive
from .primitives.table import BUILT_INS
from .serialization import function_serialization
from .serialization.pickles import UPGRADES, Fields

_PENALTY_NAMES = ["size", "luck", "roughness", "overshoot", "poles"]
"""The penalties of an unversioned front's criterion. Its run had no pole guard, so they include poles."""


def _load_model(text: str, user_primitives: dict[str, Foreign]) -> Model:
    return Model.from_json(text, {name: operation.function for name, operation in user_primitives.items()})


def _load_user_primitive(name: str, function: bytes, kinds: tuple[str, ...]) -> Foreign:
    return create_validated_primitive(name, function_serialization.loads(function), kinds)


def _upgrade_front(state: Fields) -> Fields:
    models, costs = state["_members"]
    objectives = state["objectives"]
    fields = {"objectives": objectives, "models": models, "costs": costs}
    if "_measure" not in state:
        # An estimator's front has no training data for the criterion. `_upgrade_estimator` sets its pick.
        return fields | {"loss": state["metric"], "pick": 0}

    encoder = vars(state["_measure"])
    # The front stored the indices of only those objectives that it read from a fitness. It never read age, size or WN,
    # so these can fill the remaining indices in any order.
    indices = state["_from_fitness"]
    names_by_index = dict(zip(indices, objectives))
    unread_names = ["size", "age", "wn"] if "wn" in objectives else ["size", "age"]
    names = [names_by_index.get(index) or unread_names.pop() for index in range(max(indices) + 1)]
    if "wn" in unread_names:
        names.append("wn")
    weights = -np.ones(len(names))
    weights[indices] = -state["_signs"][: len(indices)]
    evaluator = {
        "measure": {
            "reads": "scaled trees" if encoder["scaled"] else "trees",
            "options": {},
            "set": serialize_codec(encoder["codec"]),
            "data": (encoder["X"], encoder["y"], None, None),
            "loss": encoder["metric"],
            "wn": serialize_scorer(encoder["wn"]),
            "penalties": _PENALTY_NAMES,
            "is blind": True,
        },
        "objectives": names,
        "has_all_objectives": False,
        "own": [index for index, name in names_by_index.items() if name != "error"],
        "script": None,
        "fitness": (False, tuple(weights.tolist()), weights),
    }
    return fields | {"evaluator": evaluator, "labels": state["_names"]}


def _upgrade_estimator(state: Fields) -> Fields:
    if "front_" in state:
        front = state["front_"]
        formulas = [model.tokens for model in front]
        # Only WNRegressor stored its default pick separately from the user's later choice.
        picks = state.get("_picked"), state["model_"].tokens
        indices = [formulas.index(tokens) for tokens in picks if tokens in formulas]
        front._set_fields(front._get_fields() | {"pick": indices[0] if indices else 0})
    return {name: value for name, value in state.items() if name not in ("_picked", "_parts")}


def _set_error_objective_state(objective: ErrorObjective, state: Fields) -> None:
    if "metric" in state:
        state = {"codec": state["codec"], "loss": LOSSES[state["metric"]], "data": Dataset(state["X"], state["y"])}
    vars(objective).update(state)


def _set_gene_evaluator_state(evaluator: GeneEvaluator, state: Fields) -> None:
    if "_target" not in state:
        return vars(evaluator).update(state)
    X = state["_X"]
    weights = state["_weights"]
    # The target was stored as z-scores, multiplied by the square roots of the sample weights.
    scores, mean, std, _ = state["_target"]
    y = mean + std * scores / np.sqrt(np.where(weights > 0, weights, 1.0))
    GeneEvaluator.__init__(
        evaluator, sets.primitive_set(X.shape[1]), X, y, state["objectives"],
        sample_weight=weights, allow_poles=state["allow_poles"],
    )  # fmt: skip
    evaluator._labels = state["_names"]
    encoder = evaluator._measure
    vars(encoder).update(pset=None, _codec=state["_codec"], criterion=replace(encoder.criterion, wn=state["_wn"]))


class _StoredColumn(NamedTuple):
    scores: np.ndarray
    mean: float
    std: float
    complexity: int


_MOVED_NAMES: dict[str, dict[str, Any]] = {
    "trees": {"functions": functions},
    "trees.encoding": {"Codec": Codec},
    "trees.evaluation": {"predict": predict},
    "trees.foreign": {"_revive": _load_user_primitive},
    "trees.functions": {name: value for name, value in vars(functions).items() if not name.startswith("_")},
    "trees.model": {"Model": Model, "_unpickle": _load_model},
    "trees.operation": {"_by_name": BUILT_INS.__getitem__},
    "trees.parsing": {"parse": parse},
    "trees.sets": {
        "_uniform": sets._uniform,
        "primitive_set": sets.primitive_set,
        "PrimitiveReport": sets.PrimitiveReport,
    },
    "trees.tokens": {"Input": Input},
    "objectives.measure": {"Measure": SimpleNamespace},
    "objectives.wn": {"Ruler": SegmentSet},
    "evolution.gene_evaluator": {"_Column": _StoredColumn},
    "evolution.parents": {"selCriterion": selCriterion},
    "evolution.subtrees": {"mutGrow": mutGrow},
}
"""For each module, the names that unversioned pickles import from it, and their current replacements."""

for _path, _names in _MOVED_NAMES.items():
    _module = f"deap_wn.{_path}"
    # Under lazy imports, a module that still exists may not be loaded yet, and a placeholder would hide it.
    with suppress(ModuleNotFoundError):
        import_module(_module)
    vars(sys.modules.setdefault(_module, ModuleType(_module))).update(_names)

UPGRADES.update(Front=_upgrade_front, SymbolicRegressor=_upgrade_estimator)
# These two classes are pickled by their attributes, without a version, because the pickles are for worker processes.
ErrorObjective.__setstate__ = _set_error_objective_state  # type: ignore[attr-defined]
GeneEvaluator.__setstate__ = _set_gene_evaluator_state  # type: ignore[attr-defined]
