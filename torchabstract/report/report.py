"""The results of `impact` and `insignificant`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..arguments import amount, count
from ..errors import Error, FileError
from ..files import write_atomically
from ..reading import FilePath, read_json
from ..text import json_text
from . import json_format, pictures, report_page, tables
from .findings import ReportContent
from .page import written

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MAX_FILE_BYTES = 2**30


class _Views:
    """The forms that a Report and a Significance share."""

    def _content(self) -> tuple[ReportContent, dict[str, str]]:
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
        return written(tables.as_csv(*self._content()), path)

    def to_html(self, path: FilePath | None = None, *, title: str | None = None) -> str:
        """A self-contained page for an auditor, also written to path if given."""
        return written(report_page.as_page(*self._content(), title), path)

    def _repr_html_(self) -> str:
        return report_page.as_fragment(*self._content())

    def plot(self, input: Any = None, *, threshold: float | None = None, top: int = 30) -> "Figure":
        """The `top` largest intervals, beside the output along the witness of `input`.

        `input` defaults to the one with the largest witness. A loaded report has no model, so no curve.
        """
        report, _ = self._content()
        if threshold is not None:
            report = replace(report, threshold=amount("threshold", threshold))
        entry = max(report, key=lambda entry: entry.lower, default=None) if input is None else report[input]
        return pictures.as_figure(report, entry, count("top", top))

    def to_dataframe(self) -> "DataFrame":
        """One row for each entry, indexed by name. Needs pandas."""
        return tables.as_dataframe(*self._content())


@dataclass(frozen=True, eq=False, repr=False)
class Report(_Views, ReportContent):
    """An interval on the impact of each chosen input, and what the intervals were proved for.

    `report["age"]` and `report[3]` find an entry by an input's name or its position in the model. A column
    of a one-hot group finds the group, and a tuple finds the group that was asked for with that tuple.
    """

    @classmethod
    def load(cls, path: FilePath) -> "Report":
        """Read what `save` wrote."""
        data = read_json(path, MAX_FILE_BYTES)
        try:
            return cls(**json_format.decode(data))
        except Error as error:
            raise FileError(f"{path} is not a usable report: {error}") from error

    def _content(self) -> tuple[ReportContent, dict[str, str]]:
        return self, {}


@dataclass(frozen=True, eq=False, repr=False)
class Significance(_Views):
    """The names of the inputs whose impact is proved at most `threshold`, shown to exceed it, or neither."""

    report: Report
    threshold: float
    proved: list[str]
    refuted: list[str]
    unknown: list[str]

    def _content(self) -> tuple[ReportContent, dict[str, str]]:
        lists = {"proved": self.proved, "refuted": self.refuted, "unknown": self.unknown}
        report = replace(self.report, threshold=self.threshold)
        return report, {name: verdict for verdict, names in lists.items() for name in names}
