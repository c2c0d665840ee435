"""Plots of arrays, models and estimators. Each function draws on ``ax``, or on a new figure, and returns axes."""

from .angles import plot_wn
from .common import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION
from .fit import plot_fit
from .search import plot_front, plot_history
from .tree import plot_tree

__all__ = [
    "BLUE", "GREEN", "GREY", "ORANGE", "PURPLE", "VERMILION",
    "plot_fit", "plot_front", "plot_history", "plot_tree", "plot_wn",
]  # fmt: skip
