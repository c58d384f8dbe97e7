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


def position_among(chosen: list[tuple[str, tuple[int, ...]]], key: Any, domain: Domain, owner: str) -> int:
    """Which of some labelled groups of columns a name, a position in the model or a tuple stands for."""
    names, groups = [name for name, _ in chosen], [columns for _, columns in chosen]
    if isinstance(key, str) and key in names:
        return names.index(key)
    found = domain.select([key])
    if len(found) != 1 or found[0][1] not in groups:
        raise ArgumentError(f"the {owner} has no entry for {quote(key)}; it covers {listing(names)}")
    return groups.index(found[0][1])


@dataclass(frozen=True, eq=False, repr=False)
class ReportContent:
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
        chosen = [(entry.name, entry.columns) for entry in self]
        return self.entries[position_among(chosen, key, self.domain, "report")]

    def __contains__(self, key: Any) -> bool:
        try:
            return key in self.entries or self[key] is not None
        except ArgumentError:
            return False

    def ranked(self) -> list[Entry]:
        """The entries from the largest proved bound to the smallest."""
        return sorted(self, key=lambda entry: (-entry.upper, -entry.lower))
