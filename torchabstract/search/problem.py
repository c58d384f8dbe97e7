"""All that is worked out once for a list of questions and then shared by their subproblems."""

import time
from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor

from ..domain import Domain
from ..errors import ModelError
from ..network import TINY, Network
from ..question import Question
from .chain import Chain
from .goals import Goals
from .propagate import propagate
from .simplify import as_sigmoid, simplify
from .space import Space

LARGEST = 1e140
"""Products of two values below this do not overflow."""


class Problem:
    def __init__(
        self, network: Network, domain: Domain, questions: Sequence[Question], deadline: float
    ) -> None:
        self.network, self.questions, self.device = network, questions, network.device
        self.deadline = deadline
        self.domain = domain.inward(network.dtype)
        outer = domain.outward(network.dtype)
        self.space = Space(outer, questions, self.device)
        self.witness_space = Space(self.domain, questions, self.device)
        # Whether rounding to the model's dtype makes the proofs' domain noticeably wider than the witnesses'.
        self.coarse = bool((self.space.step > 1.0001 * self.witness_space.step).any())
        network = as_sigmoid(network)
        self.goals = Goals(network, questions)
        self.generator = torch.Generator(self.device).manual_seed(0)
        self.samples = self.domain.sample(128, torch.Generator().manual_seed(0)).to(self.device)
        logits = network.logits(self.samples)

        whole = Chain(network)
        root = root_box(whole, outer, questions, deadline)
        boxes = [root[:, rows] for rows in (whole.inputs, *(stage.rows for stage in whole.stages))]
        spread = (logits.amax(0) - logits.amin(0)).clamp(min=TINY)
        smaller, kept, moved = simplify(network, boxes, spread)
        self.chain = Chain(smaller)
        root[0] -= 2 * moved[:, None, None]
        root[1] += 2 * moved[:, None, None]
        self.root = root[:, torch.cat(kept)]
        self.fast = Chain(smaller.to(self._working_dtype()))
        # What to add to a bound on the simplified network, and the gap that rounding margins leave open.
        self.charge = self._on_output(2 * moved[whole.logits])
        self.floor = self._on_output(32 * whole.gamma * root[:, whole.logits, :2].abs().amax((0, 2, 3)))
        used = network.layers[0].weight.any(0)[self.space.columns]
        self.still = ~(self.space.reach() * used).any(0)  # questions whose value is exactly 0

    def _on_output(self, errors: Tensor) -> Tensor:
        """What errors in the logits can add to each question. A head's slope is at most scale·gain."""
        goals = self.goals
        return self.worst(((goals.logit_rows.abs() @ errors) * goals.scales * goals.gain)[goals.objective])

    def worst(self, values: Tensor, goal: Tensor | None = None) -> Tensor:
        """For each question, the largest of its goals' values."""
        question = self.goals.question if goal is None else self.goals.question[goal]
        nothing = values.new_full((len(self.questions),), -torch.inf)
        return nothing.scatter_reduce_(0, question, values, "amax")

    def change_within(self, deltas: Tensor, row: Tensor) -> Tensor:
        """A bound on objectives from bounds (2, m, batch) on the logits' δ."""
        ends = deltas * row
        return ends.amax(0).sum(0) + self.chain.gamma * ends.abs().sum((0, 1)) + TINY

    def first_changes(self, batch: int) -> Tensor:
        """A bound on each goal's objective. With many goals, one pass serves all those of a question."""
        changes, goals = self._crude_changes(), self.goals
        if len(goals) <= batch:
            return changes
        hurry = (2 * time.monotonic() + self.deadline) / 3
        for which in torch.arange(len(self.questions), device=self.device).split(batch):
            if time.monotonic() > hurry:
                break
            box = self.box(which)
            propagate(self.chain, self.space, box, which, substitute=0)
            deltas = box[:, self.chain.logits, 2]
            own = torch.arange(int(goals.counts[which].sum()), device=self.device) + goals.first[which[0]]
            for goal in takewhile(lambda _: time.monotonic() < hurry, own.split(16 * batch)):
                within = self.change_within(
                    deltas[:, :, goals.question[goal] - which[0]], goals.logit_row(goal)
                )
                changes[goal] = changes[goal].fmin(within)
        return changes

    def _crude_changes(self) -> Tensor:
        """From the products of absolute weights, at almost no cost."""
        goals, space = self.goals, self.space
        gain = goals.logit_rows.abs()
        for stage in reversed(self.chain.stages):
            gain = (gain * stage.slope.abs().clamp(min=1).T) @ stage.magnitude
        columns, steps = space.columns, space.reach()
        total = (gain[goals.objective, columns[:, goals.question]] * steps[:, goals.question]).sum(0)
        spread = goals.logit_rows.abs() @ self.root[:, self.chain.logits, 2, 0].abs().amax(0)
        return total.fmin(spread[goals.objective]) * (1 + self.chain.gamma) + TINY

    def _working_dtype(self) -> torch.dtype:
        """float32 for the heuristics, unless the ranges are too extreme or too narrow for it."""
        lower, upper = self.root[:, :, 0, 0]
        size, width = torch.maximum(-lower, upper), upper - lower
        moving = width > 1e-11 * size
        thin = moving & (width < 1e-3 * size)
        narrow = thin[self.chain.logits].any() or thin.sum() > moving.sum() / 2
        rows = self.goals.logit_rows.abs().max()
        extreme = (size[self.chain.logits].max() * rows).log10().abs() > 12 or size.max() > 1e12
        return torch.float64 if narrow or extreme else torch.float32

    def box(self, which: Tensor) -> Tensor:
        """The first subproblem of some questions."""
        box = self.root.repeat(1, 1, 1, len(which))
        box[:, self.chain.inputs] = self.space.box(which)
        return box


def root_box(chain: Chain, domain: Domain, questions: Sequence[Question], deadline: float) -> Tensor:
    """A box that holds every question's pairs. Its second copy also covers all their fill values."""
    n, like = chain.n, chain.slope
    box = (like.new_tensor([-4.0, 4.0]) * LARGEST).view(2, 1, 1, 1).repeat(1, chain.rows, 3, 1)
    box[:, :n, :2] = torch.stack([domain.lower, domain.upper]).to(like)[:, :, None, None]
    fill = None
    for question in questions:
        if question.fill is not None:
            columns, fill = list(question.columns), question.fill.to(like)
            box[0, columns, 1, 0] = box[0, columns, 1, 0].minimum(fill)
            box[1, columns, 1, 0] = box[1, columns, 1, 0].maximum(fill)
    # Any fill value frees the second copy from integrality and one-hot groups; the box has the values.
    space = Space(
        domain, [Question(tuple(range(n)), like, None if fill is None else domain.lower)], like.device
    )
    found = propagate(
        chain, space, box, space.columns.new_zeros(1), substitute=len(chain.stages), deadline=deadline
    )
    if not found.size.max() < LARGEST:
        raise ModelError(f"the model's values may exceed {LARGEST:g} on this domain; rescale it")
    return box
