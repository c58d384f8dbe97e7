"""Which dropped inputs to predict from kept ones, and which inputs are best kept. Nothing here is proved.

The linked inputs are taken to fill an ellipsoid {centre + axes @ u, |u| ≤ 1}. Predicting some by regression
on the others leaves the part of their axes that is orthogonal to the kept rows of `axes`. For rows of slopes
G, the cost of a kept set is |G @ what is left|²: the squares of what a linear model could still move by.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from ..budget import Budget
from ..domain import Domain, Ellipsoid
from .choice import Prediction, Unit

_MOST_LINKED = 1000
_SAMPLES = 4096
_RIDGE = 1e-13  # lets an exact equality be factorised
_GAIN = 0.9  # a prediction from samples must leave at most this share of the input's range


class Predictor:
    def __init__(self, shape: Ellipsoid, count: int, fixed: Collection[int], samples: Tensor | None) -> None:
        self._shape, self._fixed, self._samples = shape, set(fixed), samples
        self._row = {column: row for row, column in enumerate(shape.columns)}
        self.columns = torch.tensor(list(shape.columns), device="cpu")
        self.axes = shape.radius * shape.axes
        self.centre = shape.centre.new_zeros(count).index_put((self.columns,), shape.centre)
        self.even = samples is None  # whether the region is symmetric about the centre

    @classmethod
    def of_domain(cls, domain: Domain, categories: Tensor, fixed: Collection[int]) -> "Predictor | None":
        """None if the domain ties no inputs together. Those in `fixed` are never predicted."""
        if domain.ellipsoid is not None and not domain.constraints:
            fits = 1 < len(domain.ellipsoid.columns) <= _MOST_LINKED
            return cls(domain.ellipsoid, len(domain), fixed, None) if fits else None
        linked = _linked(domain) & ~categories
        if not 1 < linked.sum() <= _MOST_LINKED:
            return None
        samples = domain.sample(_SAMPLES, torch.Generator().manual_seed(0))
        spread = samples.std(0)
        columns = (linked & (spread > 0)).nonzero()[:, 0]
        if len(columns) < 2:
            return None
        centre, spread = samples[:, columns].mean(0), spread[columns]
        standard = (samples[:, columns] - centre) / (spread * _SAMPLES**0.5)
        ridge = (_RIDGE**0.5 * torch.ones_like(spread)).diag()
        axes = spread[:, None] * torch.linalg.qr(torch.cat([standard, ridge])).R.T
        # A uniform variable reaches √3 times its standard deviation.
        return cls(Ellipsoid(tuple(columns.tolist()), centre, axes, 3**0.5), len(domain), fixed, samples)

    def links(self, unit: Unit) -> bool:
        return unit[0] in self._row and unit[0] not in self._fixed

    def of(self, columns: Unit) -> Prediction | None:
        """The prediction of those of the dropped columns that gain by one."""
        targets = sorted(self._row.keys() & set(columns) - self._fixed)
        sources = sorted(self._row.keys() - set(columns))
        if not targets or not sources:
            return None
        weight, _ = self._shape.regression(targets, sources)
        prediction = Prediction(tuple(targets), tuple(sources), weight, self.centre[sources])
        if self._samples is None:
            return prediction
        values = self._samples[:, targets]
        gains = _range(values - prediction.change(self._samples)) < _GAIN * _range(values)
        targets = [column for column, gain in zip(targets, gains, strict=True) if gain]
        return (
            Prediction(tuple(targets), tuple(sources), weight[gains], prediction.origin) if targets else None
        )

    def square(self, prediction: Prediction | None) -> Tensor:
        """The prediction's weights with a row and a column for every linked input."""
        weight = torch.zeros_like(self.axes)
        if prediction:
            weight[self._rows(prediction.targets)[:, None], self._rows(prediction.sources)] = (
                prediction.weight
            )
        return weight

    def uphill(self, x: Tensor, slope: Tensor, across: Tensor) -> Tensor:
        """`across` (..., n), with the linked inputs heading for where this slope is highest."""
        axes, columns = self.axes.to(x), self.columns.to(x.device)
        direction = torch.nn.functional.normalize(slope[..., columns] @ axes, dim=-1, eps=1e-300) @ axes.T
        # A shape that is only fitted to samples says which way to go, but not how far.
        way = direction - (x - self.centre.to(x))[..., columns] * self.even
        return across.index_copy(-1, columns, 2 * way)

    def _rows(self, columns: Collection[int]) -> Tensor:
        return torch.tensor([self._row[i] for i in columns if i in self._row], dtype=torch.long, device="cpu")

    def order(self, slopes: Tensor, forced: Unit, free: Collection[int], clock: Budget) -> dict[int, float]:
        """The free linked columns as they are best dropped one by one, and what each adds to the cost.

        Column k of the inverse of `axes` is orthogonal to all rows but k, so it is what dropping k frees.
        """
        freed = torch.linalg.inv(self.axes)
        effect, columns = slopes[:, self.columns].clone(), self.columns.tolist()
        waiting = torch.zeros_like(self.columns, dtype=torch.bool)
        waiting[self._rows(free)] = True
        ahead, costs = self._rows(forced).tolist(), {}
        while waiting.any():
            lengths = freed.square().sum(0)
            cost = (
                (effect.square().sum(0) / lengths).nan_to_num(1e300, 1e300).masked_fill(~waiting, torch.inf)
            )
            row = ahead.pop() if ahead else int(cost.argmin())
            if waiting[row]:
                costs[columns[row]], waiting[row] = float(cost[row]), False
            if clock.spent:
                return costs | {columns[i]: float(cost[i]) for i in cost.argsort().tolist() if waiting[i]}
            overlap = freed[:, row] @ freed / lengths[row]
            freed, effect = (part - part[:, row, None] * overlap for part in (freed, effect))
        return costs

    def cost(self, slopes: Tensor, dropped: Unit) -> float:
        basis = torch.linalg.qr(self.axes[self._rows(sorted(self._row.keys() - set(dropped)))].T).Q
        effect = slopes[:, self.columns] @ self.axes
        return float((effect - effect @ basis @ basis.T).square().sum())

    def swaps(
        self, slopes: Tensor, dropped: Unit, free: Collection[int], count: int
    ) -> list[tuple[float, Unit]]:
        """The best sets that differ by one swap among the free columns, with their costs over this set's.

        Dropping the kept k frees the unit vector v_k. Keeping j then binds the direction of
        left_j + (axes_j · v_k)·v_k, where left_j is the part of its axes that the present set leaves.
        """
        linked, gone = self._row.keys(), set(dropped)
        kept, returning = sorted(linked - gone), sorted(linked & gone & set(free))
        leaving = [place for place, column in enumerate(kept) if column in free]
        if not leaving or not returning:
            return []
        basis, triangle = torch.linalg.qr(self.axes[self._rows(kept)].T)
        freed = torch.linalg.solve_triangular(triangle, basis.T, upper=True)[leaving]
        freed = torch.nn.functional.normalize(freed, dim=1, eps=1e-300)
        effect, rows = slopes[:, self.columns] @ self.axes, self.axes[self._rows(returning)]
        left, along = rows - rows @ basis @ basis.T, rows @ freed.T
        of_left, of_freed = left @ effect.T, freed @ effect.T
        added = of_freed.square().sum(1)
        bound = of_left.square().sum(1, keepdim=True) + along * (2 * of_left @ of_freed.T + along * added)
        change = added - bound / (left.square().sum(1, keepdim=True) + along.square())
        ratio = (1 + change / (effect - effect @ basis @ basis.T).square().sum()).nan_to_num(torch.inf)
        best, places = ratio.flatten().topk(min(count, ratio.numel()), largest=False)
        pairs = (divmod(place, len(leaving)) for place in places.tolist())
        sets = (tuple(sorted(gone - {returning[j]} | {kept[leaving[k]]})) for j, k in pairs)
        return list(zip(best.tolist(), sets, strict=True))


def _range(values: Tensor) -> Tensor:
    return values.amax(0) - values.amin(0)


def _linked(domain: Domain) -> Tensor:
    """The inputs that a constraint or an ellipsoid reads, or on which the parts of a union differ."""
    linked = torch.zeros_like(domain.integer)
    for part in domain.parts:
        linked |= part.linear[0].any(0) | (part.lower != domain.lower) | (part.upper != domain.upper)
        if part.ellipsoid is not None:
            linked[list(part.ellipsoid.columns)] = True
    return linked
