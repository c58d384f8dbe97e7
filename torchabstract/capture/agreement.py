"""Hold the extracted weights against outputs that were computed without them."""

import contextlib
import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..errors import ModelError
from ..network import TINY
from .definedness import NEEDS
from .drift import survey
from .folding import FoldedTape
from .ranges import broken_index
from .rounding import node_errors
from .steps import Curves, Whole

POINTS = 32
VISIBLE = 16  # a gap, in units of the last place of a typical output


def generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def free_points(folded: FoldedTape) -> Tensor:
    """Points to compare at when there is no domain."""
    shape = (POINTS, folded.network.n_inputs)
    noise = torch.randn(shape, generator=generator(), dtype=torch.float64, device="cpu")
    if not any(isinstance(step, Whole) for step in folded.tape.steps):
        if any(isinstance(step, Curves) and step.kind in NEEDS for step in folded.tape.steps):
            noise[::2].abs_()  # so that a logarithm of an input is defined at some of them
        return noise * torch.logspace(-2, 2, POINTS, dtype=torch.float64, device="cpu")[:, None]
    points = (noise > torch.linspace(-5, 5, POINTS, dtype=torch.float64, device="cpu")[:, None]).double()
    integer = np.ones(shape[1], bool)
    return points[[not broken_index(folded.tape, (x, x), integer) for x in points.numpy()]]


def _predict(folded: FoldedTape, points: Tensor) -> Tensor:
    logits = points
    for tier in folded.tiers:  # as squares, products would cancel far beyond the model's own rounding
        logits = tier(logits)
    if folded.head and folded.squash and folded.squash.kind == "log_softmax":
        return torch.nn.functional.linear(logits.log_softmax(-1), folded.head.weight, folded.head.bias)
    return folded.head(logits) if folded.head else logits


def outputs_of(run: Callable[[Tensor], Tensor], batches: Iterable[Tensor]) -> Tensor:
    try:
        return torch.cat([run(batch.clone()) for batch in batches]).cpu().double()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise ModelError(f"the model fails on some inputs ({cause}); it must run on every row") from error


def any_outputs_of(run: Callable[[Tensor], Tensor], points: Tensor, batched: bool = True) -> Tensor:
    """As one batch where that runs, because it shows a model that mixes its rows, and else row by row."""
    if batched:
        with contextlib.suppress(ModelError):
            return outputs_of(run, [points])
    return outputs_of(run, points.split(1))


def require_agreement(folded: FoldedTape, points: Tensor, outputs: Tensor, source: str) -> None:
    """Refuse unless the network gives these outputs at these points, up to the model's proved rounding."""
    points = points.cpu().double()
    predicted = _predict(folded, points)
    advice = "Each row's output must depend on that row alone: no state, randomness or batch statistics"
    if predicted.shape != outputs.shape:
        raise ModelError(f"{source} gives another number of outputs for a batch than for one row. {advice}")
    gaps = (predicted - outputs).abs()
    ulps = gaps / (torch.finfo(folded.network.dtype).eps * predicted.abs().nanmedian(0).values + TINY)
    if float(ulps.max()) <= VISIBLE:
        return
    worst = ulps.nan_to_num(math.inf).amax(1)
    # Proving a row's rounding takes time, so do it for the rows that differ most, if those differ visibly.
    finite = outputs.isfinite().all(1)
    suspects = {int(torch.where(kind, worst, 0).argmax()) for kind in (finite, ~finite)}
    for row in (row for row in suspects if worst[row] > VISIBLE):
        box = (points[row].numpy(),) * 2
        found = survey(folded, box)
        with np.errstate(all="ignore"):
            errors = node_errors(folded.tape, found.ranges) + found.drift
        # Our own evaluation rounds too, and the source may fuse steps, so leave room.
        allowed = torch.from_numpy(8 * errors[folded.tape.outputs]) + 1e-9 * predicted[row].abs()
        wrong = allowed.isfinite() & ~(gaps[row] <= allowed)
        if wrong.any():
            k = int(wrong.nonzero()[0])
            raise ModelError(
                f"{source} gives {outputs[row, k]:.9g} for output {k} where the weights read from it give "
                f"{predicted[row, k]:.9g}, so it cannot be analysed. {advice}"
            )
