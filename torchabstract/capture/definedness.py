"""Show that every log, root and quotient is defined throughout the domain, and tell the engine by limits."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..activations import KINK, kind_of
from ..errors import DomainError
from ..network import UNIT, Layer, Network
from .drift import Bounds, survey
from .folding import FoldedTape
from .ranges import NEVER_NEGATIVE, may_be_undefined
from .tape import Box, Curves
from .tiers import limits_of

NEEDS = {
    "sqrt": "takes a square root, which needs a value of at least 0",
    "log": "takes a logarithm or a fractional power, which needs a value above 0",
    "rsqrt": "divides by a square root, which needs a value above 0",
    "reciprocal": "divides by a value that must stay on one side of 0",
}


def _among(kinds: Tensor, names: frozenset[str] | dict[str, str]) -> Tensor:
    return torch.isin(kinds, kinds.new_tensor([kind_of(name) for name in names]))


def network_bounds(network: Network, box: Box) -> Bounds:
    """Like `Network.intervals`, but it does not take for granted that the curves are defined.

    A sum of terms that are never negative is at least its bias, with no margin.
    """
    lower, upper = map(torch.from_numpy, box)
    positive, bounds = lower >= 0, []
    for layer in network.layers:
        low, high = Layer.affine(layer.weight, layer.bias).pre_interval(lower, upper)
        grows = ((layer.weight == 0) | ((layer.weight > 0) & positive)).all(1)
        low = torch.where(grows, low.fmax(layer.bias), low).fmax(limits_of(layer)[0])
        bounds.append((low, high.fmin(limits_of(layer)[1])))
        lower, upper = layer.post_interval(*bounds[-1])
        kinds = layer.kinds
        positive = (
            (lower >= 0)
            | _among(kinds, NEVER_NEGATIVE)
            | ((kinds == KINK) & ((layer.slope <= 0) | (low >= 0)))
        )
    return bounds


def _require_defined(step: Curves, lower: np.ndarray, upper: np.ndarray) -> None:
    if (bad := may_be_undefined(step, lower, upper)).any():
        raise DomainError(
            f"{step.layer} {NEEDS[step.kind]}, and in this domain it could only be bounded to "
            f"[{lower[bad][0]:.3g}, {upper[bad][0]:.3g}]; narrow the domain, or clamp the value in the model"
        )


def with_limits(folded: FoldedTape, box: Box) -> FoldedTape:
    """Limit the neurons whose curve is not defined, or overflows, on a part of the line."""
    steps = [step for step in folded.tape.steps if isinstance(step, Curves) and step.kind in (*NEEDS, "exp")]
    if not steps:
        return folded
    bounds = network_bounds(folded.network, box)
    found = survey(folded, box, bounds)
    lower, upper = found.ranges
    # The same for the forms that the network has in place of the nodes.
    least, most = (
        np.where(found.drift == 0, end, end + sign * (found.drift + 4 * UNIT * abs(end)) * (1 + 4 * UNIT))
        for end, sign in ((lower, -1), (upper, 1))
    )
    tiers, depth = [], 0
    for tier, layers, origin, gain in zip(
        folded.tiers, folded.spelling, folded.origins, folded.gains, strict=True
    ):
        nodes, rows = origin.arguments, slice(len(origin.arguments))
        ends = np.sort(np.stack([least[nodes], most[nodes]]) * gain[rows], 0)
        ends = np.stack(
            [
                np.fmax(ends[0], bounds[depth][0][rows].numpy()),
                np.fmin(ends[1], bounds[depth][1][rows].numpy()),
            ]
        )
        least[nodes], most[nodes] = np.sort(ends * gain[rows], 0)
        limits, kinds = limits_of(tier.layer), tier.layer.kinds[rows]
        limits[0, rows] = torch.where(_among(kinds, NEEDS), torch.from_numpy(ends[0]), -math.inf)
        limits[1, rows] = torch.where(kinds == kind_of("exp"), torch.from_numpy(ends[1]), math.inf)
        tiers.append(
            replace(tier, layer=replace(tier.layer, limits=limits)) if limits.isfinite().any() else tier
        )
        depth += len(layers)
    for step in steps:
        _require_defined(step, np.minimum(lower, least)[step.index], np.maximum(upper, most)[step.index])
    return replace(folded, tiers=tuple(tiers))
