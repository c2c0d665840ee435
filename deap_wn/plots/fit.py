"""The plot of a model against its data."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..fitting.dataset import validate_domain
from ..formulas.model import Model, compute_column_ranges
from ..machine.tokens import get_used_columns
from ..validation import check_row_order, validate_sigma, validate_target
from .common import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    VERMILION,
    get_marker_area,
    get_model,
    get_target_name,
    label_axes,
    limit_y_axis,
    sample_curve,
)

_SLICES_PER_ROW = 3
_EXTRA_SLICE_COUNT = 6
"""Additional slices through data rows, which can show a spike that the slice through the medians misses."""
_GROUP_COLORS = BLUE, VERMILION, GREEN, ORANGE, PURPLE, "#56B4E9", "#000000", "#999933", "#882255", "#332288"
"""With more groups than colours, colours repeat and there is no legend."""


class _Group(NamedTuple):
    rows: np.ndarray
    label: str
    color: str
    point_color: str


@dataclass
class _FitPlotter:
    """The data that the panels of `plot_fit` share, and the methods that draw them."""

    source: Any
    inputs: np.ndarray
    target: np.ndarray
    sigma: np.ndarray | None
    box: np.ndarray
    level: float | None
    """The coverage of the prediction interval, or None to omit it."""
    color: str
    ylabel: str

    @property
    def model(self) -> Model:
        return get_model(self.source)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.model._predict_array(self.inputs)

    @cached_property
    def numeric_columns(self) -> list[int]:
        return [column for column, name in enumerate(self.model.names) if name not in self.model.levels]

    @cached_property
    def groups(self) -> list[_Group]:
        """One group for each combination of levels among the rows. A model without levels has one group."""
        levels = self.model._groups.levels
        if not levels:
            return [_Group(np.arange(len(self.inputs)), "model", self.color, "black")]
        codes, group_indices = np.unique(self.inputs[:, list(levels)].astype(int), axis=0, return_inverse=True)
        labels = [", ".join(str(values[code]) for values, code in zip(levels.values(), row)) for row in codes]
        # A legend would parse dollar signs as mathtext, and omit a label that starts with an underscore.
        return [
            _Group(np.flatnonzero(group_indices.ravel() == k), " " + label.replace("$", r"\$"), color, color)
            for k, (label, color) in enumerate(zip(labels, cycle(_GROUP_COLORS)))
        ]

    def interpolate_sigma(self, x: np.ndarray, group: _Group) -> np.ndarray | None:
        """Interpolate the ``sigma`` of ``group`` at ``x``. Return None unless both the plot and the fit have one."""
        if self.sigma is None or not hasattr(self.source, "reduced_chi_square_"):
            return None
        unique_x, inverse = np.unique(self.abscissa[0][group.rows], return_inverse=True)
        return np.interp(x, unique_x, np.bincount(inverse, self.sigma[group.rows]) / np.bincount(inverse))

    def draw_band(
        self, ax: Axes, x: np.ndarray, rows: np.ndarray, color: str,
        sigma: np.ndarray | None = None, baseline: np.ndarray | float = 0.0,
    ) -> np.ndarray:  # fmt: skip
        """Shade the prediction interval of ``rows``, minus ``baseline``, over ``x``, and return its bounds."""
        if self.level is None:
            return np.empty(0)
        rows = self.model._groups.decode_levels(rows)
        table = pd.DataFrame(rows, columns=self.model.names) if hasattr(self.source, "feature_names_in_") else rows
        bounds = self.source.predict_interval(table, level=self.level, sigma=sigma).T - baseline
        order = np.argsort(x)
        label = f"{100 * self.level:g}% interval"
        label = "" if label in ax.get_legend_handles_labels()[1] else label
        ax.fill_between(x[order], *bounds[:, order], color=color, alpha=0.2, linewidth=0, label=label)
        return bounds

    def draw_points(self, ax: Axes, x: np.ndarray, y_values: np.ndarray) -> np.ndarray:
        """Draw the rows at ``x`` and ``y_values``, and return the y extents of their error bars."""
        label = "" if self.model.levels else "data"
        for group in self.groups:
            rows = group.rows
            ax.scatter(
                x[rows], y_values[rows], s=get_marker_area(len(x)), color=group.point_color, label=label, zorder=3
            )
        if self.sigma is None:
            return y_values
        ax.errorbar(x, y_values, self.sigma, fmt="none", ecolor="black", elinewidth=0.8)
        return np.append(y_values - self.sigma, y_values + self.sigma)

    def sample_slice(self, base_row: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return rows that differ from ``base_row`` only in ``column``, and the predictions for them."""

        def create_rows(x: np.ndarray) -> np.ndarray:
            return np.where(np.arange(len(base_row)) == column, x[:, None], base_row)

        x, values = sample_curve(lambda x: self.model._predict_array(create_rows(x)), *self.box[:, column])
        return create_rows(x), values

    @property
    def abscissa(self) -> tuple[np.ndarray, str]:
        if len(self.numeric_columns) == 1:
            return self.inputs[:, self.numeric_columns[0]], self.model.names[self.numeric_columns[0]]
        return self.predictions, "predicted"

    def draw_overview(self, ax: Axes) -> None:
        x, xlabel = self.abscissa
        ax.vlines(x, self.predictions, self.target, color=GREY, linewidth=0.6, alpha=0.5, label="residuals")
        data_extents = self.draw_points(ax, x, self.target)
        y_values = []
        for group in self.groups:
            if len(self.numeric_columns) == 1:
                rows, curve = self.sample_slice(self.inputs[group.rows[0]], self.numeric_columns[0])
                grid = band_x = rows[:, self.numeric_columns[0]]
            else:
                rows = self.inputs[group.rows]
                band_x = x[group.rows]
                curve = grid = np.array([self.target[group.rows].min(), self.target[group.rows].max()])
            ax.plot(grid, curve, color=group.color, label=group.label, zorder=4)
            bounds = self.draw_band(ax, band_x, rows, group.color, self.interpolate_sigma(band_x, group))
            y_values += [curve, bounds.ravel()]
        limit_y_axis(ax, np.concatenate(y_values), data_extents)
        label_axes(ax, xlabel, self.ylabel)
        if len(self.groups) <= len(_GROUP_COLORS):
            ax.legend()

    def draw_residuals(self, ax: Axes) -> None:
        x, xlabel = self.abscissa
        ax.axhline(0, color=self.color)
        self.draw_points(ax, x, self.target - self.predictions)
        for group in self.groups:
            rows = group.rows
            sigma = self.interpolate_sigma(x[rows], group)
            self.draw_band(ax, x[rows], self.inputs[rows], group.color, sigma, self.predictions[rows])
        label_axes(ax, xlabel, "residual")

    def draw_slice(self, ax: Axes, column: int) -> np.ndarray:
        """Draw the model along ``column``, with the other inputs at their medians. Return the plotted y values."""
        y_values = []
        for group in self.groups:
            # The lower of two middle values, so that an indicator stays 0 or 1.
            medians = np.percentile(self.inputs[group.rows], 50, axis=0, method="lower")
            rows, values = self.sample_slice(medians, column)
            ax.plot(rows[:, column], values, color=group.color, zorder=4)
            y_values += [values, self.draw_band(ax, rows[:, column], rows, group.color).ravel()]
        for row in np.argsort(self.predictions)[
            np.linspace(0, len(self.predictions) - 1, _EXTRA_SLICE_COUNT).astype(int)
        ]:
            rows, values = self.sample_slice(self.inputs[row], column)
            ax.plot(rows[:, column], values, color=self.color, linewidth=0.6, alpha=0.5)
            y_values.append(values)
        x = self.inputs[:, column]
        ax.scatter(x, self.target, s=get_marker_area(len(x)) / 2, color=GREY, alpha=0.4, linewidths=0)
        return np.concatenate(y_values)

    def draw_figure(self) -> Axes:
        """Draw all panels on a new figure, and return the axes of the overview."""
        if len(self.numeric_columns) == 1:
            top, bottom = plt.subplots(2, sharex=True, height_ratios=[3, 1], layout="constrained")[1]
            self.draw_overview(top)
            self.draw_residuals(bottom)
            top.set_xlabel("")
            return top
        columns = [column for column in get_used_columns(self.model.tokens) if column in self.numeric_columns]
        slice_row_count = math.ceil(len(columns) / _SLICES_PER_ROW)
        figure = plt.figure(figsize=(9, 3.6 + 2.4 * slice_row_count), layout="constrained")
        grid = figure.add_gridspec(
            1 + slice_row_count, 2 * _SLICES_PER_ROW, height_ratios=[3.6] + [2.4] * slice_row_count
        )
        overview_ax = figure.add_subplot(grid[0, :_SLICES_PER_ROW])
        self.draw_overview(overview_ax)
        self.draw_residuals(figure.add_subplot(grid[0, _SLICES_PER_ROW:], sharex=overview_ax))
        for index, column in enumerate(columns):
            grid_row, grid_column = divmod(index, _SLICES_PER_ROW)
            ax = figure.add_subplot(grid[1 + grid_row, 2 * grid_column : 2 * grid_column + 2])
            limit_y_axis(ax, self.draw_slice(ax, column), self.target)
            label_axes(ax, self.model.names[column], "" if grid_column else self.ylabel)
        return overview_ax


def plot_fit(
    model: Any, X: ArrayLike, y: ArrayLike, *, sigma: ArrayLike | None = None, level: float | None = 0.9,
    domain: tuple[ArrayLike, ArrayLike] | None = None, color: str = BLUE, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Plot the data and the model, with each residual as a stem.

    One input is drawn along the x axis. With several, the x axis is the prediction, so that the model is
    the diagonal. A new figure also gets the residuals and, with several inputs, a slice along each that
    the formula uses; those panels follow the first in ``ax.figure.axes``. With categorical inputs, each group
    has its own curve and colour.

    Parameters
    ----------
    model : Model or fitted estimator
    X : array-like of shape (n_rows, n_inputs)
    y : array-like of shape (n_rows,)
    sigma : float or array-like of shape (n_rows,), optional
        Each row's measurement error, drawn as a bar. After a fit with ``sigma``, the band follows it too.
    level : float or None
        The coverage of an estimator's ``predict_interval``, which is drawn as a band. None omits the band.
    domain : (low, high), optional
        The input range of the curves; each bound is a number or one number per input. By default they span ``X``.
    """
    check_row_order(X, y)
    inputs = get_model(model).encode_inputs(X)
    target = validate_target(y, len(inputs))
    errors = None if sigma is None else validate_sigma(X, sigma)
    box = compute_column_ranges(inputs) if domain is None else validate_domain(domain, inputs.shape[1])
    # A model has no interval, nor has an estimator that was pickled without its constants.
    level = level if hasattr(model, "constants_") else None
    plotter = _FitPlotter(model, inputs, target, errors, box, level, color, get_target_name(y))
    if ax is None:
        return plotter.draw_figure()
    plotter.draw_overview(ax)
    return ax
