"""NN⁺, NN⁻ and their difference as new modules. The model is not changed."""

from typing import Any, Literal

import torch
from torch import fx, nn

from ..domain import Domain
from ..question import output_rows
from ..rewrites import combine_outputs
from . import graph
from .networks import difference_network
from .rewrite import color, remove_inputs, selected_columns, split


def overapproximate(
    model: nn.Module, domain: Domain, inputs: Any, output: Any = None, *, logits: bool = False
) -> fx.GraphModule:
    """NN⁺: takes x without `inputs`, and is at least model(x) wherever in their ranges they lie.

    It has one output, or with `output=None` a bound for each of the model's. The module has the model's
    dtype and device, and the bound holds up to that dtype's rounding.
    """
    return _approximate(model, domain, inputs, output, logits, "upper")


def underapproximate(
    model: nn.Module, domain: Domain, inputs: Any, output: Any = None, *, logits: bool = False
) -> fx.GraphModule:
    """NN⁻: like `overapproximate`, but at most model(x)."""
    return _approximate(model, domain, inputs, output, logits, "lower")


@torch.inference_mode(False)
def difference(
    model: nn.Module, domain: Domain, inputs: Any, output: Any = None, *, logits: bool = False
) -> fx.GraphModule:
    """NN⁺ − NN⁻ on one shared input. Its maximum is at least the impact of `inputs` together."""
    network, device = graph.read(model, domain, logits)
    columns, outer = selected_columns(domain, inputs), domain.outward(network.dtype)
    network = combine_outputs(network, output_rows(output, network.n_outputs))
    gap = difference_network(network, columns, outer.lower[columns], outer.upper[columns])
    return graph.module_of(gap, device)


@torch.inference_mode(False)
def _approximate(
    model: nn.Module, domain: Domain, inputs: Any, output: Any, logits: bool, bound: Literal["upper", "lower"]
) -> fx.GraphModule:
    gm = graph.module_of(*graph.read(model, domain, logits))
    color(gm, output)
    split(gm)
    remove_inputs(gm, domain, inputs, bound)
    return gm
