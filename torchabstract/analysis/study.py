"""A user's model made ready for questions, with the allowances that stand between it and its Network."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .. import search
from ..arguments import checked_device
from ..budget import Budget
from ..capture import lower
from ..domain import Domain, checked_domain
from ..errors import ArgumentError
from ..network import TINY
from ..question import Answer, Question, Stop, output_rows
from ..report import Entry, Names, Report
from .jobs import several_workers, solve_in_parallel
from .methods import method_named


class Study:
    """Its clock starts when it is made, so the timeout covers the lowering too."""

    def __init__(
        self,
        model: nn.Module,
        domain: Domain,
        *,
        output: Any,
        timeout: float | None,
        method: str,
        logits: bool = False,
        device: Any = None,
        n_jobs: int = 1,
    ) -> None:
        self.budget = Budget.of(timeout)
        if isinstance(n_jobs, bool) or not isinstance(n_jobs, int) or n_jobs == 0:
            raise ArgumentError(f"n_jobs is {n_jobs!r}; give a number of workers, or -1 for all")
        self.domain, self.n_jobs = checked_domain(domain), n_jobs
        self.method_name, self.method = method, method_named(method)
        self._witness: tuple[Tensor, Tensor] | None = None
        self.notes = list(self.method.notes)
        if self.method.relaxes and (domain.integer | domain.step.isfinite()).any():
            self.notes.append(self.method.relaxes)
        self.lowered = lower(model, domain, logits=logits)
        if (head := self.lowered.network.head) and not self.method.is_search:
            self.notes.append(
                f"Method {method!r} leaves out the final {head.kind}: all figures are on the logits."
            )
            self.lowered, logits = lower(model, domain, logits=True), True
        self.names = Names.of(model)
        self.logits, self.model_hash = logits, self.lowered.fingerprint
        self.network = self.lowered.network.to(
            checked_device(self.lowered.device if device is None else device)
        )
        self.rows = output_rows(output, self.network.n_outputs)
        self.output: int | tuple[float, ...] | None = None
        if output is not None:
            is_index = torch.as_tensor(output).ndim == 0
            self.output = int(self.rows.argmax()) if is_index else tuple(self.rows[0].tolist())
        self.drift = self._for_a_pair(self.lowered.drift)

    def _for_a_pair(self, errors: Tensor) -> float:
        """The most that an error in each output of each of two evaluations moves a row's difference."""
        return 2 * float((self.rows.abs() * errors).nan_to_num(0.0, math.inf).sum(1).max()) * (1 + 1e-9)

    @cached_property
    def rounding(self) -> float:
        """How far the difference of two real runs of the model can be from its exact value."""
        bounds = search.neuron_bounds(self.network, self.domain, budget=self.budget.share(1 / 3))
        return self._for_a_pair(self.lowered.rounding([(low[0], high[0]) for low, high in bounds]))

    @cached_property
    def default_atol(self) -> float:
        """A millionth of the output's spread over a sample of the domain."""
        points = self.domain.sample(256, torch.Generator().manual_seed(0)).to(self.network.device)
        values = self.network(points).cpu() @ self.rows.T
        spread = (values.amax(0) - values.amin(0)).max()
        # A constant output has no spread, and float64 resolves no more than this of it.
        floor = 0 if spread > 0 else 1e-11 * values.abs().max()
        return float((1e-6 * spread + floor).nan_to_num(0.0, 0.0)) + TINY * 1e20

    def solve(
        self,
        questions: Sequence[Question],
        stop: Stop,
        *,
        known: list[Answer] | None = None,
        progress: search.Progress | None = None,
    ) -> list[Answer]:
        """Intervals for the user's model in exact arithmetic."""
        if progress is not None and not callable(progress):
            raise ArgumentError(f"progress is {progress!r}; give a function of (finished, total)")
        drift, problem = self.drift, (self.network, self.domain, questions)
        atol = max(stop.atol - (2 + stop.rtol) * drift, 0)
        inner = replace(stop, atol=atol, prove=stop.prove - 2 * drift, refute=stop.refute + 2 * drift)
        widened = known and [replace(answer, upper=answer.upper + 2 * drift) for answer in known]
        if len(questions) > 1 and several_workers(self.n_jobs):
            answers = solve_in_parallel(self.method, *problem, inner, self.n_jobs, widened, progress)
        else:
            answers = self.method.solve(*problem, inner, widened, progress)
        results = []
        for i, (question, answer) in enumerate(zip(questions, answers, strict=True)):
            low, high, witness = answer.lower, answer.upper, answer.witness
            if self.is_fixed(question):
                low = high = 0.0
            elif drift:
                low, high = math.nextafter(low - drift, -math.inf), math.nextafter(high + drift, math.inf)
            if not question.signed or question.fill is None:
                low = max(low, 0.0)
            if known:
                high = min(high, known[i].upper)
                if known[i].lower > low:
                    low, witness = known[i].lower, known[i].witness
                if low > high:
                    raise ArgumentError(
                        "the report to resume claims a bound that a witness beats; discard it"
                    )
            results.append(Answer(low, high, witness, stop.of(question).status(low, high, answer.status)))
        return results

    @cached_property
    def _fixed(self) -> list[bool]:
        return ((self.domain.lower == self.domain.upper) | (self.domain.step == 0)).tolist()

    def is_fixed(self, question: Question) -> bool:
        """Whether x and x' are the same point, so that not even rounding can tell them apart."""
        return question.fill is None and all(self._fixed[column] for column in question.columns)

    def entry(self, name: str, columns: tuple[int, ...], answer: Answer) -> Entry:
        # Entries with no witness share one point; with thousands of inputs, copies of it would add up.
        if self._witness is None or self._witness[0] is not answer.witness:
            self._witness = answer.witness, answer.witness.to(self.network.dtype, copy=True)
        x, other = self._witness[1]
        return Entry(name, columns, answer.lower, answer.upper, answer.status, (x, other))

    def report(self, entries: Sequence[Entry], stop: Stop, threshold: float | None = None) -> Report:
        return Report(
            entries=tuple(entries),
            domain=self.domain,
            output=self.output,
            method=self.method_name,
            rounding=self.rounding,
            rtol=stop.rtol,
            atol=stop.atol,
            seconds=self.budget.elapsed(),
            model_hash=self.model_hash,
            logits=self.logits,
            notes=tuple(dict.fromkeys(self.notes)),
            threshold=threshold,
            network=self.lowered.network,
            names=self.names,
        )
