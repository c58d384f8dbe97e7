"""Which way each input moves the output."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from .. import search
from ..arguments import amount
from ..domain import Domain
from ..errors import ArgumentError
from ..question import Question, Stop
from ..report import Entry
from .study import Study


@dataclass(frozen=True, eq=False)
class Direction:
    """How far the output can rise, and how far it can fall, when one input goes up.

    In both witnesses the first point has the larger value of the input.
    """

    rise: Entry
    fall: Entry
    tolerance: float

    @property
    def verdict(self) -> Literal["increasing", "decreasing", "constant", "both", "unknown"]:
        """Proved in exact arithmetic: "increasing" means no fall of more than the tolerance."""
        never_rises, never_falls = self.rise.upper <= self.tolerance, self.fall.upper <= self.tolerance
        if never_falls:
            return "constant" if never_rises else "increasing"
        if never_rises:
            return "decreasing"
        return "both" if min(self.rise.lower, self.fall.lower) > self.tolerance else "unknown"


def direction(
    model: nn.Module,
    domain: Domain,
    inputs: Any = None,
    output: Any = None,
    *,
    tolerance: float | None = None,
    timeout: float | None = 60.0,
    logits: bool = False,
    device: Any = None,
    n_jobs: int = 1,
    progress: search.Progress | None = None,
) -> dict[str, Direction]:
    """Prove for each input that the output only rises or only falls with it, or find witnesses of both.

    With output=None the verdict is on all outputs together. The default tolerance is about a millionth of
    the output's spread. One-hot groups have no order and are left out.

    >>> ta.direction(model, domain, ["dose"])["dose"].verdict
    """
    study = Study(
        model,
        domain,
        output=output,
        timeout=timeout,
        method="search",
        logits=logits,
        device=device,
        n_jobs=n_jobs,
    )
    tolerance = study.default_atol if tolerance is None else amount("tolerance", tolerance)
    chosen = []
    for name, columns in domain.select(inputs):
        if len(columns) == 1:
            chosen.append((name, columns))
        elif inputs is not None:
            raise ArgumentError(f"{name!r} has several columns, so no direction; ask for single inputs")
    both = (study.rows, -study.rows)
    questions = [Question(columns, rows, signed=True) for _, columns in chosen for rows in both]
    answers = study.solve(questions, Stop(study.budget, 0.0, 0.0, tolerance, tolerance), progress=progress)
    return {
        item[0]: Direction(study.entry(*item, rise), study.entry(*item, fall), tolerance)
        for item, rise, fall in zip(chosen, answers[::2], answers[1::2], strict=True)
    }
