"""What every method is asked and what it answers."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from .budget import Budget
from .errors import ArgumentError


class Status(StrEnum):
    """Why the work on an interval stopped. The interval is valid in every case."""

    CLOSED = "closed"  # upper ≤ (1 + rtol)·lower + atol
    DECIDED = "decided"  # the interval lies on one side of the threshold
    TIMEOUT = "timeout"
    MEMORY = "memory"  # the memory cap kept the bound from closing
    LOOSE = "loose"  # the method has finished, and more time would not close the gap
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, eq=False)
class Question:
    """The largest |row · (f(x) − f(x'))| over the rows of `outputs`, for x, x' that differ only on `columns`.

    x lies in the domain. So does x', within the step limits of x, unless `fill` is given: then x' equals
    `fill` on `columns`, and neither integrality, one-hot groups nor step limits bind it there.
    `signed` drops the absolute value; for one column without `fill` it also takes x ≥ x' on that column.
    `within` replaces the domain's ranges, and `atol`, `prove` and `refute` replace the Stop's.
    """

    columns: tuple[int, ...]
    outputs: Tensor  # (rows, n_outputs), float64
    fill: Tensor | None = None  # (len(columns),), float64
    signed: bool = False
    within: Tensor | None = None  # (2, n_inputs), float64: lower ends, then upper ends
    atol: float | None = None
    prove: float | None = None
    refute: float | None = None

    @property
    def ordered(self) -> bool:
        """Whether x ≥ x' is taken on its column. The two signs of the output then cover the other order."""
        return len(self.columns) == 1 and self.fill is None

    @property
    def two_sided(self) -> bool:
        """Whether both signs need a search. Swapping x and x' gives the other, unless their roles differ."""
        return not self.signed and (self.ordered or self.fill is not None)


@dataclass(frozen=True, eq=False)
class Answer:
    """lower ≤ the true value ≤ upper in exact arithmetic, and the pair in `witness` reaches lower."""

    lower: float
    upper: float
    witness: Tensor  # (2, n_inputs), float64 on the CPU: x, then x'
    status: Status


@dataclass(frozen=True)
class Stop:
    """When a method may stop working on a question."""

    budget: Budget
    rtol: float = 0.01
    atol: float = 0.0
    prove: float = -math.inf  # it is enough to show upper ≤ prove
    refute: float = math.inf  # it is enough to show lower > refute

    def of(self, question: Question) -> "Stop":
        """With the question's own levels, where it has any."""
        if question.atol is None and question.prove is None and question.refute is None:
            return self
        return replace(
            self,
            atol=self.atol if question.atol is None else question.atol,
            prove=self.prove if question.prove is None else question.prove,
            refute=self.refute if question.refute is None else question.refute,
        )

    def share(self, fraction: float, *, least: float = 0.0) -> "Stop":
        """The same levels with a share of the budget."""
        return replace(self, budget=self.budget.share(fraction, least=least))

    def status(self, lower: float, upper: float, otherwise: Status = Status.TIMEOUT) -> Status:
        if upper <= lower + self.rtol * abs(lower) + self.atol:
            return Status.CLOSED
        return Status.DECIDED if upper <= self.prove or lower > self.refute else otherwise


def output_rows(output: Any, n_outputs: int) -> Tensor:
    """The public `output` argument (an index, a weight vector, or None for all) as rows of weights."""
    if output is None:
        return torch.eye(n_outputs, dtype=torch.float64, device="cpu")
    expected = f"an index below {n_outputs}, a vector of {n_outputs} finite weights, or None"
    try:
        weights = torch.as_tensor(output, dtype=torch.float64, device="cpu").detach()
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ArgumentError(f"output is {output!r}; give {expected}") from error
    if weights.shape == (n_outputs,) and weights.isfinite().all():
        if weights.any() and not 1e-100 < weights.abs().max() < 1e100:
            raise ArgumentError("the largest weight of output must lie between 1e-100 and 1e100; rescale it")
        return weights[None].clone()
    if weights.ndim or isinstance(output, bool | float) or weights.item() not in range(-n_outputs, n_outputs):
        raise ArgumentError(f"output is {output!r}; give {expected}")
    row = torch.zeros(1, n_outputs, dtype=torch.float64, device="cpu")
    row[0, int(weights)] = 1
    return row
