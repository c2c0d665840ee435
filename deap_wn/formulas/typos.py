"""Detection of typos in a form, where a mistyped column name would silently become a constant."""

import difflib
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence

from ..machine.tokens import get_used_columns
from ..primitives.operation import Operation
from .forms import Form
from .parsing import find_calls, resolve_function_name

_MIN_SIMILARITY = 0.75
"""The minimum `difflib` similarity at which a name is reported as a possible typo of another."""
_MIN_WORD_LENGTH = 4
"""A shorter input name that the formula uses is a symbol, from which a similar name (T and t) differs on purpose."""


def check_spelling(form: Form, declared_constants: Collection[str] = (), advice: str = "rename it") -> None:
    """Warn of constants, other than ``declared_constants``, that are probably mistyped input names."""
    used_inputs = {form.inputs[column] for column in get_used_columns(form.tokens) if column < len(form.inputs)}
    messages = []
    for name in form.constants:
        if name not in declared_constants and (suggestion := _find_similar_input(name, form.inputs, used_inputs)):
            messages.append(
                f"{name!r} is not a column of X, so it is treated as a constant. Did you mean {suggestion!r}?"
            )
    if not used_inputs and (messages or len(form.constants) > 1):
        raise ValueError(" ".join([f"The formula uses none of the inputs, which are {list(form.inputs)}.", *messages]))
    for message in messages:
        warnings.warn(f"{message} If it is a constant, {advice}.", stacklevel=2)


def check_calls(text: str, functions: Mapping[str, Operation]) -> None:
    """Warn of ambiguous or mistyped function names in ``text``, a form that may contain unknown functions."""
    labels = {operation.label for operation in functions.values()}
    for name in dict(find_calls(text)):
        if operation := resolve_function_name(name, functions):
            if name in functions or name.islower():
                continue
            message = f"is read as the built-in {operation.label!r}. If it is an unknown function, rename it."
        elif callable(getattr(math, name, None)):
            message = "is not built in, so it is searched for. If you mean Python's, put that in functions."
        elif matches := difflib.get_close_matches(name.lower(), labels, n=1, cutoff=_MIN_SIMILARITY):
            message = f"is not built in, so it is searched for. Did you mean {matches[0]!r}?"
        else:
            continue
        warnings.warn(f"{name!r} {message}", stacklevel=2)


def _find_similar_input(name: str, inputs: Sequence[str], used_inputs: set[str]) -> str | None:
    def normalize_name(text: str) -> str:
        return re.sub(r"\W|_", "", text).casefold()

    # If the formula uses the input temp, then temp_ref and temp0 are constants named after it.
    candidates = {
        normalize_name(re.sub(r"(?<=\w)\s*[(\[].*", "", label)): label  # Users often omit a unit in brackets.
        for label in inputs
        if label not in used_inputs or (len(label) >= _MIN_WORD_LENGTH and not name.startswith(label))
    }
    if matches := difflib.get_close_matches(normalize_name(name), candidates, n=1, cutoff=_MIN_SIMILARITY):
        return candidates[matches[0]]
    # Columns are numbered from x0, which a user who counts from x1 leaves unused.
    unused_defaults = [label for label in inputs if label not in used_inputs and re.fullmatch(r"x\d+", label)]
    return unused_defaults[0] if unused_defaults and re.fullmatch(r"[xX]\d*", name) else None
