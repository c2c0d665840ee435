"""The genes that `mutGuided` varies, and the primitives and inputs that it builds them from."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from random import Random
from typing import Any

import numpy as np

from ...fitting.dataset import Dataset
from ...fitting.placeholders import INSIDE_SHIFT_PLACEHOLDER, OUTSIDE_SHIFT_PLACEHOLDER, SCALE_PLACEHOLDER
from ...machine.programs import Programs
from ...machine.tokens import Input, Tokens
from ...primitives.operation import Operation
from ...primitives.table import BUILT_INS
from ..weighted_sum_codec import TERM_OVERHEAD, Nodes, WeightedSumCodec

Genes = list[Nodes]
"""A model as the terms of its sum, without their weights."""

ROLE_WEIGHTS = {"inv": 1.5, "div": 1.5, "log": 0.7, "sqrt": 0.4, "cube": 0.3, "cos": 0.3, "atan": 0.1, "asin": 0.02}
"""The sampling weight of a function, by its role. The default is 1."""
_ROLES = "add sub neg abs mul div inv square cube sqrt log pow exp sin cos tanh asin atan".split()
_PROBE_INPUTS = np.array([[0.7, 1.9], [2.3, 0.4], [1.3, 3.1], [0.2, 0.9]])
MIN_SHIFT_PROBABILITY = 0.25
"""The probability of shifting an input whose mean is zero."""
MAX_SHIFT_PROBABILITY = 0.95
SHIFT_DISTANCE_SCALE = 20.0
"""The shift probability approaches its maximum exponentially in ``|mean| / std``, with this scale."""


def draw_item[Item](rng: Random, items: Sequence[Item]) -> Item:
    """Return a random item, at a third of the cost of ``random.choice``."""
    return items[int(rng.random() * len(items))]


class WeightedSampler[Item]:
    """Draws items in proportion to their weights, at a resolution of 1/1000."""

    def __init__(self, weights: Mapping[Item, float]) -> None:
        total = sum(weights.values())
        self._table = [item for item, weight in weights.items() for _ in range(math.ceil(1000 * weight / total))]

    def __call__(self, rng: Random) -> Item:
        return self._table[int(rng.random() * len(self._table))]


def infer_role(operation: Operation) -> str:
    """Return the name of the built-in that ``operation`` equals on a few positive numbers, or "".

    A role only decides where constants are tried, and never how a primitive is evaluated, so sampling is sufficient.
    """
    if operation.canonical is BUILT_INS["pos"]:
        return "pos"  # On positive numbers it equals abs.
    built_ins = [BUILT_INS[name] for name in _ROLES if BUILT_INS[name].arity == operation.arity]
    if not built_ins:
        return ""
    calls: list[Tokens] = [(function, *map(Input, range(operation.arity))) for function in (operation, *built_ins)]
    values, *built_in_values = Programs.from_tokens(calls).predict(_PROBE_INPUTS)
    matches = (np.allclose(values, expected, rtol=1e-3, equal_nan=True) for expected in built_in_values)
    return next((built_in.name for built_in in compress(built_ins, matches)), "")


def find_sites(nodes: Nodes, sum_codec: WeightedSumCodec) -> list[tuple[int, int]]:
    """Return the start and end of each subtree that may be mutated, with the root last.

    Constants are excluded. Of a constant times a subtree, ``p*u``, only ``u`` is included.
    """
    mul = sum_codec.mul
    constant_class = sum_codec.constant_class
    sites = []
    ends: list[int] = []
    for start in range(len(nodes) - 1, -1, -1):
        node = nodes[start]
        end = start + 1
        for _ in range(node.arity):
            end = ends.pop()
        ends.append(end)
        if (
            type(node) is not constant_class
            and node.ret is mul.ret
            and not (node is mul and type(nodes[start + 1]) is constant_class)
        ):
            sites.append((start, end))
    return sites


class Gene:
    """An immutable term of a sum, without its weight."""

    def __init__(self, nodes: Nodes, sum_codec: WeightedSumCodec) -> None:
        self.nodes = nodes
        self.size = len(nodes) + TERM_OVERHEAD
        self.sites = find_sites(nodes, sum_codec) or [(0, len(nodes))]


def count_model_nodes(genes: Sequence[Gene]) -> int:
    """Return the node count of the weighted sum of ``genes``, including its intercept."""
    return 1 + sum(gene.size for gene in genes)


class Grammar:
    """The inputs and primitives that new genes may use: all of the primitive set's, or those named in ``functions``.

    Attributes
    ----------
    role_by_name : dict
        The result of `infer_role` for each primitive of the set.
    primitive_by_role : dict
        One allowed primitive for each role.
    allows_sums, allows_products : bool
        Whether a gene may contain sums and products of subtrees.
    scale, inside, outside : gp.Terminal
        Placeholder constants, which `PlaceholderInitializer` replaces with numbers.
    leaves : list of tuple
        Each non-constant input, with the probability of shifting it.
    """

    def __init__(self, sum_codec: WeightedSumCodec, data: Dataset, functions: Collection[str] | None) -> None:
        self.sum_codec = sum_codec
        self.add, self.mul = sum_codec.add, sum_codec.mul
        self.create_constant = sum_codec.create_constant
        self.scale, self.inside, self.outside = map(
            sum_codec.create_constant, (SCALE_PLACEHOLDER, INSIDE_SHIFT_PLACEHOLDER, OUTSIDE_SHIFT_PLACEHOLDER)
        )
        self.role_by_name = {
            node.name: infer_role(sum_codec.codec.operations[node.name]) for node in sum_codec.primitives
        }
        allowed_nodes = [node for node in sum_codec.primitives if functions is None or node.name in functions]
        allowed = {node.name: (node, self.role_by_name[node.name]) for node in allowed_nodes}
        self.primitive_by_role = {role: node for node, role in allowed.values()}
        self.allows_sums = "add" in self.primitive_by_role or "sub" in self.primitive_by_role
        self.allows_products = "mul" in self.primitive_by_role
        self.inv, self.div = self.primitive_by_role.get("inv"), self.primitive_by_role.get("div")
        redundant_roles = ("add", "sub", "neg", "pos", "mul")  # Weights and shifts cover these.
        self.functions = {name: (node, role) for name, (node, role) in allowed.items() if role not in redundant_roles}
        self.draw_function = WeightedSampler(
            {name: ROLE_WEIGHTS.get(role, 1.0) for name, (_, role) in self.functions.items()}
        )
        self.leaves = self._find_leaves(data)

    @np.errstate(all="ignore")
    def _find_leaves(self, data: Dataset) -> list[tuple[Any, float]]:
        pset = self.sum_codec.pset
        X = data.X / np.abs(data.ranges).max(axis=0)
        # An input far from zero is nearly constant in relative terms unless it is shifted.
        distances = np.abs(X.mean(axis=0) / X.std(axis=0)).round(3)
        decay = np.exp(-distances / SHIFT_DISTANCE_SCALE)
        probabilities = MAX_SHIFT_PROBABILITY - (MAX_SHIFT_PROBABILITY - MIN_SHIFT_PROBABILITY) * decay
        inputs = zip(map(pset.mapping.get, pset.arguments), probabilities.tolist(), data.ranges[0] < data.ranges[1])
        return [(node, probability) for node, probability, varies in inputs if varies and node.ret is pset.ret]
