"""Read a .nnet file, the text format of the ACAS Xu networks (github.com/sisl/NNet), as a Graph.

It stands for y = range_y·f((clip(x, min, max) − mean) / range) + mean_y, where f is a chain of ReLU layers.
"""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import ModelError
from ..messages import quote
from . import limits
from .program import Graph, GraphInput, Operation, Ref


class _Lines:
    """The lines that hold numbers. A last line that lacks the comma of the line before it was cut short."""

    def __init__(self, text: str) -> None:
        stripped = enumerate((line.strip() for line in text.splitlines()), 1)
        self.lines = ((at, line) for at, line in stripped if line and not line.startswith("//"))
        self.commas = (False, False)  # whether the last two lines ended in one

    def next(self, what: str) -> tuple[int, list[str]]:
        for at, line in self.lines:
            self.commas = self.commas[1], line.endswith(",")
            return at, line.removesuffix(",").split(",")
        raise ModelError(f"it ends before {what}; copy the whole file")

    def numbers(self, what: str, count: int, kind: Any = float, *, or_more: bool = False) -> list[Any]:
        at, cells = self.next(what)
        if len(cells) < count or (len(cells) > count and not or_more):
            raise ModelError(f"line {at} should hold {what}, {count} between commas, but has {len(cells)}")
        values = []
        for cell in cells:
            try:
                values.append(kind(cell))
            except ValueError:
                raise ModelError(f"line {at} should hold {what}, but has {quote(cell)}") from None
        return values

    def matrix(self, what: str, rows: int, columns: int) -> Tensor:
        return torch.stack(
            [torch.tensor(self.numbers(what, columns), dtype=torch.float64) for _ in range(rows)]
        )

    def finish(self) -> None:
        for at, _ in self.lines:
            raise ModelError(f"line {at} follows the last bias; check the layer sizes at the top of the file")
        if self.commas == (True, False):
            raise ModelError(
                "its last line lacks the final comma, so it may be cut short; copy the whole file"
            )


def _scale_inputs(x: Tensor, low: Tensor, high: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return (x.clamp(low, high) - mean[:-1]) / spread[:-1]


def _scale_outputs(y: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return y * spread[-1] + mean[-1]


def read_nnet(text: str) -> Graph:
    lines = _Lines(text)
    depth, inputs, outputs, _ = lines.numbers("the counts of layers, inputs, outputs and neurons", 4, int)
    widths = lines.numbers("the layer sizes", depth + 1, int)
    if depth < 1 or min(widths) < 1 or (widths[0], widths[-1]) != (inputs, outputs):
        raise ModelError(f"its layer sizes do not lead from {inputs} inputs to {outputs} outputs")
    limits.require_at_most(2 * depth, limits.OPERATIONS, "operations")
    limits.require_at_most(sum(map(math.prod, itertools.pairwise(widths))), limits.WEIGHTS, "weights")
    lines.next("the unused flag")
    # The first ACAS Xu files go on to describe two inputs that their networks do not take.
    minima = lines.numbers("the minima", inputs, or_more=True)
    scales = {"minima": minima[:inputs], "maxima": lines.numbers("the maxima", len(minima))[:inputs]}
    for name in "means", "ranges":
        *of_inputs, of_outputs = lines.numbers(f"the {name}", len(minima) + 1)
        scales[name] = [*of_inputs[:inputs], of_outputs]
    constants = {name: torch.tensor(values, dtype=torch.float64) for name, values in scales.items()}
    if not (constants["minima"] <= constants["maxima"]).all():
        raise ModelError("an input's minimum is not at or below its maximum; correct the two lines")

    operations = []

    def apply(function: Any, origin: str, *names: str) -> None:
        operations.append(Operation(function, [Ref("x"), *map(Ref, names)], {}, ["x"], origin))

    apply(_scale_inputs, "the inputs' normalisation", *scales)
    for layer, (columns, rows) in enumerate(itertools.pairwise(widths), 1):
        constants[f"weight{layer}"] = lines.matrix(f"the weights of layer {layer}", rows, columns)
        constants[f"bias{layer}"] = lines.matrix(f"a bias of layer {layer}", rows, 1)[:, 0]
        apply(F.linear, f"layer {layer}", f"weight{layer}", f"bias{layer}")
        if layer < depth:
            apply(F.relu, f"layer {layer}")
    apply(_scale_outputs, "the outputs' normalisation", "means", "ranges")
    lines.finish()
    return Graph(
        (GraphInput("x", (1, inputs), torch.float64, batched=True),), constants, tuple(operations), ("x",)
    )
