"""Tables of data, whatever holds them, and the ranges of their columns."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..errors import DomainError
from ..messages import quote
from .csv_table import CsvTable
from .fields import as_numbers

if TYPE_CHECKING:
    from .domain import Domain


class Table(Protocol):
    header: list[str] | None
    width: int

    def values(self, columns: Sequence[int]) -> np.ndarray:
        """Some columns in float64, of shape (rows, len(columns))."""


class _Frame:
    """A DataFrame. Only the chosen columns have to be numeric."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._labels = frame, list(frame.columns)
        self.width = len(self._labels)
        self.header = None if self._labels == list(range(self.width)) else list(map(str, self._labels))

    def values(self, columns: Sequence[int]) -> np.ndarray:
        return np.stack([self._column(self._labels[column]) for column in columns], axis=1)

    def _column(self, label: Any) -> np.ndarray:
        column = np.asarray(self._frame[label])
        if column.ndim > 1:
            raise DomainError(f"more than one column is named {quote(label)}; names must differ")
        try:
            return as_numbers(column, "").numpy()
        except DomainError as error:
            raise DomainError(
                f"column {quote(label)} holds values that are not numbers; encode it as the model gets it, "
                "or leave it out with target="
            ) from error


class _Array:
    header: list[str] | None = None

    def __init__(self, array: Any) -> None:
        try:
            values = as_numbers(array, "the table")
        except DomainError as error:
            raise DomainError(
                f"the table ({type(array).__name__}) does not hold rows of real numbers; give a tensor, an "
                "array, a DataFrame or the path of a CSV file"
            ) from error
        if values.ndim < 2:
            raise DomainError(f"the table has shape {tuple(values.shape)}; give one row for each sample")
        self._values = values.flatten(1).numpy()
        self.width = self._values.shape[1]

    def values(self, columns: Sequence[int]) -> np.ndarray:
        return self._values[:, list(columns)]


def open_table(source: Any, header: int | None, decimal: str | None, encoding: str | None) -> Table:
    if isinstance(source, str | os.PathLike):
        return CsvTable(source, header, decimal, encoding)
    return _Frame(source) if hasattr(source, "columns") else _Array(source)


def ranges(values: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The arguments of Domain for the smallest box around some rows."""
    if not len(values):
        raise DomainError("the table has no rows of data")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise DomainError(
            f"column {quote(names[column])} is {values[row, column]} in row {row + 1} of the data; "
            "fill in the value that the model gets, or remove the row"
        )
    binary = ((values == 0) | (values == 1)).all(0)
    return {"lower": values.min(0), "upper": values.max(0), "names": names, "integer": binary}


def check_covers(domain: "Domain", values: np.ndarray) -> None:
    """Refuse a declaration that the data contradicts, since the proof would not cover those rows."""
    for column in domain.integer.nonzero().flatten().tolist():
        for row in np.flatnonzero(values[:, column] % 1):
            raise DomainError(
                f"{quote(domain.names[column])} is declared an integer, "
                f"but is {values[row, column]} in row {row + 1} of the data"
            )
    for name, group in domain.one_hot.items():
        ones = values[:, list(group.columns)].sum(1)
        for row in np.flatnonzero((ones > 1) | ((ones == 0) & (not group.at_most_one))):
            fix = "check its columns" if ones[row] else 'declare it "at most one" if a category has no column'
            raise DomainError(
                f"one-hot group {quote(name)} has {ones[row]:g} ones in row {row + 1} of the data; {fix}"
            )
