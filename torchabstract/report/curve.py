"""What the chart of a witness shows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..domain import Domain
from ..domain.choices import choices
from ..question import output_rows
from ..text import shortened
from .cases import values_of
from .charts import ACCENT, LITERAL, REACHED, Margins, finish
from .entry import Entry
from .findings import ReportContent
from .wording import subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 201
_MOST_DOTS = 40
_MOST_LABELS = 16


@dataclass(frozen=True)
class WitnessCurve:
    points: list[tuple[float, float]]
    marks: list[tuple[float, float]]  # the points to single out
    x_label: str
    y_label: str
    joined: bool = True  # false where nothing lies between the points
    categories: tuple[str, ...] = ()  # what stands at x = 0, 1, ..., if x is not a quantity

    @property
    def margins(self) -> Margins:
        """Room for the labels in inches, which is quicker to allow than to measure."""
        slanted = max(map(len, self.categories), default=0)
        return Margins(left=0.9, bottom=0.55 + 0.045 * slanted)

    def draw(self, axes: "Axes") -> None:
        axes.plot(*zip(*self.points, strict=True), "-" if self.joined else "o", color=REACHED)
        for letter, mark in zip("AB", self.marks, strict=True):
            axes.axhline(mark[1], color=ACCENT, linestyle=":", linewidth=1)
            axes.plot(*mark, "o", color=ACCENT, markersize=8)
            axes.annotate(letter, mark, (5, 5), textcoords="offset points")
        axes.locator_params(nbins=5)
        if self.categories:
            # Of many labels, only those of the witness fit.
            few = len(self.categories) <= _MOST_LABELS
            places = range(len(self.categories)) if few else sorted({int(x) for x, _ in self.marks})
            labels = [self.categories[place] for place in places]
            axes.set_xticks(places, labels, rotation=35, ha="right", rotation_mode="anchor", **LITERAL)
        elif not self.joined:
            axes.locator_params("x", integer=True)
        axes.margins(0.06, 0.12)
        axes.set_xlabel(self.x_label, **LITERAL)
        axes.set_ylabel(shortened(self.y_label, 32), **LITERAL)
        finish(axes)


def witness_curve(report: ReportContent, entry: Entry) -> WitnessCurve:
    """The output as the entry's input varies and the others stay as in its witness. Needs report.network."""
    assert report.network is not None
    pair = torch.stack(entry.witness).double()
    places, inputs, marked, style = _path(report.domain, entry, pair)
    evaluate = report.network.logits if report.logits else report.network
    with torch.no_grad():
        outputs = evaluate(torch.cat([pair, inputs]).to(report.network.device)).cpu()
    values = outputs @ output_rows(report.output, outputs.shape[1]).T
    worst = int((values[0] - values[1]).abs().argmax())
    if not report.domain.is_box:  # nothing is claimed outside it, so the curve has gaps there
        values[2:][~report.domain.contains(inputs)] = torch.nan
    heights = values[:, worst].tolist()
    several = report.output is None and values.shape[1] > 1
    y_label = subject(replace(report, output=worst) if several else report).removeprefix("the ")
    points = list(zip(places.tolist(), heights[2:], strict=True))
    return WitnessCurve(points, list(zip(marked, heights[:2], strict=True)), style[0], y_label, *style[1:])


def _path(
    domain: Domain, entry: Entry, pair: Tensor
) -> tuple[Tensor, Tensor, list[float], tuple[str, bool, tuple[str, ...]]]:
    """Places along the x axis, the model's input at each, the places of the pair, and how to draw them."""
    columns, label = list(entry.columns), shortened(entry.name, 40)
    fraction = torch.linspace(0, 1, _POINTS, dtype=torch.float64, device="cpu")
    labelled = entry.name in domain.one_hot or entry.name in domain.categories
    if labelled and (values := choices(domain, columns)) is not None:
        inputs = pair[0].repeat(len(values), 1)
        inputs[:, columns] = values
        marked = [float((inputs == point).all(1).int().argmax()) for point in pair]
        names = tuple(shortened(str(name), 16) for name in values_of(domain, columns, inputs))
        return torch.arange(len(inputs), device="cpu"), inputs, marked, (label, False, names)
    if len(columns) > 1:
        inputs = torch.lerp(pair[0], pair[1], fraction[:, None])
        return fraction, inputs, [0.0, 1.0], ("share of the way from A to B", True, ())
    (column,) = columns
    places = domain.lower[column] * (1 - fraction) + domain.upper[column] * fraction
    places = torch.cat([places.round() if domain.integer[column] else places, pair[:, column]]).unique()
    inputs = pair[0].repeat(len(places), 1)
    inputs[:, column] = places
    joined = not domain.integer[column] or len(places) > _MOST_DOTS
    return places, inputs, pair[:, column].tolist(), (label, joined, ())
