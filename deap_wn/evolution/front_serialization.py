"""Serialization of the evaluator and loss of a `Front`. Changing a stored key requires a new pickle version."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..fitting.dataset import Dataset
from ..fitting.function_loss import FunctionLoss
from ..fitting.losses import LOSSES, Loss, resolve_loss
from ..formulas.model import Model
from ..machine.encoding import Codec
from ..machine.programs import Programs
from ..machine.tokens import Input, Tokens, build_weighted_sum
from ..objectives import penalties
from ..objectives.constraints import Bound, Constraint, Monotonic
from ..objectives.criterion import Criterion
from ..objectives.wn import SegmentSet
from ..objectives.wn_objective import WNScorer
from ..primitives.foreign import Foreign, create_validated_primitive
from ..primitives.frozen import deserialize_function
from ..primitives.operation import Operation
from ..primitives.table import BUILT_INS
from ..serialization import function_serialization
from ..serialization.pickles import Fields
from .evaluator import Evaluator
from .gene_encoder import GeneEncoder
from .individual_encoder import IndividualEncoder
from .script_objective import MATCH_TOLERANCE, AffineLoss

_SEGMENT_SET_ATTRIBUTES = ("points", "partition", "aggregate", "starts", "ends", "units", "blurs")
_CONSTRAINT_CLASSES: dict[str, Any] = {"monotonic": Monotonic, "bound": Bound}


def _serialize_object(value: Any, built_ins: dict[str, Any]) -> str | bytes:
    """Return the key of ``value`` in ``built_ins``, or else a pickle of ``value``, which may be a lambda."""
    return next(
        (name for name, built_in in built_ins.items() if built_in is value), None
    ) or function_serialization.dumps(value)


def _deserialize_object(serialized: str | bytes, built_ins: dict[str, Any]) -> Any:
    return built_ins[serialized] if isinstance(serialized, str) else function_serialization.loads(serialized)


def serialize_loss(loss: Loss) -> str | bytes:
    return _serialize_object(loss.function if type(loss) is FunctionLoss else loss, LOSSES)


def deserialize_loss(serialized: str | bytes) -> Loss:
    return resolve_loss(_deserialize_object(serialized, LOSSES))


def _serialize_constraint(constraint: Constraint) -> tuple[str, Fields] | bytes:
    name = next((name for name, cls in _CONSTRAINT_CLASSES.items() if type(constraint) is cls), None)
    return (name, vars(constraint)) if name else function_serialization.dumps(constraint)


def _deserialize_constraint(serialized: tuple[str, Fields] | bytes) -> Constraint:
    return (
        function_serialization.loads(serialized)
        if isinstance(serialized, bytes)
        else _CONSTRAINT_CLASSES[serialized[0]](**serialized[1])
    )


def serialize_codec(codec: Codec) -> Fields:
    def serialize_operation(operation: Operation) -> Any:
        return (operation.serialize_function(), operation.kinds) if isinstance(operation, Foreign) else operation.name

    return {
        "inputs": codec.names,
        "primitives": {name: serialize_operation(operation) for name, operation in codec.operations.items()},
        "constants": {name: leaf for name, leaf in codec.leaves.items() if isinstance(leaf, float)},
    }


def _deserialize_codec(fields: Fields) -> Codec:
    operations = {
        name: BUILT_INS[entry]
        if isinstance(entry, str)
        else create_validated_primitive(name, deserialize_function(entry[0]), entry[1])
        for name, entry in fields["primitives"].items()
    }
    leaves = {name: Input(column) for column, name in enumerate(fields["inputs"])} | fields["constants"]
    codec = Codec.__new__(Codec)
    codec.__setstate__({"names": fields["inputs"], "operations": operations, "leaves": leaves, "nodes": []})
    return codec


def serialize_scorer(scorer: WNScorer | None) -> Fields | None:
    if scorer is None:
        return None
    return {name: getattr(scorer.segment_set, name) for name in _SEGMENT_SET_ATTRIBUTES} | {
        "per_individual": scorer.per_individual
    }


def _deserialize_scorer(fields: Fields) -> WNScorer:
    segments = SegmentSet.__new__(SegmentSet)
    vars(segments).update({name: fields[name] for name in _SEGMENT_SET_ATTRIBUTES})
    return WNScorer(segments, fields["per_individual"])


class _LinearScalingEncoder(IndividualEncoder):
    """Applies linear scaling to each tree, for an unversioned front whose run did not write it into the trees."""

    def to_programs(self, individuals: Sequence[Any]) -> Programs:
        return Programs.from_tokens(list(map(self.to_tokens, individuals)))

    def to_tokens(self, individual: Any) -> Tokens:
        tokens = super().to_tokens(individual)
        data = self.criterion.data
        values = Programs.from_tokens([tokens]).predict(data.X)[0]
        if not np.isfinite(values).all():
            return tokens
        slope = np.linalg.lstsq((values - values.mean())[:, None], data.y - data.mean)[0][0] * (np.ptp(values) > 0)
        intercept = data.mean - slope * values.mean()
        is_scaled = np.abs(intercept + (slope - 1) * values).max() <= MATCH_TOLERANCE * data.std
        return tokens if is_scaled else build_weighted_sum(intercept, [slope], [tokens])


_ENCODER_CLASSES: dict[str, type[IndividualEncoder]] = {
    "trees": IndividualEncoder,
    "genes": GeneEncoder,
    "scaled trees": _LinearScalingEncoder,
}


def _serialize_encoder(encoder: IndividualEncoder) -> Fields:
    criterion = encoder.criterion
    data = criterion.data
    return {
        "reads": next(name for name, cls in _ENCODER_CLASSES.items() if type(encoder) is cls),
        "options": {"guard": encoder.guard} if isinstance(encoder, GeneEncoder) else {},
        "set": serialize_codec(encoder.codec),
        "data": (data.X, data.y, data.weights, data.domain, data.sigma),
        "loss": serialize_loss(criterion.loss),
        "wn": serialize_scorer(criterion.wn),
        "penalties": [_serialize_object(penalty, vars(penalties)) for penalty in criterion.penalties],
        "is blind": criterion.is_unguided,
        "constraints": list(map(_serialize_constraint, criterion.constraints)),
    }


def _deserialize_encoder(fields: Fields) -> IndividualEncoder:
    penalty_functions = tuple(_deserialize_object(penalty, vars(penalties)) for penalty in fields["penalties"])
    scorer = fields["wn"] and _deserialize_scorer(fields["wn"])
    data = Dataset(*fields["data"])
    constraints = tuple(map(_deserialize_constraint, fields.get("constraints", ())))
    criterion = Criterion(
        data, deserialize_loss(fields["loss"]), scorer, penalty_functions, fields["is blind"], constraints
    )
    encoder = object.__new__(_ENCODER_CLASSES[fields["reads"]])
    vars(encoder).update(fields["options"], pset=None, criterion=criterion, _codec=_deserialize_codec(fields["set"]))
    return encoder


class _ObjectivePlaceholder:
    """Replaces a user's objective, which is not stored. An evaluated individual already has its value."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, _individual: Any) -> float:
        raise ValueError(
            f"An unpickled front cannot compute the objective {self.__name__!r}; "
            "call toolbox.evaluate on each individual first."
        )


@dataclass
class _EvaluatePlaceholder:
    """Replaces a `ScriptObjective`, which is not stored, by reading each individual's fitness."""

    width: int
    standard: AffineLoss | None
    is_compiled = False

    def __call__(self, individuals: Sequence[Any], *_arguments: Any) -> np.ndarray:
        return np.array([individual.fitness.values for individual in individuals])


class _PartialEvaluator(Evaluator):
    """For an unversioned front, which lacks the trailing objectives of its run if it does not read them."""

    def configure_fitness(self, individual: Any) -> None:
        missing_count = len(individual.fitness.weights) - len(self.names)
        if missing_count > 0:
            unread_names = [name for name in ("age", "size") if name not in self.names]
            Evaluator.__init__(self, self.encoder, [*self.objectives, *unread_names[:missing_count]], None)
        super().configure_fitness(individual)


def serialize_evaluator(evaluator: Evaluator) -> Fields:
    user_error = evaluator.script_objective
    metric = user_error and user_error.standard
    return {
        "measure": _serialize_encoder(evaluator.encoder),
        "objectives": evaluator.names,
        "has_all_objectives": not isinstance(evaluator, _PartialEvaluator),
        "own": list(evaluator.user_objectives),
        "script": user_error and (user_error.width, metric and (metric.loss.name, metric.slope, metric.offset)),
        "fitness": (evaluator.uses_separate_fitness, tuple(evaluator.fitness_weights), evaluator.weights),
    }


def deserialize_evaluator(fields: Fields) -> Evaluator:
    """Return an evaluator for already evaluated individuals. The user's objectives and ``evaluate`` are not stored."""
    objectives = [
        _ObjectivePlaceholder(name) if i in fields["own"] else name for i, name in enumerate(fields["objectives"])
    ]
    user_error: Any = None
    if fields["script"]:
        value_count, metric = fields["script"]
        user_error = _EvaluatePlaceholder(value_count, metric and AffineLoss(LOSSES[metric[0]], *metric[1:]))
    cls = Evaluator if fields["has_all_objectives"] else _PartialEvaluator
    evaluator = cls(_deserialize_encoder(fields["measure"]), objectives, user_error)
    evaluator.uses_separate_fitness, evaluator.fitness_weights, evaluator.weights = fields["fitness"]
    return evaluator


def deserialize_front_model(encoder: IndividualEncoder, text: str, labels: Sequence[str] | None) -> Model:
    """Load a model from JSON ``text`` as ``encoder`` would create it, in the user's set if that has its operations."""
    tokens = Model.from_json(text, encoder.pset).tokens
    codec = encoder.codec
    data = encoder.criterion.data
    used_operations = {token for token in tokens if isinstance(token, Operation) and not isinstance(token, Foreign)}
    pset = encoder.pset if used_operations <= set(codec.operations.values()) else None
    return Model.from_tokens(tokens, labels or codec.names, data.ranges, pset, data.X, target_std=data.std)
