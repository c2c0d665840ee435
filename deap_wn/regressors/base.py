"""The base class of the estimators: input validation, model selection from the front, and prediction."""

import inspect
import math
import numbers
from abc import ABC, abstractmethod
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ..formulas.model import Model
from ..machine.jit import announce_compilation
from ..objectives.criterion import Criterion
from ..problem.problem import Problem
from ..search.selection import Selection
from ..serialization.pickles import Fields, VersionedPickleMixin
from ..validation import check_count, check_row_order, get_used_row_mask, validate_sigma
from .error_bars import ErrorBars, UncertaintyEstimator
from .parameter_storage import deserialize_parameters, serialize_parameters
from .training_set import TrainingSet, validate_new_inputs, validate_target_and_weights, validate_training_data


class SymbolicRegressor(VersionedPickleMixin, RegressorMixin, BaseEstimator, ABC):
    """A regressor whose result is a front of formulas, one of which is used for prediction.

    A subclass implements `_fit`, and may override `_check_parameters`.

    Attributes
    ----------
    model_ : Model
        The formula that `predict` evaluates, in the units and column names of the training data.
    front_ : Front
        The nondominated models by training RMSE (``error``), nodes (``size``) and ``wn``.
    constants_, form_, reduced_chi_square_
        Properties of `model_`; see their docstrings.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    model_: Model
    _accepts_levels: ClassVar[bool] = True

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, sigma: ArrayLike | None = None
    ) -> Self:
        """Search for formulas, and pick one.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            A DataFrame's column names appear in the formulas; otherwise they are x0, x1 and so on.
            For its columns of text or categories, see ``docs/data.md``.
        y : array-like of shape (rows,)
        sample_weight : array-like of shape (rows,), optional
            Each row's weight in the error. A row of weight zero is ignored, and may have missing values.
        sigma : float or array-like of shape (rows,), optional
            Instead of ``sample_weight``: each row's measurement error, as a standard deviation in the units of ``y``.
        """
        self._check_parameters()
        # Fit a copy, so that an exception leaves the previous fit intact.
        fitted = copy(self)
        data = validate_training_data(fitted, X, y, sample_weight, sigma, self._accepts_levels)
        with announce_compilation():
            fitted._fit(data)
        self.__dict__ = fitted.__dict__
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Evaluate `model_` on each row of `X`, without any post-processing."""
        check_is_fitted(self, "model_")
        return self.model_._predict_array(validate_new_inputs(self, X))

    def predict_interval(self, X: ArrayLike, level: float = 0.9, *, sigma: ArrayLike | None = None) -> np.ndarray:
        """Return, for each row of `X`, an interval that contains a new measurement with probability ``level``.

        It accounts for the noise, the errors of the constants and model selection; see ``docs/known-forms.md``.

        Parameters
        ----------
        sigma : float or array-like of shape (rows,), optional
            After a fit with ``sigma``, the new rows' errors. By default, the root mean square of the training rows'.

        Returns
        -------
        ndarray of shape (rows, 2)
        """
        error_bars = self._get_error_bars()
        inputs = validate_new_inputs(self, X)
        if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
            raise ValueError(f"level must be above 0 and below 1, such as 0.9; got {level!r}.")
        row_sigma = None if sigma is None else validate_sigma(X, sigma)
        return error_bars.compute_interval(self.model_, self.front_._loss, inputs, float(level), row_sigma)

    @property
    def constants_(self) -> pd.DataFrame:
        """The ``value`` and ``standard_error`` of each fitted constant of `model_`, by its name in `form_`."""
        error_bars = self._get_error_bars()
        columns = {
            "value": error_bars.get_constant_values(self.model_),
            "standard_error": error_bars.compute_standard_errors(),
        }
        return pd.DataFrame(columns, index=pd.Index(error_bars.names, name="constant"))

    @property
    def form_(self) -> str:
        """`model_` as text, with its fitted constants replaced by their names."""
        error_bars = self._get_error_bars()
        return error_bars.shared_form or str(error_bars.create_form(self.model_))

    @property
    def reduced_chi_square_(self) -> float:
        """The sum of squared residuals of `model_`, in units of ``sigma``, per degree of freedom."""
        error_bars = self._get_error_bars()
        if error_bars.stated is None:
            raise AttributeError("reduced_chi_square_ needs each row's error: fit(X, y, sigma=...).")
        return float(error_bars.scatter["reduced_chi_square"])

    def _get_error_bars(self) -> ErrorBars:
        check_is_fitted(self, "model_")
        if not hasattr(self, "_error_bars"):
            raise NotFittedError(
                "This estimator was stored by a version of deap_wn that had no standard errors or intervals. They "
                "need the training rows, so call fit again."
            )
        if self.model_ not in self.front_:
            raise NotFittedError("Errors are known only for the members of front_; choose model_ with pick.")
        return ErrorBars(**self._error_bars[self.front_.index(self.model_)])

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of the predictions. The rows are validated as in `fit`."""
        check_is_fitted(self, "model_")
        predicted = self.model_._predict_array(validate_new_inputs(self, X, get_used_row_mask(X, sample_weight)))
        target, weights = validate_target_and_weights(X, y, sample_weight, len(predicted))
        is_used = weights > 0
        return float(r2_score(target[is_used], predicted[is_used], sample_weight=weights[is_used]))

    def pick(
        self, index: int | None = None, *, X: ArrayLike | None = None, y: ArrayLike | None = None,
        max_size: float = math.inf, max_wn: float = math.inf,
    ) -> Self:  # fmt: skip
        """Make another member of `front_` the `model_`, without refitting.

        Parameters
        ----------
        index : int, optional
            An index into `front_`, as in ``front_.to_frame()``. By default, the member with the lowest
            error within the limits is selected.
        X, y : array-like, optional
            Validation data to measure that error on, instead of the training data.
        max_size, max_wn : float, optional
            Limits on the number of nodes and on the WN score.
        """
        check_is_fitted(self, "front_")
        if (X is None) != (y is None):
            raise TypeError("pick takes both X and y, or neither.")
        if index is None:
            check_row_order(X, y)
            inputs = None if X is None else self.model_._groups.decode_levels(validate_new_inputs(self, X))
            self.model_ = self.front_.best(inputs, y, max_size=max_size, max_wn=max_wn)
            return self
        if X is not None or min(max_size, max_wn) < math.inf:
            raise TypeError("pick takes either an index, or validation data and limits.")
        check_count("index", index, -len(self.front_), len(self.front_) - 1)
        self.model_ = self.front_[index]
        return self

    def __copy__(self) -> Self:
        # The default goes through the pickled fields, which would replace each function with a snapshot.
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__)
        return duplicate

    def _get_fields(self) -> Fields:
        return serialize_parameters(super()._get_fields(), inspect.signature(type(self)).parameters)

    def _set_fields(self, fields: Fields) -> None:
        fields = deserialize_parameters(fields)
        # A parameter that is newer than the pickle has its default.
        parameters = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({p.name: p.default for p in parameters if p.default is not p.empty} | fields)

    def _check_parameters(self) -> None:
        """Raise for invalid constructor parameters, before the search starts."""

    @abstractmethod
    def _fit(self, data: TrainingSet) -> None:
        """Search, and set the fitted attributes through `_store_selection`."""

    def _store_selection(self, data: TrainingSet, problem: Problem, criterion: Criterion, selection: Selection) -> None:
        self.front_ = selection.front
        self.model_ = selection.front.pick()
        uncertainty = UncertaintyEstimator(data, criterion, self.model_, problem.template)
        pairs = zip(selection.front, selection.members)
        self._error_bars = [uncertainty.compute_error_bars(model, member.formula)._asdict() for model, member in pairs]


def check_max_time(max_time: Any) -> None:
    if max_time is not None and not (isinstance(max_time, numbers.Real) and 0 < float(max_time) < math.inf):
        raise ValueError(f"max_time must be a positive number of seconds or None, not {max_time!r}.")


def draw_seed(random_state: Any) -> int:
    """Draw an integer seed from any ``random_state`` that scikit-learn accepts."""
    return int(check_random_state(random_state).randint(2**31))
