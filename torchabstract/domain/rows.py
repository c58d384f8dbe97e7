"""The rows of a table as the numbers that a model takes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ArgumentError, DomainError
from ..messages import quote
from .box import NO_LABEL, Box
from .categories import Coder, Label, checked_labels
from .cells import is_number
from .csv_table import CsvTable
from .matching import Match, match, refuse_index
from .names import as_list, find_name, has_default_names, position
from .tables import RawTable

_QUANTITY = re.compile(
    r"[-+−]?[\d.,\s]+%|\d+[-/.]\d+[-/.]\d+([ T].*)?|\d+:\d\d.*"
)  # a share, a date or a time


@dataclass(frozen=True, eq=False)
class Rows:
    values: np.ndarray  # (rows, inputs), finite
    names: tuple[str, ...]
    categories: dict[str, tuple[Label, ...]]
    uncoded: frozenset[str]


def read_rows(table: RawTable, found: Match, categories: Any = None) -> Rows:
    """All rows, and the labels of the columns that hold some, for a domain that is yet to be made."""
    declared, coders, uncoded = _declared(categories, found.names), {}, set()
    for name, column in zip(found.names, found.columns, strict=True):
        labels = declared.get(name) or table.labels(column)
        if labels is not None or name in declared:
            coders[column] = Coder(labels or None)
            # A categorical column of numbers may reach the model as those numbers, or as their positions.
            numbered = labels and not isinstance(labels[0], str) and labels != tuple(range(len(labels)))
            if not labels or (numbered and not declared.get(name)):
                uncoded.add(name)
    values = np.concatenate([np.empty((0, len(found.columns))), *table.chunks(found.columns, coders)])
    if not len(values):
        raise DomainError("the table has no rows of data")
    _require_finite(found.names, values, 0)
    refuse_index(table, found, values)
    known = {}
    for i, (name, column) in enumerate(zip(found.names, found.columns, strict=True)):
        if coder := coders.get(column):
            known[name] = _sort(name, coder, values[:, i]) if coder.learns else tuple(coder.labels)
            if isinstance(table, CsvTable) and name not in declared:
                _refuse_quantities(name, known[name])
    return Rows(values, found.names, known, frozenset(uncoded))


def _declared(categories: Any, names: tuple[str, ...]) -> dict[str, tuple[Label, ...]]:
    """The labels that `categories` gives each input; none where it only says that the input has some."""
    given = categories if isinstance(categories, Mapping) else dict.fromkeys(as_list(categories or []))
    positions = {name: i for i, name in enumerate(names)}
    try:
        named = {names[position(key, positions)]: labels for key, labels in given.items()}
    except ArgumentError as error:
        raise DomainError(f"categories: {error}") from error
    return {name: () if labels is None else checked_labels(name, labels) for name, labels in named.items()}


def _sort(name: str, coder: Coder, codes: np.ndarray) -> tuple[Label, ...]:
    """The labels that a coder met, sorted so that the order of the rows has no say. Renumbers `codes`."""
    if not coder.labels:
        raise DomainError(f"an array holds no labels; list those of {quote(name)} in categories")
    order = sorted(
        range(len(coder.labels)), key=lambda i: (isinstance(coder.labels[i], str), coder.labels[i])
    )
    codes[:] = np.argsort(order)[codes.astype(int)]
    return tuple(coder.labels[i] for i in order)


def _refuse_quantities(name: str, labels: tuple[Label, ...]) -> None:
    for label in (label for label in map(str, labels) if is_number(label) or _QUANTITY.fullmatch(label)):
        raise DomainError(
            f"column {quote(name)} is neither plain numbers nor text, as it holds {quote(label)}; write "
            "the values that the model gets, or name it with --category (categories= in Python)"
        )


def encoded(box: Box, table: RawTable, columns: Any, target: Any) -> Iterator[np.ndarray]:
    """Chunks of rows in the columns of a domain. Values may lie outside its ranges."""
    header = table.header or []
    # A one-hot group may come as one column of labels.
    packed = {
        name: group.columns
        for name, group in box.one_hot.items()
        if columns is None and find_name(name, header) and not find_name(box.names[group.columns[0]], header)
    }
    spread = {i for members in packed.values() for i in members}
    plain = [i for i in range(len(box)) if i not in spread]
    names = [*(box.names[i] for i in plain), *packed]
    by_position = has_default_names(names) and not set(names) <= set(header)
    found = match(table, columns, target, None if by_position else names, len(names))
    labels = dict(box.categories)
    for name in packed:
        labels[name] = (*box.labels(name), *[NO_LABEL] * box.one_hot[name].at_most_one)
    coders = {
        column: Coder(labels[name])
        for name, column in zip(names, found.columns, strict=True)
        if name in labels
    }
    start = 0
    for chunk in table.chunks(found.columns, coders):
        if not start:
            refuse_index(table, found, chunk)
        values = np.empty((len(chunk), len(box)))
        values[:, plain] = chunk[:, : len(plain)]
        for members, codes in zip(packed.values(), chunk[:, len(plain) :].T, strict=True):
            values[:, list(members)] = codes[:, None] == np.arange(len(members))
        _require_finite(box.names, values, start)
        require_valid(box, values, start)
        start += len(values)
        yield values


def _require_finite(names: tuple[str, ...], values: np.ndarray, start: int) -> None:
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise DomainError(
            f"column {quote(names[column])} is {values[row, column]} in row {start + row + 1} of the data; "
            "fill in the value that the model gets, or remove the row"
        )


def require_valid(box: Box, values: np.ndarray, start: int = 0) -> None:
    """Refuse rows that contradict the inputs' types. `start` rows came before these."""

    def refuse(column: int, wrong: np.ndarray, claim: str) -> None:
        for row in np.flatnonzero(wrong):
            found = f"is {values[row, column]} in row {start + row + 1} of the data"
            raise DomainError(f"{quote(box.names[column])} {claim}, but {found}")

    for column in box.integer.nonzero().flatten().tolist():
        cells = values[:, column]
        refuse(column, cells % 1, "is declared an integer")
        if count := len(box.categories.get(box.names[column], ())):
            refuse(column, (cells < 0) | (cells >= count), f"holds the position of one of {count} labels")
    for name, group in box.one_hot.items():
        for column in group.columns:
            refuse(column, (values[:, column] < 0) | (values[:, column] > 1), "is a one-hot column")
        ones = values[:, list(group.columns)].sum(1)
        for row in np.flatnonzero((ones > 1) | ((ones == 0) & (not group.at_most_one))):
            fix = "check its columns" if ones[row] else 'declare it "at most one" if a category has no column'
            raise DomainError(
                f"one-hot group {quote(name)} has {ones[row]:g} ones in row {start + row + 1} "
                f"of the data; {fix}"
            )
