"""The charts of an audit."""

from typing import TYPE_CHECKING

import numpy as np

from ..report.charts import ACCENT, LITERAL, POSSIBLE, REACHED, finish, name_rows, new_figure, rows_height
from ..text import shortened
from . import wording
from .outcome import AuditContent
from .summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_UNDECIDED = "#9ca3af"


def as_figure(audit: AuditContent, summaries: list[Summary]) -> "Figure":
    figure = new_figure(11 if audit.rule else 6.5, max(3.0, rows_height(len(summaries))))
    panels = figure.subfigures(1, 2 if audit.rule else 1, squeeze=False)[0]
    if audit.rule:
        draw_shares(summaries, panels[0].subplots())
    draw_spread(audit, summaries, panels[-1].subplots())
    return figure


def draw_shares(summaries: list[Summary], axes: "Axes") -> None:
    places, left = range(len(summaries)), np.zeros(len(summaries))
    for verdict, color in (("flips", ACCENT), ("undecided", _UNDECIDED), ("stable", POSSIBLE)):
        shares = [100 * item.verdicts[verdict].share for item in summaries]
        axes.barh(places, shares, 0.7, left, color=color, label=verdict)
        left = left + shares
    low, high = 100 * np.reshape([item.can_flip for item in summaries], (-1, 2)).T
    label = f"population ({wording.CONFIDENCE:.0%})"
    axes.hlines(places, low, high, color="black", linewidth=1.5, label=label)
    name_rows(axes, [item.name for item in summaries])
    axes.set(xlim=(0, 100), xlabel="% of rows")
    axes.set_title("Whose decision can change", loc="left")
    finish(axes, legend=True)


def draw_spread(audit: AuditContent, summaries: list[Summary], axes: "Axes") -> None:
    """Each span runs from a quantile of the lower bounds to one of the upper bounds."""
    places = range(len(summaries))
    ends = [end[1.0] for item in summaries for end in (item.lower, item.upper)]
    end = min(max([1e-280, *(end for end in ends if end < np.inf)]), 1e280)

    def quantile(side: str, share: float) -> list[float]:
        return [min(getattr(item, side)[share], 2 * end) for item in summaries]

    axes.hlines(places, quantile("lower", 0.05), quantile("upper", 0.95), POSSIBLE, label="5% to 95%", lw=4)
    axes.hlines(places, quantile("lower", 0.25), quantile("upper", 0.75), REACHED, label="middle half", lw=9)
    axes.plot(quantile("upper", 0.5), places, "|", color=ACCENT, markersize=12, mew=2, label="median")
    axes.plot(quantile("upper", 1.0), places, ".", color="black", label="largest")
    name_rows(axes, [item.name for item in summaries])
    axes.set_xlim(0, 1.04 * end)
    axes.locator_params("x", nbins=6)
    axes.set_xlabel(shortened(f"change of {wording.named(audit, audit.output)}", 50), **LITERAL)
    axes.set_title("Impact over the rows", loc="left")
    finish(axes, legend=True)
