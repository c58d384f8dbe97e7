"""The hunt for witnesses: gradient ascent on a smoothed network, then moves of single inputs."""

import time

import torch
from torch import Tensor

from .problem import Problem
from .witnesses import LEADS, Witnesses

HOTTEST, COLDEST, FADE = 2.0, 0.04, 0.02
"""The range of a start's smoothing, in units of each neuron's spread, and the part left at the end."""
PACE, SLOWEST, DECAY = 0.45, 0.1, 0.07
OWN, BORROWED, LED = 0.25, 0.3, 0.2
"""The shares of starts near the question's best pair, near another's, and at a relaxation's maximiser."""
TRIALS = 16


class Ascent:
    def __init__(self, problem: Problem, witnesses: Witnesses) -> None:
        self.problem, self.witnesses = problem, witnesses
        self.space, self.dtype = problem.witness_space, problem.fast.slope.dtype
        self.width = self.space.upper - self.space.lower
        self.spreads = []
        h = problem.samples.to(self.dtype).T
        for stage in problem.fast.stages:
            z = torch.addmm(stage.bias, stage.weight, h)
            self.spreads.append(z.std(1, keepdim=True).clamp(min=torch.finfo(self.dtype).tiny ** 0.4))
            h = z * stage.slope + z.clamp(min=0) * stage.bend

    def hunt(self, which: Tensor, starts: int, steps: int) -> None:
        """Climb from `starts` pairs for each question, then polish the best of each."""
        pairs, goal = self._starts(which.repeat(starts))
        self.witnesses.offer(pairs, goal)
        pairs = self._climb(pairs, goal, steps)
        value = self.witnesses.offer(pairs, goal).view(starts, -1)
        if self.space.discrete:
            best = value.topk(max(1, starts // TRIALS), 0).indices * len(which)
            best = (best + torch.arange(len(which), device=which.device)).flatten()
            self._polish(pairs[:, :, best], goal[best], steps // 3)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(
            shape, generator=self.problem.generator, dtype=self.dtype, device=self.problem.device
        )

    def _pick(self, count: int | Tensor, batch: int) -> Tensor:
        return (self._random(batch).double() * count).long()

    def _starts(self, which: Tensor) -> tuple[Tensor, Tensor]:
        space, goals, known, batch, n = (
            self.space,
            self.problem.goals,
            self.witnesses,
            len(which),
            len(self.space),
        )
        # Fresh points range from uniform to nearly all corners.
        share = (self._random(n, batch) - 0.5) / self._random(batch).square().clamp(min=0.01)
        x = space.lower + self.width * (share + 0.5).clamp(0, 1)
        ends = (self._random(n, 2, batch) * 3 - 1).clamp(0, 1)
        ends = ends.lerp(ends.new_tensor([[1.0], [0.0]]), self._random(batch).round())
        ends = ends.lerp(torch.stack([ends.amax(1), ends.amin(1)], 1), space.ordered[which].to(ends))
        moved = space.lower[:, None] + self.width[:, None] * ends
        goal = goals.first[which] + self._pick(goals.counts[which], batch)

        kind = self._random(batch)
        own, source = kind < OWN, self._pick(len(known.lower), batch)
        keep = (self._random(n, batch) > 0.4 * self._random(batch) ** 3) & (kind < OWN + BORROWED)
        x = x.lerp(known.best(torch.where(own, which, source))[:, 0], keep.double())
        moved = moved.lerp(known.best(which), (keep & own).double()[:, None])
        pairs, goal = (
            x[:, None].lerp(moved, space.varies(which)[:, None]),
            torch.where(own, known.goal[which], goal),
        )

        led = (kind > 1 - LED) & (known.lead_count[which] > 0)
        place = self._pick(known.lead_count[which].clamp(max=LEADS), batch)
        lead, lead_goal = known.lead(which, place)
        return torch.where(led, lead, pairs), torch.where(led, lead_goal, goal)

    def _gradient(self, pairs: Tensor, row: Tensor, blurs: list[Tensor]) -> Tensor:
        """The gradient of row·(f(x) − f(x')), with relu(z) smoothed to (z + √(z² + blur)) / 2."""
        fast = self.problem.fast
        h, slopes = pairs.flatten(1), []
        for stage, blur in zip(fast.stages[:-1], blurs, strict=False):
            z = torch.addmm(stage.bias, stage.weight, h)
            root = torch.addcmul(blur, z, z).sqrt_()
            h, slope = z.lerp(root, 0.5), (z / root).add_(1).mul_(0.5)
            if not stage.relu:
                h, slope = h * stage.bend + z * stage.slope, slope * stage.bend + stage.slope
            slopes.append(slope)
        last, cost = fast.stages[-1], torch.cat([row, -row], 1)
        if head := fast.network.head:
            # A flatter head keeps a gradient where the true one is saturated.
            logits = torch.addmm(last.bias, last.weight, h) / (1 + blurs[-1].mean(0).sqrt())
            cost = head.weight.T @ cost
            if head.kind == "softmax":
                share = logits.softmax(0)
                cost = share * (cost - (share * cost).sum(0))
            else:
                cost = cost / (1 + (self.problem.goals.gain * logits).clamp(-20, 20).cosh())
        for stage, slope in zip(fast.stages[:0:-1], reversed(slopes), strict=True):
            cost = (stage.weight.T @ cost).mul_(slope)
        return (fast.stages[0].weight.T @ cost).view_as(pairs)

    def _climb(self, pairs: Tensor, goal: Tensor, steps: int) -> Tensor:
        """Adam on the inputs while the smoothing fades and integers harden. Each start has its own heat."""
        space, dtype, batch = self.space, self.dtype, len(goal)
        which, row = self.problem.goals.question[goal], self.problem.goals.output_row(goal)
        row = (row / row.abs().amax(0)).nan_to_num_(0.0).to(dtype)
        box = space.box(which).to(dtype)
        (lower, upper), (least, most) = box[:, :, :2].contiguous(), box[:, :, 2]
        shared, whole = (1 - space.varies(which)).to(dtype)[:, None], space.whole(which)[:, :2].to(dtype)
        pairs = self.witnesses.snap(pairs, goal).to(dtype)
        chill, width = self._random(batch), self.width.to(dtype)[:, None]
        blurs = [
            (spread * (HOTTEST * (COLDEST / HOTTEST) ** chill).repeat(2)).square_() for spread in self.spreads
        ]
        pace = width * (PACE * SLOWEST ** (chill * self._random(batch)))
        unit = width / self.spreads[-1].max()
        moment, square = torch.zeros_like(pairs), torch.zeros_like(pairs)
        for step in range(steps):
            if time.monotonic() > self.problem.deadline:
                break
            point = (
                pairs.lerp(pairs.round(), whole * (0.7 * (step / steps) ** 2)) if space.discrete else pairs
            )
            gradient = self._gradient(point, row, blurs)
            gradient = gradient.addcmul(gradient.flip(1), shared).mul_(unit)
            moment.lerp_(gradient, 0.45)
            square.lerp_(gradient.square_().add_(1e-30), max(0.1, 1 / (step + 1)))
            pairs.addcmul_(square.rsqrt().mul_(moment), pace, value=DECAY ** (step / steps)).clamp_(
                lower, upper
            )
            if space.simplices:
                space.simplices.normalize(pairs)
            x, other = pairs.unbind(1)
            over = x - other
            over -= over.clamp(least, most)
            x.sub_(over, alpha=0.5)
            other.add_(over, alpha=0.5)
            for blur in blurs:
                blur.mul_(FADE ** (2 / steps))
        return pairs

    def _polish(self, pairs: Tensor, goal: Tensor, rounds: int) -> None:
        """Move one or two inputs at a time, by whole steps for integers, and keep what helps."""
        witnesses, space, n, count = self.witnesses, self.space, len(self.space), len(goal)
        goal, batch = goal.repeat(TRIALS), count * TRIALS
        shared = 1 - space.varies(self.problem.goals.question[goal])
        members = torch.arange(count, device=goal.device)
        for _ in range(rounds):
            if time.monotonic() > self.problem.deadline:
                break
            signs = (self._random(n, 2, batch) - 0.5).sign_() * (self._random(n, 1, batch) < 1.6 / n)
            size = (self._random(n, 2, batch) * -6).exp_() * (1.5 * self.width[:, None])
            move = size.add_(space.integer[:, None] * 0.6).mul_(signs)
            move[:, 1].lerp_(move[:, 0], shared)
            move[:, :, :count] = 0
            tried = pairs.repeat(1, 1, TRIALS).double()
            # At the edge of its range an input can only move inwards.
            free = (
                (tried + move).clamp_(space.lower[:, None], space.upper[:, None]).sub_(tried).sign_().abs_()
            )
            tried = witnesses.snap(tried.addcmul_(move, 2 * free - 1), goal)
            best = witnesses.estimate(tried, goal).view(TRIALS, count).argmax(0)
            pairs = tried[:, :, best * count + members]
        witnesses.offer(pairs, goal[:count])
