"""The kinds of step on a tape, and the arithmetic of their sums."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Array = NDArray[Any]
Box = tuple[Array, Array]  # lower and upper bounds

ZERO, ONE, FIRST_INPUT = 0, 1, 2
BLOCK = 2**17  # weights that are worked on at once
CONSTANT = -1  # in place of an id: this element of a tensor does not depend on the input
RISKY = ("sqrt", "log", "rsqrt", "reciprocal", "exp")  # curves that are undefined or overflow somewhere


class Unsupported(Exception):
    """An operation has no place on the tape. That is an error only if the output depends on it."""


@dataclass(frozen=True, eq=False)
class Step:
    """Computes the nodes in `nodes` from the earlier nodes in `index`."""

    nodes: slice
    index: Ids


@dataclass(frozen=True, eq=False)
class Sums(Step):
    """Row i is Σ_j weight[i, j]·node[index[i, j]]. An index of one row serves all rows."""

    weight: Array
    dtype: torch.dtype | None  # what the model computes it in; None if it is ours, to spell out an exact step
    roundings: int  # of each term, besides its product and the sum; 0 also says that `weight` is exact
    within: tuple[Array, Array] | None  # a range that the rows are known to keep

    @property
    def is_scaler(self) -> bool:
        """Whether each row is one node of its own, times a constant, plus a constant."""
        return len(self.index) == len(self.weight) and bool(((self.index > ONE).sum(1) == 1).all())


@dataclass(frozen=True, eq=False)
class Whole(Sums):
    """A copy that matches the model only for whole numbers in `allowed`: an integer cast or a table index."""

    allowed: tuple[float, float]
    layer: str


@dataclass(frozen=True, eq=False)
class TableRows(Sums):
    """Rows of a table, weighted by tents. Folding skips the tents, whose forms make a square matrix."""

    direct: tuple[Array, Ids]  # the weight and index of the same sums on the tents' kinks


@dataclass(frozen=True, eq=False)
class Kinks(Step):
    """z where it is positive and slope·z where it is negative."""

    slope: Array
    dtype: torch.dtype | None


@dataclass(frozen=True, eq=False)
class Curves(Step):
    """A smooth activation, by its name in `activations`."""

    kind: str
    dtype: torch.dtype | None
    layer: str
    alpha: float = 0.0  # of an ELU
    spelt: bool = False  # the model takes several operations for it, each of which rounds
    gap: float = 0.0  # how far the model's exact function may lie from the curve,
    gap_from: float = -math.inf  # where its argument is above this


@dataclass(frozen=True, eq=False)
class Products(Step):
    """Row i is node[index[i, 0]]·node[index[i, 1]]."""

    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Norm(Step):
    """v / √variance, where the node `variance` is weight·Σv² + eps. `index` is v, then `mean` and `variance`.

    `mean` is what the model took off its values to get v. It counts only for the rounding.
    """

    weight: float
    eps: float
    dtype: torch.dtype
    one_pass: bool  # the model takes the variance as max(E[x²] − E[x]², 0)

    @property
    def operands(self) -> Ids:
        return self.index[:-2]

    @property
    def mean(self) -> int:
        return self.index[-2]

    @property
    def variance(self) -> int:
        return self.index[-1]

    @property
    def reach(self) -> float:
        """The result's length is below this, because weight·Σv² < variance."""
        return self.weight**-0.5 * (1 + 2.0**-48)


@dataclass(frozen=True, eq=False)
class Softmax(Step):
    kind: str  # or "log_softmax"
    dtype: torch.dtype
    layer: str
    spelling: Ids | None  # nodes of equal value that curves compute; None if it is the model's head


@dataclass(frozen=True, eq=False)
class Opaque(Step):
    complaint: str


@dataclass(frozen=True, eq=False)
class Fragment(Opaque):
    """An element-wise operation that is supported only as a part of something that `patterns` knows."""

    operator: str
    dtype: torch.dtype  # of its operand
    constant: float  # its second operand, if it has one


def weighted(weight: Array, index: Ids, values: Array) -> Array:
    """The sums of a Sums step, for `values` of shape (nodes,) or (nodes, columns)."""
    if len(index) == 1:
        return weight @ values[index[0]]
    if index.shape[1] == 1:  # like any sum it starts from 0, and so never gives −0
        return 0.0 + (weight if values.ndim > 1 else weight[:, 0]) * values[index[:, 0]]
    if values.ndim == 1:
        return np.einsum("ij,ij->i", weight, values[index])
    if not values.size:
        return np.zeros((len(weight), 0))
    rows, table, factors = (
        torch.from_numpy(np.require(part, None, ["C", "W"])) for part in (index, values, weight)
    )
    return torch.nn.functional.embedding_bag(rows, table, mode="sum", per_sample_weights=factors).numpy()


def blocks(weight: Array, index: Ids, nodes: int) -> Iterator[tuple[Array, Ids]]:
    """A step's sums a few rows at a time, so that arrays of the weight's shape stay in the cache."""
    # Work on a block may also pass over all nodes, which must not become the larger part.
    count = max(BLOCK, 4 * nodes) // max(weight.shape[1], 1) + 1
    for start in range(0, len(weight), count):
        rows = slice(start, start + count)
        yield weight[rows], index if len(index) == 1 else index[rows]


def absolute(weight: Array, index: Ids, values: Array) -> Array:
    """`weighted` with every weight made positive."""
    if weight.size <= BLOCK:
        return weighted(abs(weight), index, values)
    return np.concatenate([weighted(abs(part), ids, values) for part, ids in blocks(weight, index, 0)])
