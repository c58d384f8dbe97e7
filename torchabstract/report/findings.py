"""What a report holds. Its tables, charts, pages and files are all made from this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..domain import Domain
from ..errors import ArgumentError
from ..messages import listing, quote
from ..network import Network
from .entry import Entry
from .names import Names


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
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
    names: Names = Names()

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
