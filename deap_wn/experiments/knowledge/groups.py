"""Recovery of a form shared by small groups, and its test error compared with a separate fit per group."""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ...formulas.model import Model
from ...regressors.formula import FormulaRegressor
from ...regressors.wn import WNRegressor
from ..metrics import rmse
from ..options import add_run_options, create_positive_parser
from ..runner import run_study

Bounds = tuple[float, float]

_DECAY = "A*exp(-k*x)"
_SATURATION = "V*x/(K + x)"
_POWER = "a*x^p"
GROUND_TRUTHS: dict[str, tuple[str, Bounds, dict[str, float | Bounds]]] = {
    "decay, A": (_DECAY, (0, 5), {"A": (2, 8), "k": 0.7}),
    "decay, A and k": (_DECAY, (0, 5), {"A": (2, 8), "k": (0.4, 1.3)}),
    "saturation, V": (_SATURATION, (0.2, 12), {"V": (2, 8), "K": 2.3}),
    "saturation, V and K": (_SATURATION, (0.2, 12), {"V": (2, 8), "K": (0.8, 4)}),
    "power, a": (_POWER, (0.5, 10), {"a": (1, 4), "p": 0.72}),
    "power, a and p": (_POWER, (0.5, 10), {"a": (1, 4), "p": (0.55, 0.95)}),
}
"""The form, the range of x, and for each constant either its shared value or the range of its per-group values."""
GROUPS = tuple("abcdef")
TRAIN_ROWS_PER_GROUP = 12
TEST_ROWS_PER_GROUP = 200
NOISE_LEVEL = 0.05
"""As a fraction of the mean of the groups' standard deviations."""
RECOVERY_TOLERANCE = 1e-4
"""A form can represent the ground truth if it fits it to this fraction of its standard deviation."""


def draw_split(name: str, trial: int) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
    """Return ``(X, y, X_test, y_test)``, with noise in `y` only."""
    form, x_range, constants = GROUND_TRUTHS[name]
    rng = np.random.default_rng([list(GROUND_TRUTHS).index(name), trial])
    group_values = {
        constant: rng.permutation(np.linspace(np.min(bounds), np.max(bounds), len(GROUPS)))
        for constant, bounds in constants.items()
    }

    def draw_rows(count: int) -> tuple[pd.DataFrame, np.ndarray]:
        X = pd.DataFrame({"x": rng.uniform(*x_range, count * len(GROUPS)), "group": np.repeat(GROUPS, count)})
        row_values = {constant: np.repeat(values, count) for constant, values in group_values.items()}
        return X, Model.from_text(form, ["x", *constants]).predict(X.assign(**row_values))

    X, y = draw_rows(TRAIN_ROWS_PER_GROUP)
    X_test, y_test = draw_rows(TEST_ROWS_PER_GROUP)
    return X, rng.normal(y, NOISE_LEVEL * y_test.reshape(len(GROUPS), -1).std(axis=1).mean()), X_test, y_test


def is_ground_truth_form(regressor: WNRegressor, problem: str, X: pd.DataFrame, y: np.ndarray) -> bool:
    """Return whether the fitted form fits the noise-free `y` with no more constants than the ground truth has.

    Constants that `regressor` shares between groups remain shared in the refit.
    """
    values = regressor.constants_["value"]
    if len(values) > sum(
        len(GROUPS) if isinstance(value, tuple) else 1 for value in GROUND_TRUTHS[problem][2].values()
    ):
        return False
    form = regressor.form_
    initial = {f"c_{i}": value for i, value in enumerate(values)}
    new_names = dict(zip(values.index, initial))
    for name in {name.partition("[")[0] for name in new_names}:
        if name in new_names:
            form = form.replace(name, new_names[name])
        else:
            terms = [f"{new_names.get(f'{name}[{group}]')}*group_{group}" for group in GROUPS]
            form = form.replace(f"{name}[group]", f"({'+'.join(terms)})")
    refitted = FormulaRegressor(form, initial=initial).fit(pd.get_dummies(X), y)
    return bool(rmse(refitted.predict(pd.get_dummies(X)), y) < RECOVERY_TOLERANCE * y.std())


def run_law(law: str, trial: int, max_steps: int) -> dict[str, Any]:
    """Compare one fit of all groups with a separate fit per group. Each fit has `max_steps` steps."""
    X, y, X_test, y_test = draw_split(law, trial)
    separate_predictions = np.empty(len(y_test))
    with warnings.catch_warnings(action="ignore"):
        shared = WNRegressor(max_steps=max_steps, random_state=trial).fit(X, y)
        for group in GROUPS:
            train_mask = X["group"] == group
            test_mask = X_test["group"] == group
            separate = WNRegressor(max_steps=max_steps, random_state=trial).fit(X.loc[train_mask, ["x"]], y[train_mask])
            separate_predictions[test_mask] = separate.predict(X_test.loc[test_mask, ["x"]])
        is_recovered = is_ground_truth_form(shared, law, X_test[::10], y_test[::10])
    errors = {"shared": rmse(shared.predict(X_test), y_test), "separate": rmse(separate_predictions, y_test)}
    return errors | {
        "is lower": errors["shared"] < errors["separate"],
        "is the law": is_recovered,
        "form": shared.form_,
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``benchmarks.py groups``."""
    parser.add_argument(
        "--trials", type=create_positive_parser(int), default=3, help="per formula (default %(default)s)"
    )
    parser.add_argument(
        "--max-steps", type=create_positive_parser(int), default=2000, help="per fit (default %(default)s)"
    )
    add_run_options(parser)


def main(args: argparse.Namespace) -> None:
    """Run the study and print its tables."""
    settings = [
        {"law": name, "trial": trial, "max_steps": args.max_steps}
        for name in GROUND_TRUTHS
        for trial in range(args.trials)
    ]
    fits = run_study(run_law, settings, store=args.store, workers=args.workers)
    print(
        fits.set_index(["law", "trial"]).drop(columns="max_steps").to_string(float_format="{:.3g}".format), end="\n\n"
    )
    aggregations = {"shared": "median", "separate": "median", "is lower": "sum", "is the law": "sum"}
    print(f"Median test RMSE, and counts of {args.trials} trials:\n{fits.groupby('law').agg(aggregations).round(3)}")
