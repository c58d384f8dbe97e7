"""A question as several linear objectives on the logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import UNIT
from ..errors import ArgumentError
from ..lanes import Pack, Variable, record, rows, table
from ..network import Head, Network
from ..question import Question
from .proof.heads import Squash

MAX_GOALS = 4_000_000
MAX_ROW_ENTRIES = 40_000_000
FEW_CLASSES = 16
NO_HEAD, ANCHORED, SOFTMAX = range(3)


class Objectives(NamedTuple):
    output_rows: Tensor
    logit_rows: Tensor
    scales: Tensor


@dataclass(frozen=True, eq=False)
class Goals(Pack):
    """Goal g maximises logit_row·(logits − logits') for `question[g]`; the worst goal bounds the question.

    Under a sigmoid or tanh each goal is *anchored* to one logit, and `Squash` is exact for it. For a softmax,
    |Δp| ≤ tanh(max |δ_k − δ_j| / 4), and the rows are margins between classes.
    """

    question: Tensor  # for each goal
    pairing: Tensor  # for each goal, the parts that x and x' lie in; see parts.py
    objective: Tensor  # for each goal, its line in the next four
    output_rows: Tensor
    logit_rows: Tensor
    scales: Tensor
    weights: Tensor  # the output row, on the squashed logits
    first: Tensor  # for each question
    counts: Tensor
    logits: int
    head: int
    gain: float
    exact: int  # whether the bounds can meet the witnesses: no output row mixes several squashed logits

    @classmethod
    def of(cls, network: Network, questions: Sequence[Question], pairings: Sequence[list[int]]) -> "Goals":
        head, device = network.head, network.device
        tables: list[Objectives] = []
        spans: dict[tuple[int, bool], tuple[int, int]] = {}
        chosen, total = [], 0
        for question in questions:
            key = (id(question.outputs), question.two_sided)
            if key not in spans:
                own = question.outputs.to(device, torch.float64)
                tables.append(_objectives(head, torch.cat([own, -own]) if question.two_sided else own))
                spans[key] = (total, len(tables[-1].scales))
                total += len(tables[-1].scales)
            chosen.append(spans[key])
        starts, lines = torch.tensor(chosen, device=device).T
        repeats = torch.tensor([len(own) for own in pairings], device=device)
        _limit(int((counts := lines * repeats).sum()), MAX_GOALS)
        question_, first = torch.repeat_interleave(counts), counts.cumsum(0) - counts
        place = torch.arange(len(question_), device=device) - first[question_]
        objective = starts[question_] + place % lines[question_]
        pairing = torch.tensor(
            [pairing for own in pairings for pairing in own], dtype=torch.float64, device=device
        )
        pairing = pairing.repeat_interleave(lines.repeat_interleave(repeats))
        output_rows, logit_rows, scales = (torch.cat(part) for part in zip(*tables, strict=True))
        weights = _weighed(output_rows, head.weight) if head else logit_rows
        kind = NO_HEAD if not head else SOFTMAX if head.kind == "softmax" else ANCHORED
        exact = not head or (kind == ANCHORED and bool(((weights != 0).sum(1) <= 1).all()))
        gain = 2.0 if head and head.kind == "tanh" else 1.0
        columns = output_rows, logit_rows, scales, weights
        return cls(
            question_,
            pairing,
            objective,
            *columns,
            first,
            counts,
            logit_rows.shape[1],
            kind,
            gain,
            int(exact),
        )

    def __len__(self) -> int:
        return len(self.question)

    def squash(self, goal: Tensor | slice) -> Squash:
        return Squash(self.head != NO_HEAD, self.gain, self.scales[self.objective[goal]])

    def worst(self, values: Tensor, goal: Tensor | slice = slice(None)) -> Tensor:
        """For each question, the largest of its goals' values."""
        nothing = values.new_full((len(self.first),), -torch.inf)
        return nothing.scatter_reduce_(0, self.question[goal], values, "amax")


class Goal:
    """Inside a kernel, each lane's goal. Its tables count the logits from 0."""

    def __init__(self, goals: Goals, goal: Tensor) -> None:
        self.question, self.squash, self.logits = (
            goals.question[goal],
            goals.squash(goal),
            slice(0, goals.logits),
        )
        self.pairing = goals.pairing[goal]
        self.head, self.anchored = goals.head, goals.head == ANCHORED
        self.row, self.weights, size = table(Tensor, goals.logits), table(Tensor, goals.logits), Variable()
        for i in rows(self.logits):
            self.row[i] = record(Tensor, goals.logit_rows, goals.objective[goal])[i]
            self.weights[i] = record(Tensor, goals.weights, goals.objective[goal])[i]
            size.raise_to(self.weights[i].abs())
        self.size = size.value


def _weighed(outputs: Tensor, weight: Tensor) -> Tensor:
    """outputs @ weight. Thousands of rows pick one output each."""
    return (outputs.to_sparse() if len(outputs) > 100 else outputs) @ weight


def _objectives(head: Head | None, outputs: Tensor) -> Objectives:
    if not head:
        return Objectives(outputs, outputs, torch.ones_like(outputs[:, 0]))
    weights = _weighed(outputs, head.weight)
    rounding = 8 * UNIT * sum(head.weight.shape) * (outputs.abs() @ head.weight.abs().sum(1))
    classes = weights.shape[1]
    _limit(classes * classes, MAX_ROW_ENTRIES)
    unit = torch.eye(classes, dtype=outputs.dtype, device=outputs.device)
    if head.kind != "softmax":
        used = weights != 0
        used[:, 0] |= ~used.any(1)
        _limit(int(used.sum()) * classes, MAX_ROW_ENTRIES)
        row, logit = used.nonzero().T
        scale = (weights.abs().sum(1) + rounding) * (2 if head.kind == "tanh" else 1)
        return Objectives(outputs[row], unit[logit] * weights[row, logit, None].sign(), scale[row])
    scale = weights.amax(1) - weights.amin(1) + rounding
    if classes > FEW_CLASSES:
        # For any one linear form m, δ_k − δ_j ≤ 2·max |δ_k − m(δ)|. Here m is about the mean, in exact
        # numbers.
        away = 2 * (unit - round(2**30 / classes) / 2**30)
        row = torch.cat([weights.argmax(0), weights.argmin(0)])
        return Objectives(outputs[row], torch.cat([away, -away]), scale.max().expand(2 * classes))
    above = weights[:, :, None] > weights[:, None]
    above[:, 0, 0] = ~above.flatten(1).any(1)  # a constant row still needs a goal
    row, high, low = above.nonzero().T
    return Objectives(outputs[row], unit[high] - unit[low], scale[row])


def _limit(count: int, most: int) -> None:
    if count > most:
        raise ArgumentError(
            "there are too many combinations of inputs and outputs to search; "
            "choose one output=, fewer inputs=, or logits=True"
        )
