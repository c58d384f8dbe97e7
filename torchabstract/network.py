"""The one form of a model that every analysis works on: a chain of affine layers in float64."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

UNIT = 2.0**-53
"""Unit roundoff of float64."""

TINY = 1e-290
"""Absolute slack that covers underflow. It is a normal number, so it survives flush-to-zero."""


def activate(z: Tensor, slope: Tensor) -> Tensor:
    """z where it is positive and slope·z where it is negative."""
    return torch.addcmul(z.clamp(min=0), z.clamp(max=0), slope)


@dataclass(frozen=True, eq=False)
class Layer:
    """activate(weight @ x + bias, slope). Slope 0 is ReLU, 1 the identity, -1 abs; any finite slope goes."""

    weight: Tensor  # (out, in)
    bias: Tensor  # (out,)
    slope: Tensor  # (out,)

    @classmethod
    def affine(cls, weight: Tensor, bias: Tensor) -> "Layer":
        return cls(weight, bias, torch.ones_like(bias))

    @classmethod
    def relu(cls, weight: Tensor, bias: Tensor) -> "Layer":
        return cls(weight, bias, torch.zeros_like(bias))

    def pre(self, x: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, self.weight, self.bias)

    def to(self, target: torch.device | torch.dtype) -> "Layer":
        return Layer(self.weight.to(target), self.bias.to(target), self.slope.to(target))

    def pre_interval(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds on pre(x) over boxes (..., in) that hold in exact arithmetic."""
        size = torch.maximum(lower.abs(), upper.abs())
        gamma = 2 * UNIT * (self.weight.shape[1] + 8)
        radius = ((upper - lower) / 2 + gamma * size) @ self.weight.abs().T + gamma * self.bias.abs() + TINY
        centre = self.pre((lower + upper) / 2)
        return centre - radius, centre + radius

    def post_interval(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """The activation's range over [lower, upper], up to one rounding, which pre_interval covers."""
        kink = torch.zeros_like(lower).clamp(lower, upper)
        values = activate(torch.stack([lower, kink, upper]), self.slope)
        return values.amin(0), values.amax(0)


@dataclass(frozen=True, eq=False)
class Head:
    """weight @ kind(logits) + bias: a final squashing function and whatever affine map follows it."""

    kind: Literal["sigmoid", "tanh", "softmax"]
    weight: Tensor  # (outputs, logits)
    bias: Tensor  # (outputs,)

    def __call__(self, logits: Tensor) -> Tensor:
        squashed = logits.softmax(-1) if self.kind == "softmax" else getattr(torch, self.kind)(logits)
        return torch.nn.functional.linear(squashed, self.weight, self.bias)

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

    def logits(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = activate(layer.pre(x), layer.slope)
        return self.layers[-1].pre(x)

    def __call__(self, x: Tensor) -> Tensor:
        return self.head(self.logits(x)) if self.head else self.logits(x)

    def to(self, target: torch.device | torch.dtype) -> "Network":
        layers = tuple(layer.to(target) for layer in self.layers)
        return replace(self, layers=layers, head=self.head.to(target) if self.head else None)

    def intervals(self, lower: Tensor, upper: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Sound interval bounds on every layer's pre-activations over boxes (..., n_inputs)."""
        bounds = []
        for layer in self.layers:
            bounds.append(layer.pre_interval(lower, upper))
            lower, upper = layer.post_interval(*bounds[-1])
        return bounds

    def output_interval(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Sound bounds on the outputs over boxes (..., n_inputs). Under a head, only tiny boxes are tight."""
        lower, upper = self.intervals(lower, upper)[-1]
        if not (head := self.head):
            return lower, upper
        # No squashing function moves by more than its argument's largest entry does.
        squash = (upper - lower).amax(-1, keepdim=True) + 16 * UNIT * sum(head.weight.shape)
        centre, radius = head(lower), squash * head.weight.abs().sum(1) + 4 * UNIT * head.bias.abs()
        return centre - radius, centre + radius
