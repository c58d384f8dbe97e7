"""What an audit holds. Its tables, charts, page and files are all made from this."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import count as checked_count
from ..domain import Domain
from ..errors import ArgumentError
from ..network import Network
from ..report.findings import position_among
from ..report.names import Names
from .decisions import Rule
from .witnesses import RowWitnesses


@dataclass(frozen=True, eq=False, repr=False)
class AuditContent:
    inputs: tuple[str, ...]  # the studied inputs and groups, one for each column of the tensors below
    columns: tuple[tuple[int, ...], ...]  # their positions in the model
    lower: Tensor  # (rows, inputs), float64: reached by the witness
    upper: Tensor  # proved
    stable: Tensor  # (rows, inputs), bool; all false without a decision
    flips: Tensor
    unfinished: Tensor  # where more time would help
    outside: Tensor  # (rows,), bool: some value lies beyond its range in the domain
    domain: Domain
    radius: Tensor  # for each input of the domain, as a share of its range
    rule: Rule | None
    output: int | tuple[float, ...] | None
    logits: bool
    rtol: float
    rounding: float  # bound on the floating-point error in the difference of two runs of the model
    seconds: float
    model_hash: str
    names: Names
    notes: tuple[str, ...]
    network: Network
    witnesses: RowWitnesses

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def rows(self) -> Tensor:
        """(rows, n): the rows as the model gets them."""
        return self.witnesses.rows

    @property
    def undecided(self) -> Tensor:
        return ~self.stable & ~self.flips

    def column_of(self, input: Any) -> int:
        """The column of `lower` and the others for an input's name, or for its position in the model."""
        return position_among(list(zip(self.inputs, self.columns, strict=True)), input, self.domain, "audit")

    def witness(self, row: int, input: Any) -> tuple[Tensor, Tensor]:
        """Two points of the row's region that reach `lower`, and get two decisions where `flips`.

        The one nearer to the row comes first.
        """
        if not hasattr(row, "__index__") or not -len(self) <= operator.index(row) < len(self):
            raise ArgumentError(f"row is {row!r}; give a position from 0 to {len(self) - 1}")
        index = torch.tensor([operator.index(row) % len(self)], device="cpu")
        x, x_other = self.witnesses.get(index, self.column_of(input))[0]
        return x, x_other

    def worst(self, input: Any, count: int = 10) -> list[int]:
        """The positions of the rows that flip, then of the undecided ones, each by falling `lower`."""
        column = self.column_of(input)
        order = self.lower[:, column].argsort(descending=True, stable=True)
        safety = self.stable[order, column].int() - self.flips[order, column].int()
        return order[safety.argsort(stable=True)[: checked_count("count", count)]].tolist()
