"""Every entry point either converts user data to the same float array or rejects it."""

import datetime
import operator
from copy import copy
from decimal import Decimal
from fractions import Fraction
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deap import base, gp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression

import deap_wn as wn
from deap_wn.fitting.dataset import Dataset
from deap_wn.fitting.losses import LOSSES
from deap_wn.objectives.criterion import Criterion
from deap_wn.validation import normalize_sample_weight, validate_inputs, validate_target

A = [1, 2, 3, 5, 8, 9]
B = [0, 1, 1, 0, 1, 0]
FLOAT_X = np.array([A, B], dtype=float).T
Y = FLOAT_X[:, 0] - 2 * FLOAT_X[:, 1]
FRAME = pd.DataFrame(FLOAT_X, columns=["a", "b"])
MODEL = wn.Model.from_text("a - 2*b", ["a", "b"])
FRONT = wn.Front.from_models([MODEL], Criterion(Dataset(FLOAT_X, Y), LOSSES["rmse"], None))
DATES = pd.date_range("2024-01-01", periods=6)
DURATIONS = pd.to_timedelta(A, unit="s")
THIRD_ROW_MASK = np.arange(6) == 2

pytestmark = pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def create_estimator():
    return wn.FFXRegressor(max_bases=5)


@cache
def get_fitted_estimator():
    return create_estimator().fit(FRAME, Y)


def predict_difference(X, arguments=None):
    pset = wn.primitive_set(2, names=arguments)
    first, second = (pset.mapping[name] for name in pset.arguments)
    return wn.predict([gp.PrimitiveTree([pset.mapping["sub"], first, second])], pset, X)[0]


def compute_registered_error(X, y, **options):
    pset = gp.PrimitiveSet("MAIN", 2)
    toolbox = base.Toolbox()
    pset.addPrimitive(operator.sub, 2)
    wn.register(toolbox, pset, X, y, objectives=("error",), **options)
    return toolbox.evaluate(gp.PrimitiveTree.from_string("sub(ARG0, ARG1)", pset))


XY_ENTRY_POINTS = {
    "fit": lambda X, y: create_estimator().fit(X, y).model_.predict(FLOAT_X),
    "pick": lambda X, y: copy(get_fitted_estimator()).pick(X=X, y=y).model_.predict(FLOAT_X),
    "Front.errors": FRONT.errors,
    "register": compute_registered_error,
    "wn_score": lambda X, y: wn.wn_score(lambda X: X[:, 0] ** 2, X, y, rng=0),
    "plot_fit": lambda X, y: wn.plot_fit(MODEL, X, y).collections[1].get_offsets(),
}
X_ENTRY_POINTS = XY_ENTRY_POINTS | {
    "predict": lambda X, y: get_fitted_estimator().predict(X),
    "Model.predict": lambda X, y: MODEL.predict(X),
    "wn.predict": lambda X, y: predict_difference(X),
}


def replace_third_value(value):
    return [*B[:2], value, *B[3:]]


VALID_COLUMNS = {
    "booleans": pd.Series(B, dtype=bool),
    "nullable integers": pd.Series(B, dtype="Int64"),
    "nullable booleans": pd.Series(B, dtype="boolean"),
    "Arrow floats": pd.Series(B, dtype="float32[pyarrow]"),
    "sparse column": pd.Series(B, dtype="Sparse[int]"),
    "Decimals": pd.Series(map(Decimal, B)),
    "mixed numbers": pd.Series([0, True, Fraction(1), 0.0, np.int8(1), np.False_]),
    "polars booleans": pl.Series(B).cast(pl.Boolean),
    "polars Int128": pl.Series(B).cast(pl.Int128),
    "polars UInt128": pl.Series(B).cast(pl.UInt128),
    "polars Decimals": pl.Series(B).cast(pl.Decimal(10, 2)),
}
INVALID_COLUMNS = {
    "dates": (pd.Series(DATES), "row 0, column 'b'.*Convert dates"),
    "dates in a zone": (pd.Series(DATES.tz_localize("UTC")), "column 'b'.*Convert dates"),
    "Arrow dates": (pd.Series(DATES).astype("timestamp[s][pyarrow]"), "column 'b'.*Convert dates"),
    "periods": (pd.Series(DATES.to_period("D")), "row 0, column 'b'.*Period"),
    "durations": (pd.Series(DURATIONS), "column 'b'.*Convert durations"),
    "one duration": (
        pd.Series(replace_third_value(np.timedelta64(1, "ns")), dtype=object),
        "row 2, column 'b'.*durations",
    ),
    "NaT": (pd.Series(replace_third_value(pd.NaT), dtype=object), "NaN.*row 2, column 'b'"),
    "None": (pd.Series(replace_third_value(None), dtype=object), "NaN.*row 2, column 'b'"),
    "NA": (pd.Series(replace_third_value(pd.NA), dtype="boolean"), "NaN.*row 2, column 'b'"),
    "infinity": (pd.Series(replace_third_value(np.inf)), "inf at row 2, column 'b'"),
    "huge integer": (pd.Series(replace_third_value(10**400), dtype=object), "row 2, column 'b'.*too large"),
    "integer categories": (pd.Series(B, dtype="category"), "categories in column 'b'.*get_dummies"),
    "a word among numeric strings": (
        pd.Series(replace_third_value("n/a"), dtype=str),
        "'n/a' at row 2, column 'b'.*to_numeric",
    ),
    "numeric strings": (pd.Series(B, dtype=str), "'0' at row 0, column 'b'.*to_numeric"),
    "complex": (pd.Series(B, dtype=complex), "column 'b'.*imaginary"),
    "polars dates": (pl.Series(DATES.date.tolist()), "column 'b'.*Convert dates"),
    "polars durations": (pl.Series(B).cast(pl.Duration("ms")), "column 'b'.*Convert durations"),
    "polars times": (pl.Series([datetime.time(hour) for hour in A]), "column 'b'.*times of day"),
    "polars null": (pl.Series(replace_third_value(None)), "NaN.*row 2, column 'b'"),
    "polars Int128 null": (pl.Series(replace_third_value(None)).cast(pl.Int128), "NaN.*row 2, column 'b'"),
    "polars Int128 lists": (pl.Series([[1, 2]] * 6, dtype=pl.List(pl.Int128)), "column 'b'"),
    "polars categories": (pl.Series(B).cast(pl.String).cast(pl.Categorical), "categories in column 'b'"),
    "polars lists": (pl.Series([[1, 2]] * 6), "column 'b'"),
}


def create_table(column):
    return (pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame)({"a": A, "b": column})


VALID_TABLES = {name: create_table(column) for name, column in VALID_COLUMNS.items()} | {
    "mixed rows": [(Decimal(a), bool(b)) for a, b in zip(A, B)],
    "nothing masked": np.ma.array(FLOAT_X, mask=False),
    "structured": FRAME.to_records(index=False),
    "Arrow table": pa.table({"a": A, "b": B}),
    "big-endian": FLOAT_X.astype(">f8"),
    "no header": pd.DataFrame(FLOAT_X),
}
MASKED = np.ma.array(FLOAT_X, mask=np.outer(THIRD_ROW_MASK, [False, True]))
INVALID_TABLES = {name: (create_table(column), message) for name, (column, message) in INVALID_COLUMNS.items()} | {
    "masked": (MASKED, "NaN.*row 2, column 1"),
    "masked rows": (list(MASKED), "NaN.*row 2, column 1"),
    "text in rows": (list(zip(A, replace_third_value("?"))), r"'\?' at row 2, column 1"),
    "None in rows": (list(zip(A, replace_third_value(None))), "NaN.*row 2, column 1"),
    "dates in rows": (list(zip(A, DATES.to_numpy("M8[ns]"))), "row 0, column 1.*Convert dates"),
    "ragged": ([[1, 2], [3, 4], [5]] * 2, "row 2 has a different length"),
    "sparse": (sparse.csr_array(FLOAT_X), r"X.toarray\(\)"),
    "structured dates": (FRAME.assign(b=DATES).to_records(index=False), "column 'b'.*Convert dates"),
    "Arrow categories": (pa.table({"a": A, "b": pa.array(B).dictionary_encode()}), "categories in column 'b'"),
    "dict": ({"a": A, "b": B}, "DataFrame of numbers, not dict"),
    "lazy": (pl.LazyFrame({"a": A, "b": B}), r"X.collect\(\)"),
    "duplicate label": (pd.DataFrame({"a": A, "b": DATES})[["a", "a", "b"]], "Two inputs are named 'a'"),
}


@pytest.mark.parametrize("entry", X_ENTRY_POINTS)
def test_numeric_containers_match_float_array_result(entry):
    expected = X_ENTRY_POINTS[entry](FLOAT_X, Y)
    for name, X in VALID_TABLES.items():
        assert_allclose(X_ENTRY_POINTS[entry](X, Y), expected, err_msg=name)


@pytest.mark.parametrize("name", INVALID_TABLES)
def test_invalid_inputs_are_rejected_with_location(name):
    X, message = INVALID_TABLES[name]
    for entry in X_ENTRY_POINTS.values():
        with pytest.raises(ValueError, match=message):
            entry(X, Y)


@pytest.mark.parametrize("name", VALID_COLUMNS)
def test_target_and_weights_accept_numeric_columns(name):
    assert_array_equal(validate_target(VALID_COLUMNS[name], 6), B)
    assert_allclose(normalize_sample_weight(VALID_COLUMNS[name], 6), np.divide(B, 3))


@pytest.mark.parametrize("name", INVALID_COLUMNS)
def test_target_and_weights_reject_invalid_columns(name):
    column, message = INVALID_COLUMNS[name]
    for entry in XY_ENTRY_POINTS.values():
        with pytest.raises(ValueError, match=f"^y .*{message}"):
            entry(FRAME, column.rename("b"))
    with pytest.raises(ValueError, match=f"^sample_weight .*{message}"):
        create_estimator().fit(FRAME, Y, column.rename("b"))


@pytest.mark.filterwarnings("ignore:.*masked element")
@pytest.mark.parametrize(
    "y", [np.ma.array(A, mask=THIRD_ROW_MASK), replace_third_value(None), replace_third_value(np.ma.masked)]
)
def test_missing_target_value_is_reported_with_row(y):
    with pytest.raises(ValueError, match="y has NaN.*at row 2; missing and masked"):
        create_estimator().fit(FLOAT_X, y)


@pytest.mark.parametrize("library", [pd, pl])
def test_suggested_date_conversion_is_accepted(library):
    dates = library.Series(DATES.to_numpy())
    assert_allclose(validate_target((dates - dates[0]) / datetime.timedelta(days=1), 6), range(6))


@pytest.mark.parametrize("entry", [entry for entry in XY_ENTRY_POINTS if entry != "wn_score"])
def test_target_with_permuted_index_is_rejected(entry):
    entry_point = XY_ENTRY_POINTS[entry]
    y = pd.Series(Y).sort_values(ascending=False)
    with pytest.raises(ValueError, match=r"y.loc\[X.index\]"):
        entry_point(FRAME, y)
    assert_allclose(entry_point(FRAME, y.loc[FRAME.index]), entry_point(FLOAT_X, Y))
    # A shifted index, as in a forecast of the next row, is accepted.
    assert_allclose(entry_point(FRAME, pd.Series(Y, index=range(1, 7))), entry_point(FLOAT_X, Y))


def test_weights_with_permuted_index_are_rejected():
    with pytest.raises(ValueError, match="sample_weight has the index of y"):
        create_estimator().fit(FLOAT_X, pd.Series(Y), pd.Series(A)[::-1])


def test_zero_weight_rows_may_have_missing_values():
    X = FRAME.assign(b=replace_third_value(None))
    y = [*Y[:5], np.nan]
    weights = [1, 2, 0, 1, 1, 0]
    absolute_errors = np.abs(np.subtract(A, B) - Y)
    assert compute_registered_error(X, y, sample_weight=weights) == pytest.approx(
        (np.average(absolute_errors, weights=weights),)
    )
    assert_allclose(wn.choose_noise(MODEL, X, y, weights).sample_weight, np.divide(weights, 5))
    with pytest.raises(ValueError, match="y has NaN or inf at row 5"):
        compute_registered_error(X, y, sample_weight=[1, 2, 0, 1, 1, 1])


def test_weight_normalization_preserves_extreme_ratios():
    weights = np.logspace(8, 308, 31)
    assert_allclose(normalize_sample_weight(weights, 31), 0.9999999999 * np.logspace(-300, 0, 31), rtol=1e-12)
    assert (normalize_sample_weight([1e308, 1e308, 1e-300, 0], 4) > 0).tolist() == [True, True, True, False]


@pytest.mark.parametrize("labels", [["B", "A"], ["p", "q"], ["a", "c"], ["b", "c"], [1, 2]])
def test_model_rejects_mismatched_column_names(labels):
    X = FRAME.set_axis(labels, axis=1)
    for entry in (MODEL.predict, lambda X: FRONT.best(X, Y), lambda X: wn.wn_score(MODEL, X)):
        with pytest.raises(ValueError, match="X lacks the columns"):
            entry(X)


def test_model_accepts_series_as_single_column():
    model = wn.Model.from_text("2*a", ["a"])
    for X in (FRAME["a"], pd.Series(A), pl.Series(A)):
        assert_array_equal(model.predict(X), np.multiply(2, A))
    with pytest.raises(ValueError, match="X lacks the columns"):
        model.predict(FRAME["b"])


@pytest.mark.parametrize("library", [pd, pl])
def test_estimator_accepts_named_series_as_single_column(library):
    table = library.DataFrame({"t": A})
    estimator = wn.FormulaRegressor("p*t + q").fit(table["t"], Y)
    for X in (table, table["t"]):
        assert_allclose(estimator.predict(X), np.polyval(np.polyfit(A, Y, 1), A))


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_selected_by_name(library):
    X = library.DataFrame({"when": DATES.to_numpy(), "b": B, "note": ["?"] * 6, "a": A})
    assert_array_equal(MODEL.predict(X), Y)
    assert_array_equal(predict_difference(X, ["a", "b"]), np.subtract(A, B))
    assert wn.wn_score(LinearRegression().fit(FRAME, Y), X) < 1e-9


@pytest.mark.parametrize(
    ("arguments", "labels"), [(None, ["p", "q"]), (None, ["x1", "x2"]), (["u", "v"], ["p", "q"]), (["u", "v"], "uq")]
)
def test_pset_arguments_match_other_labels_by_position(arguments, labels):
    assert_array_equal(predict_difference(FRAME.set_axis(list(labels), axis=1), arguments), np.subtract(A, B))


@pytest.mark.parametrize("labels", [["v", "w"], ["V", "U"]])
def test_pset_argument_name_at_other_index_is_rejected(labels):
    with pytest.raises(ValueError, match="X lacks the columns"):
        predict_difference(FRAME.set_axis(labels, axis=1), ["u", "v"])


def test_estimator_fitted_on_array_matches_columns_by_position():
    fitted = create_estimator().fit(FLOAT_X, Y)
    assert_array_equal(fitted.model_.predict(FRAME), fitted.predict(FLOAT_X))
    assert_array_equal(fitted.predict(FRAME.set_axis(["x1", "x2"], axis=1)), fitted.predict(FLOAT_X))
    with pytest.raises(ValueError, match="X lacks the columns"):
        fitted.model_.predict(FRAME.set_axis(["x1", "x2"], axis=1))


def test_permuted_integer_labels_are_rejected():
    table = pd.DataFrame(FLOAT_X)
    in_order = create_estimator().fit(table, Y)
    swapped = create_estimator().fit(table[[1, 0]], Y)
    assert_array_equal(swapped.model_.predict(table), swapped.predict(table[[1, 0]]))
    for fitted, X in ((in_order, table[[1, 0]]), (in_order.model_, table[[1, 0]]), (swapped, table)):
        with pytest.raises(ValueError, match="Put them in order"):
            fitted.predict(X)


def test_float_tables_are_not_copied():
    assert np.shares_memory(validate_inputs(FLOAT_X), FLOAT_X)
    assert np.shares_memory(validate_inputs(FRAME, ["a", "b"]), FRAME.to_numpy())


def test_masked_predictions_get_worst_wn_score():
    assert wn.wn_score(lambda X: np.ma.sqrt(X[:, 0]), [-1, 1, 2]) == np.pi


def test_plot_front_rejects_durations():
    with pytest.raises(ValueError, match="x has.*Convert durations"):
        wn.plot_front(DURATIONS, A)
