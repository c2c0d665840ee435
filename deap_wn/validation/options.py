"""Validation of user options."""

import numbers
from typing import Any

import numpy as np


def check_count(name: str, value: Any, minimum: int, maximum: float = np.inf) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if not minimum <= int(value) <= maximum:
        limits = f"at least {minimum}" if maximum == np.inf else f"from {minimum} to {maximum:,}"
        raise ValueError(f"{name} must be {limits}, not {value}.")


def check_choice(name: str, value: Any, choices: Any) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
