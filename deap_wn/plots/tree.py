"""The plot of a model's tree. The layout is computed in points, from the measured size of each label."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from ..machine.tokens import Input, Token, fold_tree
from ..primitives.operation import Operation
from .common import GREY, get_model, get_or_create_axes

MAX_DRAWN_NODES = 1000
_FONT_SIZE = 9
# In multiples of the font size. A gap includes the padding of two boxes and a margin for font hinting.
_LINE_HEIGHT = 1.3
_HORIZONTAL_GAP = 1.4
_VERTICAL_GAP = 2.6
_LABEL_WIDTH = 16
"""In characters."""
_MAX_FIGURE_SIZE = 100
"""The maximum width and height of a new figure, in inches."""


class _Subtree(NamedTuple):
    """A subtree's layout, relative to its root. ``left`` and ``right`` are the outer label edges at each depth."""

    text: str
    fill: str
    children: list[tuple[float, _Subtree]]
    left: np.ndarray
    right: np.ndarray


class _Label(Text):
    """Text that shrinks with its axes, whose size is only known when the figure is drawn."""

    def draw(self, renderer: RendererBase) -> None:
        x_scale, y_scale = np.abs(np.diff(self.get_transform().transform([(0, 0), (1, 1)]), axis=0)[0])
        self.set_fontsize(_FONT_SIZE * min(1.0, min(x_scale, y_scale) / renderer.points_to_pixels(1.0)))
        super().draw(renderer)


def _format_node(token: Token, input_names: Sequence[str]) -> tuple[str, str]:
    """Return the text and the fill colour of a node."""
    if isinstance(token, Operation):
        text, fill = token.label, "#CDE6F5"
    elif isinstance(token, Input):
        text, fill = input_names[token.column], "#FBE3B5"
    else:
        text, fill = f"{token:.3g}", "w"
    return textwrap.fill(text, _LABEL_WIDTH), fill


def _layout_subtree(text: str, fill: str, children: list[_Subtree]) -> _Subtree:
    """Place each child as far left as possible without overlap at any depth, and centre the parent above them."""
    depth_count = max((len(child.left) for child in children), default=0)
    left = np.full(depth_count, np.inf)
    right = np.full(depth_count, -np.inf)
    offsets: list[float] = []
    for child in children:
        depths = slice(len(child.left))
        offsets.append(float(np.max(right[depths] - child.left)) if offsets else 0.0)
        left[depths] = np.minimum(left[depths], child.left + offsets[-1])
        right[depths] = child.right + offsets[-1]
    center = offsets[-1] / 2 if children else 0.0
    font = FontProperties(size=_FONT_SIZE)
    width = max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in text.split("\n"))
    half_width = (width + _HORIZONTAL_GAP * _FONT_SIZE) / 2
    positioned_children = [(offset - center, child) for offset, child in zip(offsets, children)]
    return _Subtree(
        text, fill, positioned_children, np.append(-half_width, left - center), np.append(half_width, right - center)
    )


def plot_tree(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the tree of a model or an estimator, root on top. On small axes, labels shrink to avoid overlap."""
    formula = get_model(model)
    if formula.n_nodes > MAX_DRAWN_NODES:
        raise ValueError(f"The tree has {formula.n_nodes:,} nodes; at most {MAX_DRAWN_NODES:,} can be drawn.")
    input_names = [*formula.names, *formula._groups.format_labels(formula.names)]
    root: _Subtree = fold_tree(
        formula._form, lambda token, children: _layout_subtree(*_format_node(token, input_names), children)
    )
    nodes = [(root, 0.0, 0)]
    for node, x, depth in nodes:
        nodes += [(child, x + offset, depth + 1) for offset, child in node.children]
    line_counts = np.zeros(len(root.left))
    for node, _, depth in nodes:
        line_counts[depth] = max(line_counts[depth], node.text.count("\n") + 1)
    heights = _FONT_SIZE * (_LINE_HEIGHT * line_counts + _VERTICAL_GAP)
    y = heights / 2 - np.cumsum(heights)
    left = root.left.min()
    right = root.right.max()

    ax = get_or_create_axes(
        ax, figsize=np.minimum(0.5 + np.array([right - left, heights.sum()]) / 72, _MAX_FIGURE_SIZE)
    )
    edges = [[(x, y[depth]), (x + offset, y[depth + 1])] for node, x, depth in nodes for offset, _ in node.children]
    ax.add_collection(LineCollection(edges, color=GREY, linewidth=0.8))
    for node, x, depth in nodes:
        box = {"boxstyle": "round", "facecolor": node.fill, "edgecolor": GREY, "linewidth": 0.6}
        style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": _FONT_SIZE, "bbox": box}
        ax.add_artist(_Label(x, y[depth], node.text, parse_math=False, clip_on=False, in_layout=False, **style))
    ax.set(xlim=(left, right), ylim=(-heights.sum(), 0))
    ax.set_axis_off()
    return ax
