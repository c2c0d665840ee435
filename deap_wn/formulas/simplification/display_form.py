"""The display form of a model. Wherever it is finite, it equals the model up to rounding."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...machine.intervals import compute_proven_bounds
from ...machine.programs import Programs
from ...machine.tokens import Input, Token, Tokens, fold_tree, get_arity, get_built_in_label, substitute_inputs
from ...primitives.foreign import Foreign
from ...primitives.operation import BuiltIn, Operation
from ...primitives.table import BUILT_INS, MAGNITUDE_VARIANTS
from ..groups import Groups
from ..infix import round_for_display
from ..traced_primitives import inline_taken_branch, is_protected
from .identities import simplify

FULL_PRECISION_DIGITS = 17
"""The number of significant digits that distinguishes any two floats."""
_MIN_DIGITS = 4
_TOLERANCE = 1e-3
"""The maximum rounding error, relative to the dispersion of the predictions or, beyond the data, to each prediction."""
_MAX_EXTRAPOLATION = 10.0
"""The distance beyond the training data up to which rounding is checked, in widths of each input's range."""
_EXTRAPOLATED_ROW_COUNT = 512
_MAX_PROTECTION_DEPTH = 20
"""A protection that encloses this many nested protections is kept, so that the time is linear in the tree size."""
_ABSOLUTE_EXPANSIONS: dict[Token, Tokens] = {
    BUILT_INS[a]: (BUILT_INS[b], BUILT_INS["abs"]) for a, b in MAGNITUDE_VARIANTS.items()
}
_TEST_MAGNITUDES = np.array([1e-300, 1e-30, 1e-9, 1e-4, 0.3, 1.0, 3.0, 1e4, 1e9, 1e30, 1e300])
_TEST_ARGUMENTS = np.concatenate([-_TEST_MAGNITUDES, [0.0], _TEST_MAGNITUDES])
"""A protection acts at zero, on one side of it, or beyond a threshold, so these arguments reach each of its cases."""
_MAX_TESTED_ARITY = 3
_PROPAGATES_INFINITY = set("pos add sub mul add3 mul3 neg abs square cube sqrt psqrt log log_abs sin cos tan".split())
_ABSORBS_NAN = set("if_then_else lt le gt ge eq ne not_ and_ or_ xor".split())


class _Propagation(NamedTuple):
    """Which non-finite values of a subtree are certain to make the whole formula non-finite."""

    nan: bool = True
    infinity: bool = True


class _Subtree(NamedTuple):
    tokens: Tokens
    protection_depth: int


def _is_protection(operation: Operation, arguments: list[Tokens]) -> bool:
    if not isinstance(operation, BuiltIn):
        return isinstance(operation, Foreign) and operation.trace is not None and is_protected(operation.trace)
    if operation.label in ("max", "min"):
        return any(isinstance(argument[0], float) for argument in arguments)
    return operation.label == "abs" or operation.unprotected is not None


def _get_inactive_form(protection: Operation, arguments: list[Tokens], ranges: np.ndarray) -> Tokens | None:
    """Return the subtree without the ``protection`` at its root, or None if that may be active within ``ranges``."""
    if isinstance(protection, Foreign):
        return None if protection.trace is None else inline_taken_branch(protection.trace, arguments, ranges)
    assert isinstance(protection, BuiltIn)
    if protection.unprotected:
        unprotected_name, is_inactive = protection.unprotected
        bounds = compute_proven_bounds(arguments[protection.guarded_index], *ranges)
        return sum(arguments, (BUILT_INS[unprotected_name],)) if is_inactive(*bounds) else None
    if protection.label == "abs":
        return arguments[0] if compute_proven_bounds(arguments[0], *ranges)[0] >= 0 else None
    (limit,), inner = arguments if isinstance(arguments[0][0], float) else arguments[::-1]
    assert isinstance(limit, float)
    low, high = compute_proven_bounds(inner, *ranges)
    is_within_limit = low >= limit if protection.label == "max" else high <= limit
    return inner if is_within_limit else None


def _get_equivalent_form(
    operation: Operation, arguments: list[Tokens], ranges: np.ndarray, propagation: _Propagation
) -> Tokens | None:
    """As `_get_inactive_form`, but only if the protection acts nowhere that the unprotected formula is finite."""
    if len(arguments) > _MAX_TESTED_ARITY or get_built_in_label(operation) in ("abs", "max", "min"):
        return None
    argument_ranges = np.array([compute_proven_bounds(argument, *ranges) for argument in arguments]).T
    placeholders: list[Tokens] = [(Input(index),) for index in range(len(arguments))]
    unprotected = _get_inactive_form(operation, placeholders, argument_ranges)
    if unprotected is None:
        return None
    constants = tuple(float(low) if low == high else None for low, high in argument_ranges.T)
    if not _is_equivalent(operation, unprotected, constants, propagation):
        return None
    return substitute_inputs(unprotected, arguments)


@lru_cache(maxsize=1024)
def _is_equivalent(
    operation: Operation, unprotected: Tokens, constants: tuple[float | None, ...], propagation: _Propagation
) -> bool:
    """Test whether ``unprotected`` differs from ``operation`` only in non-finite values that reach the root."""
    axes = [_TEST_ARGUMENTS if constant is None else [constant] for constant in constants]
    protected: Tokens = (operation, *map(Input, range(len(constants))))
    expected, actual = Programs.from_tokens([protected, unprotected]).predict(np.array(list(itertools.product(*axes))))
    is_equal = np.isclose(actual, expected, rtol=1e-9, atol=1e-300, equal_nan=True)
    return bool((is_equal | (propagation.nan & np.isnan(actual)) | (propagation.infinity & np.isinf(actual))).all())


def _compute_propagation(tokens: Tokens) -> list[_Propagation]:
    """Return the `_Propagation` of the subtree at each index."""
    propagations = []
    pending = [_Propagation()]
    for token in tokens:
        propagation = pending.pop()
        label = get_built_in_label(token)
        propagations.append(propagation)
        propagates_nan = propagation.nan and isinstance(token, BuiltIn) and label not in _ABSORBS_NAN
        for index in reversed(range(get_arity(token))):
            is_preserved = label in _PROPAGATES_INFINITY or (label == "div" and index == 0)
            pending.append(_Propagation(propagates_nan, propagation.infinity and is_preserved))
    return propagations


def remove_inactive_protections(tokens: Tokens, ranges: np.ndarray, *, is_for_display: bool = False) -> Tokens:
    """Remove the protections, such as ``pdiv`` or ``max(0.05, u)``, that are provably inactive within ``ranges``.

    With ``is_for_display``, a protection stays unless the result equals the tree wherever the result is finite.
    """
    propagations = _compute_propagation(tokens)

    def visit(token: Token, subtrees: list[_Subtree]) -> _Subtree:
        arguments = [subtree.tokens for subtree in subtrees]
        propagation = propagations.pop()
        original = sum(arguments, (token,))
        depth = max((subtree.protection_depth for subtree in subtrees), default=0)
        if not (isinstance(token, Operation) and _is_protection(token, arguments)):
            return _Subtree(original, depth)
        if depth >= _MAX_PROTECTION_DEPTH:
            unprotected = None
        elif is_for_display:
            unprotected = _get_equivalent_form(token, arguments, ranges, propagation)
        else:
            unprotected = _get_inactive_form(token, arguments, ranges)
        return _Subtree(unprotected or original, depth + 1)

    return fold_tree(tokens, visit).tokens


def _unwrap_built_in(token: Token) -> Token:
    """Replace a user primitive that wraps an unprotected built-in with that built-in. Protections keep their names."""
    unwrapped = token.canonical if isinstance(token, Foreign) else token
    return unwrapped if isinstance(unwrapped, BuiltIn) and not unwrapped.unprotected else token


def to_display_form(tokens: Tokens, ranges: np.ndarray | None) -> Tokens:
    """Simplify the tree, remove inactive protections, and expand calls such as ``psqrt(u)`` to ``sqrt(abs(u))``."""
    tokens = simplify(tuple(map(_unwrap_built_in, tokens)))
    if ranges is not None:
        tokens = remove_inactive_protections(tokens, ranges, is_for_display=True)
    return tuple(part for token in tokens for part in _ABSOLUTE_EXPANSIONS.get(token, (token,)))


def round_display_constants(tokens: Tokens, digits: int) -> Tokens:
    return tuple(round_for_display(token, digits) if isinstance(token, float) else token for token in tokens)


def _compute_dispersion(values: np.ndarray) -> float:
    """Return the standard deviation, or the interdecile range if that is smaller and nonzero, as with outliers."""
    if len(values) == 0:
        return 0.0
    # Normalize by the largest magnitude, so that squares neither overflow nor underflow.
    scale = np.abs(values).max() or 1.0
    return scale * min(np.std(values / scale), np.ptp(np.percentile(values / scale, [10, 90])) or np.inf)


def _extrapolate_rows(rows: np.ndarray, groups: Groups) -> np.ndarray:
    """Return training rows in which some of the numeric inputs are moved, up to `_MAX_EXTRAPOLATION` ranges out."""
    rng = np.random.default_rng(0)
    low, high = rows.min(axis=0), rows.max(axis=0)
    shape = (_EXTRAPOLATED_ROW_COUNT, rows.shape[1])
    margins = _MAX_EXTRAPOLATION * rng.random((shape[0], 1)) * (high - low)
    moved = low - margins + rng.random(shape) * (high - low + 2 * margins)
    is_moved = rng.random(shape) < np.linspace(0.3, 1, shape[0])[:, None]
    is_moved[:, list(groups.levels)] = False
    return np.where(is_moved, moved, rows[rng.integers(len(rows), size=shape[0])])


@np.errstate(all="ignore")
def find_sufficient_digits(
    display_form: Tokens, exact_form: Tokens, rows: np.ndarray, groups: Groups, target_std: float
) -> int:
    """Return the fewest digits at which ``display_form`` matches ``exact_form``, on ``rows`` and in extrapolation.

    The tolerance is relative to the dispersion of the predictions or, if they are all equal, to ``target_std``. In
    extrapolation, a relative error is allowed too.
    """
    display_form = groups.expand_constants(display_form, rows.shape[1])
    extrapolated_rows = _extrapolate_rows(rows, groups)
    expected = Programs.from_tokens([exact_form]).predict(rows)[0]
    is_finite = np.isfinite(expected)
    tolerance = _TOLERANCE * (_compute_dispersion(expected[is_finite]) or target_std)
    extrapolated_expected = Programs.from_tokens([exact_form]).predict(extrapolated_rows)[0]
    for digits in range(_MIN_DIGITS, FULL_PRECISION_DIGITS):
        program = Programs.from_tokens([round_display_constants(display_form, digits)])
        extrapolated = program.predict(extrapolated_rows)[0]
        is_close = np.isclose(extrapolated, extrapolated_expected, rtol=_TOLERANCE, atol=tolerance) | ~np.isfinite(
            extrapolated
        )
        if is_close.all() and np.allclose(program.predict(rows)[0][is_finite], expected[is_finite], 0, tolerance):
            return digits
    return FULL_PRECISION_DIGITS
