"""How the reduced model does on real rows. This is a measurement, and no part of the certificate."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..analysis.study import Study
from ..errors import ArgumentError
from ..text import finite_or_none

_BATCH_VALUES = 2**22


@dataclass(frozen=True)
class Observed:
    """The differences between the two models as they really run, over all rows and chosen outputs."""

    rows: int
    rmse: float
    largest: float
    inside: float  # the share of rows in the domain
    largest_inside: float  # among those rows, which are the ones that the proved error covers

    def to_dict(self) -> dict[str, Any]:
        return {key: finite_or_none(value) for key, value in asdict(self).items()}

    def __str__(self) -> str:
        where = "All of them lie in the domain."
        if self.inside < 1:
            share = f"{math.floor(1000 * self.inside) / 10:g}% of them lie in the domain"
            where = (
                f"{share}; the largest among those is {self.largest_inside:.4g}."
                if self.inside
                else f"{share}."
            )
        return (
            f"Observed on {self.rows:,} rows, not proved: RMSE {self.rmse:.4g}, largest difference "
            f"{self.largest:.4g}. {where}"
        )


class Sample:
    """The user's rows and the original's outputs on them. Bad data is refused before any long work."""

    def __init__(self, study: Study, data: Any) -> None:
        rows = study.domain.encode(data)
        if not len(rows):
            raise ArgumentError("data has no rows; give some, or leave it out")
        self.inside = study.domain.outward(study.network.dtype).contains(rows)
        widest = max(max(layer.weight.shape) for layer in study.network.layers)
        self.batches = rows.to(study.network.dtype).split(max(_BATCH_VALUES // widest, 1))
        self.device = study.lowered.device
        self.outputs = torch.cat([_chosen_outputs(study, batch) for batch in self.batches])

    def observe(self, reduced: nn.Module, kept: list[int]) -> Observed:
        outputs = torch.cat([reduced(batch[:, kept].to(self.device)).cpu() for batch in self.batches])
        differences = (outputs.double() - self.outputs).abs()
        return Observed(
            rows=len(differences),
            rmse=float(differences.square().mean().sqrt()),
            largest=float(differences.max()),
            inside=float(self.inside.double().mean()),
            largest_inside=float(differences.where(self.inside[:, None], 0.0).max()),
        )


def _chosen_outputs(study: Study, rows: Tensor) -> Tensor:
    outputs = study.lowered.run.together(rows)
    if outputs.shape[1] != study.network.n_outputs:  # the logits of several final sigmoids
        outputs = study.lowered.network(rows.double())
    return outputs if study.output is None else outputs @ study.rows.T
