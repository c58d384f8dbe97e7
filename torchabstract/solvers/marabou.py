"""The published method as published: bisection on the difference network's maximum with Marabou queries.

Unlike Algorithm 3 of Backeman et al., it starts from a proved bound, returns the proved end instead of the
last midpoint, and learns nothing from a timeout. Marabou takes every input as real.
"""

import functools
import math
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

from ..domain import Domain
from ..errors import SolverError
from ..export.onnx_file import network_bytes
from ..network import Layer, Network
from ..question import Answer, Question, Status, Stop
from . import backends
from .abstraction import Maximum, solve_with
from .child import Child

_TOLERANCE = 1e-5
"""Marabou's preprocessor fixes a variable whose range is narrower than this, and may then answer "unsat"."""


def solve(network: Network, domain: Domain, questions: list[Question], stop: Stop) -> list[Answer]:
    """With a threshold in `stop.prove`, each difference network gets one query instead of a bisection."""
    if not (find_spec("maraboupy") and find_spec("onnxruntime")):
        raise SolverError(
            'method="marabou" needs maraboupy and onnxruntime: pip install "torchabstract[marabou]" '
            '(Python 3.11 on x86-64 only). method="abstraction" computes the same bound without them'
        )
    with Child(stop.budget.deadline) as child:
        return solve_with(functools.partial(bisect, child=child), network, domain, questions, stop)


def bisect(network: Network, domain: Domain, peak: Maximum, stop: Stop, *, child: Child) -> Maximum:
    """Narrow down the maximum of a pure ReLU network's one output over the domain's box."""
    network, box = network.to(torch.device("cpu")), domain.outward(network.dtype)
    scaled = _rescale(network, box.lower, box.upper)
    ceiling = min(peak.upper, float(network.intervals(box.lower, box.upper)[-1][1]))
    if scaled is None:
        return Maximum(peak.reached, ceiling, finished=True)
    file = network_bytes(scaled.network)
    reached, upper, point = peak.reached, ceiling, peak.point
    threshold, below = stop.prove > -math.inf, 0.5
    while stop.status(reached, upper) is Status.TIMEOUT:
        # "unsat" proves the level plus the margin, so that is what a query aims at.
        aim = stop.prove if threshold else upper - below * (upper - reached - scaled.margin)
        level = aim - scaled.margin
        if level - reached < scaled.margin / 4:
            break
        child.load(backends.MODULES["marabou"])
        if stop.budget.spent:
            return Maximum(reached, upper, point)
        # Marabou can cycle on one level and settle the next at once, so no query gets all the time.
        deadline = (stop if threshold else stop.share(1 / 3, least=1.0)).budget.deadline
        query = file, (level - scaled.offset) / scaled.unit, deadline
        replies = child.call(backends.marabou, *query, deadline=deadline)
        verdict, unit_point = replies[0] if replies else ("TIMEOUT", None)
        found = None if unit_point is None else scaled.point(torch.from_numpy(unit_point))
        if verdict == "unsat":
            upper, below = aim, 0.5
        elif found is not None and (value := float(network(found))) >= level - scaled.margin:
            reached, point = max(level, value), found
            if reached > upper:  # the replayed point refutes an earlier "unsat"
                return Maximum(reached, ceiling, point, finished=True)
        elif threshold or below < 0.01:
            return Maximum(reached, upper, point, finished=verdict != "TIMEOUT")
        else:
            below /= 2  # nothing is learnt; a higher level is easier to refute
    return Maximum(reached, upper, point, finished=True)


@dataclass(frozen=True, eq=False)
class _Rescaled:
    """The original's output at point(u) is offset + unit·network(u), for u in the unit box."""

    network: Network
    lower: Tensor
    width: Tensor
    offset: float
    unit: float
    margin: float  # how far the output can move if Marabou misplaces every variable by its tolerance

    def point(self, u: Tensor) -> Tensor:
        return self.lower + self.width * u.clamp(0, 1)


def _rescale(network: Network, lower: Tensor, upper: Tensor) -> _Rescaled | None:
    """Give every input and neuron a range of 1. None if the output is constant."""
    layers: list[Layer] = []
    offset, unit = lower, upper - lower  # the previous layer's values are offset + unit·(its new values)
    top = torch.ones_like(lower)  # the new values lie in [0, top]
    for depth, layer in enumerate(network.layers, 1):
        weight, bias = layer.weight * unit, layer.pre(offset)
        low, high = bias + weight.clamp(max=0) @ top, bias + weight.clamp(min=0) @ top
        last = depth == len(network.layers)
        # Neurons that are never positive, or constant, live on in the offset alone.
        alive = (high > low) & ((high > 0) | last)
        if not alive.any():
            return None
        offset, unit = low if last else low.clamp(min=0), (high - low) * alive
        if layers:
            weight = weight[:, top > 0]
        top = ((high - offset) / unit).where(alive, 0)
        scale = unit[alive]
        layers.append(
            Layer(weight[alive] / scale[:, None], (bias - offset)[alive] / scale, layer.slope[alive])
        )
    sensitivity, total = torch.ones_like(unit), 1.0
    for layer in reversed(layers):
        sensitivity = sensitivity @ layer.weight.abs()
        total += float(sensitivity.sum())
    margin = 2 * _TOLERANCE * total * float(unit)
    return _Rescaled(Network(tuple(layers)), lower, upper - lower, float(offset), float(unit), margin)
