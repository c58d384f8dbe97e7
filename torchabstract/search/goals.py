"""A question as several linear objectives on the logits, and what a bound on one says of the output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..errors import ArgumentError
from ..network import UNIT, Head, Network
from ..question import Question

MAX_GOALS = 4_000_000
MAX_ROW_ENTRIES = 30_000_000


class Goals:
    """Goal g maximises logit_row·(logits − logits') for `question[g]`; the worst goal bounds the question.

    Under a head, the output moves by at most scale·(σ(a) − σ(a')) with a = gain·logit_row·logits. That is
    exact for one sigmoid or tanh. For a softmax the rows are the margins between two classes.
    """

    def __init__(self, network: Network, questions: Sequence[Question]) -> None:
        self.head, device = network.head, network.device
        self.gain = 2.0 if self.head and self.head.kind == "tanh" else 1.0
        self.anchored = self.head is not None and self.head.kind != "softmax"  # one logit a goal
        tables: list[tuple[Tensor, Tensor, Tensor]] = []
        spans: dict[tuple[int, bool], tuple[int, int]] = {}
        chosen = []
        for question in questions:
            key = (id(question.outputs), question.two_sided)
            if key not in spans:
                rows = question.outputs.to(device, torch.float64)
                start = sum(len(table[0]) for table in tables)
                tables.append(
                    _objectives(self.head, torch.cat([rows, -rows]) if question.two_sided else rows)
                )
                spans[key] = (start, len(tables[-1][0]))
            chosen.append(spans[key])
        _limit(sum(count for _, count in chosen), MAX_GOALS)
        starts, self.counts = torch.tensor(chosen, device=device).T
        self.question = torch.repeat_interleave(self.counts)
        self.first = self.counts.cumsum(0) - self.counts
        self.objective = (
            torch.arange(len(self.question), device=device) + (starts - self.first)[self.question]
        )
        self.output_rows, self.logit_rows, self.scales = (
            torch.cat(part) for part in zip(*tables, strict=True)
        )

        # Whether the bounds can meet the witnesses: no output row mixes several squashed logits.
        mixed = self.head and ((self.output_rows @ self.head.weight != 0).sum(1) > 1).any()
        self.exact = not self.head or (self.anchored and not mixed)

    def __len__(self) -> int:
        return len(self.question)

    def logit_row(self, goal: Tensor) -> Tensor:
        return self.logit_rows[self.objective[goal]].T

    def output_row(self, goal: Tensor) -> Tensor:
        return self.output_rows[self.objective[goal]].T

    def value(self, goal: Tensor, change: Tensor, logits: Tensor | None = None) -> Tensor:
        """A bound on the output's change from one on the objective and, if given, a box for the logits."""
        if not self.head:
            return change
        change = change.clamp(min=0)
        start = -change / 2
        if self.anchored and logits is not None:
            lowest, highest = _extent(logits, self.logit_row(goal))
            change = change.minimum(highest - lowest).clamp(min=0)
            start = (-change / 2).clamp(lowest, highest - change)
        rise = (self.gain * (start + change)).sigmoid() - (self.gain * start).sigmoid()
        return ((rise + 64 * UNIT).nan_to_num(1.0) * self.scales[self.objective[goal]]).clamp(min=0)

    def change_needed(self, goal: Tensor, value: Tensor) -> Tensor:
        """Where the objective is at most this, the output changes by at most value."""
        if not self.head:
            return value
        share = (value / self.scales[self.objective[goal]] - 64 * UNIT).nan_to_num(0.0)
        return torch.where(
            share >= 0, share.clamp(max=1 - 1e-9).atanh() * ((4 - 1e-6) / self.gain), -torch.inf
        )

    def confine(self, goal: Tensor, logits: Tensor, value: Tensor) -> None:
        """Cut from a box of logits the saturated ends, where the output cannot change by more than value."""
        row = self.logit_row(goal)
        lowest, highest = _extent(logits, row)
        share = (value / self.scales[self.objective[goal]] - 1e-12).nan_to_num(-1.0)
        # a must reach the first of these, and −a' the second.
        levels = share + (self.gain * torch.stack([lowest, -highest])).sigmoid()
        least = levels.clamp(0, 1 - 1e-12).logit() / self.gain - 1e-9
        signs = torch.stack([row, -row], 1)
        logits[0, :, :2].clamp_(min=torch.where(signs > 0, least, -torch.inf))
        logits[1, :, :2].clamp_(max=torch.where(signs < 0, -least, torch.inf))

    def reached(self, goal: Tensor, logits: Tensor) -> Tensor:
        """The value at points (m, 2, batch), below which this goal's bound can never fall."""
        both = (logits * self.logit_row(goal)[:, None]).sum(0)
        return self.value(goal, both[0] - both[1], torch.stack([logits, logits]))


def _extent(logits: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
    """The least a' and the greatest a over a box, for rows with a single entry of ±1."""
    ends = logits[:, :, :2] * row[:, None]
    return ends.amin(0).sum(0)[1], ends.amax(0).sum(0)[0]


def _objectives(head: Head | None, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The output row, logit row and scale of each objective."""
    if not head:
        return rows, rows, torch.ones_like(rows[:, 0])
    weights = rows @ head.weight
    rounding = 8 * UNIT * sum(head.weight.shape) * (rows.abs() @ head.weight.abs()).sum(1)
    unit = torch.eye(weights.shape[1], dtype=rows.dtype, device=rows.device)
    if head.kind == "softmax":
        _limit(len(rows) * unit.numel(), MAX_ROW_ENTRIES)
        above = weights[:, :, None] > weights[:, None]
        above[:, 0, 0] = ~above.flatten(1).any(1)  # a constant row still needs a goal
        _limit(int(above.sum()) * len(unit), MAX_ROW_ENTRIES)
        row, high, low = above.nonzero().T
        return rows[row], unit[high] - unit[low], (weights.amax(1) - weights.amin(1) + rounding)[row]
    used = weights != 0
    used[:, 0] |= ~used.any(1)
    row, logit = used.nonzero().T
    scale = (weights.abs().sum(1) + rounding) * (2 if head.kind == "tanh" else 1)
    return rows[row], unit[logit] * weights[row, logit, None].sign(), scale[row]


def _limit(count: int, most: int) -> None:
    if count > most:
        raise ArgumentError(
            "there are too many combinations of inputs and outputs to search; "
            "choose one output=, fewer inputs=, or logits=True"
        )
