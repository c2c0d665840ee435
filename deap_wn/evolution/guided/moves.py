"""The moves of `mutGuided`. Each takes a `SubtreeGenerator` and a subtree ``u``, and returns the replacement nodes.

To add a move, write such a function and give it a weight in `MOVES`. Checkpoints hash the names of the moves.
"""

from collections.abc import Callable, Mapping

from ..weighted_sum_codec import Nodes
from .grammar import draw_item, find_sites
from .subtree_generator import SubtreeGenerator

Move = Callable[[SubtreeGenerator, Nodes], Nodes]

OUTERMOST_SUBTREE_PROBABILITY = 0.5
"""The probability of choosing the first subtree below the root of ``u``, and not a uniformly drawn one."""


def extend(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    """Combine ``u`` with a random subtree."""
    return generator.combine_subtrees(u, generator.generate_subtree())


def extend_by_sibling(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    """Combine ``u`` with a copy that has another input."""
    return generator.combine_subtrees(u, generator.substitute_input(u))


def wrap(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    return generator.wrapped(u)


def shift_inside(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    """Return ``u + q``, with a zero inside the range of the data."""
    return generator.add_shift(u, generator.grammar.inside)


def shift_outside(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    """Return ``u + q``, with a zero just outside the range of the data."""
    return generator.add_shift(u, generator.grammar.outside)


def replace(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    return generator.generate_subtree()


def _draw_proper_subtree(generator: SubtreeGenerator, u: Nodes) -> Nodes | None:
    sites = [site for site in find_sites(u, generator.grammar.sum_codec) if site[0]] if len(u) > 1 else []
    if not sites:
        return None
    start, end = (
        sites[-1] if generator.rng.random() < OUTERMOST_SUBTREE_PROBABILITY else draw_item(generator.rng, sites)
    )
    return u[start:end]


def cut_back(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    """Return a proper subtree of ``u`` (hoist mutation), or a new leaf if it has none."""
    return _draw_proper_subtree(generator, u) or generator.generate_leaf()


def change_function(generator: SubtreeGenerator, u: Nodes) -> Nodes:
    """Return a new function of a proper subtree of ``u``. If it has none, return a donor subtree with another input."""
    subtree = _draw_proper_subtree(generator, u)
    return generator.wrapped(subtree) if subtree else generator.substitute_input(generator.copy_donor_subtree())


MOVES: Mapping[Move, float] = {
    extend: 35,
    extend_by_sibling: 7,
    wrap: 12,
    shift_inside: 3,
    shift_outside: 3,
    replace: 14,
    cut_back: 14,
    change_function: 12,
}
"""The sampling weight of each move."""
