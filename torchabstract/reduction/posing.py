"""A choice's error as a question that every method can answer. Part of what a certificate rests on.

A prediction becomes a change of variables: each predicted input gives way to its residual

    r = x[targets] − fill − weight @ (x[sources] − origin),

which the first layer and the domain take up. Predicting an input is then fixing its residual at 0. The shift
becomes one more input, which is 0 all over the domain and is "filled" with 1.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..activations import KINK
from ..domain import Domain
from ..network import TINY, UNIT, Layer, Network
from ..question import Question
from .choice import Choice
from .folding import twins
from .residuals import residual_domain, with_constant_inputs


@dataclass(frozen=True, eq=False)
class Posed:
    """The error of `choice` in exact arithmetic is the value of `question` on `network` and `domain`."""

    choice: Choice
    network: Network
    domain: Domain
    question: Question

    def pair(self, x: Tensor) -> Tensor:
        """A point of the user's domain as a starting witness for the methods."""
        point = x.cpu().clone()
        if prediction := self.choice.prediction:
            point[list(prediction.targets)] -= self._predicted(point)
        return pad(point, (0, len(self.domain) - len(point))).repeat(2, 1)

    def point(self, witness: Tensor) -> Tensor:
        """The user's inputs at a method's witness. After a prediction they may lie a little outside."""
        x = witness[0, : len(self.domain) - bool(self.choice.shift.any())].clone()
        if prediction := self.choice.prediction:
            x[list(prediction.targets)] += self._predicted(x)
        return x

    def _predicted(self, x: Tensor) -> Tensor:
        prediction = self.choice.prediction
        assert prediction is not None
        return self.choice.spread(len(x))[list(prediction.targets)] + prediction.change(x)


def pose(network: Network, domain: Domain, choice: Choice, rows: Tensor) -> Posed:
    columns, fill = choice.columns, filled_point(choice, len(domain))[list(choice.columns)]
    if choice.prediction:
        domain = residual_domain(domain.outward(network.dtype), choice)
        # A residual is not a value of the model's dtype, and the domain has been rounded outward already.
        network = replace(on_residuals(network, choice), dtype=torch.float64)
    if choice.shift.any():
        columns, fill = (*columns, len(domain)), pad(fill, (0, 1), value=1.0)
        network, domain = (
            _with_shift_input(network, choice.shift),
            with_constant_inputs(domain, fill.new_zeros(1)),
        )
    return Posed(choice, network, domain, Question(columns, rows, fill))


def filled_point(choice: Choice, count: int) -> Tensor:
    """What the dropped columns of `on_residuals` are fixed at, and 0 for the kept ones."""
    point = choice.spread(count)
    if choice.prediction:
        point[list(choice.prediction.targets)] = 0
    return point


def on_residuals(network: Network, choice: Choice) -> Network:
    """The network that takes residuals for the predicted inputs, up to `residual_error`."""
    if not (prediction := choice.prediction):
        return network
    first, targets = network.layers[0], list(prediction.targets)
    weight, origin = prediction.weight.to(first.weight), prediction.origin.to(first.weight)
    intercept = choice.spread(network.n_inputs).to(origin)[targets] - weight @ origin
    reading, merged = first.weight[:, targets], first.weight.clone()
    merged[:, list(prediction.sources)] += reading @ weight
    bias, same = first.bias + reading @ intercept, twins(first)
    first = replace(first, weight=merged[same], bias=bias[same])
    return replace(network, layers=(first, *network.layers[1:]))


def residual_error(first: Layer, choice: Choice, size: Tensor) -> Tensor:
    """Per neuron of the first layer, what float64 loses in `on_residuals` for inputs with |x| ≤ size."""
    prediction = choice.prediction
    assert prediction is not None
    targets, sources = list(prediction.targets), list(prediction.sources)
    reach = choice.spread(len(size)).abs()[targets]
    reach = reach + prediction.weight.abs() @ (size[sources] + prediction.origin.abs())
    magnitude = first.weight.abs().cpu()
    terms = magnitude[:, targets] @ reach + magnitude[:, sources] @ size[sources] + first.bias.abs().cpu()
    underflow = TINY * (1 + size.sum() + magnitude.sum(1))
    return (2 * UNIT * (len(targets) + len(sources) + 4) * terms + underflow).to(first.bias)


def _with_shift_input(network: Network, shift: Tensor) -> Network:
    """One more input, which is carried to the last layer and there adds its multiple of the shift."""
    *hidden, last = network.layers
    one, unlimited = last.bias.new_ones(1), last.bias.new_tensor([[-math.inf], [math.inf]])
    layers = [
        Layer(
            torch.block_diag(old.weight, one),
            pad(old.bias, (0, 1)),
            torch.cat([old.slope, one]),
            None if old.kind is None else pad(old.kind, (0, 1), value=KINK),
            None if old.limits is None else torch.cat([old.limits, unlimited], 1),
        )
        for old in hidden
    ]
    layers.append(Layer.affine(torch.cat([last.weight, shift.to(one)[:, None]], 1), last.bias))
    return replace(network, layers=tuple(layers))
