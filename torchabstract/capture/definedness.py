"""Show that every log, root and quotient is defined throughout the domain, and tell the engine by limits."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..errors import DomainError
from ..network import UNIT
from .drift import Survey, on_nodes, survey
from .folding import FoldedTape
from .intervals import among, network_bounds
from .ranges import may_be_undefined
from .steps import RISKY, Array, Box, Curves
from .tiers import Tier, limits_of

NEEDS = {
    "sqrt": "takes a square root, which needs a value of at least 0",
    "log": "takes a logarithm or a fractional power, which needs a value above 0",
    "rsqrt": "divides by a square root, which needs a value above 0",
    "reciprocal": "divides by a value that must stay on one side of 0",
}


def _require_defined(step: Curves, lower: Array, upper: Array) -> None:
    if (bad := may_be_undefined(step, lower, upper)).any():
        raise DomainError(
            f"{step.layer} {NEEDS[step.kind]}, and in this domain it could only be bounded to "
            f"[{lower[bad][0]:.3g}, {upper[bad][0]:.3g}]; narrow the domain, or clamp the value in the model"
        )


def _form_ranges(found: Survey) -> Array:
    """(2, nodes): bounds on the forms that the network has in place of the nodes."""
    ends = np.stack(found.ranges)
    margin = np.where(found.drift == 0, 0, (found.drift + 4 * UNIT * abs(ends)) * (1 + 4 * UNIT))
    return ends + [[-1], [1]] * margin


def _limited(tier: Tier, ends: Tensor) -> Tier:
    """The tier with the limits that its first neurons need, out of these bounds on them."""
    rows, limits = slice(ends.shape[1]), limits_of(tier.layer)
    limits[0, rows] = ends[0].where(among(tier.layer.kinds[rows], NEEDS), -math.inf)
    limits[1, rows] = ends[1].where(among(tier.layer.kinds[rows], ["exp"]), math.inf)
    return replace(tier, layer=replace(tier.layer, limits=limits)) if limits.isfinite().any() else tier


def with_limits(folded: FoldedTape, box: Box) -> FoldedTape:
    """Limit the neurons whose curve is not defined, or overflows, on a part of the line."""
    steps = [step for step in folded.tape.steps if isinstance(step, Curves) and step.kind in RISKY]
    if not steps:
        return folded
    bounds = network_bounds(folded.network, box)
    found = survey(folded, box, bounds)
    (lower, upper), (least, most) = found.ranges, on_nodes(folded, [bounds])
    with np.errstate(all="ignore"):
        forms = _form_ranges(found)
    forms = np.stack([np.fmax(forms[0], least), np.fmin(forms[1], most)])
    for step in steps:
        _require_defined(
            step, np.minimum(lower, forms[0])[step.index], np.maximum(upper, forms[1])[step.index]
        )
    tiers = []
    for tier, origin, gain in zip(folded.tiers, folded.origins, folded.gains, strict=True):
        ends = np.sort(forms[:, origin.arguments] * gain[: len(origin.arguments)], 0)
        tiers.append(_limited(tier, torch.from_numpy(ends)))
    return replace(folded, tiers=tuple(tiers))
