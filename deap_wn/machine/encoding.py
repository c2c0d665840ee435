"""Conversion between DEAP's trees and the arrays and tokens that the rest of the package uses."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from deap import gp

from ..primitives.foreign import Foreign, create_validated_primitive
from ..primitives.operation import Operation
from ..primitives.table import find_built_in
from .interpreter import CONSTANT
from .node_table import NodeTable, read_floats
from .number_types import NumberTypeChecker, is_number
from .programs import Programs, encode_token, get_arities
from .tokens import MAX_NODES, Input, Token, Tokens

_CUSTOM_OBJECTIVE_ADVICE = "call deap_wn.wn_score on the compiled function inside your own objective instead."
_get_value = attrgetter("value")
_get_types = attrgetter("ret", "value.__class__")


def _as_constant(value: Any, name: str) -> float:
    if not is_number(value):
        raise TypeError(f"Terminal {name!r} is {type(value).__name__}; terminals must be inputs or numbers.")
    return float(value)


def _resolve_named_terminal(name: str, pset: gp.PrimitiveSetTyped) -> Any:
    """Return the value of a named terminal under ``gp.compile``, which evaluates the name as Python source.

    A name such as ``"4"`` or ``"1/2"`` therefore hides the value that it was added with. That value is used
    only if ``gp.compile`` cannot evaluate the name.
    """
    try:
        code = compile(name.strip(), "<terminal>", "eval")
    except SyntaxError:
        return pset.context[name]
    if inputs := set(code.co_names) & set(pset.arguments):
        raise ValueError(f"gp.compile reads the terminal name {name!r} as a function of {sorted(inputs)}; rename it.")
    try:
        return eval(code, pset.context, {})
    except NameError, TypeError:
        return pset.context[name]


def _resolve_operation(primitive: gp.Primitive, context: dict[str, Any]) -> Operation:
    if primitive.name not in context:
        raise TypeError(f"{primitive.name!r} is an ADF, and those are not supported: {_CUSTOM_OBJECTIVE_ADVICE}")
    function = context[primitive.name]
    kinds = [kind.__name__ if kind in (bool, int) else "float" for kind in primitive.args]
    return find_built_in(function, tuple(primitive.args)) or create_validated_primitive(primitive.name, function, kinds)


def _get_equivalence_key(token: Token) -> Any:
    """Return a key that is equal for equivalent tokens, even if they come from different primitive sets."""
    return (id(token.function), token.arity) if isinstance(token, Foreign) else token


class Codec:
    """Encodes and decodes the trees of one primitive set, resolving names as ``gp.compile`` does.

    Nodes are read in a kernel. Only non-float constants and unpickled copies of nodes take a slower path in Python.
    """

    def __init__(self, pset: gp.PrimitiveSetTyped) -> None:
        self.names = tuple(pset.arguments)
        self.result_type = pset.ret
        self.nodes = [n for by_type in (pset.primitives, pset.terminals) for nodes in by_type.values() for n in nodes]
        self.nodes += pset.mapping.values()
        self.operations = {
            name: _resolve_operation(node, pset.context)
            for name, node in pset.mapping.items()
            if isinstance(node, gp.Primitive)
        }
        self.leaves: dict[str, Token] = {name: Input(column) for column, name in enumerate(self.names)}
        for node in pset.mapping.values():
            if isinstance(node, gp.Terminal) and node.conv_fct is not str:
                _as_constant(node.value, node.name)
            elif isinstance(node, gp.Terminal) and node.value not in self.leaves:
                self.leaves[node.value] = _as_constant(_resolve_named_terminal(node.value, pset), node.name)
        user_names = [name for name, operation in self.operations.items() if isinstance(operation, Foreign)]
        self._type_checker: NumberTypeChecker | None = NumberTypeChecker(pset, user_names)
        self._type_checker.check_leaf_types(self._iter_leaf_types(pset))
        self._build_tables()

    def _iter_leaf_types(self, pset: gp.PrimitiveSetTyped) -> Iterator[tuple[type, type]]:
        """Yield each terminal's declared and actual type. An ephemeral's is known only once a tree contains one."""
        for node in pset.mapping.values():
            if isinstance(node, gp.Terminal) and node.conv_fct is not str:
                yield _get_types(node)
            elif isinstance(node, gp.Terminal) and node.value in self.names:
                yield node.ret, float
            elif isinstance(node, gp.Terminal):
                yield node.ret, type(_resolve_named_terminal(node.value, pset))

    def _build_tables(self) -> None:
        self.foreign: list[Foreign] = []
        tokens = {id(node): self.to_token(node) for node in self.nodes if not isinstance(node, type)}
        self._symbols = {
            token: encode_token(token, self.foreign)
            for token in (*self.operations.values(), *self.leaves.values())
            if not isinstance(token, float)
        }
        symbols = {address: self._symbols[token] for address, token in tokens.items() if not isinstance(token, float)}
        self.table = NodeTable(symbols, get_arities(self.foreign))

    def __getstate__(self) -> dict[str, Any]:
        # Addresses are invalid in another process, and lambda ephemerals cannot be pickled.
        return {"names": self.names, "operations": self.operations, "leaves": self.leaves, "nodes": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _type_checker=None)
        self._build_tables()

    def to_token(self, node: Any) -> Token:
        try:
            if isinstance(node, gp.Primitive):
                return self.operations[node.name]
            if isinstance(node, gp.Terminal):
                if node.conv_fct is str and isinstance(node.value, str):
                    return self.leaves[node.value]
                constant = _as_constant(node.value, node.name)
                if self._type_checker and not self._type_checker.has_checked([type(node.value)]):
                    self._type_checker.check_leaf_types([_get_types(node)])
                return constant
        except KeyError as error:
            raise ValueError(f"A tree uses {error}, which is not in the primitive set.") from None
        if isinstance(node, list):
            raise TypeError(f"Individuals made of several trees are not supported: {_CUSTOM_OBJECTIVE_ADVICE}")
        raise TypeError(f"Expected a gp.PrimitiveTree, but found {type(node).__name__} among its nodes.")

    def to_tokens(self, tree: gp.PrimitiveTree) -> Tokens:
        return tuple(map(self.to_token, tree))

    def to_programs(self, trees: Sequence[gp.PrimitiveTree], keep_intermediates: bool = False) -> Programs:
        sizes = list(map(len, trees))
        if max(sizes, default=0) > MAX_NODES:
            raise ValueError(f"A tree has {max(sizes):,} nodes; the limit is {MAX_NODES:,}.")
        ends = np.fromiter(accumulate(sizes), np.int64, len(sizes))
        symbols, indices, unknown_nodes = self.table.read_symbols(trees, ends)
        values = np.empty(len(symbols) + 1)
        if not read_floats(unknown_nodes, indices, values):
            self._read_unknown_nodes(unknown_nodes, indices, symbols, values)
        return Programs(symbols, values, ends, self.foreign, keep_intermediates)

    def _read_unknown_nodes(
        self, nodes: list[Any], indices: np.ndarray, symbols: np.ndarray, values: np.ndarray
    ) -> None:
        try:
            constants = list(map(_get_value, nodes))
            values[indices] = np.frombuffer(array("d", constants))
        except AttributeError, TypeError:
            tokens = list(map(self.to_token, nodes))
            values[indices] = [token if isinstance(token, float) else 0.0 for token in tokens]
            symbols[indices] = [CONSTANT if isinstance(t, float) else self._symbols[t] for t in tokens]
        else:
            if self._type_checker and not self._type_checker.has_checked(set(map(type, constants))):
                self._type_checker.check_leaf_types(map(_get_types, nodes))

    def to_tree(self, tokens: Tokens) -> gp.PrimitiveTree:
        """Build a tree from the primitive set's nodes. Constants become ephemerals, if the set has any."""
        # Ephemeral classes have the key None.
        choices: dict[Any, list[Any]] = {}
        for node in self.nodes:
            choices.setdefault(
                None if isinstance(node, type) else _get_equivalence_key(self.to_token(node)), []
            ).append(node)
        for node in self.nodes:
            # A user primitive that wraps a built-in is the fallback if the set lacks that built-in.
            if isinstance(node, gp.Primitive):
                operation = self.operations[node.name]
                if operation.canonical is not operation:
                    choices.setdefault(operation.canonical, []).append(node)
        nodes = []
        expected_types = [self.result_type]
        for token in tokens:
            expected_type = expected_types.pop()
            candidates = choices.get(None if isinstance(token, float) else _get_equivalence_key(token), ())
            node = next((candidate for candidate in candidates if issubclass(candidate.ret, expected_type)), None)
            if isinstance(token, float):
                node = create_ephemeral_node(node, token) if node else gp.Terminal(token, False, expected_type)
            elif node is None:
                raise ValueError(f"The primitive set has no {token!r} of type {expected_type.__name__}.")
            expected_types += reversed(getattr(node, "args", ()))
            nodes.append(node)
        return gp.PrimitiveTree(nodes)


def create_ephemeral_node(ephemeral: gp.MetaEphemeral, value: float) -> gp.Terminal:
    """Create a node of the class ``ephemeral`` with this ``value``, without drawing a random number."""
    node = object.__new__(ephemeral)
    node.value = value
    return node


_codecs: WeakKeyDictionary[gp.PrimitiveSetTyped, tuple[list[Any], Codec]] = WeakKeyDictionary()


def get_codec(pset: gp.PrimitiveSetTyped) -> Codec:
    """Return the cached codec of ``pset``, rebuilding it if ``pset`` has changed."""
    if not isinstance(pset, gp.PrimitiveSetTyped):
        advice = f" ADFs are not supported: {_CUSTOM_OBJECTIVE_ADVICE}" if isinstance(pset, list | tuple) else ""
        raise TypeError(f"pset must be a gp.PrimitiveSet, not {type(pset).__name__}.{advice}")
    contents = [*pset.arguments, *pset.context.values(), *pset.mapping.values()]
    cached_contents, codec = _codecs.get(pset, ([], None))
    if codec is None or list(map(id, cached_contents)) != list(map(id, contents)):
        codec = Codec(pset)
        _codecs[pset] = contents, codec
    return codec
