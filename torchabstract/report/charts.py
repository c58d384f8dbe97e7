"""What all charts share. Each is one function that draws on matplotlib axes, for a figure or for a page."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..text import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

REACHED, POSSIBLE, ACCENT = "#1f5fa8", "#b5d0ee", "#c2410c"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keeps matplotlib from reading a name with dollar signs as TeX."""

Drawing = Callable[["Axes"], None]


class Margins(NamedTuple):
    """Inches around the axes."""

    left: float
    bottom: float


def new_figure(width: float, height: float) -> "Figure":
    """A figure that pyplot knows, so that notebooks and `plt.show()` display it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def rows_height(count: int) -> float:
    """Inches for a chart with a row for each of some inputs."""
    return 1.3 + 0.22 * count


def name_rows(axes: "Axes", names: Sequence[str]) -> None:
    """Label y = 0, 1, ... from the top."""
    axes.set_yticks(range(len(names)), [shortened(name, 28) for name in names], **LITERAL)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)


def finish(axes: "Axes", *, legend: bool = False) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    if legend:
        axes.figure.legend(loc="outside lower left", ncols=4, frameon=False, fontsize=9, columnspacing=1)


def as_svg(draw: Drawing, width: float, height: float, margins: Margins | None = None) -> bytes:
    """A chart in matplotlib's default style, whatever the user's. Given margins spare a pass for layout."""
    import matplotlib
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        # Text stays text, which the browser draws in fonts that have all letters.
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height), layout=None if margins else "constrained")
        if margins:
            figure.subplots_adjust(margins.left / width, margins.bottom / height, 0.98, 0.93)
        draw(figure.subplots())
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return buffer.getvalue()
