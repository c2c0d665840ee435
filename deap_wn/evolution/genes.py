"""Toolbox operators for multi-gene GP, with the rules and defaults of GPTIPS 2 (Searson, 2015).

An individual is a list of ``gp.PrimitiveTree`` genes, which stands for their least-squares weighted sum.
The operators change the list and never a gene, so clones may share their genes. They draw from ``rng``,
by default the generator behind ``random.seed``.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

from deap import gp

from ..machine.encoding import with_value
from ..machine.sets import get_uniform_range
from .generators import GLOBAL_RNG

TRIES = 10
CONSTANT_PROBABILITY = 0.1

Genes = list[gp.PrimitiveTree]


def genGenes(pset: gp.PrimitiveSet, max_genes: int = 4, max_height: int = 3, *, rng: Random = GLOBAL_RNG) -> Genes:
    """From one to `max_genes` distinct genes, by ramped half-and-half; for ``tools.initIterate``.

    A leaf is a constant one time in ten, whatever the number of inputs.
    """
    genes: Genes = []
    for _ in range(rng.randint(1, max_genes)):
        drawn = (_random_tree(pset, max_height, rng, grow=rng.random() < 0.5) for _ in range(TRIES))
        if gene := next((gene for gene in drawn if gene not in genes), None):
            genes.append(gene)
    return genes


def cxGenes(
    first: Genes,
    second: Genes,
    max_genes: int = 4,
    max_height: int = 3,
    high_level: float = 0.2,
    *,
    rng: Random = GLOBAL_RNG,
) -> tuple[Genes, Genes]:
    """Exchange whole genes with probability `high_level`, or else subtrees of one gene of each parent.

    Parameters
    ----------
    first, second : list of gp.PrimitiveTree
        The parents, which become the children.
    max_genes, max_height : int
        Limits on the children. A lone leaf has height 0.
    high_level : float
        Two parents of one gene each always exchange subtrees.
    """
    if rng.random() < high_level and len(first) + len(second) > 2:
        (kept_1, given_1), (kept_2, given_2) = _divide(first, rng), _divide(second, rng)
        first[:], second[:] = (kept_1 + given_2)[:max_genes], (kept_2 + given_1)[:max_genes]
    else:
        i, j = rng.randrange(len(first)), rng.randrange(len(second))
        first[i], second[j] = _swap_subtrees(first[i], second[j], max_height, rng)
    return first, second


def mutGene(individual: Genes, pset: gp.PrimitiveSet, max_height: int = 3, *, rng: Random = GLOBAL_RNG) -> tuple[Genes]:
    """Change one gene: replace a subtree (90%), redraw an input (5%) or nudge a constant (5%).

    A gene without the needed kind of leaf has a subtree replaced. After ten tries that all exceed
    `max_height`, the individual stays as it was.
    """
    index = rng.randrange(len(individual))
    gene, kind = individual[index], rng.random()
    leaves = [i for i, node in enumerate(gene) if node.arity == 0]
    if kind < 0.05 and (constants := [i for i in leaves if _is_constant(gene[i])]):
        i = rng.choice(constants)
        individual[index] = _replace(gene, i, [with_value(type(gene[i]), rng.gauss(gene[i].value, 0.1))])
    elif kind > 0.95 and (inputs := [i for i in leaves if not _is_constant(gene[i])]):
        individual[index] = _replace(gene, rng.choice(inputs), [rng.choice(_terminals(pset)[0])])
    else:
        mutants = (_replace(gene, rng.randrange(len(gene)), _random_tree(pset, max_height, rng)) for _ in range(TRIES))
        individual[index] = next((mutant for mutant in mutants if mutant.height <= max_height), gene)
    return (individual,)


def _is_constant(node: gp.Terminal) -> bool:
    return isinstance(type(node), gp.MetaEphemeral)


def _terminals(pset: gp.PrimitiveSet) -> tuple[list[gp.Terminal], list[gp.MetaEphemeral]]:
    """The inputs, with any named constants, and the classes of the ephemeral constants."""
    terminals = pset.terminals[pset.ret]
    return [t for t in terminals if not isinstance(t, type)], [t for t in terminals if isinstance(t, type)]


def _random_tree(pset: gp.PrimitiveSet, max_height: int, rng: Random, grow: bool = False) -> gp.PrimitiveTree:
    def create_leaf() -> gp.Terminal:
        is_constant = constants and rng.random() < CONSTANT_PROBABILITY
        return _create_constant(rng.choice(constants), rng) if is_constant else rng.choice(inputs)

    inputs, constants = _terminals(pset)
    return gp.PrimitiveTree(node if node.arity else create_leaf() for node in _generate(pset, max_height, grow, rng))


def _generate(pset: gp.PrimitiveSet, max_height: int, grow: bool, rng: Random) -> list[Any]:
    """Return a tree with the draws of ``gp.generate``, which can use only the global generator."""
    height = rng.randint(0, max_height)
    nodes, pending = [], [(0, pset.ret)]
    while pending:
        depth, node_type = pending.pop()
        if depth == height or (grow and depth > 0 and rng.random() < 0.5):
            terminal = rng.choice(pset.terminals[node_type])
            nodes.append(_create_constant(terminal, rng) if isinstance(terminal, gp.MetaEphemeral) else terminal)
        else:
            nodes.append(rng.choice(pset.primitives[node_type]))
            pending += [(depth + 1, argument_type) for argument_type in reversed(nodes[-1].args)]
    return nodes


def _create_constant(ephemeral: gp.MetaEphemeral, rng: Random) -> gp.Terminal:
    uniform_range = get_uniform_range(ephemeral)
    return with_value(ephemeral, rng.uniform(*uniform_range)) if uniform_range else ephemeral()


def _replace(gene: gp.PrimitiveTree, root: int, subtree: Sequence[Any]) -> gp.PrimitiveTree:
    return gp.PrimitiveTree([*gene[:root], *subtree, *gene[gene.searchSubtree(root).stop :]])


def _divide(genes: Genes, rng: Random) -> tuple[Genes, Genes]:
    """The genes to keep and to give: each is given with probability 0.5, and at least one is."""
    given = [i for i in range(len(genes)) if rng.random() < 0.5] or [rng.randrange(len(genes))]
    return [gene for i, gene in enumerate(genes) if i not in given], [genes[i] for i in given]


def _swap_subtrees(
    a: gp.PrimitiveTree, b: gp.PrimitiveTree, max_height: int, rng: Random
) -> tuple[gp.PrimitiveTree, ...]:
    # Unlike in gp.cxOnePoint, a root may be chosen, so that a lone leaf can grow.
    for _ in range(TRIES):
        i, j = rng.randrange(len(a)), rng.randrange(len(b))
        children = _replace(a, i, b[b.searchSubtree(j)]), _replace(b, j, a[a.searchSubtree(i)])
        if all(child.height <= max_height for child in children):
            return children
    return a, b
