"""The figures of the thesis's chapter 5, and a plot of the error ratio by generation."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plots import BLUE, GREEN, GREY, ORANGE, VERMILION
from .curves import CURVES
from .significance import compute_mann_whitney_p_value, format_significance_stars
from .thesis_comparisons import POOLED, select_study_runs
from .thesis_problems import data_of
from .thesis_solutions import parse_model
from .thesis_studies import ERROR_MEASURES, METHODS, Study

_MAX_PLOTTED_POINTS = 150


def plot_boxes(ax: Axes, samples: Sequence[pd.Series], labels: Sequence[str]) -> None:
    """Draw two box plots, with stars on the significantly lower one.

    Outliers above a whisker are shown as a count at the top, so that they do not expand the y axis.
    """
    tick_texts = [
        label + format_significance_stars(compute_mann_whitney_p_value(a, b))
        for label, a, b in zip(labels, samples, samples[::-1])
    ]
    finite = [sample.clip(upper=1e300) for sample in samples]
    artists = ax.boxplot(
        finite, tick_labels=tick_texts, widths=0.6, showfliers=False, patch_artist=True, medianprops={"color": "black"}
    )
    for position, (box, sample, color) in enumerate(zip(artists["boxes"], finite, (BLUE, ORANGE)), start=1):
        box.set_facecolor((color, 0.6))
        upper_whisker = artists["caps"][2 * position - 1].get_ydata()[0]
        if outlier_count := (sample > upper_whisker).sum():
            text = f"↑{outlier_count}"
            ax.text(position, 0.98, text, transform=ax.get_xaxis_transform(), ha="center", va="top", color=GREY)
    ax.margins(y=0.15)


def plot_errors(runs: pd.DataFrame, problem: str, pairs: Sequence[tuple[str, str]], labels: Sequence[str]) -> Figure:
    """Draw Figures 5.1, 5.6 and 5.9: both test errors of four pairs of methods, column by column."""
    figure = plt.figure(figsize=(10, 5.5), layout="constrained")
    figure.suptitle(f"{problem} (↑ counts the runs above a whisker)")
    figure.subfigures(2, 2)
    for panel, pair in zip(figure.subfigs[::2] + figure.subfigs[1::2], pairs):
        rows = select_study_runs(runs, Study("", [pair], [problem]))
        options = METHODS[pair[0]]
        extra_data_label = "extra data" if options["extra_data"] else "no extra data"
        panel.suptitle(
            f"{options['points']} elements, {extra_data_label}; {rows['run'].nunique()} runs", fontsize="medium"
        )
        for ax, measure in zip(panel.subplots(1, 2), ERROR_MEASURES):
            plot_boxes(ax, [rows.loc[rows["method"] == method, measure] for method in pair], labels)
            ax.set_ylabel(f"{measure} error")
    return figure


def plot_solution(example: pd.Series) -> Figure:
    """Draw Figures 5.2 to 5.5, 5.7 and 5.8: one run's model with its data, and the absolute error from the target."""
    curve = CURVES[example["problem"]]
    data = data_of(example["problem"], example["run"], example["noise"])
    x = np.linspace(*curve.domain, 4001)
    target = curve.function(x)
    values = parse_model(example["formula"]).predict(x)
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 4.2), height_ratios=[2, 1], layout="constrained")
    styles = [("black", "o", 18), (VERMILION, "^", 18), (GREEN, ".", 6), (ORANGE, "+", 10)]
    for (name, (X, y)), (color, marker, size) in zip(data._asdict().items(), styles):
        shown = slice(_MAX_PLOTTED_POINTS)
        top.scatter(X[shown], y[shown], size, color, marker=marker, linewidths=0.7, label=name, zorder=size)
    top.plot(x, target, ":", color=GREY, label="target", zorder=11)
    top.plot(x, values, color=BLUE, linewidth=1.2, label="model", zorder=12)
    target_range = np.ptp(target)
    top.set(ylabel="y", ylim=(target.min() - 0.3 * target_range, target.max() + 0.3 * target_range))
    top.set_title(f"{example['method']} on {example['problem']}, run {example['run']}")
    absolute_errors = np.abs(values - target)
    bottom.plot(x, absolute_errors, color=BLUE, linewidth=1.2)
    bottom.set(xlabel="x", ylabel="|model − target|", ylim=(0, min(1.05 * np.nanmax(absolute_errors), target_range)))
    for ax in (top, bottom):
        for end in (curve.low, curve.high):
            ax.axvline(end, color=GREY, linestyle="--", linewidth=0.8)
    figure.legend(loc="outside right center")
    return figure


def plot_stages(comparisons: pd.DataFrame) -> Figure:
    """Draw the ratio of WN's error to AFPO's in paired runs, by generation."""
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    stages = comparisons[comparisons["study"] == "stages"]
    for ax, measure in zip(axes, ERROR_MEASURES):
        ratios = stages[stages["measure"] == measure].pivot(index="generation", columns="problem", values="ratio")
        problem_lines = ax.plot(ratios.drop(columns=POOLED), color=GREY, linewidth=0.7, alpha=0.6)
        pooled_lines = ax.plot(ratios[POOLED], "o-", color=BLUE, markersize=4)
        ax.axhline(1, color="black", linestyle="--", linewidth=0.8)
        ax.set(xscale="log", xlabel="generation", ylabel=f"{measure} error, WN / AFPO")
    axes[0].legend([pooled_lines[0], problem_lines[0]], ["all functions", "one function"])
    return figure
