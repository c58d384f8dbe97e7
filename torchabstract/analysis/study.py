"""A user's model made ready for questions, with the allowances that stand between it and its Network."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import search
from ..arguments import checked_device
from ..budget import Budget
from ..capture import as_module, lower
from ..domain import Domain, checked_domain
from ..question import output_rows
from ..report import Names
from ..sparse import SparseRows
from . import limits
from .solver import Solver


def start_clock(timeout: float | None) -> Budget:
    """The budget of a public call. One-off work that a timeout does not cover belongs here, before it."""
    Budget.of(timeout)  # a bad one is refused at once
    search.prepare()
    return Budget.of(timeout)


class Study:
    """Its clock starts when it is made, so the timeout covers the lowering too."""

    def __init__(
        self,
        model: nn.Module,
        domain: Domain,
        *,
        output: Any,
        timeout: float | None,
        method: str = "search",
        logits: bool = False,
        device: Any = None,
        n_jobs: int = 1,
        mixed_head: bool = False,
        engine: bool = True,  # false spares a caller that will not search the one-off compilation
    ) -> None:
        model = as_module(model, checked_domain(domain))
        self.budget = start_clock(timeout) if engine else Budget.of(timeout)
        self.domain, self.logits, self.mixed_head = domain, logits, mixed_head
        self.solver = Solver.of(method, n_jobs)
        self.method_name, self.method = method, self.solver.method
        self.lowered = lower(model, domain, logits=logits, mixed_head=mixed_head)
        self.method.require_expressible(self.lowered.network, domain)
        self.notes = self.method.notes_on(domain)
        self.model_hash, self.names = self.lowered.fingerprint, Names.of(model)
        self.network = self.lowered.network.to(
            checked_device(self.lowered.device if device is None else device)
        )
        if output is None:
            limits.require_few_outputs(self.network.n_outputs)
        self.rows = output_rows(output, self.network.n_outputs)
        self.sparse_rows = SparseRows.of(self.rows)
        self.output: int | tuple[float, ...] | None = None
        if output is not None:
            is_index = torch.as_tensor(output).ndim == 0
            self.output = int(self.rows.argmax()) if is_index else tuple(self.rows[0].tolist())

    def for_a_pair(self, errors: Tensor) -> float:
        """The most that an error in each output of each of two evaluations moves a row's difference."""
        weights, columns = self.sparse_rows.values.numpy(), self.sparse_rows.columns.numpy()
        with np.errstate(all="ignore"):  # a weight of 0 passes on nothing, not even an infinite error
            terms = np.fmax(abs(weights) * errors.numpy()[columns], 0)
            return 2 * float(terms.sum(1).max()) * (1 + 1e-9)

    def on_rows(self, outputs: Tensor) -> Tensor:
        """(points, rows) on the CPU, for the network's outputs (points, n_outputs)."""
        return (self.sparse_rows @ outputs.cpu().T).T

    @cached_property
    def root(self) -> search.Root:
        """The neurons' bounds over the domain, which the allowances and the searches share."""
        return search.root_of(self.network, self.lowered.outer, self.budget.share(1 / 3), self.solver.workers)

    @cached_property
    def drift(self) -> float:
        """How far a difference of the network's outputs can be from the model's, both in exact arithmetic."""
        if not self.lowered.may_drift:
            return 0.0
        return self.for_a_pair(self.lowered.drift_given(self.root.neurons if self.network.curves else None))

    @cached_property
    def output_rounding(self) -> Tensor:
        """(n_outputs,): how far one real run of the model can be from its exact value."""
        return self.lowered.rounding(self.root.neurons)

    @cached_property
    def rounding(self) -> float:
        """How far the difference of two real runs of the model can be from its exact value."""
        return self.for_a_pair(self.output_rounding)
