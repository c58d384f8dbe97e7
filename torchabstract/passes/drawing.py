"""A picture of a small colored or split network."""

import itertools
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx

from ..errors import ArgumentError, ModelError
from .graph import Color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_WIDTH = 64
_MAX_LABELLED_EDGES = 40

# A sign on each neuron repeats its color, for readers who cannot tell red from green.
_LOOKS = {
    Color.GREEN: ("#8fd19e", "+"),
    Color.RED: ("#f1948a", "−"),
    Color.COLORLESS: ("white", "±"),
    Color.UNUSED: ("lightgray", ""),
}


def draw(gm: fx.GraphModule, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a graph that `color` has been run on, with up to 64 neurons a layer, and return the axes.

    Negative edges are dashed. With up to 40 edges, weights and biases are written out.
    """
    colors, weights, biases = _layers(gm)
    widest = max(map(len, colors))
    if widest > MAX_WIDTH:
        raise ArgumentError(f"a layer has {widest} neurons, and a drawing can show {MAX_WIDTH}")
    ax = ax or _new_axes(2.4 * len(colors) - 1, min(0.9 * widest + 0.6, 12))
    heights = [[(len(layer) - 1) / 2 - i for i in range(len(layer))] for layer in colors]
    labelled = sum(int(weight.count_nonzero()) for weight in weights) <= _MAX_LABELLED_EDGES
    for depth, weight in enumerate(weights):
        _draw_edges(ax, depth, weight, heights[depth], heights[depth + 1], labelled)
    size = min(24.0, 0.8 * ax.bbox.height * 72 / ax.figure.dpi / widest)  # in points
    for depth, (layer, ys) in enumerate(zip(colors, heights, strict=True)):
        fills = [_LOOKS[color][0] for color in layer]
        ax.scatter([depth] * len(ys), ys, s=size**2, c=fills, edgecolors="black", zorder=2)
        for i, (color, y) in enumerate(zip(layer, ys, strict=True)):
            ax.text(depth, y, _LOOKS[color][1], ha="center", va="center", size=size / 2, zorder=3)
            if labelled and depth and (bias := float(biases[depth - 1][i])):
                ax.annotate(
                    f"{bias:+.3g}", (depth, y), (0, 15), textcoords="offset points", ha="center", size=8
                )
    ax.set(xlim=(-0.25, len(weights) + 0.25), ylim=(-widest / 2, widest / 2))
    ax.set_axis_off()
    return ax


def _layers(gm: fx.GraphModule) -> tuple[list[tuple[Color, ...]], list[Tensor], list[Tensor]]:
    """The colors of the inputs and of each layer, then each layer's weights and biases."""
    nodes = (
        [node for node in gm.graph.nodes if "colors" in node.meta] if isinstance(gm, fx.GraphModule) else []
    )
    if not nodes:
        raise ModelError("draw needs a colored graph; call ta.passes.color(gm) first")
    colors, weights, biases = [nodes[0].meta["colors"]], [], []
    for _, group in itertools.groupby(nodes[1:], lambda node: node.args):
        parallel = list(group)
        modules: list[Any] = [gm.get_submodule(str(node.target)) for node in parallel]
        colors.append(sum((node.meta["colors"] for node in parallel), ()))
        weights.append(torch.cat([module.weight.detach() for module in modules]).cpu())
        biases.append(torch.cat([module.bias.detach() for module in modules]).cpu())
    return colors, weights, biases


def _new_axes(width: float, height: float) -> "Axes":
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _draw_edges(
    ax: "Axes", depth: int, weight: Tensor, left: list[float], right: list[float], labelled: bool
) -> None:
    from matplotlib.collections import LineCollection

    edges = [(left[i], right[j], float(weight[j, i])) for j, i in weight.nonzero().tolist()]
    if not edges:
        return
    largest = float(weight.abs().max())
    lines = LineCollection(
        [[(depth, start), (depth + 1, end)] for start, end, _ in edges],
        linewidths=[0.4 + 1.2 * abs(value) / largest for *_, value in edges],
        linestyles=["solid" if value > 0 else "dashed" for *_, value in edges],
        colors="dimgray",
        zorder=1,
    )
    ax.add_collection(lines)
    # Labels stand off the middle, where edges cross, and towards the wider layer, where they lie apart.
    along, box = 0.3 if len(left) >= len(right) else 0.7, {"color": "white", "pad": 1}
    for start, end, value in edges if labelled else []:
        ax.text(
            depth + along,
            start + along * (end - start),
            f"{value:.3g}",
            ha="center",
            va="center",
            size=8,
            bbox=box,
        )
