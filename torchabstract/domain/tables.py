"""Tables of data, whatever holds them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..errors import DomainError
from ..messages import quote
from .categories import BadCell, Coder, Label, as_label, checked_labels
from .csv_table import CsvTable
from .numbers import as_numbers

_CHUNK = 2**20  # cells at a time


class RawTable(Protocol):
    header: list[str] | None
    width: int

    def labels(self, column: int) -> tuple[Label, ...] | None:
        """A categorical column's labels, () for a column of text, and None for one of numbers."""

    def chunks(self, columns: Sequence[int], coders: Mapping[int, Coder]) -> Iterator[np.ndarray]:
        """Some columns in float64, some rows at a time. Those with a coder hold labels."""


class _Frame:
    """A pandas or polars DataFrame."""

    def __init__(self, frame: Any) -> None:
        labels = list(frame.columns)
        self._frame, self._labels, self.width = frame, labels, len(labels)
        self.header = None if labels == list(range(self.width)) else list(map(str, labels))

    def _cells(self, column: int) -> np.ndarray:
        cells = np.asarray(self._frame[self._labels[column]])
        if cells.ndim > 1:
            raise DomainError(
                f"more than one column is named {quote(self._labels[column])}; names must differ"
            )
        return cells

    def labels(self, column: int) -> tuple[Label, ...] | None:
        cells, dtype = self._cells(column), self._frame[self._labels[column]].dtype
        if type(dtype).__name__ in (
            "CategoricalDtype",
            "Enum",
        ):  # polars' Categorical has no order of its own
            return checked_labels(str(self._labels[column]), list(dtype.categories))
        if cells.dtype.kind not in "OUT":
            return None
        present = [cell for cell in cells.tolist() if isinstance(cell, str) or as_label(cell) is not None]
        return () if present and all(isinstance(cell, str) for cell in present) else None

    def chunks(self, columns: Sequence[int], coders: Mapping[int, Coder]) -> Iterator[np.ndarray]:
        cells, rows = [self._cells(column) for column in columns], _CHUNK // len(columns) + 1
        for start in range(0, len(cells[0]), rows):
            parts = []
            for column, whole in zip(columns, cells, strict=True):
                part = whole[start : start + rows]
                try:
                    parts.append(coders[column](part.tolist()) if column in coders else _numbers(part))
                except BadCell as bad:
                    place = f"column {quote(self._labels[column])} in row {start + bad.index + 1} of the data"
                    raise DomainError(f"{place} {bad.reason}") from None
            yield np.stack(parts, axis=1)


def _numbers(cells: np.ndarray) -> np.ndarray:
    try:
        return as_numbers(cells, "").numpy()
    except DomainError:
        if len(cells) == 1:
            raise BadCell(
                0, f"is {quote(cells[0])}, not a number; give the value that the model gets"
            ) from None
    half = len(cells) // 2  # halving finds the first cell at fault
    first = _numbers(cells[:half])
    try:
        return np.concatenate([first, _numbers(cells[half:])])
    except BadCell as bad:
        raise BadCell(half + bad.index, bad.reason) from None


class _Array:
    """Numbers only, as the model takes them: a category's column holds positions already."""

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

    def labels(self, column: int) -> None:
        return None

    def chunks(self, columns: Sequence[int], coders: Mapping[int, Coder]) -> Iterator[np.ndarray]:
        rows = _CHUNK // len(columns) + 1
        for start in range(0, len(self._values), rows):
            yield self._values[start : start + rows, list(columns)]


def open_table(
    source: Any, header: int | None, decimal: str | None, encoding: str | None, *, streamed: bool = False
) -> RawTable:
    """A file that is `streamed` may be of any size."""
    if isinstance(source, str | os.PathLike):
        return CsvTable(source, header, decimal, encoding, streamed)
    if hasattr(source, "collect"):
        raise DomainError("the table is a lazy frame; call its collect() first")
    return _Frame(source) if hasattr(source, "columns") else _Array(source)
