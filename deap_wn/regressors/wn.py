"""`WNRegressor`: the general-purpose estimator, whose defaults need no tuning."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..evolution.islands import DEFAULT_ISLAND_COUNT
from ..fitting.dataset import Dataset, validate_domain
from ..fitting.losses import LOSSES, Loss, LossLike, resolve_loss
from ..formulas.groups import Groups
from ..formulas.model import Model
from ..interrupts import defer_interrupt
from ..machine.evaluation import get_thread_count
from ..objectives.constraints import Directions, Monotonic, OutputRange, create_constraints
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from ..problem.template import Template
from ..search.driver import SearchOptions, run_search
from ..search.history import HISTORY_COLUMNS, Status
from ..search.primitive_set import resolve_operations
from ..serialization.pickles import Fields
from ..validation import check_choice, check_count
from .base import SymbolicRegressor, check_max_time, draw_seed
from .candidate_storage import StoredCandidate, create_free_candidate, restore_candidates, store_candidate
from .templates import get_form_inputs, parse_initial_formulas, parse_template
from .training_set import TrainingSet

MAX_SIZE = 1000
MAX_LISTED_OUTLIERS = 10


class WNRegressor(SymbolicRegressor):
    """Symbolic regression whose formulas are accurate, small, and well behaved between and beyond the rows.

    It is a preset of this package's DEAP operators: `mutGuided`, `register`, `eaFront` and `Front.pick`.
    It searches sums of genes, with least squares for the weights and Levenberg-Marquardt for the
    constants inside. Models that may have a pole within the ranges of the inputs are rejected, unless
    you give the formula or the data support the pole. Model selection trades error against size, the WN
    score and overshoot. See ``docs/regressor.md``.

    Parameters
    ----------
    functions : sequence of str or callable, optional
        Names from ``docs/primitives.md``, and custom functions. By default add, mul, div, square,
        cube, sqrt, pow, log, exp, sin, cos, tanh, asin and atan. The formula is always a weighted sum.
    form : str, optional
        The known part of the formula, such as ``"p*exp(-E/T)*f(v)"``. Names other than inputs are fitted constants.
        Calls of undefined names are unknown functions, which are searched for. See ``docs/known-forms.md``.
    max_size : int, default=80
        The maximum number of nodes in a formula, as ``Model.n_nodes`` counts them.
    loss : {"auto", "squared", "relative", "cauchy", "poisson", "mae"}, Loss or callable, default="auto"
        "auto" chooses squared, relative or Poisson by likelihood, and excludes outliers in the target.
        A function ``f(y_true, y_pred)`` gives each row's cost, or one number. The front's error is in the
        loss; "squared" gives the RMSE. See ``docs/noise.md``.
    domain : (low, high), optional
        The input range for prediction, if it is wider than the data: each a number, or one per input.
    monotonic_cst : list or dict, optional
        For each input, or by column name: 1 if the formula must be nondecreasing in it, -1 if nonincreasing, or 0.
    output_range : (low, high), optional
        Limits on the predictions for every input; either may be None. The directions are proved within the training
        ranges and ``domain``. Both hold for every member of the front. See ``docs/constraints.md``.
    initial_formula : str, Model or a list of them, optional
        The starting point of the search. Its constants are refitted.
    max_steps : int, default=12000
        The step budget. The search stops earlier on an exact fit, or after a long run without improvement.
    max_time : float, optional
        A time limit in seconds, instead of ``max_steps``. The result then depends on the machine's speed.
    warm_start : bool, default=False
        Continue from the front of the previous fit.
    progress : bool, default=False
        Show a progress bar. With or without it, Ctrl-C keeps the best so far.
    callback : callable, optional
        Called after each round of the islands with one argument, which has the ``steps`` and ``seconds`` spent, and
        the best ``model`` so far with its ``error`` and ``size``. Returning True stops the search, and keeps the best.
    n_islands : int, optional
        The number of concurrent short runs, and so the maximum number of useful workers. By default 4, or with
        ``max_time`` one for each worker.
    n_jobs : int, optional
        Processes, or the workers of the back end that ``joblib.parallel_config`` has chosen, such as a Dask cluster.
        They do not change the result.
    random_state : int or numpy.random.RandomState, optional

    Attributes
    ----------
    model_ : Model
        The picked formula, in the units and column names of the training data.
    front_ : Front
        The models to choose from with `pick`, by training error, size and WN score.
    outliers_ : ndarray of int
        The indices in ``X`` of the rows that "auto" excluded as outliers, in ascending order.
    n_steps_ : int
        The number of steps performed.
    history_, unknown_functions_
        See their docstrings.
    """

    n_steps_: int
    _parts: list[StoredCandidate]

    def __init__(
        self, *, functions: Sequence[str | Callable[..., Any]] | None = None, form: str | None = None,
        max_size: int = 80, loss: LossLike = "auto", domain: tuple[ArrayLike, ArrayLike] | None = None,
        monotonic_cst: Directions | None = None, output_range: OutputRange | None = None,
        initial_formula: str | Model | Sequence[str | Model] | None = None,
        max_steps: int = 12_000, max_time: float | None = None, warm_start: bool = False,
        progress: bool = False, callback: Callable[[Status], Any] | None = None,
        n_islands: int | None = None, n_jobs: int | None = None, random_state: Any = None,
    ) -> None:  # fmt: skip
        self.functions = functions
        self.form = form
        self.max_size = max_size
        self.loss = loss
        self.domain = domain
        self.monotonic_cst = monotonic_cst
        self.output_range = output_range
        self.initial_formula = initial_formula
        self.max_steps = max_steps
        self.max_time = max_time
        self.warm_start = warm_start
        self.progress = progress
        self.callback = callback
        self.n_islands = n_islands
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def loss_(self) -> str:
        """The name of the loss that was used."""
        check_is_fitted(self, "model_")
        return "squared" if self.front_.metric == "rmse" else self.front_.metric

    @property
    def wn_score_(self) -> float:
        """The WN score of `model_` on the training inputs."""
        check_is_fitted(self, "model_")
        return float(self.front_.scores["wn"][self.front_.index(self.model_)])

    @property
    def pole_free_(self) -> bool:
        """Whether interval arithmetic shows that `model_` has no pole within the training ranges and ``domain``.

        A custom primitive that cannot be traced allows no proof, so with one in the formula this is False.
        """
        check_is_fitted(self, "model_")
        return bool(np.isfinite(self.model_.bounds(*self._box)).all())

    @property
    def history_(self) -> pd.DataFrame:
        """The ``steps``, ``seconds``, ``error``, ``size`` and ``formula``, each time the search's best improved.

        The last row is the default pick. The error is in ``loss``, or the RMSE for "auto", on up to 2,000 rows.
        """
        check_is_fitted(self, "model_")
        return pd.DataFrame(self._history, columns=list(HISTORY_COLUMNS)).astype(HISTORY_COLUMNS)

    @property
    def unknown_functions_(self) -> dict[str, Model]:
        """The expression in `model_` for each unknown function of ``form``, by name, as a model of its arguments."""
        self._get_error_bars()  # Raises unless model_ is a member of a fitted front.
        return dict(self._parts[self.front_.index(self.model_)]["functions"]) if self._parts else {}

    def _set_fields(self, fields: Fields) -> None:
        defaults: Fields = {"_history": [], "_parts": []} if "front_" in fields else {}
        super()._set_fields(defaults | fields)

    def _check_parameters(self) -> None:
        check_count("max_size", self.max_size, 1, MAX_SIZE)
        check_count("max_steps", self.max_steps, 1)
        if self.n_islands is not None:
            check_count("n_islands", self.n_islands, 1)
        self._resolve_loss()
        check_max_time(self.max_time)
        get_thread_count(self.n_jobs)
        if isinstance(self.functions, str | Mapping):
            raise TypeError(f"functions must be a list, such as ['add', 'mul', 'sin']; got {self.functions!r}.")
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function of one argument, or None; got {self.callback!r}.")
        if self.form is not None and self.initial_formula is not None:
            raise ValueError("form cannot be combined with initial_formula. Put the known terms in form.")

    def _resolve_loss(self) -> Loss | None:
        """Return the loss, or None for "auto"."""
        if isinstance(self.loss, str):
            check_choice("loss", self.loss, ["auto", *(name for name in LOSSES if name not in ("mse", "rmse"))])
        return None if self.loss == "auto" else resolve_loss(self.loss, "loss")

    def _fit(self, data: TrainingSet) -> None:
        data = data.sort_rows()
        problem = self._create_problem(data)
        initial_candidates = self._create_initial_candidates(problem)
        previous_step_count = getattr(self, "n_steps_", 0) if self.warm_start else 0
        rng = np.random.default_rng([draw_seed(self.random_state), previous_step_count])
        if self.max_time is not None:
            _compile_kernels()
        result = run_search(problem, self._create_search_options(), initial_candidates, rng)
        with defer_interrupt():
            self._store_selection(data, problem, result.criterion, result.selection)
            members = [] if problem.template.is_free else result.selection.members
            self._parts = [store_candidate(problem, member.candidate) for member in members]
            self.n_steps_ = previous_step_count + result.step_count
            self.outliers_ = np.sort(data.row_indices[result.outlier_mask])
            self._box = problem.data.box
            self._history = result.history
        _warn_outliers(self.outliers_)

    def _create_problem(self, data: TrainingSet) -> Problem:
        if self.form is None:
            template = Template.create_free(data.names, data.levels)
        else:
            inputs = get_form_inputs(self, data.names, self.form)
            template = parse_template(self.form, inputs, data.levels, self.functions)
        names = template.form.inputs
        domain = (
            None
            if self.domain is None
            else Groups(data.levels).expand_box_to_levels(validate_domain(self.domain, len(names)))
        )
        dataset = Dataset(data.X, data.y, data.weights, domain)
        loss = self._resolve_loss()
        if loss is not None:
            loss.prepare_data(dataset)  # Only validates the data; the search applies the loss's weights.
        constraints = create_constraints(self.monotonic_cst, self.output_range, names, data.y)
        for constraint in constraints:
            if isinstance(constraint, Monotonic) and constraint.column in data.levels:
                raise ValueError(
                    f"monotonic_cst must be 0 for {names[constraint.column]!r}, whose levels have no order."
                )
        operations = resolve_operations(self.functions)
        return Problem(
            dataset, template, loss, constraints, data.levels, operations, self.max_size, data.sigma is not None
        )

    def _create_initial_candidates(self, problem: Problem) -> list[Candidate]:
        candidates = parse_initial_formulas(problem, self.initial_formula)
        if not (self.warm_start and hasattr(self, "front_")):
            return candidates
        if problem.template.is_free:
            return candidates + [create_free_candidate(problem, model, "retained") for model in self.front_]
        return restore_candidates(problem, self._parts)

    def _create_search_options(self) -> SearchOptions:
        island_count = self.n_islands or (
            DEFAULT_ISLAND_COUNT if self.max_time is None else get_thread_count(self.n_jobs)
        )
        return SearchOptions(self.max_steps, self.max_time, island_count, self.n_jobs, self.callback, self.progress)


def _warn_outliers(row_indices: np.ndarray) -> None:
    if len(row_indices):
        listed = ", ".join(map(str, row_indices[:MAX_LISTED_OUTLIERS]))
        if len(row_indices) > MAX_LISTED_OUTLIERS:
            listed += ", ..."
        warnings.warn(
            f"The target has outliers in {len(row_indices)} of the rows, which the fit excluded. Their indices, "
            f"counted from 0, are in outliers_: {listed}. To fit every row, use loss='squared'.",
            stacklevel=4,
        )


@cache
def _compile_kernels() -> None:
    """Run every kernel once, so that compiling them does not count against ``max_time``."""
    X = np.random.default_rng(0).random((12, 2))
    WNRegressor(max_size=12, max_steps=1, random_state=0).fit(X, X[:, 0] * X[:, 1])
