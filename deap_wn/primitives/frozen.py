"""Immutable replacements for user functions: a trace where there is one, and otherwise a snapshot.

Equal replacements are one object, because a primitive set identifies a function by its ``id``.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..serialization import function_serialization
from ..serialization.snapshots import take_snapshot
from .steps import evaluate_value
from .trace_format import decode_trace, encode_trace
from .tracing import Trace

SerializedFunction = bytes | tuple[str, int, dict[str, Any]]
"""The result of `function_serialization.dumps`; or the name, the arity and the encoded trace."""


class TracedFunction:
    """Evaluates a trace on numbers or arrays. Where the traced function raised, the result is NaN."""

    untraceable_reason = ""

    def __init__(self, name: str, trace: Trace) -> None:
        self.__name__ = name
        self.trace = trace
        self.nin = trace.arity
        """The number of arguments, under the name that NumPy's ufuncs give it."""
        self.content_key: Hashable = trace.content_key

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != self.nin:
            raise TypeError(f"{self.__name__} takes {self.nin} arguments, but got {len(arguments)}.")
        columns = np.array(np.broadcast_arrays(*arguments), dtype=float)
        has_failed = evaluate_value(self.trace.failure, columns) != 0
        return np.where(has_failed, np.nan, evaluate_value(self.trace.value, columns))[()]

    def __repr__(self) -> str:
        return f"<trace of {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize_function, (self.serialize(),)

    def serialize(self) -> SerializedFunction:
        return self.__name__, self.nin, encode_trace(self.trace)


class CopiedFunction(partial):
    """Calls ``func``, a snapshot of the untraceable function ``original``."""

    trace = None
    original: Callable[..., Any]
    untraceable_reason: str
    content_key: Hashable

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_copied_function, (self.serialize(), self.untraceable_reason)

    def serialize(self) -> SerializedFunction:
        return function_serialization.dumps(self.func, self.original)


FrozenFunction = TracedFunction | CopiedFunction

_traced_functions: WeakValueDictionary[Hashable, TracedFunction] = WeakValueDictionary()
_copied_functions: WeakValueDictionary[Hashable, CopiedFunction] = WeakValueDictionary()


def get_traced_function(name: str, trace: Trace) -> TracedFunction:
    return _traced_functions.setdefault((name, trace.content_key), TracedFunction(name, trace))


def get_copied_function(original: Callable[..., Any], reason: str) -> CopiedFunction:
    snapshot = take_snapshot(original)
    function = CopiedFunction(snapshot.copy)
    function.original = original
    function.untraceable_reason = reason
    function.content_key = snapshot.digest
    return _copied_functions.setdefault(snapshot.digest, function)


def _load_copied_function(pickled: bytes, reason: str) -> CopiedFunction:
    return get_copied_function(function_serialization.loads(pickled), reason)


def deserialize_function(serialized: SerializedFunction) -> Callable[..., Any]:
    if isinstance(serialized, bytes):
        return function_serialization.loads(serialized)
    name, arity, document = serialized
    return get_traced_function(name, decode_trace(document, arity))
