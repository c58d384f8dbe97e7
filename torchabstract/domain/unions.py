"""What the parts of a union must share."""

from collections.abc import Sequence
from typing import Any

import torch

from ..errors import DomainError
from ..messages import listing, quote
from .box import Box

MAX_PARTS = 64

SHARED = ("integer", "step", "uncoded", "typical")
"""The attributes that each part takes over from the bounding box."""


def require_few(count: int) -> None:
    if not 0 < count <= MAX_PARTS:
        raise DomainError(f"a union takes from 1 to {MAX_PARTS} parts, not {count}")


def hull(parts: Sequence[Box]) -> dict[str, Any]:
    """The arguments of Domain for the bounding box of some parts."""
    require_few(len(parts))
    first = parts[0]
    for index, part in enumerate(parts):
        if part.names != first.names:
            raise DomainError(
                f"part {index} of the union has the inputs {listing(part.names)}, and part 0 has "
                f"{listing(first.names)}; give all the same inputs in the same order"
            )
        for what in ("one_hot", "categories"):
            if getattr(part, what) != getattr(first, what):
                raise DomainError(f"parts 0 and {index} of the union differ in {what}; give all the same")
    lower, upper, integer, step = (
        torch.stack([getattr(part, name) for part in parts]) for name in ("lower", "upper", "integer", "step")
    )
    # A fixed whole number is the same set whether or not it is called an integer.
    whole = (integer | ((lower == upper) & (lower == lower.round()))).all(0) & integer.any(0)
    clashes = {"is an integer in only some": (integer & (lower < upper)).any(0) & ~whole}
    clashes["has different steps in the"] = (step != step[0]).any(0)
    for clash, columns in clashes.items():
        for i in columns.nonzero().flatten().tolist():
            raise DomainError(f"input {quote(first.names[i])} {clash} parts of the union; make them agree")
    means = [part.typical for part in parts if part.typical is not None]
    typical = None
    if len(means) == len(parts):
        labelled = whole.new_tensor([name in first.categories for name in first.names])
        typical = torch.where(
            labelled | (torch.stack(means) == means[0]).all(0), means[0], torch.stack(means).mean(0)
        )
    return {
        "lower": lower.amin(0),
        "upper": upper.amax(0),
        "names": first.names,
        "integer": whole,
        "one_hot": first.one_hot,
        "step": step[0],
        "categories": first.categories,
        "uncoded": frozenset().union(*(part.uncoded for part in parts)),
        "typical": typical,
    }
