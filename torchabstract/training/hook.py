"""One call for the end of a training script: report, reduce and export."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ..analysis.impact import impact
from ..budget import Budget
from ..domain import Domain
from ..errors import FileError
from ..reading import FilePath
from ..reduction import Reduction, reduce
from ..reduction.certificate import certificate_path
from ..report import Report


@dataclass(frozen=True, eq=False)
class Outcome:
    report: Report
    reduction: Reduction | None  # None if none was asked for
    files: tuple[Path, ...]


def after_training(
    model: nn.Module,
    domain: Domain,
    max_error: float | None = None,
    *,
    keep: Any = None,
    drop: Any = None,
    directory: FilePath | None = None,
    output: Any = None,
    timeout: float = 60.0,
    method: str = "search",
    logits: bool = False,
    device: Any = None,
) -> Outcome:
    """Bound each input's impact and, given max_error, keep or drop, reduce the model as `ta.reduce` does.

    A `directory` gets impact.json and impact.html, and for a reduction reduced.onnx, its certificate and
    reduced.html. The timeout covers all of it. The model's weights, buffers, modes, gradients and hooks,
    and the random state, stay as they are.

    >>> ta.training.after_training(model, domain, max_error=0.5, directory="run").reduction.kept
    """
    budget = Budget.of(timeout)
    folder = None if directory is None else made(directory)
    settings = {"output": output, "method": method, "logits": logits, "device": device}
    small = None
    if any(choice is not None for choice in (max_error, keep, drop)):
        small = reduce(
            model, domain, max_error, keep, drop, timeout=budget.share(0.7).remaining(), **settings
        )
    # Impacts far below the budget would take most of the time to close to 1%, and tell nothing new.
    atol = max_error / 1000 if max_error else None
    report = impact(model, domain, atol=atol, timeout=budget.remaining(), **settings)
    return Outcome(report, small, () if folder is None else _export(folder, report, small))


def made(directory: FilePath) -> Path:
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError, ValueError) as error:
        raise FileError(f"cannot make the directory {directory}: {error}") from error
    return Path(directory)


def _export(folder: Path, report: Report, small: Reduction | None) -> tuple[Path, ...]:
    files = [folder / "impact.json", folder / "impact.html"]
    report.save(files[0])
    report.to_html(files[1])
    if small is not None:
        files.append(folder / "reduced.html")
        small.to_html(files[-1])
        if small.within_budget:
            small.save(onnx := folder / "reduced.onnx")
            files += [onnx, certificate_path(onnx)]
    return tuple(files)
