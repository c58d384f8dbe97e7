"""Pictures of a report, drawn with matplotlib."""

from typing import TYPE_CHECKING, Any

from ..text import down, plain, shortened
from .curve import Curve, witness_curve
from .entry import Entry
from .optional import require
from .wording import axis_end, subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .report import Report

REACHED, POSSIBLE, ACCENT = "#1f5fa8", "#b5d0ee", "#c2410c"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keeps matplotlib from reading a name with dollar signs as TeX."""


def new_figure(width: float, height: float) -> "Figure":
    return require("matplotlib.pyplot", extra="plot").figure(figsize=(width, height), layout="constrained")


def as_figure(report: "Report", entry: Entry | None, top: int) -> "Figure":
    entries = report.ranked()[:top]
    curve = witness_curve(report, entry) if entry and report.network else None
    figure = new_figure(11 if curve else 6.5, max(3.6, 1.5 + 0.22 * len(entries)))
    axes = figure.subplots(1, 2 if curve else 1, squeeze=False)[0]
    _draw_intervals(axes[0], report, entries)
    if curve and entry:
        draw_curve(axes[1], curve)
        title = f"The witness: a change of {down(entry.lower)}"
        axes[1].set_title(title, loc="left", fontsize=11)
    return figure


def _draw_intervals(axes: "Axes", report: "Report", entries: list[Entry]) -> None:
    end, places = axis_end(entries, report.threshold), range(len(entries))
    axes.barh(
        places, [min(entry.upper, 2 * end) for entry in entries], 0.7, color=POSSIBLE, label="proved bound"
    )
    axes.barh(places, [entry.lower for entry in entries], 0.7, color=REACHED, label="reached by a witness")
    if report.threshold is not None:
        axes.axvline(
            report.threshold, color=ACCENT, linestyle="--", label=f"threshold {plain(report.threshold)}"
        )
    axes.set_yticks(places, [shortened(entry.name, 28) for entry in entries], **LITERAL)
    axes.set(xlim=(0, 1.04 * end), ylim=(max(len(entries), 1) - 0.4, -0.6))
    axes.set_xlabel(f"largest change of {subject(report)}")
    cut = f": the largest {len(entries)} of {len(report)}" if len(entries) < len(report) else ""
    axes.set_title(f"Impact of each input{cut}", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(loc="outside lower left", ncols=3, frameon=False)


def draw_curve(axes: "Axes", curve: Curve) -> None:
    axes.plot(*zip(*curve.points, strict=True), "-" if curve.joined else "o", color=REACHED)
    for mark in curve.marks:
        axes.axhline(mark[1], color=ACCENT, linestyle=":", linewidth=1)
        axes.plot(*mark, "o", color=ACCENT, markersize=8)
    if curve.categories:
        axes.set_xticks(range(len(curve.categories)), curve.categories, rotation=30, ha="right", **LITERAL)
    elif not curve.joined:
        axes.locator_params("x", integer=True)
    axes.set_xlabel(curve.x_label, **LITERAL)
    axes.set_ylabel(curve.y_label, **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
