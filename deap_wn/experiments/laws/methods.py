"""The methods of the recovery study. Each takes ``(X, y, seconds, seed)``, where `seconds` may be None."""

import io
import math
import re
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy

from ...formulas.model import Model
from ...regressors.wn import WNRegressor
from .algebra import simplify_with_call_limit

DEFAULT_PEER_SECONDS = 10
"""RILS-ROLS's default time limit: about what `WNRegressor` takes at its defaults without early stopping."""


class MethodResult(NamedTuple):
    """The model that a search selected, and its Pareto front."""

    pick: Model
    front: list[Model]
    outlier_count: int = 0


def fit_wn_regressor(X: pd.DataFrame, y: np.ndarray, seconds: float | None, seed: int) -> MethodResult:
    regressor = WNRegressor(max_time=seconds, random_state=seed).fit(X, y)
    return MethodResult(regressor.model_, list(regressor.front_), len(regressor.outliers_))


def fit_rils_rols(X: pd.DataFrame, y: np.ndarray, seconds: float | None, seed: int) -> MethodResult:
    """Fit RILS-ROLS at its defaults, limited only by `seconds`, which is rounded up to an integer."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):  # It prints, and its import disables warnings.
        from rils_rols.rils_rols import RILSROLSRegressor

        # It stops when the elapsed seconds, rounded down, exceed max_time.
        time_limit = math.ceil(seconds or DEFAULT_PEER_SECONDS) - 1
        search = RILSROLSRegressor(max_fit_calls=2**31 - 1, max_time=time_limit, random_state=seed)
        # Its simplification leaves sympy running in a thread after a timeout, which would slow later runs.
        search.call_model_symplify = lambda: setattr(
            search, "model_simp", simplify_with_call_limit(sympy.sympify(search.model))
        )
        search.fit(np.ascontiguousarray(X), y)  # It misreads a Fortran-ordered array.

    input_names = [f"x{column}" for column in range(X.shape[1])]
    try:
        model = Model.from_text(re.sub(r"\bE\b", "e", str(search.model_string())), input_names)
    except ValueError:  # Simplification introduced a function that the parser does not support.
        model = Model.from_text(search.model.replace("ln(", "log("), input_names)
    pick = Model.from_tokens(model.tokens, list(X.columns))
    return MethodResult(pick, [pick])


METHODS: dict[str, Callable[[pd.DataFrame, np.ndarray, float | None, int], MethodResult]] = {
    "WNRegressor": fit_wn_regressor,
    "RILS-ROLS": fit_rils_rols,
}
