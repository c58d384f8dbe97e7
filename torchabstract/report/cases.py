"""Points as people read them: by name, with labels for categories."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..domain import Domain
from ..text import plain

MOST_LISTED = 128
"""Up to this many inputs and groups, the table of a witness lists them all."""


def exact(values: Tensor) -> list[str]:
    """The shortest digits that give the same values back in their own dtype."""
    array = (values.float() if values.element_size() < 4 else values).detach().numpy()
    return [plain(value) for value in array]


def values_of(domain: Domain, columns: Sequence[int], points: Tensor) -> list[Any]:
    """One input's or group's label or number at each point (count, n). Several inputs are joined as text."""
    found = [_values(domain, name, own, points) for name, own in domain.select(list(columns))]
    return (
        found[0] if len(found) == 1 else [" + ".join(map(str, parts)) for parts in zip(*found, strict=True)]
    )


def _values(domain: Domain, name: str, columns: tuple[int, ...], points: Tensor) -> list[Any]:
    own = points[:, list(columns)]
    if name not in domain.one_hot and name not in domain.categories:
        return own[:, 0].long().tolist() if domain.integer[columns[0]] else list(map(float, exact(own[:, 0])))
    kinds, kind = own.unique(dim=0, return_inverse=True)
    examples = kind.new_zeros(len(kinds)).scatter(0, kind, torch.arange(len(kind), device="cpu"))
    labels = [domain.labelled(point)[name] for point in points[examples]]
    return [labels[i] for i in kind.tolist()]


def compared(domain: Domain, studied: Sequence[int], *points: Tensor) -> list[list[str]]:
    """Each input's or group's name, and its value at each point. Of many inputs, only the studied ones."""
    if not all_listed(domain):
        domain, points = domain.box.subset(studied), tuple(point[list(studied)] for point in points)
    labelled, digits = [domain.labelled(point) for point in points], [exact(point) for point in points]
    return [
        [
            name,
            *(
                shown[columns[0]] if isinstance(values[name], float) else str(values[name])
                for values, shown in zip(labelled, digits, strict=True)
            ),
        ]
        for name, columns in domain.select()
    ]


def all_listed(domain: Domain) -> bool:
    grouped = sum(len(group.columns) - 1 for group in domain.one_hot.values())
    return len(domain) - grouped <= MOST_LISTED


def ranges(domain: Domain) -> list[dict[str, Any]]:
    """A line for each input or one-hot group: where it is, and which values it may take."""
    lower, upper, lines = domain.lower.tolist(), domain.upper.tolist(), []
    for name, columns in domain.select():
        first, last, labels = columns[0], columns[-1], domain.labels(name)
        kind, values = domain.kind(first), [f"{plain(lower[first])} to {plain(upper[first])}"]
        if group := domain.one_hot.get(name):
            kind = "at most one of" if group.at_most_one else "one-hot"
            values = [str(label) for label, column in zip(labels, columns, strict=True) if upper[column]]
        elif labels:
            values = [f"{labels[code]} ({code})" for code in range(int(lower[first]), int(upper[first]) + 1)]
        run = last - first == len(columns) - 1 > 0
        positions = f"{first} to {last}" if run else ", ".join(map(str, columns))
        step = float(domain.step[list(columns)].max())
        lines.append({"positions": positions, "name": name, "kind": kind, "values": values, "step": step})
    return lines
