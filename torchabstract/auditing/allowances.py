"""How far the model as it really runs can be from the exact network, wherever the rows lie."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .. import search
from ..activations import Interval
from ..analysis.study import Study
from ..domain import Domain
from .chunk import Chunk
from .pieces import Cutter
from .points import batches


class Errors(NamedTuple):
    """Each (n_outputs,), for one run."""

    rounding: Tensor  # from the model as it runs to the model in exact arithmetic
    drift: Tensor  # from there to the network

    @property
    def total(self) -> Tensor:
        return self.rounding + self.drift


class Allowances:
    """A smaller box has a smaller bound, but each bound takes time."""

    def __init__(
        self, study: Study, domain: Domain, cutters: Mapping[tuple[int, ...], Cutter], *, engine: bool
    ) -> None:
        """study's own domain covers all rows. Without `engine`, plain intervals do for both domains."""
        self._study, self._domain, self._cutters, self._engine = study, domain, cutters, engine

    @cached_property
    def everywhere(self) -> Errors:
        return self._over(self._study.domain)

    @cached_property
    def inside(self) -> Errors:
        """For the rows in the domain, so that one far outlier costs them nothing."""
        return self.everywhere if self._domain == self._study.domain else self._over(self._domain)

    def within(self, chunk: Chunk, cells: Tensor) -> Errors:
        """For the regions of some cells."""
        boxes = chunk.boxes[cells]
        low, high = boxes[:, 0].amin(0), boxes[:, 1].amax(0)
        network, found = self._study.network, self._cutters[chunk.columns].neurons(chunk, cells)
        if chunk.points is not None:
            found = (network.intervals(part, part) for part in batches(network, chunk.points[cells]))
        return self._errors(low, high, None if found is None else _hull(found))

    def _over(self, domain: Domain) -> Errors:
        study, bounds = self._study, None
        if self._engine:
            found = search.neuron_bounds(study.network, domain, budget=study.budget.share(0.05))
            bounds = [(low[0], high[0]) for low, high in found]
        return self._errors(domain.lower, domain.upper, bounds)

    def _errors(self, low: Tensor, high: Tensor, bounds: list[tuple[Tensor, Tensor]] | None) -> Errors:
        lowered = self._study.lowered.over(low, high)
        return Errors(lowered.rounding(bounds), lowered.drift_given(bounds))


def _hull(found: Iterator[list[Interval]]) -> list[tuple[Tensor, Tensor]]:
    """For each layer, bounds that hold in all batches."""
    parts = [[torch.stack([low.amin(0), -high.amax(0)]) for low, high in bounds] for bounds in found]
    layers = (torch.stack(ends).amin(0).cpu() for ends in zip(*parts, strict=True))
    return [(low, -negated) for low, negated in layers]
