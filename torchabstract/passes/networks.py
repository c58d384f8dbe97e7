"""The rewrites that the passes, the exports and the solvers share, on a Network instead of a graph."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..network import Head, Layer, Network


def pure_relu(network: Network) -> Network:
    """The same function with every hidden neuron a ReLU: another slope becomes relu(z) − slope·relu(−z)."""
    layers = list(network.layers)
    for depth in range(len(layers) - 1):
        layer, following = layers[depth : depth + 2]
        leaky = layer.slope != 0
        weight, bias = (torch.cat([part, -part[leaky]]) for part in (layer.weight, layer.bias))
        layers[depth] = Layer.relu(weight, bias)
        mirrored = -following.weight[:, leaky] * layer.slope[leaky]
        layers[depth + 1] = replace(following, weight=torch.cat([following.weight, mirrored], 1))
    return replace(network, layers=tuple(layers))


def combine_outputs(network: Network, rows: Tensor) -> Network:
    """The network of rows @ network(x)."""
    if head := network.head:
        return replace(network, head=Head(head.kind, rows @ head.weight, rows @ head.bias))
    *hidden, last = network.layers
    return replace(network, layers=(*hidden, Layer.affine(rows @ last.weight, rows @ last.bias)))


def other_columns(count: int, columns: Sequence[int]) -> list[int]:
    return sorted(set(range(count)) - set(columns))


def fixed_inputs(weight: Tensor, high: Tensor, low: Tensor) -> Tensor:
    """What inputs add to each neuron when they are `high` on their positive edges and `low` on the others."""
    return weight.clamp(min=0) @ high + weight.clamp(max=0) @ low


def difference_network(network: Network, columns: Sequence[int], lower: Tensor, upper: Tensor) -> Network:
    """NN⁺ − NN⁻ of a pure ReLU network, with `columns` in [lower, upper] removed from the input.

    A neuron's green twin in NN⁺ computes the same value as its red twin in NN⁻, and the other two twins
    agree as well. So each neuron appears twice instead of four times: at its largest, then at its smallest.
    """
    first, *rest = network.layers
    removed = first.weight[:, list(columns)]
    bias = torch.cat([fixed_inputs(removed, upper, lower), fixed_inputs(removed, lower, upper)])
    kept = first.weight[:, other_columns(network.n_inputs, columns)]
    layers = [Layer(kept.repeat(2, 1), first.bias.repeat(2) + bias, first.slope.repeat(2))]
    layers += [Layer(_both_ends(layer.weight), layer.bias.repeat(2), layer.slope.repeat(2)) for layer in rest]
    head = network.head and Head(
        network.head.kind, _both_ends(network.head.weight), network.head.bias.repeat(2)
    )
    identity = torch.eye(network.n_outputs, dtype=bias.dtype, device=bias.device)
    return combine_outputs(Network(tuple(layers), head, network.dtype), torch.cat([identity, -identity], 1))


def _both_ends(weight: Tensor) -> Tensor:
    """The matrix that maps the (upper, lower) ends of intervals to those of their image under `weight`."""
    positive, negative = weight.clamp(min=0), weight.clamp(max=0)
    return torch.cat([torch.cat([positive, negative], 1), torch.cat([negative, positive], 1)])
