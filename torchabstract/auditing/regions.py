"""The region of a row: the box that a pair of points is taken from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..arguments import amount
from ..domain import Domain
from ..errors import ArgumentError
from ..messages import quote


def checked_radius(radius: Any, domain: Domain) -> Tensor:
    """The public `radius` argument as a share of each input's range. It is 0 for discrete inputs."""
    shares = torch.zeros_like(domain.lower)
    if not isinstance(radius, Mapping):
        return shares.masked_fill(~domain.integer, _share("radius", radius))
    for key, value in radius.items():
        for name, columns in domain.select([key]):
            if domain.integer[list(columns)].any():
                raise ArgumentError(
                    f"radius is given for {quote(name)}, which is not a real input and so keeps the row's "
                    "value; leave it out, or study it together with the input as a group"
                )
            shares[list(columns)] = _share(f"the radius of {quote(name)}", value)
    return shares


def _share(name: str, value: Any) -> float:
    if (share := amount(name, value)) > 1:
        raise ArgumentError(f"{name} is {value!r}; give a share of the input's range, such as 0.01 for 1%")
    return share


@dataclass(frozen=True, eq=False)
class Regions:
    """Around each row, the studied inputs take their whole range and the others move by at most `reach`.

    A value within its input's range stays within it. One beyond it moves freely around where it lies.
    """

    domain: Domain  # a box without step limits
    rows: Tensor  # (rows, n), float64
    reach: Tensor  # (n,)

    @classmethod
    def around(cls, rows: Tensor, domain: Domain, radius: Tensor) -> "Regions":
        return cls(domain.box.replace(step=None), rows, radius * domain.upper - radius * domain.lower)

    @cached_property
    def moving(self) -> list[int]:
        """The columns that move even where they are not studied."""
        return self.reach.nonzero()[:, 0].tolist()

    def cover(self) -> Domain:
        """A box that holds every region."""
        low, high, ranges = self.rows.amin(0), self.rows.amax(0), self.domain
        return ranges.replace(
            lower=(low - self.reach).where(low < ranges.lower, ranges.lower),
            upper=(high + self.reach).where(high > ranges.upper, ranges.upper),
        )

    def beyond(self, dtype: torch.dtype) -> Tensor:
        """(rows, n): which values lie outside their range, by more than a cast to dtype explains."""
        outer = self.domain.outward(dtype)
        return (self.rows < outer.lower) | (self.rows > outer.upper)

    def boxes(self, index: Tensor, columns: Sequence[int], beyond: Tensor, dtype: torch.dtype) -> Tensor:
        """(len(index), 2, n): the lower and upper ends. A value that stays is the one that the model gets."""
        rows, ranges, studied = self.rows[index], self.domain, list(columns)
        seen = rows.to(dtype).double()
        floor, ceiling = rows.minimum(ranges.lower), rows.maximum(ranges.upper)
        low = (rows - self.reach).where(beyond, (rows - self.reach).maximum(floor))
        high = (rows + self.reach).where(beyond, (rows + self.reach).minimum(ceiling))
        low, high = low.where(self.reach > 0, seen), high.where(self.reach > 0, seen)
        low[:, studied], high[:, studied] = floor[:, studied], ceiling[:, studied]
        return torch.stack([low, high], 1)
