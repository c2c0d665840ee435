"""The methods of the comparison, at the paper's settings."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVR

from ..formulas.model import Model
from ..machine.tokens import Token, fold_tree
from ..objectives.criterion import Criterion
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from ..regressors.base import SymbolicRegressor
from ..regressors.efs import EFSRegressor
from ..regressors.ffx import FFXRegressor
from ..regressors.multigene import MultiGeneRegressor
from ..regressors.sum_regressor import SumRegressor
from ..search.selection import Member

Baseline = Callable[[np.ndarray, np.ndarray, int, int | None], BaseEstimator]


def _fit_grid_search(
    estimator: BaseEstimator, grid: dict[str, list], X: np.ndarray, y: np.ndarray, search_rows: int | None
) -> BaseEstimator:
    """Select hyperparameters by 3-fold cross-validation on the first ``search_rows`` rows, then refit on all rows."""
    search = GridSearchCV(estimator, grid, cv=3, refit=False).fit(X[:search_rows], y[:search_rows])
    return clone(estimator).set_params(**search.best_params_).fit(X, y)


def _fit_forest(X: np.ndarray, y: np.ndarray, seed: int, search_rows: int | None) -> BaseEstimator:
    grid: dict[str, list] = {"n_estimators": [5, 10, 50, 100, 200], "max_features": [None, "sqrt"]}
    return _fit_grid_search(RandomForestRegressor(random_state=seed), grid, X, y, search_rows)


def _fit_svr(X: np.ndarray, y: np.ndarray, seed: int, search_rows: int | None) -> BaseEstimator:
    grid = {
        "C": [10.0**power for power in range(-3, 4)],
        "gamma": [10.0**power / X.shape[1] for power in range(-2, 4)],
    }
    return _fit_grid_search(SVR(), grid, X, y, search_rows)


BASELINES: dict[str, Baseline] = {
    "LR": lambda X, y, seed, search_rows: LinearRegression().fit(X, y),
    "RF": _fit_forest,
    "SVR": _fit_svr,
}


class _UnprotectedSumRegressor(SumRegressor):
    """Skips the protections (floors and clamps), which the paper's methods, errors and sizes do not include."""

    def _protect_candidates(self, problem: Problem, criterion: Criterion, candidates: list[Candidate]) -> list[Member]:
        return [Member(candidate, candidate.formula) for candidate in candidates]


class _GPTIPS(_UnprotectedSumRegressor, MultiGeneRegressor): ...


class _EFS(_UnprotectedSumRegressor, EFSRegressor): ...


class _FFX(_UnprotectedSumRegressor, FFXRegressor): ...


SYMBOLIC_REGRESSORS: dict[str, SymbolicRegressor] = {
    "GPTIPS": _GPTIPS(functions="gptips"),
    "mGPTIPS": _GPTIPS(functions="mgptips"),
    "EFS": _EFS(),
    "FFX": _FFX(),
}


def count_basis_nodes(model: Model) -> int:
    """Return the paper's model size: the node count of the bases, excluding weights, sums, quotient and clipping."""

    def count_nodes(token: Token, children: list[tuple[int, int]]) -> tuple[int, int]:
        """Return a subtree's node count, and the count in bases assuming that the subtree is not inside a basis."""
        size = 1 + sum(child_size for child_size, _ in children)
        name = getattr(token, "name", None)
        if isinstance(token, float):
            return 1, 0
        if name == "mul" and children[0] == (1, 0):
            return size, children[1][0]
        if name in ("add", "div", "min", "max"):
            return size, sum(basis_size for _, basis_size in children)
        return size, size

    return max(1, fold_tree(model.tokens, count_nodes)[1])
