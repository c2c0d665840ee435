"""Generates the small random subtrees that moves use.

Constants appear only where they are not redundant: ``u + q``, ``u + p*v``, ``f(p*u)`` and ``u**p``. A new constant is a
placeholder, which `PlaceholderInitializer` later replaces with a number scaled to the values of ``u``.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

from ..weighted_sum_codec import Nodes, get_subtree_slice
from .grammar import Gene, Grammar, WeightedSampler, draw_item

INITIAL_EXPONENTS = (-2.0, -1.0, -0.5, 0.3, 0.7, 1.5, 2.5)
POWER_SHIFT_PROBABILITY = 0.5
"""The probability of shifting the argument of a power, root or logarithm."""
FUNCTION_SHIFT_PROBABILITY = 0.8
"""The probability of shifting the argument of any other function except ``exp``."""
VARIABLE_EXPONENT_PROBABILITY = 0.12
CONSTANT_ARGUMENT_PROBABILITY = 0.3
"""The probability that an argument after the first is a constant and not an input."""
SUM_PROBABILITY = 0.4
QUOTIENT_PROBABILITY = 0.15


class SubtreeGenerator:
    """Generates random subtrees of ``grammar``, and may copy subtrees from the genes in ``donors``."""

    def __init__(self, grammar: Grammar, rng: Random) -> None:
        self.rng = rng
        self.grammar = grammar
        self.constant_class = grammar.sum_codec.constant_class
        self.donors: Sequence[Gene] = ()

    def add_shift(self, u: Nodes, shift: Any) -> Nodes:
        """Return ``shift + u``, replacing any shift that ``u`` has, or ``u`` if the grammar has no sums."""
        if not self.grammar.allows_sums:
            return u
        has_shift = u[0] is self.grammar.add and type(u[1]) is self.constant_class
        return [self.grammar.add, shift, *(u[2:] if has_shift else u)]

    def wrapped(self, u: Nodes) -> Nodes:
        """Return a random function of ``u``. If it is singular at zero, any shift puts zero outside the range of u."""
        grammar = self.grammar
        if not grammar.functions:
            return u
        function, role = grammar.functions[grammar.draw_function(self.rng)]
        if role in ("square", "cube"):
            if self.rng.random() < POWER_SHIFT_PROBABILITY:
                u = self.add_shift(u, grammar.inside)
            return [function, *u]
        if role in ("inv", "div", "sqrt", "log", "pow"):
            if role == "pow" and self.rng.random() < VARIABLE_EXPONENT_PROBABILITY:
                return [
                    function,
                    grammar.mul,
                    grammar.create_constant(1.0),
                    *u,
                    grammar.mul,
                    grammar.scale,
                    *self.generate_leaf(),
                ]
            if self.rng.random() < POWER_SHIFT_PROBABILITY:
                u = self.add_shift(u, grammar.outside)
            if role == "div":
                return [function, grammar.create_constant(1.0), *u]
            if role == "pow":
                return [function, *u, grammar.create_constant(draw_item(self.rng, INITIAL_EXPONENTS))]
            return [function, *u]
        if role != "exp" and self.rng.random() < FUNCTION_SHIFT_PROBABILITY:
            u = self.add_shift(u, grammar.inside)
        nodes = [function, grammar.mul, grammar.scale, *u]
        for _ in range(function.arity - 1):
            if self.rng.random() < CONSTANT_ARGUMENT_PROBABILITY:
                nodes += [grammar.scale]
            else:
                nodes += [grammar.mul, grammar.scale, *self.generate_leaf()]
        return nodes

    def combine_subtrees(self, u: Nodes, v: Nodes) -> Nodes:
        """Return ``u + p*v``, ``u/v`` or ``u*v``, at random."""
        grammar = self.grammar
        draw = self.rng.random()
        if grammar.allows_sums and (draw < SUM_PROBABILITY or not grammar.allows_products):
            return [grammar.add, grammar.mul, grammar.scale, *v, *u]
        if draw > 1 - QUOTIENT_PROBABILITY and (grammar.inv or grammar.div):
            return [grammar.mul, *u, grammar.inv, *v] if grammar.inv else [grammar.div, *u, *v]
        return [grammar.mul, *u, *v] if grammar.allows_products else u

    def substitute_input(self, u: Nodes) -> Nodes:
        """Return ``u`` with one random input in place of its inputs. Formulas often apply one form to several."""
        new_input = draw_item(self.rng, self.grammar.leaves)[0]
        return [new_input if type(node) is type(new_input) and node.ret is new_input.ret else node for node in u]

    def generate_leaf(self) -> Nodes:
        node, shift_probability = draw_item(self.rng, self.grammar.leaves)
        return self.add_shift([node], self.grammar.inside) if self.rng.random() < shift_probability else [node]

    def copy_donor_subtree(self) -> Nodes:
        if not self.donors:
            return self.generate_leaf()
        gene = draw_item(self.rng, self.donors)
        start, end = draw_item(self.rng, gene.sites)
        return gene.nodes[start:end]

    def generate_function_of_leaf(self) -> Nodes:
        return self.wrapped(self.generate_leaf())

    def generate_nested_functions(self) -> Nodes:
        return self.wrapped(self.wrapped(self.generate_leaf()))

    def generate_leaf_pair(self) -> Nodes:
        return self.combine_subtrees(self.generate_leaf(), self.generate_leaf())

    def generate_subtree(self) -> Nodes:
        return _SUBTREE_SAMPLER(self.rng)(self)

    def generate_product_of_subtrees(self) -> Nodes:
        if not self.grammar.allows_products:
            return self.generate_function_of_subtree()
        return [self.grammar.mul, *self.generate_subtree(), *self.generate_subtree()]

    def generate_function_of_subtree(self) -> Nodes:
        return self.wrapped(self.generate_subtree())

    def generate_gene(self) -> Nodes:
        return _GENE_SAMPLER(self.rng)(self)

    def extract_gene(self, nodes: Nodes) -> Nodes:
        """Return the part of ``nodes`` that is a new term.

        A constant shift or factor at the root is dropped, because the intercept or the weight makes it redundant. Of a
        sum only the first operand, which is the new one, is kept, because each term gets a separate weight.
        """
        add, mul = self.grammar.add, self.grammar.mul
        while nodes[0] is add or (nodes[0] is mul and type(nodes[1]) is self.constant_class):
            nodes = nodes[2:] if type(nodes[1]) is self.constant_class else nodes[get_subtree_slice(nodes, 1)]
        return nodes


_SUBTREE_SAMPLER = WeightedSampler({
    SubtreeGenerator.generate_leaf: 37,
    SubtreeGenerator.copy_donor_subtree: 25,
    SubtreeGenerator.generate_function_of_leaf: 24,
    SubtreeGenerator.generate_nested_functions: 8,
    SubtreeGenerator.generate_leaf_pair: 6,
})  # fmt: skip
_GENE_SAMPLER = WeightedSampler({
    SubtreeGenerator.generate_subtree: 50,
    SubtreeGenerator.generate_product_of_subtrees: 35,
    SubtreeGenerator.generate_function_of_subtree: 15,
})  # fmt: skip
