"""Scale the factors of products to one size. Every scale is ± a power of two, so the function stays the same.

The squares of a ± b hide the smaller factor, both from a relaxation and from float32.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .steps import Box
from .tiers import RECIPROCAL, Tier

POINTS = 64
MAX_EXPONENT = 40


def _points(box: Box) -> Tensor:
    """Certificates are checked on the network that these points decide, and RandomState never changes."""
    shares = np.random.RandomState(0).uniform(size=(POINTS, len(box[0])))
    return torch.from_numpy(box[0] * (1 - shares) + box[1] * shares)


def _power_of_two(values: Tensor) -> Tensor:
    return values.log2().nan_to_num(0, 0, 0).round().clamp(-MAX_EXPONENT, MAX_EXPONENT).exp2()


def _size(values: Tensor) -> Tensor:
    """Mostly a factor's spread, which is what a relaxation pays for."""
    return values.std(0) + values.abs().mean(0) / 64 if values.numel() else values[0]


def _gains(tier: Tier, x: Tensor) -> Tensor:
    """What to multiply each row by, given typical inputs."""
    plain, a, b, *groups = tier.split(tier.layer.pre(x))
    # 1/z is a curve only for positive z, and 1/z = −1/(−z).
    negative = (tier.layer.kinds[: tier.plain] == RECIPROCAL) & (plain[0] < 0)
    first = _power_of_two((_size(b) / _size(a)).sqrt())
    roots = (
        _power_of_two(norm.factor(v).median()).expand(norm.width)
        for v, norm in zip(groups, tier.norms, strict=True)
    )
    return torch.cat([1 - 2 * negative.to(x), first, 1 / first, *roots])


def balanced(tiers: Sequence[Tier], box: Box | None) -> tuple[list[Tier], list[Tensor]]:
    """The tiers, scaled for inputs from the box, and what each of their rows was multiplied by."""
    needed = any(t.products or t.norms or "reciprocal" in t.layer.curves for t in tiers)
    if box is None or not needed:
        return list(tiers), [torch.ones_like(tier.layer.bias) for tier in tiers]
    result, gains = [], []
    x = _points(box)
    signs = torch.ones_like(x[0])
    for tier in tiers:
        layer = replace(tier.layer, weight=tier.layer.weight * signs)
        gain = _gains(replace(tier, layer=layer), x)
        flips, _, _, *scales = tier.split(gain)
        norms = (replace(n, eps=n.eps * float(s[0]) ** 2) for n, s in zip(tier.norms, scales, strict=True))
        layer = replace(layer, weight=layer.weight * gain[:, None], bias=layer.bias * gain)
        result.append(Tier(layer, tier.products, tuple(norms)))
        gains.append(gain)
        x = result[-1](x)
        signs = torch.cat([flips, flips.new_ones(x.shape[1] - len(flips))])
    return result, gains
