"""Whether what was proved over one domain holds over another, at a model's precision."""

from collections.abc import Iterator, Sequence

import torch

from ..messages import listing, quote
from ..precision import round_down, round_up
from . import programs
from .box import Box
from .ellipsoid import LEEWAY
from .names import find_name, has_default_names
from .part import Part


def mismatches(proved: Box, wanted: Box) -> Iterator[str]:
    """How the inputs of two domains differ in number, name or labels."""
    if len(proved) != len(wanted):
        yield f"the proof is over {len(proved)} inputs, and the required domain has {len(wanted)}"
        return
    by_position = has_default_names(proved.names) or has_default_names(wanted.names)
    for i, (name, other) in enumerate(zip(proved.names, wanted.names, strict=True)):
        if not by_position and name != other and find_name(other, proved.names) != [i]:
            yield f"input {i} is {quote(name)} in the proof, and {quote(other)} in the required domain"
        labels, others = proved.categories.get(name), wanted.categories.get(other)
        if labels and others and labels[: len(others)] != others[: len(labels)]:
            yield f"input {quote(name)} has the labels {listing(labels)} in the proof, not {listing(others)}"


def uncovered(proved: Sequence[Part], wanted: Sequence[Part], dtype: torch.dtype) -> str | None:
    """Why some wanted part, cast to dtype, is not shown to lie in one proved part rounded outward."""
    for index, part in enumerate(wanted):
        reasons = [next(_gaps(candidate, part, dtype), None) for candidate in proved]
        if None not in reasons:
            which = f"part {index} of the required domain" if len(wanted) > 1 else "the required domain"
            return reasons[0] if len(proved) == 1 else f"no one part of the proof holds {which}: {reasons[0]}"
    return None


def _gaps(proved: Part, wanted: Part, dtype: torch.dtype) -> Iterator[str]:
    yield from _box_gaps(proved, wanted, dtype)
    slack = proved.constraint_slack(dtype).tolist()
    same = {
        frozenset(zip(row.nonzero()[:, 0].tolist(), row[row != 0].tolist(), strict=True)): (low, high)
        for row, low, high in zip(*wanted.slabs, strict=True)
    }
    for constraint, row, low, high, leeway in zip(proved.constraints, *proved.slabs, slack, strict=True):
        key = frozenset((proved.positions[name], weight) for name, weight in constraint.weights.items())
        least, most = same.get(key, (-torch.inf, torch.inf))
        for sign, limit, stated in ((-1, -low, -least), (1, high, most)):
            if (
                stated > limit + leeway
                and (reach := float(programs.most(wanted, sign * row[None]))) > limit + leeway
            ):
                yield f"the proof assumes {constraint}, and the required domain may reach {sign * reach:.9g}"
    if ellipsoid := proved.ellipsoid:
        reach = ellipsoid.reach_of_box(wanted.lower, wanted.upper)
        if wanted.ellipsoid and set(ellipsoid.columns) <= set(wanted.ellipsoid.columns):
            reach = min(reach, ellipsoid.reach_of(wanted.ellipsoid))
        if reach > 1 + LEEWAY:
            names = listing(proved.names[i] for i in ellipsoid.columns)
            yield (
                f"the proof assumes that {names} move together within an ellipsoid, and the required domain "
                f"may reach {reach:.7g} times as far from its centre"
            )


def _box_gaps(proved: Box, wanted: Box, dtype: torch.dtype) -> Iterator[str]:
    low, high = (
        end.to(dtype).double() if dtype.is_floating_point else end for end in (wanted.lower, wanted.upper)
    )
    beyond = (low < round_down(proved.lower, dtype)) | (high > round_up(proved.upper, dtype))
    whole = wanted.integer | ((low == high) & (low == low.round()))
    for i in (beyond | (proved.integer & ~whole)).nonzero().flatten().tolist():
        yield (
            f"input {quote(proved.names[i])} is {proved.describe(i)} in the proof, "
            f"and {wanted.describe(i)} in the required domain"
        )
    for name, group in proved.one_hot.items():
        columns = set(group.columns)
        fewest, most = (int(end[list(columns)].sum()) for end in (wanted.lower, wanted.upper))
        for other in wanted.one_hot.values():
            possible = {i for i in other.columns if wanted.upper[i]}
            if {i for i in columns if wanted.upper[i]} <= possible:
                fewest, most = max(fewest, possible <= columns and not other.at_most_one), min(most, 1)
        if most > 1 or (fewest < 1 and not group.at_most_one):
            kind = "at most" if group.at_most_one else "exactly"
            yield f"the proof has {kind} one 1 in {quote(name)}, and the required domain need not"
