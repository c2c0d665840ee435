"""The speedup of one fit from a second core."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import joblib
import numpy as np

from ...regressors.wn import WNRegressor
from .timing import Row

ROW_COUNT = 300
SEEDS = range(8)
WARM_UP_STEPS = 600
"""A fit with this many steps loads every kernel."""
DASK_CONFIG_WITHOUT_PROFILING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}
"""By default Dask profiles each worker a hundred times a second, on the cores that the fit needs."""


def _time_fit(seed: int, **options: Any) -> tuple[float, str]:
    """Return the seconds and formula of a fit to noisy Friedman-1 data, on which the search does not stop early."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (ROW_COUNT, 8))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    regressor = WNRegressor(random_state=seed, **options)
    start = time.perf_counter()
    regressor.fit(X, y + rng.standard_normal(ROW_COUNT))
    return time.perf_counter() - start, str(regressor.model_)


def _time_serial_fit(seed: int) -> tuple[float, str]:
    _time_fit(seed, max_steps=WARM_UP_STEPS)
    return _time_fit(seed)


def _compare_worker_counts(label: str, seeds: range, backend: str) -> Row:
    """Return mean fit times on one and two cores. The fits alternate, because machine speed drifts."""
    serial_mean = parallel_mean = 0.0
    is_same = True
    # The serial fit runs in a separate process, so that Dask's threads do not slow it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for seed in seeds:
            with joblib.parallel_config(backend):
                parallel_seconds, parallel_formula = _time_fit(seed, n_jobs=2)
            serial_seconds, serial_formula = executor.submit(_time_serial_fit, seed).result()
            serial_mean += serial_seconds / len(seeds)
            parallel_mean += parallel_seconds / len(seeds)
            is_same &= serial_formula == parallel_formula
    timings = {"one (s)": serial_mean, "two (s)": parallel_mean, "times faster": serial_mean / parallel_mean}
    return {"workers": label, **timings, "same formula": is_same}


@contextmanager
def _start_dask_cluster(config: dict[str, Any]) -> Iterator[None]:
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set(config),
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        yield


def compare_backends() -> Iterator[Row]:
    """Default fits on 300 rows, on one core and on two"""
    _time_fit(0, max_steps=WARM_UP_STEPS)
    yield _compare_worker_counts("processes, starting", SEEDS[:1], "loky")
    yield _compare_worker_counts("processes", SEEDS, "loky")
    if find_spec("distributed"):
        with _start_dask_cluster({}):
            yield _compare_worker_counts("Dask, starting", SEEDS[:1], "dask")
            yield _compare_worker_counts("Dask", SEEDS, "dask")
        with _start_dask_cluster(DASK_CONFIG_WITHOUT_PROFILING):
            yield _compare_worker_counts("Dask unmonitored, starting", SEEDS[:1], "dask")
            yield _compare_worker_counts("Dask unmonitored", SEEDS, "dask")
