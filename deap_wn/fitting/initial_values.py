"""Random initial values for a form's constants, in the units of the data.

The form is traversed from its root, whose values should have the scale of the target. Each operation derives a target
scale for its arguments: an exponent is near 1, a factor compensates for the other factor, and a term that is added to
an input either shifts its range to zero or has about its magnitude. Each constant is drawn from its target scale.
"""

from typing import NamedTuple

import numpy as np

from ..formulas.forms import Form
from ..machine.programs import Programs
from ..machine.tokens import Input, Token, fold_tree
from ..primitives.operation import Operation
from ..primitives.table import EXPONENTS
from .dataset import Dataset

_SAMPLE_SIZE = 32
_POSITIVE_PROBABILITY = 0.7
"""The probability of a positive value. Users write their forms so that most constants are positive."""
_LOG10_STD = 0.4
"""In decades: the standard deviation of a constant's magnitude about its target scale."""
_LOG10_ARGUMENT_RANGE = (-0.5, 2.5)
"""In decades: how much the argument of a non-periodic function may vary over the rows."""
_PERIODIC_FUNCTIONS = ("sin", "cos", "tan")
_POWERS = EXPONENTS | {"abs": 1.0}
_ADDITIVE_OPERATIONS = ("add", "sub", "max", "min", "hypot", "lt", "le", "gt", "ge")
"""Operations whose two arguments are in the same units."""


class _Node(NamedTuple):
    token: Token
    arguments: list[_Node]
    has_input: bool
    is_scalable: bool
    """Whether its constants can give it any magnitude."""

    @property
    def name(self) -> str:
        return self.token.canonical.label if isinstance(self.token, Operation) else ""


class _TargetScale(NamedTuple):
    """For each starting point, a subtree's values should be at a distance of about `size` from `center`."""

    center: np.ndarray | float = 0.0
    size: np.ndarray | float = 1.0

    @property
    def magnitude(self) -> np.ndarray:
        return np.abs(self.center) + self.size


def _build_tree(form: Form) -> _Node:
    def visit(token: Token, arguments: list[_Node]) -> _Node:
        if isinstance(token, Input):
            is_input = token.column < len(form.inputs)
            return _Node(token, [], has_input=is_input, is_scalable=not is_input)
        node = _Node(token, arguments, any(argument.has_input for argument in arguments), False)
        scalable = [argument.is_scalable for argument in arguments]
        if node.name in ("mul", "div", "neg", *_POWERS):
            return node._replace(is_scalable=any(scalable))
        if node.name in _ADDITIVE_OPERATIONS:
            return node._replace(is_scalable=all(scalable))
        return node._replace(is_scalable=node.name == "pow" and scalable[0])

    return fold_tree(form.tokens, visit)


@np.errstate(all="ignore")
def draw_initial_values(
    form: Form, data: Dataset, preset_values: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a copy of ``preset_values``, of shape (n_starts, n_constants), with a random value for each NaN."""
    sampler = _Sampler(form, data, preset_values.copy(), bounds, rng)
    target_size = sampler.sample_magnitude(np.tile(sampler.rows.y, sampler.column_shape))
    sampler.draw_subtree(_build_tree(form), _TargetScale(size=target_size))
    return sampler.values


class _Sampler:
    """Draws all the starting points at once. Arrays have shape (n_starts, 1) or (n_starts, n_rows)."""

    def __init__(
        self, form: Form, data: Dataset, values: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.form = form
        self.values = values
        self.bounds = bounds
        self.rng = rng
        self.rows = data.select_rows(rng.permutation(len(data))[:_SAMPLE_SIZE])
        self.column_shape = (len(values), 1)
        self.max_radians = len(data)  # The rows cannot resolve a higher frequency.

    def draw_subtree(self, node: _Node, scale: _TargetScale) -> np.ndarray:
        """Draw the constants of the subtree at ``node``, and return the subtree's values."""
        token = node.token
        if isinstance(token, float):
            return np.full(self.column_shape, token)
        if isinstance(token, Input):
            if node.has_input:
                return np.tile(self.rows.X[:, token.column], self.column_shape)
            return self.draw_constant(token.column - len(self.form.inputs), scale)
        if node.name in ("mul", "div", "pow", *_ADDITIVE_OPERATIONS):
            arguments = self.draw_operands(node, scale)
        else:
            arguments = [
                self.draw_subtree(argument, self.derive_argument_scale(node.name, scale)) for argument in node.arguments
            ]
        table = np.stack(np.broadcast_arrays(*arguments or [np.zeros(self.column_shape)]))
        operation = Programs.from_tokens([(token, *map(Input, range(len(arguments))))])
        return operation.predict(table.reshape(len(table), -1).T).reshape(len(self.values), -1)

    def draw_constant(self, index: int, scale: _TargetScale) -> np.ndarray:
        low, high = self.bounds[:, index]
        values = self.values[:, index : index + 1]
        offset = self.choose_randomly(_POSITIVE_PROBABILITY, 1.0, -1.0) * scale.size * self.draw_lognormal(_LOG10_STD)
        drawn = scale.center + offset
        # A value outside the bounds is negated or, failing that, replaced with one inside them.
        inside = low + abs(offset) if high == np.inf else high - abs(offset)
        if np.isfinite(high - low):
            inside = self.rng.uniform(low, high, self.column_shape)
        for candidate in (drawn, -drawn, inside):
            np.copyto(values, candidate, where=np.isnan(values) & (low <= candidate) & (candidate <= high))
        np.copyto(values, np.clip(1.0, low, high), where=~np.isfinite(values))
        return values

    def derive_argument_scale(self, name: str, scale: _TargetScale) -> _TargetScale:
        """Return the scale for the argument of the function ``name``, given the ``scale`` of its result."""
        if name == "neg":
            return _TargetScale(-scale.center, scale.size)
        if name in _POWERS:
            return _TargetScale(size=scale.magnitude ** (1 / _POWERS[name]))
        if name in _PERIODIC_FUNCTIONS:
            return _TargetScale(size=self.max_radians ** self.rng.random(self.column_shape))
        # Most arguments are small. Narrow peaks and steep steps are the exceptions.
        size = 10 ** self.rng.triangular(_LOG10_ARGUMENT_RANGE[0], 0.0, _LOG10_ARGUMENT_RANGE[1], self.column_shape)
        return _TargetScale(np.log(scale.magnitude) if name == "exp" else 0.0, size)

    def draw_operands(self, node: _Node, scale: _TargetScale) -> list[np.ndarray]:
        """Draw the less flexible operand of a binary operation first, and derive the other's scale from its values."""
        name = node.name
        a, b = node.arguments
        if name == "pow":
            is_reversed = b.has_input != a.is_scalable or not b.has_input
        else:
            is_reversed = (b.is_scalable, not b.has_input) < (a.is_scalable, not a.has_input)
        first, second = (b, a) if is_reversed else (a, b)
        if name in _ADDITIVE_OPERATIONS:
            first_scale = _TargetScale(-scale.center, scale.size) if name == "sub" and is_reversed else scale
            first_values = self.draw_subtree(first, first_scale if second.has_input else _TargetScale(size=scale.size))
            center = scale.center if name == "add" or is_reversed else -scale.center
            second_scale = self.derive_addend_scale(first_values, center, scale.size, name)
        elif name == "pow":
            first_values = self.draw_subtree(first, _TargetScale())
            if is_reversed:
                second_scale = self.derive_base_scale(first_values, first, scale)
            else:
                # a**b is exp(b*log(a)).
                log_base = np.log(abs(first_values))
                second_scale = self.derive_factor_scale(log_base, self.derive_argument_scale("exp", scale))
        else:
            first_scale = _TargetScale() if second.is_scalable or not first.has_input else scale
            first_values = self.draw_subtree(first, first_scale)
            factor = 1 / first_values if name == "div" and is_reversed else first_values
            second_scale = self.derive_factor_scale(factor, scale)
            if name == "div" and not is_reversed:
                second_scale = _TargetScale(size=1 / second_scale.magnitude)
        second_values = self.draw_subtree(second, second_scale)
        return [second_values, first_values] if is_reversed else [first_values, second_values]

    def derive_addend_scale(
        self, other: np.ndarray, center: np.ndarray | float, size: np.ndarray | float, name: str
    ) -> _TargetScale:
        """Choose randomly among four scales for an operand that is combined with the values ``other``.

        The operand cancels ``other`` at a random row, cancels it near an end of its range, has about its magnitude,
        or has the ``center`` and ``size`` of the result.
        """
        sign = -1.0 if name == "add" else 1.0
        difference = self.sample_difference(other)
        end = self.choose_randomly(0.5, other.min(axis=1, keepdims=True), other.max(axis=1, keepdims=True))
        centers = [center + sign * self.sample_value(other), sign * end, 0.0, center]
        sizes = [
            np.fmin(size, difference) * self.draw_lognormal(1.0) / 10,
            difference * self.draw_lognormal(1.0) / 3,
        ]
        sizes += [self.sample_magnitude(other) * self.draw_lognormal(1.0), size]
        probabilities = [0.5, 0.15, 0.25, 0.1] if other.shape[1] > 1 else [0.0, 0.0, 0.6, 0.4]
        choices = self.rng.choice(len(probabilities), self.column_shape, p=probabilities)
        return _TargetScale(np.choose(choices, np.broadcast_arrays(*centers)), np.choose(choices, sizes))

    def derive_factor_scale(self, other: np.ndarray, scale: _TargetScale) -> _TargetScale:
        center = np.nan_to_num(scale.center / self.sample_value(other), posinf=0, neginf=0)
        return _TargetScale(center, scale.size / self.sample_magnitude(other))

    def derive_base_scale(self, exponent: np.ndarray, exponent_node: _Node, scale: _TargetScale) -> _TargetScale:
        if exponent_node.has_input:  # The base is, for example, a yearly growth factor.
            center = self.choose_randomly(0.5, 1.0, 0.0)
            return _TargetScale(center, self.choose_randomly(0.5, 1 / self.sample_magnitude(exponent), 1.0))
        return _TargetScale(size=scale.magnitude ** (1 / exponent))

    def choose_randomly(self, probability: float, a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
        """Return, for each starting point, ``a`` with this ``probability`` and otherwise ``b``."""
        return np.where(self.rng.random(self.column_shape) < probability, a, b)

    def draw_lognormal(self, log10_std: float) -> np.ndarray:
        return 10 ** self.rng.normal(0.0, log10_std, self.column_shape)

    def sample_value(self, values: np.ndarray) -> np.ndarray:
        """Return, for each starting point, the value at a random data row."""
        return np.take_along_axis(values, self.rng.integers(values.shape[1], size=self.column_shape), axis=1)

    def sample_difference(self, values: np.ndarray) -> np.ndarray:
        """Return the absolute difference between two random rows; failing that, an absolute value; failing that, 1."""
        differences = abs(self.sample_value(values) - self.sample_value(values))
        return _replace_invalid(differences, _replace_invalid(abs(values[:, -1:]), 1.0))

    def sample_magnitude(self, values: np.ndarray) -> np.ndarray:
        """Return either an absolute value or a difference, since only differences matter in a phase or a date."""
        difference = self.sample_difference(values)
        return self.choose_randomly(0.5, difference, _replace_invalid(abs(self.sample_value(values)), difference))


def _replace_invalid(sizes: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    return np.where((sizes > 0) & (sizes < np.inf), sizes, fallback)
