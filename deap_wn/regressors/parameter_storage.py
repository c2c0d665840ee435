"""Serialization of an estimator's callable parameters, which `pickle` alone would store only by name."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..primitives.frozen import SerializedFunction, TracedFunction, deserialize_function
from ..search.primitive_set import resolve_operations
from ..serialization import function_serialization
from ..serialization.pickles import Fields, VersionedPickleMixin

_FIELD = "_callable_parameters"
"""By parameter name: the type of its collection, or None for a single callable, and one entry for each item."""
_COLLECTION_TYPES = (list, tuple, set, frozenset)


def _is_function(value: Any) -> bool:
    """A `Model` is excluded: it is callable, but has a separate pickle format."""
    return callable(value) and not isinstance(value, VersionedPickleMixin)


def _serialize_trace(function: Any) -> SerializedFunction | None:
    # An invalid function is an error of `fit`, and does not prevent pickling.
    with suppress(Exception):
        [operation] = resolve_operations([function])
        if isinstance(operation.function, TracedFunction):
            return operation.function.serialize()
    return None


def _serialize_item(parameter: str, item: Any) -> Fields:
    if not _is_function(item):
        return {"value": item}
    trace = _serialize_trace(item) if parameter == "functions" else None
    try:
        pickled = None if trace and isinstance(item, TracedFunction) else function_serialization.dumps(item)
    except function_serialization.PICKLING_ERRORS:
        if trace is None:
            raise
        pickled = None
    return {"pickle": pickled, "trace": trace}


def _deserialize_item(parameter: str, entry: Fields) -> Any:
    if "value" in entry:
        return entry["value"]
    try:
        return deserialize_function(entry["pickle"] or entry["trace"])
    except (function_serialization.UndefinedFunctionError, ImportError) as error:
        if entry["trace"]:
            return deserialize_function(entry["trace"])
        if parameter != "callback":
            raise
        # No result depends on the callback, so the fitted models still load.
        warnings.warn(f"The estimator opens without its callback. {error}", stacklevel=2)
        return None


def serialize_parameters(fields: Fields, parameters: Iterable[str]) -> Fields:
    """Return ``fields``, with each of the ``parameters`` that is or contains a function serialized."""
    serialized = {}
    for parameter in parameters:
        value = fields.get(parameter)
        collection_type = type(value) if type(value) in _COLLECTION_TYPES else None
        items = list(fields[parameter]) if collection_type else [value]
        if any(map(_is_function, items)):
            serialized[parameter] = collection_type, [_serialize_item(parameter, item) for item in items]
    return {name: value for name, value in fields.items() if name not in serialized} | {_FIELD: serialized}


def _migrate_version_1(fields: Fields) -> Fields:
    """Version 1 stored a callable ``loss`` or ``callback`` as bytes, and left ``functions`` to `pickle`."""
    parameters = [name for name in ("loss", "callback") if isinstance(fields.get(name), bytes)]
    return {name: (None, [{"pickle": fields[name], "trace": None}]) for name in parameters}


def deserialize_parameters(fields: Fields) -> Fields:
    """Invert `serialize_parameters`."""
    fields = dict(fields)
    serialized = fields.pop(_FIELD) if _FIELD in fields else _migrate_version_1(fields)
    for parameter, (collection_type, entries) in serialized.items():
        items = [_deserialize_item(parameter, entry) for entry in entries]
        fields[parameter] = collection_type(items) if collection_type else items[0]
    return fields
