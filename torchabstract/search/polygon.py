"""The values that one neuron can take in the two copies of the network.

A *box* is a tensor (2, rows, 3, batch): the lower and upper bounds on z, z' and δ = z − z' for each
input or neuron of each subproblem. Together the three ranges describe a hexagon in the (z, z') plane.
The batch comes last so that a layer is one contiguous slice and its weights apply in one product.
"""

import torch
from torch import Tensor

from ..network import UNIT

VERTICES = 11


def intersect(box: Tensor, other: Tensor) -> None:
    box[0].clamp_(min=other[0])
    box[1].clamp_(max=other[1])


def centred(box: Tensor) -> tuple[Tensor, Tensor]:
    middle = torch.lerp(box[0], box[1], 0.5)
    return middle, box[1] - middle


def tighten(box: Tensor) -> None:
    """Narrow each of z, z' and δ by the other two, in place, so that every bound touches the hexagon."""
    z, other, delta = box.unbind(2)
    implied = torch.stack([other + delta, z - delta.flip(0), z - other.flip(0)], 2)
    # A sum errs relative to its own size, so a bound of exactly zero stays zero.
    size = implied.abs()
    implied[0].sub_(size[0], alpha=4 * UNIT)
    implied[1].add_(size[1], alpha=4 * UNIT)
    intersect(box, implied)


def is_empty(box: Tensor) -> Tensor:
    return (box[0] - box[1]).flatten(0, 1).amax(0) > 0


def vertices(lower: Tensor, upper: Tensor) -> Tensor:
    """(2, VERTICES, count): z and z' at the corners of the pieces that the two axes cut a hexagon into.

    lower and upper are (3, count) and tight. An activation is linear on each piece, so the images of
    these points span the exact convex hull of the pair. A hexagon that an axis misses repeats points.
    """
    (low, low2, least), (high, high2, most) = lower, upper
    kink, kink2 = (torch.zeros_like(low).clamp_(lower[i], upper[i]) for i in range(2))
    below, above = (kink - most).clamp_(min=low2), (kink - least).clamp_(max=high2)
    left, right = (kink2 + least).clamp_(min=low), (kink2 + most).clamp_(max=high)
    z = [high, high, low2 + most, low, low, high2 + least, kink, kink, kink, left, right]
    z2 = [high2, high - most, low2, low2, low - least, high2, below, above, kink2.clamp(below, above)]
    return torch.stack([*z, *z2, kink2, kink2]).unflatten(0, (2, VERTICES))


def signed_parts(box: Tensor) -> tuple[Tensor, Tensor]:
    """Boxes for max(·, 0) and min(·, 0) of a tight box; their third column is the change in that part."""
    z, other, delta = box.unbind(2)
    # The change is extreme at an end of the hexagon's edge where δ is extreme.
    ends = torch.stack([z, other.flip(0) + delta, z - delta, other.flip(0)])
    parts = []
    for part in (ends.clamp(min=0), ends.clamp(max=0)):
        change = part[:2] - part[2:]
        extremes = torch.stack([change[:, 0].amin(0), change[:, 1].amax(0)])
        parts.append(torch.stack([part[0], part[3].flip(0), extremes], 2))
    return parts[0], parts[1]


def chord_slope(lower: Tensor, upper: Tensor) -> Tensor:
    """The slope of ReLU's chord over [lower, upper]: exactly 0 or 1 where the neuron is stable."""
    above = upper.clamp(min=0)
    return (above / (above - lower.clamp(max=0))).nan_to_num_(0.0)
