"""A box cut by linear constraints and an ellipsoid. A domain is one such part, or a union of several."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..errors import DomainError
from ..messages import quote
from ..precision import spacing, summing_error
from .box import Box
from .constraints import Constraint, as_matrix, between, most_on_box
from .ellipsoid import Ellipsoid

_SHORT = 1e-9  # the share of the way to an edge that is left for rounding


@dataclass(frozen=True, eq=False, repr=False)
class Part(Box):
    constraints: tuple[Constraint, ...]  # with inputs by name
    ellipsoid: Ellipsoid | None

    @property
    def is_cut(self) -> bool:
        return bool(self.constraints or self.ellipsoid)

    @property
    def cut_rows(self) -> int:
        return len(self.constraints) + len(self.ellipsoid.columns if self.ellipsoid else ())

    @cached_property
    def slabs(self) -> tuple[Tensor, Tensor, Tensor]:
        """(weights, low, high), a row for each constraint: low ≤ weights·x ≤ high. An end may be infinite."""
        with torch.inference_mode(False):
            return as_matrix(
                self.constraints, self.positions if self.constraints else {}, self.size * ~self.integer
            )

    @property
    def linear(self) -> tuple[Tensor, Tensor]:
        """The constraints as (A, b) with A·x ≤ b."""
        weights, low, high = self.slabs
        rows, limits = torch.cat([weights, -weights]), torch.cat([high, -low])
        return rows[limits.isfinite()], limits[limits.isfinite()]

    def in_part(self, x: Tensor) -> Tensor:
        """Whether points (..., n) lie inside. A sum may pass its limit by float64's rounding of it."""
        inside = self.in_box(x)
        if self.constraints:
            rows, limits = self.linear
            rounding = summing_error(len(self)) * (x.abs() @ rows.abs().T)
            inside = inside & (x @ rows.T <= limits + rounding).all(-1)
        return inside & (self.ellipsoid.distance(x) <= 1) if self.ellipsoid else inside

    def reach(self, x: Tensor, direction: Tensor) -> Tensor:
        """For points (count, n) inside, the largest t for which x + t·direction stays within the limits."""
        rows, limits = self.linear
        room = torch.cat([self.upper - x, x - self.lower, limits - x @ rows.T], 1).clamp(min=0)
        speed = torch.cat([direction, -direction, direction @ rows.T], 1)
        reach = torch.where(speed > 0, room / speed, math.inf).amin(1)
        if ellipsoid := self.ellipsoid:  # the root of ‖u + t·v‖ = radius
            columns = list(ellipsoid.columns)
            u, v = (
                y @ ellipsoid.inverse.T for y in (x[:, columns] - ellipsoid.centre, direction[:, columns])
            )
            uu, uv, vv = (u * u).sum(1), (u * v).sum(1), (v * v).sum(1)
            root = ((uv**2 + vv * (ellipsoid.radius**2 - uu)).clamp(min=0).sqrt() - uv) / vv
            reach = torch.fmin(reach, root)
        return reach

    def pulled_in(self, x: Tensor, inner: Tensor) -> Tensor:
        """Points (count, n) moved inside, along the line to a point that is. Integers stay if they can."""
        x = self.nearest_in_box(x)
        start = torch.where(self.integer, x, inner)
        start = torch.where(self.in_part(start)[:, None], start, inner)
        direction = (x - start) * ~self.integer
        moved = start + (self.reach(start, direction) * (1 - _SHORT)).clamp(max=1)[:, None] * direction
        for better in (moved, x):
            start = torch.where(self.in_part(better)[:, None], better, start)
        return start

    def cast_error(self, dtype: torch.dtype) -> Tensor:
        """How far a cast to dtype can move each input."""
        gap = spacing(self.size, dtype)
        exact = (self.integer & (gap <= 1)) | (dtype == torch.float64)
        return (gap / 2 if dtype.is_floating_point else gap).masked_fill(exact, 0)

    def constraint_slack(self, dtype: torch.dtype) -> Tensor:
        """For each constraint, how far a cast and the rounding in `in_part` can move its sum."""
        return self.slabs[0].abs() @ (self.cast_error(dtype) + 4 * summing_error(len(self)) * self.size)

    def widened_cuts(self, dtype: torch.dtype) -> dict[str, Any]:
        """Cuts that hold every point before and after a cast to dtype.

        The constraints give way twice as far as that needs, so that limits which differ only below the
        model's precision are covered too.
        """
        (_, low, high), slack = self.slabs, 2 * self.constraint_slack(dtype)
        rows = zip(self.constraints, (low - slack).tolist(), (high + slack).tolist(), strict=True)
        ellipsoid = self.ellipsoid
        return {
            "constraints": tuple(between(constraint.weights, *ends) for constraint, *ends in rows),
            "ellipsoid": ellipsoid and ellipsoid.widened(self.cast_error(dtype)[list(ellipsoid.columns)]),
        }

    def projected_cuts(self, moved: Mapping[int, int]) -> dict[str, Any]:
        """Cuts that hold the projection on some columns. `moved` gives each of those its new position."""
        dropped = [i for i in range(len(self)) if i not in moved]
        constraints = []
        for constraint, row, low, high in zip(self.constraints, *self.slabs, strict=True):
            left = {name: w for name, w in constraint.weights.items() if self.positions[name] in moved}
            if len(left) == len(constraint.weights):
                constraints.append(constraint)
            elif left:
                rest = torch.stack([row[dropped], -row[dropped]])
                ends = torch.stack([-low, high]) + most_on_box(rest, self.lower[dropped], self.upper[dropped])
                ends += summing_error(len(self)) * (ends.abs() + row.abs() @ self.size)
                constraints.append(between(left, -float(ends[0]), float(ends[1])))
        return {"constraints": constraints, "ellipsoid": self.ellipsoid and _shadow(self.ellipsoid, moved)}


def _shadow(ellipsoid: Ellipsoid, moved: Mapping[int, int]) -> Ellipsoid | None:
    kept = [column for column in ellipsoid.columns if column in moved]
    if not kept:
        return None
    shadow = ellipsoid if len(kept) == len(ellipsoid.columns) else ellipsoid.shadow(kept)
    return shadow.moved([moved[column] for column in kept])


def checked_ellipsoid(ellipsoid: Any, box: Box) -> Ellipsoid | None:
    if ellipsoid is None:
        return None
    if not isinstance(ellipsoid, Ellipsoid) or not set(ellipsoid.columns) <= set(range(len(box))):
        raise DomainError(f"ellipsoid is {quote(ellipsoid)}; give an Ellipsoid on the positions of inputs")
    for column in (column for column in ellipsoid.columns if box.integer[column]):
        raise DomainError(
            f"input {quote(box.names[column])} is an integer, and an ellipsoid takes only real inputs; "
            "declare it when the domain is made from data"
        )
    return ellipsoid
