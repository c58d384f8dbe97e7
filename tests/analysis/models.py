import torch
from torch import nn


def mlp(*widths, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = [nn.Linear(a, b) for a, b in zip(widths, widths[1:], strict=False)]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])


def by_hand(*layers):
    """A ReLU network from (weight, bias) lists."""
    model = mlp(len(layers[0][0][0]), *(len(bias) for _, bias in layers))
    for linear, (weight, bias) in zip(model[::2], layers, strict=True):
        linear.weight.data, linear.bias.data = torch.tensor(weight).float(), torch.tensor(bias).float()
    return model
