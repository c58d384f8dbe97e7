"""Running a network through its oracle, a few rows at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..network import TINY, UNIT
from .digits import exact_positive
from .oracle import Oracle

LARGEST_BATCH = 2**25
"""Activations to hold at once, at most: 256 MB."""


def layer_output(oracle: Oracle, layer: int, x: Tensor) -> Tensor:
    z = x.new_empty(len(x), oracle.widths[layer + 1])
    bias = oracle.bias(layer)
    for rows, block in oracle.tiles(layer):
        z[:, rows] = torch.addmm(bias[rows], x, block.T)
    return z.relu_() if oracle.weights.relu[layer] else z


def forward(oracle: Oracle, x: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs (batch, outputs) in float64, and a bound (batch, 1) on their rounding error."""
    error = x.new_zeros(len(x), 1)
    for layer in range(oracle.depth):
        width, size = oracle.widths[layer], torch.linalg.vector_norm(x, 1, dim=1, keepdim=True)
        x = layer_output(oracle, layer, x)
        # Doubled first, so that it is infinite whenever a partial sum can overflow.
        reach = 2 * (oracle.peak(layer) * size + oracle.bias(layer).abs().max())
        error = UNIT * (width + 8) * reach + 1.001 * oracle.peak(layer) * width * error + TINY
    return oracle.readout(x), 2 * error


def classify(oracle: Oracle, x: Tensor, estimate: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Whether each output is above 0 in exact arithmetic. `estimate` is forward(oracle, x), if known."""
    values, error = estimate or forward(oracle, x)
    classes = values > 0
    unsure = (~(values.abs() > error)).any(1).nonzero()[:, 0]
    if len(unsure):
        # Digits take several times the memory of floats.
        for rows in unsure.split(max(1, LARGEST_BATCH // (8 * max(oracle.widths)))):
            classes[rows] = exact_positive(oracle, x[rows])
    return classes


def batch_size(oracle: Oracle) -> int:
    """Enough inputs to pay for a pass over the weights, and few enough to fit in memory."""
    return max(1, min(max(oracle.room, oracle.total), LARGEST_BATCH) // max(oracle.widths))


def uniform_inputs(oracle: Oracle, total: int, rng: np.random.Generator) -> Iterator[Tensor]:
    step = batch_size(oracle)
    for start in range(0, total, step):
        yield oracle.tensor(rng.integers(2, size=(min(step, total - start), oracle.widths[0]), dtype=bool))


def all_inputs(oracle: Oracle) -> Iterator[Tensor]:
    """Every input in batches, in the order of `to_bits`."""
    total, step = 2 ** oracle.widths[0], batch_size(oracle)
    for start in range(0, total, step):
        yield to_bits(torch.arange(start, min(start + step, total), device=oracle.device), oracle.widths[0])


def to_bits(numbers: Tensor, n: int) -> Tensor:
    """Input i of row r is bit i of numbers[r]."""
    return (numbers[:, None] >> torch.arange(n, device=numbers.device) & 1).double()


def enumerable(oracle: Oracle, work: int = 2**30) -> bool:
    """Whether all inputs can be run in `work` multiplications. The default takes under a second or so."""
    return oracle.widths[0] <= 40 and 2 ** oracle.widths[0] * max(oracle.total, 1024) <= work


def truth_table(oracle: Oracle) -> Tensor:
    """The class of the first output on every input, in the order of `to_bits`."""
    return torch.cat([classify(oracle, x)[:, 0] for x in all_inputs(oracle)])
