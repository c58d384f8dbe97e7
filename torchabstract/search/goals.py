"""A question as several linear objectives on the logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import UNIT
from ..errors import ArgumentError
from ..lanes import Pack, Table, Variable, record, rows, sequence, table
from ..network import Head, Network
from ..question import Question
from ..sparse import SparseRows
from .proof.heads import Squash

MAX_GOALS = 4_000_000
FEW_CLASSES = 16
NO_HEAD, ANCHORED, SOFTMAX = range(3)


class Objectives(NamedTuple):
    output: Tensor  # the output row that each serves
    logit_rows: SparseRows
    scales: Tensor


@dataclass(frozen=True, eq=False)
class Goals(Pack):
    """Goal g maximises logit_row·(logits − logits') for `question[g]`; the worst goal bounds the question.

    Under a sigmoid or tanh each goal is *anchored* to one logit, and `Squash` is exact for it. For a softmax,
    |Δp| ≤ tanh(max |δ_k − δ_j| / 4), and the rows are margins between classes.
    """

    question: Tensor  # for each goal
    pairing: Tensor  # for each goal, the parts that x and x' lie in; see parts.py
    objective: Tensor  # for each goal, its line in the next three
    logit_rows: SparseRows
    scales: Tensor
    output: Tensor  # for each objective, its line in the next two
    output_rows: SparseRows
    weights: SparseRows  # the output row, on the squashed logits
    first: Tensor  # for each question
    counts: Tensor
    logits: int
    head: int
    gain: float
    exact: int  # whether the bounds can meet the witnesses: no output row mixes several squashed logits
    directed: int  # whether some question asks which way one input moves the output

    @classmethod
    def of(cls, network: Network, questions: Sequence[Question], pairings: Sequence[list[int]]) -> "Goals":
        head, device = network.head, network.device
        outputs: list[SparseRows] = []
        weighed: list[SparseRows] = []
        tables: list[Objectives] = []
        spans: dict[tuple[int, bool], tuple[int, int]] = {}
        chosen, total, earlier_rows = [], 0, 0
        for question in questions:
            key = (id(question.outputs), question.two_sided)
            if key not in spans:
                own = SparseRows.of(question.outputs.to(device, torch.float64))
                outputs.append(own := SparseRows.cat([own, -own]) if question.two_sided else own)
                weighed.append(head.weights_of(own) if head else own)
                found = _objectives(head, own, weighed[-1])
                tables.append(found._replace(output=found.output + earlier_rows))
                spans[key] = (total, len(found.scales))
                total, earlier_rows = total + len(found.scales), earlier_rows + len(own)
            chosen.append(spans[key])
        starts, lines = torch.tensor(chosen, device=device).T
        repeats = torch.tensor([len(own) for own in pairings], device=device)
        if (counts := lines * repeats).sum() > MAX_GOALS:
            raise ArgumentError(
                "there are too many combinations of inputs and outputs to search; "
                "choose one output=, fewer inputs=, or logits=True"
            )
        question_, first = torch.repeat_interleave(counts), counts.cumsum(0) - counts
        place = torch.arange(len(question_), device=device) - first[question_]
        objective = starts[question_] + place % lines[question_]
        pairing = torch.tensor(
            [pairing for own in pairings for pairing in own], dtype=torch.float64, device=device
        )
        pairing = pairing.repeat_interleave(lines.repeat_interleave(repeats))
        output, logit_rows, scales = zip(*tables, strict=True)
        weights = SparseRows.cat(weighed)
        kind = NO_HEAD if not head else SOFTMAX if head.kind == "softmax" else ANCHORED
        exact = not head or (kind == ANCHORED and bool(((weights.values != 0).sum(1) <= 1).all()))
        gain = 2.0 if head and head.kind == "tanh" else 1.0
        return cls(
            question_,
            pairing,
            objective,
            SparseRows.cat(logit_rows),
            torch.cat(scales),
            torch.cat(output),
            SparseRows.cat(outputs),
            weights,
            first,
            counts,
            weights.width,
            kind,
            gain,
            int(exact),
            int(any(question.signed and question.ordered for question in questions)),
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
        objective, size = goals.objective[goal], Variable()
        self.row = _written_out(goals.logit_rows, objective)
        self.weights = _written_out(goals.weights, goals.output[objective])
        for i in rows(self.logits):
            size.raise_to(self.weights[i].abs())
        self.size = size.value


def _written_out(matrix: SparseRows, line: Tensor) -> Table[Tensor]:
    """Each lane's row. The padding comes first, so it overwrites no value."""
    row, rest = table(Tensor, matrix.width), matrix.rest[line]
    columns, values = record(Tensor, matrix.columns, line), record(Tensor, matrix.values, line)
    for i in rows(slice(0, matrix.width)):
        row[i] = rest
    for place in sequence(0, matrix.most):
        row.put(columns[place], rest + values[place])
    return row


def _objectives(head: Head | None, outputs: SparseRows, weights: SparseRows) -> Objectives:
    """`weights` are the output rows on the squashed logits."""
    if not head:
        lines = torch.arange(len(outputs), device=outputs.rest.device)
        return Objectives(lines, outputs, torch.ones_like(outputs.rest))
    rounding, classes = 8 * UNIT * sum(head.weight.shape) * (outputs.abs() @ head.sizes), weights.width
    if head.kind != "softmax":
        used = weights.values != 0
        used[:, 0] |= ~used.any(1)
        logit, sign = weights.columns[used][:, None], weights.values[used][:, None].sign()
        scale = (weights.values.abs().sum(1) + rounding) * (2 if head.kind == "tanh" else 1)
        row = used.nonzero()[:, 0]
        return Objectives(row, SparseRows.picking(logit, sign, classes), scale[row])
    least, most = weights.ends()
    scale = most - least + rounding
    if classes > FEW_CLASSES:
        # For any one linear form m, δ_k − δ_j ≤ 2·max |δ_k − m(δ)|. Here m is about the mean, in exact
        # numbers.
        own, twos = torch.arange(classes, device=scale.device), scale.new_full((classes,), 2.0)
        away = SparseRows.picking(own[:, None], twos[:, None], classes)
        away = replace(away, rest=twos * -round(2**30 / classes) / 2**30)
        row = torch.cat([_heaviest(weights), _heaviest(-weights)])
        return Objectives(row, SparseRows.cat([away, -away]), scale.max().expand(2 * classes))
    dense = weights.dense()
    above = dense[:, :, None] > dense[:, None]
    above[:, 0, 0] = ~above.flatten(1).any(1)  # a constant row still needs a goal
    row, high, low = above.nonzero().T
    margins = (high != low)[:, None] * scale.new_tensor([1.0, -1.0])
    return Objectives(row, SparseRows.picking(torch.stack([high, low], 1), margins, classes), scale[row])


def _heaviest(weights: SparseRows) -> Tensor:
    """For each class, the first row with the largest positive weight on it.

    The other classes take the rows in turn, so that the hunt, which draws a goal, climbs every row.
    """
    columns, values = weights.columns, weights.values
    largest = values.new_zeros(weights.width).scatter_reduce_(0, columns.flatten(), values.flatten(), "amax")
    best = (values == largest[columns]) & (values > 0)
    in_turn = torch.arange(weights.width, device=columns.device) % len(weights)
    return in_turn.scatter_reduce_(0, columns[best], best.nonzero()[:, 0], "amin", include_self=False)
