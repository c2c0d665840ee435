"""Distinguishes the ``ValueError`` that `math` raises for an argument outside its domain from any other."""

import math
from collections.abc import Callable
from functools import cache

_INVALID_ARGUMENTS: dict[Callable[..., float], tuple[float, ...]] = {
    math.sqrt: (-1.0,),
    math.log: (-1.0,),
    math.log1p: (-2.0,),
    math.pow: (-1.0, 0.5),
    math.sin: (math.inf,),
    math.asin: (2.0,),
    math.acosh: (0.0,),
    math.atanh: (2.0,),
    math.gamma: (0.0,),
}
"""One invalid call for each message that `math` has. The messages differ between Python versions."""


def _get_message_without_value(error: ValueError) -> str:
    return str(error).partition(", got ")[0]


@cache
def _collect_domain_messages() -> frozenset[str]:
    messages = set()
    for function, arguments in _INVALID_ARGUMENTS.items():
        try:
            function(*arguments)
        except ValueError as error:
            messages.add(_get_message_without_value(error))
    return frozenset(messages)


def is_arithmetic_failure(error: Exception) -> bool:
    """Return whether ``error`` is an ``ArithmeticError`` or a domain error of `math`."""
    if type(error) is ValueError:
        return _get_message_without_value(error) in _collect_domain_messages()
    return isinstance(error, ArithmeticError)
