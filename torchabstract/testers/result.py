"""What a tester answers, and how it is put into words."""

import textwrap
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from torch import Tensor


class Verdict(StrEnum):
    ACCEPT = "ACCEPT"  # worth what its Guarantee says
    REJECT = "REJECT"  # a witness proves the property false; the network may still be close to it
    REJECT_STATISTICAL = "REJECT_STATISTICAL"
    UNDECIDED = "UNDECIDED"


class Guarantee(StrEnum):
    EXACT = "exact"  # proved
    CLOSE = "close"  # a far network is accepted with probability at most `risk`
    SEARCHED = "searched"  # nothing was found; no bound on misses
    WITNESS = "witness"  # checked on the full network in exact arithmetic
    STATISTICAL = "statistical"  # a correct network is rejected with probability at most `risk`
    NONE = "none"


VERDICTS = {
    Guarantee.EXACT: Verdict.ACCEPT,
    Guarantee.CLOSE: Verdict.ACCEPT,
    Guarantee.SEARCHED: Verdict.ACCEPT,
    Guarantee.WITNESS: Verdict.REJECT,
    Guarantee.STATISTICAL: Verdict.REJECT_STATISTICAL,
    Guarantee.NONE: Verdict.UNDECIDED,
}


@dataclass(frozen=True, eq=False)
class Finding:
    """What a method found. The guarantee determines the verdict."""

    guarantee: Guarantee
    witness: Tensor | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    verdict: Verdict
    guarantee: Guarantee
    claim: str  # the property that was tested, in words
    method: str
    witness: Tensor | None  # zeros and ones on the CPU in the model's dtype: (n,), or one row per witness
    queries: int  # distinct weights and biases read
    total: int  # weights and biases in the network
    eps: float
    delta: float
    risk: float  # λ in the paper
    seed: int  # the same seed repeats the run
    scales: tuple[float, ...] | None  # what each layer was divided by, if the method needed a scale
    seconds: float
    notes: tuple[str, ...]

    @property
    def meaning(self) -> str:
        """What the verdict proves, in one sentence."""
        return {
            Guarantee.EXACT: "Proved for every input.",
            Guarantee.CLOSE: f"A network that is ({self.eps:g}, {self.delta:g})-far would get this with "
            f"probability at most {self.risk:g}. This one may still be wrong on some inputs.",
            Guarantee.SEARCHED: "No violation was found. There is no bound on the chance of a miss.",
            Guarantee.WITNESS: "The witness proves the property false. The network may still be close to it.",
            Guarantee.STATISTICAL: "No witness was checked. A correct network would get this with "
            f"probability at most {self.risk:g}.",
            Guarantee.NONE: "Nothing is claimed.",
        }[self.guarantee]

    def __bool__(self) -> bool:
        raise TypeError("a Result is neither true nor false; read its .verdict and .guarantee")

    def __repr__(self) -> str:
        lines = [f"{self.verdict} ({self.guarantee}): tested whether the network {self.claim}.", self.meaning]
        for row in () if self.witness is None else self.witness.reshape(-1, self.witness.shape[-1])[:4]:
            ones = ", ".join(map(str, row.nonzero()[:, 0].tolist())) or "none"
            shown = textwrap.shorten(ones, 70, placeholder=" ...")
            lines.append(f"Witness: inputs set to 1 ({int(row.count_nonzero())} of {len(row)}): {shown}")
        lines.append(
            f"Method {self.method}, seed {self.seed}: read {self.queries:,} of {self.total:,} weights "
            f"({100 * self.queries / self.total:.3g}%) in {self.seconds:.2g} s."
        )
        if self.scales:
            lines.append(f"Layers divided by {', '.join(f'{scale:.4g}' for scale in self.scales)}.")
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])

    def to_dict(self) -> dict[str, Any]:
        witness = None if self.witness is None else self.witness.int().tolist()
        return asdict(self) | {"witness": witness, "meaning": self.meaning}
