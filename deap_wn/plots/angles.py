"""The plot of the segments and angles that determine a model's WN score."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from ..formulas.model import Model
from ..objectives.neighbors import compute_interdecile_range
from ..objectives.wn import wn_angles
from ..validation import check_row_order, validate_target
from .common import (
    BLUE,
    VERMILION,
    get_marker_area,
    get_model,
    get_or_create_axes,
    get_target_name,
    label_axes,
    limit_y_axis,
    sample_curve,
)

_POINTS_PER_SEGMENT = 60


def _draw_segments(ax: Axes, lines: np.ndarray, angles: np.ndarray) -> None:
    """Draw ``lines``, of shape (n_segments, n_points, 2), coloured by ``angles``, with the largest angle on top."""
    order = np.argsort(angles)
    collection = LineCollection(list(lines[order]), array=angles[order], cmap="viridis", linewidth=2)
    collection.set_clim(0, np.pi)
    ax.figure.colorbar(ax.add_collection(collection), ax=ax, label="worst angle (radians)")


def _draw_chord(ax: Axes, x: ArrayLike, y: ArrayLike, angle: float, **style: Any) -> None:
    ax.plot(x, y, "--", color=VERMILION, label=f"worst chord: {angle:.2f}", **style)


def _draw_univariate_model(
    ax: Axes, model: Model, starts: np.ndarray, ends: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """Draw a model of one input segment by segment, and return the plotted y values."""
    x = starts + np.linspace(0, 1, _POINTS_PER_SEGMENT) * (ends - starts)
    curve = model.predict(x.ravel()).reshape(x.shape)
    worst_index = np.argmax(angles)
    _draw_segments(ax, np.stack([x, curve], axis=2), angles)
    ax.axvspan(*x[worst_index, [0, -1]], color=VERMILION, alpha=0.12, linewidth=0)
    _draw_chord(ax, x[worst_index, [0, -1]], curve[worst_index, [0, -1]], angles[worst_index])
    return curve.ravel()


def _draw_segment_profile(ax: Axes, model: Model, start: np.ndarray, end: np.ndarray, angle: float) -> np.ndarray:
    """Draw the model along the segment from ``start`` to ``end``, and return the plotted y values."""
    fractions, curve = sample_curve(lambda t: model.predict(start + t[:, None] * (end - start)), 0, 1)
    ax.plot(fractions, curve, color=BLUE, label="model")
    _draw_chord(ax, [0, 1], curve[[0, -1]], angle)
    return curve


@np.errstate(all="ignore")
def _select_nonlinear_inputs(model: Model, inputs: np.ndarray, start: np.ndarray, end: np.ndarray) -> list[int]:
    """Return the two inputs that, when held fixed, leave the model closest to linear on the segment.

    Ties are broken in favour of the largest relative displacement.
    """
    fractions = np.linspace(0, 1, _POINTS_PER_SEGMENT)[:, None]
    displacements = (1 - np.eye(len(start))) * (end - start)
    curvatures = [np.ptp(np.diff(model.predict(start + fractions * displacement))) for displacement in displacements]
    # Rounding turns differences due to round-off into ties.
    order = np.lexsort(
        [
            -np.abs(end - start) / compute_interdecile_range(inputs),
            np.round(curvatures / np.nanmax([*curvatures, 0]), 6),
        ]
    )
    return sorted(order[:2].tolist())


def plot_wn(model: Any, X: ArrayLike, y: ArrayLike | None = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Plot the segments of a model or an estimator, coloured by their worst angles, and mark the worst segment.

    With one input they are drawn on the model's curve. With several they are drawn over the two inputs
    that contribute most to the worst segment's curvature, and a new figure also shows the model along that segment.
    The options are those of `wn_score`.
    """
    check_row_order(X, y)
    formula = get_model(model)
    if formula.levels:
        raise ValueError(f"plot_wn does not support groups: the inputs {[*formula.levels]} are categorical.")
    inputs = formula.encode_inputs(X)
    starts, ends, angles = wn_angles(formula, inputs, y, **options)
    y_values = formula.predict(inputs) if y is None else validate_target(y, len(inputs))
    worst_index = np.argmax(angles)
    if inputs.shape[1] == 1:
        ax = get_or_create_axes(ax)
        points = inputs[:, 0], y_values
        names = formula.names[0], get_target_name(y)
        limit_y_axis(ax, _draw_univariate_model(ax, formula, starts, ends, angles), y_values)
    else:
        if ax is None:
            ax, profile_ax = plt.subplots(1, 2, figsize=(10, 4), width_ratios=[3, 2], layout="constrained")[1]
            curve = _draw_segment_profile(
                profile_ax, formula, starts[worst_index], ends[worst_index], angles[worst_index]
            )
            if np.ptp(curve) > np.ptp(y_values):
                limit_y_axis(profile_ax, curve, y_values)
            label_axes(profile_ax, "fraction of the worst segment", get_target_name(y))
            profile_ax.legend()
        first, second = columns = _select_nonlinear_inputs(formula, inputs, starts[worst_index], ends[worst_index])
        points = inputs[:, first], inputs[:, second]
        names = formula.names[first], formula.names[second]
        segments = np.stack([starts, ends], axis=1)[:, :, columns]
        _draw_segments(ax, segments, angles)
        chord_x, chord_y = segments[worst_index].T
        _draw_chord(ax, chord_x, chord_y, angles[worst_index], marker="o", markersize=9, fillstyle="none", zorder=4)
    ax.scatter(*points, s=get_marker_area(len(inputs)), color="black", zorder=3, label="data")
    label_axes(ax, *names)
    ax.legend()
    return ax
