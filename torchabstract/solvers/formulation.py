"""A question as a mixed-integer program: two big-M copies of the network, tied together neuron by neuron."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..domain import Domain
from ..errors import DomainError
from ..network import Layer, Network
from ..question import Question
from ..rewrites import require_piecewise_linear
from .program import Builder, Expressions, MixedIntegerProgram

Bounds = list[tuple[Tensor, Tensor]]
"""For each layer, lower and upper of shape (3, width): z, z' and δ = z − z'."""

_ORDERED = 1e-10
"""Proved bounds are rounded outward, so δ ≥ 0 shows as δ ≥ −(this share of its range)."""

_WIDEST_INTEGER = 1e6
"""A wider integer input is taken as real, as the solver's tolerance cannot tell its values apart."""


@dataclass(frozen=True, eq=False)
class Formulation:
    program: MixedIntegerProgram
    pair: tuple[Expressions, Expressions]  # x and x'
    change: Expressions  # f(x) − f(x')


def require_polytope(method: str, domain: Domain) -> None:
    if domain.ellipsoid or len(domain.parts) > 1:
        raise DomainError(
            f"{method} takes ranges and linear constraints, and this domain "
            f"{'has an ellipsoid' if domain.ellipsoid else 'is a union'}; pass domain.box to ask about the "
            "whole box around it, or use the search"
        )


def input_bounds(domain: Domain, question: Question) -> tuple[Tensor, Tensor]:
    """Lower and upper of shape (3, n_inputs): x, x' and x − x'."""
    columns = list(question.columns)
    lower, upper = (torch.stack([end, end, torch.zeros_like(end)]) for end in (domain.lower, domain.upper))
    if question.fill is None:
        reach = torch.minimum(domain.upper - domain.lower, domain.step)[columns]
        lower[2, columns], upper[2, columns] = (0.0 if question.ordered else -reach), reach
    else:
        for end in (lower, upper):
            end[1, columns] = question.fill.cpu()
            end[2] = end[0] - end[1]
    return lower, upper


def interval_bounds(network: Network, domain: Domain, question: Question) -> Bounds:
    """Neuron bounds by plain interval arithmetic, which owe nothing to the search."""
    lower, upper = input_bounds(domain, question)
    copies = network.intervals(lower[:2], upper[:2])
    bounds, change = [], (lower[2], upper[2])
    for layer, (low, high) in zip(network.layers, copies, strict=True):
        least, most = Layer.affine(layer.weight, torch.zeros_like(layer.bias)).pre_interval(*change)
        least, most = least.maximum(low[0] - high[1]), most.minimum(high[0] - low[1])
        bounds.append((torch.cat([low, least[None]]), torch.cat([high, most[None]])))
        # Every secant of the activation has a slope between `slope` and 1.
        ends = torch.stack([least, most, layer.slope * least, layer.slope * most])
        change = ends.amin(0), ends.amax(0)
    return bounds


def formulate(
    network: Network, domain: Domain, question: Question, bounds: Bounds, relational: bool
) -> Formulation:
    """The plain form uses no bound on δ: it is what a general verifier makes of the twin network."""
    require_piecewise_linear("the MILP", network)
    require_polytope("the MILP", domain)
    builder = Builder()
    x, other, change = _inputs(builder, domain, question)
    h = x
    for depth, (layer, ends) in enumerate(zip(network.layers, bounds, strict=True), 1):
        weight, bias, slope = layer.weight.numpy(), layer.bias.numpy(), layer.slope.numpy()
        lower, upper = (end.cpu().double().numpy() for end in ends)
        if depth == len(network.layers):
            change = weight @ change
            break
        z = builder.define(weight @ h + bias, lower[0], upper[0])
        if relational:
            delta = builder.define(weight @ change, lower[2], upper[2])
        else:
            delta = z - builder.define(weight @ (h - change) + bias, lower[1], upper[1])
        # activate(z) = slope·z + (1 − slope)·relu(z), so slope 1 needs no binary.
        bent = slope != 1
        first = _relu(builder, z, bent * lower[0], bent * upper[0])
        second = _relu(builder, z - delta, bent * lower[1], bent * upper[1])
        gap = (
            _tie(builder, first, second, delta, lower[2], upper[2])
            if relational
            else first.value - second.value
        )
        h, change = slope * z + (1 - slope) * first.value, slope * delta + (1 - slope) * gap
    return Formulation(builder.finish(), (x, other), change)


def _inputs(
    builder: Builder, domain: Domain, question: Question
) -> tuple[Expressions, Expressions, Expressions]:
    lower, upper = (end.numpy() for end in input_bounds(domain, question))
    moves = np.isin(np.arange(len(domain)), question.columns)
    whole = domain.integer.numpy() & (upper[0] - lower[0] <= _WIDEST_INTEGER)

    def point(low: NDArray, high: NDArray) -> Expressions:
        value = builder.variable(whole * low, whole * high, integer=True)
        value += builder.variable(~whole * low, ~whole * high)
        return builder.define(value, low, high, whole & (high - low > 1))

    x = point(lower[0], upper[0])
    other = ~moves * x + point(moves * lower[1], moves * upper[1])
    rows, limits = (part.numpy() for part in domain.linear)
    for copy in (x, other) if question.fill is None else (x,):
        builder.require(rows @ copy - limits, upper=0.0)
        for group in domain.one_hot.values():
            members = np.isin(np.arange(len(domain)), group.columns)[None].astype(float)
            builder.require(members @ copy, 0.0 if group.at_most_one else 1.0, 1.0)
    change = builder.define(moves * (x - other), lower[2], upper[2], moves)
    return x, other, change


@dataclass(frozen=True, eq=False)
class _Relu:
    value: Expressions
    active: Expressions  # the binary; a constant where the neuron is stable
    unstable: NDArray


def _relu(builder: Builder, z: Expressions, lower: NDArray, upper: NDArray) -> _Relu:
    unstable, on = (lower < 0) & (upper > 0), (lower >= 0) & (upper > 0)
    value = builder.variable(np.zeros_like(upper), unstable * upper) + on * z
    active = builder.variable(on, on | unstable, integer=True)
    for slack in (value - z, z - lower + lower * active - value, upper * active - value):
        builder.require(slack[unstable], 0.0)
    return _Relu(value, active, unstable)


def _tie(
    builder: Builder, first: _Relu, second: _Relu, delta: Expressions, lower: NDArray, upper: NDArray
) -> Expressions:
    """relu(z) − relu(z'), with the cuts that say it lies between 0 and δ."""
    a, b = first.active, second.active
    # Where both copies are stable and agree, the difference is exactly δ or 0.
    loose = first.unstable | second.unstable | (a.constant != b.constant)
    fall, rise = lower.clip(max=0), upper.clip(min=0)
    gap = (
        builder.define(loose * (first.value - second.value), fall, rise, loose) + ~loose * a.constant * delta
    )
    for slack in (
        rise * a - gap,
        delta - fall + fall * a - gap,
        gap - fall * b,
        gap - delta + rise - rise * b,
    ):
        builder.require(slack[loose], 0.0)
    noise = _ORDERED * (upper - lower)
    builder.require((a - b)[loose & (lower >= -noise)], 0.0)
    builder.require((b - a)[loose & (upper <= noise)], 0.0)
    return gap
