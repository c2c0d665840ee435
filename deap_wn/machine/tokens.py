"""The token representation of a tree: a tuple of operations, inputs and floats, in prefix order."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..primitives.operation import BuiltIn, Operation
from ..primitives.steps import Argument, Step, Value
from ..primitives.table import BUILT_INS

MAX_NODES = 100_000
MAX_DEPTH = 10_000


class Input(NamedTuple):
    column: int


Token = Operation | Input | float
Tokens = tuple[Token, ...]


def get_arity(token: Token) -> int:
    return token.arity if isinstance(token, Operation) else 0


def get_built_in_label(token: Token) -> str:
    """Return the label of a built-in primitive, and "" for any other token."""
    return token.label if isinstance(token, BuiltIn) else ""


def find_subtree_end(tokens: Tokens, start: int) -> int:
    end = start
    pending_count = 1
    while pending_count:
        pending_count += get_arity(tokens[end]) - 1
        end += 1
    return end


def fold_tree[Result](tokens: Sequence[Token], visit: Callable[[Token, list[Result]], Result]) -> Result:
    """Call ``visit(token, results of its arguments)`` from the last token to the root, without recursion."""
    stack: list[Result] = []
    for token in reversed(tokens):
        stack.append(visit(token, [stack.pop() for _ in range(get_arity(token))]))
    return stack[0]


def check_tokens(tokens: Sequence[Token]) -> None:
    """Raise ValueError unless ``tokens`` is exactly one complete tree within `MAX_NODES` and `MAX_DEPTH`."""
    if len(tokens) > MAX_NODES:
        raise ValueError(f"The tree has {len(tokens):,} nodes; the limit is {MAX_NODES:,}.")
    depths = [0]
    for token in tokens:
        if not depths:
            raise ValueError("The tree is malformed: nodes follow its end.")
        depth = depths.pop()
        if depth > MAX_DEPTH:
            raise ValueError(f"The tree is deeper than the limit of {MAX_DEPTH:,}.")
        depths += [depth + 1] * get_arity(token)
    if depths:
        raise ValueError("The tree is malformed: it ends before every function has its arguments.")


def apply_primitive(name: str, *arguments: Tokens) -> Tokens:
    """Return the tree that applies the built-in primitive ``name`` to the trees ``arguments``."""
    return sum(arguments, (BUILT_INS[name],))


def expand_traced_value(value: Value, arguments: Sequence[Tokens]) -> Tokens:
    """Return the traced ``value`` as a tree, substituting the trees ``arguments`` for the trace's arguments."""
    if isinstance(value, Step):
        return sum((expand_traced_value(operand, arguments) for operand in value.operands), (value.operation,))
    return arguments[value.position] if isinstance(value, Argument) else (value,)


def build_weighted_sum(intercept: float, weights: Iterable[float], terms: Iterable[Tokens]) -> Tokens:
    """Return the tree ``w1 * term1 + w2 * term2 + ... + intercept``, omitting zero terms and factors of 1."""
    parts = [t if w == 1 else apply_primitive("mul", (float(w),), t) for w, t in zip(weights, terms) if w != 0]
    if intercept != 0 or not parts:
        parts.append((float(intercept),))
    return (BUILT_INS["add"],) * (len(parts) - 1) + tuple(token for part in parts for token in part)


def substitute_inputs(tokens: Tokens, trees: Sequence[Tokens], first_column: int = 0) -> Tokens:
    """Replace each input ``first_column + i`` by ``trees[i]``. Inputs before ``first_column`` are unchanged."""
    parts = (
        trees[t.column - first_column] if isinstance(t, Input) and t.column >= first_column else (t,) for t in tokens
    )
    return tuple(token for part in parts for token in part)


def replace_constants(trees: Iterable[Tokens], values: Iterable[float]) -> list[Tokens]:
    """Return ``trees`` with new constants. ``values`` has an entry for every node, as in `Programs`."""
    iterator = map(float, values)
    return [tuple(v if isinstance(token, float) else token for token, v in zip(tree, iterator)) for tree in trees]


def get_used_columns(tokens: Tokens) -> list[int]:
    return sorted({token.column for token in tokens if isinstance(token, Input)})


def has_finite_constants(tokens: Tokens) -> bool:
    return all(math.isfinite(token) for token in tokens if isinstance(token, float))
