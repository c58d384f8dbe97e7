"""Small networks for the tests of the passes, the exports and the solvers."""

import itertools

import torch

from torchabstract.network import Layer, Network


def chain(layers):
    """A ReLU network from (weight, bias) lists."""
    tensors = [[torch.tensor(part, dtype=torch.float64) for part in layer] for layer in layers]
    return Network((*(Layer.relu(*layer) for layer in tensors[:-1]), Layer.affine(*tensors[-1])))


def random_network(widths, generator, slopes=(0.0,)):
    layers = []
    for fan_in, width in itertools.pairwise(widths):
        weight = torch.randn(width, fan_in, generator=generator, dtype=torch.float64) / fan_in**0.5
        bias = torch.randn(width, generator=generator, dtype=torch.float64) / 2
        choice = torch.randint(len(slopes), (width,), generator=generator)
        layers.append(Layer(weight, bias, torch.tensor(slopes, dtype=torch.float64)[choice]))
    return Network((*layers[:-1], Layer.affine(layers[-1].weight, layers[-1].bias)))
