"""What a model computes from one input row, number by number, with nothing folded.

Every number is a *node*. A tensor is an array of node ids, so reshaping and slicing leave no trace here.
"""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import ModelError
from . import limits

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
class Lookup(Sums):
    """Rows of a table, weighted by tents. Folding skips the tents, whose forms make a square matrix."""

    direct: tuple[
        Array, Ids
    ]  # the weight and index of the same sums, on the kinks that the tents are made of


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
    return np.concatenate([weighted(abs(part), ids, values) for part, ids in blocks(weight, index, 0)])


class Tape:
    """Steps in order. Each method that adds one returns the ids of its nodes."""

    def __init__(self, n_inputs: int) -> None:
        self.inputs = slice(FIRST_INPUT, FIRST_INPUT + n_inputs)
        self.size = self.inputs.stop
        self.steps: list[Step] = []
        self.outputs: Ids = np.zeros(0, np.int64)
        self.assumed: list[Ids] = []  # nodes of Whole steps that must hold though no output reads them
        self.from_integers: set[int] = set()  # nodes that are integers converted to another type
        self._weights = 0

    def _add(self, kind: type[Step], shape: tuple[int, ...], index: Ids, *fields: Any, **named: Any) -> Ids:
        start, self.size = self.size, self.size + math.prod(shape)
        limits.require_at_most(self.size, limits.VALUES, "intermediate values")
        limits.require_at_most(len(self.steps), limits.OPERATIONS, "operations")
        if self.size > start:
            self.steps.append(kind(slice(start, self.size), index, *fields, **named))
        return np.arange(start, self.size).reshape(shape)

    def make_room(self, weights: int) -> None:
        limits.require_at_most(self._weights + weights, limits.WEIGHTS, "weights")

    def affine(
        self,
        index: Ids,
        weight: Array,
        dtype: torch.dtype | None = None,
        roundings: int = 0,
        within: tuple[Array, Array] | None = None,
    ) -> Ids:
        """Sums over the last axis of index and weight, which broadcast against each other."""
        *rows, terms = shape = np.broadcast_shapes(index.shape, weight.shape)
        self.make_room(math.prod(shape))
        self._weights += math.prod(shape)
        if not np.isfinite(weight).all():
            raise Unsupported(
                "has a weight or constant that is not finite (NaN or inf); retrain or repair it"
            )
        index = index[None] if index.shape == (terms,) else np.broadcast_to(index, shape).reshape(-1, terms)
        weight = np.broadcast_to(weight, shape).reshape(-1, terms)
        return self._add(Sums, tuple(rows), index, weight, dtype, roundings, within)

    def sum(self, *terms: tuple[Array | float, Ids | int], **options: Any) -> Ids:
        """Σ weight·node over (weight, node) pairs, element by element."""
        weight, index = (np.stack(np.broadcast_arrays(*part), -1) for part in zip(*terms, strict=True))
        return self.affine(index, weight.astype(np.float64), **options)

    def constant(self, values: Array) -> Ids:
        return self.sum((values, ONE))

    def whole(self, ids: Ids, allowed: tuple[float, float], layer: str) -> Ids:
        ones = np.ones((ids.size, 1))
        return self._add(Whole, ids.shape, ids.reshape(-1, 1), ones, None, 0, None, allowed, layer)

    def lookup(self, tents: Ids, table: Array, direct: tuple[Array, Ids]) -> Ids:
        ids = self.affine(tents, table.T, within=(table.min(0), table.max(0)))
        if ids.size:
            self.steps[-1] = Lookup(**vars(self.steps[-1]), direct=direct)
        return ids

    def kink(self, ids: Ids, slope: Array | float = 0.0, dtype: torch.dtype | None = None) -> Ids:
        if not np.isfinite(slope).all():
            raise Unsupported("has a slope that is not finite (NaN or inf); retrain or repair it")
        return self._add(Kinks, ids.shape, ids.ravel(), np.full(ids.shape, slope, np.float64).ravel(), dtype)

    def curve(self, ids: Ids, kind: str, dtype: torch.dtype | None, layer: str, **details: Any) -> Ids:
        return self._add(Curves, ids.shape, ids.ravel(), kind, dtype, layer, **details)

    def product(self, a: Ids, b: Ids, dtype: torch.dtype) -> Ids:
        self.make_room(math.prod(np.broadcast_shapes(a.shape, b.shape)))
        pairs = np.stack(np.broadcast_arrays(a, b), -1)
        return self._add(Products, pairs.shape[:-1], pairs.reshape(-1, 2), dtype)

    def norm(self, v: Ids, mean: int, weight: float, eps: float, dtype: torch.dtype) -> Ids:
        """One vector v over √(weight·Σv² + eps)."""
        squares = self.curve(v, "square", None, "")
        variance = self.affine(np.append(ONE, squares), np.append(eps, np.full(len(v), weight)))
        return self._add(Norm, v.shape, np.append(v, [mean, variance]), weight, eps, dtype)

    def softmax(self, ids: Ids, kind: str, dtype: torch.dtype, layer: str, spelling: Ids) -> Ids:
        return self._add(Softmax, ids.shape, ids, kind, dtype, layer, spelling)

    def opaque(self, sources: Ids, shape: tuple[int, ...], complaint: str) -> Ids:
        return self._add(Opaque, shape, sources, complaint)

    def fragment(
        self, ids: Ids, complaint: str, operator: str, dtype: torch.dtype, constant: float = 0.0
    ) -> Ids:
        return self._add(Fragment, ids.shape, ids.ravel(), complaint, operator, dtype, constant)

    def producer(self, ids: Ids) -> tuple[Step | None, Ids]:
        """The step that computes all these nodes, if one does, and their rows in it."""
        place = bisect.bisect(self.steps, ids.min(), key=lambda step: step.nodes.start) - 1
        if place < 0 or ids.max() >= self.steps[place].nodes.stop:
            return None, ids
        return self.steps[place], ids - self.steps[place].nodes.start

    @property
    def curved(self) -> bool:
        return not all(isinstance(step, Sums | Kinks) for step in self.steps)

    def _mark_softmax_head(self) -> None:
        """A softmax is the head if the outputs are an affine map of it, and of nothing else."""
        read = np.zeros(self.size, bool)
        read[self.outputs] = True
        last = []
        for place, step in reversed(list(enumerate(self.steps))):
            if isinstance(step, Sums):
                terms = (step.weight != 0) & read[step.nodes, None]
                read[np.broadcast_to(step.index, terms.shape)[terms]] = True
            elif read[step.nodes].any():
                last.append(place)
        if (
            len(last) == 1
            and not read[self.inputs].any()
            and isinstance(head := self.steps[last[0]], Softmax)
        ):
            self.steps[last[0]] = replace(head, spelling=None)

    def finish(self, outputs: Ids) -> None:
        """Keep the steps that the outputs depend on, and refuse the first of them that is unsupported."""
        self.outputs = outputs
        if any(isinstance(step, Softmax) for step in self.steps):
            self._mark_softmax_head()
        needed = np.zeros(self.size, bool)
        needed[np.concatenate([outputs, *self.assumed])] = True
        kept = []
        for step in reversed(self.steps):
            if needed[step.nodes].any():
                if isinstance(step, Curves) and step.kind in RISKY:  # what nothing reads may be undefined
                    step = replace(step, index=np.where(needed[step.nodes], step.index, ONE))
                needed[step.index] = True
                if isinstance(step, Softmax) and step.spelling is not None:
                    needed[step.spelling] = True
                kept.append(step)
        self.steps = kept[::-1]
        for step in self.steps:
            if isinstance(step, Opaque):
                raise ModelError(step.complaint)
