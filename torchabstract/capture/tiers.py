"""A network in which products and normalisations are still whole, and its spelling as a chain of layers.

A product is a·b = ((a + b)² − (a − b)²)/4. A normalisation takes three layers: squares, an rsqrt, and
products. Both spellings are exact, apart from the rounding of the weights of a ± b, and can be read back.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..activations import KINK, kind_of
from ..network import TINY, UNIT, Layer
from . import limits

SQUARE, RSQRT, RECIPROCAL = map(kind_of, ("square", "rsqrt", "reciprocal"))


@dataclass(frozen=True)
class Normalisation:
    """v / √(weight·Σv² + eps) for a vector v of this width. The result is shorter than 1/√weight."""

    width: int
    weight: float
    eps: float

    def factor(self, v: Tensor) -> Tensor:
        return (self.weight * v.square().sum(-1, keepdim=True) + self.eps).rsqrt()


@dataclass(frozen=True, eq=False)
class Tier:
    """The layer's rows are plain neurons, then first factors, second factors, and each norm's operands.

    It puts out the plain neurons, the products and the normalised values. Only plain rows have an activation.
    """

    layer: Layer
    products: int = 0
    norms: tuple[Normalisation, ...] = ()

    @property
    def normalised(self) -> int:
        return sum(norm.width for norm in self.norms)

    @property
    def plain(self) -> int:
        return len(self.layer.bias) - 2 * self.products - self.normalised

    @property
    def joint_widths(self) -> list[int]:
        """How many rows the first factors, the second factors and each norm have, where they have any."""
        return [width for width in (self.products, self.products, *(n.width for n in self.norms)) if width]

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """The last axis as plain neurons, first factors, second factors, and a part for each norm."""
        return rows.split([self.plain, self.products, self.products, *(n.width for n in self.norms)], -1)

    def __call__(self, x: Tensor) -> Tensor:
        z = self.layer.pre(x)
        if self.layer.kind is None and not (self.products or self.norms):
            return self.layer.activate(z, overwrite=True)
        # Until it is balanced for a domain, a divisor may be on either side of 0.
        plain, a, b, *groups = self.split(
            torch.where(self.layer.kinds == RECIPROCAL, 1 / z, self.layer.activate(z))
        )
        return torch.cat(
            [plain, a * b, *(v * n.factor(v) for v, n in zip(groups, self.norms, strict=True))], -1
        )


def limits_of(layer: Layer) -> Tensor:
    if layer.limits is not None:
        return layer.limits
    return layer.bias.new_tensor([[-math.inf], [math.inf]]).repeat(1, len(layer.bias))


def layer_of(
    weight: Tensor, bias: Tensor, slope: Tensor, kind: Tensor, bounds: Tensor | None = None
) -> Layer:
    """A Layer, without the fields that say nothing."""
    useful = bounds is not None and bool(bounds.isfinite().any())
    return Layer(weight, bias, slope, kind if kind.any() else None, bounds if useful else None)


def _uniform(weight: Tensor, bias: Tensor | None = None, kind: int = KINK) -> Layer:
    """Neurons of one curve, or by default neurons that only pass their value on."""
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    kinds = torch.full_like(bias, kind, dtype=torch.int64)
    return layer_of(weight, bias, torch.full_like(bias, float(kind == KINK)), kinds)


def _stacked(*layers: Layer) -> Layer:
    rows = ((layer.weight, layer.bias, layer.slope, layer.kinds) for layer in layers)
    weight, bias, slope, kind = (torch.cat(parts) for parts in zip(*rows, strict=True))
    return layer_of(weight, bias, slope, kind, torch.cat([limits_of(layer) for layer in layers], 1))


def _rows(layer: Layer, start: int, stop: int) -> Layer:
    return layer.rows(slice(start, stop))


def _identity(size: int, like: Tensor) -> Tensor:
    limits.require_at_most(3 * size * size, limits.WEIGHTS, "weights as dense layers")
    return torch.eye(size, dtype=like.dtype, device=like.device)


def _without_norms(tier: Tier) -> list[Tier]:
    """Three tiers: v and v²; v and r = rsqrt(weight·Σv² + eps); v·r. They carry the tier's other results."""
    layer, plain, width = tier.layer, tier.plain, tier.normalised
    others, first_operand = plain + tier.products, plain + 2 * tier.products
    v = _rows(layer, first_operand, len(layer.bias))
    squaring = _stacked(
        _rows(layer, 0, plain), _uniform(v.weight, v.bias, SQUARE), v, _rows(layer, plain, first_operand)
    )
    widths = torch.tensor([norm.width for norm in tier.norms], device=layer.bias.device)
    member = _identity(len(widths), layer.bias).repeat_interleave(widths, 0)  # (operand, norm)
    weight, eps = layer.bias.new_tensor([(norm.weight, norm.eps) for norm in tier.norms]).T.contiguous()

    kept, squares, values, products = _identity(others + 2 * width, eps).split(
        [plain, width, width, tier.products]
    )
    roots = _uniform(weight[:, None] * (member.T @ squares), eps, RSQRT)
    roots = replace(roots, limits=torch.stack([eps, torch.full_like(eps, math.inf)]))
    rooting = _stacked(_uniform(torch.cat([kept, products, values])), roots)

    carried, factors = _identity(others + width + len(widths), eps).split([others + width, len(widths)])
    multiplying = _uniform(torch.cat([carried, member @ factors]))
    return [Tier(squaring, tier.products), Tier(rooting), Tier(multiplying, width)]


def _with_squares(tier: Tier) -> Layer:
    """The layer with the squares of a + b and a − b, in turn, in place of each product's factors."""
    if not tier.products:
        return tier.layer

    def mixed(rows: Tensor) -> Tensor:
        a, b = rows[tier.plain :].chunk(2)
        return torch.stack([a + b, a - b], 1).flatten(0, 1)

    squares = _uniform(mixed(tier.layer.weight), mixed(tier.layer.bias), SQUARE)
    return _stacked(_rows(tier.layer, 0, tier.plain), squares)


def mixes_exactly(tier: Tier) -> Tensor:
    """Per product, whether the weights of a ± b are exact, as where its factors read different neurons."""
    _, a, b, *_ = tier.split(torch.column_stack([tier.layer.weight, tier.layer.bias]).T)
    # Taking the larger term off a rounded sum is exact, so it gives back the other only if nothing was lost.
    return torch.stack([(a + c - a == c) & (a + c - c == a) for c in (b, -b)]).flatten(0, 1).all(0)


def _reading_squares(layer: Layer, products: int) -> Layer:
    """A layer whose last inputs were products, on their squares instead."""
    if not products:
        return layer
    quarter = layer.weight[:, -products:] / 4
    pairs = torch.stack([quarter, -quarter], 2).flatten(1)
    return replace(layer, weight=torch.cat([layer.weight[:, :-products], pairs], 1))


def _limited(layer: Layer, norms: Sequence[Normalisation]) -> Layer:
    """Limit the rows that read only normalised values y: |w·y| ≤ ‖w‖·‖y‖ < ‖w‖/√weight, for any input."""
    widths = [norm.width for norm in norms]
    others, *groups = layer.weight.split([layer.weight.shape[1] - sum(widths), *widths], 1)
    reach = sum(
        ((w.square().sum(1) + TINY) / norm.weight).sqrt() for w, norm in zip(groups, norms, strict=True)
    ) * (1 + 2 * UNIT * (sum(widths) + 8))
    reach = torch.where(others.any(1), math.inf, reach + 4 * UNIT * layer.bias.abs())
    lower, upper = limits_of(layer)
    return replace(
        layer, limits=torch.stack([lower.maximum(layer.bias - reach), upper.minimum(layer.bias + reach)])
    )


def _mixes(layer: Layer, normalised: int) -> bool:
    """Whether a row reads both the last inputs and others."""
    return bool((layer.weight[:, -normalised:].any(1) & layer.weight[:, :-normalised].any(1)).any())


def spelling(tiers: Sequence[Tier]) -> list[list[Layer]]:
    """The layers of each tier. The first of them begins with the tier's plain neurons."""
    result: list[list[Layer]] = []
    products = 0  # that the next layer reads
    norms: tuple[Normalisation, ...] = ()  # likewise
    for tier in tiers:
        parts = _without_norms(tier) if tier.norms else [tier]
        if norms and _mixes(_with_squares(parts[0]), sum(norm.width for norm in norms)):
            # No limit holds for such a row, so the normalised values get neurons of their own.
            passing = _uniform(_identity(tier.layer.weight.shape[1], tier.layer.bias))
            result[-1].append(_reading_squares(_limited(passing, norms), products))
            products, norms = 0, ()
        result.append([])
        for part in parts:
            layer = _with_squares(part)
            result[-1].append(_reading_squares(_limited(layer, norms) if norms else layer, products))
            products, norms = part.products, ()
        norms = tier.norms
    return result


def around(tiers: Sequence[Tier], centre: Tensor | None) -> Sequence[Tier]:
    """The same function of x − centre."""
    if centre is None:
        return tiers
    first, *rest = tiers
    return replace(first, layer=replace(first.layer, bias=first.layer.pre(centre))), *rest


def variance_rows(tier: Tier) -> slice:
    """Where the second layer of a tier has what stands under each norm's root."""
    first = tier.plain + tier.products + tier.normalised
    return slice(first, first + len(tier.norms))


def _count_products(layer: Layer, following: Layer) -> int:
    """How many pairs of squares at the layer's end are read only as differences."""
    count = len(layer.bias) // 2
    if layer.kind is None or not count:
        return 0
    weight = following.weight[:, -2 * count :]
    opposite = (weight[:, ::2] == -weight[:, 1::2]).all(0)
    pairs = opposite & (layer.kind[-2 * count :] == SQUARE).view(count, 2).all(1)
    return int(pairs.flip(0).cumprod(0).sum())


def _with_factors(layer: Layer, reads: int, products: int) -> Tier:
    """The inverse of `_reading_squares` for `reads` products, and of `_with_squares`."""
    if reads:
        others, pairs = layer.weight.tensor_split([-2 * reads], 1)
        layer = replace(layer, weight=torch.cat([others, 4 * pairs[:, ::2]], 1))
    if not products:
        return Tier(layer)
    plain = len(layer.bias) - 2 * products

    def unmixed(rows: Tensor) -> Tensor:
        total, difference = rows[plain::2], rows[plain + 1 :: 2]
        return torch.cat([total + difference, total - difference]) / 2

    return Tier(
        _stacked(_rows(layer, 0, plain), _uniform(unmixed(layer.weight), unmixed(layer.bias))), products
    )


def alike(a: Layer, b: Layer) -> bool:
    """Whether two layers compute the same with the same numbers."""
    pairs = (a.weight, b.weight), (a.bias, b.bias), (a.kinds, b.kinds)
    return all(torch.equal(*pair) for pair in pairs) and torch.equal(a.slope, b.slope)


def _with_norms(squaring: Tier, rooting: Tier, multiplying: Tier) -> Tier | None:
    """The tier that `_without_norms` spells as these three, if there is one."""
    roots, width = rooting.layer.kinds == RSQRT, multiplying.products
    weight, eps, plain = rooting.layer.weight[roots], rooting.layer.bias[roots], squaring.plain - 2 * width
    widths = weight.count_nonzero(1).tolist()
    if not width or plain < 0 or sum(widths) != width or 0 in widths or (eps <= 0).any():
        return None
    layer, norms = squaring.layer, map(Normalisation, widths, weight.amax(1).tolist(), eps.tolist())
    parts = (0, plain), (squaring.plain, len(layer.bias)), (plain + width, squaring.plain)
    tier = Tier(_stacked(*(_rows(layer, *part) for part in parts)), squaring.products, tuple(norms))
    v = _rows(layer, *parts[2])
    pairs = zip(_without_norms(tier), (squaring, rooting, multiplying), strict=True)
    same = all(a.products == b.products and alike(a.layer, b.layer) for a, b in pairs)
    return tier if same and alike(v, _uniform(v.weight, v.bias)) else None


def tiers_of(layers: Sequence[Layer]) -> list[Tier]:
    """The products and norms that these layers spell, found by their weights."""
    counts = [0, *itertools.starmap(_count_products, itertools.pairwise(layers)), 0]
    rest = [
        _with_factors(layer, *pair) for layer, pair in zip(layers, itertools.pairwise(counts), strict=True)
    ]
    tiers = []
    while rest:
        whole = _with_norms(*rest[:3]) if len(rest) > 3 else None
        tiers.append(whole or rest[0])
        del rest[: 3 if whole else 1]
    return tiers
