"""Display, export and storage of a model whose constants differ by level."""

import ctypes
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy

import deap_wn as wn
from tests.formulas import engines

VERSION_3 = """{"format": "deap_wn.model", "version": 3, "inputs": ["t", "site", "batch"],
"ranges": [[0, 2], [0, 1], [0, 2]], "digits": 4, "primitives": {},
"nodes": [{"function": "add"}, {"function": "mul"}, {"by_level": 0}, {"input": 0}, {"by_level": 1}],
"levels": [null, ["a", "b"], [7, 10, 2]],
"by_level": [{"name": "k", "input": 1, "values": [1.23456, -2]}, {"name": "c", "input": 2, "values": [1, 2, 4]}]}"""
MODEL = wn.Model.from_json(VERSION_3)
SPECIAL_LEVELS = ["a", "A", "*", "1+1", 'q"); exit(1); //', "it's ??/ \\", "größe 中", "$x_{%", "__import__('os')", ""]


def create_special_levels_example():
    document = json.loads(VERSION_3)
    document["levels"][1] = SPECIAL_LEVELS
    document["by_level"][0]["values"] = [-1.5 * k for k in range(1, 11)]
    document["ranges"][1] = [0, 9]
    table = pd.DataFrame({"t": 0.5, "site": SPECIAL_LEVELS, "batch": np.resize([7, 10, 2], 10)})
    return wn.Model.from_json(json.dumps(document)), table, -0.75 * np.arange(1, 11) + np.resize([1, 2, 4], 10)


def test_version_3_file_round_trips():
    assert json.loads(MODEL.to_json()) == json.loads(VERSION_3)
    assert pickle.loads(pickle.dumps(MODEL)) == MODEL == MODEL.simplify()
    assert wn.Model.from_json(VERSION_3.replace('"b"', '"z"')) != MODEL
    assert MODEL.levels == {"site": ("a", "b"), "batch": (7, 10, 2)} and MODEL.n_nodes == 5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"a", "b"', '"a", "a"'), ('"a", "b"', '"a", ["b"]'), ("[null, ", "["), ("[1, 2, 4]", "[1, 2]"),
        ('"input": 1,', '"input": 0,'), ('{"input": 0}', '{"input": 1}'), ('"by_level": 1', '"by_level": 2'),
        ('"version": 3', '"version": 2'), ('"name": "k"', '"name": 3'),
    ],
)  # fmt: skip
def test_invalid_level_fields_are_rejected(old, new):
    with pytest.raises(ValueError, match="Not a valid model file"):
        wn.Model.from_json(VERSION_3.replace(old, new))


def test_numeric_level_is_not_interpreted_as_index():
    assert MODEL.predict([[1, "b", 2], [0, "a", 10.0]]).tolist() == [2, 2]
    with pytest.raises(ValueError, match="level 0 at row 0, column 2"):
        MODEL.predict([[1, "b", 0]])


def test_text_and_bounds_cover_all_levels():
    assert MODEL.infix() == "k[site]*t + c[batch] where k = {'a': 1.235, 'b': -2}, c = {7: 1, 10: 2, 2: 4}"
    assert "1.23456" in str(MODEL)
    assert MODEL.bounds() == pytest.approx((-3, 6.46912))
    assert MODEL.bounds([0, None, None], [1, None, None]) == pytest.approx((-1, 5.23456))


def test_python_and_sympy_exports_accept_string_levels():
    model, table, expected = create_special_levels_example()
    columns = [table[name].to_numpy() for name in model.names]
    for function in (engines.compile_python_function(model), sympy.lambdify(model.symbols, model.sympy())):
        np.testing.assert_allclose([function(*columns), model.predict(table)], [expected] * 2)
        assert function(0.5, "A", 10) == expected[1]
    assert model.sympy().free_symbols == set(model.symbols)
    with pytest.raises(KeyError, match="nowhere"):
        engines.compile_python_function(model)(1, "nowhere", 7)


def test_c_export_accepts_string_levels(tmp_path):
    model, table, expected = create_special_levels_example()
    (tmp_path / "model.c").write_text(model.code("c"), encoding="ascii")
    engines.run_program(
        "cc", *"-Wall -Wextra -Werror -trigraphs -shared -fPIC model.c -o model.so".split(), directory=tmp_path
    )
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_char_p, ctypes.c_double)
    function = signature(("model", ctypes.CDLL(tmp_path / "model.so")))
    assert [function(t, site.encode(), batch) for t, site, batch in table.to_numpy()] == expected.tolist()
    assert np.isnan(function(1, b"nowhere", 7))


def test_spreadsheet_export_accepts_string_levels(tmp_path):
    model, table, expected = create_special_levels_example()
    rows = np.vstack([table.to_numpy()[:-1], np.array([1, "nowhere", 7], dtype=object)])
    np.testing.assert_allclose(engines.evaluate_in_calc([model], rows, tmp_path)[0], [*expected[:-1], np.nan])


def test_latex_with_levels_compiles(tmp_path):
    assert MODEL.latex().startswith(r"{k}[\mathrm{site}] \cdot t + {c}[\mathrm{batch}],\quad")
    engines.typeset_latex(rf"\[{create_special_levels_example()[0].latex(symbols={'k': 'k_0^*'})}\]", tmp_path)
