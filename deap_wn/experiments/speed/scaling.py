"""How the estimators' features scale with the row count."""

import math
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ...regressors.formula import FormulaRegressor
from ...regressors.wn import WNRegressor
from ..metrics import measure_elapsed_time
from .timing import Row, create_regression_data, measure_seconds

ROW_COUNTS = (1000, 10_000, 100_000, 1_000_000)
MAX_STEPS = 1000
"""The search budget, which is the same for every row count."""
LEVEL_COUNT = 10
GROUND_TRUTH = "A*exp(-k*t)*u/(K + u)"

Task = Callable[[], Any]
_create_wn = partial(WNRegressor, max_steps=MAX_STEPS, random_state=0)


def _create_decay_data(row_count: int, grouped: bool = False) -> tuple[pd.DataFrame, pd.Series]:
    """Sample `GROUND_TRUTH` with 10% noise. It decreases in t, increases in u and is in [0, 3]. A is per site."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"t": rng.uniform(0, 4, row_count), "u": rng.uniform(0.2, 5, row_count)})
    y = 3 * np.exp(-0.7 * X["t"]) * X["u"] / (1.5 + X["u"])
    if grouped:
        sites = rng.integers(LEVEL_COUNT, size=row_count)
        X["site"] = pd.Categorical(sites)
        y = y * (1 + sites) / LEVEL_COUNT
    return X, y + 0.1 * y.std() * rng.standard_normal(row_count)


def _saturation(a: float, b: float) -> float:
    """Return ``a / (|a| + |b|)``, as an example of a user-defined primitive that can be traced."""
    return a / (math.fabs(a) + math.fabs(b)) if a != 0 else 0.0


def _prepare_fit(estimator: Any, row_count: int, grouped: bool = False) -> Task:
    return partial(estimator.fit, *_create_decay_data(row_count, grouped))


def _prepare_fit_interval(estimator: Any, row_count: int) -> Task:
    """The task includes ``fit``, so the timing does not depend on which call computes the uncertainty."""
    X, y = _create_decay_data(row_count)
    return lambda: (estimator.fit(X, y).constants_, estimator.predict_interval(X))


def _prepare_interval(row_count: int) -> Task:
    regressor = FormulaRegressor(GROUND_TRUTH).fit(*_create_decay_data(ROW_COUNTS[0]))
    return partial(regressor.predict_interval, _create_decay_data(row_count)[0])


FEATURES: dict[str, Callable[[int], Task]] = {
    "FormulaRegressor": partial(_prepare_fit, FormulaRegressor(GROUND_TRUTH)),
    "FormulaRegressor, constants_, predict_interval": partial(_prepare_fit_interval, FormulaRegressor(GROUND_TRUTH)),
    "FormulaRegressor, groups": partial(_prepare_fit, FormulaRegressor(GROUND_TRUTH), grouped=True),
    "predict_interval on new rows": _prepare_interval,
    "WNRegressor, constants_, predict_interval": partial(_prepare_fit_interval, _create_wn()),
    "WNRegressor, constraints": partial(_prepare_fit, _create_wn(monotonic_cst={"t": -1, "u": 1}, output_range=(0, 3))),
    "WNRegressor, form": partial(_prepare_fit, _create_wn(form="A*exp(-k*t)*f(u)")),
    "WNRegressor, groups": partial(_prepare_fit, _create_wn(), grouped=True),
    "WNRegressor, traced primitive": partial(_prepare_fit, _create_wn(functions=["add", "mul", "exp", _saturation])),
}


def time_features() -> Iterator[Row]:
    """Seconds by row count on a noisy function of two inputs, and the maximum slowdown for ten times the rows"""
    for name, create_task in FEATURES.items():
        create_task(ROW_COUNTS[0])()  # Loads the kernels.
        durations = {f"{row_count:,}": measure_seconds(create_task(row_count), budget=0.1) for row_count in ROW_COUNTS}
        max_slowdown = max(larger / smaller for smaller, larger in pairwise(durations.values()))
        yield {"what": name, **durations, "worst step": max_slowdown}


def _fit_and_predict(row_count: int, input_count: int) -> Row:
    import resource  # Not available on Windows.

    X, y = create_regression_data(row_count, input_count)
    with threadpool_limits(1):
        with measure_elapsed_time() as timing:
            regressor = WNRegressor(random_state=0).fit(X, y)
        predict_seconds = measure_seconds(partial(regressor.predict, X))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "fit (s)": timing["wall_seconds"],
        "predict (ms)": 1e3 * predict_seconds,
        "peak resident MB": peak_bytes / 1e6,
    }


def time_million_rows() -> Iterator[Row]:
    """WNRegressor at its defaults in a new process, whose memory includes Python, the libraries and the data"""
    WNRegressor(max_steps=MAX_STEPS).fit(
        *create_regression_data(1000, 10)
    )  # Writes the compiled kernels to the disk cache.
    row_count = 1_000_000
    input_count = 10
    # Use forkserver, because a direct child process would inherit this process's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        measurements = pool.submit(_fit_and_predict, row_count, input_count).result()
        yield {"rows": row_count, "inputs": input_count} | measurements
