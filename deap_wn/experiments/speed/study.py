"""Time every interface, on small and large inputs, and compare it with other libraries."""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import sympy
from threadpoolctl import threadpool_limits

from ...formulas.model import Model
from ...objectives.wn import wn_score
from ...regressors.efs import EFSRegressor
from ...regressors.ffx import FFXRegressor
from ...regressors.multigene import MultiGeneRegressor
from ...regressors.wn import WNRegressor
from . import evaluator, instruction_sets, runs, scaling, thesis_runs, workers
from .timing import Row, create_regression_data, measure_peak_megabytes, measure_seconds, measure_time_and_memory

ESTIMATORS: dict[str, Callable[..., Any]] = {
    "WNRegressor": partial(WNRegressor, random_state=0),
    "MultiGeneRegressor": partial(MultiGeneRegressor, random_state=0),
    "FFXRegressor": FFXRegressor,
    "EFSRegressor": partial(EFSRegressor, random_state=0),
}


def time_wn_score() -> Iterator[Row]:
    """wn_score of a NumPy function"""
    wn_score(lambda X: X[:, 0], *create_regression_data(20, 2))
    shapes = (20, 1), (1000, 1), (1_000_000, 1), (1000, 10), (100_000, 10), (1_000_000, 10), (100_000, 100)
    for row_count, input_count in shapes:
        call = partial(wn_score, lambda X: np.sin(X[:, 0]), *create_regression_data(row_count, input_count))
        yield {"rows": row_count, "inputs": input_count} | measure_time_and_memory(call)


def time_estimators() -> Iterator[Row]:
    """Estimators at their defaults, on a noisy function of four inputs"""
    for name, create_estimator in ESTIMATORS.items():
        create_estimator().fit(*create_regression_data(20, 2))
        large_shape = (1000, 100) if name == "WNRegressor" else (10_000, 10)
        for row_count, input_count in ((20, 1), (1000, 10), large_shape):
            X, y = create_regression_data(row_count, input_count)
            estimator = create_estimator()
            row: Row = {"estimator": name, "rows": row_count, "inputs": input_count}
            row["fit (s)"] = measure_seconds(partial(estimator.fit, X, y))
            row["predict (ms)"] = 1e3 * measure_seconds(partial(estimator.predict, X))
            # tracemalloc slows Python tenfold, and peak memory does not depend on the search duration.
            short_estimator = (
                create_estimator(max_time=0.5) if "max_time" in estimator.get_params() else create_estimator()
            )
            yield row | {"peak MB": measure_peak_megabytes(partial(short_estimator.fit, X, y))}


def measure_memory_growth() -> Iterator[Row]:
    """Memory growth after 50 more fits in one process"""
    X, y = create_regression_data(40, 2)
    short_fit_options: dict[str, dict[str, float]] = {
        "WNRegressor": {"max_steps": 100},
        "MultiGeneRegressor": {"max_time": 0.02},
        "EFSRegressor": {"max_time": 0.02},
    }
    for name, create_estimator in ESTIMATORS.items():
        estimator = create_estimator(**short_fit_options.get(name, {}))
        estimator.fit(X, y)
        tracemalloc.start()
        estimator.fit(X, y)
        initial_bytes = _measure_traced_bytes()
        for _ in range(50):
            estimator.fit(X, y)
        growth = _measure_traced_bytes() - initial_bytes
        tracemalloc.stop()
        yield {"estimator": name, "growth MB": growth / 1e6}


def _measure_traced_bytes() -> int:
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def time_exports() -> Iterator[Row]:
    """Formula export (ms)"""

    def export_without_cache(export: Callable[[], Any]) -> None:
        sympy.core.cache.clear_cache()
        export()

    for term_count in (3, 10, 100):
        text = " + ".join(f"{k + 1.5}*sin({k + 0.7}*a)*pdiv(a, b + {k + 0.3})" for k in range(term_count))
        model = Model.from_tokens(Model.from_text(text, ["a", "b"]).tokens, ["a", "b"], [[0, 0], [1, 1]])
        exporters: dict[str, Callable[[], Any]] = {
            "str": model.__str__,
            "infix": model.infix,
            "sympy": model.sympy,
            "latex": model.latex,
            "to_json": model.to_json,
            "from_json": partial(Model.from_json, model.to_json()),
        }
        yield {"nodes": model.n_nodes} | {
            name: 1e3 * measure_seconds(partial(export_without_cache, export)) for name, export in exporters.items()
        }


def time_startup() -> Iterator[Row]:
    """A new process, from its start to the first result (s)"""
    setup_code = "import deap_wn as wn, numpy as np; X = np.linspace(0, 1, 20)[:, None]; "
    for name, program in {
        "import deap_wn": "import deap_wn",
        "predict": setup_code + "pset = wn.primitive_set(1); wn.predict([wn.parse('sin(x0)', pset)], pset, X)",
        "wn_score": setup_code + "wn.wn_score(np.sin, X)",
        "WNRegressor.fit": setup_code + "wn.WNRegressor(max_steps=1).fit(X, X[:, 0])",
    }.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            run_program = partial(
                subprocess.run, [sys.executable, "-c", program], env=environment, check=True, capture_output=True
            )
            yield {
                "call": name,
                "first use": measure_seconds(run_program, budget=1e-9),
                "later": measure_seconds(run_program),
            }


SECTIONS: dict[str, Callable[[], Iterator[Row]]] = {
    "runs": thesis_runs.time_wn_runs,
    "afpo": thesis_runs.time_afpo_runs,
    "watched": thesis_runs.time_monitoring_overhead,
    "scripts": runs.time_scripts,
    "run-sizes": runs.time_runs_by_size,
    "predict": evaluator.compare_evaluators,
    "predict-sizes": evaluator.time_predict_by_size,
    "instruction-sets": instruction_sets.compare_instruction_sets,
    "wn": time_wn_score,
    "estimators": time_estimators,
    "workers": workers.compare_backends,
    "features": scaling.time_features,
    "million": scaling.time_million_rows,
    "repeats": measure_memory_growth,
    "export": time_exports,
    "start-up": time_startup,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")


def main(args: argparse.Namespace) -> None:
    for name in args.only:
        with threadpool_limits(1), np.errstate(all="ignore"):
            frame = pd.DataFrame(SECTIONS[name]())
        print(f"\n{SECTIONS[name].__doc__}\n{frame.to_string(index=False, float_format='{:.4g}'.format)}", flush=True)
        if "Operon / deap_wn" in frame:
            print(f"Geometric mean of Operon / deap_wn: {np.exp(np.log(frame['Operon / deap_wn']).mean()):.2f}")
