"""Simple constants, such as integers, small fractions and multiples of pi, as candidates for `snapped`."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from ..formulas.infix import MAX_FRACTION_TERM
from ..formulas.simplification.allowed_primitives import get_canonical_name
from ..formulas.simplification.normal_form import HALF_PI
from ..machine.tokens import Tokens, get_arity
from ..primitives.operation import Operation

RoundingCandidates = tuple[np.ndarray, np.ndarray]
RoundingRule = Callable[..., RoundingCandidates]
"""A `CandidateProposer` that also takes the constants' ``grids``, their standard ``errors``, and ``max_reward``."""

EXPONENT_SPACING = 0.5
"""The spacing of simple exponents."""
MIN_EXPONENT = 0.1
"""A power with a smaller exponent approximates a logarithm plus an implicit intercept."""

_RARITY_BY_MULTIPLIER = {1.0: 1.0, math.pi: 6.0, 1 / math.pi: 6.0} | dict.fromkeys(
    [math.pi**2, math.pi**-2, math.sqrt(math.tau), 1 / math.sqrt(math.tau)], 40.0
)
"""The multipliers of a fraction, and how many times rarer than 1 each is in scientific formulas."""
_SIMPLE_DENOMINATORS = np.array([*range(1, 11), 12, 16, 32.0])
_MAX_INTEGER = 1e6
_DIGIT_COUNTS = np.arange(1, 7.0)[:, None]
_DECIMAL_RARITY = 100.0
_MIN_SPACING = 8.0
"""In standard errors: the spacing that equally simple values need. A less precise constant is near one by chance."""

# Each row is a family of fractions, with one multiplier and one denominator.
_MULTIPLIERS, _DENOMINATORS = (
    grid.reshape(-1, 1) for grid in np.meshgrid(list(_RARITY_BY_MULTIPLIER), _SIMPLE_DENOMINATORS)
)
_MAX_NUMERATORS = np.where((_MULTIPLIERS == 1) & (_DENOMINATORS == 1), _MAX_INTEGER, MAX_FRACTION_TERM)
_RARITIES = np.tile(list(_RARITY_BY_MULTIPLIER.values()), len(_SIMPLE_DENOMINATORS))[:, None]
_SPACINGS = _MULTIPLIERS / _DENOMINATORS**2 / _RARITIES


@np.errstate(all="ignore")
def _find_nearest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each family of simple constants, the member nearest to each value and the family's spacing."""
    numerators = np.round(values / _MULTIPLIERS * _DENOMINATORS)
    is_simple = (numerators != 0) & (np.abs(numerators) <= _MAX_NUMERATORS)
    fractions = np.where(is_simple, numerators * _MULTIPLIERS / _DENOMINATORS, np.nan)
    steps = 10 ** (np.floor(np.log10(np.abs(values))) + 1 - _DIGIT_COUNTS)
    spacings = np.vstack([np.broadcast_to(_SPACINGS, fractions.shape), steps / _DECIMAL_RARITY])
    return np.vstack([fractions, np.round(values / steps) * steps]), spacings


def is_simple_constant(values: np.ndarray, decimals: bool = True) -> np.ndarray:
    """Return a mask of the values that are simple constants, which a fit does not reach by chance.

    Without ``decimals``, only small fractions count.
    """
    nearest = _find_nearest(values)[0][: None if decimals else len(_MULTIPLIERS)]
    is_simple = (values == 0) | (np.abs(nearest - values) <= 1e-14 * np.abs(values)).any(axis=0)
    return is_simple if decimals else is_simple & (np.abs(values) <= MAX_FRACTION_TERM)


@np.errstate(all="ignore")
def propose_simple_constants(
    values: np.ndarray, grids: np.ndarray, errors: np.ndarray, max_reward: float
) -> RoundingCandidates:
    """Propose integers, simple fractions, multiples of pi and short decimals.

    The reward is twice the log odds against a constant with these standard ``errors`` being so near by chance.
    """
    candidates, spacings = _find_nearest(values)
    # An exponent is never a multiple of pi.
    candidates[: len(_MULTIPLIERS)][(_MULTIPLIERS != 1) & (grids == EXPONENT_SPACING)] = np.nan
    rewards = 2 * np.log(spacings / (_MIN_SPACING * errors))
    # The reward still rises slowly beyond its limit, so that the simpler of two good candidates is preferred.
    return candidates, np.minimum(rewards, max_reward + np.log1p(np.maximum(rewards - max_reward, 0)))


def get_grid_spacings(tokens: Tokens) -> np.ndarray:
    """Return, for each constant, the spacing of its simplest values if it is an exponent or a phase, or else NaN."""
    grids = []
    pending = [math.nan]
    for token in tokens:
        grid = pending.pop()
        name = get_canonical_name(token) if isinstance(token, Operation) else None
        if isinstance(token, float):
            grids.append(grid)
        elif name in ("pow", "ppow"):
            pending += [EXPONENT_SPACING, math.nan]
        else:
            is_phase = name in ("sin", "cos") or (name in ("add", "sub") and grid == HALF_PI)
            pending += [HALF_PI if is_phase else math.nan] * get_arity(token)
    return np.array(grids)


def find_free_constants(trees: Sequence[Tokens], step: float) -> np.ndarray:
    """Return a mask of the nodes that a refit may change: all constants except exponents divisible by ``step``."""
    tokens = list(chain.from_iterable(trees))
    free_mask = np.array([isinstance(token, float) for token in tokens], bool)
    is_multiple = np.array([token % step == 0 for token in tokens if isinstance(token, float)], bool)
    is_exponent = np.concatenate([[], *map(get_grid_spacings, trees)]) == EXPONENT_SPACING
    free_mask[free_mask] = ~(is_multiple & is_exponent)
    return free_mask


def propose_exponents_and_phases(
    values: np.ndarray, grids: np.ndarray, errors: np.ndarray, max_reward: float
) -> RoundingCandidates:
    """Propose multiples of 1/2 and of pi/2. They shorten a formula, so they get ``max_reward`` at any precision."""
    return (np.round(values / grids) * grids)[None], np.full((1, 1), max_reward)


def propose_zeros(values: np.ndarray, grids: np.ndarray, errors: np.ndarray, max_reward: float) -> RoundingCandidates:
    """Propose zero, which removes a shift or a term, for the constants that are not exponents or phases."""
    return np.where(np.isnan(grids), 0.0, np.nan)[None], np.full((1, 1), max_reward)
