"""Domains in the variables that a question is posed in. Part of what a certificate rests on.

Each result holds the image of every point of the domain that went in. It may hold more.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..domain import Constraint, Domain, Ellipsoid
from ..domain.constraints import between
from ..errors import EmptyRegion
from ..precision import summing_error
from .choice import Choice

_MOST_RANGES = 8  # predicted inputs whose own ranges are kept beside an ellipsoid; each costs the search time
_NEGLIGIBLE = 1e-99  # a constraint takes no smaller weight


def with_constant_inputs(domain: Domain, values: Tensor) -> Domain:
    """The domain with more inputs, which are fixed at these values. Names play no part in a proof."""

    def extended(part: Domain) -> Domain:
        constraints = [_constraint(*slab) for slab in zip(*part.slabs, strict=True)]
        return Domain(
            torch.cat([part.lower, values]),
            torch.cat([part.upper, values]),
            integer=torch.cat([part.integer, torch.zeros_like(values, dtype=torch.bool)]),
            one_hot={f"group {i}": group for i, group in enumerate(part.one_hot.values())},
            constraints=constraints,
            ellipsoid=part.ellipsoid,
        )

    return _each_part(domain, extended)


def residual_domain(domain: Domain, choice: Choice) -> Domain:
    """The domain with each predicted input replaced by its residual."""
    return _each_part(domain, lambda part: _Residuals(part, choice).domain())


def _each_part(domain: Domain, change: Callable[[Domain], Domain]) -> Domain:
    parts = [change(part) for part in domain.parts]
    return parts[0] if len(parts) == 1 else Domain.union(parts)


def _constraint(row: Tensor, low: Tensor, high: Tensor) -> Constraint:
    return between({i: float(row[i]) for i in row.nonzero()[:, 0].tolist()}, float(low), float(high))


class _Residuals:
    """r = rows @ x − intercept on one part of a domain, where the intercept is known to within `slack`."""

    def __init__(self, part: Domain, choice: Choice) -> None:
        prediction = choice.prediction
        assert prediction is not None
        self.part, self.weight = part, prediction.weight
        self.targets, self.sources = list(prediction.targets), list(prediction.sources)
        self.picks = part.lower.new_zeros(len(self.targets), len(part))
        self.picks[range(len(self.targets)), self.targets] = 1
        self.rows = self.picks.clone()
        self.rows[:, self.sources] = -prediction.weight
        fill = choice.spread(len(part))[self.targets]
        self.intercept = fill - prediction.weight @ prediction.origin
        # No sum in this class has terms that add up to more than `size`.
        self.size = (
            fill.abs() + prediction.weight.abs() @ prediction.origin.abs() + self.rows.abs() @ part.size
        )
        self.slack = 2 * summing_error(len(part)) * self.size

    def domain(self) -> Domain:
        part, ellipsoid = self.part, self._ellipsoid()
        lower, upper, integer = part.lower.clone(), part.upper.clone(), part.integer.clone()
        low, high = part.span(self.rows)
        lower[self.targets] = low - self.intercept - self.slack
        upper[self.targets] = high - self.intercept + self.slack
        integer[self.targets] = False
        groups = {f"group {i}": group for i, group in enumerate(part.one_hot.values())}
        slabs = [part.slabs]
        if ellipsoid is None or len(self.targets) <= _MOST_RANGES:
            slabs.append((self.picks, part.lower[self.targets], part.upper[self.targets]))
        constraints = [constraint for slab in slabs for constraint in self._constraints(*slab)]
        try:
            return Domain(lower, upper, None, integer, groups, constraints=constraints, ellipsoid=ellipsoid)
        except EmptyRegion:  # too thin to find a point in
            return Domain(lower, upper, None, integer, groups)

    def _ellipsoid(self) -> Ellipsoid | None:
        ellipsoid = self.part.ellipsoid
        if ellipsoid is None or not set(self.targets) & set(ellipsoid.columns):
            return ellipsoid
        if not {*self.targets, *self.sources} <= set(ellipsoid.columns):
            return None
        columns = list(ellipsoid.columns)
        places = [columns.index(target) for target in self.targets]
        matrix = torch.ones_like(ellipsoid.centre).diag()
        offset, slack = torch.zeros_like(ellipsoid.centre), torch.zeros_like(ellipsoid.centre)
        matrix[places], offset[places], slack[places] = self.rows[:, columns], -self.intercept, self.slack
        return ellipsoid.mapped(matrix, offset, columns).widened(slack)

    def _constraints(self, weights: Tensor, low: Tensor, high: Tensor) -> list[Constraint]:
        """low ≤ weights·x ≤ high, with x[targets] = r + intercept + weight @ x[sources] put in."""
        reading, changed = weights[:, self.targets], weights.clone()
        changed[:, self.sources] += reading @ self.weight
        changed[changed.abs() < _NEGLIGIBLE] = 0
        size = reading.abs() @ self.size + weights.abs() @ self.part.size
        constant, ends = reading @ self.intercept, torch.stack([low, high]).nan_to_num(0.0, 0.0, 0.0)
        margin = 4 * summing_error(len(self.part)) * (size + ends.abs().sum(0))
        margin += _NEGLIGIBLE * (self.part.size.sum() + self.size.sum())
        slabs = zip(changed, low - constant - margin, high - constant + margin, strict=True)
        return [_constraint(*slab) for slab in slabs if slab[0].any()]
