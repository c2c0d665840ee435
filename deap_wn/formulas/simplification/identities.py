"""Constant folding and algebraic identities."""

import math

import numpy as np

from ...machine.programs import Programs
from ...machine.tokens import Token, Tokens, fold_tree
from ...primitives.operation import BuiltIn, Operation

Node = int
"""The index of an interned subtree. Equal subtrees have the same index."""


class _SubtreeSimplifier:
    def __init__(self, X: np.ndarray | None) -> None:
        self.X = X
        self.node_indices: dict[tuple[Token, tuple[Node, ...]], Node] = {}
        self.nodes: list[tuple[Token, tuple[Node, ...]]] = []
        self.is_total: list[bool] = []
        """For each node, whether its subtree is defined for all inputs."""

    def intern_node(self, token: Token, arguments: tuple[Node, ...] = ()) -> Node:
        if (token, arguments) not in self.node_indices:
            self.node_indices[token, arguments] = len(self.nodes)
            self.nodes.append((token, arguments))
            is_total = token.total if isinstance(token, BuiltIn) else not isinstance(token, Operation)
            self.is_total.append(is_total and all(self.is_total[argument] for argument in arguments))
        return self.node_indices[token, arguments]

    def to_tokens(self, root: Node) -> Tokens:
        tokens = []
        pending = [root]
        while pending:
            token, arguments = self.nodes[pending.pop()]
            tokens.append(token)
            pending += reversed(arguments)
        return tuple(tokens)

    def visit(self, token: Token, arguments: list[Node]) -> Node:
        node = self.intern_node(token, tuple(arguments))
        if not isinstance(token, Operation):
            return node
        if self.X is not None or all(isinstance(self.nodes[a][0], float) for a in arguments):
            values = Programs.from_tokens([self.to_tokens(node)]).predict(
                np.zeros((1, 1)) if self.X is None else self.X
            )
            if math.isfinite(values[0, 0]) and (values == values[0, 0]).all():
                return self.intern_node(float(values[0, 0]))
        simplified = self.apply_identity(token.label, *arguments) if isinstance(token, BuiltIn) else None
        return node if simplified is None else simplified

    def apply_identity(self, name: str, *arguments: Node) -> Node | None:
        zero = self.intern_node(0.0)
        one = self.intern_node(1.0)
        a, b = arguments[0], arguments[-1]
        if name == "neg":
            inner, inner_arguments = self.nodes[a]
            return inner_arguments[0] if isinstance(inner, BuiltIn) and inner.name == "neg" else None
        if name == "pos" or (name in ("add", "sub") and b == zero):
            return a
        if name in ("mul", "div", "pdiv", "efs_div") and b == one:
            return a
        if (name == "add" and a == zero) or (name == "mul" and a == one):
            return b
        # Dropping a subtree that can fail would define the result where the original is undefined.
        if not all(self.is_total[argument] for argument in arguments):
            return None
        if (name == "sub" and a == b) or (name in ("mul", "mul3") and zero in arguments):
            return zero
        if name in ("pdiv", "efs_div") and (a == b or b == zero):
            return one
        return None


def simplify(tokens: Tokens, constant_on: np.ndarray | None = None) -> Tokens:
    """Fold constants, and apply identities such as g - g = 0. Values are preserved, unless a subtree is infinite.

    With ``constant_on``, subtrees that are constant on those rows are folded too. That changes the
    function elsewhere, and is for counting nodes as the thesis does.
    """
    simplifier = _SubtreeSimplifier(constant_on)
    return simplifier.to_tokens(fold_tree(tokens, simplifier.visit))
