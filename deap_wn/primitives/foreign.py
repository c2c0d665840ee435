"""User-defined primitives. They are traced into built-ins if possible, and otherwise called in Python."""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from ..serialization import function_serialization
from .frozen import FrozenFunction, SerializedFunction, TracedFunction, get_copied_function, get_traced_function
from .operation import Operation
from .paths import Untraceable
from .sandbox import Sandbox
from .symbols import COLUMN, PYTHON
from .tracing import EVALUATION_ERRORS, Trace, trace_function

_PROBE_VALUES = (0.0, 1.0, -1.0, 0.37, -2.5, 1e-9, 3.0, -800.0, 1e-14, 40.0, 0.37)
"""Model files store the values of a function on these, so a change requires a new format version."""


@dataclass
class _TraceResult:
    """The result of tracing a function. It is valid while the values that the function read are unchanged."""

    function: Any = None
    sandbox: Sandbox | None = None
    trace: Trace | None = None
    reason: str = ""
    """Why ``trace`` is None."""


@lru_cache(maxsize=256)
def _get_cache_entry(_function_id: int, _kinds: tuple[str, ...]) -> _TraceResult:
    """Return the entry that all sets and models share. It references the function, so that its ``id`` is not reused."""
    return _TraceResult()


@dataclass(frozen=True, eq=False, repr=False)
class Foreign(Operation):
    """A user function. Its semantics are those of a call on Python floats, one row at a time."""

    kinds: tuple[str, ...]
    """``"bool"``, ``"int"`` or ``"float"`` for each argument, as a typed set declares them."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Scripts and notebooks define primitives as lambdas, which the pickle module cannot serialize.
        return _revive, (self.name, function_serialization.dumps(self.function), self.kinds)

    def __deepcopy__(self, _memo: dict) -> Foreign:
        return self

    def is_equivalent(self, other: Foreign) -> bool:
        """Return whether ``other`` is the same primitive, even if it comes from a file, a pickle or another set."""
        if (self.name, self.kinds) != (other.name, other.kinds):
            return False
        return self._freeze_function().content_key == other._freeze_function().content_key

    def freeze(self) -> Foreign:
        """Return this primitive bound to the current external values that it reads, unaffected by later changes."""
        function = self._freeze_function()
        if function is self.function:
            return self
        key = self.name, function, self.kinds
        return _frozen_primitives.get(key) or _frozen_primitives.setdefault(key, create_validated_primitive(*key))

    def _freeze_function(self) -> FrozenFunction:
        if isinstance(self.function, FrozenFunction):
            return self.function
        if trace := self.trace:
            return get_traced_function(self.name, trace)
        return get_copied_function(self.function, self.untraceable_reason)

    def serialize_function(self) -> SerializedFunction:
        """Return the frozen function as serializable data, which contains bytecode only if there is no `trace`."""
        return self._freeze_function().serialize()

    @property
    def trace(self) -> Trace | None:
        """The function in terms of built-ins, with the current values of its globals; None if it must run in Python."""
        return self.function.trace if isinstance(self.function, FrozenFunction) else self._get_trace_result().trace

    @property
    def untraceable_reason(self) -> str:
        """Why there is no `trace`."""
        if isinstance(self.function, FrozenFunction):
            return self.function.untraceable_reason
        return self._get_trace_result().reason

    @property
    def canonical(self) -> Operation:
        trace = self.trace
        return (trace and trace.built_in) or self

    def _get_trace_result(self) -> _TraceResult:
        result = _get_cache_entry(id(self.function), self.kinds)
        if result.sandbox is None or not result.sandbox.is_current():
            sandbox = Sandbox()
            result.trace, result.reason = self._try_tracing(sandbox)
            result.function = self.function
            result.sandbox = sandbox
        return result

    def _try_tracing(self, sandbox: Sandbox) -> tuple[Trace | None, str]:
        levels = [COLUMN] if self.convention == "columns" else [PYTHON]
        if self.convention == "either" and self._returns_numpy_type:
            levels = [COLUMN, PYTHON]
        for level in levels:
            try:
                return trace_function(self.function, self.kinds, level, sandbox, self), ""
            except Untraceable as error:
                reason = str(error)
        return None, reason

    @cached_property
    def convention(self) -> Literal["rows", "columns", "either"]:
        """The calling convention. It is "either" if calls on columns and on single rows give the same values."""
        if isinstance(self.function, np.ufunc) and self.function.nin != self.arity:
            raise TypeError(f"Primitive {self.name!r} takes {self.function.nin} arguments, not {self.arity}.")
        if self.arity == 0:
            return "rows"
        if isinstance(self.function, TracedFunction):
            return "columns"
        arguments = self._create_probe_arguments()
        column_values, may_raise = self._try_call_on_columns(arguments)
        try:
            row_values, validity = self._call_on_rows(arguments)
        except TypeError, AttributeError, IndexError:
            if column_values is None:
                raise
            self._check_elementwise(arguments, column_values)
            return "columns"
        if column_values is None:
            return "rows"
        if np.isnan(validity).all():
            self._check_elementwise(arguments, column_values)
            return "columns"
        # Where NumPy flags a division by zero or an overflow, `__call__` falls back to rows.
        is_comparable = ~np.isnan(validity) & (np.isfinite(column_values) | (not may_raise))
        is_close = np.allclose(
            column_values[is_comparable], row_values[is_comparable], rtol=1e-12, atol=0, equal_nan=True
        )
        return "either" if is_close else "rows"

    def _create_probe_arguments(self) -> np.ndarray:
        """Return an array of shape (arity, rows), with every pair of `_PROBE_VALUES` in the first two arguments."""
        probes = np.array(list(itertools.product(_PROBE_VALUES, repeat=2))).T
        arguments = np.empty((self.arity, probes.shape[1]))
        for index, kind in enumerate(self.kinds):
            column = np.roll(probes[index % 2], 3 * (index // 2))
            arguments[index] = column.round() if kind == "int" else column
        return arguments

    def compute_samples(self) -> np.ndarray:
        """Return the values on fixed arguments, with NaN where the function fails."""
        with warnings.catch_warnings(action="ignore"):
            return self(self._create_probe_arguments())[0]

    def _check_elementwise(self, arguments: np.ndarray, column_values: np.ndarray) -> None:
        subset_values = self._call_on_columns(arguments[:, 13:29])[0]
        if not np.allclose(subset_values, column_values[13:29], rtol=1e-12, atol=0, equal_nan=True):
            raise TypeError(f"Primitive {self.name!r} mixes rows; its value on a row must depend only on that row.")

    @cached_property
    def _returns_numpy_type(self) -> bool:
        """If True, an exception on Python floats, as from an unused branch of ``np.where``, does not fail the row."""
        try:
            with np.errstate(all="ignore"):
                columns = self._to_python_lists(np.full((self.arity, 1), 0.37))
                sample = self.function(*(column[0] for column in columns))
        except EVALUATION_ERRORS:
            return False
        return isinstance(sample, np.ndarray | np.generic)

    def __call__(self, arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the values for ``arguments`` of shape (arity, rows), and per row NaN if the call raised, else 1."""
        if self.convention == "columns":
            return self._call_on_columns(arguments)[0], 1.0
        if self.convention == "rows":
            return self._call_on_rows(arguments)
        column_values, may_raise = self._try_call_on_columns(arguments)
        if column_values is not None and not may_raise:
            return column_values, 1.0
        values, validity = self._call_on_rows(arguments)
        if column_values is not None and self._returns_numpy_type:
            return np.where(np.isnan(validity), column_values, values), 1.0
        return values, validity

    def _call_on_columns(self, arguments: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the values, and whether an operation occurred that may raise on Python floats."""
        flags: list[str] = []
        with np.errstate(all="call", under="ignore", call=lambda flag, _code: flags.append(flag)):
            # astype copies, which is necessary because functions of arrays often modify their arguments in place.
            values = np.asarray(self.function(*(column.astype(kind) for column, kind in zip(arguments, self.kinds))))
        if values.shape != arguments.shape[1:]:
            raise ValueError(f"Primitive {self.name!r} returned shape {values.shape} for {len(arguments.T)} rows.")
        if values.dtype.kind == "c":
            return np.where(values.imag == 0, values.real, np.nan), True
        return values.astype(float, copy=False), bool(flags) or not np.isfinite(values).all()

    def _try_call_on_columns(self, arguments: np.ndarray) -> tuple[np.ndarray | None, bool]:
        try:
            return self._call_on_columns(arguments)
        except Exception:  # Scalar code fails on arrays in many ways; a real bug fails on rows too.
            return None, True

    def _to_python_lists(self, arguments: np.ndarray) -> list[list[Any]]:
        lists = []
        for column, kind in zip(arguments, self.kinds):
            values = (column != 0 if kind == "bool" else column).tolist()
            if kind == "int":
                values = [int(value) if value.is_integer() else value for value in values]
            lists.append(values)
        return lists

    @np.errstate(all="ignore")
    def _call_on_rows(self, arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        lists = self._to_python_lists(arguments)
        row_count = arguments.shape[1]
        calls = map(self.function, *lists) if lists else itertools.starmap(self.function, [()] * row_count)
        results: list[Any] = []
        failed_rows = []
        while len(results) < row_count:
            try:
                results.extend(calls)
            except EVALUATION_ERRORS:
                failed_rows.append(len(results))
                results.append(math.nan)
        values = np.array(results)
        if values.shape != (row_count,) or values.dtype.kind not in "biufcO" or results[0] is None:
            raise TypeError(f"Primitive {self.name!r} must return one number, but returned {results[0]!r}.")
        if not failed_rows and values.dtype.kind in "biuf":
            return values.astype(float, copy=False), 1.0
        validity = np.where([isinstance(result, complex) for result in results], np.nan, 1.0)
        validity[failed_rows] = np.nan
        return values.real.astype(float) * validity, validity


_frozen_primitives: WeakValueDictionary[tuple[Any, ...], Foreign] = WeakValueDictionary()
"""Models share a frozen primitive, so that a front compiles it once."""


def _revive(name: str, pickled_function: bytes, kinds: tuple[str, ...]) -> Foreign:
    return Foreign(name, len(kinds), function_serialization.loads(pickled_function), kinds)


def create_validated_primitive(name: str, function: Any, kinds: Sequence[str]) -> Foreign:
    """Return a `Foreign` after calling it on probe values, so that an invalid primitive fails before the search."""
    if not callable(function):
        raise TypeError(f"Primitive {name!r} must be a function, not {type(function).__name__}.")
    operation = Foreign(name, len(kinds), function, tuple(kinds))
    with warnings.catch_warnings(action="ignore"):
        _ = operation.convention
    return operation
