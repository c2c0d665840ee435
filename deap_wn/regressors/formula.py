"""`FormulaRegressor`: fits the constants of a user-supplied formula."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils import Tags

from ..fitting.dataset import Dataset
from ..fitting.losses import LOSSES
from ..formulas.forms import Form
from ..formulas.typos import check_spelling
from ..interrupts import defer_interrupt
from ..problem.problem import Problem
from ..problem.template import Template
from ..search.driver import SearchOptions, run_search
from .base import SymbolicRegressor, draw_seed
from .templates import check_level_columns, get_callable_operations, get_form_inputs
from .training_set import TrainingSet


class FormulaRegressor(SymbolicRegressor):
    """Least squares for the named constants of a formula, such as ``"b1*(1 - exp(-b2*x))"``.

    It needs no starting values, and never changes the form. See ``docs/known-forms.md``.

    Parameters
    ----------
    formula : str
        Its inputs are a DataFrame's column names, or else x0, x1 and so on; a single unnamed column may be called x.
        Every other name is a constant, except ``pi`` and the ``e`` of ``e^u``. Numeric literals are not fitted.
    initial : dict, optional
        Starting values for some or all constants. The optimum that they lead to is kept unless a better one is found.
    bounds : dict, optional
        ``(low, high)`` for some or all constants. Either may be None.
    functions : sequence of callable, optional
        Custom functions, which the formula calls by their names.
    random_state : int or numpy.random.RandomState, default=0
        Seeds the search for starting values.

    Attributes
    ----------
    model_ : Model
        The formula with its fitted values. It is the only member of ``front_``.
    constants_ : DataFrame
        The ``value`` and ``standard_error`` of each constant, by name.
    """

    def __init__(
        self, formula: str, *, initial: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        functions: Sequence[Callable[..., Any]] | None = None, random_state: Any = 0,
    ) -> None:  # fmt: skip
        self.formula = formula
        self.initial = initial
        self.bounds = bounds
        self.functions = functions
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # The score depends on the user's formula.
        return tags

    def _check_parameters(self) -> None:
        for parameter in ("initial", "bounds"):
            value = getattr(self, parameter)
            if not isinstance(value, Mapping | None):
                raise TypeError(f"{parameter} must be a dict keyed by constant name; got {value!r}.")
        if self.functions is not None and not isinstance(self.functions, list | tuple):
            raise TypeError(f"functions must be a list of callables; got {self.functions!r}.")

    def _fit(self, data: TrainingSet) -> None:
        data = data.sort_rows()
        dataset = Dataset(data.X, data.y, data.weights)
        problem = Problem(dataset, self._create_template(data), LOSSES["rmse"], levels=data.levels)
        result = run_search(problem, SearchOptions(), [], np.random.default_rng(draw_seed(self.random_state)))
        with defer_interrupt():
            self._store_selection(data, problem, result.criterion, result.selection)

    def _create_template(self, data: TrainingSet) -> Template:
        inputs = get_form_inputs(self, data.names, self.formula)
        form = Form.parse(self.formula, inputs, get_callable_operations(self.functions))
        check_level_columns(form, data.levels)
        initial = self.initial or {}
        bounds = self.bounds or {}
        for parameter, names in {"initial": initial, "bounds": bounds}.items():
            if unknown := [name for name in names if name not in form.constants]:
                raise ValueError(f"{parameter} has {unknown}, but the formula's constants are {list(form.constants)}.")
        check_spelling(form, [*initial, *bounds], "give it an initial value or bounds")
        limits = {name: _validate_bounds(name, bounds.get(name, (None, None))) for name in form.constants}
        values = {name: _validate_initial_value(name, initial.get(name), *limits[name]) for name in form.constants}
        return Template(form, initial_values=values, bounds=limits)


def _validate_bounds(name: str, bounds: Any) -> tuple[float, float]:
    try:
        low, high = bounds
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except TypeError, ValueError:
        raise ValueError(f"bounds[{name!r}] must be (low, high), each a number or None; got {bounds!r}.") from None
    if not low < high:
        raise ValueError(
            f"bounds[{name!r}] needs low below high; got {bounds!r}. For a fixed value, write it in the formula."
        )
    return low, high


def _validate_initial_value(name: str, value: Any, low: float, high: float) -> float:
    """Return ``value`` as a float, or NaN if it is None."""
    if value is None:
        return math.nan
    if not (isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"initial[{name!r}] must be a finite number from {low:g} to {high:g}; got {value!r}.")
    return float(value)
