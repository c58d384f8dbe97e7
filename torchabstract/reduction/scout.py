"""Cheap guesses at which inputs can go and which fill values suit them. Nothing here is proved.

Fill values and bad points play a game: the points climb the error, and the fill values then descend on
the worst of all points so far. Many sets of inputs play at once, along the first axis of every tensor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..budget import Budget
from ..domain import Domain
from ..network import Network
from .choice import Choice, Unit
from .fills import Fills
from .predictor import Predictor

_WORK = 30_000_000  # multiplications in one pass of a batch, which keeps a step near 10 ms
_CLIMBS, _DESCENTS = 10, 14
_RECASTS = 48  # categories that one round tries
_POINTS, _POINT_VALUES = 192, 2**20  # what a draft remembers
_STOCK = 2048  # points of a region, which are dear to draw: each costs the square of the inputs


@dataclass(frozen=True, eq=False)
class Draft:
    choice: Choice
    estimate: float  # the largest error seen
    points: Tensor  # (count, n): the worst points seen
    final: bool = False  # whether the fill values and the shift must stay as they are


@dataclass(eq=False)
class _Game:
    choices: Sequence[Choice]  # as they came in
    dropped: Tensor  # (sets, 1, n), bool
    movable: Tensor  # (sets, 1, n), bool: the fill values that may change
    shifting: Tensor  # (sets, 1, 1), bool: whether the shift may
    weight: Tensor | None  # (sets, linked, linked): the predictions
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
    def __init__(
        self, network: Network, domain: Domain, fills: Fills, predictor: Predictor | None, *, recentre: bool
    ) -> None:
        self.network, self.domain, self.recentre = network, domain.inward(network.dtype), recentre
        self.fills, self.predictor = fills, predictor
        self.generator = torch.Generator().manual_seed(0)
        self.lower, self.upper = (end.to(network.device) for end in (fills.domain.lower, fills.domain.upper))
        self.width, self.integer = self.upper - self.lower, domain.integer.to(network.device)
        self.is_category = fills.is_category.to(network.device)
        self.witnesses = self.lower.new_zeros(0, len(self.lower))
        stock = min(max(2 * _WORK // len(domain) ** 2, 64), _STOCK)
        self._stock = None if domain.is_box else self.domain.sample(stock, self.generator)
        self._recasts = [(unit, fills.options(unit).to(self.lower)) for unit in fills.categories]
        cost = sum(layer.weight.numel() + 20 * sum(layer.weight.shape) for layer in network.layers)
        self.batch = _WORK // (cost + (3 * len(predictor.columns) ** 2 if predictor else 0))

    def sets_at_once(self, wanted: int) -> int:
        """How many of the wanted sets make one batch."""
        return min(max(self.batch // 32, 2), wanted)

    def remember(self, points: Tensor) -> None:
        """Keep a method's witnesses as starting points: what is bad for one set is often bad for others."""
        self.witnesses = torch.cat([points.to(self.lower), self.witnesses])
        self.witnesses = self.witnesses[: min(max(self.batch // 16, 16), 256)]

    def start(self, columns: Unit, values: Tensor) -> Choice:
        """The set with no shift, predicted where it can be, and otherwise filled from `values` (n,)."""
        values, prediction = values.clone(), self.predictor.of(columns) if self.predictor else None
        if prediction and self.predictor:
            values[list(prediction.targets)] = self.predictor.centre[list(prediction.targets)]
        shift = values.new_zeros(len(self.network.layers[-1].bias))
        return Choice(columns, self._exact(values.to(self.lower))[list(columns)].cpu(), shift, prediction)

    def draft(self, sets: Sequence[Unit], clock: Budget, rounds: int = 3) -> list[Draft]:
        """For each set of columns, the fill values and the shift that make the largest error least."""
        size, drafts = self.sets_at_once(64), []
        for first in range(0, len(sets), size):
            choices = [self.start(columns, self.fills.middle) for columns in sets[first : first + size]]
            drafts += self._play(self._game(choices, self.sample(8)), clock, rounds)
        return drafts

    def redraft(self, draft: Draft, points: Tensor, clock: Budget) -> Draft:
        """Play on, with more points (count, n) that are known to be bad."""
        game = self._game([draft.choice], torch.cat([draft.points, points.to(draft.points)]))
        return self._play(game, clock, rounds=2, stride=0.1)[0]

    def assess(self, choice: Choice, clock: Budget, points: Tensor | None = None) -> Draft:
        """The draft of exactly this choice. `points` are some that may be bad for it."""
        game = self._game([choice], self.sample(8) if points is None else points)
        game.movable[:], game.shifting[:] = False, False
        return replace(self._play(game, clock, rounds=1)[0], final=True)

    def error(self, choice: Choice, x: Tensor) -> float:
        """The choice's error at a point."""
        game = self._game([choice], x[None].to(self.lower))
        return float(self._change(game, game.points).abs().max())

    def gradients(self) -> Tensor:
        """(count, n): the slopes of the outputs, in turn, at some points of the domain."""
        x = self.sample(min(max(self.batch // 2, 8), 256))
        with torch.enable_grad():
            y = self.network(x.requires_grad_())
            turn = torch.arange(len(y), device=y.device)[:, None] * max(y.shape[1] // len(y), 1) % y.shape[1]
            return torch.autograd.grad(y.gather(1, turn).sum(), x)[0].nan_to_num(0.0, 0.0, 0.0).cpu()

    def _game(self, choices: Sequence[Choice], points: Tensor) -> _Game:
        sets, count, predictor = len(choices), len(self.lower), self.predictor
        dropped = torch.zeros(sets, 1, count, dtype=torch.bool, device="cpu")
        predicted = dropped.clone()
        for i, choice in enumerate(choices):
            dropped[i, 0, list(choice.columns)] = True
            if choice.prediction:
                predicted[i, 0, list(choice.prediction.targets)] = True
        # The residuals of an ellipsoid lie evenly about 0, and a shift would only add to their bound.
        even = (dropped == predicted).all(2, keepdim=True) & bool(predictor and predictor.even)
        device = self.lower.device
        return _Game(
            choices,
            dropped.to(device),
            (dropped & ~predicted & ~self.fills.is_given).to(device),
            (~even & self.recentre).to(device),
            torch.stack([predictor.square(c.prediction) for c in choices]).to(device) if predictor else None,
            torch.stack([choice.spread(count) for choice in choices])[:, None].to(device),
            torch.stack([choice.shift for choice in choices])[:, None].to(device),
            points.repeat(sets, 1, 1),
        )

    def _play(self, game: _Game, clock: Budget, rounds: int, stride: float = 0.2) -> list[Draft]:
        count = min(max(self.batch // (8 * len(game.choices)), 4), 32)
        for turn in range(rounds + 1):
            if clock.spent:
                break
            if turn and (game.movable.any() or game.shifting.any()):
                self._recast(game, clock)
                self._descend(game, stride / turn, clock)
            game.points = torch.cat([game.points, self._climb(game, count, clock)], 1)
        if not self.network.head:
            change = self._change(game, game.points)
            middle = (change.amax(1, keepdim=True) + change.amin(1, keepdim=True)) / 2
            game.shift = game.shift + middle * game.shifting
        game.fill = self._exact(game.fill)
        game.shift = game.shift.to(self.network.dtype).double().nan_to_num(0.0, 0.0, 0.0)
        errors, worst = self._change(game, game.points).abs().amax(2).sort(1, descending=True)
        most = min(max(_POINT_VALUES // len(self.lower), 8), _POINTS)
        return [
            Draft(
                replace(choice, fill=fill[0, list(choice.columns)].cpu(), shift=shift[0].cpu()),
                float(error[0]),
                points[order[:most]],
            )
            for choice, fill, shift, points, error, order in zip(
                game.choices, game.fill, game.shift, game.points, errors, worst, strict=True
            )
        ]

    def _exact(self, fill: Tensor) -> Tensor:
        return fill.to(self.network.dtype).double().nan_to_num(0.0, 0.0, 0.0).clamp(self.lower, self.upper)

    def _change(self, game: _Game, points: Tensor) -> Tensor:
        return self.network(points) - self._reduced(game, game.fill, game.shift, points)

    def _filled(self, game: _Game, fill: Tensor, points: Tensor) -> Tensor:
        filled = torch.where(game.dropped, fill, points)
        if self.predictor is None or game.weight is None:
            return filled
        linked = self.predictor.columns.to(points.device)
        offsets = (points - self.predictor.centre.to(points))[..., linked]
        return filled.index_add(-1, linked, offsets @ game.weight.mT)

    def _reduced(self, game: _Game, fill: Tensor, shift: Tensor, points: Tensor) -> Tensor:
        logits = self.network.logits(self._filled(game, fill, points)) + shift
        return self.network.head(logits) if self.network.head else logits

    def _climb(self, game: _Game, count: int, clock: Budget) -> Tensor:
        """Bad points for each set: `count` where the error is positive, and as many where it is negative."""
        sets = len(game.points)
        # Gradients say little about a jump to the next integer, so integers get a wider look first.
        fresh = min(self.batch // (2 * sets), 4096) if self.integer.any() else 0
        shared = torch.cat([self.witnesses, self.sample(max(fresh, 4 * count))])
        pool = torch.cat([game.points, shared.expand(sets, -1, -1)], 1)
        change = self._change(game, pool)
        starts = torch.cat(
            [change.amax(2).topk(count).indices, change.amin(2).topk(count, largest=False).indices], 1
        )
        best = pool.take_along_dim(starts[:, :, None], 1)
        best[:, 1::2] = self.sample(count)  # half of the climbs start afresh
        sign = pool.new_tensor([1.0, -1.0]).repeat_interleave(count)[:, None]
        x, loose, record = best.clone(), best.clone(), torch.full_like(best[:, :, 0], -torch.inf)
        for step in range(_CLIMBS):
            if clock.spent:
                break
            with torch.enable_grad():
                value = (sign * self._change(game, x.requires_grad_())).amax(2)
                slope = torch.autograd.grad(value.sum(), x)[0].nan_to_num(0.0)
            x = x.detach()
            best, record = torch.where((value > record)[:, :, None], x, best), record.fmax(value)
            across = self.width * slope.sign()
            if self.predictor:
                across = self.predictor.uphill(x, slope, across)
            # Integers keep their fractions, so that small steps add up to a jump.
            loose = (loose.where(self.integer, x) + 0.5 * 0.72**step * across).clamp(self.lower, self.upper)
            x = self.domain.project(loose.flatten(0, 1).cpu()).to(x).view_as(x)
        return best

    def _recast(self, game: _Game, clock: Budget) -> None:
        """Give each dropped category the value that does best on the points. The inputs take turns."""
        target, tried = self.network(game.points), 0

        def worst(fill: Tensor) -> Tensor:
            return self._worst(game, target - self._reduced(game, fill, game.shift, game.points))[0]

        for _ in self._recasts:
            if tried >= _RECASTS or clock.spent:
                break
            unit, options = self._recasts[0]
            self._recasts.append(self._recasts.pop(0))
            if not (movable := game.movable[:, :, unit[:1]]).any():
                continue
            record, tried = worst(game.fill), tried + len(options)
            for option in options:
                fill = game.fill.clone()
                fill[:, :, list(unit)] = option
                better = movable & ((error := worst(fill)) < record)
                game.fill, record = fill.where(better, game.fill), error.where(better, record)

    def _descend(self, game: _Game, stride: float, clock: Budget) -> None:
        """Move the fill values and the shift to the least smoothed maximum of the error on the points."""
        logits = self.network.logits(game.points)
        target = self.network.head(logits) if self.network.head else logits
        moved = logits - self.network.logits(self._filled(game, game.fill, game.points))
        reach = (moved.amax(1, keepdim=True) - moved.amin(1, keepdim=True)) * game.shifting
        fill, shift, record = game.fill, game.shift, torch.full_like(game.fill[:, :, :1], torch.inf)
        width = self.width * (game.movable & ~self.is_category)
        fill_steps, shift_steps = _Adam(stride * width), _Adam(stride * reach)
        for _ in range(_DESCENTS):
            if clock.spent:
                break
            with torch.enable_grad():
                fill, shift = fill.detach().requires_grad_(), shift.detach().requires_grad_()
                error, smooth = self._worst(game, target - self._reduced(game, fill, shift, game.points))
                handicap = self._handicap(game, fill)
                fill_slope, shift_slope = torch.autograd.grad((smooth * handicap).sum(), (fill, shift))
            better, record = error * handicap < record, record.minimum(error * handicap)
            game.fill, game.shift = fill.where(better, game.fill), shift.where(better, game.shift)
            fill = (fill - fill_steps.next(fill_slope)).clamp(self.lower, self.upper)
            shift = shift - shift_steps.next(shift_slope)

    def _handicap(self, game: _Game, fill: Tensor) -> Tensor:
        """A factor from 1, with all real fill values at their centres, to 2 with all at an end.

        Away from the centre proofs are harder, and a gain is often only an accident of the points seen.
        """
        offset = (2 * fill - self.lower - self.upper) * (game.movable & ~self.integer)
        offset = offset / self.width.clamp(min=1e-300)
        return 1 + offset.square().sum(2, keepdim=True) / game.dropped.sum(2, keepdim=True)

    def _worst(self, game: _Game, change: Tensor) -> tuple[Tensor, Tensor]:
        """The largest error of each set (sets, 1, 1), and a smooth stand-in for it."""
        sides = torch.stack([change, -change])
        centred = game.shifting & (not self.network.head)  # then the best shift splits the range evenly
        error = sides.amax(2, keepdim=True).detach()
        error = error.mean(0).where(centred, error.amax(0)).amax(2, keepdim=True)
        softness = 0.02 * error + 1e-300
        smooth = (sides / softness).logsumexp(2, keepdim=True)
        smooth = smooth.mean(0).where(centred, smooth.logsumexp(0))
        return error, softness * smooth.logsumexp(2, keepdim=True)

    def sample(self, count: int) -> Tensor:
        """Points of the domain. In a box every other one is a corner, where errors tend to be largest."""
        if self._stock is not None:
            chosen = torch.randint(len(self._stock), (count,), generator=self.generator, device="cpu")
            return self._stock[chosen].to(self.lower)
        x = self.domain.sample(count, self.generator).to(self.lower)
        x[::2] = torch.where(x[::2] > self.lower / 2 + self.upper / 2, self.upper, self.lower)
        return x
