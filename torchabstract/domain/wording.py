"""A region in plain words."""

from collections.abc import Sequence

from ..messages import listing
from ..text import printable
from .box import Box
from .part import Part

_MOST = 6  # conditions or parts that are spelled out


def in_words(hull: Box, parts: Sequence[Part]) -> str:
    """What a domain asks beyond its ranges; nothing for a box."""
    clauses = [_first(_conditions(hull, part), "; ") for part in parts]
    if len(parts) == 1:
        return printable(clauses[0] and f"Within the ranges, only points count where {clauses[0]}.")
    numbered = [f"({i + 1}) {clause or 'anywhere in the ranges'}" for i, clause in enumerate(clauses)]
    return printable(
        f"Within the ranges, only points in one of {len(parts)} parts count: {_first(numbered, ', or ')}. "
        "The two points of a pair may lie in different parts."
    )


def _conditions(hull: Box, part: Part) -> list[str]:
    narrower = ((part.lower != hull.lower) | (part.upper != hull.upper)).nonzero().flatten().tolist()
    conditions = [f"{part.names[i]} is {part.describe(i)}" for i in narrower] + [*map(str, part.constraints)]
    if part.ellipsoid:
        names = listing((part.names[i] for i in part.ellipsoid.columns), 4)
        conditions.insert(0, f"the inputs {names} move together, inside an ellipsoid")
    return conditions


def _first(items: list[str], joint: str) -> str:
    return joint.join(items[:_MOST] + [f"{len(items) - _MOST} more"] * (len(items) > _MOST))
