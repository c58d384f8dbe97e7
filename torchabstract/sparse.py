"""Rows of weights over thousands of outputs, of which each row picks a few."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .lanes import Pack

SMALL = 256
"""A matrix of at most this many entries is kept whole, which is quicker than looking for its zeros."""


@dataclass(frozen=True, eq=False)
class SparseRows(Pack):
    """Row i is rest[i] in every column, plus values[i] in columns[i].

    A row with few values is padded with zeros at its start. The other values have distinct columns.
    """

    columns: Tensor  # (rows, most)
    values: Tensor  # (rows, most)
    rest: Tensor  # (rows,)
    most: int
    width: int
    whole: int = 0  # 1 if `values` is the matrix itself

    @classmethod
    def picking(cls, columns: Tensor, values: Tensor, width: int) -> "SparseRows":
        return cls(columns, values, values.new_zeros(len(values)), values.shape[1], width)

    @classmethod
    def of(cls, matrix: Tensor) -> "SparseRows":
        count, width = matrix.shape
        if count * width <= SMALL:
            columns = torch.arange(width, device=matrix.device).expand(count, -1)
            return cls(columns, matrix, matrix.new_zeros(count), width, width, 1)
        row, column = matrix.nonzero().T
        counts = row.bincount(minlength=count)
        most = max(int(counts.max()), 1)
        place = torch.arange(len(row), device=row.device) - counts.cumsum(0)[row] + most
        columns, values = row.new_zeros(count, most), matrix.new_zeros(count, most)
        columns[row, place], values[row, place] = column, matrix[row, column]
        return cls.picking(columns, values, width)

    @classmethod
    def cat(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        if len(parts) == 1:
            return parts[0]
        most = max(part.most for part in parts)
        columns = torch.cat([pad(part.columns, (most - part.most, 0)) for part in parts])
        values = torch.cat([pad(part.values, (most - part.most, 0)) for part in parts])
        return cls(
            columns,
            values,
            torch.cat([part.rest for part in parts]),
            most,
            parts[0].width,
            int(all(part.whole for part in parts)),
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Tensor) -> "SparseRows":
        return replace(self, columns=self.columns[rows], values=self.values[rows], rest=self.rest[rows])

    def __neg__(self) -> "SparseRows":
        return replace(self, values=-self.values, rest=-self.rest)

    def dense(self) -> Tensor:
        return self.rest[:, None].repeat(1, self.width).scatter_add_(1, self.columns, self.values)

    def map(self, function: Callable[[Tensor], Tensor]) -> "SparseRows":
        """A function of each entry. Differences between entries must be exact, as they are if rest is 0."""
        rest = function(self.rest)
        return replace(self, values=function(self.values + self.rest[:, None]) - rest[:, None], rest=rest)

    def abs(self) -> "SparseRows":
        return replace(self, values=self.values.abs()) if self.whole else self.map(torch.abs)

    def ends(self) -> tuple[Tensor, Tensor]:
        """The least and the largest entry of each row."""
        low, high = pad(self.values, (int(self.most < self.width), 0)).aminmax(dim=1)
        return low + self.rest, high + self.rest

    def __matmul__(self, other: Tensor) -> Tensor:
        """With a finite vector (width,) or matrix (width, count)."""
        if self.whole:
            return self.values @ other
        if other.ndim == 1:
            return (self.values * other[self.columns]).sum(1) + self.rest * other.sum()
        picked = embedding_bag(self.columns, other.contiguous(), mode="sum", per_sample_weights=self.values)
        return picked.addr_(self.rest, other.sum(0))

    def dot(self, vectors: Tensor, chosen: Tensor) -> Tensor:
        """Row i times vectors[chosen[i]]."""
        picked = vectors[chosen[:, None], self.columns]
        return (self.values * picked).sum(1) + self.rest * vectors.sum(1)[chosen]
