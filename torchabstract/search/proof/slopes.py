"""The slope bound (LipSDP: Fazlyab et al., NeurIPS 2019), checked for any multipliers.

A neuron passes on its δ times a slope between c − r and c + r, so δh = c·δ + r·e with |e| ≤ |δ|. Each δ is
then a linear form in y = (1, v, e), where v is the inputs' step, in unit balls. For any T ≥ 0 and t ≥ 0,

    objective ≤ objective + Σ T·(δ² − e²) + Σ t·(1 − |v|²) = −yᵀQy.

If Q + bound·(1, 0, …)² = RᵀR for some R, the objective is at most the bound. All of y is bounded, so whatever
is left of that equation, and all rounding, costs a margin that follows from the sizes of the terms.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...activations import TINY, UNIT, Interval
from ...network import Network


class SlopeForms:
    """For objectives (batch, logits), where the first layer's δ is first (batch, width, ·) times (1, v).

    `reach` (batch, width) bounds |first|·|(1, v)|, and scales its rounding errors too.
    """

    def __init__(
        self, network: Network, slopes: Sequence[Interval], objective: Tensor, first: Tensor, reach: Tensor
    ) -> None:
        layers = network.layers
        self.gamma = (
            8 * UNIT * (sum(len(layer.bias) for layer in layers) + network.n_inputs + first.shape[2] + 32)
        )
        self._forms: list[Tensor] = []  # δ of each hidden layer
        self._sizes: list[Tensor] = []  # the same forms with all terms made positive, at the largest y
        own, shared = first, first.new_empty(first.shape[1], 0)  # the columns of (1, v), and those of e
        for after, slope in zip(layers[1:], slopes, strict=False):
            centre, radius = slope.middle, slope.radius + 2 * UNIT * slope.magnitude * (slope.width > 0)
            self._forms.append(torch.cat([own, shared.expand(len(own), -1, -1)], 2))
            self._sizes.append(reach * (1 + self.gamma))
            own = (after.weight * centre) @ own
            shared = torch.cat([(after.weight * centre) @ shared, after.weight * radius], 1)
            reach = (self._sizes[-1] * (centre.abs() + radius)) @ after.weight.abs().T
        self._linear = torch.cat([(objective[:, None] @ own)[:, 0], objective @ shared], 1)
        self._linear_size = (objective.abs() * reach).sum(1)
        self._largest = torch.cat([torch.ones_like(first[:, 0]), *self._sizes[:-1]], 1)

    def bound(
        self, on_neurons: Sequence[Tensor], on_step: Tensor, on_balls: Tensor, chosen: Tensor
    ) -> Tensor:
        """For some of the batch.

        Takes each hidden layer's T, and t by entry of v and by ball; all above 0.
        """
        count, linear = self._largest.shape[1], self._linear[chosen]
        # No δ depends on the last layer's e, so q·e − T·e² is at most q·(q / 4T); q² could underflow.
        last = linear[:, count:]
        constant = linear[:, 0] + on_balls.sum(1) + (last * (last / (4 * on_neurons[-1]))).sum(1)
        diagonal = torch.cat([torch.zeros_like(constant[:, None]), on_step, *on_neurons[:-1]], 1)
        largest = self._largest[chosen]
        terms = self._linear_size[chosen] + (constant - linear[:, 0]) + (diagonal * largest**2).sum(1)
        matrix = torch.diag_embed(diagonal)
        matrix[:, 0, 1:] = matrix[:, 1:, 0] = -0.5 * linear[:, 1:count]
        for form, size, weight in zip(self._forms, self._sizes, on_neurons, strict=True):
            form = form[chosen]
            matrix[:, : form.shape[2], : form.shape[2]] -= form.mT @ (weight[:, :, None] * form)
            terms += (weight * size[chosen] ** 2).sum(1)

        factor = torch.linalg.cholesky_ex(matrix[:, 1:, 1:]).L
        corner = torch.linalg.solve_triangular(factor, matrix[:, 1:, :1], upper=False)
        root = torch.cat([corner.mT, factor], 1)  # Rᵀ
        left = matrix - root @ root.mT
        bound, left[:, 0, 0] = constant - left[:, 0, 0], 0
        margin = (largest[:, None] @ left.abs() @ largest[:, :, None])[:, 0, 0]
        terms += (largest[:, None] @ root.abs()).square().sum((1, 2))
        return (bound + margin * (1 + self.gamma) + 4 * self.gamma * terms + TINY).nan_to_num(
            *[torch.inf] * 3
        )
