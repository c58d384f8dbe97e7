"""Choosing where to split a subproblem, and splitting it.

A split is one of the box's ranges: an input's x, x' or step, cut in the middle; a neuron's z or z', cut
at zero; or, under a sigmoid, a logit, cut in the middle.
"""

import torch
from torch import Tensor

from .problem import Problem
from .propagate import Propagation

CANDIDATES = 6
INPUT_BONUS = 1.6
"""Splitting an input also settles neurons further down the tree, which one step's gain does not show."""
STEP_SHARE = 0.06
"""The part of all slack that is put down to the range of a step."""
FAR = 10.0
"""Beyond this many times the cutoff only splits of x and x' make headway, whatever one step gains."""
KINK_SHARE = 0.5
TRUST = 0.5
"""The power to which a split's measured pay-off enters its score."""
PRIOR_TRIALS = 2.4
MEMORY = 0.9999


class Brancher:
    """Scores splits by the slack they remove, times how well such scores have paid off (pseudo-costs)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, chain = problem, problem.fast
        self.whole = torch.zeros_like(problem.chain.slope[:, 0])
        self.whole[chain.inputs] = problem.space.integer[:, 0]
        self.kinked = (chain.bend != 0).to(chain.bend)
        sizes = torch.tensor([chain.n, *(len(stage.bias) for stage in chain.stages)], device=problem.device)
        column = torch.arange(3 * chain.rows, device=problem.device) % 3
        self.kind = 2 * torch.repeat_interleave(3 * sizes) + (column == 2)
        self.worth = torch.ones_like(self.kind).to(chain.bend)
        self.record = chain.bend.new_zeros(3, 3 * chain.rows)  # gains, promises and trials

    def choose(
        self, box: Tensor, varies: Tensor, gap: Tensor, found: Propagation, cost: Tensor, far: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best splits of each subproblem, and about how much each would lower the bound."""
        fast, n, tiny = self.problem.fast, self.problem.chain.n, torch.finfo(gap.dtype).tiny
        width, varies = (box[1] - box[0]).to(gap), varies.to(gap)
        per_width = (gap / (width[:, :2] + tiny)).flatten(1)
        score, possible = torch.zeros_like(width), torch.zeros_like(width)

        blame = self._blame(per_width, gap, width[:n, :2], found) * 0.5
        score[:n, 0] = blame[:, 0] + blame[:, 1] * (1 - varies)
        score[:n, 1] = blame[:, 1]
        score[:n, 2] = gap.sum((0, 1)) * STEP_SHARE * (width[:n, 2] / (box[:, :n, 2].abs().amax(0) + tiny))
        # Where no neuron has slack, what is left is integrality.
        score[:n].addcmul_(cost.abs().to(gap), width[:n], value=1e-4)
        possible[:n] = (box[1, :n] - box[0, :n] - 1e-13 * found.size[:n, None]).sign().clamp_(min=0)
        possible[:n, 1:] *= varies[:, None]
        possible[:n, 2] *= far <= 1

        lower, upper = box[:, :, :2]
        depth = torch.minimum(-lower, upper).to(gap).clamp_(min=0).mul_(self.kinked[:, None])
        score[n:, :2], possible[n:, :2] = gap[n:], depth[n:].sign()
        for stage, after in zip(fast.stages[:-2], fast.stages[1:-1], strict=True):
            # Settling a neuron narrows the next layer too.
            passed = (after.magnitude.T @ per_width[after.rows]).unflatten(1, (2, -1))
            score[stage.rows, :2].addcmul_(passed, depth[stage.rows], value=KINK_SHARE)
        if self.problem.goals.anchored:
            possible[fast.logits, :2] = (gap * (width[:, :2] - 1e-6))[fast.logits].sign().clamp_(min=0)

        score = score.nan_to_num_(0.0).mul_(possible.nan_to_num_(0.0)).add_(possible - 1).flatten(0, 1)
        ranked = (score * self.worth[:, None]).T.contiguous()
        ranked[:, : 3 * n] *= INPUT_BONUS * far[:, None]
        # The best input is always second in line, so that trials can correct a score that neglects inputs.
        best, place = ranked[:, : 3 * n].max(1, keepdim=True)
        ranked.scatter_(
            1, place, torch.where(best >= 0, best.maximum(0.999 * ranked.amax(1, keepdim=True)), best)
        )
        choice = ranked.topk(CANDIDATES, 1).indices.T
        return choice, score.gather(0, choice)

    def _blame(self, per_width: Tensor, gap: Tensor, width: Tensor, found: Propagation) -> Tensor:
        """A neuron's slack shrinks with its range, so the inputs share it by their parts in that range."""
        first, *later = self.problem.fast.stages
        blame = (first.magnitude.T @ per_width[first.rows]) * width.flatten(1)
        members = blame.shape[1]
        if found.composed is not None:
            blame += (found.composed.to(gap) * per_width[later[0].rows, None]).sum(0)
        if found.substituted:
            by_member = blame.new_zeros(members, len(blame))
            for place, parts in found.substituted:
                share = per_width.view(-1).index_select(0, place) * (place >= first.rows.stop * members)
                by_member.index_add_(0, place % members, parts.to(gap).mul_(share[:, None]))
            blame += by_member.T
        # The rest of a deep neuron's range comes from earlier neurons' slack, and so from the inputs too.
        blame *= (gap.sum(0).flatten() / blame.sum(0)).nan_to_num_(1.0, 1.0).clamp_(min=1)
        return blame.view_as(width)

    def split(self, box: Tensor, choice: Tensor, upper_half: Tensor) -> None:
        """Cut each box in place, keeping the upper half where upper_half is true and else the lower."""
        lower, upper = box.flatten(1, 2)
        row, choice = choice // 3, choice[None]
        low, high = lower.gather(0, choice), upper.gather(0, choice)
        cut = low.lerp(high, 0.5) * (1 - self.kinked[row, 0])
        # Between two whole numbers, so that the halves of an integer range do not share a value.
        cut = cut.lerp(cut.floor() + 0.5, self.whole[row] * (high - low > 0.9))
        lower.scatter_(0, choice, torch.where(upper_half, cut.maximum(low), low))
        upper.scatter_(0, choice, torch.where(upper_half, high, cut.minimum(high)))

    def bonus(self, choice: Tensor, far: Tensor) -> Tensor:
        return torch.where(choice < 3 * self.problem.chain.n, INPUT_BONUS * far, 1.0)

    def learn(self, choice: Tensor, promise: Tensor, gain: Tensor) -> None:
        """promise and gain are relative to the parent's distance from being pruned."""
        trials = torch.stack([gain, promise.nan_to_num(0.0).clamp(0, 10), torch.ones_like(gain)])
        record = self.record.mul_(MEMORY ** len(choice)).index_add_(1, choice, trials.to(self.record))
        # A split that is seldom tried counts as typical of its layer, and a layer as typical of all.
        overall = record.sum(1, keepdim=True)
        prior = overall[:2] / overall[2] + 1e-9
        kinds = record.new_zeros(3, 2 * len(self.problem.chain.stages) + 2).index_add_(1, self.kind, record)
        prior = ((kinds[:2] + PRIOR_TRIALS * prior) / (kinds[2] + PRIOR_TRIALS)).index_select(1, self.kind)
        gained, promised = record[:2] + PRIOR_TRIALS * prior
        self.worth = (gained / promised) ** TRUST


def farness(change: Tensor, needed: Tensor) -> Tensor:
    """The factor by which input splits are favoured for bounds that are FAR off."""
    return (change.abs() / (FAR * needed.abs())).nan_to_num(1.0).clamp(1, 1e4).float()
