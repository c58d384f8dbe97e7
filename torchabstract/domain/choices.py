"""The values that discrete inputs can take, listed."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .domain import Domain


def choices(domain: Domain, columns: Sequence[int], most: float = math.inf) -> Tensor | None:
    """(count, len(columns)): every value of some columns within their ranges. They must be whole groups.

    None if one of them is real and can vary, or if there are more than `most` values.
    """
    place = {column: i for i, column in enumerate(columns)}
    values = domain.lower[list(columns)][None]
    for name, own in domain.select(list(columns)):
        free = [column for column in own if domain.lower[column] < domain.upper[column]]
        if not free:
            continue
        group = domain.one_hot.get(name)
        count = len(free) + group.at_most_one if group else int(domain.upper[free] - domain.lower[free]) + 1
        if not domain.integer[free[0]] or count * len(values) > most:
            return None
        steps = values.new_zeros(count, len(columns))
        if group:
            steps[range(len(free)), [place[column] for column in free]] = 1
        else:
            steps[:, place[free[0]]] = torch.arange(count, device="cpu")
        values = (values[:, None] + steps).flatten(0, 1)
    return values
