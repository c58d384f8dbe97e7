"""What `reduce` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from ..domain import Domain
from ..errors import ArgumentError
from ..files import require_writable, write_atomically, write_together
from ..question import Status
from ..reading import FilePath
from ..report.tradeoff import Tradeoff
from ..text import down, json_text, printable, table, up
from .certificate import Certificate, certificate_path, subject
from .observed import Observed

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Reduction:
    """For every x in the domain, `model(x[:, kept])` is within `error` of the original's output on x.

    On the same columns, `under` is never above the original and `over` never below it. All three are made
    of plain torch layers, and share no weights with the original or with each other.
    """

    model: nn.Sequential
    over: nn.Sequential
    under: nn.Sequential
    certificate: Certificate
    tradeoff: Tradeoff
    status: Status  # closed: no larger set seems to fit, and `error` is within rtol of `lower`
    observed: Observed | None = None  # on the rows in `data`; not proved

    @property
    def kept(self) -> list[int]:
        """The positions of the inputs that stay, ascending."""
        return self.certificate.kept

    @property
    def names(self) -> list[str]:
        """The names of the inputs that stay."""
        return [self.certificate.domain.names[i] for i in self.kept]

    @property
    def dropped(self) -> list[str]:
        """The names of the inputs that went. A one-hot group is one name."""
        return list(self.tradeoff.chosen.names)

    @property
    def fill(self) -> dict[int, float]:
        """The value at which each dropped position is fixed, or from which its prediction starts."""
        return dict(self.certificate.fill)

    @property
    def predicted(self) -> list[str]:
        """The names of the dropped inputs that follow kept ones."""
        prediction = self.certificate.prediction
        return [self.certificate.domain.names[i] for i in prediction.targets] if prediction else []

    @property
    def domain(self) -> Domain:
        """The domain of the reduced model."""
        return self.certificate.domain.subset(self.kept)

    @property
    def error(self) -> float:
        """Proved, and includes both models' floating-point error."""
        return self.certificate.error

    @property
    def within_budget(self) -> bool:
        """False only if rounding alone exceeds max_error. No input has gone then, and `save` refuses."""
        claim = self.certificate
        return claim.max_error is None or max(claim.error, claim.rounding) <= claim.max_error

    @property
    def lower(self) -> float:
        """The error at `witness`, in exact arithmetic."""
        return self.certificate.lower

    @property
    def witness(self) -> Tensor:
        """The worst input found, with all of the original's columns."""
        return torch.tensor(self.certificate.witness, dtype=next(self.model.parameters()).dtype, device="cpu")

    @property
    def next_budget(self) -> float | None:
        """The least max_error at which more inputs were shown to go, if any was."""
        return self.tradeoff.next_budget

    @property
    def notes(self) -> tuple[str, ...]:
        return self.certificate.notes

    def save(self, path: FilePath, certificate: FilePath | None = None) -> None:
        """Write the model as ONNX, and its certificate: by default small.certificate.json for small.onnx.

        If either cannot be written, both files stay as they were.
        """
        from ..export import onnx_bytes

        require_writable(path)
        beside = certificate or certificate_path(path)
        if not self.within_budget:
            raise ArgumentError(f"there is no model within max_error to save. {' '.join(self.notes)}")
        if Path(beside).resolve() == Path(path).resolve():
            raise ArgumentError(f"the model and its certificate cannot both go to {path}; give two names")
        write_together({beside: json_text(self.certificate.to_dict()), path: onnx_bytes(self.model)})

    def to_dict(self) -> dict[str, Any]:
        """The certificate, with the status, the trade-off curve and what was observed."""
        return self.certificate.to_dict() | {
            "status": str(self.status),
            "tradeoff": self.tradeoff.to_list(),
            "observed": self.observed and self.observed.to_dict(),
        }

    def to_dataframe(self) -> "DataFrame":
        """The trade-off curve, indexed by the number of inputs dropped. Needs pandas."""
        return self.tradeoff.to_dataframe()

    def plot(self) -> "Figure":
        """The trade-off curve of inputs dropped against certified error. Needs matplotlib."""
        return self.tradeoff.plot()

    def to_html(self, path: FilePath | None = None, *, title: str | None = None) -> str:
        """A self-contained page for an auditor, also written to path if given."""
        page = self._render("reduction.html", title)
        if path is not None:
            write_atomically(path, page)
        return page

    def _repr_html_(self) -> str:
        return self._render("reduction_notebook.html")

    def _render(self, template: str, title: str | None = None) -> str:
        from ..report.page import render

        words: dict[str, Any] = {"output": self._subject(), "size": self._size(), "fates": self._fates()}
        return render(template, title=title, small=self, claim=self.certificate, **words)

    def _subject(self) -> str:
        claim = self.certificate
        return subject(claim.output, claim.logits, cast(nn.Linear, self.over[-1]).out_features)

    def _size(self) -> str:
        layers = [layer for layer in self.model if isinstance(layer, nn.Linear)]
        return "-".join(map(str, [len(self.kept), *(layer.out_features for layer in layers)]))

    def _fates(self) -> list[str]:
        """What became of each input."""
        claim, predicted = self.certificate, set(self.predicted)

        def fate(position: int, name: str) -> str:
            if position not in claim.fill or name in predicted:
                return "predicted" if name in predicted else "kept"
            value = claim.fill[position]
            is_label = name in claim.domain.categories and value.is_integer()
            return str(claim.domain.categories[name][int(value)]) if is_label else f"{value:.6g}"

        return [fate(*place) for place in enumerate(claim.domain.names)]

    def __str__(self) -> str:
        claim = self.certificate
        rows = zip(claim.domain.names, self._fates(), strict=True)
        lines = [
            f"Dropped {len(claim.fill)} of {len(claim.domain)} inputs in {claim.seconds:.2f} s; "
            f"the reduced model is {self._size()}.",
            "",
            table(["input", "fixed at"], rows, right=["fixed at"]),
            "",
            *([printable(region), ""] if (region := claim.domain.region_in_words()) else []),
            *([str(self.tradeoff), ""] if len(self.tradeoff) > 1 else []),
            f"Proved: {self._subject()} stays within {up(claim.error)} of the original's, rounding included.",
            f"A witness reaches {down(claim.lower)} ({self.status}).",
            *([str(self.observed)] if self.observed else []),
            *(f"Note: {printable(note)}" for note in claim.notes),
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)
