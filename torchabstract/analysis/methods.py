"""The ways to answer a question, and what a report must say about each."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from .. import search
from ..domain import Domain
from ..errors import ArgumentError
from ..network import Network
from ..question import Answer, Question, Stop
from ..rewrites import require_piecewise_linear
from ..solvers.formulation import require_polytope

_SOLVERS_WORD = "The upper bounds rest on {}'s own tolerances; torchabstract has not proved them."
_RELAXED = "This method relaxes integers among {} to real ranges and ignores step limits, so it may be loose."


@dataclass(frozen=True)
class Method:
    name: str
    module: str
    options: tuple[tuple[str, Any], ...] = ()
    notes: tuple[str, ...] = ()
    relaxes: str = ""  # what it ignores of a domain with integers, one-hot groups or step limits

    @property
    def is_search(self) -> bool:
        return self.module == "search"

    def require_expressible(self, network: Network, domain: Domain) -> None:
        """Refuse what the method would otherwise leave out."""
        if self.is_search:
            return
        require_piecewise_linear(f"method {self.name!r}", network)
        if self.module == "solvers.milp":
            require_polytope(f"method {self.name!r}", domain)
        else:
            domain.require_box(f"method {self.name!r}")
        if network.head:
            raise ArgumentError(
                f"method {self.name!r} cannot bound a final {network.head.kind}; use method='search', or "
                "logits=True (--logits) to work on the logits"
            )

    def notes_on(self, domain: Domain) -> list[str]:
        relaxed = self.relaxes and (domain.integer | domain.step.isfinite()).any()
        return [*self.notes, self.relaxes] if relaxed else list(self.notes)

    def solve(
        self,
        network: Network,
        domain: Domain,
        questions: Sequence[Question],
        stop: Stop,
        known: list[Answer] | None = None,
        progress: search.Progress | None = None,
        root: search.Root | None = None,
    ) -> list[Answer]:
        """Only the search starts from known answers and a root, and reports its progress."""
        if self.is_search:
            return search.solve(network, domain, questions, stop, known=known, progress=progress, root=root)
        solver = import_module(f"..{self.module}", __package__)
        return solver.solve(network, domain, list(questions), stop, **dict(self.options))


METHODS = {
    method.name: method
    for method in (
        Method("search", "search"),
        Method("abstraction", "solvers.abstraction", relaxes=_RELAXED.format("the varied inputs")),
        Method(
            "marabou",
            "solvers.marabou",
            (),
            (_SOLVERS_WORD.format("Marabou"),),
            _RELAXED.format("all inputs"),
        ),
        Method("milp", "solvers.milp", notes=(_SOLVERS_WORD.format("HiGHS"),)),
        Method("milp:gurobi", "solvers.milp", (("backend", "gurobi"),), (_SOLVERS_WORD.format("Gurobi"),)),
    )
}


def method_named(name: Any) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise ArgumentError(f"method is {name!r}; choose one of {', '.join(map(repr, METHODS))}")
    return METHODS[name]
