"""What a model and its outputs are called."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Names:
    model: str = ""
    outputs: tuple[str, ...] = ()  # one for each output, or none

    @classmethod
    def of(cls, model: Any) -> "Names":
        """From the model's `model_name` and `output_names`, which loaded files have and any module may."""
        outputs = getattr(model, "output_names", None)
        return cls(
            str(getattr(model, "model_name", None) or type(model).__name__),
            tuple(map(str, outputs)) if isinstance(outputs, list | tuple) else (),
        )
