"""The three passes. Each rewrites a GraphModule in place, and leaves it untouched if it raises."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, fx

from ..domain import Domain, checked_domain
from ..errors import ArgumentError, ModelError
from ..precision import round_down, round_up
from ..question import output_rows
from ..rewrites import other_columns
from . import coloring, graph
from .graph import Color, Stage
from .networks import fixed_inputs


@torch.inference_mode(False)
def color(gm: fx.GraphModule, output: Any = None, *, logits: bool = False) -> None:
    """Color every neuron for `output`: an index, a weight vector, or None for all outputs at once.

    The graph becomes a chain of Linear and ReLU modules on one (batch, n) input, with the same function.
    Each Linear's node, and the input's, holds a Color per neuron in `node.meta["colors"]`.
    `logits=True` removes a final sigmoid, tanh or softmax.
    """
    _require_graph(gm, "color")
    network, device = graph.read(gm, None, logits)
    rows = output_rows(output, network.n_outputs)
    _write(gm, coloring.colored(graph.stages_of(network), rows), rows, network.dtype, device)


@torch.inference_mode(False)
def split(gm: fx.GraphModule, output: Any = None) -> None:
    """Replace each colorless neuron by a green and a red twin. Requires `color`; the function stays the same.

    A hidden layer becomes two parallel Linear modules, `green<k>` and `red<k>`; an empty one is left out.
    `output` defaults to the one that the graph was colored for.
    """
    rows = _colored_for(gm, "split", output)
    network, device = graph.read(gm, None, False)
    _write(gm, coloring.separated(graph.stages_of(network), rows), rows, network.dtype, device)


@torch.inference_mode(False)
def remove_inputs(
    gm: fx.GraphModule,
    domain: Domain,
    inputs: Any,
    bound: Literal["upper", "lower"] = "upper",
    output: Any = None,
) -> None:
    """Fold `inputs` into the first biases, each edge at the end of its range that pushes towards `bound`.

    Requires `color` and `split`. Afterwards gm takes x without those columns and bounds the old function
    over their ranges. It returns only the output that it was colored for, since the others are not bounded.
    """
    rows = _colored_for(gm, "remove_inputs", output)
    if bound not in ("upper", "lower"):
        raise ArgumentError(f'bound is {bound!r}; give "upper" or "lower"')
    network, device = graph.read(gm, domain, False)
    columns = selected_columns(domain, inputs)
    # The colors are worked out again, since the weights may have been edited after the last pass.
    stages = coloring.colored(graph.stages_of(network), rows)
    if any(Color.COLORLESS in stage.colors for stage in stages):
        raise ModelError(
            "remove_inputs needs a graph without colorless neurons; call ta.passes.split(gm) first"
        )
    stages[-1] = coloring.combined(stages[-1], rows)
    rows = output_rows(None, len(rows))
    stages = coloring.separated(stages, rows)
    stages[0] = _without(stages[0], columns, domain.outward(network.dtype), bound, network.dtype)
    _write(gm, stages, rows, network.dtype, device)


def selected_columns(domain: Domain, inputs: Any) -> list[int]:
    """Every column that the public `inputs` argument names."""
    return sorted({column for _, columns in checked_domain(domain).select(inputs) for column in columns})


def _without(first: Stage, columns: list[int], domain: Domain, bound: str, dtype: torch.dtype) -> Stage:
    removed, low, high = first.weight[:, columns], domain.lower[columns], domain.upper[columns]
    largest = round_up(first.bias + fixed_inputs(removed, high, low), dtype)
    smallest = round_down(first.bias + fixed_inputs(removed, low, high), dtype)
    bias = largest.where((coloring.signs(first) > 0) == (bound == "upper"), smallest)
    return replace(first, weight=first.weight[:, other_columns(len(domain), columns)], bias=bias)


def _write(
    gm: fx.GraphModule, stages: list[Stage], rows: Tensor, dtype: torch.dtype, device: torch.device
) -> None:
    graph.write(gm, stages, dtype, device)
    first, *_, last = gm.graph.nodes
    first.meta["colors"], last.meta["rows"] = coloring.input_colors(stages, rows), rows


def _require_graph(gm: object, name: str) -> None:
    if not isinstance(gm, fx.GraphModule):
        raise ArgumentError(f"{name} rewrites a GraphModule, not a {type(gm).__name__}; pass ta.trace(model)")


def _colored_for(gm: fx.GraphModule, name: str, output: Any) -> Tensor:
    """The rows of `output`, or else those that the graph was colored for."""
    _require_graph(gm, name)
    *_, last = gm.graph.nodes
    if "rows" not in last.meta:
        raise ModelError(f"{name} needs a colored graph; call ta.passes.color(gm) first")
    return last.meta["rows"] if output is None else output_rows(output, last.meta["rows"].shape[1])
