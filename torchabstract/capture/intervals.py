"""Bounds on a network's neurons that take special care of what stands under a root or a logarithm."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from ..activations import CURVES, KINK, Interval, kind_of
from ..network import TINY, UNIT, Layer, Network
from .ranges import NEVER_NEGATIVE
from .steps import RISKY, Box
from .tiers import SQUARE, limits_of

Bounds = Sequence[tuple[Tensor, Tensor]]
"""Proved bounds on each layer's pre-activations, as `Network.intervals` gives them."""

POSITIVE_ONLY = [curve.name for curve in CURVES.values() if curve.positive_only]
DESCENT_STEPS = 200
CLAMP_DISTANCE = 3  # how far apart a clamp's two ReLUs may be among those of one value, ordered by bias
MAX_SUMS = 16  # of squares in one layer that are bounded as a whole
MAX_ENTRIES = 2**18  # of the matrix behind one such sum


def among(kinds: Tensor, names: Collection[str]) -> Tensor:
    return torch.isin(kinds, kinds.new_tensor([kind_of(name) for name in names]))


def _shortest(matrix: Tensor, centre: Tensor) -> Tensor:
    """About the shortest vector centre + matrix @ t with t in [−1, 1]ⁿ, by accelerated projected descent."""
    lengths = matrix.norm(dim=0).clamp(min=TINY)
    unit = matrix / lengths
    rate = 1 / torch.linalg.matrix_norm(unit, 2).square().clamp(min=1)
    t = ahead = torch.zeros_like(lengths)
    for k in range(DESCENT_STEPS):
        last, t = t, (ahead - rate * (centre + unit @ ahead) @ unit).clamp(-lengths, lengths)
        ahead = t + k / (k + 3) * (t - last)
    return centre + unit @ t


def _least_squares(layer: Layer, shares: Tensor, inputs: Interval) -> Tensor:
    """A lower bound on Σ shares·z², for the layer's pre-activations z, which may never be 0 all at once.

    For any d, the sum is at least (Σ shares·d·z)² / Σ shares·d², and the best d is the z that attains it.
    """
    weight, bias, roots = layer.weight, layer.bias, shares.sqrt()
    matrix, centre = roots[:, None] * weight * inputs.radius, roots * layer.pre(inputs.middle)
    if weight.numel() > MAX_ENTRIES or not (matrix.square().isfinite().all() and centre.isfinite().all()):
        return shares.new_zeros(())
    normal = roots * _shortest(matrix, centre)  # shares·d
    gamma = 2 * UNIT * (len(bias) + 8)
    least = Layer.affine(normal[None] @ weight, normal[None] @ bias).pre_interval(*inputs).low[0]
    least = least - gamma * normal.abs() @ (weight.abs() @ inputs.magnitude + bias.abs())
    bound = least.clamp(min=0).square() / ((normal.square() / shares).sum() + TINY)
    return bound.nan_to_num(0, 0, 0) * (1 - gamma)


def _on_clamps(layer: Layer, before: Layer, inputs: Interval) -> tuple[Tensor, Interval]:
    """The layer's weight on more inputs, and their bounds. Each is a clamp: relu(z + a) − relu(z + b)."""
    relus = ((before.kinds == KINK) & (before.slope == 0)).nonzero()[:, 0]
    if len(relus) < 2 or not before.weight.shape[1]:
        return layer.weight, inputs
    relus = relus[before.bias[relus].argsort()]
    groups, order = before.weight[relus].unique(dim=0, return_inverse=True)[1].sort(stable=True)
    weight, relus, parts, widths = layer.weight, relus[order], [], []
    for distance in range(1, CLAMP_DISTANCE + 1):
        parallel = groups[:-distance] == groups[distance:]
        smaller, larger = relus[:-distance][parallel], relus[distance:][parallel]
        moved = weight[:, larger] * (weight[:, larger] == -weight[:, smaller])
        weight = weight.index_add(1, larger, -moved).index_add(1, smaller, moved)
        parts.append(moved)
        width = (before.bias[larger] - before.bias[smaller]) * (1 + 4 * UNIT)
        widths.append(width.minimum(inputs.high[larger]))
    low = torch.cat([inputs.low, *map(torch.zeros_like, widths)])
    return torch.cat([weight, *parts], 1), Interval(low, torch.cat([inputs.high, *widths]))


def network_bounds(network: Network, box: Box) -> Bounds:
    """Like `Network.intervals`, but it does not take for granted that the curves are defined.

    A sum of terms that are never negative is at least its bias, with no margin.
    """
    inputs = Interval(*map(torch.from_numpy, box))
    positive, bounds, before = inputs.low >= 0, [], None
    risky = not set(RISKY).isdisjoint(network.curves)
    for layer in network.layers:
        weight, read = _on_clamps(layer, before[0], inputs) if before and risky else (layer.weight, inputs)
        low, high = Layer.affine(weight, layer.bias).pre_interval(*read)
        positive = torch.cat([positive, positive.new_ones(len(read.low) - len(positive))])
        grows = ((weight == 0) | ((weight > 0) & positive)).all(1)
        low = torch.where(grows, low.fmax(layer.bias), low)
        for row in (grows & among(layer.kinds, POSITIVE_ONLY)).nonzero()[:MAX_SUMS, 0]:
            if before and (squares := (layer.weight[row] > 0) & (before[0].kinds == SQUARE)).sum() > 1:
                least = layer.bias[row] + _least_squares(
                    before[0].rows(squares), layer.weight[row, squares], before[1]
                )
                low[row] = low[row].fmax(least - 2 * UNIT * least.abs())
        low, high = low.fmax(limits_of(layer)[0]), high.fmin(limits_of(layer)[1])
        bounds.append((low, high))
        before, inputs = (layer, inputs), layer.post_interval(low, high)
        kinks = (layer.kinds == KINK) & ((layer.slope <= 0) | (low >= 0))
        positive = (inputs.low >= 0) | among(layer.kinds, NEVER_NEGATIVE) | kinks
    return bounds
