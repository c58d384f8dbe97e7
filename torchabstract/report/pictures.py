"""The charts of a report."""

from typing import TYPE_CHECKING

from ..text import down, plain, shortened
from .charts import ACCENT, LITERAL, POSSIBLE, REACHED, finish, name_rows, new_figure, rows_height
from .curve import witness_curve
from .entry import Entry
from .findings import ReportContent
from .wording import axis_end, subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def as_figure(report: ReportContent, entry: Entry | None, top: int) -> "Figure":
    curve = witness_curve(report, entry) if entry and report.network else None
    figure = new_figure(11 if curve else 6.5, max(3.6, rows_height(min(len(report), top))))
    axes = figure.subplots(1, 2 if curve else 1, squeeze=False)[0]
    draw_bars(report, top, axes[0])
    if curve and entry:
        curve.draw(axes[1])
        axes[1].set_title(f"The witness: a change of {down(entry.lower)}", loc="left")
    return figure


def draw_bars(report: ReportContent, top: int, axes: "Axes") -> None:
    """The `top` largest intervals."""
    entries = report.ranked()[:top]
    # matplotlib overflows near the ends of float64.
    end, places = min(max(axis_end(entries, report.threshold), 1e-280), 1e280), range(len(entries))
    proved = [min(entry.upper, 2 * end) for entry in entries]
    reached = [min(entry.lower, 2 * end) for entry in entries]
    axes.barh(places, proved, 0.7, color=POSSIBLE, label="proved bound")
    axes.barh(places, reached, 0.7, color=REACHED, label="reached by a witness")
    if report.threshold is not None:
        label = f"threshold {plain(report.threshold)}"
        axes.axvline(min(report.threshold, end), color=ACCENT, linestyle="--", label=label)
    name_rows(axes, [entry.name for entry in entries])
    axes.set_xlim(0, 1.04 * end)
    axes.locator_params("x", nbins=6)
    axes.set_xlabel(shortened(f"largest change of {subject(report)}", 50), **LITERAL)
    cut = f": the largest {len(entries)} of {len(report)}" if len(entries) < len(report) else ""
    axes.set_title(f"Impact of each input{cut}", loc="left")
    finish(axes, legend=bool(entries))
