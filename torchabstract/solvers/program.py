"""Building a mixed-integer linear program in the model's units and handing it over well scaled.

Solver tolerances are absolute, so an input of width 1e-6 under a weight of 1e6 would vanish in them.
Here every continuous column runs from 0 to 1 and every row's largest coefficient is 1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

NEGLIGIBLE = 1e-8
"""Solvers drop tiny coefficients silently. We drop them first, and widen the row by what they could add."""


@dataclass(frozen=True, eq=False)
class Expressions:
    """A vector of expressions: entry i is constant[i] + Σ_k weights[i, k]·(column number columns[i, k])."""

    columns: NDArray
    weights: NDArray
    constant: NDArray

    __array_ufunc__ = None  # makes `array * affine` and `matrix @ affine` come here

    def __add__(self, other: "Expressions | ArrayLike") -> "Expressions":
        if not isinstance(other, Expressions):
            return Expressions(self.columns, self.weights, self.constant + np.asarray(other))
        columns, weights = np.hstack([self.columns, other.columns]), np.hstack([self.weights, other.weights])
        return Expressions(columns, weights, self.constant + other.constant)

    def __sub__(self, other: "Expressions | ArrayLike") -> "Expressions":
        return self + (-1.0 * other if isinstance(other, Expressions) else -np.asarray(other))

    def __rmul__(self, factor: ArrayLike) -> "Expressions":
        scale = np.asarray(factor, float)
        return Expressions(self.columns, scale[..., None] * self.weights, scale * self.constant)

    def __rmatmul__(self, matrix: NDArray) -> "Expressions":
        entry, term = np.nonzero(self.weights)
        columns = np.broadcast_to(self.columns[entry, term], (len(matrix), len(entry)))
        return Expressions(columns, matrix[:, entry] * self.weights[entry, term], matrix @ self.constant)

    def __getitem__(self, index: NDArray) -> "Expressions":
        return Expressions(self.columns[index], self.weights[index], self.constant[index])

    def at(self, solution: NDArray) -> NDArray:
        return self.constant + (self.weights * solution[self.columns]).sum(1)


@dataclass(frozen=True, eq=False)
class MixedIntegerProgram:
    """Columns v with 0 ≤ v ≤ extent, and rows lower ≤ A·v ≤ upper with A in compressed row form."""

    extent: NDArray
    integer: NDArray
    starts: NDArray
    columns: NDArray
    weights: NDArray
    lower: NDArray
    upper: NDArray


class Builder:
    """Collects columns and rows. Column 0 is a placeholder, fixed at 0, that constants point to."""

    def __init__(self) -> None:
        self._extent = np.zeros(1)
        self._integer = np.zeros(1, bool)
        self._blocks: list[tuple[NDArray, ...]] = []

    def variable(self, lower: NDArray, upper: NDArray, *, integer: bool = False) -> Expressions:
        """New variables within bounds. Where the bounds meet, the entry is a constant and takes no column."""
        width = np.asarray(upper, float) - lower
        free = width > 0
        columns = np.where(free, len(self._extent) + free.cumsum() - 1, 0)
        self._extent = np.append(self._extent, width[free] if integer else np.ones(free.sum()))
        self._integer = np.append(self._integer, np.full(free.sum(), integer))
        return Expressions(
            columns[:, None], (free * (1.0 if integer else width))[:, None], np.asarray(lower, float)
        )

    def define(
        self, value: Expressions, lower: NDArray, upper: NDArray, where: ArrayLike = True
    ) -> Expressions:
        """`value`, with the entries in `where` as variables of their own, scaled to the given bounds."""
        own = np.broadcast_to(where, lower.shape)
        variable = self.variable(own * lower, own * upper)
        self.require((variable - value)[own], 0.0, 0.0)
        return variable + ~own * value

    def require(self, value: Expressions, lower: float = -np.inf, upper: float = np.inf) -> None:
        """Add the rows lower ≤ value ≤ upper."""
        count, width = len(value.constant), len(self._extent)
        entry, term = np.nonzero(value.weights)
        keys, merged = np.unique(entry * width + value.columns[entry, term], return_inverse=True)
        rows, columns = np.divmod(keys, width)
        weights: NDArray = np.bincount(merged, value.weights[entry, term], len(keys))
        scale = np.full(count, np.finfo(float).tiny)
        np.maximum.at(scale, rows, np.abs(weights))
        weights = weights / scale[rows]
        reach, small = weights * self._extent[columns], np.abs(weights) < NEGLIGIBLE
        with np.errstate(over="ignore"):  # a row of constants has no scale, and is dropped below
            low = (lower - value.constant) / scale - np.bincount(rows, small * reach.clip(min=0), count)
            high = (upper - value.constant) / scale - np.bincount(rows, small * reach.clip(max=0), count)
        sizes = np.bincount(rows[~small], minlength=count)
        self._blocks.append(
            (sizes[sizes > 0], columns[~small], weights[~small], low[sizes > 0], high[sizes > 0])
        )

    def finish(self) -> MixedIntegerProgram:
        sizes, columns, weights, lower, upper = map(np.concatenate, zip(*self._blocks, strict=True))
        return MixedIntegerProgram(
            self._extent, self._integer, np.append(0, sizes.cumsum()), columns, weights, lower, upper
        )
