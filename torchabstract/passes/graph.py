"""Between the FX graph that the passes show and the list of layers that they work on."""

import itertools
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import Tensor, fx, nn

from .. import capture
from ..domain import Domain, checked_domain
from ..errors import ModelError
from ..network import Layer, Network
from ..rewrites import pure_relu, require_narrow, require_piecewise_linear

_ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


class Color(StrEnum):
    GREEN = "green"  # raising the neuron cannot lower the output
    RED = "red"  # raising it cannot raise the output
    COLORLESS = "colorless"
    UNUSED = "unused"  # an output that was not asked for


@dataclass(frozen=True, eq=False)
class Stage:
    """A layer whose activation never falls, which is all that the abstraction needs."""

    weight: Tensor
    bias: Tensor
    activation: str | None
    colors: tuple[Color, ...] = ()
    parallel: bool = False  # one Linear for each run of a color


def read(model: nn.Module, domain: Domain | None, logits: bool) -> tuple[Network, torch.device]:
    """The model as a pure ReLU network, and its device."""
    if domain is not None:
        checked_domain(domain).require_box("the abstraction of inputs")
    model = capture.as_module(model, domain)
    lowered = capture.lower(model, domain, logits=logits, mixed_head=not logits)
    if lowered.network.head and lowered.network.head.kind == "softmax":
        raise ModelError(
            "the abstraction cannot bound the model's final softmax; pass logits=True to leave it off"
        )
    require_piecewise_linear("the abstraction", lowered.network)
    require_narrow("the abstraction", lowered.network.n_outputs, "outputs")
    return pure_relu(lowered.network), lowered.device


def stages_of(network: Network) -> list[Stage]:
    *hidden, last = network.layers
    stages = [Stage(layer.weight, layer.bias, "relu") for layer in hidden]
    if head := network.head:
        return [*stages, Stage(last.weight, last.bias, head.kind), Stage(head.weight, head.bias, None)]
    return [*stages, Stage(last.weight, last.bias, None)]


def module_of(network: Network, device: torch.device) -> fx.GraphModule:
    """A pure ReLU network as a new graph without colors."""
    gm = fx.GraphModule(nn.Module(), fx.Graph()).eval()
    write(gm, stages_of(network), network.dtype, device)
    return gm


def write(gm: fx.GraphModule, stages: list[Stage], dtype: torch.dtype, device: torch.device) -> None:
    """Replace everything in gm by the stages. A colored Linear's node gets meta["colors"], one per neuron."""
    for name in [*gm._modules, *gm._parameters, *gm._buffers]:
        delattr(gm, name)
    graph = fx.Graph()
    x = graph.placeholder("x")
    for depth, stage in enumerate(stages):
        parts = []
        for name, rows in _parts(stage):
            (linear,) = capture.to_module(
                Network((Layer.affine(stage.weight[rows], stage.bias[rows]),)), dtype
            )
            gm.add_submodule(f"{name}{depth}", linear.to(device))
            parts.append(graph.call_module(f"{name}{depth}", (x,)))
            if stage.colors:
                parts[-1].meta["colors"] = stage.colors[rows]
        x = graph.call_function(torch.cat, (parts, -1)) if len(parts) > 1 else parts[0]
        if stage.activation:
            gm.add_submodule(f"{stage.activation}{depth}", _ACTIVATIONS[stage.activation]())
            x = graph.call_module(f"{stage.activation}{depth}", (x,))
    graph.output(x)
    gm.graph = graph
    gm.train(gm.training)


def _parts(stage: Stage) -> list[tuple[str, slice]]:
    if not stage.parallel:
        return [("linear", slice(None))]
    greens = stage.colors.count(Color.GREEN)
    ends = itertools.pairwise([0, greens, len(stage.colors)])
    return [(name, slice(a, b)) for name, (a, b) in zip(("green", "red"), ends, strict=True) if a < b]
