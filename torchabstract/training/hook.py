"""One call for the end of a training script: report, reduce and export."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from ..analysis.impact import impact
from ..analysis.study import start_clock
from ..capture import as_module
from ..domain import Domain
from ..errors import FileError
from ..files import write_together
from ..reading import FilePath
from ..reduction import Reduction, reduce
from ..reduction.certificate import SUFFIX, certificate_path
from ..report import Report
from ..text import json_text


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
    fill: Any = None,
    data: Any = None,
    directory: FilePath | None = None,
    output: Any = None,
    timeout: float = 60.0,
    method: str = "search",
    logits: bool = False,
    device: Any = None,
) -> Outcome:
    """Bound each input's impact and, given max_error, keep, drop or fill, reduce as `ta.reduce` does.

    A `directory` gets impact.json and impact.html, and for a reduction reduced.onnx, its certificate and
    reduced.html. A run that writes no reduced model renames an earlier one to previous.onnx. The timeout
    covers all of it. The model's weights, buffers, modes, gradients and hooks, and the random state, stay
    as they are.

    >>> ta.training.after_training(model, domain, max_error=0.5, directory="run").reduction.kept
    """
    model = as_module(model, domain)
    budget = start_clock(timeout)
    folder = None if directory is None else made(directory)
    settings = {"output": output, "method": method, "logits": logits, "device": device}
    small = None
    if any(choice is not None for choice in (max_error, keep, drop, fill)):
        small = reduce(
            model,
            domain,
            max_error,
            keep,
            drop,
            fill=fill,
            data=data,
            timeout=budget.share(0.7).remaining(),
            **settings,
        )
    # Impacts far below the budget would take most of the time to close to 1%, and tell nothing new.
    atol = max_error / 1000 if max_error else None
    outcome = Outcome(impact(model, domain, atol=atol, timeout=budget.remaining(), **settings), small, ())
    return outcome if folder is None else exported(outcome, folder)


def made(directory: FilePath) -> Path:
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError, ValueError) as error:
        raise FileError(f"cannot make the directory {directory}: {error}") from error
    return Path(directory)


def exported(outcome: Outcome, folder: Path) -> Outcome:
    """Write all of the outcome's files or none, and leave no earlier reduction under this run's names."""
    report, small = outcome.report, outcome.reduction
    contents: dict[str, str | bytes] = {
        "impact.json": json_text(report.to_dict()),
        "impact.html": report.to_html(),
    }
    try:
        if small is not None:
            contents["reduced.html"] = small.to_html()
        if small is not None and small.within_budget:
            with TemporaryDirectory(dir=folder) as scratch:
                small.save(onnx := Path(scratch, "reduced.onnx"))
                contents |= {path.name: path.read_bytes() for path in (onnx, certificate_path(onnx))}
        elif (folder / "reduced.onnx").exists() or small is None:
            _set_aside(folder)
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from error
    write_together({folder / name: content for name, content in contents.items()})
    return replace(outcome, files=tuple(folder / name for name in contents))


def _set_aside(folder: Path) -> None:
    """An earlier run's reduced model may be the only copy, so it is renamed and not deleted."""
    for ending in (".onnx", SUFFIX, ".html"):
        with suppress(FileNotFoundError):
            (folder / f"reduced{ending}").replace(folder / f"previous{ending}")
