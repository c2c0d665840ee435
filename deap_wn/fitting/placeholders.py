"""Random initial values for placeholder constants, scaled to the values of the operand that each acts on."""

import math
from random import Random

import numpy as np

from ..machine.interpreter import INPUT, RESULT, SCALAR, SLOT, Machine, run_forward_pass
from ..machine.jit import kernel, subroutine
from ..machine.programs import Programs, to_padded_columns
from .dataset import Dataset, find_extreme_rows

SCALE_PLACEHOLDER = math.inf
"""The placeholder for a factor near 1 / std(u), where u is the other operand."""
INSIDE_SHIFT_PLACEHOLDER = -math.inf
"""The placeholder for a shift that moves some value of u to about zero."""
OUTSIDE_SHIFT_PLACEHOLDER = math.nan
"""The placeholder for a shift that leaves zero just outside the range of u."""
_SAMPLE_SIZE = 64


@subroutine
def _compute_statistics(u: np.ndarray) -> tuple[float, float, float]:
    """Return the minimum, the maximum and the standard deviation."""
    minimum, maximum = u[0], u[0]
    total, squares = 0.0, 0.0
    for value in u:
        minimum, maximum = min(minimum, value), max(maximum, value)
        total += value - u[0]
        squares += (value - u[0]) ** 2
    return minimum, maximum, math.sqrt(max(squares / len(u) - (total / len(u)) ** 2, 0.0))


@subroutine
def _draw_value(placeholder: float, u: np.ndarray, a: float, b: float) -> float:
    """Return a value for ``placeholder``, given the operand ``u`` and two uniform random numbers in [0, 1)."""
    minimum, maximum, std = _compute_statistics(u)
    if placeholder == SCALE_PLACEHOLDER:
        # Mostly from 0.3 to 3, with a long tail for narrow peaks and high frequencies.
        return math.copysign(math.exp(2.3 * b - 1.2 + 5.0 * b**10), a - 0.5) / std
    if placeholder == INSIDE_SHIFT_PLACEHOLDER:
        return -u[int(a * len(u))] + 0.2 * (b - 0.5) * std
    margin = std * math.exp(1.0 - 6.0 * b * b)
    return margin - minimum if a < 0.7 else -margin - maximum


@kernel
def _fill_placeholders(stepper: Machine, starts: np.ndarray, inputs: np.ndarray, n: int, draws: np.ndarray) -> None:
    """Replace the placeholders. ``stepper`` treats each instruction as a tree, so that it runs one at a time."""
    code, values = stepper.code, stepper.values
    for tree in range(len(starts) - 1):
        first_pending = starts[tree]
        for index in range(starts[tree], starts[tree + 1]):
            for field in range(2, code.shape[1]):
                node = code[index, field] >> 3
                operand = code[index, 3 if field == 2 else 2]
                if code[index, field] & 7 != SCALAR or math.isfinite(values[node]):
                    continue
                for earlier in range(first_pending, index):
                    run_forward_pass(stepper, earlier, inputs, np.int64(0), n, stepper.stack[RESULT])  # type: ignore[arg-type]
                first_pending = index
                value = draws[index, 0] - 0.5
                if field == 2 and operand & 7 in (SLOT, INPUT):
                    u = (inputs if operand & 7 == INPUT else stepper.stack)[operand >> 3][:n]
                    value = _draw_value(values[node], u, draws[index, 0], draws[index, 1])
                    # In u + p*v, the new term starts smaller than u, which is the next instruction's other operand.
                    is_chained = (
                        values[node] == SCALE_PLACEHOLDER
                        and index + 1 < starts[tree + 1]
                        and code[index + 1, 2] == code[index, 1]
                    )
                    next_operand = code[index + 1, 3] if is_chained else SCALAR
                    if next_operand & 7 in (SLOT, INPUT):
                        table = inputs if next_operand & 7 == INPUT else stepper.stack
                        value *= 0.2 * _compute_statistics(table[next_operand >> 3][:n])[2]
                values[node] = value if math.isfinite(value) else 1.0


class PlaceholderInitializer:
    """Replaces placeholders with values computed on a small sample that includes each input's extremes."""

    def __init__(self, data: Dataset) -> None:
        extremes = data.X[find_extreme_rows(data.X)[:_SAMPLE_SIZE]]
        rows = np.vstack([extremes, data.sample(max(_SAMPLE_SIZE - len(extremes), _SAMPLE_SIZE // 2)).X])
        self._inputs = to_padded_columns(rows)
        self._row_count = len(rows)

    def fill_placeholders(self, programs: Programs, first_tree: int, rng: Random) -> None:
        """Replace the placeholders in the trees from index ``first_tree`` on, with values drawn from ``rng``."""
        count = int(programs.starts[-1])
        draws = np.frombuffer(rng.randbytes(8 * count), "<u4").reshape(count, 2) / 2**32
        stepper = programs.machine._replace(starts=np.arange(count + 1))
        _fill_placeholders(stepper, programs.starts[first_tree:], self._inputs, self._row_count, draws)
