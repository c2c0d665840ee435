import numpy as np
import pandas as pd
import pytest

import deap_wn as wn
from deap_wn.formulas.latex_tables import format_front_table
from tests.formulas.engines import typeset_latex

SPECIAL_NAMES = ["50% & more", r"\input{x}", "a\\\\b", "[1]", "E_a"]


def create_constants(rows, names=None):
    return pd.DataFrame(rows, columns=["value", "standard_error"], index=names)


def parse_cells(table):
    return [line.removesuffix(r" \tabularnewline").split(" & ") for line in table.splitlines()[4:-1]]


@pytest.mark.parametrize(
    "value, error, expected",
    [
        (238.94212918, 2.7070075241, ["238.9", "2.7"]),
        (5.5015643181e-4, 7.2668688436e-6, [r"5.502 \cdot 10^{-4}", r"0.073 \cdot 10^{-4}"]),
        (-52345.6, 1234.5, [r"-5.23 \cdot 10^{4}", r"0.12 \cdot 10^{4}"]),
        (1.23456, 0.0996, ["1.23", "0.10"]),
        (-0.001, 3.0, ["0.0", "3.0"]),
        (0.0, 0.25, ["0.00", "0.25"]),
        (2.0, 3.14e-9, ["2.0000000000", r"3.1 \cdot 10^{-9}"]),
        (0.125, 0.0, ["0.125", "0"]),
        (1.23456, np.inf, ["1.235", r"\infty"]),
    ],
)
def test_value_is_rounded_to_precision_of_standard_error(value, error, expected):
    assert parse_cells(wn.latex_constants(create_constants([[value, error]], ["k_B"]))) == [
        ["$k_{B}$", *map("${}$".format, expected)]
    ]


def test_tables_with_special_names_fit_page_width(tmp_path):
    long_formula = " + ".join(f"{1.2345 + i}*sin(`{SPECIAL_NAMES[i % 5]}`)" for i in range(15))
    models = [wn.Model.from_text(text, SPECIAL_NAMES) for text in (long_formula, "pdiv(E_a, `[1]`)", "2")]
    scores = {"a & b": np.array([0, 1e-17, 12345.6]), "size": np.array([74.0, 3, 1])}
    front = format_front_table(models, scores, None, None, {"[1]": r"\dot{m}"})
    assert [row[:2] for row in parse_cells(front)][1:] == [
        [r"$1.00 \cdot 10^{-17}$", "$3$"],
        [r"$1.23 \cdot 10^{4}$", "$1$"],
    ]
    assert (
        parse_cells(format_front_table(models, scores, [-1], None, None)) == parse_cells(front)[-1:]
        and r"\dot{m}" in front
    )
    table = wn.latex_constants(
        create_constants([[1, 0.1], [1e300, 1e-300], [2, np.nan], [0, 0], [3, np.inf]], SPECIAL_NAMES)
    )
    assert "Overfull" not in typeset_latex(rf"\noindent {front} \par\noindent {table}", tmp_path)


def test_latex_constants_rejects_other_types():
    with pytest.raises(TypeError, match="constants_"):
        wn.latex_constants({"a": 1.0})


def test_front_table_accepts_symbol_used_by_some_members():
    X = pd.DataFrame({"t": np.linspace(1, 2, 24), "site": ["a", "b"] * 12})
    models = [wn.FormulaRegressor("k*t").fit(X, X["t"] * slopes).model_ for slopes in ([1, 3] * 12, 2)]
    *_, by_level, shared, _ = format_front_table(models, {}, None, None, {"k": r"\kappa"}).splitlines()
    assert r"{\kappa}[\mathrm{site}]" in by_level and "2 t$" in shared
    with pytest.raises(ValueError, match="symbols has"):
        format_front_table(models, {}, None, None, {"kappa": "k"})
