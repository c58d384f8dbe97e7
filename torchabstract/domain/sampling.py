"""Points of a part: by rejection where that works, and by a random walk where the part is too thin."""

import torch
from torch import Tensor

from .ellipsoid import Ellipsoid
from .part import Part

_ROUNDS = 8
_STEPS = 40
_CLEARANCE = 0.98  # of a chord; a cast then seldom carries a point over the edge


def sample(part: Part, count: int, generator: torch.Generator, inner: Tensor) -> Tensor:
    """(count, n) points. `inner` is one point of the part."""
    found = inner.new_zeros(0, len(part))
    for attempt in range(_ROUNDS):
        x = part.sample_box(max(count, 16), generator)
        if part.ellipsoid and attempt:  # the box gets one try, in case it is the smaller of the two
            x[:, list(part.ellipsoid.columns)] = _in_ellipsoid(part.ellipsoid, len(x), generator)
        found = torch.cat([found, x[part.in_part(x)]])
        if len(found) >= count:
            return found[:count]
    starts = torch.cat([found, inner[None]])
    picked = torch.randint(len(starts), (count - len(found),), generator=generator, device="cpu")
    return torch.cat([found, _walk(part, starts[picked], generator)])


def _uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")


def _normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


def _in_ellipsoid(ellipsoid: Ellipsoid, count: int, generator: torch.Generator) -> Tensor:
    u = _normal(generator, count, len(ellipsoid.columns))
    length = ellipsoid.radius * _uniform(generator, count, 1) ** (1 / u.shape[1])
    return ellipsoid.centre + (u * length / u.norm(dim=1, keepdim=True)) @ ellipsoid.axes.T


def _walk(part: Part, x: Tensor, generator: torch.Generator) -> Tensor:
    """Hit-and-run on the real inputs that are cut; the others are drawn afresh, a few at a time."""
    cut = part.slabs[0].any(0)
    cut[list(part.ellipsoid.columns if part.ellipsoid else ())] = True
    half = (part.upper - part.lower) / 2 * (cut & ~part.integer)
    turn, shrink = _shape(part, half)
    feature = torch.zeros(len(part), dtype=torch.long, device="cpu")
    for index, (_, columns) in enumerate(features := part.select()):
        feature[list(columns)] = index
    tied = feature[cut & part.integer].unique()
    loose = ~torch.isin(feature, feature[cut])
    x = torch.where(loose, part.sample_box(len(x), generator), x)
    for _ in range(_STEPS):
        if len(tied):
            changed = torch.zeros(len(x), len(features), dtype=torch.bool, device="cpu")
            changed[:, tied] = _uniform(generator, len(x), len(tied)) < min(2 / len(tied), 0.7)
            x = _accepted(part, x, torch.where(changed[:, feature], part.sample_box(len(x), generator), x))
        noise = _normal(generator, len(x), len(part))
        direction = (noise - (noise @ turn.T * shrink) @ turn) * half
        back, forth = (part.reach(x, sign * direction).nan_to_num(posinf=0) for sign in (-1, 1))
        length = _CLEARANCE * ((back + forth) * _uniform(generator, len(x)) - back)
        x = _accepted(part, x, x + length[:, None] * direction)
    return x


def _accepted(part: Part, x: Tensor, proposed: Tensor) -> Tensor:
    return torch.where(part.in_part(proposed)[:, None], proposed, x)


def _shape(part: Part, half: Tensor) -> tuple[Tensor, Tensor]:
    """V and 1 − 1/√(1 + s²), where K = U·s·V holds the thin directions in units of the half widths.

    A normal vector that is shrunk so along V has the covariance (I + KᵀK)⁻¹, and so follows the part.
    """
    weights, low, high = part.slabs
    thin = [(weights * half / (high - low)[:, None] * 2)[low < high]]
    if ellipsoid := part.ellipsoid:
        thin.append(half.new_zeros(len(ellipsoid.columns), len(part)))
        thin[-1][:, list(ellipsoid.columns)] = ellipsoid.inverse / ellipsoid.radius
        thin[-1] *= half
    _, spread, turn = torch.linalg.svd(torch.cat(thin), full_matrices=False)
    return turn, 1 - (1 + spread**2).rsqrt()
