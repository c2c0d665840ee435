"""Unit conversion of trees. The search uses inputs divided by their scales; results use the original units."""

import math
from typing import NamedTuple

import numpy as np

from ..machine.tokens import Input, Token, Tokens, apply_primitive, find_subtree_end, fold_tree, get_built_in_label
from ..primitives.operation import Operation
from ..primitives.table import BUILT_INS, EXPONENTS, MAGNITUDE_VARIANTS
from .simplification.normal_form import MAX_EXP_OFFSET

_UNPROTECTED_VARIANTS: dict[Token, Token] = {BUILT_INS[a]: BUILT_INS[b] for a, b in MAGNITUDE_VARIANTS.items()}
_MUL, _DIV, _INV = (BUILT_INS[name] for name in ("mul", "div", "inv"))
_PARITY = {"cos": 1.0, "sin": -1.0, "tanh": -1.0}
_EXPONENTS = EXPONENTS | {"psqrt": 0.5}


class Affine(NamedTuple):
    """``factor * tokens + offset``. In this form, the scale factors of subtrees merge as they propagate to the root."""

    factor: float
    tokens: Tokens
    offset: float = 0.0
    is_nonnegative: bool = False
    """Whether ``tokens`` is non-negative on the whole input domain."""

    def absorb_offset(self) -> Affine:
        """Return an equal `Affine` with zero offset."""
        if not self.tokens:
            return Affine(self.offset, (), 0.0)
        if not self.offset:
            return self
        shift = self.offset / self.factor
        return Affine(
            self.factor, apply_primitive("add", self.tokens, (shift,)), 0.0, self.is_nonnegative and shift >= 0
        )

    def to_tokens(self) -> Tokens:
        factor, tokens, _, _ = self.absorb_offset()
        if not tokens:
            return (factor,)
        if factor == 1:
            return tokens
        # Multiply the start operand of a product, so that it prints as 2*a*b/c.
        start = next(index for index, token in enumerate(tokens) if token not in (_MUL, _DIV))
        head = (_DIV, factor) if tokens[start] is _INV else (_MUL, factor, tokens[start])
        return (*tokens[:start], *head, *tokens[start + 1 :])

    def scale_by(self, multiplier: float) -> Affine:
        if multiplier == 0:
            return Affine(0.0, ())
        return Affine(self.factor * multiplier, self.tokens, self.offset * multiplier, self.is_nonnegative)


def _add_affine(a: Affine, b: Affine) -> Affine:
    if not a.tokens or not b.tokens:
        return (a if a.tokens else b)._replace(offset=a.offset + b.offset)
    ratio = a.factor / b.factor
    tokens = apply_primitive("add", Affine(ratio, a.tokens).to_tokens(), b.tokens)
    return Affine(b.factor, tokens, a.offset + b.offset, a.is_nonnegative and b.is_nonnegative and ratio > 0)


def _multiply_affine(a: Affine, b: Affine) -> Affine:
    if not a.tokens or not b.tokens:
        return b.scale_by(a.offset) if b.tokens else a.scale_by(b.offset)
    a, b = a.absorb_offset(), b.absorb_offset()
    if a.tokens[0] is _INV or (b.tokens[0] in (_MUL, _DIV) and a.tokens[0] not in (_MUL, _DIV)):
        a, b = b, a
    return Affine(a.factor * b.factor, _multiply_trees(a.tokens, b.tokens), 0.0, a.is_nonnegative and b.is_nonnegative)


def _multiply_trees(a: Tokens, b: Tokens) -> Tokens:
    """Return the product with its divisors last, so that it prints as a*b/c."""
    if b[0] is _INV:
        return apply_primitive("div", a, b[1:])
    if a[0] is _DIV:
        end = find_subtree_end(a, 1)
        return apply_primitive("div", _multiply_trees(a[1:end], b), a[end:])
    return apply_primitive("mul", a, b)


def _exponentiate_affine(a: Affine, exponent: float, is_absolute: bool) -> Affine:
    factor, tokens, _, is_nonnegative = a.absorb_offset()
    if not tokens:
        return Affine(0.0, (), math.pow(abs(factor) if is_absolute else factor, exponent))
    if not is_absolute:
        name = next(name for name, value in _EXPONENTS.items() if value == exponent)
        return Affine(factor**exponent, apply_primitive(name, tokens), 0.0, is_nonnegative or exponent == 2)
    tokens = apply_primitive("psqrt", tokens) if exponent == 0.5 else apply_primitive("ppow", tokens, (exponent,))
    return Affine(abs(factor) ** exponent, _unprotect_root(tokens) if is_nonnegative else tokens, 0.0, True)


def _unprotect_root(tokens: Tokens) -> Tokens:
    """Replace the root, which applies to an absolute value, with its unprotected variant."""
    return (_UNPROTECTED_VARIANTS[tokens[0]], *tokens[1:])


def _apply_operation(operation: Operation, arguments: list[Affine]) -> Affine:
    name = get_built_in_label(operation)
    a, b = arguments[0], arguments[-1]
    if name in ("add", "sub"):
        return _add_affine(a, b.scale_by(1.0 if name == "add" else -1.0))
    if name in ("mul", "div"):
        return _multiply_affine(a, b if name == "mul" else _exponentiate_affine(b, -1.0, is_absolute=False))
    if name == "neg":
        return a.scale_by(-1.0)
    if name in _EXPONENTS:
        return _exponentiate_affine(a, _EXPONENTS[name], is_absolute=name.endswith("sqrt"))
    if name == "ppow" and not b.tokens:
        return _exponentiate_affine(a, b.offset, is_absolute=True)
    if name == "pow" and not b.tokens and (a.is_nonnegative or not b.offset.is_integer()):
        return _exponentiate_affine(a, b.offset, is_absolute=True)
    if name in ("log", "log_abs") and a.tokens:
        factor, tokens, _, is_nonnegative = a.absorb_offset()
        tokens = apply_primitive("log_abs", tokens)
        return Affine(1.0, _unprotect_root(tokens) if is_nonnegative else tokens, math.log(abs(factor)))
    if name == "exp" and a.tokens:
        extracted_offset = a.offset if abs(a.offset) < MAX_EXP_OFFSET else 0.0
        argument = a._replace(offset=a.offset - extracted_offset)
        return Affine(math.exp(extracted_offset), apply_primitive("exp", argument.to_tokens()), 0.0, True)
    if name in _PARITY and a.factor < 0:
        return Affine(_PARITY[name], (operation, *a.scale_by(-1.0).to_tokens()))
    return Affine(1.0, sum((argument.to_tokens() for argument in arguments), (operation,)))


def rescale_inputs(tokens: Tokens, factors: np.ndarray, nonnegative_mask: np.ndarray) -> Affine:
    """Return the tree with each input ``x`` replaced by ``factor * x``, using as few constants as possible.

    Roots, powers and logarithms apply to absolute values, so that they are finite on the whole input domain. Their
    unprotected variants are used where the inputs in ``nonnegative_mask`` imply a non-negative argument.
    """

    def visit(token: Token, arguments: list[Affine]) -> Affine:
        if isinstance(token, Input):
            return Affine(float(factors[token.column]), (token,), 0.0, bool(nonnegative_mask[token.column]))
        if isinstance(token, Operation):
            return _apply_operation(token, arguments) if arguments else Affine(1.0, (token,))
        return Affine(0.0, (), token)

    return fold_tree(tokens, visit)


def split_outer_sum(tokens: Tokens) -> list[Tokens]:
    """Return the terms of the outermost sum of ``tokens``, without their signs."""
    terms = []
    index = 0
    while index < len(tokens):
        if get_built_in_label(tokens[index]) in ("add", "sub", "add3", "neg"):
            index += 1
            continue
        end = find_subtree_end(tokens, index)
        terms.append(tokens[index:end])
        index = end
    return terms
