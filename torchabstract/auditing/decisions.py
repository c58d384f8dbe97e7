"""What is decided from the outputs, and how far outputs are from deciding otherwise.

A *clearance* is a proved distance from any other decision, in the units of the outputs. A decision holds as
the model really runs where its clearance exceeds the *allowance* for the model's rounding.

Over a region, a decision is threatened by the rise of a few linear forms, its *aims*. The engine bounds them
from above, on the logits where the rule allows it, because a saturated output hides how near the change is.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..errors import ArgumentError
from ..network import Head, Network

_SLACK = 1e-12
"""Relative. It covers the few float64 operations, exp among them, that turn a bound into a clearance."""


class Rule(ABC):
    on_logits: ClassVar[bool] = False

    @property
    @abstractmethod
    def n_aims(self) -> int: ...

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """(..., n_outputs) to (..., parts) of int64. Two decisions differ if any part does."""

    @abstractmethod
    def gap(self, outputs: Tensor) -> Tensor:
        """(...,): the clearance of exact outputs."""

    @abstractmethod
    def allowance(self, errors: Tensor) -> Tensor:
        """(...,): the clearance that errors (..., n_outputs) in the outputs can use up."""

    @abstractmethod
    def aims(self, decisions: Tensor) -> Tensor:
        """(rows, aims, width): weights on the outputs, or on the logits."""

    @abstractmethod
    def clearance(self, decisions: Tensor, highest: Tensor) -> Tensor:
        """(rows,): where no aim exceeds `highest` (rows, aims)."""

    @abstractmethod
    def limits(self, decisions: Tensor, clearance: Tensor) -> Tensor:
        """(rows, aims): values of the aims that leave about a clearance (rows, 1). No proof rests on it."""

    def on_outputs(self) -> "Rule":
        """The same rule, with its aims on the outputs."""
        return self

    def differ(self, outputs: Tensor, others: Tensor) -> Tensor:
        return (self.decide(outputs) != self.decide(others)).any(-1)


@dataclass(frozen=True, eq=False)
class Threshold(Rule):
    """For each row of `weights`, whether it puts the outputs above `level`."""

    weights: Tensor  # (parts, n_outputs)
    level: float
    dtype: torch.dtype  # in which the comparison may be made

    @property
    def n_aims(self) -> int:
        return len(self.weights)

    def decide(self, outputs: Tensor) -> Tensor:
        return (outputs @ self.weights.T > self.level).long()

    def gap(self, outputs: Tensor) -> Tensor:
        return (outputs @ self.weights.T - self.level).abs().amin(-1)

    def allowance(self, errors: Tensor) -> Tensor:
        cast = abs(float(torch.tensor(self.level, dtype=self.dtype, device="cpu")) - self.level)
        moved = (errors[..., None, :] * self.weights.abs()).where(self.weights != 0, 0.0).sum(-1)
        return (moved.amax(-1) + cast) * (1 + 1e-9)

    def aims(self, decisions: Tensor) -> Tensor:
        return _danger(decisions)[..., None] * self.weights

    def clearance(self, decisions: Tensor, highest: Tensor) -> Tensor:
        return (_danger(decisions) * self.level - highest).amin(-1)

    def limits(self, decisions: Tensor, clearance: Tensor) -> Tensor:
        return _danger(decisions) * self.level - clearance


def _danger(decisions: Tensor) -> Tensor:
    """The direction in which a value must move to cross the threshold."""
    return 1.0 - 2.0 * decisions.double()


@dataclass(frozen=True, eq=False)
class SquashedThreshold(Threshold):
    """Each part is scale·sigmoid(slopes @ logits) + offset, with scale > 0, so it rises with one logit."""

    slopes: Tensor  # (parts, logits)
    scale: Tensor  # (parts,)
    offset: Tensor  # (parts,)
    on_logits: ClassVar[bool] = True

    def on_outputs(self) -> Rule:
        return Threshold(self.weights, self.level, self.dtype)

    def aims(self, decisions: Tensor) -> Tensor:
        return _danger(decisions)[..., None] * self.slopes

    def clearance(self, decisions: Tensor, highest: Tensor) -> Tensor:
        danger = _danger(decisions)
        nearest = self.scale * torch.sigmoid(danger * highest) + self.offset
        return super().clearance(decisions, danger * nearest + _SLACK * (self.scale + self.offset.abs()))

    def limits(self, decisions: Tensor, clearance: Tensor) -> Tensor:
        danger = _danger(decisions)
        nearest = danger * super().limits(decisions, clearance)
        return danger * ((nearest - self.offset) / self.scale).clamp(0, 1).logit()


@dataclass(frozen=True, eq=False)
class Largest(Rule):
    """Which output is the largest."""

    count: int

    @property
    def n_aims(self) -> int:
        return self.count - 1

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1, keepdim=True)

    def gap(self, outputs: Tensor) -> Tensor:
        first, second = outputs.topk(2).values.unbind(-1)
        return first - second

    def allowance(self, errors: Tensor) -> Tensor:
        return 2 * errors.amax(-1) * (1 + 1e-9)

    def aims(self, decisions: Tensor) -> Tensor:
        """Each rival less the winner."""
        rivals = (decisions + torch.arange(1, self.count, device="cpu")) % self.count
        unit = torch.eye(self.count, dtype=torch.float64, device="cpu")
        return unit[rivals] - unit[decisions]

    def clearance(self, decisions: Tensor, highest: Tensor) -> Tensor:
        return -highest.amax(-1)

    def limits(self, decisions: Tensor, clearance: Tensor) -> Tensor:
        return -clearance.expand(-1, self.n_aims)


class LargestClass(Largest):
    """The outputs are a softmax. With d_k = z_k − z_winner, p_winner − p_k = (1 − e^d_k) / (1 + Σ e^d)."""

    on_logits: ClassVar[bool] = True

    def on_outputs(self) -> Rule:
        return Largest(self.count)

    def clearance(self, decisions: Tensor, highest: Tensor) -> Tensor:
        lead = -highest.amax(-1).clamp(max=1).expm1() / (1 + highest.exp().sum(-1))
        return lead - _SLACK * self.count

    def limits(self, decisions: Tensor, clearance: Tensor) -> Tensor:
        """As if all rivals were equally near."""
        lead = clearance.clamp(max=1)
        return ((1 - lead) / (1 + self.n_aims * lead)).log().expand(-1, self.n_aims)


def rule_for(decision: Any, network: Network, rows: Tensor, *, all_outputs: bool) -> Rule | None:
    """The public `decision` argument. `rows` are the weights that `output` stands for."""
    head, count = network.head, network.n_outputs
    classes = head is not None and head.kind == "softmax" and _picks(head) and count == head.weight.shape[1]
    if isinstance(decision, str) and decision == "largest" or (decision is None and classes and count > 1):
        if count < 2:
            raise ArgumentError('decision="largest" needs several outputs; give a threshold')
        in_order = head is not None and classes and bool(head.weight.diagonal().all())
        return LargestClass(count) if in_order else Largest(count)
    if all_outputs and _two_sides(head):
        rows = rows[1:]
    if decision is None:
        if head is None or not _chances(head):
            return None
        if not _picks(Head(head.kind, rows, rows[:, 0] * 0)):  # a weighted sum of chances is not one
            rows = torch.eye(count, dtype=rows.dtype, device="cpu")[1 if _two_sides(head) else 0 :]
        return _threshold(rows, 0.5, network)
    level = _checked_level(decision)
    if len(rows) > 1 and not (head and head.kind == "sigmoid"):
        raise ArgumentError(
            f"the model has {count} outputs; say which the threshold is on with output= (--output), "
            'or give decision="largest"'
        )
    return _threshold(rows, level, network)


def _checked_level(decision: Any) -> float:
    try:
        level = math.nan if isinstance(decision, bool | str) else float(decision)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        level = math.nan
    if not math.isfinite(level):
        raise ArgumentError(f'decision is {decision!r}; give a threshold on the output, or "largest"')
    return level


def _picks(head: Head) -> bool:
    """Whether each output is one squashed value as it is, and no two are the same."""
    weight = head.weight
    ones = ((weight == 0) | (weight == 1)).all() and (weight.sum(1) == 1).all() and weight.sum(0).max() == 1
    return bool(ones and not head.bias.any())


def _two_sides(head: Head | None) -> bool:
    """Whether the outputs are (1 − p, p) under a sigmoid, as a binary classifier gives them."""
    if head is None or head.kind != "sigmoid" or head.weight.shape != (2, 1):
        return False
    return (head.weight[:, 0].tolist(), head.bias.tolist()) in (([-1, 1], [1, 0]), ([1, -1], [0, 1]))


def _chances(head: Head) -> bool:
    """Whether each output is the chance of one of two classes."""
    binary = head.kind == "sigmoid" or (head.kind == "softmax" and head.weight.shape[1] == 2)
    return binary and (_picks(head) or _two_sides(head))


def _threshold(weights: Tensor, level: float, network: Network) -> Threshold:
    head, dtype = network.head, network.dtype if network.dtype.is_floating_point else torch.float64
    # Only single outputs are folded into the head, since no cancellation can then outgrow the slack.
    if head is None or head.kind == "softmax" or not ((weights != 0).sum(1) == 1).all():
        return Threshold(weights, level, dtype)
    squashed, offset = weights.to_sparse() @ head.weight, weights @ head.bias
    if not ((squashed != 0).sum(1) == 1).all():
        return Threshold(weights, level, dtype)
    factor, slopes = squashed.sum(1), squashed.sign()
    if head.kind == "tanh":  # a·tanh(z) = 2|a|·sigmoid(±2z) − |a|
        return SquashedThreshold(weights, level, dtype, 2 * slopes, 2 * factor.abs(), offset - factor.abs())
    # a·sigmoid(z) = |a|·sigmoid(−z) + a where a < 0
    return SquashedThreshold(weights, level, dtype, slopes, factor.abs(), offset + factor.clamp(max=0))
