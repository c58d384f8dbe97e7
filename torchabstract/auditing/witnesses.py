"""A witness for each row and input. Only the values that can differ from the row's are kept."""

import io
import tempfile
import weakref
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..errors import FileError

MOST_IN_MEMORY = 256 * 2**20
"""Bytes. More witnesses than that go to a temporary file."""


class RowWitnesses:
    """Each is the row twice, until it is replaced."""

    def __init__(self, rows: Tensor, groups: Sequence[Sequence[int]], moving: Sequence[int]) -> None:
        """`rows` are in the model's dtype. The columns in `moving` are shared by both points of a pair."""
        self.rows = rows
        self._groups = [list(group) for group in groups]
        self._varied = [sorted({*group, *moving}) for group in groups]
        self._dtype = np.dtype(np.float64 if rows.element_size() > 4 else np.float32)
        self._widths = [len(a) + len(b) for a, b in zip(self._varied, self._groups, strict=True)]
        self._starts = [0, *accumulate(len(rows) * width for width in self._widths)]
        self._kept = torch.zeros(len(rows), len(groups), dtype=torch.bool, device="cpu")
        self._file: io.BytesIO | io.BufferedRandom = io.BytesIO()
        if self._starts[-1] * self._dtype.itemsize > MOST_IN_MEMORY:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as this object)
            weakref.finalize(self, self._file.close)

    def get(self, index: Tensor, group: int) -> Tensor:
        """(len(index), 2, n) in the model's dtype, for a non-empty index of rows."""
        first, varied = int(index.min()), self._varied[group]
        stored = self._read(first, int(index.max()), group)[index - first].to(self.rows.dtype)
        rows = self.rows[index, None]
        pairs = rows.repeat(1, 2, 1)
        pairs[:, :, varied] = stored[:, None, : len(varied)]
        pairs[:, 1, self._groups[group]] = stored[:, len(varied) :]
        return pairs.where(self._kept[index, group, None, None], rows)

    def put(self, index: Tensor, group: int, pairs: Tensor) -> None:
        first = int(index.min())
        span = self._read(first, int(index.max()), group)
        parts = pairs[:, 0, self._varied[group]], pairs[:, 1, self._groups[group]]
        span[index - first] = torch.cat(parts, 1).to(span)
        try:
            self._seek(first, group)
            self._file.write(span.numpy().data)
            self._file.flush()
        except OSError as error:
            raise FileError(
                f"cannot keep the witnesses in {tempfile.gettempdir()} ({error.strerror}); set TMPDIR to a "
                "folder with more room, or audit fewer inputs"
            ) from error
        self._kept[index, group] = True

    def _seek(self, row: int, group: int) -> None:
        self._file.seek((self._starts[group] + row * self._widths[group]) * self._dtype.itemsize)

    def _read(self, first: int, last: int, group: int) -> Tensor:
        span = np.zeros((last + 1 - first, self._widths[group]), self._dtype)
        self._seek(first, group)
        self._file.readinto(span.data)
        return torch.from_numpy(span)
