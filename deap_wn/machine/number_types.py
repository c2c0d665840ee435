"""Rejects a primitive set whose trees would give different values under ``gp.compile`` than in float64.

Python's functions treat an integer or a boolean as the equal float. NumPy's may not: ``np.reciprocal(2)`` is 0,
``np.add(True, True)`` is True, and ``np.sin(True)`` has three correct digits. The types that can reach each primitive
are therefore propagated through the set, and the primitive is tested on sample values of those types.
"""

import itertools
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from deap import gp

_SAMPLES = (2, -1, 0, 100)
_MAX_CALL_COUNT = 600
"""Per primitive and iteration. Only a primitive with many arguments has more combinations of samples."""
_ADVICE = (
    "Trees are evaluated in float64, so their values would differ from gp.compile's. Make the constants floats, as "
    "in float(random.randint(-1, 1)), and take comparisons from deap_wn.functions, whose results are floats."
)


class _TypePair(NamedTuple):
    """A type that is declared in the primitive set, and the actual Python type of a value that has it."""

    declared: type
    actual: type


def _try_call(function: Any, arguments: Sequence[Any]) -> Any:
    """Return the result of the call, or the exception that it raised."""
    try:
        result = function(*arguments)
    except Exception as error:
        return error
    return result[()] if isinstance(result, np.ndarray) else result


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def _as_float(value: Any) -> float:
    # NumPy's floats do not raise where Python's do, and that difference must not be attributed to an integer.
    return np.float64(value) if isinstance(value, np.generic) else float(value)


def _is_mismatch(result: Any, float_result: Any) -> bool:
    if not is_number(float_result) or not np.isfinite(float(float_result)):
        return False
    if not is_number(result) or isinstance(result, np.float16 | np.float32):
        return True
    return not abs(result - float(float_result)) <= 1e-12 * abs(float(float_result))


def _generate_arguments(primitive: gp.Primitive, pairs: Iterable[_TypePair]) -> Iterator[list[Any]]:
    """Yield sample arguments for each combination of the types that can reach ``primitive``."""
    choices = [
        dict.fromkeys(pair.actual for pair in pairs if issubclass(pair.declared, declared))
        for declared in primitive.args
    ]
    for kinds in itertools.product(*choices):
        for start in range(len(_SAMPLES)):
            values = itertools.islice(itertools.cycle(_SAMPLES), start, None)
            yield [kind(abs(v) if issubclass(kind, np.unsignedinteger) else v) for kind, v in zip(kinds, values)]


def _check_primitive(
    primitive: gp.Primitive, function: Any, pairs: Iterable[_TypePair], converts_arguments: bool
) -> Iterator[_TypePair]:
    """Raise TypeError if ``function`` gives different values on floats, and yield the types of its results.

    With ``converts_arguments``, the evaluator passes an int or a bool wherever ``primitive`` declares one.
    """
    for arguments in itertools.islice(_generate_arguments(primitive, pairs), _MAX_CALL_COUNT):
        result = _try_call(function, arguments)
        floats = [
            argument if converts_arguments and declared in (int, bool) else _as_float(argument)
            for argument, declared in zip(arguments, primitive.args)
        ]
        has_other_types = list(map(type, floats)) != list(map(type, arguments))
        if has_other_types and _is_mismatch(result, _try_call(function, floats)):
            call = f"{primitive.name}({', '.join(map(repr, arguments))})"
            raise TypeError(
                f"Primitive {primitive.name!r} treats integers or booleans differently from floats, and can receive "
                f"them in this set: {call} gives {result!r}, not {float(_try_call(function, floats))!r}. {_ADVICE}"
            )
        if is_number(result):
            yield _TypePair(primitive.ret, type(result))


class NumberTypeChecker:
    """Tracks and checks the number types that can occur in a set's trees. ``user_names`` names its user primitives."""

    def __init__(self, pset: gp.PrimitiveSetTyped, user_names: Iterable[str]) -> None:
        self._user_names = set(user_names)
        self._primitives = [(n, pset.context[n.name]) for n in pset.mapping.values() if isinstance(n, gp.Primitive)]
        self._checked_pairs: dict[_TypePair, None] = {}

    def has_checked(self, kinds: Iterable[type]) -> bool:
        """Return whether constants of these Python types need no further check in an untyped set. A fast path."""
        return all(kind is float or (object, kind) in self._checked_pairs for kind in kinds)

    def check_leaf_types(self, pairs: Iterable[tuple[type, type]]) -> None:
        """Check the set with leaves of these (declared, actual) types, in addition to those already checked."""
        new_pairs = [_TypePair(*pair) for pair in dict.fromkeys(pairs) if pair not in self._checked_pairs]
        # Update a copy, so that a rejected set is rejected again on the next call.
        known_pairs = dict(self._checked_pairs)
        while new_pairs:
            known_pairs |= dict.fromkeys(new_pairs)
            result_pairs: list[_TypePair] = []
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                for node, function in self._primitives:
                    result_pairs += _check_primitive(node, function, known_pairs, node.name in self._user_names)
            new_pairs = [pair for pair in result_pairs if pair not in known_pairs]
        self._checked_pairs = known_pairs
