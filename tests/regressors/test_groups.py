"""Columns of text or categories, through the estimators."""

import pickle
import signal
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from scipy.optimize import curve_fit

import deap_wn as wn
from deap_wn.experiments.knowledge import groups as study

SITES = ["east", "north", "south", "west"]
AMPLITUDES = np.array([2.0, 3.5, 5.0, 8.0])
RNG = np.random.default_rng(0)
CODES = np.arange(60) % 4
X = pd.DataFrame({"site": np.take(SITES, CODES), "t": RNG.uniform(0, 4, 60)})
Y = AMPLITUDES[CODES] * np.exp(-0.7 * X.t.to_numpy()) + RNG.normal(0, 0.05, 60)


def create_decay_regressor(**options):
    return wn.FormulaRegressor("A*exp(-k*t)", **options)


@cache
def fit_known_form():
    return create_decay_regressor().fit(X, Y)


@cache
def fit_free_form():
    return wn.WNRegressor(max_steps=600, random_state=0).fit(X, Y)


@cache
def fit_with_scipy():
    return curve_fit(lambda t, *p: np.take(p, CODES) * np.exp(-p[4] * t), X.t.to_numpy(), Y, [*AMPLITUDES, 0.7])


def test_known_form_matches_scipy_constants_and_errors():
    values, covariance = fit_with_scipy()
    assert fit_known_form().form_ == "A[site]*exp(-k*t)"
    assert list(fit_known_form().constants_.index) == ["A[east]", "A[north]", "A[south]", "A[west]", "k"]
    np.testing.assert_allclose(
        fit_known_form().constants_, np.column_stack([values, np.sqrt(covariance.diagonal())]), 1e-5
    )


def test_latex_constants_show_level_beside_symbol():
    assert r"${\alpha}[\mathrm{north}]$ &" in wn.latex_constants(fit_known_form().constants_, symbols={"A": r"\alpha"})


def test_interval_matches_classical_formula():
    values, covariance = fit_with_scipy()
    t = 1.5
    gradient = np.exp(-values[4] * t) * np.array([0, 0, 1, 0, -t * values[2]])
    variance = np.square(fit_known_form().predict(X) - Y).sum() / 55 + gradient @ covariance @ gradient
    expected = values[2] * gradient[2] + stats.t.ppf([0.05, 0.95], 55) * np.sqrt(variance)
    np.testing.assert_allclose(
        fit_known_form().predict_interval(pd.DataFrame({"site": ["south"], "t": t}))[0], expected, 1e-5
    )


def test_search_finds_shared_form():
    regressor = fit_free_form()
    assert regressor.constants_.index.str.contains(r"\[").tolist().count(False) == 1 and len(regressor.constants_) == 5
    np.testing.assert_allclose(regressor.predict(X), fit_known_form().predict(X), atol=1e-4)
    assert (
        regressor.pole_free_
        and regressor.loss_ == "squared"
        and regressor.n_steps_ <= 600
        and len(regressor.outliers_) == 0
    )
    assert regressor.front_.scores["size"].tolist() == [model.n_nodes for model in regressor.front_]


def test_pick_selects_any_front_member():
    regressor = pickle.loads(pickle.dumps(fit_free_form()))
    for index, error in enumerate(regressor.front_.scores["error"]):
        assert np.sqrt(np.mean((regressor.pick(index).predict(X) - Y) ** 2)) == pytest.approx(error)
        assert regressor.form_ and len(regressor.constants_) and not np.isnan(regressor.predict_interval(X)).any()
    assert regressor.pick(X=X, y=Y).model_ == regressor.front_[0]


def test_history_and_callback_span_all_searches():
    history = fit_free_form().history_
    statuses = []
    assert history["steps"].is_monotonic_increasing and history["steps"].iloc[-1] == fit_free_form().n_steps_
    assert history["formula"].iloc[-1] == fit_free_form().model_.infix(4) and fit_free_form().unknown_functions_ == {}
    stopped = wn.WNRegressor(callback=lambda status: statuses.append(status) or True, loss="squared", random_state=0)
    stopped.fit(X, Y)
    assert len(statuses) == 1 and "[site]" in stopped.form_


def test_identical_groups_share_all_constants():
    regressor = create_decay_regressor().fit(X, Y - (AMPLITUDES[CODES] - 4) * np.exp(-0.7 * X.t))
    assert regressor.form_ == "A*exp(-k*t)"
    with pytest.raises(ValueError, match="level 'up'"):
        regressor.predict(X.assign(site="up"))


def test_constants_vary_by_different_level_columns():
    table = X.assign(hot=pd.Categorical(np.arange(60) < 30))
    y = AMPLITUDES[CODES] * np.exp(-np.where(table.hot, 1.2, 0.5) * X.t) + np.random.default_rng(1).normal(0, 0.05, 60)
    regressor = create_decay_regressor().fit(table, y)
    assert regressor.form_ == "A[site]*exp(-k[hot]*t)"
    np.testing.assert_allclose(regressor.constants_["value"], [*AMPLITUDES, 0.5, 1.2], rtol=0.05)


def test_distant_peaks_are_found_per_level():
    t = np.linspace(0, 40, 160)
    centers = np.array([5, 15, 26, 35])
    table = pd.DataFrame({"site": np.resize(SITES, 160), "t": t})
    y = 3 * np.exp(-((t - np.resize(centers, 160)) ** 2) / 4) + np.random.default_rng(0).normal(0, 0.02, 160)
    regressor = wn.FormulaRegressor("h*exp(-(t - m)^2/w)").fit(table, y)
    np.testing.assert_allclose(regressor.constants_["value"], [3, *centers, 4], rtol=0.03)


def test_bounds_hold_for_every_level():
    assert create_decay_regressor(bounds={"A": (None, 6)}).fit(X, Y).constants_["value"].max() == 6


def test_fit_handles_more_constants_than_solver_limit():
    rng = np.random.default_rng(0)
    codes = np.arange(880) % 110
    a = rng.normal(0, 5, 110)
    b = rng.normal(0, 5, 110)
    t = rng.uniform(-1, 1, 880)
    y = a[codes] + b[codes] * t + 3 * t**2 + rng.normal(0, 0.01, 880)
    regressor = wn.FormulaRegressor("a + b*t + c*t^2").fit(pd.DataFrame({"g": pd.Categorical(codes), "t": t}), y)
    design = np.column_stack([np.eye(110)[codes], np.eye(110)[codes] * t[:, None], t**2])
    np.testing.assert_allclose(regressor.constants_["value"], np.linalg.lstsq(design, y, rcond=None)[0], atol=1e-3)


def test_search_excludes_outlier():
    with pytest.warns(UserWarning, match="has outliers"):
        regressor = wn.WNRegressor(max_steps=600, random_state=0).fit(X, Y + 3 * (np.arange(60) == 17))
    assert regressor.outliers_.tolist() == [17]
    np.testing.assert_allclose(regressor.predict(X), fit_known_form().predict(X), atol=0.05)


def test_level_only_table_gives_level_means():
    y = AMPLITUDES[CODES] + np.random.default_rng(0).normal(0, 0.1, 60)
    regressor = wn.WNRegressor(max_steps=50, random_state=0).fit(X[["site"]], y)
    np.testing.assert_allclose(regressor.constants_["value"], pd.Series(y).groupby(CODES).mean(), rtol=1e-6)


TABLES = {
    "string": X.astype({"site": "string"}),
    "categories, one unused": X.assign(site=pd.Categorical(X.site, ["up", *SITES[::-1]])),
    "integer categories": X.assign(site=pd.Categorical(10 * CODES + 3)),
    "numerals as categories": X.assign(site=pd.Categorical(CODES.astype(str))),
    "polars": pl.from_pandas(X),
    "polars categories": pl.from_pandas(X).cast({"site": pl.Categorical}),
    "polars enum": pl.from_pandas(X).cast({"site": pl.Enum(SITES[::-1])}),
    "Arrow": pa.table({"site": pa.array(X.site).dictionary_encode(), "t": X.t}),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_all_categorical_dtypes_give_same_fit(table):
    regressor = create_decay_regressor().fit(table, Y)
    np.testing.assert_allclose(regressor.constants_, fit_known_form().constants_, rtol=1e-9)
    np.testing.assert_allclose(
        [regressor.predict(table[7:9]), regressor.model_(table[7:9])], [fit_known_form().predict(X)[7:9]] * 2
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (CODES.astype(str), "'0' at row 0, column 'site'.*to_numeric"),
        (np.where(CODES == 2, "n/a", CODES.astype(str)), "'n/a' at row 2, column 'site'.*to_numeric"),
        (np.char.add(CODES.astype(str), ",5"), "column 'site'.*to_numeric"),
        ([f"id{row // 2 * (row > 9)}-{row % 2}" for row in range(60)], "'site' has 52 levels in 60 rows"),
        (pd.Categorical(range(60)), "'site' has 60 levels"),
        (X.site.where(CODES != 1), "row 1, column 'site'.*15 rows in column 'site'"),
    ],
)
def test_invalid_level_column_raises(column, message):
    with pytest.raises(ValueError, match=message):
        create_decay_regressor().fit(X.assign(site=column), Y)


def test_unseen_level_is_named_in_error():
    X_new = X[:3].assign(site=["east", "East", "west"])
    for predict in (fit_known_form().predict, fit_known_form().predict_interval, fit_known_form().model_.predict):
        with pytest.raises(ValueError, match="level 'East' at row 1, column 'site'.*'east', 'north'"):
            predict(X_new)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (wn.FFXRegressor(), "column 'site'.*get_dummies"),
        (wn.EFSRegressor(), "column 'site'.*get_dummies"),
        (wn.MultiGeneRegressor(), "column 'site'.*get_dummies"),
        (wn.WNRegressor(form="a*f(t, site)"), r"names \['site'\]"),
        (wn.WNRegressor(initial_formula="site*t"), "names 'site'"),
        (wn.WNRegressor(monotonic_cst={"site": 1}), "must be 0 for 'site'"),
        (wn.FormulaRegressor("a*site + t"), r"names \['site'\]"),
    ],
)
def test_unsupported_use_of_levels_raises(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)


@pytest.mark.parametrize("columns", [["t"], ["site", "t"]])
def test_zero_weight_row_may_have_missing_values(columns):
    invalid_rows = pd.DataFrame({"site": [None, "up", "east"], "t": [1.0, np.nan, np.inf]})
    table = pd.concat([invalid_rows, X])[columns]
    y = np.append([np.nan, 1, np.nan], Y)
    weights = np.arange(63) > 2
    regressor = create_decay_regressor().fit(table, y, weights)
    reference = create_decay_regressor().fit(X[columns], Y)
    np.testing.assert_allclose(regressor.constants_, reference.constants_)
    assert regressor.score(table, y, weights) == pytest.approx(reference.score(X[columns], Y))
    with pytest.raises(ValueError, match="2 rows in column 't'"):
        create_decay_regressor().fit(table, y)
    with pytest.raises(ValueError, match="y has NaN or inf at row 0.*2 rows"):
        create_decay_regressor().fit(table.fillna({"site": "east", "t": 1}).replace(np.inf, 1), y)


@pytest.mark.parametrize(
    "fit_regressor", [fit_known_form, fit_free_form, lambda: wn.FFXRegressor(max_bases=5).fit(X[["t"]], Y)]
)
def test_pickle_preserves_predictions_and_omits_rows(fit_regressor):
    regressor = fit_regressor()
    table = X[list(regressor.model_.names)]
    stored = pickle.dumps(regressor)
    assert regressor.model_._rows is not None
    for value in [*np.sort(X.t)[1:-1].tolist(), *Y.tolist()]:
        encodings = np.float64(value).tobytes(), np.float64(value).tobytes()[::-1], repr(value).encode()
        assert not any(encoding in stored + regressor.model_.to_json().encode() for encoding in encodings)
    np.testing.assert_array_equal(pickle.loads(stored).predict_interval(table), regressor.predict_interval(table))
    pd.testing.assert_frame_equal(pickle.loads(stored).constants_, regressor.constants_)


def test_plot_has_one_curve_per_level():
    ax = wn.plot_fit(fit_known_form(), X, Y)
    assert [line.get_label().strip() for line in ax.lines] == SITES
    for site, line in zip(SITES, ax.lines):
        np.testing.assert_allclose(
            line.get_ydata(), fit_known_form().predict(pd.DataFrame({"site": site, "t": line.get_xdata()}))
        )
    wide = X.assign(u=np.arange(60.0) % 7, site="_$\\" + X.site + "$")
    figure = wn.plot_fit(wn.FormulaRegressor("A*exp(-k*t) + b*u").fit(wide, Y), wide, Y).figure
    figure.canvas.draw()
    assert [ax.get_xlabel() for ax in figure.axes[2:]] == ["t", "u"]
    plt.close("all")


def test_joint_fit_outperforms_separate_fits_on_small_groups():
    result = study.run_law("power, a and p", 0, 500)
    assert result["is the law"] and result["is lower"]


@pytest.mark.parametrize("is_signal", [True, False])
@pytest.mark.parametrize("interrupted_call", [1, 3])
def test_single_ctrl_c_stops_all_searches_and_keeps_model(is_signal, interrupted_call, capsys):
    statuses = []

    def interrupt(status):
        statuses.append(status)
        if len(statuses) == interrupted_call and is_signal:
            signal.raise_signal(signal.SIGINT)
        elif len(statuses) == interrupted_call:
            raise KeyboardInterrupt

    regressor = wn.WNRegressor(max_steps=10**9, callback=interrupt, random_state=0).fit(X, Y)
    assert len(statuses) == interrupted_call and regressor.score(X, Y) > 0.9
    assert capsys.readouterr().err.count("Interrupted") == 1


def test_form_with_level_constants_parses_and_predicts():
    regressor = create_decay_regressor().fit(X.rename(columns={"site": "field site"}), Y)
    constants = regressor.constants_.value
    model = wn.Model.from_text(regressor.form_, [*regressor.model_.names, *constants.index])
    table = X.assign(**{"field site": CODES}, **constants)
    np.testing.assert_allclose(model.predict(table[list(model.names)]), fit_known_form().predict(X))
    assert "east" in model.latex()
    with pytest.raises(ValueError, match=r"A\[site\] needs an input"):
        wn.Model.from_text("A[site]*t", ["A", "site", "t"])
