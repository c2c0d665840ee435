"""The demo's figure: the formulas before and after adding `register`, and the test error of every run."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ..experiments.curves import CURVES, Curve
from ..plots.common import BLUE, GREY, VERMILION, sample_curve
from .trials import CATASTROPHIC_ERROR_DEFINITION, REGISTER_CALL, Outcome, Trial, get_test_errors, select_typical_trial

COLORS = {"before": VERMILION, "after": BLUE}
Y_MARGIN_FRACTION = 0.6
"""The margin above and below the true curve, as a fraction of its range."""


def plot_trials(problem: str, trials: Sequence[Trial]) -> Figure:
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    selected = select_typical_trial(trials)
    before_ax, after_ax, error_ax = figure.subplots(1, 3, width_ratios=[5, 5, 3], gridspec_kw={"wspace": 0.06})
    after_ax.sharey(before_ax)
    after_ax.tick_params(labelleft=False)
    for ax, side in ((before_ax, "before"), (after_ax, "after")):
        _draw_formulas(ax, CURVES[problem], trials, selected, side)
    before_ax.set(title="An ordinary DEAP script", ylabel="y")
    after_ax.set_title(f"+ {REGISTER_CALL}", family="monospace")
    after_ax.legend(loc="upper center", ncols=2, frameon=False)
    _draw_errors(error_ax, trials, selected)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        f"Noisy {problem}; each seed draws its own data. The typical run is the one nearest to both median errors.\n"
        f"A catastrophic error (×) is {CATASTROPHIC_ERROR_DEFINITION}.",
        fontsize="small", color=GREY,
    )  # fmt: skip
    return figure


def _draw_formulas(ax: Axes, curve: Curve, trials: Sequence[Trial], selected: Trial, side: str) -> None:
    x = np.linspace(curve.low, curve.high, 500)
    color = COLORS[side]
    y_true = curve.function(x)
    ax.plot(x, y_true, "--", color="black", linewidth=1.2, zorder=3, label="true curve")
    ax.scatter(
        *selected.train, s=26, color="black", edgecolors="white", linewidths=0.6, zorder=5, label="training data"
    )
    points = sample_curve(getattr(selected, side).function, curve.low, curve.high)
    ax.plot(*points, color=color, linewidth=2.6, zorder=4, label=f"typical run (seed {selected.seed})")
    other_trials = [trial for trial in trials if trial is not selected]
    for trial in other_trials:
        points = sample_curve(getattr(trial, side).function, curve.low, curve.high)
        label = "other seeds" if trial is other_trials[0] else None
        ax.plot(*points, color=color, linewidth=0.7, alpha=0.22, label=label)
    margin = Y_MARGIN_FRACTION * np.ptp(y_true)
    ax.set(xlim=(curve.low, curve.high), ylim=(y_true.min() - margin, y_true.max() + margin), xlabel="x")
    ax.locator_params(nbins=5)


def _draw_errors(ax: Axes, trials: Sequence[Trial], selected: Trial) -> None:
    errors = get_test_errors(trials)
    labels = []
    ax.plot(errors.T, color=GREY, linewidth=0.6, alpha=0.35)
    ax.plot([selected.before.error, selected.after.error], color="black", linewidth=1.8)
    for index, (side, color) in enumerate(COLORS.items()):
        outcomes: list[Outcome] = [getattr(trial, side) for trial in trials]
        is_catastrophic = np.array([outcome.has_catastrophic_error for outcome in outcomes])
        x = np.full(len(trials), index)
        y = errors[:, index]
        ax.plot(x[~is_catastrophic], y[~is_catastrophic], "o", color=color, markersize=5, alpha=0.6)
        ax.plot(x[is_catastrophic], y[is_catastrophic], "x", color=color, markersize=7, markeredgewidth=1.6)
        labels.append(f"{side}\nmedian {np.median(y):.2g}\n{is_catastrophic.sum()} catastrophic")
    title = f"Better in {(errors[:, 1] < errors[:, 0]).sum()} of {len(trials)} seeds"
    ax.set(title=title, xlim=(-0.4, 1.4), yscale="log", ylabel="test error (RMSE)")
    ax.set_xticks([0, 1], labels)
    ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
