"""The difference network, on a Network instead of a graph, for the passes, the exports and the solvers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..network import Head, Layer, Network
from ..rewrites import combine_outputs, other_columns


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
