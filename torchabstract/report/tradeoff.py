"""The trade-off between the number of inputs dropped and the certified error."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..optional import require
from ..text import down, finite_or_none, plain, table, up
from . import charts
from .charts import ACCENT, POSSIBLE, REACHED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Point:
    """With the best fill values found, dropping `names` gives an error between `lower` and `error`."""

    dropped: int  # columns
    lower: float
    error: float
    names: tuple[str, ...]


@dataclass(frozen=True)
class Tradeoff:
    """Points with ever more inputs dropped, among them the one that was chosen."""

    points: tuple[Point, ...]
    chosen: Point
    max_error: float | None

    @classmethod
    def of(cls, chosen: Point, others: Iterable[Point], max_error: float | None) -> "Tradeoff":
        """Leaves out each other point that a set at least as large beats."""
        points, least = [], math.inf
        for point in sorted([chosen, *others], key=lambda point: (-point.dropped, point.error)):
            if point is chosen or point.error < least:
                points.append(point)
                least = min(least, point.error)
        return cls(tuple(reversed(points)), chosen, max_error)

    def __len__(self) -> int:
        return len(self.points)

    def __iter__(self) -> Iterator[Point]:
        return iter(self.points)

    @property
    def next_budget(self) -> float | None:
        """The least error of a larger set. It has a little room, as another run finds other fill values."""
        return min(
            (1.03 * point.error for point in self if point.dropped > self.chosen.dropped), default=None
        )

    def __str__(self) -> str:
        header = ["inputs dropped", "reached", "certified error", ""]
        rows = [[str(p.dropped), down(p.lower), up(p.error), "<- chosen" * (p == self.chosen)] for p in self]
        return table(header, rows, right=header[:3])

    def to_list(self) -> list[dict[str, Any]]:
        return [
            vars(point) | {"error": finite_or_none(point.error), "names": list(point.names)} for point in self
        ]

    def to_dataframe(self) -> "DataFrame":
        rows = [vars(point) | {"chosen": point == self.chosen} for point in self]
        return require("pandas", extra="pandas").DataFrame(rows).set_index("dropped")

    def plot(self) -> "Figure":
        figure = charts.new_figure(6.5, 4.2)
        self.draw(figure.subplots())
        figure.axes[0].set_title("What dropping more inputs costs", loc="left")
        return figure

    def draw(self, axes: "Axes") -> None:
        """The errors lie on a log scale, and those below a millionth of the largest on its lower end."""
        values = [value for point in self for value in (point.lower, point.error) if point.dropped]
        values = [value for value in (*values, self.max_error or 0.0) if 1e-290 < value < 1e290] or [1.0]
        low, high = max(min(values), 1e-6 * max(values)) / 2, max(values) * 1.5
        counts = [point.dropped for point in self]
        lower, error = np.clip([(point.lower, point.error) for point in self], low, high).T
        axes.fill_between(counts, lower, error, color=POSSIBLE, alpha=0.5, linewidth=0)
        axes.plot(counts, error, "o-", color=REACHED, markersize=4, clip_on=False, label="certified error")
        axes.plot(counts, lower, ".:", color=REACHED, clip_on=False, label="reached by a witness")
        if self.max_error:
            axes.axhline(
                self.max_error, color=ACCENT, linestyle="--", label=f"budget {plain(self.max_error)}"
            )
        height = error[self.points.index(self.chosen)]
        axes.plot(self.chosen.dropped, height, "o", color=ACCENT, markersize=9, clip_on=False, label="chosen")
        axes.set(yscale="log", ylim=(low, high), xlabel="inputs dropped", ylabel="largest error")
        axes.set_xlim(counts[0] - 0.5, counts[-1] + 0.5)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        charts.finish(axes, legend=True)
