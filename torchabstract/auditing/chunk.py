"""Some rows and one input, with what is known about them so far. A *cell* is one row with one input."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(eq=False)
class Chunk:
    columns: tuple[int, ...]  # the studied ones
    rows: Tensor  # (cells, n), float64 values of the model's dtype
    boxes: Tensor  # (cells, 2, n): the regions
    allowance: Tensor  # (cells,): the clearance that a decision needs to be sure
    lower: Tensor  # (cells,)
    upper: Tensor
    pairs: Tensor  # (cells, 2, n): they reach lower, and have two decisions where `flips`
    stable: Tensor  # (cells,), bool
    flips: Tensor
    impact_open: Tensor  # where more time would narrow the interval
    verdict_open: Tensor  # where more time might bring a verdict
    pieces_open: Tensor  # where halving pieces of the studied range still helps
    decisions: Tensor  # (cells, parts): those of the rows; no parts without a rule
    pieces: dict[int, Tensor] = field(default_factory=dict)  # for some cells, the ends of all their pieces
    points: Tensor | None = None  # (cells, points, n): the regions, if they are listed


def where(mask: Tensor) -> Tensor:
    """The positions of the true entries."""
    return torch.nonzero(mask)[:, 0]
