"""Export of trees as source code that reproduces their predictions."""

from collections.abc import Sequence

from ...machine.tokens import Tokens
from ...validation import check_choice
from ..groups import Groups
from .functions import to_c_function, to_python_function
from .spreadsheet import to_cell_formula

_EXPORTERS = {"python": to_python_function, "c": to_c_function, "spreadsheet": to_cell_formula}


def to_code(tokens: Tokens, names: Sequence[str], language: str, groups: Groups) -> str:
    check_choice("language", language, _EXPORTERS)
    return _EXPORTERS[language](tokens, names, groups)
