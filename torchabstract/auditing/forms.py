"""Affine forms: a network's outputs over a small box, as linear functions of the inputs and of its own slack.

Every value is centre + Σ terms[i]·ε[i] ± error for some symbols ε in [−1, 1], which all values share. The
first stand for the inputs. An activation is replaced by a line, and what that leaves over is a new symbol, so
slack that reaches an output along two paths cancels. That keeps norms tight where intervals explode.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..activations import KINK, Curve, Interval, activation_of, kind_of
from ..network import TINY, UNIT, Layer, Network


class AffineForms(NamedTuple):
    centre: Tensor  # (boxes, width)
    terms: Tensor  # (boxes, symbols, width)
    error: Tensor  # (boxes, width): float64's rounding

    def reach(self, first: int = 0) -> Tensor:
        """How far the symbols from `first` on can move each value, with room to add up all its parts."""
        sizes = self.terms.abs()
        later = sizes[:, first:].sum(1) + self.error
        size = self.centre.abs() + later + sizes[:, :first].sum(1)
        return later + _gamma(self.terms.shape[1]) * size

    def weighted(self, rows: Tensor) -> "AffineForms":
        """Weighted sums of the values. `rows` has shape (count, width), or (boxes, count, width)."""
        error = self.error + _gamma(rows.shape[-1]) * (self.centre.abs() + self.reach())
        centre, error = self.centre[:, None] @ rows.mT, error[:, None] @ rows.abs().mT
        return AffineForms(centre[:, 0], self.terms @ rows.mT, error[:, 0] + TINY)


def _gamma(terms: int) -> float:
    """Twice the relative error of a sum of products, which leaves room for a few more operations."""
    return 2 * UNIT * (terms + 8)


def spelled_out(network: Network) -> list[Layer]:
    """The layers, with the head as more of them. A softmax is p[k] = 1 / Σ exp(z[j] − z[k])."""
    *hidden, last = network.layers
    if (head := network.head) is None:
        return [*hidden, last]

    def curve(name: str, layer: Layer) -> Layer:
        return replace(layer, slope=layer.slope * 0, kind=torch.full_like(layer.kinds, kind_of(name)))

    outputs = Layer.affine(head.weight, head.bias)
    if head.kind != "softmax":
        return [*hidden, curve(head.kind, last), outputs]
    unit = torch.eye(len(last.bias), dtype=last.bias.dtype, device=last.bias.device)
    own, other = (unit == 0).nonzero().T
    ones = torch.ones_like(last.bias)
    powers = Layer.affine(unit[other] - unit[own], last.bias.new_zeros(len(own)))
    sums = replace(Layer.affine(unit[own].T, ones), limits=torch.stack([ones, ones * torch.inf]))
    return [*hidden, last, curve("exp", powers), curve("reciprocal", sums), outputs]


def size_of(layers: Sequence[Layer], varied: int) -> tuple[int, int]:
    """About how many multiplications one box takes, and how many terms its largest layer has."""
    work = largest = 0
    symbols = varied
    for position, layer in enumerate(layers):
        work += symbols * (layer.weight.numel() if position else len(layer.bias))
        largest = max(largest, symbols * len(layer.bias), *layer.weight.shape)
        symbols += int(((layer.slope != 1) | (layer.kinds != KINK)).sum())
    return work, largest


def enclose(
    layers: Sequence[Layer], low: Tensor, high: Tensor, varied: Sequence[int]
) -> tuple[AffineForms, list[Interval]]:
    """The outputs over boxes (boxes, n), and bounds on each layer's pre-activations.

    Symbol i is the place of input varied[i] in its range. No other may vary. A form may overflow to NaN.
    """
    centre, size = low / 2 + high / 2, torch.maximum(low.abs(), high.abs())
    terms, error = low.new_zeros(len(low), 0, low.shape[1]), torch.zeros_like(low)
    slack, fresh = high / 2 - low / 2, torch.tensor(varied, dtype=torch.int64, device=low.device)
    bounds = []
    for layer in layers:
        # `size` bounds the sum of the sizes of a value's parts, so γ·size covers the rounding of all of them.
        weight, gamma = layer.weight.T, _gamma(layer.weight.shape[1])
        terms = torch.cat([terms @ weight, slack[:, fresh, None] * weight[fresh]], 1)
        error = (error + gamma * size) @ weight.abs() + gamma * layer.bias.abs() + TINY
        forms = AffineForms(layer.pre(centre), terms, error)
        reach = forms.reach()
        finite = (forms.centre + reach).isfinite()
        z = Interval.around(forms.centre.where(finite, 0.0), reach.where(finite, torch.inf))
        bounds.append(Interval(*map(layer.known.nearest, z)))
        if layer is layers[-1]:
            break
        slope, level, slack = _lines(layer, bounds[-1])
        centre, terms, error = slope * forms.centre + level, terms.mul_(slope[:, None]), slope.abs() * error
        size = slope.abs() * (forms.centre.abs() + reach) + level.abs() + slack
        # A neuron that sits on its kink, as those of a fixed category do, is not worth a symbol.
        bent, slack = (slack > 4 * error).any(0), slack + error
        error, fresh = slack.where(~bent, 0.0), bent.nonzero()[:, 0]
    return forms, bounds


def _lines(layer: Layer, bounds: Interval) -> Sequence[Tensor]:
    """slope, level and slack with |σ(z) − slope·z − level| ≤ slack, up to a few roundings of those terms."""
    parts = []
    for span, kind in layer.runs:
        z, parameter = Interval(bounds.low[:, span], bounds.high[:, span]), layer.slope[span]
        activation = activation_of(kind, parameter)
        slope, level = (
            _along_curve(activation, z) if isinstance(activation, Curve) else _along_kink(parameter, z)
        )
        parts.append((slope, level.low / 2 + level.high / 2, level.high / 2 - level.low / 2))
    return parts[0] if len(parts) == 1 else [torch.cat(own, 1) for own in zip(*parts, strict=True)]


def _along_kink(below: Tensor, z: Interval) -> tuple[Tensor, Interval]:
    """The chord's slope, and the range of σ(z) − slope·z. That is 0 at zero and extreme at the ends."""
    rise, fall = z.high.clamp(min=0), z.low.clamp(max=0)
    slope = torch.lerp(below, torch.ones_like(below), rise / (rise - fall).clamp(min=TINY))
    ends = (1 - slope) * rise, (below - slope) * fall
    return slope, Interval(torch.minimum(*ends).clamp(max=0), torch.maximum(*ends).clamp(min=0))


def _along_curve(curve: Curve, z: Interval) -> tuple[Tensor, Interval]:
    """The same from three points. Between them, the curvature limits how far the curve strays."""
    first, last, middle = curve.derivatives(z.low), curve.derivatives(z.high), z.nearest(z.middle)
    profile, cell = curve.profile_between(z, first, last), torch.maximum(middle - z.low, z.high - middle)
    slope = profile.slope.nearest((last.value - first.value) / z.width.clamp(min=TINY))
    heights = first.value - slope * z.low, curve.value(middle) - slope * middle, last.value - slope * z.high
    least, most = torch.stack(heights).aminmax(dim=0)
    below, above = (profile.bulge(torch.full_like(cell, side), cell) + profile.noise for side in (-1.0, 1.0))
    return slope, Interval(least - below, most + above)
