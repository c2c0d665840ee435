"""The entries of user primitives in a model file: a trace, or samples that identify a function without one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..primitives.foreign import Foreign, create_validated_primitive
from ..primitives.frozen import get_traced_function
from ..primitives.trace_format import decode_trace, encode_number, encode_trace, is_encoded_number

MAX_ARITY = 255
_SAMPLE_TOLERANCE = 1e-9
"""Relative and absolute. It allows for another platform's mathematical library."""


def encode_primitive(primitive: Foreign) -> dict[str, Any]:
    if primitive.trace:
        return {"arguments": list(primitive.kinds), "trace": encode_trace(primitive.trace)}
    samples = primitive.compute_samples()
    is_deterministic = np.array_equal(samples, primitive.compute_samples(), equal_nan=True)
    encoded_samples = list(map(encode_number, samples.tolist())) if is_deterministic else None
    return {"arguments": list(primitive.kinds), "samples": encoded_samples}


def upgrade_entry(argument_kinds: Any) -> dict[str, Any]:
    """Convert a primitive's entry from file versions 1 to 3, which list only the argument kinds."""
    return {"arguments": argument_kinds, "samples": None}


def validate_entry(entry: Any) -> None:
    """Raise `ValueError` unless ``entry`` has valid arguments and either a trace or valid samples."""
    if not isinstance(entry, dict) or set(entry) not in ({"arguments", "trace"}, {"arguments", "samples"}):
        raise ValueError('it must have "arguments", and either "trace" or "samples"')
    kinds = entry["arguments"]
    samples = entry.get("samples")
    if not isinstance(kinds, list) or len(kinds) > MAX_ARITY or any(k not in ("float", "int", "bool") for k in kinds):
        raise ValueError(f"it must list at most {MAX_ARITY} arguments as float, int or bool")
    if samples is not None and not (isinstance(samples, list) and all(map(is_encoded_number, samples))):
        raise ValueError('"samples" must be null or a list of numbers')


def decode_traced_primitive(name: str, entry: Mapping[str, Any]) -> Foreign:
    kinds = tuple(entry["arguments"])
    trace = decode_trace(entry["trace"], len(kinds))
    return Foreign(name, len(kinds), get_traced_function(name, trace), kinds)


def bind_untraced_primitive(name: str, entry: Mapping[str, Any], function: Callable[..., Any]) -> Foreign:
    """Return ``function`` as a frozen primitive. Raise `ValueError` if it contradicts the stored samples."""
    primitive = create_validated_primitive(name, function, entry["arguments"]).freeze()
    if entry["samples"] is None:
        return primitive
    expected = np.array(list(map(float, entry["samples"])))
    actual = primitive.compute_samples()
    tolerance = _SAMPLE_TOLERANCE
    if expected.shape != actual.shape or not np.allclose(actual, expected, tolerance, tolerance, equal_nan=True):
        raise ValueError(
            f"The function for primitive {name!r} is not the one that the model was saved with: its values on the "
            "sample arguments differ. Use the original function, with the original values of the globals that it reads."
        )
    return primitive
