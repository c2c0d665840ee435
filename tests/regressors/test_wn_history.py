import pickle
import random

import numpy as np
import pytest

import deap_wn as wn

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (80, 2))
Y = np.sin(3 * X[:, 0]) * X[:, 1] + RNG.normal(0, 0.05, 80)
parametrize_form = pytest.mark.parametrize("form", [None, "f(x0)*x1"])


def fit_regressor(**options):
    return wn.WNRegressor(**{"max_steps": 300, "random_state": 0, **options}).fit(X, Y)


def rmse(model):
    return np.sqrt(np.mean((model.predict(X) - Y) ** 2))


@parametrize_form
def test_history_ends_at_selected_model_and_pickles(form):
    regressor = fit_regressor(form=form, callback=lambda status: None)
    history = regressor.history_
    assert list(history) == ["steps", "seconds", "error", "size", "formula"]
    assert history.steps.is_monotonic_increasing and history.seconds.is_monotonic_increasing
    assert history.steps.iloc[-1] <= regressor.n_steps_
    assert history.error.iloc[-1] == pytest.approx(rmse(regressor.model_))
    assert history.error.iloc[0] > 2 * history.error.iloc[-1]
    for row in history.itertuples():
        assert rmse(wn.Model.from_text(row.formula, ["x0", "x1"])) == pytest.approx(row.error, rel=0.1)
    assert pickle.loads(pickle.dumps(regressor)).history_.equals(history)


@parametrize_form
def test_passive_callback_does_not_change_result(form):
    statuses = []

    def record_status(status):
        statuses.append(status)
        random.random()

    regressor = fit_regressor(form=form, max_steps=600, callback=record_status)
    assert regressor.model_ == fit_regressor(form=form, max_steps=600).model_
    assert regressor.callback is record_status
    assert len(statuses) > 5 and statuses[-1].steps == regressor.n_steps_
    assert all(
        status.error == pytest.approx(rmse(status.model)) and status.size == status.model.n_nodes for status in statuses
    )


@parametrize_form
@pytest.mark.parametrize("raises_interrupt", [False, True])
def test_early_stop_keeps_best_model(form, raises_interrupt):
    statuses = []

    def stop_at_low_error(status):
        statuses.append(status)
        if status.error < 0.1 and raises_interrupt:
            raise KeyboardInterrupt
        return status.error < 0.1

    regressor = fit_regressor(form=form, callback=stop_at_low_error, max_steps=10**6)
    assert [status.error < 0.1 for status in statuses] == [False] * (len(statuses) - 1) + [True]
    assert regressor.n_steps_ == statuses[-1].steps
    assert rmse(regressor.model_) < 0.1


def test_callback_errors_propagate():
    with pytest.raises(ZeroDivisionError):
        fit_regressor(callback=lambda status: 1 / 0)
    with pytest.raises(TypeError, match="callback must be a function"):
        fit_regressor(callback="print")
