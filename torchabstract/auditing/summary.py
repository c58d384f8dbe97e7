"""What the rows say about each input, and about the population that they are a sample of."""

import math
from dataclasses import dataclass

from torch import Tensor

from ..arguments import amount
from ..errors import ArgumentError
from ..testers.shares import share_of
from .outcome import AuditContent

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95, 1.0)


@dataclass(frozen=True)
class Portion:
    """`count` rows are `share` of all. The population's share lies in [low, high] (Clopper-Pearson)."""

    count: int
    share: float
    low: float
    high: float

    @classmethod
    def of(cls, marked: Tensor, confidence: float) -> "Portion":
        count = int(marked.sum())
        found = share_of(count, len(marked), 1 - confidence, exact=False)
        return cls(count, found.value, found.lower, found.upper)


@dataclass(frozen=True)
class Summary:
    """One input over all rows. Without a decision, the three portions are None."""

    name: str
    lower: dict[float, float]  # the quantiles of the rows' bounds, which enclose those of the impacts
    upper: dict[float, float]
    stable: Portion | None = None
    flips: Portion | None = None
    undecided: Portion | None = None

    @property
    def verdicts(self) -> dict[str, Portion]:
        portions = {"stable": self.stable, "flips": self.flips, "undecided": self.undecided}
        return {verdict: portion for verdict, portion in portions.items() if portion}

    @property
    def can_flip(self) -> tuple[float, float] | None:
        """Bounds on the share of the population whose decision the input can change."""
        return (self.flips.low, 1 - self.stable.low) if self.flips and self.stable else None


@dataclass(frozen=True)
class Gate:
    """True if, for every input, the share of rows not proved stable is at most `max_share`."""

    max_share: float
    failed: list[str]  # the rows that flip are too many on their own
    undecided: list[str]  # too many only with the undecided rows, or with the confidence interval

    def __bool__(self) -> bool:
        return not self.failed and not self.undecided


def checked_confidence(confidence: float) -> float:
    if not 0 < amount("confidence", confidence) < 1:
        raise ArgumentError(f"confidence is {confidence!r}; give a number between 0 and 1, such as 0.95")
    return float(confidence)


def summarize(audit: AuditContent, confidence: float) -> list[Summary]:
    verdicts = (audit.stable, audit.flips, audit.undecided) if audit.rule else ()
    return [
        Summary(
            name,
            _quantiles(audit.lower[:, i]),
            _quantiles(audit.upper[:, i]),
            *(Portion.of(marked[:, i], confidence) for marked in verdicts),
        )
        for i, name in enumerate(audit.inputs)
    ]


def ranked(summaries: list[Summary]) -> list[Summary]:
    """Those that flip the most rows come first, and then those with the largest median impact."""
    return sorted(summaries, key=lambda item: (-item.flips.count if item.flips else 0, -item.lower[0.5]))


def _quantiles(values: Tensor) -> dict[float, float]:
    ordered = values.sort().values
    return {share: float(ordered[math.ceil(share * len(values)) - 1]) for share in QUANTILES}


def gate(audit: AuditContent, max_share: float, confidence: float | None) -> Gate:
    if (max_share := amount("max_share", max_share)) > 1:
        raise ArgumentError(f"max_share is {max_share!r}; give a share of the rows, such as 0.02 for 2%")
    if audit.rule is None:
        raise ArgumentError("a gate needs a decision; give the audit a threshold with decision= (--decision)")
    failed, undecided = [], []
    for name, flips, stable in zip(audit.inputs, audit.flips.T, audit.stable.T, strict=True):
        unproved = int((~stable).sum()) / len(audit)
        if confidence is not None:
            unproved = Portion.of(~stable, checked_confidence(confidence)).high
        if int(flips.sum()) / len(audit) > max_share:
            failed.append(name)
        elif unproved > max_share:
            undecided.append(name)
    return Gate(max_share, failed, undecided)
