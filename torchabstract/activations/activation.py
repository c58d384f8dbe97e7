"""All that the rest of the code may ask of an activation σ.

The methods are plain arithmetic, for kernels; `value`, `values` and `slopes` serve plain tensors too. Their
bounds hold up to a few roundings of numbers no larger than `magnitude`, which the caller covers. Any further
error is included.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .intervals import Hexagon, Interval, Pair


class Lines(NamedTuple):
    """For any a: a·σ(z) ≤ (a·slope + |a|·slope_gap)·z + a·level + |a|·level_gap."""

    slope: Tensor
    slope_gap: Tensor
    level: Tensor
    level_gap: Tensor


class Passage(NamedTuple):
    """σ(z) − σ(z') lies within `error` of through·δ + offset."""

    through: Tensor
    offset: Tensor
    error: Tensor


class Vertex(NamedTuple):
    """A neuron's inputs and outputs in the two copies."""

    z: Tensor
    z_other: Tensor
    h: Tensor
    h_other: Tensor


@dataclass(frozen=True, eq=False)
class Activation(ABC):
    parameter: Tensor  # a kink's slope below zero, or ELU's α

    @abstractmethod
    def value(self, z: Tensor) -> Tensor: ...

    @abstractmethod
    def smoothed(self, z: Tensor, blur: Tensor) -> tuple[Tensor, Tensor]:
        """About the value and the slope, with a corner spread over a width of √blur. Only for guesses."""

    @abstractmethod
    def values(self, z: Interval) -> Interval: ...

    @abstractmethod
    def slopes(self, z: Interval) -> Interval:
        """The range of (σ(a) − σ(b)) / (a − b) over a, b in z."""

    @abstractmethod
    def magnitude(self, pair: Hexagon, image: Hexagon) -> Tensor:
        """At least |σ(z)|, and a fair share of every term that `image` and `support` compute with."""

    @abstractmethod
    def chord(self, z: Interval) -> Tensor:
        """The slope between the ends."""

    @abstractmethod
    def lines(self, z: Interval) -> Lines: ...

    @abstractmethod
    def image(self, pair: Hexagon, unknown: Tensor) -> tuple[Hexagon, Passage]:
        """The outputs' hexagon for a tight one, and the passage that is best if δ is known to ± unknown."""

    @abstractmethod
    def support(self, pair: Hexagon, on_h: Pair, on_z: Pair) -> Tensor:
        """At least the largest value of Σ on_h·σ(z) − on_z·z over both copies, on a tight hexagon."""

    @abstractmethod
    def vertices(self, pair: Hexagon) -> list[Vertex]:
        """A fixed number of points at which such forms are about largest. Only for guesses."""

    @abstractmethod
    def bends(self, z: Interval) -> Tensor:
        """Whether σ is not one straight line on z and just beyond it."""

    @abstractmethod
    def cut(self, z: Interval) -> Tensor:
        """Where to split z. It lies strictly inside only if a split helps."""
