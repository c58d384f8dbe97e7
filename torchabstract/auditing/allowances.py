"""How far the model as it really runs can be from the exact network, wherever the rows lie."""

from functools import cached_property

from torch import Tensor

from .. import search
from ..analysis.study import Study
from ..domain import Domain


class Allowances:
    """Errors (n_outputs,) of one run. A smaller box has a smaller bound, but each bound takes time."""

    def __init__(self, study: Study, domain: Domain, *, engine: bool) -> None:
        """study's own domain covers all rows. Without `engine`, plain intervals do."""
        self._study, self._domain, self._engine = study, domain, engine

    @cached_property
    def everywhere(self) -> Tensor:
        return self._over(self._study.domain)

    @cached_property
    def inside(self) -> Tensor:
        """For the rows in the domain, so that one far outlier costs them nothing."""
        return self.everywhere if self._domain == self._study.domain else self._over(self._domain)

    def within(self, box: Tensor) -> Tensor:
        """For one region (2, n)."""
        lowered = self._study.lowered.over(*box)
        return lowered.rounding() + lowered.drift

    def _over(self, domain: Domain) -> Tensor:
        study, bounds = self._study, None
        if self._engine:
            found = search.neuron_bounds(study.network, domain, budget=study.budget.share(0.05))
            bounds = [(low[0], high[0]) for low, high in found]
        lowered = study.lowered.over(domain.lower, domain.upper)
        return lowered.rounding(bounds) + lowered.drift_given(bounds)
