"""Multipliers for the slope bound of proof/slopes.py, without an SDP solver.

Each unknown gets a short vector in place of a number (Burer and Monteiro, 2003), and the constant 1 becomes
the first axis. A sweep forward turns each e along its weight λ in the objective, with length |δ|. A sweep
back finds those weights again. At a fixed point T = r·|λ| / (2·|δ|) solves the dual.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...lanes import Pack, Table, Variable, kernel, only_if, record, rows, sequence, table
from ..chain import Chain
from .dice import Dice

RANK = 12
Vector: Any = NamedTuple("Vector", [(f"axis{k}", Tensor) for k in range(RANK)])  # type: ignore[misc]


class Lengths(NamedTuple):
    weight: Tensor  # |λ|
    delta: Tensor


@dataclass(frozen=True, eq=False)
class Sweeps(Pack):
    """The first layer's δ is first·(1, v), and v consists of unit balls.

    The kernel fills in the last three.
    """

    centre: Tensor  # (rows, 1): c
    radius: Tensor  # (rows, 1): r
    objective: Tensor  # (batch, logits)
    first: Tensor  # (batch, (1 + unknowns)·width), column after column
    ball_starts: np.ndarray
    balls: int
    unknowns: int
    count: int
    lengths: Tensor  # (batch, 2, rows)
    pulls: Tensor  # (batch, balls): the length of each ball's weight
    value: Tensor  # (batch,): the objective, which no bound is below


def _vectors(count: int, dtype: torch.dtype) -> Table[Any]:
    return table(Vector, count, dtype)


def _square(vector: Any) -> Tensor:
    return sum((x * x for x in vector), 1e-30)  # type: ignore[return-value]


def _turned(kept: Any, toward: Any, centre: Tensor, radius: Tensor) -> Any:
    """c·kept + r·|kept|·toward / |toward|."""
    scale = radius * (_square(kept) / _square(toward)).sqrt()
    return Vector(*(centre * a + scale * b for a, b in zip(kept, toward, strict=True)))


@kernel
def sweep(member: Tensor, fast: Chain, job: Sweeps) -> None:
    """It costs about as much as 6·count dual steps."""
    dtype, dice, width, start = fast.dtype, Dice(member * 0), fast.width(1), fast.first_row[1]
    delta, weight, passed = (_vectors(fast.rows, dtype) for _ in range(3))
    unknown, first = _vectors(job.unknowns, dtype), table(Tensor, (job.unknowns + 1) * fast.rows, dtype)
    for i in rows(slice(0, (job.unknowns + 1) * width)):
        first[i] = record(Tensor, job.first, member)[i]
    for i in rows(slice(start, fast.rows)):
        weight[i] = passed[i] = Vector(*(dice(i) - 0.5 for _ in range(RANK)))
    for i in rows(slice(0, fast.width(fast.depth))):
        weight.shifted(fast.logits.start)[i] = 0.0
        weight.axis0.shifted(fast.logits.start)[i] = record(Tensor, job.objective, member)[i]

    def move_the_step() -> None:
        """v goes along its weight, and the first layer's δ follows."""
        for i in rows(slice(0, width)):
            delta.shifted(start)[i] = 0.0
            delta.axis0.shifted(start)[i] = first[i]
        for ball in sequence(0, job.balls):
            square, own = Variable(0.0, dtype), (job.ball_starts[ball], job.ball_starts[ball + 1])
            for j in sequence(*own):
                pull = [Variable(0.0, dtype) for _ in range(RANK)]
                for i in rows(slice(0, width)):
                    for total, x in zip(pull, passed.shifted(start)[i], strict=True):
                        total.add(x * first.shifted((j + 1) * width)[i])
                unknown[j] = Vector(*(total.value for total in pull))
                square.add(_square(unknown[j]))
            record(Tensor, job.pulls, member)[ball] = length = square.value.sqrt()
            for j in sequence(*own):
                v = [x / length for x in unknown[j]]
                for i in rows(slice(0, width)):
                    old, entry = delta.shifted(start)[i], first.shifted((j + 1) * width)[i]
                    delta.shifted(start)[i] = Vector(*(a + entry * b for a, b in zip(old, v, strict=True)))

    for _ in sequence(0, job.count):
        move_the_step()
        for layer in sequence(1, fast.depth):
            for i in rows(fast.span(layer)):
                passed[i] = _turned(delta[i], weight[i], job.centre[i], job.radius[i])
            fast.forward(layer + 1, passed, delta)
        for layer in fast.layers_back(fast.depth):
            for i in rows(fast.span(layer)):
                passed[i] = _turned(weight[i], delta[i], job.centre[i], job.radius[i])
            for _ in only_if(layer > 1):
                fast.backward(layer, passed, weight)
    value = Variable()
    for i in rows(fast.logits):
        value.add(weight.axis0[i] * delta.axis0[i])
    job.value[member] = value.value
    for i in rows(slice(start, fast.rows)):
        record(Lengths, job.lengths, member)[i] = Lengths(_square(weight[i]).sqrt(), _square(delta[i]).sqrt())
