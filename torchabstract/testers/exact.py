"""Deciding a property outright: by enumeration, or by the branch and bound of the search engine."""

import math

import torch
from torch import Tensor

from ..budget import Budget
from ..network import Layer, Network
from ..question import Stop
from .dense import CHEAP, dense
from .evaluate import all_inputs, enumerable
from .oracle import Oracle
from .probe import probe
from .result import Finding, Guarantee
from .trial import Target, Trial

ENUMERATION = 2**35
"""Multiplications that an enumeration may take."""
LARGEST_NETWORK = 2**20
"""Weights that branch and bound may hold."""


def exact(trial: Trial, target: Target) -> Finding:
    oracle = trial.oracle
    if not trial.affords(oracle.total):
        return trial.over_budget(oracle.total)
    if enumerable(oracle, ENUMERATION):
        witness = target.violation(oracle, all_inputs(oracle))
        return Finding(Guarantee.EXACT if witness is None else Guarantee.WITNESS, witness)
    first = (dense if oracle.total <= CHEAP else probe)(trial, target)  # which also settles x = 0
    if first.witness is not None:
        return first
    if oracle.total > LARGEST_NETWORK:
        note = f"The search found no violation, and a proof takes at most {LARGEST_NETWORK:,} weights."
        return Finding(Guarantee.NONE, notes=(note,))
    findings = []
    for output in range(oracle.n_outputs):
        findings.append(_maximise(oracle, target, output))
        if findings[-1].witness is not None:
            return findings[-1]
    return next((f for f in findings if f.guarantee != Guarantee.EXACT), findings[0])


def _maximise(oracle: Oracle, target: Target, output: int) -> Finding:
    from .. import search
    from ..domain import Domain

    oracle.check_time()
    layers = [
        (Layer.relu if relu else Layer.affine)(oracle.block(layer), oracle.bias(layer))
        for layer, relu in enumerate(oracle.weights.relu)
    ]
    sign = float(target.signs[output])
    row = sign * oracle.readout(torch.eye(oracle.widths[-1]).to(layers[0].weight))[:, output]
    # Outputs are multiples of the grid, so a bound need only come within half a step of 0.
    limit = sign * _grid(layers) / 2
    network, size = _without_zero(Network((*layers, Layer.affine(row[None], row.new_zeros(1)))))
    stop = Stop(Budget(oracle.deadline), rtol=0.0, atol=1e-12 * size, prove=limit, refute=limit)
    answer = search.maximize(network, Domain.binary(oracle.widths[0]), stop)
    if answer.upper < max(2 * limit, 0):
        return Finding(Guarantee.EXACT)
    unhurried = oracle.view()
    unhurried.deadline = math.inf  # a witness from the search's last moment is still checked
    witness = target.violation(unhurried, [answer.witness[:1].to(oracle.device)])
    if witness is not None:
        return Finding(Guarantee.WITNESS, witness)
    cause = "Time ran out" if stop.budget.remaining() <= 0.1 else "Rounding or the memory cap hides the sign"
    note = f"{cause}: the worst margin of output {output} is in [{answer.lower:.3g}, {answer.upper:.3g}]."
    return Finding(Guarantee.NONE, notes=(note,))


def _grid(layers: list[Layer]) -> float:
    """A power of two that every output is a multiple of, or 0 if it underflows."""
    exponent = 0
    for layer in layers:
        exponent = min(exponent + _lowest_bit(layer.weight), _lowest_bit(layer.bias))
    return math.ldexp(1, min(exponent, 1000))


def _lowest_bit(values: Tensor) -> int:
    mantissa, exponent = values[values != 0].frexp()
    whole = (mantissa * 2**53).long()
    lowest = (whole & -whole).double().frexp().exponent - 54 + exponent
    return int(lowest.min()) if len(lowest) else 1024


def _without_zero(network: Network) -> tuple[Network, float]:
    """The network less a penalty at x = 0 alone, where it is 0 and so never provably below; and its size."""
    first, *middle, last = network.layers
    ones = first.weight.new_ones(1, network.n_inputs)
    low, high = network.intervals(0 * ones, ones)[-1]
    size = float(torch.maximum(-low, high).max())
    zero, one = ones[0, :1] * 0, ones[0, :1]
    layers = [
        Layer(torch.cat([first.weight, -ones]), torch.cat([first.bias, one]), torch.cat([first.slope, zero]))
    ]
    for layer in middle:
        weight = torch.block_diag(layer.weight, one)
        layers.append(Layer(weight, torch.cat([layer.bias, zero]), torch.cat([layer.slope, one])))
    penalty = 2 * network(0 * ones).abs() + size / network.n_inputs
    layers.append(Layer.affine(torch.cat([last.weight, -penalty], 1), last.bias))
    return Network(tuple(layers)), size
