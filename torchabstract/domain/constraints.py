"""Linear constraints between inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import ArgumentError, DomainError, EmptyRegion
from ..messages import quote
from ..precision import summing_error
from ..text import plain
from .names import position

MAX_ENTRIES = 2**22
"""The most that constraints times inputs may be, since their matrix is dense."""

MAX_ROWS = 4096
"""Of constraints and columns of ellipsoids, in all parts. The search keeps a matrix of their pairs."""

EQUALITY = 2.0**-21
"""An equality on real inputs holds within this share of Σ|weight|·|input|. Floats cannot hit it exactly."""


@dataclass(frozen=True)
class Constraint:
    """lower ≤ Σ weight·input ≤ upper, for a mapping from inputs (names or positions) to weights.

    >>> Constraint({"dew": 1, "temp": -1}, upper=0)  # dew ≤ temp
    """

    weights: Mapping[Any, float]
    lower: float | None = None
    upper: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return -math.inf if self.lower is None else self.lower, math.inf if self.upper is None else self.upper

    def __str__(self) -> str:
        terms = [
            f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else plain(abs(weight)) + '*'}{name}"
            for name, weight in self.weights.items()
        ]
        total = " ".join(terms).removeprefix("+ ")
        total = "-" + total[2:] if total.startswith("- ") else total
        low, high = self.ends
        if low == high or self.upper is None:
            return f"{total} {'=' if low == high else '>='} {plain(low)}"
        return f"{'' if self.lower is None else plain(low) + ' <= '}{total} <= {plain(high)}"


def checked_constraints(constraints: Any, positions: Mapping[str, int]) -> tuple[Constraint, ...]:
    """The public `constraints` argument, with inputs by name. Those on the same sum become one."""
    if constraints is None:
        return ()
    given = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    if len(given) * len(positions) > MAX_ENTRIES:
        raise DomainError(
            f"{len(given)} constraints on {len(positions)} inputs exceed the limit of {MAX_ENTRIES:,} for "
            "their product; give fewer constraints"
        )
    names, merged = list(positions), dict[frozenset[tuple[str, float]], Constraint]()
    for index, constraint in enumerate(given):
        try:
            weights, (low, high) = _weights(constraint, names, positions), _ends(constraint)
        except (ArgumentError, DomainError) as error:
            raise DomainError(f"constraint {index}: {error}") from error
        opposite = {name: -weight for name, weight in weights.items()}
        if frozenset(opposite.items()) in merged:
            weights, low, high = opposite, 0.0 - high, 0.0 - low
        if earlier := merged.get(key := frozenset(weights.items())):
            low, high = max(low, earlier.ends[0]), min(high, earlier.ends[1])
        merged[key] = between(weights, low, high)
        if low > high:
            raise EmptyRegion(f"the region is empty: no point has {quote(str(merged[key]))}")
    return tuple(merged.values())


def require_few_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise DomainError(
            f"the domain has {count} constraints and columns of ellipsoids; the limit is {MAX_ROWS}"
        )


def between(weights: Mapping[Any, float], low: float, high: float) -> Constraint:
    return Constraint(weights, low if low > -math.inf else None, high if high < math.inf else None)


def _weights(constraint: Any, names: Sequence[str], positions: Mapping[str, int]) -> dict[str, float]:
    if not isinstance(constraint, Constraint) or not hasattr(constraint.weights, "items"):
        raise DomainError(f'it is {quote(constraint)}; give ta.Constraint({{"a": 1, "b": -1}}, upper=0)')
    weights = {}
    for key, given in constraint.weights.items():
        name = names[position(key, positions)]
        if name in weights:
            raise DomainError(f"input {quote(name)} is listed twice")
        weights[name] = _number(given, f"the weight of {quote(name)}")
        if weights[name] and not 1e-100 < abs(weights[name]) < 1e100:
            raise DomainError(f"the weight of {quote(name)} must lie between 1e-100 and 1e100 in size")
    if not any(weights.values()):
        raise DomainError("it has no weight other than 0")
    return {name: weight for name, weight in weights.items() if weight}


def _ends(constraint: Constraint) -> tuple[float, float]:
    low, high = (_number(end, "an end") for end in constraint.ends)
    if low == math.inf or high == -math.inf or (low, high) == (-math.inf, math.inf):
        raise DomainError("give it a finite lower or upper end")
    return low, high


def _number(value: Any, what: str) -> float:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, int | float) or number != number:
        raise DomainError(f"{what} is {quote(value)}; give a number")
    return float(number) if abs(number) < 1e308 else -math.inf if number < 0 else math.inf


def as_matrix(
    constraints: Sequence[Constraint], positions: Mapping[str, int], real_size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """(weights, low, high) with low ≤ weights·x ≤ high, where an equality has become a thin slab.

    `real_size` is each real input's largest magnitude, and 0 for an integer.
    """
    weights = real_size.new_zeros(len(constraints), len(real_size))
    for row, constraint in zip(weights, constraints, strict=True):
        row[[positions[name] for name in constraint.weights]] = row.new_tensor([*constraint.weights.values()])
    low, high = real_size.new_tensor([constraint.ends for constraint in constraints]).reshape(-1, 2).T
    lacking = (EQUALITY * (weights.abs() @ real_size) - (high - low) / 2).clamp(min=0)
    return weights, low - lacking, high + lacking


def most_on_box(weights: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """An upper bound on each row of weights·x over a box, rounding included."""
    terms = torch.maximum(weights * lower, weights * upper)
    return terms.sum(-1) + summing_error(len(lower)) * terms.abs().sum(-1)
