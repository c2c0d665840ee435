"""Colours and helper functions that the plots share."""

import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ..formulas.model import Model

# From Okabe and Ito's colour-blind-safe palette.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
GREY = "#666666"

_INITIAL_POINT_COUNT = 1000
_REFINEMENT_COUNT = 20
_REFINED_POINT_COUNT = 20
"""Each refinement of a curve bisects the intervals next to this many points of highest curvature."""
_LABEL_WIDTH = 36
"""In characters."""


def get_model(source: Any) -> Model:
    """Return ``source`` if it is a `Model`, or else the ``model_`` of a fitted estimator."""
    if isinstance(source, Model):
        return source
    model = getattr(source, "model_", None)
    if not isinstance(model, Model):
        raise TypeError(f"Expected a Model or a fitted deap_wn estimator, not {source!r:.60}.")
    return model


def get_or_create_axes(ax: Axes | None, **figure_options: Any) -> Axes:
    return plt.subplots(layout="constrained", **figure_options)[1] if ax is None else ax


def label_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set_xlabel(textwrap.fill(xlabel, _LABEL_WIDTH), parse_math=False)
    ax.set_ylabel(textwrap.fill(ylabel, _LABEL_WIDTH), parse_math=False)


def get_target_name(y: Any) -> str:
    return str(getattr(y, "name", None) or "y")


def get_marker_area(row_count: int) -> float:
    return 14 if row_count < 200 else 5


def limit_y_axis(ax: Axes, curve: np.ndarray, data: np.ndarray) -> None:
    """Limit the y axis to about one range of ``data`` beyond ``data``, so that a pole of ``curve`` is clipped."""
    data = data[np.isfinite(data)]
    if len(data):
        margin = np.ptp(data) or 1.0
        finite_values = np.append(curve[np.isfinite(curve)], data)
        low = max(finite_values.min(), data.min() - margin)
        high = min(finite_values.max(), data.max() + margin)
        ax.set_ylim(low - 0.05 * margin, high + 0.05 * margin)


@np.errstate(all="ignore")
def sample_curve(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample ``function`` adaptively by curvature, so that a spike narrower than a pixel is drawn at full height."""
    x = np.linspace(low, high, _INITIAL_POINT_COUNT)
    for _ in range(_REFINEMENT_COUNT if low < high else 0):
        values = function(x)
        steps = np.diff(x)
        curvatures = np.abs(np.diff(np.diff(values) / steps)) * np.minimum(steps[:-1], steps[1:])
        indices = np.argsort(np.nan_to_num(curvatures))[-_REFINED_POINT_COUNT:]
        x = np.union1d(x, (x[:-1] + steps / 2)[np.union1d(indices, indices + 1)])
    return x, function(x)
