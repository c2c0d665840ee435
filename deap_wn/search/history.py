"""`History`: the record of the best formula during `WNRegressor`'s search, and the calls of the user's callback."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ..fitting.losses import LOSSES
from ..formulas.groups import NO_GROUPS, Groups
from ..formulas.model import Model
from ..machine.programs import Programs
from ..machine.tokens import Tokens
from ..problem.problem import Problem

HISTORY_COLUMNS = {"steps": int, "seconds": float, "error": float, "size": int, "formula": str}
ERROR_SAMPLE_SIZE = 2000
DISPLAY_DIGITS = 4

HistoryRow = tuple[int, float, float, int, str]
"""The values of the `HISTORY_COLUMNS`, as built-in types."""


class Status(NamedTuple):
    """The argument of a callback: the steps and seconds of this fit, and the best formula so far."""

    steps: int
    seconds: float
    error: float
    size: int
    model: Model


class History:
    """The history of one fit.

    Attributes
    ----------
    is_stopped : bool
        Whether the callback or Ctrl-C has ended the search.
    """

    def __init__(
        self, problem: Problem, callback: Callable[[Status], Any] | None, show_progress: Callable[[int], Any]
    ) -> None:
        self.sample = problem.data.sample(ERROR_SAMPLE_SIZE)
        self.ranges = problem.data.ranges
        self.names = problem.names
        self.loss = problem.loss or LOSSES["squared"]
        self.callback = callback
        self.show_progress = show_progress
        self.start_time = time.monotonic()
        self.is_stopped = False
        self.rows: list[HistoryRow] = []
        self._steps = 0.0
        self._best: Status | None = None

    def record_formula(self, steps: float, formula: Tokens, groups: Groups = NO_GROUPS) -> None:
        """Set the best formula, and add a row if its text differs from the last row's."""
        model = Model.from_tokens(formula, self.names, self.ranges, groups=groups)
        error = float(self.loss.compute_errors(Programs.from_tokens([model.tokens]), self.sample)[0])
        text = model.infix(DISPLAY_DIGITS)
        self._best = Status(int(steps), time.monotonic() - self.start_time, error, len(formula), model)
        self._steps = steps
        if not self.rows or text != self.rows[-1][-1]:
            self.rows.append((*self._best[:-1], text))

    def report_progress(self, steps: float, progress: float) -> bool:
        """Update the progress bar and call the callback. Return whether the search must stop."""
        self._steps = steps
        self.show_progress(min(100, int(100 * progress)))
        if self.callback is not None and self._best and not self.is_stopped:
            status = self._best._replace(steps=int(steps), seconds=time.monotonic() - self.start_time)
            self.is_stopped = bool(self.callback(status))
        return self.is_stopped

    def finalize_rows(self, final_formula: Tokens, groups: Groups) -> list[HistoryRow]:
        """Return the rows, which end with ``final_formula`` at the total step count."""
        self.record_formula(self._steps, final_formula, groups)
        assert self._best is not None
        if self.rows[-1][0] < self._best.steps:
            self.rows.append((*self._best[:-1], self.rows[-1][-1]))
        return self.rows
