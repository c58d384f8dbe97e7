"""The only two ways in which a cell gets a verdict."""

import torch
from torch import Tensor

from ..analysis.study import Study
from ..budget import Budget
from .allowances import Allowances
from .chunk import Chunk, where
from .decisions import Rule
from .points import evaluate


class Judge:
    def __init__(self, study: Study, rule: Rule, allowances: Allowances) -> None:
        self.study, self.rule, self.allowances = study, rule, allowances

    def mark_stable(self, chunk: Chunk, cells: Tensor, clearance: Tensor, budget: Budget) -> None:
        """Given a clearance that holds all over each cell's region.

        Where only the model's rounding stands in the way, it is bounded again, on ever smaller groups of
        those regions and the clearest first.
        """
        clearance, order = clearance.sort(descending=True)
        cells = cells[order]
        for size in (16, 1) if chunk.points is None else (256, 16, 1):
            near = cells[(clearance > 0) & ~(clearance > chunk.allowance[cells])]
            for group in near.split(size) if len(near) > size // 8 else ():
                if not budget.spent:
                    self._tighten(chunk, group)
        chunk.stable[cells] |= clearance > chunk.allowance[cells]

    def _tighten(self, chunk: Chunk, cells: Tensor) -> None:
        own = self.rule.allowance(self.allowances.within(chunk, cells).total)
        chunk.allowance[cells] = chunk.allowance[cells].fmin(own)

    def flipping(self, pairs: Tensor, allowance: Tensor) -> Tensor:
        """Which pairs (cases, 2, n) really get two decisions. Where rounding could tell, the model is run."""
        outputs = evaluate(self.study.network, pairs)
        sure = (outputs.clearance(self.rule) > allowance[:, None]).all(1)
        flips = sure & self.rule.differ(*outputs.values.unbind(1))
        for cases in where(~sure).split(64):
            if len(cases) and not self.study.budget.spent:
                real = self.study.lowered.run(pairs[cases].flatten(0, 1))
                if real.shape[1] == self.study.network.n_outputs:
                    real = real.view(len(cases), 2, -1)
                    flips[cases] = self.rule.differ(*real.unbind(1)) & torch.isfinite(real).all((1, 2))
        return flips
