"""The trade-off between the number of inputs dropped and the certified error."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..text import down, plain, table, up
from .axis import Axis
from .json_format import finite
from .optional import require
from .plot import ACCENT, POSSIBLE, REACHED, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class LogAxis(Axis):
    def clamped(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def __call__(self, value: float) -> float:
        return Axis(math.log(self.low), math.log(self.high), self.start, self.end)(
            math.log(self.clamped(value))
        )

    def ticks(self, *, whole: bool = False) -> list[tuple[float, str]]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        values = [k * 10.0**power for power in powers for k in ((1, 2, 5) if len(powers) < 4 else (1,))]
        return [(self(value), f"{value:g}") for value in values if self.low <= value <= self.high]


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
        return [vars(point) | {"error": finite(point.error), "names": list(point.names)} for point in self]

    def to_dataframe(self) -> "DataFrame":
        rows = [vars(point) | {"chosen": point == self.chosen} for point in self]
        return require("pandas", extra="pandas").DataFrame(rows).set_index("dropped")

    def log_axis(self, start: float = 0, end: float = 1) -> LogAxis:
        """An axis for the errors. Those below a millionth of the largest lie on its lower end."""
        values = [value for point in self for value in (point.lower, point.error) if point.dropped]
        values = [value for value in (*values, self.max_error or 0.0) if 1e-290 < value < 1e290] or [1.0]
        return LogAxis(max(min(values), 1e-6 * max(values)) / 2, max(values) * 1.5, start, end)

    def plot(self) -> "Figure":
        figure = new_figure(6.5, 4.2)
        axes, axis = figure.subplots(), self.log_axis()
        counts = [point.dropped for point in self]
        lower, error = ([axis.clamped(getattr(p, end)) for p in self] for end in ("lower", "error"))
        axes.fill_between(counts, lower, error, color=POSSIBLE, alpha=0.5, linewidth=0)
        axes.plot(counts, error, "o-", color=REACHED, markersize=4, clip_on=False, label="certified error")
        axes.plot(counts, lower, ".:", color=REACHED, clip_on=False, label="reached by a witness")
        if self.max_error:
            axes.axhline(
                self.max_error, color=ACCENT, linestyle="--", label=f"budget {plain(self.max_error)}"
            )
        height = error[self.points.index(self.chosen)]
        axes.plot(self.chosen.dropped, height, "o", color=ACCENT, markersize=9, clip_on=False, label="chosen")
        axes.set(yscale="log", ylim=(axis.low, axis.high), xlabel="inputs dropped", ylabel="largest error")
        axes.set_xlim(counts[0] - 0.5, counts[-1] + 0.5)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.set_title("What dropping more inputs costs", loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower left", ncols=4, frameon=False, fontsize=9)
        return figure
