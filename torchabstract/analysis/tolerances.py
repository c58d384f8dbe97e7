"""What counts as no change, where the user has not said. Nothing here affects whether a bound holds."""

from dataclasses import replace

import torch
from torch import Tensor

from ..network import TINY
from .study import Study

NEGLIGIBLE = 1e-6
"""The share of an input's own effect that counts as nothing."""

_RESOLVED, _COARSEST = 1e-9, 1e-6
"""Proofs in float64 resolve about this share of an output's spread. No floor is larger than the second."""

_NOISE = 1e-13
"""An effect below this share of an output's size may be float64's rounding."""

_SAMPLES, _FEWEST_SAMPLES, _SAMPLED_VALUES = 256, 16, 2**22
_PROBED_POINTS, _PROBED_COLUMNS = 8, 128


def _points(study: Study, count: int) -> Tensor:
    return study.domain.sample(count, torch.Generator().manual_seed(0)).to(study.network.device)


def _spread_and_size(study: Study) -> tuple[Tensor, Tensor]:
    """Each (rows,), over a sample of the domain."""
    widest = max(max(layer.weight.shape) for layer in study.network.layers)
    count = min(max(_SAMPLED_VALUES // widest, _FEWEST_SAMPLES), _SAMPLES)
    values = study.on_rows(study.network(_points(study, count)))
    return (values.amax(0) - values.amin(0)).nan_to_num(0.0, 0.0), values.abs().amax(0).nan_to_num(0.0, 0.0)


def _scales(spread: Tensor, size: Tensor) -> Tensor:
    """The spread. A constant output has none, and a little of its size stands in."""
    return spread.where(spread > 0, 1e-5 * size)


def _floors(spread: Tensor, size: Tensor) -> Tensor:
    return (_RESOLVED * spread).where(spread > 0, 100 * _NOISE * size).clamp(max=_COARSEST) + TINY * 1e20


def output_scale(study: Study) -> float:
    """About how far the widest of the chosen outputs moves over the domain. It is positive."""
    return float(_scales(*_spread_and_size(study)).max()) + TINY * 1e26


def default_atol(study: Study) -> float:
    """A gap that proofs cannot be expected to close. It lets an input with no effect end as `closed`."""
    return float(_floors(*_spread_and_size(study)).max())


def own_tolerances(study: Study, columns: list[int], impacts: list[float]) -> Tensor:
    """(columns, rows): a change that is negligible beside that input's effect on that output.

    It is a millionth of the effect. Where proofs cannot resolve that, it rises towards their floor, but to
    no more than a thousandth of an effect that shows. `impacts` are upper bounds on the effects.
    """
    spread, size = _spread_and_size(study)
    floors = _floors(spread, size)
    effects = _probe(study, columns).minimum(floors.new_tensor(impacts)[:, None])
    resolved = floors.maximum(10 * _NOISE * size).clamp(NEGLIGIBLE * effects, 1e3 * NEGLIGIBLE * effects)
    # All that is left of an input that the network does not read is the drift.
    unread = ~study.network.layers[0].weight.any(0)[columns].cpu()
    idle = floors.maximum(floors.new_tensor(3 * study.drift).where(unread[:, None], 0.0))
    return resolved.where(effects > _NOISE * size, idle.nan_to_num(posinf=0.0))


def _probe(study: Study, columns: list[int]) -> Tensor:
    """(columns, rows): the largest change at a few points, as an input goes as far as it may."""
    network, domain, (first, *rest) = study.network, study.domain, study.network.layers
    lower, upper, step = (
        end.to(network.device)[columns] for end in (domain.lower, domain.upper, domain.step)
    )
    effects = study.rows.new_zeros(len(columns), len(study.rows))
    for x in _points(study, _PROBED_POINTS):
        up, down = upper - x[columns], lower - x[columns]
        moves, start = up.where(up > -down, down).clamp(-step, step), first.pre(x)
        for begin in range(0, len(columns), _PROBED_COLUMNS):
            part = slice(begin, begin + _PROBED_COLUMNS)
            # The network of the moves alone, so that a move costs no pass over all inputs.
            layer = replace(first, weight=first.weight[:, columns[part]], bias=start)
            points = torch.nn.functional.pad(moves[part].diag(), (0, 0, 1, 0))
            values = study.on_rows(replace(network, layers=(layer, *rest))(points))
            effects[part] = effects[part].fmax((values[1:] - values[0]).abs())
        if study.budget.spent:
            break
    return effects
