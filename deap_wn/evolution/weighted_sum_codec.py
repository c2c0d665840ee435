"""Reads and writes weighted sums in the nodes of a primitive set."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from deap import gp

from ..machine.encoding import create_ephemeral_node, get_codec
from ..machine.sets import get_uniform_range
from ..primitives.table import BUILT_INS
from .generators import use_seed

Nodes = list[Any]

TERM_OVERHEAD = 3
"""The number of nodes that a sum adds for each gene: the weight, the product and the addition."""
_ARGUMENT_SIGNS = {"add": (1.0, 1.0), "sub": (-1.0, 1.0), "neg": (-1.0,), "add3": (1.0, 1.0, 1.0)}
"""The sign of each argument of an additive primitive, in reverse order."""

get_subtree_slice = gp.PrimitiveTree.searchSubtree
"""Return the slice of the subtree that starts at an index. It also accepts a list of nodes."""


def _is_fractional(ephemeral: gp.MetaEphemeral) -> bool:
    uniform_range = get_uniform_range(ephemeral)
    if uniform_range and uniform_range[0] < uniform_range[1]:
        return True
    with use_seed(seed=0):
        values = [ephemeral().value for _ in range(16)]
    return any(isinstance(value, float | np.floating) and value % 1 for value in values)


class WeightedSumCodec:
    """Converts between trees and weighted sums of genes.

    Attributes
    ----------
    primitives : list of gp.Primitive
        The primitives whose arguments and result have the type ``pset.ret``. In an untyped set that is all of them.
    ephemerals : list
        The classes of ephemeral constants whose type is neither int nor bool.
    fractional_ephemerals : list
        The ``ephemerals`` that draw non-integer values.
    add, mul, constant_class
        The addition, the product and the class of float constants. Each is None if ``pset`` lacks it.
    """

    def __init__(self, pset: gp.PrimitiveSetTyped) -> None:
        self.pset = pset
        self.codec = get_codec(pset)
        nodes = list(pset.mapping.values())
        primitives = [node for node in nodes if isinstance(node, gp.Primitive)]
        self.primitives = [node for node in primitives if {node.ret, *node.args} == {pset.ret} and node.arity]
        self.ephemerals = [node for node in nodes if isinstance(node, gp.MetaEphemeral) and node.ret not in (int, bool)]
        self.fractional_ephemerals = list(filter(_is_fractional, self.ephemerals))
        self.constant_class = next(
            (ephemeral for ephemeral in self.fractional_ephemerals if ephemeral.ret is pset.ret), None
        )
        self.add: Any = next(iter(self.find_primitives("add")), None)
        self.mul: Any = next(iter(self.find_primitives("mul")), None)
        self._product_names = {node.name for node in self.find_primitives("mul")}
        self._signs_by_name = {
            node.name: signs for name, signs in _ARGUMENT_SIGNS.items() for node in self.find_primitives(name)
        }
        self._constant_classes = set(self.fractional_ephemerals)

    def find_primitives(self, built_in_name: str) -> list[gp.Primitive]:
        return [
            node for node in self.primitives if self.codec.operations[node.name].canonical is BUILT_INS[built_in_name]
        ]

    @property
    def has_weighted_sums(self) -> bool:
        return bool(self.add and self.mul and self.constant_class)

    def create_constant(self, value: float) -> gp.Terminal:
        return create_ephemeral_node(self.constant_class, value)

    def replace_constants(self, tree: Nodes, values: np.ndarray, end: int) -> Nodes:
        """Return ``tree`` with the constants from the ``values`` of a `Programs`, in which it ends at index ``end``."""
        constant_class = self.constant_class
        pairs = zip(tree, values[end - len(tree) : end].tolist())
        return [
            create_ephemeral_node(constant_class, value) if type(node) is constant_class else node
            for node, value in pairs
        ]

    def split_terms(self, tree: Nodes) -> tuple[list[Nodes], list[float]]:
        """Return the terms (genes) of the outermost sum of ``tree``, and their weights. Constant terms are omitted."""
        genes, weights = [], []
        pending_weights = [1.0]
        index = 0
        while pending_weights:
            node = tree[index]
            weight = pending_weights.pop()
            if node.name in self._signs_by_name and node.arity:
                for sign in self._signs_by_name[node.name]:
                    pending_weights.append(weight * sign)
                index += 1
            elif node.name in self._product_names and node.arity and type(tree[index + 1]) in self._constant_classes:
                pending_weights.append(weight * tree[index + 1].value)
                index += 2
            else:
                start = index
                index = get_subtree_slice(tree, start).stop
                if type(node) not in self._constant_classes:
                    genes.append(tree[start:index])
                    weights.append(weight)
        return genes, weights

    def build_weighted_sum(self, intercept: float, weights: Sequence[float], genes: Sequence[Nodes]) -> Nodes:
        """Return ``w1*gene1 + w2*gene2 + ... + intercept``, without the terms whose weight is zero."""
        terms = [[self.mul, self.create_constant(weight), *gene] for weight, gene in zip(weights, genes) if weight]
        if intercept or not terms:
            terms.append([self.create_constant(intercept)])
        return [*[self.add] * (len(terms) - 1), *chain.from_iterable(terms)]
