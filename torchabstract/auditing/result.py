"""What `audit` returns."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

from ..arguments import count
from ..files import write_atomically
from ..optional import require
from ..reading import FilePath
from ..report.page import written
from ..text import csv_text, json_text
from . import page, pictures, tables
from .outcome import AuditContent
from .summary import Gate, Summary, checked_confidence, gate, ranked, summarize
from .wording import CONFIDENCE

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Audit(AuditContent):
    """For each row and studied input: lower ≤ impact ≤ upper in exact arithmetic, a witness and a verdict.

    `stable` proves that no pair in the row's region gets two decisions, as the model really runs. `flips` has
    a witness that does. Neither means undecided.
    """

    @cached_property
    def _summaries(self) -> list[Summary]:
        return summarize(self, CONFIDENCE)

    def summary(self, confidence: float = CONFIDENCE) -> dict[str, Summary]:
        """For each input, the shares of its verdicts with confidence intervals, and the spread of impacts."""
        usual = checked_confidence(confidence) == CONFIDENCE
        return {item.name: item for item in (self._summaries if usual else summarize(self, confidence))}

    def gate(self, max_share: float, *, confidence: float | None = None) -> Gate:
        """Whether at most `max_share` of the rows are not proved stable, for every input.

        With a `confidence`, the upper end of the population's share must meet the limit.
        """
        return gate(self, max_share, confidence)

    def __str__(self) -> str:
        return tables.as_text(self, self._summaries)

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        return tables.as_dict(self, self._summaries)

    def save(self, path: FilePath) -> None:
        """Write JSON: the summary, every bound and verdict, and the witnesses of the worst rows."""
        write_atomically(path, json_text(self.to_dict()))

    def to_dataframe(self) -> "DataFrame":
        """One line for each input and row. Needs pandas."""
        return require("pandas", extra="pandas").DataFrame(
            tables.cells(self), columns=tables.cell_header(self)
        )

    def to_csv(self, path: FilePath | None = None) -> str:
        """The same lines as CSV, also written to path if given. No name or label in it runs as a formula."""
        return written(csv_text(chain([tables.cell_header(self)], tables.cells(self))), path)

    def plot(self, *, top: int = 30) -> "Figure":
        """For the `top` inputs, the shares of the verdicts beside the spread of the impacts."""
        return pictures.as_figure(self, ranked(self._summaries)[: count("top", top)])

    def to_html(self, path: FilePath | None = None, *, title: str | None = None) -> str:
        """A self-contained page for an auditor, also written to path if given."""
        return written(page.as_page(self, self._summaries, title), path)

    def _repr_html_(self) -> str:
        return page.as_fragment(self, self._summaries)
