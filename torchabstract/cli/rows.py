"""A table of rows beside the domain. The options that describe a table are for it, and for --data too."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from . import selection
from .sources import DomainOptions

if TYPE_CHECKING:
    from ..domain import Domain


def for_the_domain(given: DomainOptions) -> DomainOptions:
    if given.files or given.bounds:
        return replace(given, columns=(), target=(), header=None, decimal=None, encoding=None)
    return given


def for_the_rows(path: str, domain: "Domain", given: DomainOptions) -> dict[str, Any]:
    """The options of `Domain.encode`."""
    from ..domain import tables
    from ..domain.names import find_name

    form: dict[str, Any] = {"header": given.header, "decimal": given.decimal, "encoding": given.encoding}
    if given.columns or given.target:
        header = tables.open_table(path, **form, streamed=True).header or []
        # Two tables need not have their columns in the same places, so names come first.
        if not (given.data and all(find_name(name, header) for name in domain.names)):
            form |= {
                name: selection.keys(getattr(given, name), header) or None for name in ("columns", "target")
            }
    return form
