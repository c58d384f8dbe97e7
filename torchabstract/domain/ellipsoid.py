"""An ellipsoid over some real inputs, and enclosures of its images that hold in exact arithmetic."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import DomainError
from ..precision import summing_error
from .numbers import as_numbers

MAX_COLUMNS = 1024

LEEWAY = 1e-6
"""A proof covers this share beyond the radius, for the rounding in `distance` and in fitting it again."""

_UNDERFLOW = 1e-150  # what a norm loses when its squares are too small for float64
_MOST_FOR_SVD = 256
_SVD_ERROR = 1e-10  # LAPACK finds the largest singular value within a small multiple of size·2⁻⁵³


@dataclass(frozen=True, eq=False, init=False)
class Ellipsoid:
    """The points with x[columns] = centre + axes·u for some ‖u‖ ≤ radius. `axes` is square and invertible."""

    columns: tuple[int, ...]
    centre: Tensor  # (m,), float64 on the CPU
    axes: Tensor  # (m, m)
    radius: float
    inverse: Tensor  # of axes, up to rounding
    defect: float  # a bound on ‖I − inverse·axes‖

    def __init__(self, columns: Sequence[int], centre: Any, axes: Any, radius: float = 1.0) -> None:
        count = len(columns)
        if not 0 < count <= MAX_COLUMNS or len(set(columns)) < count:
            raise DomainError(f"an ellipsoid takes from 1 to {MAX_COLUMNS} distinct inputs, not {count}")
        with torch.inference_mode(False):
            centre, axes = as_numbers(centre, "the centre"), as_numbers(axes, "the axes")
            if centre.shape != (count,) or axes.shape != (count, count):
                raise DomainError(f"an ellipsoid on {count} inputs needs as many centres, and square axes")
            if not (centre.isfinite().all() and axes.isfinite().all() and 0 < radius < math.inf):
                raise DomainError("an ellipsoid needs finite numbers and a radius above 0")
            scale = axes.abs().amax(1)  # rows of one size, or pivoting would follow the inputs' units
            if not ((scale > 1e-100) & (scale < 1e100)).all():  # their squares must not leave float64
                raise DomainError(
                    "an ellipsoid's inputs must spread by between 1e-100 and 1e100; rescale them"
                )
            inverse = torch.linalg.inv_ex(axes / scale[:, None]).inverse / scale
        residual = (inverse @ axes - torch.eye(count, device="cpu").to(axes)).abs()
        defect = float((residual + summing_error(count) * inverse.abs() @ axes.abs()).norm())
        if not defect < LEEWAY / 4:
            raise DomainError("the ellipsoid is flat, or nearly so; give it some thickness along every axis")
        vars(self).update(columns=tuple(map(int, columns)), centre=centre, axes=axes, radius=float(radius))
        vars(self).update(inverse=inverse, defect=defect)

    def distance(self, x: Tensor) -> Tensor:
        """‖u‖ / radius for points (..., n) of the whole domain: at most 1 inside."""
        return ((x[..., list(self.columns)] - self.centre) @ self.inverse.T).norm(dim=-1) / self.radius

    def most(self, weights: Tensor) -> Tensor:
        """An upper bound on each row of weights·x[columns]: weights·centre + radius·‖axesᵀ·weights‖."""
        size = weights.abs() @ self.centre.abs() + self.radius * (weights.abs() @ self.axes.abs()).norm(
            dim=-1
        )
        reach = weights @ self.centre + self.radius * (weights @ self.axes).norm(dim=-1)
        return reach + 2 * summing_error(len(self.columns)) * size + self.radius * _UNDERFLOW

    def bounds(self) -> tuple[Tensor, Tensor]:
        """The range of each of its columns."""
        unit = torch.eye(len(self.columns), device="cpu").to(self.axes)
        return -self.most(-unit), self.most(unit)

    def chords(self) -> Tensor:
        """The most by which two of its points can differ on each column alone."""
        return self._diameter / self.inverse.norm(dim=0)

    def steps(self, columns: Sequence[int]) -> Tensor:
        """Axes A: two points that differ on some columns alone do so by A·v, with ‖v‖ ≤ 1.

        Their difference δ has ‖X·δ‖ ≤ diameter on those columns X of `inverse`, and A makes X·A orthonormal.
        """
        picked = self.inverse[:, [self.columns.index(column) for column in columns]]
        unit = torch.eye(len(columns), device="cpu").to(picked)
        axes = torch.linalg.solve_triangular(torch.linalg.qr(picked, mode="r").R, unit, upper=True)
        rounding = summing_error(len(columns)) * (picked.abs() @ axes.abs()).norm()
        least = torch.linalg.svdvals(picked @ axes)[-1] - _SVD_ERROR - 2 * rounding
        if not least > 0.5:
            raise DomainError("the ellipsoid is flat, or nearly so; give it some thickness along every axis")
        return axes * (self._diameter / least)

    @property
    def _diameter(self) -> float:
        """A bound on ‖inverse·(x − x')‖, with room for a few roundings."""
        return 2 * self.radius * (1 + self.defect + _SVD_ERROR)

    def shadow(self, columns: Sequence[int]) -> "Ellipsoid":
        """One that holds its projection on some of its columns."""
        picked = torch.eye(len(self.columns), device="cpu").to(self.axes)[
            [self.columns.index(column) for column in columns]
        ]
        return self.mapped(picked, picked.new_zeros(len(columns)), columns)

    def moved(self, columns: Sequence[int]) -> "Ellipsoid":
        """The same shape on other columns."""
        return Ellipsoid(columns, self.centre, self.axes, self.radius)

    def widened(self, slack: Tensor) -> "Ellipsoid":
        """One that holds every point within `slack` of this one, column by column, and the leeway."""
        radius = self.radius * (1 + 2 * LEEWAY) + self._radius_for(self.axes[:, :0], slack)
        return self._with_radius(radius)

    def _with_radius(self, radius: float) -> "Ellipsoid":
        """It shares the inverse, which is dear."""
        if not radius < math.inf:
            raise DomainError("an ellipsoid needs finite numbers and a radius above 0")
        other = copy.copy(self)
        vars(other).update(radius=radius)
        return other

    def mapped(self, matrix: Tensor, offset: Tensor, columns: Sequence[int]) -> "Ellipsoid":
        """One on `columns` that holds matrix·x[self.columns] + offset. The rows must be independent."""
        centre, image = matrix @ self.centre + offset, matrix @ self.axes
        size = matrix.abs() @ (self.centre.abs() + self.radius * self.axes.abs().sum(1)) + offset.abs()
        shape = Ellipsoid(columns, centre, torch.linalg.qr(image.T, mode="r").R.T)
        radius = shape._radius_for(image * self.radius, summing_error(len(self.columns)) * size)
        return shape._with_radius(radius)

    def reach_of(self, other: "Ellipsoid") -> float:
        """A bound on `distance` over another ellipsoid, which must have all of this one's columns."""
        rows = [other.columns.index(column) for column in self.columns]
        shift, axes = (other.centre[rows] - self.centre)[:, None], other.axes[rows] * other.radius
        slack = summing_error(1) * (shift.abs().sum(1) + axes.abs().sum(1))
        return (self._radius_for(axes, slack) + self._radius_for(shift, 0 * slack)) / self.radius

    def reach_of_box(self, lower: Tensor, upper: Tensor) -> float:
        """A bound on `distance` over a box of the whole domain."""
        low, high = lower[list(self.columns)] - self.centre, upper[list(self.columns)] - self.centre
        return self._radius_for(self.axes[:, :0], torch.maximum(-low, high)) / self.radius

    def _radius_for(self, image: Tensor, slack: Tensor) -> float:
        """A bound on ‖axes⁻¹(image·v + e)‖ for ‖v‖ ≤ 1 and |e| ≤ slack.

        With X = `inverse`, axes⁻¹ = (X·axes)⁻¹X, and ‖(X·axes)⁻¹‖ ≤ 1 / (1 − defect).
        """
        turned = torch.linalg.matrix_norm(self.inverse @ image, 2) if image.numel() else 0.0
        rounding = summing_error(len(self.columns)) * (self.inverse.abs() @ image.abs()).norm()
        shifted = (self.inverse.abs() @ slack).norm()
        if len(slack) <= _MOST_FOR_SVD:  # e = slack·s with ‖s‖ ≤ √m, which is tighter where signs cancel
            shifted = shifted.minimum(torch.linalg.matrix_norm(self.inverse * slack, 2) * len(slack) ** 0.5)
        total = turned + rounding + shifted
        return float(total) * (1 + _SVD_ERROR) / (1 - self.defect)

    def regression(self, targets: Sequence[int], given: Sequence[int]) -> tuple[Tensor, Tensor]:
        """(weight, bias) of the least-squares fit x[targets] ≈ weight·x[given] + bias.

        The targets must be among its columns. A given column that is not gets the weight 0.
        """
        row = {column: i for i, column in enumerate(self.columns)}
        used = [i for i, column in enumerate(given) if column in row]
        known, wanted = [row[given[i]] for i in used], [row[column] for column in targets]
        weight = self.axes.new_zeros(len(targets), len(given))
        if used and wanted:
            fit = torch.linalg.lstsq(self.axes[known].T, self.axes[wanted].T, driver="gels")
            weight[:, used] = fit.solution.T
        return weight, self.centre[wanted] - weight[:, used] @ self.centre[known]
