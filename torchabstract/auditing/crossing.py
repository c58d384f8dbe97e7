"""From two points with different decisions to such a pair that differs only on the studied inputs.

As the shared inputs move from one point to the other, the decision changes somewhere. It does so at another
place for each value of the studied inputs, and between two such places lies a pair with two decisions.
Nothing here is trusted: the pair is checked afterwards.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..network import Network
from .decisions import Rule
from .points import evaluate

_STEPS, _ZOOMS = 8, 7
_PAIRS = ((0, 1), (0, 2), (1, 2))


def cross(
    network: Network,
    rule: Rule,
    rows: Tensor,
    columns: Sequence[int],
    pairs: Tensor,
    targets: Tensor,
    allowance: Tensor,
) -> tuple[Tensor, Tensor]:
    """Whether each of `pairs` (cases, 2, n) led to one with two decisions, and the pairs that they led to.

    `targets` (cases, n) have another decision than the pairs. The best pair clears `allowance` on both
    sides, and then has the largest change on `rows`.
    """
    studied, best = list(columns), pairs.clone()
    values = torch.cat([pairs, targets[:, None]], 1)[..., studied]  # (cases, 3, studied)
    start, end = pairs[:, 0].clone(), targets.clone()
    score = torch.zeros_like(allowance)  # 0 for none, from 1 for two decisions, from 2 for two clear ones
    shares = torch.linspace(0, 1, _STEPS + 1, dtype=torch.float64, device="cpu")[:, None]
    ends = torch.tensor(_PAIRS, device="cpu")
    for _ in range(_ZOOMS):
        if not len(cases := (score < 2).nonzero()[:, 0]):
            break
        path = torch.lerp(start[cases, None], end[cases, None], shares).to(network.dtype).double()
        points = path[:, :, None].repeat(1, 1, 3, 1)  # (cases, steps, 3, n)
        points[..., studied] = values[cases, None]
        outputs = evaluate(network, points)
        first, second = outputs.values[:, :, ends].unbind(3)
        clear = (outputs.clearance(rule) > allowance[cases, None, None])[:, :, ends].all(3)
        change = ((first - second) @ rows.T).abs().amax(-1)
        change = change / (2 * change.amax((1, 2), keepdim=True)).clamp(min=1e-300)
        found, where = (1 + clear + change).where(rule.differ(first, second), 0.0).flatten(1).max(1)
        own, better = torch.arange(len(cases), device="cpu"), found > score[cases]
        chosen = points[own[:, None], where[:, None] // len(ends), ends[where % len(ends)]]
        best[cases[better]], score[cases[better]] = chosen[better], found[better]
        changed = rule.differ(outputs.values, outputs.values[:, :1, :1]).any(2)
        step = changed.int().argmax(1).clamp(min=1)
        start[cases], end[cases] = path[own, step - 1], path[own, step]
    return score > 0, best
