"""Choosing where to split a subproblem, and splitting it."""

import torch
from torch import Tensor

from .multipliers import Solution
from .knobs import K
from .problem import Problem
from .propagate import Propagation

CANDIDATES = 16


class Brancher:
    """Scores splits by the slack they remove, times how well such scores have paid off so far."""

    def __init__(self, problem: Problem) -> None:
        self.problem, chain = problem, problem.chain
        self.whole = torch.zeros_like(chain.slope[:, 0])
        self.whole[chain.inputs] = problem.space.integer[:, 0]
        self.at_kink = (chain.bend[:, 0] != 0).double()
        self.promised = problem.fast.slope.new_zeros(3 * chain.rows)
        self.gained = torch.zeros_like(self.promised)
        self.tried = torch.zeros_like(self.promised)
        sizes = torch.tensor([3 * chain.n, *(3 * len(s.bias) for s in chain.stages)], device=problem.device)
        self.layer = 2 * torch.repeat_interleave(sizes) + (torch.arange(3 * chain.rows) % 3 == 2)
        self.bias = torch.ones_like(self.promised)
        self.bias[: 3 * chain.n] = K.bias
        self.worth = self.bias.clone()

    def scores(self, box: Tensor, which: Tensor, primal: Solution, found: Propagation, cost: Tensor) -> Tensor:
        """(rows, 3, batch): about how much each split would lower the bound; negative if it is not possible."""
        fast, n, batch = self.problem.fast, self.problem.chain.n, len(which)
        dtype, tiny = primal.gap.dtype, torch.finfo(primal.gap.dtype).tiny
        width = (box[1] - box[0]).to(dtype)
        gap = primal.gap
        score = torch.zeros_like(width)
        # A neuron's slack shrinks with its range, so its inputs share it by their part in that range.
        first = fast.stages[0]
        per_width = (gap / (width[:, :2] + tiny)).flatten(1)
        blame = (first.magnitude.T @ per_width[first.rows]).view(n, 2, batch) * width[:n, :2]
        by_member = blame.new_zeros(2 * batch, n)
        for place, reach in found.reach:
            if reach is not None:
                share = per_width.view(-1).index_select(0, place) * (place >= first.rows.stop * 2 * batch)
                by_member.index_add_(0, place % (2 * batch), reach.to(dtype) * share[:, None])
        blame = (blame + by_member.T.view(n, 2, batch)) * 0.5
        if found.second is not None:
            blame += (found.second.to(dtype) * per_width[fast.stages[1].rows, None]).sum(0).view(n, 2, batch) * 0.5
        elif not found.reach:
            blame *= gap.sum(0) / (gap[first.rows].sum(0) + tiny)
        varies = self.problem.space.varies(which).to(dtype)
        score[:n, 0] = blame[:, 0] + blame[:, 1] * (1 - varies)
        score[:n, 1] = blame[:, 1] * varies
        score[:n, 2] = gap.sum((0, 1)) * varies * K.tsplit * (width[:n, 2] / (box[:, :n, 2].abs().amax(0) + tiny))
        score[:n] += (cost.abs().to(dtype) * width[:n]).mul_(1e-4)
        lower, upper = box[:, n:, :2].to(dtype)
        depth = torch.minimum(-lower, upper).clamp_(min=0).mul_(self.at_kink[n:, None, None].to(dtype))
        score[n:, :2] = gap[n:]
        for stage, after in zip(fast.stages[:-2], fast.stages[1:-1], strict=True):
            passed = (after.magnitude.T @ per_width[after.rows]).view(-1, 2, batch)
            own = slice(stage.rows.start - n, stage.rows.stop - n)
            score[stage.rows, :2].addcmul_(passed, depth[own], value=K.indirect * 0.5)
        possible = torch.zeros_like(score)
        possible[n:, :2] = depth.sign()
        if self.problem.goals.anchored:
            possible[fast.logits, :2] = (gap[fast.logits] * (width[fast.logits, :2] - 1e-6)).sign().clamp_(min=0)
        possible[:n] = (box[1, :n] - box[0, :n] - 1e-13 * found.size[:n, None]).sign().clamp_(min=0)
        possible[:n, 1:] *= varies[:, None]
        return score.nan_to_num_(0).mul_(possible).add_(possible - 1)

    def choose(self, score: Tensor) -> tuple[Tensor, Tensor]:
        score = score.flatten(0, 1)
        ranked = (score * self.worth[:, None]).T.contiguous()
        choice = ranked.topk(min(self.k, len(score)), 1).indices.T
        return choice, score.gather(0, choice)

    k = CANDIDATES

    def split(self, box: Tensor, choice: Tensor, which: Tensor, upper_half: Tensor) -> None:
        """Cut each box in place, keeping the upper half where upper_half is 1 and else the lower."""
        lower, upper = box.flatten(1, 2)
        row, choice = choice // 3, choice[None]
        low, high = lower.gather(0, choice)[0], upper.gather(0, choice)[0]
        cut = low.lerp(high, 0.5) * (1 - self.at_kink[row])
        # Between two whole numbers, so that the halves of an integer range do not share a value.
        cut = cut.lerp(cut.floor() + 0.5, self.whole[row] * (high - low > 0.9))
        lower.scatter_(0, choice, low.lerp(cut, upper_half)[None])
        upper.scatter_(0, choice, cut.lerp(high, upper_half)[None])

    def learn(self, choice: Tensor, promise: Tensor, gain: Tensor) -> None:
        """promise and gain are relative to the parent's distance from being pruned."""
        keep = K.memory ** len(choice)
        self.promised.mul_(keep).index_add_(0, choice, promise.to(self.promised))
        self.gained.mul_(keep).index_add_(0, choice, gain.to(self.gained))
        self.tried.mul_(keep).index_add_(0, choice, torch.ones_like(promise).to(self.gained))
        layers = 2 * len(self.problem.chain.stages) + 2
        totals = torch.stack([self.gained, self.promised, self.tried])
        prior = totals.sum(1, keepdim=True)
        prior = prior[:2] / (prior[2] + 1e-9) + 1e-9
        by_layer = totals.new_zeros(3, layers).index_add_(1, self.layer, totals)
        prior = ((by_layer[:2] + K.prior_n * prior) / (by_layer[2] + K.prior_n))[:, self.layer]
        gained, promised = totals[:2] + K.prior_n * prior
        self.worth = (gained / promised) ** K.learn * self.bias
