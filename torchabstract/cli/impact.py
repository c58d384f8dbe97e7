"""torchabstract impact"""

from typing import TYPE_CHECKING, Any

import click

from ..errors import ArgumentError
from . import options, selection, sources
from .console import INTERRUPTED, CtrlC, progress_bar, publish_views, say
from .paths import InputFile

if TYPE_CHECKING:
    from ..report import Report


@click.command(short_help="Bound how far each input can move the output.")
@options.model
@options.domain
@options.inputs
@options.output
@options.logits
@click.option("--threshold", type=options.Amount(), help="Only decide whether each impact is at most this.")
@options.rtol
@click.option("--atol", type=options.Amount(), help="Stop within this distance of lower.")
@options.timeout
@options.method
@options.device
@options.jobs
@click.option("--resume", metavar="FILE", type=InputFile(), help="Tighten the bounds of a --json report.")
@options.json
@options.html
@options.title
@options.csv
def command(
    model_path: str,
    domain_options: sources.DomainOptions,
    inputs: tuple[str, ...],
    threshold: float | None,
    resume: str | None,
    json_path: str | None,
    html_path: str | None,
    title: str | None,
    csv_path: str | None,
    **settings: Any,
) -> None:
    """Rank the inputs of MODEL (.onnx, .onnx.gz or .pt2) by how far each can move its output.

    For each input, upper is proved and lower is reached by a witness. Ctrl-C stops the search and keeps the
    bounds found so far. With --threshold, the exit status is 1 if an input stays undecided.
    """
    settings = {key: value for key, value in settings.items() if value is not None}
    if threshold is not None and (resume or "rtol" in settings or "atol" in settings):
        raise ArgumentError("--threshold stops at a verdict, so it takes no --rtol, --atol or --resume")
    from .. import capture
    from ..analysis.impact import impact
    from ..analysis.significance import insignificant
    from ..report import Report, Significance

    saved = Report.load(resume) if resume else None
    if saved is not None and not domain_options.given:
        model, domain = capture.load(model_path), saved.domain
    else:
        model, domain = sources.load(model_path, domain_options)
    settings["inputs"] = selection.chosen_inputs(inputs, domain)
    if saved is not None:
        settings = _continued(saved, settings)
    result: Report | Significance
    stoppable = settings["method"] == "search"
    with progress_bar("Proving") as draw, CtrlC(draw, enabled=stoppable) as ctrl_c:
        if threshold is None:
            result = impact(model, domain, progress=ctrl_c.progress, **settings)
        else:
            result = insignificant(model, domain, threshold, progress=ctrl_c.progress, **settings)
    publish_views(result, json_path, csv_path, html_path, title)
    if ctrl_c.pressed:
        say("Interrupted. The bounds above hold.")
        raise SystemExit(INTERRUPTED)
    if isinstance(result, Significance) and result.unknown:
        raise SystemExit(1)


def _continued(saved: "Report", settings: dict[str, Any]) -> dict[str, Any]:
    """What the command line leaves open is as in the saved report."""
    earlier = {"output": saved.output} | ({"rtol": saved.rtol} if saved.threshold is None else {})
    return earlier | settings | {"logits": settings["logits"] or saved.logits, "resume": saved}
