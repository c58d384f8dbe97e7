"""All that is worked out once for a list of questions and then shared by their subproblems."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..activations import TINY, Interval
from ..budget import Budget
from ..domain import Domain
from ..errors import DomainError
from ..lanes import Workers
from ..network import Network
from ..question import Question
from .chain import Chain
from .goals import Goals
from .parts import pairings
from .region import Region, covering
from .roots import Root, narrowed, root_box
from .simplify import simplify
from .softmax import as_sigmoid
from .tuning import TUNING, Tuning


class Problem:
    """`network` is asked about, and `smaller` is searched; `root` is its box (6, rows)."""

    def __init__(
        self,
        network: Network,
        domain: Domain,
        questions: Sequence[Question],
        budget: Budget,
        workers: Workers,
        tuning: Tuning = TUNING,
        shared: Root | None = None,
    ) -> None:
        self.network, self.questions, self.device = network, questions, network.device
        self.budget, self.workers, self.tuning = budget, workers, tuning
        domain, questions = covering(domain, questions)
        shared = shared if Root.serves(questions) else None
        inner = domain.inward(network.dtype)
        self.domain = shared.domain if shared else domain.outward(network.dtype)
        self.region = Region.of(self.domain, questions, network.dtype, self.device, inward=False)
        self.witness_region = Region.of(inner, questions, network.dtype, self.device, inward=True)
        self.steps = self.region.changes()
        # Whether rounding to the model's dtype makes the proofs' domain noticeably wider than the witnesses'.
        self.coarse = bool((self.steps.width > 1.0001 * self.witness_region.changes().width).any())
        self.inner, self.samples = (
            inner,
            samples(inner, network.dtype, 128 if len(domain) < 10_000 else 16).to(self.device),
        )

        network = as_sigmoid(network, questions)
        shared = shared if network is self.network else None
        self.goals, whole = Goals.of(network, questions, pairings(self.domain, questions)), Chain.of(network)
        root = shared.box if shared else root_box(workers, whole, self.domain, questions, budget.share(0.3))
        self.spreads = _spreads(network, self.samples)
        spans = [whole.span(layer) for layer in range(whole.depth + 1)]
        self.smaller, kept, moved = simplify(network, _ranges(root, spans), self.spreads[whole.logits])
        self.chain = whole if self.smaller is network else Chain.of(self.smaller)
        self.root = (root + moved * moved.new_tensor([-2.0, 2.0] * 3)[:, None])[:, kept]
        self.fast = self.chain.to(self._working_dtype())
        self.spreads[whole.logits] = self.spreads[whole.logits].max()
        self.spreads = (
            self.spreads[kept, None].to(self.fast.dtype).clamp(min=torch.finfo(self.fast.dtype).tiny ** 0.4)
        )

        # What to add to a bound on the smaller network, and the gap that rounding margins leave open.
        self.charge = self._on_output(2 * moved[whole.logits])
        self.floor = self._on_output(32 * whole.gamma * root[:4, whole.logits].abs().amax(0))
        used = network.layers[0].weight.any(0)[self.region.columns]
        self.still = ~(self.steps.magnitude * used).any(1)  # questions whose value is exactly 0

    def slopes(self) -> list[Interval]:
        """Of each layer of the smaller network, between any two points of the root."""
        ranges = _ranges(self.root, [self.chain.span(layer + 1) for layer in range(self.chain.depth)])
        return [layer.slopes(*z) for layer, z in zip(self.smaller.layers, ranges, strict=True)]

    def _on_output(self, errors: Tensor) -> Tensor:
        """What errors in the logits can add to each question. A head's slope is at most scale·gain."""
        goals = self.goals
        return goals.worst(((goals.logit_rows.abs() @ errors) * goals.scales * goals.gain)[goals.objective])

    def first_changes(self, batch: int) -> Tensor:
        """A bound on each goal's objective. With many goals, one pass serves all those of a question."""
        changes, goals = self._crude_changes(), self.goals
        if len(goals) <= batch:
            return changes
        hurry = self.budget.share(0.3)
        for which in torch.arange(len(self.questions), device=self.device).split(batch):
            if hurry.spent:
                break
            boxes = narrowed(self.workers, self.chain, self.region, self.root, which, self.region.tracked)
            delta = Interval(*boxes[:, 4:, self.chain.logits].unbind(1))
            own = torch.arange(int(goals.counts[which].sum()), device=self.device) + goals.first[which[0]]
            for goal in own.split(max(1, 1_000_000 // goals.logit_rows.most)):
                if hurry.spent:
                    break
                rows, box = goals.logit_rows[goals.objective[goal]], goals.question[goal] - which[0]
                most = rows.map(torch.relu).dot(delta.high, box) - (-rows).map(torch.relu).dot(delta.low, box)
                size = rows.abs().dot(delta.low.abs() + delta.high.abs(), box)
                changes[goal] = changes[goal].fmin(most + self.chain.gamma * size + TINY)
        return changes

    def _crude_changes(self) -> Tensor:
        """From the products of absolute weights, at almost no cost."""
        goals = self.goals
        sizes = goals.logit_rows.abs()
        spread = (sizes @ self.root[4:, self.chain.logits].abs().amax(0))[goals.objective]
        if len(goals.scales) * len(self.chain.weights) < 1e9:
            *hidden, (last, _) = zip(self.smaller.layers, self.slopes(), strict=True)  # the last is affine
            gain = sizes @ last.weight.abs()
            for layer, slopes in hidden[::-1]:
                gain = (gain * slopes.magnitude) @ layer.weight.abs()
            own = gain[goals.objective[:, None], self.region.columns[goals.question]]
            spread = spread.fmin((own * self.steps.magnitude[goals.question]).sum(1))
        return spread * (1 + self.chain.gamma) + TINY

    def _working_dtype(self) -> torch.dtype:
        """For the guesses and the stored boxes: float32, unless the ranges are too extreme or narrow."""
        first, logits = Interval(*self.root[:2]), self.chain.logits
        size, width = first.magnitude, first.width
        moving = width > 1e-11 * size
        thin = moving & (width < 1e-3 * size)
        narrow = thin[logits].any() | thin[self.chain.inputs].any() | (thin.sum() > moving.sum() / 2)
        scale = size[logits].max() * torch.cat(self.goals.logit_rows.ends()).abs().max()
        extreme = (
            (scale.log10().abs() > 12)
            | (self.root.abs().max() > 1e12)
            | (moving & (size > 1e-200) & (size < 1e-12)).any()
        )
        uncountable = (size[self.chain.inputs] * self.region.integer[:, 0]).max() > 1e5
        return torch.float64 if narrow | extreme | uncountable else torch.float32


def samples(inner: Domain, dtype: torch.dtype, count: int) -> Tensor:
    """Points of a domain that is rounded inward. The first stays inside when it is cast to dtype."""
    points = inner.sample(count, torch.Generator().manual_seed(0))
    if not inner.is_box:
        cast = torch.cat([points, inner.inner_point[None]]).to(dtype).double()
        if not (inside := inner.contains(cast)).any():
            raise DomainError(
                f"the region is too thin for {dtype}; widen it, or convert the model with .double()"
            )
        points[0] = cast[inside][0]
    return points


def _ranges(box: Tensor, spans: list[slice]) -> list[Interval]:
    """Over both copies."""
    low, high = box[[0, 2]].amin(0), box[[1, 3]].amax(0)
    return [Interval(low[span], high[span]) for span in spans]


def _spreads(network: Network, samples: Tensor) -> Tensor:
    """Each row's standard deviation over some points."""
    found, h = [samples], samples
    for layer in network.layers:
        found.append(layer.pre(h))
        h = layer.activate(found[-1])
    return torch.cat(found, 1).std(0).nan_to_num(1.0).clamp(min=TINY)
