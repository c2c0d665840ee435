"""Analysis of the final formulas: spike detection, and the examples of Figures 5.2 to 5.8."""

import numpy as np
import pandas as pd

from ..formulas.model import Model
from .curves import CURVES

_GRID_POINT_COUNT = 10_001


def parse_model(formula: str) -> Model:
    """Parse the ``formula`` of a run on one of `CURVES`."""
    return Model.from_text(formula, ["x0"])


def has_spike(formula: str, problem: str) -> bool:
    """Return whether a formula's absolute error exceeds the target's range anywhere in the training interval."""
    curve = CURVES[problem]
    x = np.linspace(curve.low, curve.high, _GRID_POINT_COUNT)
    target = curve.function(x)
    return not (np.abs(parse_model(formula).predict(x) - target) <= np.ptp(target)).all()


def count_extrapolation_extrema(formula: str, problem: str) -> int:
    """Return the number of a formula's local extrema in the domain, outside the training interval."""
    curve = CURVES[problem]
    x = np.linspace(*curve.domain, _GRID_POINT_COUNT)
    extrema = x[1:-1][np.diff(np.diff(parse_model(formula).predict(x)) > 0)]
    return int(((extrema < curve.low) | (extrema > curve.high)).sum())


def _score_accuracy(runs: pd.DataFrame) -> pd.Series:
    return -runs["interpolation"].rank() - runs["extrapolation"].rank()


def _score_overfitting(runs: pd.DataFrame) -> pd.Series:
    return runs["interpolation"] / runs["train"]


def _score_oscillation(runs: pd.DataFrame) -> pd.Series:
    """Count the extrapolation extrema of each run whose interpolation error is at most the median."""
    accurate_runs = runs[runs["interpolation"] <= runs["interpolation"].median()]
    return pd.Series(
        map(count_extrapolation_extrema, accurate_runs["formula"], accurate_runs["problem"]), accurate_runs.index
    )


# The thesis selected its examples manually. Here each is the run that maximises a score function.
EXAMPLES = {
    "5.2": ("WN", "Keijzer-1", _score_accuracy),
    "5.3": ("AFPO", "Keijzer-1", _score_accuracy),
    "5.4": ("WN", "Keijzer-1", _score_overfitting),
    "5.5": ("WN 25", "Keijzer-1", _score_oscillation),
    "5.7": ("WN", "Koza-1", _score_accuracy),
    "5.8": ("AFPO", "Koza-1", _score_accuracy),
}


def select_examples(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the run for each figure of `EXAMPLES` that has candidates in ``runs``, from `select_last_stages`."""
    index_by_figure = {}
    for figure, (method, problem, score_runs) in EXAMPLES.items():
        candidates = runs[(runs["method"] == method) & (runs["problem"] == problem)]
        if len(candidates):
            index_by_figure[figure] = score_runs(candidates).idxmax()
    rows = runs.loc[list(index_by_figure.values()), ["method", "problem", "noise", "run", "formula"]]
    return rows.set_axis(pd.Index(index_by_figure, name="figure"))
