"""The results of `impact` and `insignificant`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..arguments import amount, count
from ..domain import Domain
from ..errors import ArgumentError, Error, FileError
from ..files import write_atomically
from ..messages import listing, quote
from ..network import Network
from ..reading import FilePath, read_json
from ..text import json_text
from . import json_format, tables
from .entry import Entry
from .plot import as_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MAX_FILE_BYTES = 2**30


def _written(text: str, path: FilePath | None) -> str:
    if path is not None:
        write_atomically(path, text)
    return text


class _Views:
    """The forms that a Report and a Significance share."""

    def _content(self) -> tuple["Report", dict[str, str]]:
        """The report, and a verdict for each entry's name if there are verdicts."""
        raise NotImplementedError

    def __str__(self) -> str:
        return tables.as_text(*self._content())

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        return json_format.encode(*self._content())

    def save(self, path: FilePath) -> None:
        """Write JSON that `Report.load` reads."""
        write_atomically(path, json_text(self.to_dict()))

    def to_csv(self, path: FilePath | None = None) -> str:
        """The ranked table as CSV, also written to path if given. No name in it runs as a formula."""
        return _written(tables.as_csv(*self._content()), path)

    def to_html(self, path: FilePath | None = None) -> str:
        """A self-contained page for an auditor, also written to path if given."""
        from .page import as_page

        return _written(as_page(*self._content()), path)

    def _repr_html_(self) -> str:
        from .page import as_fragment

        return as_fragment(*self._content())

    def plot(self, input: Any = None, *, threshold: float | None = None, top: int = 30) -> "Figure":
        """The `top` largest intervals, beside the output along the witness of `input`. Needs matplotlib.

        `input` defaults to the one with the largest witness. A loaded report has no model, so no curve.
        """
        report, _ = self._content()
        if threshold is not None:
            report = replace(report, threshold=amount("threshold", threshold))
        entry = max(report, key=lambda entry: entry.lower, default=None) if input is None else report[input]
        return as_figure(report, entry, count("top", top))

    def to_dataframe(self) -> "DataFrame":
        """One row for each entry, indexed by name. Needs pandas."""
        return tables.as_dataframe(*self._content())


@dataclass(frozen=True, eq=False, repr=False)
class Report(_Views):
    """An interval on the impact of each chosen input, and what the intervals were proved for.

    `report["age"]` and `report[3]` find an entry by an input's name or its position in the model. A column
    of a one-hot group finds the group, and a tuple finds the group that was asked for with that tuple.
    """

    entries: tuple[Entry, ...]
    domain: Domain
    output: int | tuple[float, ...] | None
    method: str
    rounding: float  # bound on the floating-point error in the difference of two runs of the model
    rtol: float
    atol: float
    seconds: float
    model_hash: str
    logits: bool = False
    notes: tuple[str, ...] = ()
    threshold: float | None = None
    network: Network | None = None  # for the curves in pictures; it is not saved

    @classmethod
    def load(cls, path: FilePath) -> "Report":
        """Read what `save` wrote."""
        data = read_json(path, MAX_FILE_BYTES)
        try:
            return cls(**json_format.decode(data))
        except Error as error:
            raise FileError(f"{path} is not a usable report: {error}") from error

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __getitem__(self, key: Any) -> Entry:
        if isinstance(key, str) and (named := [entry for entry in self if entry.name == key]):
            return named[0]
        ((_, columns),) = self.domain.select([key])
        for entry in self:
            if entry.columns == columns:
                return entry
        names = listing(entry.name for entry in self)
        raise ArgumentError(f"the report has no entry for {quote(key)}; it covers {names}")

    def __contains__(self, key: Any) -> bool:
        try:
            return key in self.entries or self[key] is not None
        except ArgumentError:
            return False

    def ranked(self) -> list[Entry]:
        """The entries from the largest proved bound to the smallest."""
        return sorted(self, key=lambda entry: (-entry.upper, -entry.lower))

    def _content(self) -> tuple["Report", dict[str, str]]:
        return self, {}


@dataclass(frozen=True, eq=False, repr=False)
class Significance(_Views):
    """The names of the inputs whose impact is proved at most `threshold`, shown to exceed it, or neither."""

    report: Report
    threshold: float
    proved: list[str]
    refuted: list[str]
    unknown: list[str]

    def _content(self) -> tuple[Report, dict[str, str]]:
        lists = {"proved": self.proved, "refuted": self.refuted, "unknown": self.unknown}
        report = replace(self.report, threshold=self.threshold)
        return report, {name: verdict for verdict, names in lists.items() for name in names}
