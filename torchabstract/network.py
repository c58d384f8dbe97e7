"""The one form of a model that every analysis works on: a chain of affine layers in float64."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor

from .activations import CURVES, KINK, Activation, Interval, activation_of, curve
from .activations import TINY as TINY
from .activations import UNIT as UNIT
from .sparse import SparseRows

WIDE = 100
"""With more outputs than this, a head is quicker if it skips its zero weights."""


@dataclass(frozen=True, eq=False)
class Layer:
    """σ(weight @ x + bias), where each neuron has its own activation σ.

    By default σ is a kink with this slope below zero: 0 is ReLU, 1 the identity and −1 abs.
    """

    weight: Tensor  # (out, in)
    bias: Tensor  # (out,)
    slope: Tensor  # (out,); for a curve, its parameter
    kind: Tensor | None = None  # (out,): KINK, or a key of CURVES
    limits: Tensor | None = None  # (2, out): bounds on pre(x) that hold wherever the network is used

    @classmethod
    def affine(cls, weight: Tensor, bias: Tensor) -> "Layer":
        return cls(weight, bias, torch.ones_like(bias))

    @classmethod
    def relu(cls, weight: Tensor, bias: Tensor) -> "Layer":
        return cls(weight, bias, torch.zeros_like(bias))

    @property
    def kinds(self) -> Tensor:
        return torch.full_like(self.bias, KINK, dtype=torch.int64) if self.kind is None else self.kind

    @cached_property
    def runs(self) -> list[tuple[slice, int]]:
        """The stretches of neurons of one kind."""
        if self.kind is None:
            return [(slice(0, len(self.bias)), KINK)]
        kinds, counts = self.kind.unique_consecutive(return_counts=True)
        stops = counts.cumsum(0).tolist()
        return list(zip(map(slice, [0, *stops], stops), kinds.tolist(), strict=False))

    @property
    def curves(self) -> list[str]:
        """The names of the activations that are not kinks."""
        if self.kind is None:
            return []
        return list(dict.fromkeys(CURVES[kind].name for _, kind in self.runs if kind != KINK))

    @cached_property
    def _only_slope(self) -> float | None:
        """That of a layer of like kinks. For ReLU and the identity, one operation then does for several."""
        slopes = set(self.slope.tolist()) if self.kind is None else ()
        return min(slopes) if len(slopes) == 1 else None

    @cached_property
    def known(self) -> Interval:
        """`limits`, and what the activations need in order to be defined."""
        unlimited = torch.full_like(self.bias, math.inf)
        low, high = (-unlimited, unlimited) if self.limits is None else self.limits.clone()
        for span, kind in self.runs:
            if kind != KINK and CURVES[kind].positive_only:
                low[span] = low[span].clamp(min=0)
        return Interval(low, high)

    def pre(self, x: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, self.weight, self.bias)

    def to(self, target: torch.device | torch.dtype) -> "Layer":
        weight, limits = self.weight.to(target), None if self.limits is None else self.limits.to(target)
        kind = None if self.kind is None else self.kind.to(weight.device)
        return Layer(weight, self.bias.to(target), self.slope.to(target), kind, limits)

    def rows(self, chosen: Any) -> "Layer":
        """Some of the neurons, by a mask, positions or a slice."""
        kind = None if self.kind is None else self.kind[chosen]
        limits = None if self.limits is None else self.limits[:, chosen]
        return Layer(self.weight[chosen], self.bias[chosen], self.slope[chosen], kind, limits)

    def _each(self, method: Callable[..., Sequence[Tensor]], *values: Tensor) -> Sequence[Tensor]:
        """method(activation, *values) for each run of neurons, which lie along the last axis."""
        results = [
            method(activation_of(kind, self.slope[span]), *(value[..., span] for value in values))
            for span, kind in self.runs or [(slice(0), KINK)]
        ]
        return (
            results[0]
            if len(results) == 1
            else [torch.cat(parts, -1) for parts in zip(*results, strict=True)]
        )

    def activate(self, z: Tensor, *, overwrite: bool = False) -> Tensor:
        """With `overwrite`, the result may take the place of z."""
        if self._only_slope == 0:
            return z.relu_() if overwrite else z.relu()
        if self._only_slope == 1:
            return z if overwrite else z.clone()
        return self._each(lambda activation, z: [activation.value(z)], z)[0]

    def _over(
        self, method: Callable[[Activation, Interval], Interval], lower: Tensor, upper: Tensor
    ) -> Interval:
        return Interval(*self._each(lambda activation, *z: method(activation, Interval(*z)), lower, upper))

    def pre_interval(self, lower: Tensor, upper: Tensor) -> Interval:
        """Bounds on pre(x) over boxes (..., in) that hold in exact arithmetic."""
        size = torch.maximum(lower.abs(), upper.abs())
        gamma = 2 * UNIT * (self.weight.shape[1] + 8)
        radius = ((upper - lower) / 2 + gamma * size) @ self.weight.abs().T + gamma * self.bias.abs() + TINY
        found = Interval.around(self.pre((lower + upper) / 2), radius)
        if self.kind is None and self.limits is None:
            return found
        return Interval(*map(self.known.nearest, found))

    def post_interval(self, lower: Tensor, upper: Tensor) -> Interval:
        """The activation's range over [lower, upper], up to one rounding, which pre_interval covers."""
        if self._only_slope in (0, 1):
            return Interval(self.activate(lower), self.activate(upper))
        return self._over(lambda activation, z: activation.values(z), lower, upper)

    def slopes(self, lower: Tensor, upper: Tensor) -> Interval:
        """The range of the slope between any two points of [lower, upper]. It may be infinite."""
        found = self._over(lambda activation, z: activation.slopes(z), lower, upper)
        return Interval(torch.full_like(found.low, -math.inf), torch.full_like(found.low, math.inf)).meet(
            found
        )

    def steepness(self, lower: Tensor, upper: Tensor) -> Tensor:
        """By how much the activation can magnify a change within [lower, upper]."""
        return self.slopes(lower, upper).magnitude

    def rounding(self, size: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        """Per neuron, bounds on the size of activate(pre(x)), exact or as computed, and on its error.

        They hold for every computed x whose entries are at most `size`, and off by at most `error`.
        """
        gamma, weight = 2 * UNIT * (len(size) + 8), self.weight.abs()
        reach = self.bias.abs().addmv_(weight, size)
        error = (reach * gamma + TINY).addmv_(weight, error, alpha=1 + gamma)
        reach = reach.add_(error, alpha=2)
        if self.curves:
            size, steepness = self.post_interval(-reach, reach).magnitude, self.steepness(-reach, reach)
            noise = curve.ERROR * (size + (self.kinds != KINK) * (1 + self.slope.abs()))
        else:  # the same for kinks alone, in a tenth of the time
            size = reach * (steepness := self.slope.abs().clamp_(min=1))
            noise = 2 * UNIT * size
        error = noise.addcmul_(error, steepness, value=1 + gamma)
        return size + error, error


@dataclass(frozen=True, eq=False)
class Head:
    """weight @ kind(logits) + bias: a final squashing function and whatever affine map follows it."""

    kind: Literal["sigmoid", "tanh", "softmax"]
    weight: Tensor  # (outputs, logits)
    bias: Tensor  # (outputs,)

    def __call__(self, logits: Tensor) -> Tensor:
        squashed = logits.softmax(-1) if self.kind == "softmax" else getattr(torch, self.kind)(logits)
        if len(self.bias) > WIDE and self.sparse.most == 1:
            return squashed[..., self.sparse.columns[:, 0]] * self.sparse.values[:, 0] + self.bias
        return torch.nn.functional.linear(squashed, self.weight, self.bias)

    @cached_property
    def sparse(self) -> SparseRows:
        """The weight. Mostly each output is one squashed logit."""
        with torch.inference_mode(False):  # it outlives a search, and may meet autograd later
            return SparseRows.of(self.weight)

    @property
    def sizes(self) -> Tensor:
        """Per output, the sum of its absolute weights."""
        return self.sparse.values.abs().sum(1)

    def weights_of(self, rows: SparseRows) -> SparseRows:
        """Rows of weights on the outputs, with no rest, as weights on the squashed logits."""
        if rows.most > 1:
            return SparseRows.of(rows @ self.weight)
        picked = self.sparse[rows.columns[:, 0]]
        return replace(picked, values=picked.values * rows.values)

    def to(self, target: torch.device | torch.dtype) -> "Head":
        return Head(self.kind, self.weight.to(target), self.bias.to(target))


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in order, the last of them affine, then an optional head."""

    layers: tuple[Layer, ...]
    head: Head | None = None
    dtype: torch.dtype = torch.float64  # what the model takes its inputs in; witnesses are exact in it

    @property
    def n_inputs(self) -> int:
        return self.layers[0].weight.shape[1]

    @property
    def n_outputs(self) -> int:
        return len((self.head or self.layers[-1]).bias)

    @property
    def device(self) -> torch.device:
        return self.layers[0].weight.device

    @property
    def curves(self) -> list[str]:
        """The names of the hidden activations that are not kinks."""
        return list(dict.fromkeys(name for layer in self.layers for name in layer.curves))

    def logits(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer.activate(layer.pre(x))
        return self.layers[-1].pre(x)

    def __call__(self, x: Tensor) -> Tensor:
        return self.head(self.logits(x)) if self.head else self.logits(x)

    def to(self, target: torch.device | torch.dtype) -> "Network":
        if target == self.device:
            return self
        layers = tuple(layer.to(target) for layer in self.layers)
        return replace(self, layers=layers, head=self.head.to(target) if self.head else None)

    def intervals(self, lower: Tensor, upper: Tensor) -> list[Interval]:
        """Sound interval bounds on every layer's pre-activations over boxes (..., n_inputs)."""
        bounds = [self.layers[0].pre_interval(lower, upper)]
        for before, layer in pairwise(self.layers):
            bounds.append(layer.pre_interval(*before.post_interval(*bounds[-1])))
        return bounds

    def output_interval(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Sound bounds on the outputs over boxes (..., n_inputs). Under a head, only tiny boxes are tight."""
        lower, upper = self.intervals(lower, upper)[-1]
        if not (head := self.head):
            return lower, upper
        # No squashing function moves by more than its argument's largest entry does.
        squash = (upper - lower).amax(-1, keepdim=True) + 16 * UNIT * sum(head.weight.shape)
        centre, radius = head(lower), squash * head.sizes + 4 * UNIT * head.bias.abs()
        return centre - radius, centre + radius
