"""A table in a CSV file, as spreadsheets and people save one."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import islice, tee

import numpy as np

from ..errors import ArgumentError, DomainError
from ..messages import quote
from ..reading import MAX_BYTES, FilePath, read_lines
from .categories import BadCell, Coder
from .cells import MARKS, is_number, number, numbers
from .layout import HEADER_HINT, Row, find_layout, rows

_CHUNK = 200_000  # cells converted at a time
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)
_DECIMAL_HINT = 'say which is the decimal mark with --decimal (decimal="." or "," in Python)'


class CsvTable:
    def __init__(
        self, path: FilePath, header: int | None, decimal: str | None, encoding: str | None, streamed: bool
    ) -> None:
        if decimal not in (None, *MARKS):
            raise ArgumentError(f'decimal is {quote(decimal)}; give "." or ","')
        if header is not None and (type(header) is not int or not 0 <= header < 10**6):
            raise ArgumentError(f"header is {quote(header)}; give the header's line number, or 0 for none")
        self._path, self._marks = path, (decimal,) if decimal else MARKS
        limit, fix = math.inf if streamed else MAX_BYTES, "save it as CSV UTF-8, or give --encoding"
        (self._lines,) = tee(read_lines(path, limit, encoding=encoding, fix=fix), 1)  # a copy reads ahead
        try:
            self._layout = layout = find_layout(lambda: copy(self._lines), header, decimal)
        except DomainError as error:
            raise DomainError(f"{path}: {error}") from error
        self.width = len(layout.used)
        self.header = None if layout.header is None else [layout.header[i] for i in layout.used]
        if self.header:
            self.header[0] = self.header[0].removeprefix("# ")  # as numpy.savetxt writes a header

    def labels(self, column: int) -> tuple[()] | None:
        return () if self._layout.used[column] in self._layout.text else None

    def chunks(self, columns: Sequence[int], coders: Mapping[int, Coder]) -> Iterator[np.ndarray]:
        """The file is read once. The decimal mark is the one under which all the number cells are numbers."""
        try:
            yield from self._chunks(columns, coders)
        except DomainError as error:
            raise DomainError(f"{self._path}: {error}") from error

    def _chunks(self, columns: Sequence[int], coders: Mapping[int, Coder]) -> Iterator[np.ndarray]:
        numeric = [column for column in columns if column not in coders]
        picked, is_numeric = [self._layout.used[column] for column in numeric], np.isin(columns, numeric)
        # Chunks are held back while it is open which of two marks they have.
        held: dict[str, list[np.ndarray]] = {mark: [] for mark in self._marks}
        doubt = None
        body = self._body()
        while chunk := list(islice(body, _CHUNK // self.width + 1)):
            cells = [row[i] for _, row in chunk for i in picked]
            parts = {mark: part for mark in held if (part := numbers(cells, mark)) is not None}
            if not parts:
                raise self._bad_cell(chunk, numeric, next(iter(held)))
            differing = np.flatnonzero(parts["."] != parts[","]) if len(parts) == 2 else np.empty(0)
            doubt = doubt or self._doubt(chunk, numeric, differing)
            coded = np.empty((len(chunk), len(columns)))
            for i in np.flatnonzero(~is_numeric).tolist():
                coded[:, i] = self._codes(chunk, columns[i], coders[columns[i]])
            held = {mark: [*held[mark], coded.copy()] for mark in parts}
            for mark, part in parts.items():
                held[mark][-1][:, is_numeric] = part.reshape(len(chunk), len(numeric))
            if len(held) == 1 or (len(held["."]) == 1 and not len(differing)):
                yield from next(iter(held.values()))
                held = {mark: [] for mark in held}
        if len(held) == 2 and doubt:
            raise doubt
        yield from next(iter(held.values()))

    def _codes(self, chunk: list[Row], column: int, coder: Coder) -> np.ndarray:
        try:
            return coder([row[self._layout.used[column]].strip() for _, row in chunk])
        except BadCell as bad:
            raise DomainError(f"{self._cell(chunk, [column], bad.index)[1]} {bad.reason}") from None

    def _body(self) -> Iterator[Row]:
        """The rows of data, without a repeated header or remarks below the last of them."""
        layout = self._layout
        used, remark, last = set(layout.used), None, (0, [""])
        needed = max(i for i in layout.used if layout.header is None or layout.header[i]) + 1
        for line, cells in rows(self._lines, layout.separator):
            if line <= layout.start or cells == layout.header:
                continue
            if self.width > 1 and not any(map(str.strip, cells[1:])) and not is_number(cells[0]):
                remark = remark or DomainError(f"line {line} holds only {quote(cells[0])}; remove or fill it")
                continue
            if remark:
                raise remark
            stray = len(cells) > self.width and any(c.strip() for i, c in enumerate(cells) if i not in used)
            if stray or len(cells) < needed:
                raise DomainError(
                    f"line {line} has {len(cells)} cells where the table has {self.width} columns; check for "
                    f"a missing value or an unquoted {quote(layout.separator)}"
                )
            last = line, cells + [""] * (layout.used[-1] + 1 - len(cells))
            yield last
        if _TOTAL.fullmatch(last[1][layout.used[0]].strip() if last[0] else ""):
            raise DomainError(f"line {last[0]} is a total, which would widen the ranges; remove it")

    def _cell(self, chunk: list[Row], columns: Sequence[int], index: int) -> tuple[str, str]:
        """A cell by its place in the chunk's chosen columns, and where a person finds it."""
        (line, row), column = chunk[index // len(columns)], columns[index % len(columns)]
        name = quote(self.header[column]) if self.header and self.header[column] else column
        return row[self._layout.used[column]].strip(), f"line {line}, column {name}"

    def _doubt(self, chunk: list[Row], columns: Sequence[int], differing: np.ndarray) -> DomainError | None:
        for index in differing:
            cell, place = self._cell(chunk, columns, index)
            # Where commas or spaces separate the cells, a point is a decimal point unless a comma is too.
            if "," in cell or self._layout.separator not in ", ":
                both = " or ".join(f"{number(cell, mark):.15g}" for mark in MARKS)
                return DomainError(f"{place}: {quote(cell)} could be {both}; {_DECIMAL_HINT}")
        return None

    def _bad_cell(self, chunk: list[Row], columns: Sequence[int], mark: str) -> DomainError:
        cells = [row[self._layout.used[column]] for _, row in chunk for column in columns]
        index = next((i for i, cell in enumerate(cells) if not is_number(cell)), None)
        if index is None:
            index = next(i for i, cell in enumerate(cells) if number(cell, mark) is None)
            cell, place = self._cell(chunk, columns, index)
            return DomainError(
                f"{place}: {quote(cell)} does not have {quote(mark)} as its decimal mark, as the rest does; "
                "use one mark throughout"
            )
        cell, place = self._cell(chunk, columns, index)
        if not cell:
            return DomainError(f"{place} is empty; fill in the value that the model gets, or remove the row")
        if chunk[index // len(columns)][0] == self._layout.start + 1 and not any(map(is_number, chunk[0][1])):
            return DomainError(f"{place}: {quote(cell)} is not a number; remove that line, or {HEADER_HINT}")
        return DomainError(
            f"{place}: {quote(cell)} is not a plain number; write the value that the model gets, "
            "leave the column out with --target, or name it with --category (target=, categories= in Python)"
        )
