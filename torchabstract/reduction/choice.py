"""Which inputs go, and what stands in for them."""

from dataclasses import dataclass

import torch
from torch import Tensor

Unit = tuple[int, ...]
"""Columns that go together: one input, or a one-hot group."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """The dropped inputs `targets` follow the kept inputs `sources`:

    x[targets] = their fill values + weight @ (x[sources] − origin)
    """

    targets: tuple[int, ...]  # ascending
    sources: tuple[int, ...]  # ascending
    weight: Tensor  # (targets, sources), float64 on the CPU
    origin: Tensor  # (sources,)

    def change(self, x: Tensor) -> Tensor:
        """What the sources of points (..., n) add to the targets' fill values."""
        return (x[..., list(self.sources)] - self.origin.to(x)) @ self.weight.to(x).T

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Prediction)
            and (self.targets, self.sources) == (other.targets, other.sources)
            and torch.equal(self.weight, other.weight)
            and torch.equal(self.origin, other.origin)
        )


@dataclass(frozen=True, eq=False)
class Choice:
    """Put `fill` for `columns` and add `shift` to the last bias. Both are exact in the model's dtype."""

    columns: tuple[int, ...]  # ascending
    fill: Tensor  # (len(columns),), float64 on the CPU
    shift: Tensor  # (logits,)
    prediction: Prediction | None = None

    def spread(self, count: int) -> Tensor:
        """The fill values in their places among `count` inputs, and 0 elsewhere."""
        values = self.fill.new_zeros(count)
        values[list(self.columns)] = self.fill
        return values
