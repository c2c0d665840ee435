"""Standard errors and prediction intervals. Their statistics are computed in `fit`, because the rows are not stored."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..fitting.dataset import find_extreme_rows
from ..fitting.float_range import find_extreme_values
from ..fitting.loss import MAD_TO_STD, Loss
from ..fitting.losses import Cauchy, MeanAbsolute, Poisson
from ..fitting.residual_summary import ResidualSummary
from ..fitting.row_density import compute_input_histograms, estimate_sparsity_variance
from ..fitting.sensitivity import (
    ErrorPropagator,
    compute_gauss_newton_step,
    compute_jacobian_qr,
    find_independent_constants,
    get_parameter_scales,
    iter_jacobian_blocks,
)
from ..fitting.variance_function import (
    PREDICTION,
    VarianceTerm,
    count_parameters,
    fit_variance_function,
    predict_noise_scales,
)
from ..formulas.forms import Form, generate_constant_names
from ..formulas.groups import format_constant_label
from ..formulas.infix import to_infix
from ..formulas.model import Model
from ..formulas.simplification.display_form import to_display_form
from ..machine.programs import Programs
from ..machine.tokens import get_used_columns
from ..objectives.criterion import Criterion
from ..problem.parametric import ParametricFormula
from ..problem.template import Template
from .training_set import TrainingSet

_SAMPLE_ROW_COUNT = 4096
"""Rows used for the derivatives of all models but the default one. Their standard errors may be a few percent off."""
_OUTLIER_THRESHOLD = 4 * MAD_TO_STD
"""Four standard deviations, in median absolute residuals. A robust loss gives almost no weight to a row beyond that,
so the standard errors exclude it too."""
_MIN_NOISE_FRACTION = 0.1
"""The lower limit of a row's noise, even at a prediction of zero, as a fraction of the targets' lowest noise scale."""


class ErrorBars(NamedTuple):
    """The statistics of one model that standard errors and intervals need, without any rows.

    A row's noise is a common standard deviation times the row's relative noise, which follows from its weight, the
    loss and the `variance_function`. The field names are keys in stored pickles, and must not change.
    """

    names: tuple[str, ...]
    occurrences: dict[int, int]
    """Maps the node index of each fitted constant to its index in `names`."""
    triangle: np.ndarray
    """R of the weighted Jacobian's QR decomposition."""
    scatter: dict[str, Any]
    """The fields of a `ResidualSummary`."""
    stated: float | None
    """The common standard deviation, if the user passed ``sigma``."""
    quietest: float
    """The lower limit of the loss's noise scale."""
    counts: np.ndarray | None
    """See `compute_input_histograms`; None for a known form."""
    shared_form: str | None = None
    """The form as text, if the model has levels."""
    parameter_scales: np.ndarray | float = 1.0
    """The units of the constants in `triangle` and `noise_triangle`."""
    rounding_offsets: np.ndarray | float = 0.0
    """The distance of each constant from its least-squares value, due to rounding, shrinkage or overflow."""
    variance_function: Sequence[VarianceTerm] = ()
    noise_triangle: np.ndarray | None = None
    """Present if there is a `variance_function`; see `ErrorPropagator`."""

    def get_constant_values(self, model: Model) -> np.ndarray:
        node_indices = {constant: node_index for node_index, constant in self.occurrences.items()}
        return np.array([model.tokens[node_indices[constant]] for constant in range(len(node_indices))], dtype=float)

    def create_form(self, model: Model) -> Form:
        """Return ``model`` with named constants. If it comes from a search, redundant protections are omitted."""
        form = Form.from_tokens(model.tokens, model.names, self.occurrences, self.names)
        if self.counts is None or model.ranges is None:
            return form
        return form._replace(
            tokens=to_display_form(form.tokens, np.hstack([model.ranges, [self.get_constant_values(model)] * 2]))
        )

    @np.errstate(invalid="ignore")
    def compute_standard_errors(self) -> np.ndarray:
        """Return root mean square errors that include `rounding_offsets`; for a known form, the classical ones."""
        noise_triangle = None if self.counts is None else self.noise_triangle
        errors = ErrorPropagator(self.triangle, noise_triangle)(np.eye(len(self.names)))
        errors = np.where(errors < np.inf, errors * (self.stated or self.scatter["deviation"]), np.inf)
        return np.hypot(errors * self.parameter_scales, self.rounding_offsets)

    @np.errstate(all="ignore")
    def compute_interval(
        self, model: Model, loss: Loss, X: np.ndarray, level: float, sigma: np.ndarray | None
    ) -> np.ndarray:
        program = Programs.from_tokens([model.tokens], keep_intermediates=True)
        predicted = program.predict(X)[0]
        if self.stated is not None:
            noise = np.ones(len(X)) if sigma is None else sigma / self.stated
        elif sigma is None:
            noise = np.maximum(loss.compute_noise_scales(predicted), self.quietest)
            noise *= predict_noise_scales(self.variance_function, X, predicted)
        else:
            raise TypeError("predict_interval takes sigma only after a fit with sigma.")
        if self.counts is not None and model.ranges is not None:
            columns = [column for column in get_used_columns(model.tokens) if model.names[column] not in model.levels]
            noise = noise * np.sqrt(1 + estimate_sparsity_variance(X, model.ranges, self.counts, columns))
        propagate = ErrorPropagator(self.triangle, self.noise_triangle)
        scales = np.broadcast_to(self.parameter_scales, len(self.names))
        errors = np.zeros(len(X))
        for rows, block in iter_jacobian_blocks(program, self.occurrences, X, scales):
            errors[rows] = propagate(block)
        # Each parameter of the variance function is estimated from a fraction of the rows.
        summary = ResidualSummary(**self.scatter)
        summary = summary._replace(freedom=summary.freedom / count_parameters(self.variance_function))
        half_width = summary.compute_half_width(level, self.stated) * np.hypot(noise, errors)
        half_width[np.isnan(half_width)] = np.inf
        return np.column_stack([predicted - half_width, predicted + half_width])


class _Residuals(NamedTuple):
    """The residuals of one model on all the rows."""

    predictions: np.ndarray
    noise: np.ndarray
    """The relative noise that the weights and the loss imply."""
    absolute_errors: np.ndarray
    """In units of `noise`."""
    is_inlier: np.ndarray


class UncertaintyEstimator:
    """Computes the `ErrorBars` of models of ``template`` that were fitted to ``data`` and scored by ``criterion``.

    The residuals of ``default_model`` determine on which inputs the noise may depend.
    """

    def __init__(self, data: TrainingSet, criterion: Criterion, default_model: Model, template: Template) -> None:
        self.data = data
        self.loss = criterion.loss
        self.default_model = default_model
        self.is_searched = bool(template.slots)
        self.is_free = template.is_free
        # In the criterion's data, the targets that the search classified as outliers have been replaced.
        self.is_inlier = criterion.data.y == data.y
        # Relative noise is 1 on a typical row: one with the mean weight, or with the root mean square sigma.
        self.noise = 1 / np.sqrt(data.weights * len(data.y))
        self.rms_sigma: float | None = None
        if data.sigma is not None:
            self.rms_sigma = float(np.hypot.reduce(data.sigma) / np.sqrt(len(data.sigma)))
            self.noise *= data.sigma.min() / self.rms_sigma / self.noise.min()
        scales = self.loss.compute_noise_scales(data.y)
        self.min_noise_scale = _MIN_NOISE_FRACTION * float(scales.min(where=scales > 0, initial=scales.max() or 1.0))
        self.sample_rows, self.sample_sqrt_weights = self._draw_sample()
        all_features = [PREDICTION, *range(data.X.shape[1])]
        residuals = self._compute_residuals(Programs.from_tokens([default_model.tokens]))
        self.noise_features = [term["feature"] for term in self._fit_variance_function(residuals, all_features)]

    def compute_error_bars(self, model: Model, formula: ParametricFormula) -> ErrorBars:
        """Return the error bars of ``model``, which was created from ``formula``."""
        error_bars, formula = self._compute_statistics(model, formula)
        if not self.data.levels:
            names = (
                generate_constant_names(len(formula.values), model.names) if self.is_free else formula.form.constants
            )
            return error_bars._replace(names=names)
        tokens = formula.form.tokens
        if self.is_searched and model.ranges is not None:
            parameter_ranges = ([values.min(), values.max()] for values in formula.values)
            tokens = to_display_form(tokens, np.column_stack([model.ranges, *parameter_ranges]))
        labels = [
            format_constant_label(name, column, model.names)
            for name, column in zip(formula.form.constants, formula.columns)
        ]
        names = formula.expand_levels(self.data.levels).constants
        return error_bars._replace(names=names, shared_form=to_infix(tokens, model.names, labels))

    @cached_property
    def _input_histograms(self) -> np.ndarray:
        return compute_input_histograms(self.data.X)

    def _draw_sample(self) -> tuple[np.ndarray | slice, np.ndarray | float]:
        """Return random rows, and the square root of the number of rows that each represents.

        Each input's extreme rows are included, because they alone may determine a constant.
        """
        X = self.data.X
        if len(X) <= _SAMPLE_ROW_COUNT:
            return slice(None), 1.0
        extremes = find_extreme_rows(X)
        rows = np.union1d(extremes, np.random.default_rng(0).choice(len(X), _SAMPLE_ROW_COUNT, replace=False))
        return rows, np.where(np.isin(rows, extremes), 1.0, np.sqrt(len(X) / _SAMPLE_ROW_COUNT))

    @np.errstate(all="ignore")
    def _compute_residuals(self, program: Programs) -> _Residuals:
        predictions = program.predict(self.data.X)[0]
        scales = (
            1.0 if self.rms_sigma else np.maximum(self.loss.compute_noise_scales(predictions), self.min_noise_scale)
        )
        noise = self.noise * scales
        is_inlier = self.is_inlier
        errors = np.abs(self.data.y - predictions) / noise
        if isinstance(self.loss, Cauchy | MeanAbsolute):
            is_inlier = is_inlier & (errors <= _OUTLIER_THRESHOLD * np.median(errors))
        return _Residuals(predictions, noise, errors, is_inlier)

    @np.errstate(all="ignore")
    def _fit_variance_function(self, residuals: _Residuals, features: Sequence[int]) -> list[VarianceTerm]:
        if self.rms_sigma or not features:
            return []
        rows = np.arange(len(self.data.y))[self.sample_rows]
        rows = rows[residuals.is_inlier[rows]]
        errors = residuals.absolute_errors[rows]
        return fit_variance_function(self.data.X[rows], residuals.predictions[rows], errors, features)

    @np.errstate(all="ignore")
    def _compute_statistics(self, model: Model, formula: ParametricFormula) -> tuple[ErrorBars, ParametricFormula]:
        """Return the error bars without ``names``, and the formula whose parameters they cover.

        In a free template redundant parameters are fixed, so the errors of a*(b*x) are those of a.
        """
        occurrences = formula.expand_levels(self.data.levels).occurrences
        program = Programs.from_tokens([model.tokens], keep_intermediates=True)
        residuals = self._compute_residuals(program)
        variance_function = self._fit_variance_function(residuals, self.noise_features)
        noise_scales = predict_noise_scales(variance_function, self.data.X, residuals.predictions)

        rows, factors = self.sample_rows, self.sample_sqrt_weights
        if model is self.default_model or not self.is_searched:
            rows, factors = slice(None), 1.0
        factors = factors * residuals.is_inlier[rows] / residuals.noise[rows]
        X = self.data.X[rows]
        differences = (self.data.y - residuals.predictions)[rows]
        triangle, coordinates = compute_jacobian_qr(program, occurrences, X, factors, differences)
        is_independent = find_independent_constants(triangle)
        errors = residuals.absolute_errors / noise_scales
        summary = ResidualSummary.from_errors(
            errors, residuals.is_inlier, int(is_independent.sum()), self.rms_sigma, self.is_searched
        )

        if self.is_free and summary.freedom and not is_independent.all():
            is_redundant = _find_redundant_parameters(triangle, formula)
            triangle = triangle[:, np.repeat(~is_redundant, list(map(len, formula.values)))]
            formula = formula.fix_parameters(is_redundant)
            occurrences = formula.expand_levels(self.data.levels).occurrences
        scales = get_parameter_scales(program, occurrences)
        error_bars = ErrorBars(
            (), occurrences, triangle, summary._asdict(), self.rms_sigma, self.min_noise_scale,
            counts=self._input_histograms if self.is_searched else None, parameter_scales=scales,
        )  # fmt: skip
        # On a sample of the rows, the step would be mostly sampling error.
        estimates_mean = self.loss.is_least_squares or isinstance(self.loss, Poisson)
        may_be_off_optimum = self.is_searched or find_extreme_values(scales).any()
        if may_be_off_optimum and estimates_mean and isinstance(rows, slice):
            error_bars = error_bars._replace(rounding_offsets=scales * compute_gauss_newton_step(triangle, coordinates))
        if variance_function:
            noise_triangle = compute_jacobian_qr(program, occurrences, X, factors * noise_scales[rows], differences)[0]
            error_bars = error_bars._replace(variance_function=variance_function, noise_triangle=noise_triangle)
        return error_bars, formula


def _find_redundant_parameters(triangle: np.ndarray, formula: ParametricFormula) -> np.ndarray:
    """Return a mask of the shared parameters that depend linearly on per-level ones and on earlier shared ones."""
    is_shared = np.array([column is None for column in formula.columns], bool)
    parameter_indices = np.repeat(np.arange(len(formula.values)), list(map(len, formula.values)))
    order = np.argsort(is_shared[parameter_indices], kind="stable")
    required_indices = parameter_indices[order][find_independent_constants(np.linalg.qr(triangle[:, order]).R)]
    return is_shared & ~np.isin(np.arange(len(formula.values)), required_indices)
