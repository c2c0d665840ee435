"""Plots of a search's front and history."""

from typing import Any

import numpy as np
from deap import tools
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..formulas.model import Model
from ..validation import check_choice, to_float_array
from .common import BLUE, GREY, ORANGE, VERMILION, get_or_create_axes, label_axes


def _draw_front(
    ax: Axes, x: np.ndarray, error: np.ndarray, bins: int | None, color: str, label: str | None
) -> np.ndarray:
    """Draw the points, with a step line through the nondominated ones, and return the errors of those."""
    order = np.lexsort([error, x])
    x, error = x[order], error[order]
    front_mask = error < np.append(np.inf, np.minimum.accumulate(error)[:-1])
    ax.scatter(x[~front_mask], error[~front_mask], s=10, color=color, alpha=0.3, linewidths=0)
    ax.step(x[front_mask], error[front_mask], "o-", where="post", color=color, markersize=4, label=label)
    if bins and front_mask.any():
        for edge in np.linspace(x[front_mask].min(), x[front_mask].max(), bins + 1):
            ax.axvline(edge, color=GREY, linewidth=0.6, linestyle=":")
    return error[front_mask]


def _set_log_scale(ax: Axes, errors: np.ndarray) -> None:
    """Set a log y scale, or symlog if some ``errors`` are 0. The scale stays linear if any is negative."""
    if (errors > 0).all():
        ax.set_yscale("log")
    elif (errors >= 0).all() and errors.any():
        decades = np.log10(errors[errors > 0])
        linear_height = max(1.0, np.ptp(decades) / 10)
        ax.set_yscale("symlog", linthresh=10 ** np.floor(decades.min()), linscale=linear_height)


def plot_members(
    front: Any, pick: Model | None, x: str | None = None, *, bins: int | None = None,
    color: str = BLUE, label: str | None = None, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Plot the error of ``front`` against the objective ``x``. A star marks ``pick``, by default ``front.pick()``."""
    x = x or ("size" if "size" in front.objectives else front.objectives[-1])
    check_choice("x", x, front.objectives)
    ax = get_or_create_axes(ax)
    x_values = front.scores[x]
    errors = front.scores[front.objectives[0]]
    _draw_front(ax, x_values, errors, bins, color, label)
    _set_log_scale(ax, errors)
    if front:
        index = front.index(pick or front.pick())
        ax.scatter(x_values[index], errors[index], s=160, marker="*", color=VERMILION, label="the pick", zorder=4)
        ax.legend()
    if x == "size":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    label_axes(ax, x, front.objectives[0])
    return ax


def plot_front(
    x: Any, error: ArrayLike | None = None, *, bins: int | None = None, xlabel: str | None = None,
    ylabel: str | None = None, color: str = BLUE, label: str | None = None, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Plot points in two minimised objectives, with a step line for their front and the edges of its ``bins``.

    Without ``error``, ``x`` is a `Front` or a fitted estimator, and is drawn as `Front.plot` draws it. An
    estimator's ``model_`` is marked as the pick.
    """
    if error is None:
        front = getattr(x, "front_", x)
        if not hasattr(front, "objectives"):
            raise TypeError("plot_front takes a Front, a fitted estimator, or the two arrays x and error.")
        ax = plot_members(front, getattr(x, "model_", None), bins=bins, color=color, label=label, ax=ax)
        label_axes(ax, xlabel or ax.get_xlabel(), ylabel or ax.get_ylabel())
        return ax
    x = to_float_array(x, "x")
    error = to_float_array(error, "error")
    if x.ndim != 1 or x.shape != error.shape:
        raise ValueError(f"x and error must hold one number per point, but have shapes {x.shape} and {error.shape}.")
    ax = get_or_create_axes(ax)
    front_errors = _draw_front(ax, x, error, bins, color, label)
    if len(front_errors):
        # Clip the y axis if one very large error, on the front or not, would compress the other points.
        low, high = np.percentile(front_errors, [0, 80])
        if error.max() > 10 * high - 9 * low > low:
            ax.set_ylim(low - 0.1 * (high - low), 2 * high - low)
    label_axes(ax, "WN score" if xlabel is None else xlabel, "error" if ylabel is None else ylabel)
    return ax


def _plot_estimator_history(estimator: Any, objective: str, ax: Axes | None) -> Axes:
    history = getattr(estimator, "history_", None)
    if history is None:
        raise TypeError(f"plot_history takes a Logbook or a fitted WNRegressor, not {estimator!r:.60}.")
    check_choice("objective", objective, ("error", "size"))
    ax = get_or_create_axes(ax)
    values = history[objective].to_numpy()
    ax.step(history["steps"].to_numpy(), values, "o-", where="post", color=BLUE, markersize=4)
    if objective == "error":
        _set_log_scale(ax, values)
    label_axes(ax, "steps", objective)
    return ax


def plot_history(logbook: Any, objective: str = "error", *, ax: Axes | None = None) -> Axes:
    """Plot one objective over the generations, from a run with ``stats=objective_statistics(toolbox)``.

    If ``logbook`` is a fitted `WNRegressor`, ``objective`` is the "error" or "size" column of its ``history_``.
    """
    if not isinstance(logbook, tools.Logbook):
        return _plot_estimator_history(logbook, objective, ax)
    if not logbook.chapters:
        raise ValueError("The logbook has no objectives; run with stats=objective_statistics(toolbox).")
    check_choice("objective", objective, logbook.chapters)
    ax = get_or_create_axes(ax)
    chapter = logbook.chapters[objective]
    for field, color, style in (("median", ORANGE, "--"), ("min", BLUE, "-")):
        if field in chapter[0]:
            ax.plot(logbook.select("gen"), chapter.select(field), style, color=color, label=field, linewidth=1.2)
    if objective not in ("wn", "age", "size") and all(np.asarray(line.get_ydata()).min() > 0 for line in ax.lines):
        ax.set_yscale("log")
    label_axes(ax, "generation", objective)
    ax.legend()
    return ax
