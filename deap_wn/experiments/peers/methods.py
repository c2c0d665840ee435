"""`WNRegressor` and other libraries' regressors, each on one thread and with its best known settings.

A method takes ``(X, y, seconds, seed)`` and returns a `FittedModel`, or a dict of them if it has several model
selection rules. To add a method, put it in `METHODS`.
"""

import time
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from ...regressors.wn import WNRegressor
from ..metrics import rmse
from .toolboxes import ABLATIONS, run_guided_script

UNBOUNDED = 10**9
STEPS_PER_SECOND = 1000
OUTLIER_FACTOR = 10
"""The factor of the injected outlier, which simulates a misplaced decimal point."""
MAX_NOISE_ESTIMATE_ROW_COUNT = 2000
"""Row limit of the noise estimate for Operon. On more rows, the forest takes longer than the search."""
MIN_EARLY_STOPPING_ROW_COUNT = 2000
"""On fewer rows, boosting's 10% validation set is too small for early stopping."""
_OPERON_BASIC_FUNCTIONS = "add,sub,mul,div,sin,cos,exp,logabs,sqrtabs,square"
OPERON_FUNCTION_SETS = {
    "basic": _OPERON_BASIC_FUNCTIONS,
    "extended": f"{_OPERON_BASIC_FUNCTIONS},tanh,powabs,asin,atan",
}
"""The extended set matches `WNRegressor`'s default. Standardised inputs are signed, so powers act on magnitudes."""

Predict = Callable[[np.ndarray], np.ndarray]


class FittedModel(NamedTuple):
    """A fitted model, in the original units. `formula` is lazy, so that the conversion to sympy is not timed."""

    predict: Predict
    formula: Callable[[], sympy.Expr] | None = None


class _StandardizedData:
    """Training data scaled to zero mean and unit variance."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.scaler = StandardScaler().fit(X)
        self.mean = float(y.mean())
        self.std = float(y.std())
        self.X = self.scaler.transform(X)
        self.y = (y - self.mean) / self.std

    def unscale_model(self, predict: Predict, formula: Callable[[list[sympy.Expr]], sympy.Expr]) -> FittedModel:
        """Convert a model of the standardized data to the original units."""
        symbols = sympy.symbols(f"x:{self.X.shape[1]}", real=True)
        columns = zip(symbols, self.scaler.mean_, self.scaler.scale_)
        scaled = [(symbol - mean) / scale for symbol, mean, scale in columns]
        return FittedModel(
            lambda X: self.mean + self.std * predict(self.scaler.transform(X)).astype(float),
            lambda: self.mean + self.std * formula(scaled),
        )


def fit_wn_regressor(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Fit `WNRegressor` at its defaults, except for ``max_time``."""
    regressor = WNRegressor(max_time=seconds, random_state=seed).fit(X, y)
    return FittedModel(regressor.predict, regressor.model_.sympy)


def fit_with_outlier(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Fit `WNRegressor` with one random training target multiplied by `OUTLIER_FACTOR`."""
    # The curves share their inputs, so `seed` alone would select the same row in each.
    rng = np.random.default_rng([seed, zlib.crc32(y.tobytes())])
    y_corrupted = y.copy()
    y_corrupted[rng.integers(len(y))] *= OUTLIER_FACTOR
    return fit_wn_regressor(X, y_corrupted, seconds, seed)


def fit_script(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Run a DEAP script with the default function set of `WNRegressor`."""
    model = run_guided_script(X, y, seed, seconds=seconds)
    return FittedModel(model.predict, model.sympy)


def fit_ablation(arm: str, X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Run one of `ABLATIONS`. `seconds` is converted to a step count, so the result is independent of the machine."""
    model = run_guided_script(X, y, seed, steps=STEPS_PER_SECOND * seconds, **ABLATIONS[arm])
    return FittedModel(model.predict, model.sympy)


def fit_operon(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> dict[str, FittedModel]:
    """Fit Operon with NSGA-II on error and length, constant optimization, and only a time limit.

    It runs for ``seconds`` with each of `OPERON_FUNCTION_SETS`, and each run gives three models. Two are selected by
    description length, which needs an estimate of the noise: a forest's training or out-of-bag residual. The third
    has the lowest training error, which suits noise-free data, where the forest's residual is not noise.
    """
    data = _StandardizedData(X, y)
    X_subset = data.X[:MAX_NOISE_ESTIMATE_ROW_COUNT]
    y_subset = data.y[:MAX_NOISE_ESTIMATE_ROW_COUNT]
    forest = RandomForestRegressor(oob_score=True, random_state=seed).fit(X_subset, y_subset)
    noise_estimates = {
        "training": rmse(forest.predict(X_subset), y_subset),
        "out-of-bag": rmse(forest.oob_prediction_, y_subset),
    }
    models = {}
    for set_name, functions in OPERON_FUNCTION_SETS.items():
        operon = _run_operon(data, functions, seconds, seed)
        trees = {name: select_operon_tree(operon, data.X, data.y, noise) for name, noise in noise_estimates.items()}
        trees["lowest error"] = min(operon.pareto_front_, key=lambda member: member["objective_values"][0])["tree"]
        for rule_name, tree in trees.items():
            predict = partial(operon.evaluate_model, tree)
            formula = partial(_convert_operon_tree, operon, tree)
            models[f"{set_name}, {rule_name}"] = data.unscale_model(predict, formula)
    return models


def _run_operon(data: _StandardizedData, functions: str, seconds: float, seed: int) -> Any:
    from pyoperon.sklearn import SymbolicRegressor

    return SymbolicRegressor(
        allowed_symbols=f"{functions},constant,variable",
        objectives=["r2", "length"],
        optimizer_iterations=3,
        max_length=50,
        generations=UNBOUNDED,
        max_evaluations=UNBOUNDED**2,
        max_time=int(seconds),
        n_threads=1,
        random_state=seed,
    ).fit(np.asfortranarray(data.X), data.y.copy())


def _convert_operon_tree(operon: Any, tree: Any, inputs: list[sympy.Expr]) -> sympy.Expr:
    names = [f"z{column}" for column in range(len(inputs))]
    text = operon.get_model_string(tree, precision=12, names=names)
    return sympy.parse_expr(text.replace("^", "**"), dict(zip(names, inputs)))


def select_operon_tree(operon: Any, X: np.ndarray, y: np.ndarray, noise: float) -> Any:
    """Return the tree that a fitted Operon would select by description length with ``uncertainty=[noise]``."""
    import pyoperon

    # Operon's objects hold raw pointers to each other, so each needs a variable that keeps it alive.
    table = np.asfortranarray(np.column_stack([X, y]))
    dataset = pyoperon.Dataset(table)
    dispatch = pyoperon.DispatchTable()
    rng = pyoperon.RandomGenerator(0)
    problem = pyoperon.Problem(dataset)
    problem.TrainingRange = pyoperon.Range(0, len(y))
    problem.Target = max(dataset.Variables, key=lambda variable: variable.Index)
    evaluator = pyoperon.MinimumDescriptionLengthEvaluator(problem, dispatch, "gauss")
    evaluator.Sigma = [noise]

    def compute_description_length(tree: Any) -> float:
        individual = pyoperon.Individual()
        individual.Genotype = tree
        return evaluator(rng, individual)[0]

    return min((member["tree"] for member in operon.pareto_front_), key=compute_description_length)


# gplearn's protected operators, without the protection that would add to their size.
_GPLEARN_FUNCTIONS: dict[str, Callable[..., sympy.Expr]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: sympy.S.One if b == 0 else a / b,
    "sqrt": lambda a: sympy.sqrt(abs(a)),
    "log": lambda a: sympy.S.Zero if a == 0 else sympy.log(abs(a)),
    "sin": sympy.sin,
    "cos": sympy.cos,
}


def fit_gplearn(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Fit gplearn one generation at a time until `seconds` have elapsed."""
    from gplearn.genetic import SymbolicRegressor

    data = _StandardizedData(X, y)
    # Half the default population size: the default would allow only a few generations.
    gplearn = SymbolicRegressor(
        population_size=500,
        generations=0,
        function_set=tuple(_GPLEARN_FUNCTIONS),
        metric="rmse",
        const_range=(-2.0, 2.0),
        p_crossover=0.7,
        p_subtree_mutation=0.1,
        p_hoist_mutation=0.05,
        p_point_mutation=0.1,
        warm_start=True,
        random_state=seed,
    )
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        gplearn.set_params(generations=gplearn.generations + 1).fit(data.X, data.y)

    def build_formula(inputs: list[sympy.Expr]) -> sympy.Expr:
        stack: list[Any] = []
        for node in reversed(gplearn._program.program):  # prefix order: floats, columns and functions
            if isinstance(node, float):
                stack.append(sympy.Float(node))
            elif isinstance(node, int | np.integer):
                stack.append(inputs[node])
            else:
                stack.append(_GPLEARN_FUNCTIONS[node.name](*(stack.pop() for _ in range(node.arity))))
        return stack.pop()

    return data.unscale_model(gplearn.predict, build_formula)


def fit_forest(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Fit a random forest of 200 trees. `seconds` is ignored."""
    return FittedModel(RandomForestRegressor(n_estimators=200, random_state=seed).fit(X, y).predict)


def fit_boosting(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Fit gradient boosting with a low learning rate: shallow trees on small tables, early stopping on large ones."""
    if len(y) < MIN_EARLY_STOPPING_ROW_COUNT:
        boosting = GradientBoostingRegressor(n_estimators=300, learning_rate=0.03, subsample=0.7)
    else:
        boosting = HistGradientBoostingRegressor(
            max_iter=2000, learning_rate=0.05, max_features=0.5, early_stopping=True, n_iter_no_change=30
        )
    return FittedModel(boosting.set_params(random_state=seed).fit(X, y).predict)


def create_ridge_pipeline() -> Pipeline:
    """Return ridge regression on standardised inputs, with the penalty selected by leave-one-out error."""
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13)))


def fit_ridge(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    return FittedModel(create_ridge_pipeline().fit(X, y).predict)


def fit_gaussian_process(X: np.ndarray, y: np.ndarray, seconds: float, seed: int) -> FittedModel:
    """Fit a Gaussian process whose length scale and noise maximise the marginal likelihood."""
    kernel = ConstantKernel(1.0, (1e-2, 1e3)) * RBF(1.0, (3e-2, 1e2)) + WhiteKernel(0.1, (1e-4, 1e1))
    process = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=5, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return FittedModel(make_pipeline(StandardScaler(), process).fit(X, y).predict)


METHODS: dict[str, Callable[[np.ndarray, np.ndarray, float, int], FittedModel | dict[str, FittedModel]]] = {
    "WNRegressor": fit_wn_regressor,
    "slipped": fit_with_outlier,
    "script": fit_script,
    **{arm: partial(fit_ablation, arm) for arm in ABLATIONS},
    "Operon": fit_operon,
    "gplearn": fit_gplearn,
    "forest": fit_forest,
    "boosting": fit_boosting,
    "ridge": fit_ridge,
    "Gaussian process": fit_gaussian_process,
}
