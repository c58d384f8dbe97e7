"""A network as kernels read it: the inputs and all neurons are the rows of one table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..activations import KINK, UNIT, Activation, AnyCurve, Interval, Kink
from ..lanes import Index, Pack, Table, matrix, multiply, only_if, rows, sequence
from ..network import Network


@dataclass(frozen=True, eq=False)
class Chain(Pack):
    """Layer 0 is the inputs, and layer `depth` the logits. A *run* is a stretch of neurons of one kind."""

    weights: Tensor  # of all layers, one after another
    bias: Tensor  # (rows, 1)
    parameter: Tensor  # (rows, 1), of the activation
    least: Tensor  # (rows, 1): the limits that are known beforehand
    most: Tensor
    first_row: np.ndarray  # of each layer, and then the number of rows
    first_weight: np.ndarray
    first_run: np.ndarray
    run_start: np.ndarray
    run_kind: np.ndarray
    depth: int
    n: int
    rows: int
    curved: int  # 1 if some activation is a curve
    gamma: float
    """No sum in a bound has more terms than there are rows, and each term takes a few dozen operations. So
    gamma times the sum of the terms' sizes exceeds the rounding error, which is (rows + 32)·UNIT times
    that."""

    @classmethod
    def of(cls, network: Network) -> "Chain":
        layers, n = network.layers, network.n_inputs
        first_row = list(accumulate([0, n, *(len(layer.bias) for layer in layers)]))
        runs = [
            (span.start + start, kind)
            for layer, start in zip(layers, first_row[1:], strict=False)
            for span, kind in layer.runs
        ]

        def by_row(for_inputs: float, parts: list[Tensor]) -> Tensor:
            return torch.cat([parts[0].new_full((n,), for_inputs), *parts])[:, None]

        def numbers(values: Any) -> np.ndarray:
            return np.array(list(values), np.int64)

        return cls(
            torch.cat([layer.weight.flatten() for layer in layers]),
            by_row(0, [layer.bias for layer in layers]),
            by_row(1, [layer.slope for layer in layers]),
            by_row(-torch.inf, [layer.known.low for layer in layers]),
            by_row(torch.inf, [layer.known.high for layer in layers]),
            numbers(first_row),
            numbers(accumulate([0, 0, *(layer.weight.numel() for layer in layers)])),
            numbers(accumulate([0, 0, *(len(layer.runs) for layer in layers)])),
            numbers([*(start for start, _ in runs), first_row[-1]]),
            numbers(kind for _, kind in runs),
            len(layers),
            n,
            first_row[-1],
            int(bool(network.curves)),
            8 * UNIT * (first_row[-1] + 32),
        )

    def to(self, dtype: torch.dtype) -> "Chain":
        return replace(
            self, weights=self.weights.to(dtype), bias=self.bias.to(dtype), parameter=self.parameter.to(dtype)
        )

    @property
    def dtype(self) -> torch.dtype:
        return self.weights.dtype

    def span(self, layer: int) -> slice:
        return slice(self.first_row[layer], self.first_row[layer + 1])

    def width(self, layer: int) -> int:
        return self.first_row[layer + 1] - self.first_row[layer]

    @property
    def inputs(self) -> slice:
        return slice(0, self.n)

    @property
    def all_neurons(self) -> slice:
        return slice(self.n, self.rows)

    @property
    def logits(self) -> slice:
        return self.span(self.depth)

    @property
    def everything(self) -> slice:
        return slice(0, self.rows)

    def known(self, row: Index) -> Interval:
        return Interval(self.least[row], self.most[row])

    def layers(self) -> Iterator[int]:
        return sequence(1, self.depth + 1)

    def layers_back(self, top: int) -> Iterator[int]:
        """From top down to 1."""
        return (top - step for step in sequence(0, top))

    def neurons(self, layer: int) -> Iterator[tuple[Activation, Index]]:
        """A loop over a layer's rows, with each one's activation."""
        for run in sequence(self.first_run[layer], self.first_run[layer + 1]):
            span, kind = slice(self.run_start[run], self.run_start[run + 1]), self.run_kind[run]
            for _ in only_if(kind == KINK):
                yield from ((Kink(self.parameter[row]), row) for row in rows(span))
            for _ in only_if(kind != KINK):
                yield from ((AnyCurve(self.parameter[row], kind), row) for row in rows(span))

    def weight(self, layer: int) -> Tensor:
        return matrix(self.weights, self.first_weight[layer], self.width(layer), self.width(layer - 1))

    def forward(self, layer: int, source: Table[Any], target: Table[Any], *, absolute: bool = False) -> None:
        """target[layer] = W·source[layer − 1], without the bias."""
        before, own = self.first_row[layer - 1], self.first_row[layer]
        multiply(self.weight(layer), source.shifted(before), target.shifted(own), absolute=absolute)

    def backward(self, layer: int, source: Table[Any], target: Table[Any], *, absolute: bool = False) -> None:
        """target[layer − 1] = Wᵀ·source[layer]."""
        before, own = self.first_row[layer - 1], self.first_row[layer]
        multiply(self.weight(layer).T, source.shifted(own), target.shifted(before), absolute=absolute)
