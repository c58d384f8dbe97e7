"""Which inputs go and what stands in for them, as a question that every method can answer."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..domain import Domain
from ..network import Layer, Network
from ..question import Question, output_rows


@dataclass(frozen=True, eq=False)
class Choice:
    """Fix `columns` at `fill` and add `shift` to the last bias. Both are exact in the model's dtype."""

    columns: tuple[int, ...]  # ascending
    fill: Tensor  # (len(columns),), float64 on the CPU
    shift: Tensor  # (logits,)

    def question(self, network: Network, output: int | None = None) -> Question:
        """The choice's error, on a network that has shift inputs."""
        shifts = range(network.n_inputs - len(self.shift), network.n_inputs)
        rows = output_rows(output, network.n_outputs)
        return Question((*self.columns, *shifts), rows, torch.cat([self.fill, self.shift]))

    def pinned(self, domain: Domain) -> Domain:
        """The part of a domain with shift inputs that the reduced model stands for."""
        columns = [*self.columns, *range(len(domain) - len(self.shift), len(domain))]
        lower, upper, integer = domain.lower.clone(), domain.upper.clone(), domain.integer.clone()
        lower[columns] = upper[columns] = torch.cat([self.fill, self.shift])
        integer[columns] = False
        groups = {name: group for name, group in domain.one_hot.items() if group.columns[0] not in columns}
        return domain.replace(lower=lower, upper=upper, integer=integer, one_hot=groups)


def with_shift_inputs(network: Network, domain: Domain) -> tuple[Network, Domain]:
    """One more input for each logit, which is added to it and is 0 all over the domain.

    A shift of the bias is then a fill value like any other, also under a sigmoid or softmax, and choices
    with different shifts can share one search.
    """
    last = network.layers[-1]
    count = len(last.bias)
    identity, zeros = torch.ones_like(last.bias).diag(), torch.zeros_like(last.bias)
    layers = [
        Layer(
            torch.block_diag(old.weight, identity),
            torch.cat([old.bias, zeros]),
            torch.cat([old.slope, zeros + 1]),
        )
        for old in network.layers[:-1]
    ]
    layers.append(Layer.affine(torch.cat([last.weight, identity], 1), last.bias))
    lower, upper, integer = (
        torch.cat([field, field.new_zeros(count)]) for field in (domain.lower, domain.upper, domain.integer)
    )
    # Names and step limits play no part in a removal.
    groups = {f"group {i}": group for i, group in enumerate(domain.one_hot.values())}
    return replace(network, layers=tuple(layers)), Domain(lower, upper, None, integer, groups)
