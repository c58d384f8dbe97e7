"""What a model computes from one input row, number by number, with nothing folded.

Every number is a *node*. A tensor is an array of node ids, so reshaping and slicing leave no trace here.
"""

import bisect
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..errors import ModelError
from . import limits
from .steps import (
    FIRST_INPUT,
    ONE,
    RISKY,
    Array,
    Curves,
    Fragment,
    Ids,
    Kinks,
    Norm,
    Opaque,
    Products,
    Softmax,
    Step,
    Sums,
    TableRows,
    Unsupported,
    Whole,
)


class Tape:
    """Steps in order. Each method that adds one returns the ids of its nodes."""

    def __init__(self, n_inputs: int) -> None:
        self.inputs = slice(FIRST_INPUT, FIRST_INPUT + n_inputs)
        self.size = self.inputs.stop
        self.steps: list[Step] = []
        self.outputs: Ids = np.zeros(0, np.int64)
        self.assumed: list[Ids] = []  # nodes of Whole steps that must hold though no output reads them
        self.from_integers: set[int] = set()  # nodes that are integers converted to another type
        self.clamped: dict[int, Ids] = {}  # what went into each clamp, by the first node of its result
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
        shared = index.shape == weight.shape[-1:]
        *rows, terms = shape = weight.shape if shared else np.broadcast_shapes(index.shape, weight.shape)
        self.make_room(math.prod(shape))
        self._weights += math.prod(shape)
        if not np.isfinite(weight).all():
            raise Unsupported(
                "has a weight or constant that is not finite (NaN or inf); retrain or repair it"
            )
        index = index[None] if index.shape == (terms,) else np.broadcast_to(index, shape).reshape(-1, terms)
        weight = (weight if shared else np.broadcast_to(weight, shape)).reshape(-1, terms)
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
            self.steps[-1] = TableRows(**vars(self.steps[-1]), direct=direct)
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

    def norm(
        self, v: Ids, mean: int, weight: float, eps: float, dtype: torch.dtype, one_pass: bool = False
    ) -> Ids:
        """One vector v over √(weight·Σv² + eps)."""
        squares = self.curve(v, "square", None, "")
        variance = self.affine(np.append(ONE, squares), np.append(eps, np.full(len(v), weight)))
        return self._add(Norm, v.shape, np.append(v, [mean, variance]), weight, eps, dtype, one_pass)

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
        return not all(isinstance(step, (Sums, Kinks)) for step in self.steps)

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
