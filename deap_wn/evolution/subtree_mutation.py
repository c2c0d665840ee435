"""`mutGrow`: the thesis's subtree mutation, in one function."""

from random import getrandbits, random

from deap import gp


def mutGrow(
    individual: gp.PrimitiveTree, pset: gp.PrimitiveSetTyped, min_: int = 0, max_: int = 2
) -> tuple[gp.PrimitiveTree]:  # fmt: skip
    """Replace a random subtree with a grown one, whose height is from ``min_`` to ``max_``.

    It is a faster equivalent of ``gp.mutUniform`` with ``gp.genGrow`` as its ``expr``. It draws the same random
    numbers, so a run gives the same trees with either.
    """
    if min_ > max_:
        raise ValueError(f"min_ must not exceed max_, but they are {min_} and {max_}.")
    subtree_slice = individual.searchSubtree(_draw_index(len(individual)))
    height = min_ + _draw_index(max_ - min_ + 1)
    nodes = []
    pending = [(0, individual[subtree_slice.start].ret)]
    while pending:
        depth, node_type = pending.pop()
        is_leaf = depth == height or (depth >= min_ and random() < pset.terminalRatio)
        choices = pset.terminals[node_type] if is_leaf else pset.primitives[node_type]
        if not choices:
            raise IndexError(f"The primitive set has no {'terminal' if is_leaf else 'primitive'} of type {node_type}.")
        node = choices[_draw_index(len(choices))]
        if not is_leaf:
            for argument_type in reversed(node.args):
                pending.append((depth + 1, argument_type))
        nodes.append(node() if type(node) is gp.MetaEphemeral else node)
    list.__setitem__(individual, subtree_slice, nodes)
    return (individual,)


def _draw_index(count: int) -> int:
    """Return the same draw as ``random.randrange(count)``, without its argument checks."""
    bit_count = count.bit_length()
    while (draw := getrandbits(bit_count)) >= count > 0:
        pass
    return draw
