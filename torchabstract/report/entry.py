"""The result for one input or group."""

from dataclasses import dataclass

from torch import Tensor

from ..question import Status
from ..text import down, up


@dataclass(frozen=True, eq=False, repr=False)
class Entry:
    """lower ≤ impact ≤ upper in exact arithmetic. The two inputs in `witness` reach lower."""

    name: str
    columns: tuple[int, ...]
    lower: float
    upper: float
    status: Status
    witness: tuple[Tensor, Tensor]  # each (n_inputs,), on the CPU in the model's input dtype

    def __repr__(self) -> str:
        return (
            f"Entry({self.name!r}, lower={down(self.lower)}, upper={up(self.upper)}, status='{self.status}')"
        )
