from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import deap_wn as wn
from tests.support import X, Y, build_registered_toolbox, create_seeded_population, parse_individual

NAME = r"cost $\oops{$"
MODEL = wn.Model.from_text(f"`{NAME}` + 0.01/(`{NAME}` - 0.4)", [NAME])
TABLE = pd.DataFrame(np.random.default_rng(0).uniform(0, 1, (60, 3)), columns=["a", "c", "b"])
POLE_MODEL = wn.Model.from_text("a + 0.01/(b - 0.4567)", TABLE.columns)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()  # Would raise if a name were parsed as mathtext.
    plt.close(figure)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def get_artist(ax, label):
    (artist,) = (child for child in ax.get_children() if child.get_label() == label)
    return artist


def test_plot_fit_draws_residual_stems_and_clips_poles(ax):
    assert wn.plot_fit(MODEL, X, Y, ax=ax) is ax
    stems = np.array(ax.collections[0].get_segments())
    assert stems[:, 1, 1] - stems[:, 0, 1] == pytest.approx(Y - MODEL.predict(X))
    assert np.ptp(ax.get_ylim()) < 3.2 * np.ptp(Y) and ax.get_xlabel() == NAME


def test_plot_fit_figure_shows_residuals_with_error_bars():
    sigma = np.linspace(0.1, 0.2, len(X))
    top, bottom = wn.plot_fit(MODEL, X, Y, sigma=sigma).figure.axes
    for panel, y_values in ((top, Y), (bottom, Y - MODEL.predict(X))):
        assert np.allclose(get_artist(panel, "data").get_offsets(), np.column_stack([X, y_values]))
        bars = np.array(panel.containers[0].lines[2][0].get_segments())
        assert np.allclose(bars[:, :, 1].T, [y_values - sigma, y_values + sigma])


def get_band_bounds(panel, x):
    vertices = get_artist(panel, "80% interval").get_paths()[0].vertices
    return np.unique(vertices[np.isclose(vertices[:, 0], x, rtol=1e-12, atol=0), 1])


@pytest.mark.filterwarnings("error")
def test_band_matches_prediction_interval_in_every_panel():
    y = 2 * TABLE["a"] + TABLE["b"] + 0.1 * TABLE["c"] ** 2
    univariate = wn.FormulaRegressor("p*a + q").fit(TABLE[["a"]], y)
    top, bottom = wn.plot_fit(univariate, TABLE[["a"]], y, level=0.8, domain=(0, 3)).figure.axes
    row = TABLE[["a"]][:1]
    assert get_band_bounds(top, 3) == pytest.approx(univariate.predict_interval(pd.DataFrame({"a": [3]}), 0.8)[0])
    assert get_band_bounds(bottom, row.iat[0, 0]) == pytest.approx(
        univariate.predict_interval(row, 0.8)[0] - univariate.predict(row)
    )

    bivariate = wn.FormulaRegressor("p*x0 + q*x2").fit(TABLE.to_numpy(), y)
    main, _, slice_a, _ = wn.plot_fit(bivariate, TABLE.to_numpy(), y, level=0.8, domain=(0, 3)).figure.axes
    rows = [TABLE.to_numpy()[0], [3, *np.sort(TABLE.to_numpy()[:, 1:], axis=0)[29]]]
    assert np.allclose(
        [get_band_bounds(main, bivariate.predict(rows)[0]), get_band_bounds(slice_a, 3)],
        bivariate.predict_interval(rows, 0.8),
    )


def test_band_width_follows_fitted_sigma():
    x = np.arange(1.0, 21)[:, None]
    sigma = np.geomspace(0.01, 10, 20)
    y = np.random.default_rng(0).normal(3 * x[:, 0], sigma)
    estimator = wn.FormulaRegressor("p*x").fit(x, y, sigma=sigma)
    top, bottom = wn.plot_fit(estimator, x, y, sigma=sigma, level=0.8).figure.axes
    slope_error = np.sum((x[:, 0] / sigma) ** 2) ** -0.5
    for panel, row in product((top, bottom), (0, -1)):
        half_width = norm.ppf(0.9) * np.hypot(sigma[row], slope_error * x[row, 0])
        assert np.ptp(get_band_bounds(panel, x[row, 0])) == pytest.approx(2 * half_width)


@pytest.mark.parametrize("spike", ["1e-6/(b - 0.4567)", "1e-6*gt(a, 0.8)/(b - 0.4567)"])
def test_slice_shows_spike_between_data_rows(spike):
    model = wn.Model.from_text(f"a + {spike}", TABLE.columns)
    assert np.allclose(model.predict(TABLE), TABLE["a"], atol=1e-3)
    *_, slice_a, slice_b = panels = wn.plot_fit(model, TABLE, TABLE["a"]).figure.axes
    assert len(panels) == 4 and (slice_a.get_xlabel(), slice_b.get_xlabel()) == ("a", "b")
    maxima = [max(line.get_ydata().max() for line in panel.lines) for panel in (slice_a, slice_b)]
    assert maxima[0] < 1.1 and maxima[1] > slice_b.get_ylim()[1] > 1.5


def test_plot_fit_draws_only_on_given_axes(ax):
    assert wn.plot_fit(POLE_MODEL, TABLE, TABLE["a"], ax=ax).figure.axes == [ax]


@pytest.mark.parametrize("formula", ["2", "log(-a)", "a"])
@pytest.mark.parametrize("plot", [wn.plot_fit, wn.plot_wn])
def test_plots_handle_degenerate_models_and_constant_columns(formula, plot):
    table = TABLE.assign(c=1.0)
    plot(wn.Model.from_text(formula, table.columns), table, table["b"]).figure.canvas.draw()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: wn.plot_fit(wn.FFXRegressor(), X, Y), "a fitted"),
        (lambda: wn.plot_fit(MODEL, X, Y, sigma=[1, 2]), "sigma"),
        (lambda: wn.plot_fit(MODEL, X, Y, sigma=-1), "sigma"),
        (lambda: wn.plot_front([1, 2]), "two arrays"),
        (lambda: wn.plot_history(wn.WNRegressor()), "a fitted"),
    ],
)
def test_invalid_input_raises_before_creating_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not plt.get_fignums()


def test_multivariate_worst_segment_crosses_pole():
    ax = wn.plot_wn(POLE_MODEL, TABLE, rng=0)
    assert ax.get_ylabel() == "b"
    assert np.prod(ax.lines[0].get_ydata() - 0.4567) < 0
    assert np.abs(ax.figure.axes[1].lines[0].get_ydata()).max() > 1000


def test_plot_wn_selects_nonlinear_inputs(ax):
    wn.plot_wn(wn.Model.from_text("100*c + sin(9*a*b)", TABLE.columns), TABLE, ax=ax, rng=0)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_plots_use_estimator_model_and_mark_pick():
    estimator = wn.FFXRegressor().fit(TABLE, np.exp(TABLE["a"]) + TABLE["b"]).pick(1)
    assert len(wn.plot_tree(estimator).texts) == estimator.model_.n_nodes
    drawn = [wn.plot_wn(source, TABLE, rng=0).lines[0].get_xydata() for source in (estimator, estimator.model_)]
    assert np.array_equal(*drawn)
    ax = wn.plot_front(estimator)
    expected_position = [estimator.model_.n_nodes, estimator.front_.scores["error"][1]]
    assert ax.get_yscale() == "log" and get_artist(ax, "the pick").get_offsets().tolist() == [expected_position]


def test_plot_front_shows_zero_error():
    toolbox, pset = build_registered_toolbox(("error", "size"), y=X * X * X + X, preset="thesis")
    members = [parse_individual(toolbox, pset, formula) for formula in ("x", "x*x*x + x", "1.5*x")]
    for member in members:
        member.fitness.values = toolbox.evaluate(member)
    front = wn.Front(toolbox)
    front.update(members)
    ax = wn.plot_front(front)
    y_values = (ax.transData - ax.transAxes).transform(ax.lines[0].get_xydata())[:, 1]
    assert front.scores["error"][0] == 0 and ax.get_yscale() == "symlog"
    assert 0 < y_values[2] < y_values[1] < y_values[0] < 1


@pytest.mark.parametrize("size", [None, (5, 4)], ids=["new figure", "small axes"])
def test_large_tree_labels_do_not_overlap(size):
    names = ["Water-to-cement ratio by mass (kg per cubic metre)", "W" * 30, "t"]
    terms = [f"{-1.2345e-5 * (i + 1)}*pdiv(`{names[i % 3]}`, `{names[i // 3 % 3]}`)" for i in range(12)]
    model = wn.Model.from_text(f"sin({' + '.join(terms)})", names)
    ax = wn.plot_tree(model, ax=size and plt.subplots(figsize=size, layout="constrained")[1])
    ax.figure.canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert len(boxes) == 72 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_plot_wn_marks_worst_segment(ax):
    wn.plot_wn(MODEL, X, Y, ax=ax, rng=0)
    start, end = ax.lines[0].get_xdata()
    assert start == X[X < 0.4].max() and end == pytest.approx(X[X > 0.4].min(), abs=1e-3)


def test_plot_front_draws_steps_and_bin_edges(ax):
    wn.plot_front([1, 2, 3, 2.5], [3, 2, 1, 2.5], bins=2, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 3], [2, 2], [3, 1]]
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [1, 2, 3]


def test_plot_tree_draws_every_node(ax):
    wn.plot_tree(MODEL, ax=ax)
    assert sorted(text.get_text() for text in ax.texts) == sorted(["add", "div", "sub", "0.01", "0.4", NAME, NAME])


def test_level_constant_is_drawn_as_one_leaf(ax):
    table = TABLE[["a"]].assign(site=["north", "south", "west"] * 20)
    wn.plot_tree(wn.FormulaRegressor("k*a").fit(table, table["a"] * ([1, 2, 5] * 20)), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["mul", "k[site]", "a"]


def test_regressor_history_is_plotted_against_steps(ax):
    regressor = wn.WNRegressor(max_steps=100, random_state=0).fit(TABLE, np.exp(TABLE["a"] * TABLE["b"]))
    drawn = wn.plot_history(regressor, ax=ax).lines[0].get_xydata()
    assert np.array_equal(drawn, regressor.history_[["steps", "error"]])


def test_history_and_front_plots_match_run(ax):
    toolbox, _ = build_registered_toolbox()
    front = wn.Front(toolbox)
    _, log = wn.eaFront(create_seeded_population(toolbox), toolbox, 5, wn.objective_statistics(toolbox), front)
    assert list(wn.plot_history(log, ax=ax).lines[1].get_ydata()) == log.chapters["error"].select("min")
    assert front.plot("wn", ax=ax).lines[2].get_ydata().min() == front.scores["error"][0]
    assert get_artist(ax, "the pick").get_offsets()[0, 1] == front.scores["error"][front.index(front.pick())]
