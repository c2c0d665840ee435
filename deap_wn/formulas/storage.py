"""The model file: JSON, described in ``docs/models.md``. Loading validates every field and executes no code."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..machine.tokens import MAX_NODES, Input, Token, Tokens, check_tokens
from ..primitives.foreign import Foreign
from ..primitives.operation import BuiltIn
from ..primitives.table import BUILT_INS
from ..primitives.trace_format import is_finite_number
from ..validation import validate_distinct_names
from .groups import NO_GROUPS, Groups, LevelConstant
from .primitive_storage import (
    bind_untraced_primitive,
    decode_traced_primitive,
    encode_primitive,
    upgrade_entry,
    validate_entry,
)
from .simplification.display_form import FULL_PRECISION_DIGITS

FORMAT = "deap_wn.model"
VERSION = 4
MAX_FILE_SIZE = 200 * MAX_NODES
MAX_EXPANDED_NODE_COUNT = 20 * MAX_NODES
"""The limit on the nodes of traces, each counted once for every use of its primitive."""
_FIELD_VERSIONS = {
    "format": 1, "version": 1, "inputs": 1, "ranges": 1, "digits": 2, "primitives": 1, "nodes": 1,
    "levels": 3, "by_level": 3,
}  # fmt: skip
"""The first file version that has each field."""


class Contents(NamedTuple):
    tokens: Tokens
    """The shared form; see `Groups`."""
    names: tuple[str, ...]
    ranges: np.ndarray | None
    digits: int
    groups: Groups


def _encode_token(token: Token, n_inputs: int) -> dict[str, Any]:
    if isinstance(token, Input):
        return {"input": token.column} if token.column < n_inputs else {"by_level": token.column - n_inputs}
    if isinstance(token, float):
        return {"constant": token}
    return {"function" if isinstance(token, BuiltIn) else "primitive": token.name}


def _select_version(has_primitives: bool, has_levels: bool) -> int:
    """Return the lowest version that can store the model, so that earlier releases can read the file if possible."""
    if has_primitives:
        return 4
    return 3 if has_levels else 2


def dumps(contents: Contents) -> str:
    tokens, names, ranges, digits, groups = contents
    primitives = {token.name: token for token in tokens if isinstance(token, Foreign)}
    version = _select_version(bool(primitives), bool(groups.levels))
    document = {
        "format": FORMAT,
        "version": version,
        "inputs": list(names),
        "ranges": None if ranges is None else ranges.T.tolist(),
        "digits": digits,
        "primitives": {name: encode_primitive(primitive) for name, primitive in primitives.items()},
        "nodes": [_encode_token(token, len(names)) for token in tokens],
    }
    if version >= _FIELD_VERSIONS["levels"]:
        document["levels"] = [groups.levels.get(column) for column in range(len(names))]
        document["by_level"] = [{"name": c.name, "input": c.column, "values": c.values} for c in groups.constants]
    return json.dumps(document, allow_nan=False)


def _require(condition: Any, reason: str) -> None:
    if not condition:
        raise ValueError(f"Not a valid model file: {reason}.")


def _is_list_of(value: Any, predicate: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(predicate, value))


def _is_range(pair: Any) -> bool:
    return _is_list_of(pair, is_finite_number) and len(pair) == 2 and pair[0] <= pair[1]


def _reject_duplicate_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("duplicate field")
    return fields


def _parse_document(text: str | bytes) -> dict[str, Any]:
    if not isinstance(text, str | bytes):
        raise TypeError(f"from_json takes JSON text, not {type(text).__name__}; for a file, use Model.load.")
    _require(len(text) <= MAX_FILE_SIZE, f"it is larger than the limit of {MAX_FILE_SIZE:,} bytes")
    try:
        document = json.loads(
            text.encode() if isinstance(text, str) else text, object_pairs_hook=_reject_duplicate_fields
        )
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Not a valid model file: it is truncated or is not JSON ({error}).") from None
    _require(isinstance(document, dict) and document.get("format") == FORMAT, f'"format" is not "{FORMAT}"')
    version = document.get("version")
    _require(type(version) is int and version >= 1, '"version" must be a positive integer')
    if version > VERSION:
        raise ValueError(f"The model file has version {version}, newer than {VERSION}; upgrade deap_wn.")
    fields = {field for field, first_version in _FIELD_VERSIONS.items() if first_version <= version}
    _require(set(document) == fields, f"missing or unknown fields {sorted(set(document) ^ fields)}")
    return document


def _load_primitives(entries: Any, version: int, functions: Mapping[str, Callable[..., Any]]) -> dict[str, Foreign]:
    """Load the user primitives. A traced primitive is read from the file, even if ``functions`` has its name."""
    _require(isinstance(entries, dict), '"primitives" must be an object')
    if version < 4:
        entries = {name: upgrade_entry(argument_kinds) for name, argument_kinds in entries.items()}
    traced = {}
    for name, entry in entries.items():
        try:
            validate_entry(entry)
            if "trace" in entry:
                traced[name] = decode_traced_primitive(name, entry)
        except ValueError as error:
            raise ValueError(f"Not a valid model file: in primitive {name!r}, {error}.") from None
    untraced_names = [name for name in entries if name not in traced]
    if missing := [name for name in untraced_names if name not in functions]:
        raise ValueError(f"The model uses the user primitives {missing}; pass primitives={{name: function}}.")
    return traced | {name: bind_untraced_primitive(name, entries[name], functions[name]) for name in untraced_names}


def _check_expanded_size(tokens: Tokens) -> None:
    traces = (token.trace for token in tokens if isinstance(token, Foreign))
    node_count = sum(trace.node_count for trace in traces if trace)
    _require(node_count <= MAX_EXPANDED_NODE_COUNT, f"its traces expand to over {MAX_EXPANDED_NODE_COUNT:,} nodes")


def _are_levels(value: Any) -> bool:
    has_valid_types = _is_list_of(value, lambda level: isinstance(level, str | bool) or is_finite_number(level))
    return has_valid_types and 0 < len(value) == len(set(value)) == len(set(map(str, value)))


def _decode_groups(levels: Any, by_level: Any, inputs: list[str]) -> Groups:
    is_valid = _is_list_of(levels, lambda entry: entry is None or _are_levels(entry)) and len(levels) == len(inputs)
    _require(is_valid, '"levels" must have null, or distinct strings or numbers, for each input')
    levels_by_column = {column: tuple(entry) for column, entry in enumerate(levels) if entry}

    def is_valid_constant(entry: Any) -> bool:
        if not isinstance(entry, dict) or set(entry) != {"name", "input", "values"}:
            return False
        has_levels = (
            isinstance(entry["name"], str) and type(entry["input"]) is int and entry["input"] in levels_by_column
        )
        return (
            has_levels
            and _is_list_of(entry["values"], is_finite_number)
            and len(entry["values"]) == len(levels_by_column[entry["input"]])
        )

    _require(
        _is_list_of(by_level, is_valid_constant),
        'each of "by_level" must have a name, an input, and a value for each level',
    )
    validate_distinct_names([*inputs, *(entry["name"] for entry in by_level)])
    constants = (LevelConstant(entry["name"], entry["input"], tuple(map(float, entry["values"]))) for entry in by_level)
    return Groups(levels_by_column, tuple(constants))


def _decode_token(node: Any, n_inputs: int, user_primitives: Mapping[str, Foreign], groups: Groups) -> Token:
    _require(isinstance(node, dict) and len(node) == 1, "each node must be an object with one field")
    [(kind, value)] = node.items()
    if kind == "constant" and is_finite_number(value):
        return float(value)
    if kind == "input" and type(value) is int and 0 <= value < n_inputs and value not in groups.levels:
        return Input(value)
    if kind == "by_level" and type(value) is int and 0 <= value < len(groups.constants):
        return Input(n_inputs + value)
    tables: dict[str, Mapping[str, Token]] = {"function": BUILT_INS, "primitive": user_primitives}
    table = tables.get(kind, {})
    _require(isinstance(value, str) and value in table, f"unknown or out-of-range node {str(node)[:80]}")
    return table[value]


def loads(text: str | bytes, primitives: Mapping[str, Callable[..., Any]]) -> Contents:
    document = _parse_document(text)
    inputs = document["inputs"]
    ranges = document["ranges"]
    nodes = document["nodes"]
    _require(inputs and _is_list_of(inputs, lambda name: isinstance(name, str)), '"inputs" must list names')
    has_valid_ranges = ranges is None or (_is_list_of(ranges, _is_range) and len(ranges) == len(inputs))
    _require(has_valid_ranges, '"ranges" must be null, or a finite [low, high] for each input')
    _require(isinstance(nodes, list), '"nodes" must be a list')
    digits = document.get("digits", FULL_PRECISION_DIGITS)
    _require(
        type(digits) is int and 1 <= digits <= FULL_PRECISION_DIGITS,
        f'"digits" must be an integer from 1 to {FULL_PRECISION_DIGITS}',
    )
    user_primitives = _load_primitives(document["primitives"], document["version"], primitives)
    groups = _decode_groups(document["levels"], document["by_level"], inputs) if "levels" in document else NO_GROUPS
    tokens = tuple(_decode_token(node, len(inputs), user_primitives, groups) for node in nodes[: MAX_NODES + 1])
    check_tokens(tokens)
    _check_expanded_size(tokens)
    by_level = (groups.constants[node["by_level"]] for node in nodes if "by_level" in node)
    _require(sum(len(c.values) for c in by_level) <= MAX_NODES, f"its nodes have over {MAX_NODES:,} values by level")
    ranges = None if ranges is None else np.array(ranges, dtype=float).T
    return Contents(tokens, validate_distinct_names(inputs), ranges, digits, groups)
