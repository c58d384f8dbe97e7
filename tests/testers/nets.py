"""Small networks, and their outputs by plain means that share nothing with the testers."""

import copy
import itertools
from fractions import Fraction

import torch
from torch import nn

from torchabstract.testers import Weights


def random_net(widths, seed, *, bias=False, grid=None, shift=0.0):
    """Uniform weights in [-1, 1], on a grid if given. `shift` moves the last layer's."""
    generator = torch.Generator().manual_seed(seed)

    def draw(*shape):
        values = 2 * torch.rand(shape, generator=generator) - 1
        return (values * grid).round() / grid if grid else values

    matrices = [draw(rows, cols) for cols, rows in itertools.pairwise(widths)]
    matrices[-1] += shift
    return Weights(matrices, [draw(rows) for rows in widths[1:]] if bias else None).to_module()


def cube(n):
    return (torch.arange(2**n)[:, None] >> torch.arange(n) & 1).double()


def outputs(model, x):
    with torch.no_grad():
        return copy.deepcopy(model).double()(x.double())


def rational_outputs(model, x):
    values = [Fraction(bit) for bit in x.tolist()]
    for layer in model:
        if isinstance(layer, nn.ReLU):
            values = [max(value, 0) for value in values]
            continue
        biases = [0] * layer.out_features if layer.bias is None else layer.bias.tolist()
        values = [
            sum(Fraction(w) * value for w, value in zip(row, values, strict=True)) + Fraction(bias)
            for row, bias in zip(layer.weight.tolist(), biases, strict=True)
        ]
    return values
