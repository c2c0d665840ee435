"""Export of fronts and constants as LaTeX tables, which require only the amsmath package."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ..validation import check_count, validate_distinct_names
from .latex_names import check_symbols, format_upright, format_variable_names
from .model import Model
from .simplification.display_form import FULL_PRECISION_DIGITS

if TYPE_CHECKING:
    import pandas as pd

_SCORE_DIGITS = 3
_ERROR_DIGITS = 2
_FALLBACK_DIGITS = 4
"""Significant digits of a constant whose standard error is not finite."""
_MIN_RELATIVE_ERROR = 1e-5
"""Below this fraction of the value, a standard error gets a separate exponent instead of leading zeros."""
_FIXED_POINT_EXPONENTS = range(-3, 5)
"""Numbers with these decimal exponents are written in fixed-point notation."""
_HEADINGS = {"error": "Error", "size": "Size", "wn": "WN"}


def _format_tabular(column_spec: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # In a \raggedright cell, a double backslash would end the line instead of the table row.
    heading, *body = (" & ".join(row) + r" \tabularnewline" for row in (headings, *rows))
    return "\n".join(
        [rf"\begin{{tabular}}{{{column_spec}}}", r"\hline", heading, r"\hline", *body, r"\hline \end{tabular}"]
    )


def _get_last_digit_exponent(value: float, digits: int) -> int:
    """Return the decimal exponent of the last digit of ``value`` after rounding to ``digits`` significant digits."""
    return Decimal(f"{value:.{digits - 1}e}").adjusted() - digits + 1


def _format_numbers(values: Sequence[float], last_digit_exponent: int) -> list[str]:
    """Format ``values``, rounded at ``last_digit_exponent``, with a common exponent so that their digits align."""
    exponent = max(Decimal(value).adjusted() for value in values if value) if any(values) else 0
    if exponent in _FIXED_POINT_EXPONENTS and last_digit_exponent <= 0:
        exponent = 0
    factor = rf" \cdot 10^{{{exponent}}}" if exponent else ""
    decimals = max(exponent - last_digit_exponent, 0)
    return [f"${Decimal(value).scaleb(-exponent):z.{decimals}f}{factor}$" for value in values]


def _format_number(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return {math.inf: r"$\infty$", -math.inf: r"$-\infty$"}.get(value, "--")
    return _format_numbers([value], _get_last_digit_exponent(value, digits))[0] if value else "$0$"


def _format_estimate(value: float, error: float) -> list[str]:
    if not (0 < error < math.inf and math.isfinite(value)):
        digits = len(Decimal(repr(value)).normalize().as_tuple().digits)
        return [_format_number(value, digits if error == 0 else _FALLBACK_DIGITS), _format_number(error, 1)]
    last_digit_exponent = max(
        _get_last_digit_exponent(error, _ERROR_DIGITS), _get_last_digit_exponent(value or error, FULL_PRECISION_DIGITS)
    )
    if error < _MIN_RELATIVE_ERROR * abs(value):
        return [*_format_numbers([value], last_digit_exponent), _format_number(error, _ERROR_DIGITS)]
    return _format_numbers([value, error], last_digit_exponent)


def _format_constant_names(names: Sequence[str], symbols: Mapping[str, str] | None) -> list[str]:
    """Return the LaTeX of each name. A per-level name such as ``k[north]`` is the symbol of ``k`` and the level."""
    matches = [None if name in (symbols or ()) else re.fullmatch(r"(.+?)\[(.*)\]", name, re.DOTALL) for name in names]
    stems = list(dict.fromkeys(match[1] if match else name for name, match in zip(names, matches)))
    latex_by_stem = dict(zip(stems, format_variable_names(stems, symbols=symbols)))
    return [
        f"{{{latex_by_stem[match[1]]}}}[{format_upright(match[2])}]" if match else latex_by_stem[name]
        for name, match in zip(names, matches)
    ]


def latex_constants(constants: pd.DataFrame, *, symbols: Mapping[str, str] | None = None) -> str:
    """Format an estimator's ``constants_`` as a LaTeX ``tabular``.

    Each standard error has two significant digits, and its value is rounded to the same decimal position.
    ``symbols`` maps the constants' names to custom LaTeX.
    """
    if not {"value", "standard_error"} <= set(getattr(constants, "columns", ())):
        raise TypeError("constants must be a DataFrame with value and standard_error, such as estimator.constants_.")
    names = _format_constant_names(validate_distinct_names(constants.index), symbols)
    estimates = constants[["value", "standard_error"]].to_numpy(float).tolist()
    rows = ([f"${name}$", *_format_estimate(*estimate)] for name, estimate in zip(names, estimates))
    return _format_tabular("lrr", ["Constant", "Value", "Standard error"], rows)


def format_front_table(
    models: Sequence[Model], scores: Mapping[str, np.ndarray], members: Iterable[int] | None,
    digits: int | None, symbols: Mapping[str, str] | None,
) -> str:  # fmt: skip
    """Format the scores and formulas as a ``tabular``. ``members`` are indices into ``models``; None selects all."""
    # The models may have different per-level constants.
    names = [[*model.names, *(constant.name for constant in model._groups.constants)] for model in models]
    symbols = {} if symbols is None else symbols
    check_symbols(symbols, list(dict.fromkeys(chain.from_iterable(names))))

    def format_row(member: int) -> list[str]:
        check_count("Each of members", member, -len(models), len(models) - 1)
        cells = [
            f"${values[member]:.0f}$" if name == "size" else _format_number(float(values[member]), _SCORE_DIGITS)
            for name, values in scores.items()
        ]
        model_symbols = {name: text for name, text in symbols.items() if name in names[member]}
        return [
            *cells,
            rf"\raggedright $\displaystyle {models[member].latex(digits, symbols=model_symbols)}$\smallskip",
        ]

    headings = [_HEADINGS.get(name) or f"${format_upright(name)}$" for name in scores]
    rows = map(format_row, range(len(models)) if members is None else members)
    # In a paragraph column, a long formula wraps between its terms.
    return _format_tabular("r" * len(scores) + r"p{0.6\linewidth}", [*headings, "Formula"], rows)
