"""The tester that reads least: search small sub-networks, and check what they suggest on the whole one."""

import math

import numpy as np
import torch
from torch import Tensor

from ..errors import ArgumentError
from .ascent import Samples, starting_points
from .evaluate import forward
from .result import Finding, Guarantee
from .trial import NO_SCALE, Target, Trial, lift

INPUTS, UNITS = 64, 128
STARTS = 64
LIFTED = 8
FRESH_UNITS = 4096
LARGEST_SAMPLE = 2**24


def probe(
    trial: Trial, target: Target, *, inputs: int = INPUTS, units: int = UNITS, repeats: int = 1
) -> Finding:
    """One-sided, because the verdict rests on the whole network: sampling breaks cancellations."""
    oracle = trial.oracle
    sizes = [inputs] + [units] * (oracle.depth - 1)
    draws = [[trial.draw(size, level) for level, size in enumerate(sizes)]]
    sampled = repeats * oracle.view(*draws[0]).total
    if sampled > LARGEST_SAMPLE:
        raise ArgumentError(
            f"the sub-networks have {sampled:,} weights, above the limit of {LARGEST_SAMPLE:,}; "
            "lower inputs, units or repeats"
        )
    if not trial.affords(sampled):
        return trial.over_budget(sampled)
    draws += [[trial.draw(size, level) for level, size in enumerate(sizes)] for _ in range(repeats - 1)]
    views = [oracle.view(*draw) for draw in draws]
    samples = Samples(views)
    starts = torch.stack([starting_points(view, STARTS, trial.rng) for view in views])
    columns = np.array(sorted({column for draw in draws for column in draw[0]}))
    places = torch.as_tensor(np.searchsorted(columns, [draw[0] for draw in draws]), device=oracle.device)
    candidates = [
        _best(*samples.climb(starts, output, sign), places, len(columns))
        for output, sign in enumerate(target.signs.tolist())
    ]
    whole = oracle.view(columns)
    if trial.budget is not None and whole.total > trial.budget:  # it holds all that has been read
        return judge_on_fresh_units(trial, target, columns, candidates[0][0])
    x = torch.cat([*candidates, starts.new_zeros(1, len(columns))])
    witness = target.violation(whole, [x])
    if witness is None:
        note = (
            f"Only {len(columns):,} of {oracle.widths[0]:,} inputs were ever set to 1. A bias can "
            "hide a violation until more are set; methods 'dense' and 'vanilla' set more."
        )
        return Finding(
            Guarantee.SEARCHED, notes=(note,) if oracle.biased and whole.total < oracle.total else ()
        )
    return Finding(Guarantee.WITNESS, lift(oracle, columns, witness))


def _best(x: Tensor, values: Tensor, places: Tensor, width: int) -> Tensor:
    """The best distinct points of each sub-network, on the columns of all sub-networks together."""
    values, order = values.sort(dim=1, descending=True)
    repeated = values.diff(dim=1, prepend=values[:, :1] + 1) == 0  # climbs that met
    order = order.gather(1, repeated.int().argsort(dim=1, stable=True))[:, :LIFTED]
    chosen = x.take_along_dim(order[..., None], 1)
    spread = x.new_zeros(*order.shape, width).scatter_(2, places[:, None].expand_as(chosen), chosen)
    return spread.flatten(0, 1)


def judge_on_fresh_units(trial: Trial, target: Target, columns: np.ndarray, x: Tensor) -> Finding:
    """Hoeffding's test of one candidate, on hidden units that played no part in choosing it."""
    oracle = trial.oracle
    if not oracle.shallow or oracle.n_outputs != 1:
        return trial.over_budget(oracle.view(columns).total)
    scales = trial.scales()
    if scales is None:
        return NO_SCALE
    ones = columns[x.bool().cpu().numpy()]
    assert trial.budget is not None
    affordable = (trial.budget - oracle.queries - 2) // (len(ones) + 3)
    if affordable < 1:
        return trial.over_budget(len(ones) + 5)
    fresh = oracle.view(ones, trial.draw(min(affordable, FRESH_UNITS), 1))
    value, error = forward(fresh, x.new_ones(1, len(ones)))
    sign, m, t = float(target.signs), oracle.widths[1], fresh.widths[1]
    offset = float(oracle.readout(oracle.bias(1)))
    mean = (sign * (float(value) - offset) - float(error)) / t + sign * offset / m
    bias = oracle.weights.biases[0]
    reach = scales[1] * (scales[0] * len(ones) + (0 if bias is None else float(bias.abs().max())))
    needed = math.sqrt(2 * math.log(1 / trial.risk) / t)
    note = (
        f"The budget forbids a check on all units. On {t:,} fresh ones the best candidate scored "
        f"{mean / reach:.3g}; rejecting takes more than {needed:.3g}."
    )
    return Finding(Guarantee.STATISTICAL if mean > needed * reach else Guarantee.NONE, notes=(note,))
