"""Cheap guesses at which inputs can go and which fill values suit them. Nothing here is proved.

Fill values and bad points play a game: the points climb the error, and the fill values then descend on
the worst of all points so far. Many sets of inputs play at once, along the first axis of every tensor.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..budget import Budget
from ..domain import Domain
from ..network import Network
from .choice import Choice

Unit = tuple[int, ...]
"""Columns that go together: one input, or a one-hot group."""

_WORK = 30_000_000  # multiplications in one pass of a batch, which keeps a step near 10 ms
_CLIMBS, _DESCENTS = 10, 14


@dataclass(frozen=True, eq=False)
class Draft:
    choice: Choice
    estimate: float  # the largest error seen
    points: Tensor  # (count, n): the worst points seen


@dataclass(eq=False)
class _Game:
    dropped: Tensor  # (sets, 1, n), bool
    fill: Tensor  # (sets, 1, n)
    shift: Tensor  # (sets, 1, logits)
    points: Tensor  # (sets, count, n)


class _Adam:
    """Shrinking steps with a short memory. The first step of torch.optim would cost a second."""

    def __init__(self, size: Tensor) -> None:
        self.size, self.mean, self.square = size, torch.zeros_like(size), torch.zeros_like(size)

    def next(self, slope: Tensor) -> Tensor:
        self.mean, self.square = 0.5 * self.mean + 0.5 * slope, 0.8 * self.square + 0.2 * slope.square()
        step, self.size = self.size * self.mean / self.square.sqrt(), 0.8 * self.size
        return step.nan_to_num(0.0, 0.0, 0.0)


class Scout:
    def __init__(self, network: Network, domain: Domain, *, recentre: bool) -> None:
        self.network, self.domain, self.recentre = network, domain.inward(network.dtype), recentre
        self.generator = torch.Generator().manual_seed(0)
        self.lower, self.upper = self.domain.lower.to(network.device), self.domain.upper.to(network.device)
        self.width, self.integer = self.upper - self.lower, domain.integer.to(network.device)
        self.groups = [
            (free, group.at_most_one)
            for group in domain.one_hot.values()
            if (free := [i for i in group.columns if domain.lower[i] < domain.upper[i]])
        ]
        self.centre = self.lower / 2 + self.upper / 2
        for columns, at_most_one in self.groups:
            self.centre[columns] = 1 / (len(columns) + at_most_one)
        self.witnesses = self.lower.new_zeros(0, len(self.lower))
        self.batch = _WORK // sum(
            layer.weight.numel() + 20 * sum(layer.weight.shape) for layer in network.layers
        )

    def sets_at_once(self, wanted: int) -> int:
        """How many of the wanted sets make one batch."""
        return min(max(self.batch // 32, 2), wanted)

    def remember(self, points: Tensor) -> None:
        """Keep a method's witnesses as starting points: what is bad for one set is often bad for others."""
        points = points[:, : len(self.lower)].to(self.lower)
        self.witnesses = torch.cat([points, self.witnesses])[: min(max(self.batch // 16, 16), 256)]

    def draft(self, sets: Sequence[Unit], clock: Budget, rounds: int = 3) -> list[Draft]:
        """Fill values and a shift for each set of columns."""
        size = self.sets_at_once(64)
        drafts = []
        for part in (sets[start : start + size] for start in range(0, len(sets), size)):
            fill, shift = self.centre.repeat(len(part), 1, 1), self.network.layers[-1].bias.new_zeros(1)
            shift = shift.repeat(len(part), 1, len(self.network.layers[-1].bias))
            game = _Game(self._masks(part), fill, shift, self._sample(8).repeat(len(part), 1, 1))
            drafts += self._play(game, part, clock, rounds)
        return drafts

    def redraft(self, draft: Draft, points: Tensor, clock: Budget, rounds: int = 2) -> Draft:
        """Play on, with more points (count, n) that are known to be bad."""
        choice, fill = draft.choice, self.centre.clone()
        fill[list(choice.columns)] = choice.fill.to(fill)
        points = torch.cat([draft.points, points.to(fill)])
        game = _Game(
            self._masks([choice.columns]), fill[None, None], choice.shift.to(fill)[None, None], points[None]
        )
        return self._play(game, [choice.columns], clock, rounds, stride=0.1)[0]

    def _play(
        self, game: _Game, sets: Sequence[Unit], clock: Budget, rounds: int, stride: float = 0.2
    ) -> list[Draft]:
        count = min(max(self.batch // (8 * len(sets)), 4), 32)
        for turn in range(rounds + 1):
            if clock.spent:
                break
            if turn:
                self._descend(game, stride / turn, clock)
            game.points = torch.cat([game.points, self._climb(game, count, clock)], 1)
        if self.recentre and not self.network.head:
            change = self._change(game, game.points)
            game.shift = game.shift + (change.amax(1, keepdim=True) + change.amin(1, keepdim=True)) / 2
        game.fill, game.shift = (
            values.to(self.network.dtype).double().nan_to_num(0.0, 0.0, 0.0)
            for values in (game.fill, game.shift)
        )
        game.fill = game.fill.clamp(self.lower, self.upper)
        errors, worst = self._change(game, game.points).abs().amax(2).sort(1, descending=True)
        return [
            Draft(
                Choice(columns, fill[0, list(columns)].cpu(), shift[0].cpu()),
                float(error[0]),
                points[order[:192]],
            )
            for columns, fill, shift, points, error, order in zip(
                sets, game.fill, game.shift, game.points, errors, worst, strict=True
            )
        ]

    def _change(self, game: _Game, points: Tensor) -> Tensor:
        return self.network(points) - self._reduced(game.dropped, game.fill, game.shift, points)

    def _reduced(self, dropped: Tensor, fill: Tensor, shift: Tensor, points: Tensor) -> Tensor:
        logits = self.network.logits(torch.where(dropped, fill, points)) + shift
        return self.network.head(logits) if self.network.head else logits

    def _climb(self, game: _Game, count: int, clock: Budget) -> Tensor:
        """Bad points for each set: `count` where the error is positive, and as many where it is negative."""
        sets = len(game.points)
        # Gradients say little about a jump to the next integer, so integers get a wider look first.
        fresh = min(self.batch // (2 * sets), 4096) if self.integer.any() else 0
        shared = torch.cat([self.witnesses, self._sample(max(fresh, 4 * count))])
        pool = torch.cat([game.points, shared.expand(sets, -1, -1)], 1)
        change = self._change(game, pool)
        starts = torch.cat(
            [change.amax(2).topk(count).indices, change.amin(2).topk(count, largest=False).indices], 1
        )
        best = pool.take_along_dim(starts[:, :, None], 1)
        best[:, 1::2] = self._sample(count)  # half of the climbs start afresh
        sign = pool.new_tensor([1.0, -1.0]).repeat_interleave(count)[:, None]
        loose, record = best.clone(), torch.full_like(best[:, :, 0], -torch.inf)
        for step in range(_CLIMBS):
            if clock.spent:
                break
            with torch.enable_grad():
                x = self._snap(loose).requires_grad_()
                value = (sign * self._change(game, x)).amax(2)
                (slope,) = torch.autograd.grad(value.sum(), x)
            best, record = torch.where((value > record)[:, :, None], x, best), record.maximum(value)
            loose = (loose + 0.5 * 0.72**step * self.width * slope.sign()).clamp(self.lower, self.upper)
        return best

    def _descend(self, game: _Game, stride: float, clock: Budget) -> None:
        """Move the fill values and the shift to the least smoothed maximum of the error on the points."""
        logits = self.network.logits(game.points)
        target = self.network.head(logits) if self.network.head else logits
        moved = logits - self.network.logits(torch.where(game.dropped, game.fill, game.points))
        reach = (moved.amax(1, keepdim=True) - moved.amin(1, keepdim=True)) * self.recentre
        fill, shift, record = game.fill, game.shift, torch.full_like(game.fill[:, :, :1], torch.inf)
        fill_steps, shift_steps = _Adam(stride * self.width), _Adam(stride * reach)
        for _ in range(_DESCENTS):
            if clock.spent:
                break
            with torch.enable_grad():
                fill, shift = fill.detach().requires_grad_(), shift.detach().requires_grad_()
                error, smooth = self._worst(target - self._reduced(game.dropped, fill, shift, game.points))
                handicap = self._handicap(game.dropped, fill)
                fill_slope, shift_slope = torch.autograd.grad((smooth * handicap).sum(), (fill, shift))
            better, record = error * handicap < record, record.minimum(error * handicap)
            game.fill, game.shift = fill.where(better, game.fill), shift.where(better, game.shift)
            fill = (fill - fill_steps.next(fill_slope)).clamp(self.lower, self.upper)
            shift = shift - shift_steps.next(shift_slope)

    def _handicap(self, dropped: Tensor, fill: Tensor) -> Tensor:
        """A factor from 1, with all real fill values at their centres, to 2 with all at an end.

        Away from the centre proofs are harder, and a gain is often only an accident of the points seen.
        """
        offset = 2 * (fill - self.centre) / self.width.clamp(min=1e-300) * ~self.integer
        return 1 + offset.square().sum(2, keepdim=True) / dropped.sum(2, keepdim=True)

    def _worst(self, change: Tensor) -> tuple[Tensor, Tensor]:
        """The largest error of each set (sets, 1, 1), and a smooth stand-in for it."""
        sides = torch.stack([change, -change])
        centred = self.recentre and not self.network.head  # then the best shift splits the range evenly
        error = sides.amax(2, keepdim=True)
        error = (error.mean(0) if centred else error.amax(0)).amax(2, keepdim=True).detach()
        softness = 0.02 * error + 1e-300
        smooth = (sides / softness).logsumexp(2, keepdim=True)
        smooth = smooth.mean(0) if centred else smooth.logsumexp(0)
        return error, softness * smooth.logsumexp(2, keepdim=True)

    def _masks(self, sets: Sequence[Unit]) -> Tensor:
        masks = torch.zeros(len(sets), 1, len(self.lower), dtype=torch.bool, device="cpu")
        for mask, columns in zip(masks, sets, strict=True):
            mask[0, list(columns)] = True
        return masks.to(self.lower.device)

    def _sample(self, count: int) -> Tensor:
        """Points of the domain. Every other one is a corner, where errors tend to be largest."""
        x = self.domain.sample(count, self.generator).to(self.lower)
        x[::2] = torch.where(x[::2] > self.centre, self.upper, self.lower)
        return x

    def _snap(self, points: Tensor) -> Tensor:
        """Points of the domain near some in its box."""
        snapped = torch.where(self.integer, points.round(), points).clamp(self.lower, self.upper)
        for columns, at_most_one in self.groups:
            largest, place = points[..., columns].max(-1, keepdim=True)
            chosen = (largest > 0.5) | (not at_most_one)
            snapped[..., columns] = torch.zeros_like(points[..., columns]).scatter(
                -1, place, chosen.to(points)
            )
        return snapped
