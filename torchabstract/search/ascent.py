"""The hunt for witnesses: gradient ascent on a smoothed network, then moves of single inputs."""

import time

import torch
from torch import Tensor

from .knobs import K
from .problem import Problem
from .witnesses import LEADS, Witnesses


class Ascent:
    def __init__(self, problem: Problem, witnesses: Witnesses) -> None:
        self.problem, self.witnesses, self.deadline = problem, witnesses, problem.deadline
        self.space, self.dtype = problem.witness_space, problem.fast.slope.dtype
        self.width = self.space.upper - self.space.lower
        # How far each neuron moves over the domain, which sets the scale of its smoothing.
        self.spreads = []
        h = problem.samples.to(self.dtype).T
        for stage in problem.fast.stages:
            z = torch.addmm(stage.bias, stage.weight, h)
            self.spreads.append(z.std(1, keepdim=True).clamp(min=torch.finfo(self.dtype).tiny ** 0.4))
            h = z * stage.slope + z.clamp(min=0) * stage.bend

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.problem.generator, dtype=self.dtype, device=self.problem.device)

    def _pick(self, count: int | Tensor, batch: int) -> Tensor:
        return (self._random(batch).double() * count).long()

    def starts(self, which: Tensor) -> tuple[Tensor, Tensor]:
        """Pairs and goals: some fresh, some near the best pair of this question or of another."""
        goals, known, batch, n = self.problem.goals, self.witnesses, len(which), len(self.space)
        goal = goals.first[which] + self._pick(goals.counts[which], batch)
        kind, varies = self._random(batch), self.space.varies(which)
        share = (self._random(n, batch) - 0.5) / self._random(batch).square().clamp(min=0.01)
        x = self.space.lower + self.width * (share + 0.5).clamp(0, 1)
        own, borrowed = kind < K.w_own, kind > 1 - K.w_borrow
        source = torch.where(own, which, self._pick(len(known.lower), batch))
        keep = ((self._random(n, batch) > self._random(batch) ** K.w_npow * K.w_noise) & (own | borrowed)).double()
        ends = (self._random(n, 2, batch) * 3 - 1).clamp(0, 1).sort(1, descending=True).values
        ends = torch.where(self._random(batch) < 0.5, ends, ends.new_tensor([[1.0], [0.0]]))
        pairs = x.lerp(known.pair[:, 0, source], keep)[:, None].repeat(1, 2, 1)
        moved = self.space.lower[:, None] + self.width[:, None] * ends
        moved = torch.where(self.space.ordered[which] > 0, moved, moved[:, :, :].lerp(moved.flip(1), self._random(n, 1, batch).round().double()))
        moved = moved.lerp(known.pair[:, :, which], (keep * own)[:, None])
        pairs, goal = pairs.lerp(moved, varies[:, None]), torch.where(own, known.goal[which], goal)
        led = (self._random(batch) < K.w_lead) & (known.lead_count[which] > 0)
        place = self._pick(known.lead_count[which].clamp(max=LEADS), batch)
        lead = known.leads[:, :, which, place].double()
        return pairs.lerp(lead, led.double()), torch.where(led, known.lead_goal[which, place], goal)

    def gradient(self, pairs: Tensor, row: Tensor, widths: list[Tensor]) -> Tensor:
        """The gradient of row·f at both points, with each kink rounded off over its width."""
        fast = self.problem.fast
        h, slopes = pairs.flatten(1), []
        for stage, width in zip(fast.stages[:-1], widths, strict=False):
            z = torch.addmm(stage.bias, stage.weight, h)
            root = torch.addcmul(width, z, z).sqrt_()
            h, slope = z.lerp(root, 0.5), (z / root).add_(1).mul_(0.5)
            if not stage.relu:
                h, slope = h * stage.bend + z * stage.slope, slope * stage.bend + stage.slope
            slopes.append(slope)
        last, cost = fast.stages[-1], torch.cat([row, -row], 1)
        if head := fast.network.head:
            # A flatter head keeps a gradient where the true one is saturated.
            logits = torch.addmm(last.bias, last.weight, h) / (1 + widths[-1].mean(0).sqrt())
            cost = head.weight.T @ cost
            if head.kind == "softmax":
                share = logits.softmax(0)
                cost = share * (cost - (share * cost).sum(0))
            else:
                cost = cost / (1 + (self.problem.goals.gain * logits).clamp(-20, 20).cosh())
        for stage, slope in zip(fast.stages[:0:-1], reversed(slopes), strict=True):
            cost = (stage.weight.T @ cost).mul_(slope)
        return (fast.stages[0].weight.T @ cost).view_as(pairs)

    def climb(self, pairs: Tensor, goal: Tensor, steps: int) -> Tensor:
        """Adam on the inputs while the smoothing fades. Each start has its own heat and pace."""
        space, dtype, batch = self.space, self.dtype, len(goal)
        which, row = self.problem.goals.question[goal], self.problem.goals.output_row(goal).to(dtype)
        row = row / row.abs().amax(0).clamp(min=1e-30)
        box = space.box(which).to(dtype)
        (lower, upper), (least, most) = box[:, :, :2].contiguous(), box[:, :, 2]
        shared = (1 - space.varies(which)).to(dtype)[:, None]
        pairs = self.witnesses.snap(pairs, goal).to(dtype)
        heat = self._random(batch)
        blur = (K.w_hot * K.w_cold**heat).repeat(2)
        widths = [(spread * blur).square_() for spread in self.spreads]
        width = self.width.to(dtype)[:, None]
        pace = width * (K.w_lr * K.w_lrcold ** (heat * self._random(batch)))
        whole = space.integer.to(dtype)[:, None] * (1 - space.pinned(which).to(dtype)[:, None] * pairs.new_tensor([[0], [1]]))
        unit = width / self.spreads[-1].max()
        moment, square = torch.zeros_like(pairs), torch.zeros_like(pairs)
        for step in range(steps):
            if time.monotonic() > self.deadline:
                break
            point = pairs
            if space.discrete:
                point = pairs.lerp(pairs.round(), whole * min(1.0, K.w_hard * (step / steps) ** 2))
            gradient = self.gradient(point, row, widths)
            gradient = gradient.addcmul(gradient.flip(1), shared).mul_(unit)
            moment.lerp_(gradient, K.w_b1)
            square.lerp_(gradient.square_(), max(0.1, 1 / (step + 1)))
            pairs.addcmul_(moment / (square + 1e-30).sqrt_(), pace, value=K.w_decay ** (step / steps))
            pairs.clamp_(lower, upper)
            if space.simplices:
                space.simplices.normalize(pairs)
            delta = pairs[:, 0] - pairs[:, 1]
            over = delta - delta.clamp(least, most)
            pairs[:, 0].sub_(over, alpha=0.5)
            pairs[:, 1].add_(over, alpha=0.5)
            for part in widths:
                part.mul_(K.w_fade ** (2 / steps))
        return pairs

    def polish(self, pairs: Tensor, goal: Tensor, rounds: int, trials: int) -> None:
        """Move one or two inputs at a time, by whole steps for integers, and keep what helps."""
        witnesses, space, n, count = self.witnesses, self.space, len(self.space), len(goal)
        goal, batch = goal.repeat(trials), count * trials
        shared = 1 - space.varies(self.problem.goals.question[goal])
        members = torch.arange(count, device=goal.device)
        for _ in range(rounds):
            if time.monotonic() > self.deadline:
                break
            chosen = self._random(n, 1, batch) < K.w_moves / n
            size = (self._random(n, 2, batch) * -6).exp_() * (1.5 * self.width[:, None])
            move = size.add_(space.integer[:, None] * 0.6).mul_(chosen * (self._random(n, 2, batch) - 0.5).sign())
            move[:, 1].lerp_(move[:, 0], shared)
            move[:, :, :count] = 0
            tried = pairs.repeat(1, 1, trials)
            # At the edge of its range an input can only move inwards.
            stuck = (tried + move).clamp_(space.lower[:, None], space.upper[:, None]).sub_(tried).sign_().abs_()
            tried = witnesses.snap(tried.addcmul_(move, 2 * stuck - 1), goal)
            best = witnesses.estimate(tried, goal).view(trials, count).argmax(0)
            pairs = tried[:, :, best * count + members]
        witnesses.offer(pairs, goal[:count])

    def hunt(self, which: Tensor, starts: int, steps: int) -> None:
        """Climb from `starts` pairs for each question, then polish the best of each."""
        pairs, goal = self.starts(which.repeat(starts))
        self.witnesses.offer(pairs, goal)
        pairs = self.climb(pairs, goal, steps)
        value = self.witnesses.offer(pairs, goal).view(starts, -1)
        elite = max(1, int(starts / K.w_elite))
        best = (value.topk(elite, 0).indices * len(which) + torch.arange(len(which), device=which.device)).flatten()
        if self.space.discrete:
            self.polish(pairs[:, :, best], goal[best], int(steps / K.w_polish), int(K.w_trials))
