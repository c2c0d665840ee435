"""Figures 1 to 9 of the comparison: error against size."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter
from matplotlib.typing import LineStyleType

from ..plots import BLUE, GREEN, GREY, ORANGE, PURPLE
from .published.comparison import PUBLISHED

SYMBOLIC_STYLES = {"GPTIPS": (BLUE, "o"), "mGPTIPS": (ORANGE, "s"), "EFS": (GREEN, "^"), "FFX": (PURPLE, "D")}
BASELINE_STYLES: dict[str, LineStyleType] = {"LR": "-", "RF": "--", "SVR": ":"}


def plot_problem(results: pd.DataFrame, problem: str, ax: Axes, error: str = "test_rmse") -> None:
    """Draw each symbolic run's `error` against its node count, and each baseline's median as a line.

    Outliers are drawn as crosses on the top edge, so that they do not expand the y axis.
    """
    runs = results[results["problem"] == problem]
    quartiles = runs.groupby("method")[error].quantile(np.array([0.25, 0.75])).unstack()
    bottom = runs[error].min()
    top = min(runs[error].max(), (quartiles[0.75] + 3 * (quartiles[0.75] - quartiles[0.25])).max())
    top = min(top, 2 * runs.groupby("method")[error].median().max())
    margin = 0.05 * (top - bottom) or 1.0
    y_max = top + margin
    for method, (color, marker) in SYMBOLIC_STYLES.items():
        method_runs = runs[runs["method"] == method]
        inliers = method_runs[method_runs[error] <= top]
        outliers = method_runs[method_runs[error] > top]
        ax.scatter(inliers["nodes"], inliers[error], s=14, color=color, marker=marker, alpha=0.6, linewidths=0)
        ax.scatter(outliers["nodes"], np.full(len(outliers), y_max), s=18, color=color, marker="x", clip_on=False)
        if error == "test_rmse":
            published_point = PUBLISHED[7].loc[problem, method], PUBLISHED[5].loc[problem, method]
            ax.scatter(*published_point, s=70, facecolor="none", edgecolor="black", marker=marker)
    for method, style in BASELINE_STYLES.items():
        ax.axhline(runs.loc[runs["method"] == method, error].median(), color=GREY, linestyle=style, linewidth=1)
    ax.set(title=problem, xscale="log", xlabel="nodes in the bases", ylabel=error.replace("_rmse", " RMSE"))
    ax.set_ylim(bottom - margin, y_max)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.tick_params(axis="x", which="minor", labelbottom=False)


def plot_comparison(results: pd.DataFrame, error: str = "test_rmse") -> Figure:
    """Draw `plot_problem` for each problem in `results`, by ``"test_rmse"`` or ``"train_rmse"``."""
    problems = results["problem"].unique()
    row_count = math.ceil(len(problems) / 3)
    figure = plt.figure(figsize=(11, 0.6 + 3 * row_count), layout="constrained")
    for subplot_index, problem in enumerate(problems, 1):
        plot_problem(results, problem, figure.add_subplot(row_count, 3, subplot_index), error)
    handles = [Line2D([], [], color=c, marker=m, linestyle="", label=name) for name, (c, m) in SYMBOLIC_STYLES.items()]
    handles += [Line2D([], [], color=GREY, linestyle=style, label=name) for name, style in BASELINE_STYLES.items()]
    handles.append(Line2D([], [], color=GREY, marker="x", linestyle="", label="off the scale"))
    if error == "test_rmse":
        handles.append(
            Line2D([], [], color="black", marker="o", fillstyle="none", linestyle="", label="paper's median")
        )
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False, columnspacing=1.2)
    return figure
