"""Which column of a table is which input of the model. Where that is in doubt, the user is asked."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DomainError
from ..messages import listing, quote
from .csv_table import CsvTable
from .names import as_list, checked_index, checked_names, find_name
from .tables import RawTable

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")  # the second is what pandas calls the first
_COUNTER = re.compile(r"index|idx|level_0|#|n[or]\.?|row|(\w+[ _])?id", re.IGNORECASE)
_OUTCOME = re.compile(r"target|label|class", re.IGNORECASE)
_ASK = "name the inputs in the model's order with --columns, or the other columns with --target"


class Match(NamedTuple):
    columns: list[int]  # the table's column for each input
    names: tuple[str, ...]
    by_default: bool  # whether the columns are just those that were left, not listed or found by name


def match(
    table: RawTable, columns: Any, target: Any, names: Sequence[str] | None, width: int | None
) -> Match:
    """Find a model's inputs in a table. `names` and `width` are the model's, where they are known."""
    left_out = set() if target is None else {_find(table, key) for key in as_list(target)}
    by_name = columns is None and bool(names and table.header)
    if columns is not None:
        chosen = _in_model_order(table, [_find(table, key) for key in as_list(columns)], names)
    elif names and by_name:
        chosen = [
            _find(table, name, f"the model's input; if it goes by another name, {_ASK}") for name in names
        ]
    else:
        chosen = [i for i in range(table.width) if i not in left_out]
    labels = [_label(table, i) for i in chosen]
    if both := [_label(table, i) for i in sorted(left_out.intersection(chosen))]:
        raise DomainError(f"column {listing(both)} cannot be both an input and a target")
    if len(set(chosen)) < len(chosen):
        raise DomainError(f"a column is chosen twice among {listing(labels)}; each input needs its own")
    if not chosen or len(chosen) != (width or len(chosen)):
        takes = f", but the model takes {width}" if width else ""
        raise DomainError(f"the table gives {len(chosen)} inputs ({listing(labels, 20)}){takes}; {_ASK}")
    by_default = columns is None and not by_name
    if by_default and table.header and isinstance(table, CsvTable):
        _refuse_outcome(table.header, chosen, left_out)
    return Match(chosen, checked_names(names or _input_names(table, chosen), len(chosen)), by_default)


def _label(table: RawTable, column: int) -> str | int:
    return (table.header and table.header[column]) or column


def _input_names(table: RawTable, chosen: list[int]) -> list[str] | None:
    return table.header and [table.header[column] or f"x{i}" for i, column in enumerate(chosen)]


def _find(table: RawTable, key: Any, role: str = "") -> int:
    """The column with a name, or failing that the same name in another case; or at a position."""
    if not isinstance(key, str):
        column = checked_index(key, table.width)
        if table.header and str(key) in table.header and table.header[column] != str(key):
            raise DomainError(f"{key} is one column's position and another's name; give the name as text")
        return column
    if table.header is None:
        raise DomainError(f"the table has no header, so no column is named {quote(key)}; give its position")
    found = find_name(key, table.header)
    if len(found) > 1:
        raise DomainError(f"the table has {len(found)} columns named {quote(key)}; give a position instead")
    if not found:
        known = f"the table ({listing(table.header, 20)}) has no column {quote(key)}"
        raise DomainError(f"{known}, {role}" if role else known)
    return found[0]


def _in_model_order(table: RawTable, chosen: list[int], names: Sequence[str] | None) -> list[int]:
    """A listed column that has the name of one of the model's inputs can only be that input."""
    if not names or not table.header:
        return chosen
    listed = [table.header[column] for column in chosen]
    if sorted(listed) == sorted(names):
        return [chosen[listed.index(name)] for name in names]
    for name, expected in zip(listed, names, strict=False):
        if name != expected and name in names:
            raise DomainError(
                f"column {quote(name)} is listed where the model takes {quote(expected)}; "
                f"list the columns in the model's order: {listing(names, 20)}"
            )
    return chosen


def _refuse_outcome(header: list[str], chosen: list[int], left_out: set[int]) -> None:
    """A file that lacks one input and has the outcome instead is exactly as wide as the model."""
    if any(not _UNNAMED.fullmatch(header[i]) and not _COUNTER.fullmatch(header[i]) for i in left_out):
        chosen = [column for column in chosen if header[column].lower() == "target"]  # another is the outcome
    for column in (column for column in chosen if _OUTCOME.fullmatch(header[column])):
        raise DomainError(
            f"column {quote(header[column])} looks like the outcome, not an input; leave it out with "
            f"--target {header[column]}, or list the inputs with --columns (target=, columns= in Python)"
        )


def refuse_index(table: RawTable, found: Match, values: np.ndarray) -> None:
    """Refuse a row index that nobody has called an input."""
    if not (header := table.header) or not found.by_default:
        return
    for column, cells in zip(found.columns, values.T, strict=True):
        counts = _COUNTER.fullmatch(header[column]) and len(np.unique(cells[cells == cells.round()])) == len(
            cells
        )
        if counts or _UNNAMED.fullmatch(header[column]):
            raise DomainError(
                f"column {column} ({quote(header[column])}) looks like a row index, not an input; leave it "
                f"out with --target {column}, or list the inputs with --columns (target=, columns= in Python)"
            )
