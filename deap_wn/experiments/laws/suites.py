"""The suites of the recovery study. Each loader returns a mapping from problem names to problem factories."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ..datasets import get_data_path
from .other_fields import OTHER_FIELDS
from .problem import (
    DEFAULT_ROW_COUNT,
    Problem,
    ProblemFactory,
    Sampler,
    create_measured_problem,
    create_problem_on_rows,
    integer,
    log_uniform,
    simulated,
    uniform,
)

HISTORICAL_FORMULAS = {
    "hubble": "475*D",
    "kepler": "365.25*a**1.5",
    "leavitt": "15.6 - 2*logP",
    "tully_fisher": "-4 - 2.6*log(DV)",
    "bode": "0.4 + 0.15*exp(0.693*n)",
    "newton": "log(6.674e-11*m1*m2/r**2)",
    # The direct logarithm of Planck's law overflows at the lowest temperatures.
    "planck": "log(1.4745e-50*nu**3/(1 - exp(-4.799e-11*nu/T))) - 4.799e-11*nu/T",
    "schechter": "-2 - 1.2*log(L) - 4e-9*L",
    "ideal_gas": "log(8.314*n*T/V)",
    "rydberg": "-16.211 - log(1/n_1**2 - 1/n_2**2)",
}
"""The constants need only be approximate, because `judge` refits a formula's constants to them."""
RAW_UNIT_FORMULAS = {
    "newton": "6.674e-11*m1*m2/r**2",
    "planck": "1.4745e-50*nu**3/(exp(4.799e-11*nu/T) - 1)",
    "schechter": "0.135*L**-1.2*exp(-4e-9*L)",
    "ideal_gas": "8.314*n*T/V",
    "rydberg": "9.113e-8/(1/n_1**2 - 1/n_2**2)",
}
"""The formulas in raw units, for the tables that store the logarithm of the target."""

NUMERIC_TEST_ROW_COUNT = 512

_SAMPLERS = {"uniform": uniform, "log_uniform": log_uniform, "integer": integer}
_SIGNS = {"positive": [1], "negative": [-1], "both": [-1, 1]}


def _read_table(name: str) -> pd.DataFrame:
    return pd.read_csv(get_data_path(f"{name}.csv"))


def _load_uniform_suite(file_name: str, row_count: int) -> dict[str, ProblemFactory]:
    """Read formulas whose inputs are listed as ``name:low:high``."""

    def parse_inputs(ranges: str) -> dict[str, Sampler]:
        fields = (entry.split(":") for entry in ranges.split())
        return {name: uniform(float(low), float(high)) for name, low, high in fields}

    table = _read_table(f"laws/{file_name}")
    # Some densities share a name, so all but the last get their row index.
    is_repeated = table["name"].duplicated(keep="last")
    table["name"] = table["name"].mask(is_repeated, table["name"] + " " + table.index.astype(str))
    return {
        equation.name: partial(simulated, equation.formula, parse_inputs(equation.inputs), row_count=row_count)
        for equation in table.itertuples()
    }


def _load_strogatz() -> dict[str, ProblemFactory]:
    """Load fourteen differential equations, each with 400 rows of its trajectories."""
    return {
        equation.name: partial(
            create_problem_on_rows, equation.formula, _read_table(f"strogatz/{equation.name}").drop(columns="target")
        )
        for equation in _read_table("strogatz/equations").itertuples()
    }


def _load_srsd() -> dict[str, ProblemFactory]:
    """Load Feynman's equations with physical constants, and inputs that span orders of magnitude."""

    def create_sampler(sampling: str, low: float, high: float, sign: str) -> Sampler:
        return lambda rng, count: _SAMPLERS[sampling](low, high)(rng, count) * rng.choice(_SIGNS[sign], count)

    inputs: dict[str, dict[str, Sampler]] = {}
    for row in _read_table("laws/srsd_inputs").itertuples():
        inputs.setdefault(row.name, {})[row.variable] = create_sampler(row.sampling, row.low, row.high, row.sign)
    return {
        equation.name: partial(simulated, equation.formula, inputs[equation.name])
        for equation in _read_table("laws/srsd").itertuples()
    }


def _load_other_fields() -> dict[str, ProblemFactory]:
    """Load thirty formulas from chemistry, biology, engineering, economics and geoscience."""
    return {name: partial(simulated, *spec) for name, spec in OTHER_FIELDS.items()}


def _create_historical_problem(name: str, is_raw: bool, _noise: float, _instance: int) -> Problem:
    X = _read_table(f"first_principles/{name}")
    y = X.pop("target")
    if is_raw:
        return create_measured_problem(RAW_UNIT_FORMULAS[name], X, np.exp(y), spans_decades=True)
    return create_measured_problem(HISTORICAL_FORMULAS[name], X, y)


def _load_historical() -> dict[str, ProblemFactory]:
    """Load Cranmer's ten problems, with the targets as stored."""
    return {name: partial(_create_historical_problem, name, False) for name in HISTORICAL_FORMULAS}


def _load_historical_raw() -> dict[str, ProblemFactory]:
    """Load Cranmer's ten problems, with the five logarithmic targets converted to raw units."""
    return {
        f"{name}_raw" if name in RAW_UNIT_FORMULAS else name: partial(
            _create_historical_problem, name, name in RAW_UNIT_FORMULAS
        )
        for name in HISTORICAL_FORMULAS
    }


def _load_nist() -> dict[str, ProblemFactory]:
    """Load NIST's 27 nonlinear regression problems, with their certified constants."""
    constants = _read_table("nist/parameters").set_index(["name", "parameter"])["certified"]

    def create_problem(name: str, formula: str, target: str, _noise: float, _instance: int) -> Problem:
        X = _read_table(f"nist/{name}")
        y = X.pop("y")
        text = re.sub(r"\bb\d\b", lambda match: f"({constants[name, match[0]]})", formula).replace("arctan", "atan")
        return create_measured_problem(text, X, np.log(y) if target == "log(y)" else y)

    return {
        equation.name: partial(create_problem, equation.name, equation.formula, equation.lhs)
        for equation in _read_table("nist/equations").itertuples()
    }


SUITES: dict[str, Callable[[], dict[str, ProblemFactory]]] = {
    "feynman": partial(_load_uniform_suite, "feynman", DEFAULT_ROW_COUNT),
    "phybench": partial(_load_uniform_suite, "erbench_phybench", NUMERIC_TEST_ROW_COUNT),
    "densities": partial(_load_uniform_suite, "erbench_densities", NUMERIC_TEST_ROW_COUNT),
    "strogatz": _load_strogatz,
    "srsd": _load_srsd,
    "other-fields": _load_other_fields,
    "historical": _load_historical,
    "historical-raw": _load_historical_raw,
    "nist": _load_nist,
}
MEASURED_SUITES = ("historical", "historical-raw", "nist")
"""The suites of measured data, to which no noise is added."""
NUMERIC_TEST_SUITES = ("phybench", "densities")
"""ERBench's formulas, run without noise as in the published results."""
HELD_OUT_SUITES = NUMERIC_TEST_SUITES
"""For reporting only: do not base any change to the search on their formulas or on which of them are recovered."""


def make_problem(suite: str, name: str, noise: float = 0.0, instance: int = 0) -> Problem:
    """Create one instance. `noise` is a fraction of the target's root mean square, and is ignored for measured data."""
    return SUITES[suite]()[name](noise, instance)
