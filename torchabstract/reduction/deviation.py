"""How far a network's outputs move when its weights change a little. Part of what a certificate rests on.

It works on tiers, in which products and norms are whole: through their squares an error would grow far more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..activations import KINK, Interval, kind_of
from ..capture.modules import rounded_norm
from ..capture.tiers import Normalisation, Tier, tiers_of, variance_rows
from ..network import TINY, UNIT, Head, Layer, Network
from .folding import Masks, Ranges

_SLACK = 1e-6  # relative; covers the float64 arithmetic of this module


@dataclass(frozen=True, eq=False)
class Tiers:
    """A network as the operations that `to_module` builds of it."""

    tiers: Sequence[Tier]
    head: Head | None

    @classmethod
    def of(cls, network: Network) -> "Tiers":
        return cls(tiers_of(network.layers), network.head)

    def rounded(self, dtype: torch.dtype) -> "Tiers":
        """With its numbers rounded to dtype, and still held in float64."""
        tiers = [
            Tier(
                t.layer.to(dtype).to(torch.float64),
                t.products,
                tuple(rounded_norm(n, dtype) for n in t.norms),
            )
            for t in self.tiers
        ]
        return Tiers(tiers, self.head and self.head.to(dtype).to(torch.float64))

    def outline(self) -> list[object]:
        """The shapes and the kinds of neurons and head. `deviation` needs the same of both networks."""
        tiers = [
            (
                t.layer.weight.shape,
                t.layer.kinds.tolist(),
                (t.layer.slope == 0).tolist(),
                t.joint_widths,
                t.products,
            )
            for t in self.tiers
        ]
        return [tiers, self.head and (self.head.kind, self.head.weight.shape)]


@dataclass(frozen=True, eq=False)
class _Values:
    """What a tier puts out: its range, and how far the other network's values may be from it."""

    range: Interval
    error: Tensor  # 0 for normalised values, whose errors are known only by their lengths
    lengths: Sequence[tuple[slice, Tensor]] = ()


def deviation(
    network: Network,
    ranges: Ranges,
    other: Tiers,
    masks: Masks | None = None,
    *,
    start: float = 0.0,
    moved: Tensor | float = 0.0,
) -> Tensor:
    """Per output, a bound on |network − other| in exact arithmetic. `other` has what the masks keep.

    Nothing is assumed of the rest: a neuron that is not constant is charged with its whole range. The
    other's inputs may also be off by `moved`, and each pre-activation of its first layer by `start`.
    """
    inputs = masks[0] if masks else torch.ones_like(ranges[0][0], dtype=torch.bool)
    values = _Values(Interval(*ranges[0]), torch.zeros_like(ranges[0][0][inputs]) + moved)
    depth, columns = 1, inputs
    for tier, copy in zip(tiers_of(network.layers), other.tiers, strict=True):
        whole = torch.ones_like(tier.layer.bias, dtype=torch.bool)
        rows = masks[depth] if masks and not network.curves else whole
        error = _through_weights(tier.layer, copy.layer, columns, rows, values) + start
        values = _through_activations(tier, copy, rows, error, ranges[depth:])
        depth, start = depth + (3 if tier.norms else 1), 0.0
        columns = (
            rows if len(rows) == len(values.range.low) else torch.ones_like(values.error, dtype=torch.bool)
        )
    error = values.error
    if network.head and other.head:
        error = _through_head(network.head, other.head, error)
    return (error * (1 + _SLACK) + TINY).nan_to_num(torch.inf, torch.inf)


def _through_weights(layer: Layer, copy: Layer, columns: Tensor, rows: Tensor, values: _Values) -> Tensor:
    weight, (low, high), magnitude = layer.weight[rows], values.range, copy.weight.abs()
    constant = Layer.affine(weight[:, ~columns], layer.bias[rows])
    least, most = constant.pre_interval(low[~columns], high[~columns])
    # A weight on either side may itself be a rounded sum or product. The interval has room for as much.
    changed = (weight[:, columns] - copy.weight).abs_().add_(magnitude, alpha=4 * UNIT)
    error = torch.maximum(most - copy.bias, copy.bias - least) + changed @ values.range.magnitude[columns]
    error = error + magnitude @ values.error
    return error + sum(magnitude[:, span].norm(dim=1) * length for span, length in values.lengths)


def _through_activations(tier: Tier, copy: Tier, rows: Tensor, error: Tensor, ranges: Ranges) -> _Values:
    """`ranges` starts at the first of the layers that spell the tier."""
    plain, staying = tier.layer.rows(slice(tier.plain)), rows[: tier.plain]
    low, high = (end[: tier.plain] for end in ranges[0])
    own, first, second, *operands = copy.split(error)
    spans = [plain.post_interval(low, high)]
    errors = [
        _through_curves(
            plain.rows(staying), copy.layer.rows(slice(copy.plain)), low[staying], high[staying], own
        )
    ]
    if tier.products:
        # The layer ends in the squares of a + b and a − b, in turn, and neither factor is larger than both.
        size = Interval(*ranges[0]).magnitude[-2 * tier.products :].view(-1, 2).mean(1) * (1 + _SLACK)
        spans.append(Interval(-size.square(), size.square()))
        errors.append(size * (first + second) + first * second)
    lengths, place = [], tier.plain + tier.products
    floors = ranges[1][0][variance_rows(tier)] if tier.norms else ()
    for norm, rounded, floor, moved in zip(tier.norms, copy.norms, floors, operands, strict=True):
        reach = torch.full_like(moved, norm.weight**-0.5 * (1 + _SLACK))
        spans.append(Interval(-reach, reach))
        errors.append(torch.zeros_like(moved))
        lengths.append((slice(place, place + norm.width), _through_norm(norm, rounded, floor, moved.norm())))
        place += norm.width
    return _Values(Interval(*map(torch.cat, zip(*spans, strict=True))), torch.cat(errors), lengths)


def _through_curves(layer: Layer, copy: Layer, low: Tensor, high: Tensor, error: Tensor) -> Tensor:
    """The other's pre-activations lie within `error` of [low, high], and its slopes may differ."""
    reach = Interval(low, high).magnitude + error
    wide = Interval(low - error - 4 * UNIT * reach, high + error + 4 * UNIT * reach)
    steepest = copy.steepness(*wide)
    # Every curve but the root is steep only where it is large: √ moves by at most the root of the change.
    moved = torch.where(
        copy.kinds == kind_of("sqrt"), (steepest * error).fmin(error.sqrt()), steepest * error
    )
    # The slope scales z below 0 for a kink, and e^z − 1 for ELU. Other curves have none.
    below = (-low).clamp(min=0).where(copy.kinds == KINK, 1.0)
    return moved + (layer.slope - copy.slope).abs() * below


def _through_norm(norm: Normalisation, other: Normalisation, floor: Tensor, moved: Tensor) -> Tensor:
    """The length of the change in v·r, r = 1/√(weight·‖v‖² + eps), if v moves by a length of `moved`.

    The Jacobian is r times a symmetric matrix with eigenvalues from 0 to 1. `floor` is at most 1/r².
    """
    shortest = ((floor * (1 - _SLACK) - norm.eps).clamp(min=0) / norm.weight).sqrt()
    factor = (norm.weight * (shortest - moved).clamp(min=0).square() + norm.eps).rsqrt()
    ratios = norm.weight / other.weight, norm.eps / other.eps
    rescaled = max(abs(math.sqrt(ratio) - 1) for ratio in ratios) + 4 * UNIT
    return (factor * moved).fmin(moved.new_tensor(2 * norm.weight**-0.5)) + rescaled * norm.weight**-0.5


def _through_head(head: Head, copy: Head, error: Tensor) -> Tensor:
    """No squashed value is larger than 1, or moves by more than the largest logit does."""
    changed = 0.0 if torch.equal(head.weight, copy.weight) else (head.weight - copy.weight).abs().sum(1)
    return copy.sizes * error.max() + (changed + (head.bias - copy.bias).abs())
