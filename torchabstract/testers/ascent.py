"""Searching a network for inputs of zeros and ones that push an output far in one direction."""

import numpy as np
import torch
from torch import Tensor

from .oracle import Oracle
from .weights import ALL

GRADIENT_STEPS = 8


def starting_points(oracle: Oracle, total: int, rng: np.random.Generator) -> Tensor:
    """Nonzero inputs: all ones, the sign patterns of some rows, and random ones of every density."""
    n, m = oracle.widths[:2]
    density = n ** -rng.random((total, 1)) if n > 256 else rng.random((total, 1))
    x = rng.random((total, n)) < density
    x[0] = True
    rows = rng.choice(m, min(m, total // 2), replace=False)
    if len(rows):
        x[1 : 1 + len(rows)] = (oracle.block(0, rows, ALL) > 0).cpu().numpy()
    x[np.arange(total), rng.integers(n, size=total)] |= ~x.any(1)
    return oracle.tensor(x)


class Samples:
    """Sub-networks of one shape, stacked on a first axis so that they are searched together."""

    def __init__(self, views: list[Oracle]) -> None:
        self.oracle = oracle = views[0]
        layers = range(oracle.depth)
        self.weights = [torch.stack([view.block(layer).T for view in views]) for layer in layers]
        self.biases = [torch.stack([view.bias(layer)[None] for view in views]) for layer in layers]
        for layer in layers[1:]:  # a sampled sum stands for the whole one, which the bias is added to
            self.weights[layer] *= oracle.weights.widths[layer] / oracle.widths[layer]

    def _outputs(self, z: Tensor) -> Tensor:
        """From the first layer's pre-activations (samples, batch, units), which are overwritten."""
        for layer in range(1, self.oracle.depth):
            hidden = z.relu_() if self.oracle.weights.relu[layer - 1] else z
            z = torch.baddbmm(self.biases[layer], hidden, self.weights[layer])
        return self.oracle.readout(z)

    def climb(self, x: Tensor, output: int, sign: float) -> tuple[Tensor, Tensor]:
        """Raise sign · output by the best single flip until none helps. Returns the points and their values.

        x is (samples, starts, inputs) and nonzero, and stays so.
        """
        samples, starts, n = x.shape
        x, first = x.clone(), self.weights[0]
        values = sign * self._outputs(torch.baddbmm(self.biases[0], x, first))[..., output]
        moving = torch.arange(starts, device=x.device)
        chunk = max(1, self.oracle.room // first.numel())
        for _ in range(n):
            self.oracle.check_time()
            here = x[:, moving]
            z, steps = torch.baddbmm(self.biases[0], here, first), 1 - 2 * here
            neighbours = (
                torch.addcmul(base[:, :, None], step[..., None], first[:, None]).flatten(1, 2)
                for base, step in zip(z.split(chunk, 1), steps.split(chunk, 1), strict=True)
            )
            scores = sign * torch.cat([self._outputs(part)[..., output] for part in neighbours], 1)
            last_one = (here > 0) & (here.sum(2, keepdim=True) == 1)
            best, bit = scores.view(samples, -1, n).masked_fill(last_one, -torch.inf).max(2)
            better = best > values[:, moving]
            x[:, moving] = here.scatter_add(
                2, bit[..., None], steps.gather(2, bit[..., None]) * better[..., None]
            )
            values[:, moving] = torch.where(better, best, values[:, moving])
            moving = moving[better.any(0)]
            if not len(moving):
                break
        return x, values


def gradient_climb(oracle: Oracle, x: Tensor, sign: float) -> tuple[Tensor, Tensor]:
    """Like Samples.climb for one hidden layer of any size: many flips a step, in one pass of reading."""
    outgoing = sign * oracle.readout(oracle.block(1).T)[:, 0]
    bias = oracle.bias(0)
    best, values = x, x.new_full((len(x),), -torch.inf)
    for step in range(GRADIENT_STEPS):
        value, gradient = torch.zeros_like(values), torch.zeros_like(x)
        for rows, block in oracle.tiles(0):
            z = torch.addmm(bias[rows], x, block.T)
            active = (z > 0) * outgoing[rows]
            value += (active * z).sum(1)
            gradient.addmm_(active, block)
        better = (value > values) & x.any(1)
        best, values = torch.where(better[:, None], x, best), torch.where(better, value, values)
        gains, bits = (gradient * (1 - 2 * x)).topk(max(1, x.shape[1] >> (step + 1)))
        x = (x + torch.zeros_like(x).scatter(1, bits, (gains > 0).double())) % 2
    return best, values + sign * oracle.readout(oracle.bias(1))
