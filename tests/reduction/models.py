"""Small models whose reductions can be checked at every point."""

import itertools
import math

import torch
from torch import nn

import torchabstract as ta


def mlp(widths, seed=0, faint=(), activation=nn.ReLU, tail=()):
    """A random network that hardly reads the inputs in `faint`."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        layers = []
        for fan_in, width in itertools.pairwise(widths):
            layers += [nn.Linear(fan_in, width), activation()]
            layers[-2].weight.mul_(2.5)
        layers[0].weight[:, list(faint)] *= 0.01
    return nn.Sequential(*layers[:-1], *tail)


def linear(weights, bias=0.0):
    layer = mlp([len(weights), 1])[0]
    layer.weight.data, layer.bias.data = torch.tensor([weights]), torch.tensor([bias])
    return layer


def grid(domain, real_steps=5):
    """Every point of an integer domain, with a few values for each real input."""
    ends = zip(domain.lower.tolist(), domain.upper.tolist(), domain.integer.tolist(), strict=True)
    axes = [
        torch.linspace(a, b, int(b - a) + 1 if whole else real_steps, dtype=torch.float64)
        for a, b, whole in ends
    ]
    points = torch.cartesian_prod(*axes).reshape(-1, len(domain))
    return points[domain.contains(points)]


@torch.no_grad()
def true_error(model, small, x, weights=None):
    """The largest error on x as the models really run. It also holds over and under to their promise."""
    assert math.isfinite(small.error) and all(p.isfinite().all() for p in small.over.parameters())
    x = x.to(small.witness.dtype)
    y = model(x).double() if weights is None else model(x).double() @ torch.tensor(weights).double()[:, None]
    assert (small.under(x[:, small.kept]) <= y).all() and (y <= small.over(x[:, small.kept])).all()
    return float((small.model(x[:, small.kept]) - y).abs().max())


def example():
    """Six named binary inputs, of which 1 and 4 hardly matter."""
    return mlp([6, 8, 6, 1], faint=(1, 4)), ta.Domain.binary(6, names=list("abcdef"))
