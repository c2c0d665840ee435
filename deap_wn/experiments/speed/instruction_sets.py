"""The speed of `predict` and of a fit on older processors, which numba targets in a subprocess."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
from llvmlite import binding

from ...machine.evaluation import predict
from ...regressors.wn import WNRegressor
from .evaluator import generate_cases, prepare_numpy, prepare_operon
from .timing import Row, create_regression_data, measure_seconds, measure_seconds_interleaved

INSTRUCTION_SETS = {
    "native": {},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""},
    "no FMA": {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-FMA4,-AVX2",
    },
}
_FIT_STEP_COUNT = 2000


def _time_instruction_set(name: str) -> Iterator[Row]:
    """Yield timings. Operon requires AVX2; otherwise the peer is NumPy, which still uses all processor features."""
    use_operon = name != "no FMA" and find_spec("pyoperon")
    peer, prepare = ("Operon", prepare_operon) if use_operon else ("NumPy", prepare_numpy)
    ratios = []
    for functions, trees, pset, X in generate_cases():
        predict(trees, pset, X)
        duration, peer_duration = measure_seconds_interleaved(partial(predict, trees, pset, X), prepare(trees, pset, X))
        ratios.append(peer_duration / duration)
        label = f"{functions}, {len(X):,} rows"
        yield {"work": label, "ms": 1e3 * duration, "peer": peer, "peer / deap_wn": ratios[-1]}
    yield {"work": "geometric mean", "peer": peer, "peer / deap_wn": geometric_mean(ratios)}
    for row_count in (100, 2000):
        fit = partial(WNRegressor(max_steps=_FIT_STEP_COUNT, random_state=0).fit, *create_regression_data(row_count, 5))
        fit()
        yield {
            "work": f"fit of {_FIT_STEP_COUNT:,} steps, {row_count:,} rows",
            "ms": 1e3 * measure_seconds(fit, budget=1e-9),
        }


def compare_instruction_sets() -> Iterator[Row]:
    """predict of 1,000 trees, and WNRegressor.fit, compiled for each instruction set"""
    native_rows: list[Row] = []
    for name in INSTRUCTION_SETS if binding.get_host_cpu_features().get("avx2") else ["native"]:
        command = [sys.executable, "-m", __name__, name]
        rows = json.loads(subprocess.check_output(command, env=os.environ | INSTRUCTION_SETS[name]))
        native_rows = native_rows or rows
        for row, baseline in zip(rows, native_rows):
            yield {"set": name} | row | ({"ms / native": row["ms"] / baseline["ms"]} if "ms" in row else {})


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        print(json.dumps(list(_time_instruction_set(sys.argv[1]))))
