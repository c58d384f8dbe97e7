"""Linear constraints as people type them."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from ..errors import ArgumentError

if TYPE_CHECKING:
    from ..domain import Constraint

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def parse(text: str, names: Sequence[str]) -> list["Constraint"]:
    """Comparisons of sums, such as "dew <= temp" or "0 <= 2*a - b <= 1.5". Names are matched first."""
    from ..domain import Constraint

    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    term = re.compile(
        rf"\s*([+-]?)\s*(?:(?:({_NUMBER})\s*\*\s*)?({name})(?![\w.])|({_NUMBER}))\s*(<=|>=|==?)?"
    )
    sides: list[dict[str, float]] = [{}]  # a weight for each input, and the constant under ""
    relations, at = [], 0
    while (found := term.match(text, at)) and (found[1] or not sides[-1]):
        sign, factor, key, constant, relation = found.groups("")
        sides[-1][key] = sides[-1].get(key, 0.0) + float(sign + (factor or constant or "1"))
        if relation:
            relations.append(relation)
            sides.append({})
        at = found.end()
    if at < len(text) or not relations or not sides[-1]:
        raise ArgumentError(
            f"--constraint is {text!r}, and cannot be read from {text[at:]!r} on; compare sums of the "
            'inputs with <=, >= or =, as in "2*a - b <= 1"'
        )
    constraints = []
    for relation, (left, right) in zip(relations, pairwise(sides), strict=True):
        weights = {key: left.get(key, 0.0) - right.get(key, 0.0) for key in left | right}
        end = 0.0 - weights.pop("", 0.0)
        constraints.append(
            Constraint(weights, None if relation == "<=" else end, None if relation == ">=" else end)
        )
    return constraints
