"""sympy's simplification, with a limit on the number of function calls."""

import itertools
import sys
from typing import Any

import sympy

MAX_CALL_COUNT = 3_000_000
"""A few seconds of sympy. Unlike a timeout, a call limit needs no signal or thread and is independent of load."""


class _CallLimitExceeded(BaseException):
    """Derives from BaseException because sympy catches many subclasses of Exception."""


def simplify_with_call_limit(expression: sympy.Expr, max_call_count: int = MAX_CALL_COUNT) -> sympy.Expr:
    """Return `expression` simplified, or unchanged if that takes more than `max_call_count` Python calls."""
    call_counter = itertools.count()
    previous_trace = sys.gettrace()

    def count_call(*_event: Any) -> None:
        if next(call_counter) > max_call_count:
            raise _CallLimitExceeded

    sys.settrace(count_call)
    try:
        return sympy.simplify(expression, ratio=1)
    except _CallLimitExceeded:
        return expression
    finally:
        sys.settrace(previous_trace)
