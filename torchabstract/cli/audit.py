"""torchabstract audit"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from ..errors import ArgumentError
from ..messages import listing
from . import options, selection, sources
from .check import EXIT_STATUS
from .console import INTERRUPTED, CtrlC, progress_bar, publish_views, say
from .paths import InputFile
from .rows import for_the_domain, for_the_rows

if TYPE_CHECKING:
    from torch import Tensor

    from ..auditing import Gate
    from ..domain import Domain


def _parse_decision(ctx: click.Context, param: click.Parameter, text: str | None) -> float | str | None:
    try:
        return text if text in (None, "largest") else float(str(text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a threshold such as 0.5 nor 'largest'.") from None


@click.command(short_help="Find the rows whose decision an input can change.")
@options.model
@click.option(
    "--rows", "rows_path", metavar="CSV", type=InputFile(), required=True, help="The rows to audit."
)
@options.domain
@options.inputs
@click.option(
    "--radius",
    metavar="[LIST=]SHARE",
    multiple=True,
    help="How far other real inputs may move, as a share of their range.  [default: 0]",
)
@options.output
@options.logits
@click.option(
    "--decision",
    metavar="T|largest",
    callback=_parse_decision,
    help="A threshold on the output.  [default: 0.5 under a sigmoid, largest under a softmax]",
)
@click.option(
    "--max-share",
    metavar="SHARE",
    type=click.FloatRange(0, 1),
    help="Fail if more than this share of rows is not proved stable.",
)
@click.option(
    "--confidence",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Hold --max-share against the population, with this confidence.",
)
@options.rtol
@options.timeout
@options.device
@options.jobs
@options.json
@options.html
@options.title
@options.csv
def command(
    model_path: str,
    rows_path: str,
    domain_options: sources.DomainOptions,
    inputs: tuple[str, ...],
    radius: tuple[str, ...],
    max_share: float | None,
    confidence: float | None,
    json_path: str | None,
    html_path: str | None,
    title: str | None,
    csv_path: str | None,
    **settings: Any,
) -> None:
    """For each row and input, prove how far the input can move the output of MODEL, and whether its decision.

    Without --domain, --data or --bounds, the ranges are those of the rows. Ctrl-C keeps the answers so far.
    With --max-share, the exit status is 1 if too many rows flip, and 3 if that stays undecided.
    """
    if confidence is not None and max_share is None:
        raise ArgumentError("--confidence is for a gate; it needs --max-share")
    from ..auditing import audit

    model, domain = sources.load(model_path, _for_the_domain(domain_options, rows_path))
    rows = _rows(rows_path, domain, domain_options)
    settings = {key: value for key, value in settings.items() if value is not None}
    settings |= {"inputs": selection.chosen_inputs(inputs, domain), "radius": _radius(radius, domain)}
    with progress_bar("Auditing") as draw, CtrlC(draw) as ctrl_c:
        result = audit(model, domain, rows, progress=ctrl_c.progress, **settings)
    publish_views(result, json_path, csv_path, html_path, title)
    if ctrl_c.pressed:
        say("Interrupted. The answers above hold.")
        raise SystemExit(INTERRUPTED)
    if max_share is not None:
        gate = result.gate(max_share, confidence=confidence)
        say(_in_words(gate), err=json_path == "-")
        raise SystemExit(EXIT_STATUS["proved" if gate else "failed" if gate.failed else "undecided"])


def _for_the_domain(given: sources.DomainOptions, rows_path: str) -> sources.DomainOptions:
    """Without another source, the rows give the domain too."""
    return (
        for_the_domain(given) if given.files or given.bounds or given.data else replace(given, data=rows_path)
    )


def _rows(path: str, domain: "Domain", given: sources.DomainOptions) -> "Tensor":
    from ..auditing.api import read_rows

    return read_rows(domain, path, **for_the_rows(path, domain, given))


def _radius(texts: Sequence[str], domain: "Domain") -> dict[str | int, float]:
    """A bare share is for every real input. A share for listed inputs comes before it."""
    shares: dict[str | int, float] = {}
    for text in sorted(texts, key=lambda text: "=" in text):
        listed, _, share = text.rpartition("=")
        real = (~domain.integer).nonzero()[:, 0].tolist()
        try:
            shares |= dict.fromkeys(selection.keys([listed], domain.names) if listed else real, float(share))
        except ValueError:
            raise ArgumentError(f"--radius is {text!r}; give a share, as in 0.01 or income=0.05") from None
    return shares


def _in_words(gate: "Gate") -> str:
    limit = f"{100 * gate.max_share:.6g}%"
    if gate:
        return f"PASS: for each input, the share that is not proved stable is at most {limit}."
    if gate.failed:
        return f"FAIL: more than {limit} of the rows flip for {listing(gate.failed)}."
    return f"UNDECIDED: the share that is not proved stable exceeds {limit} for {listing(gate.undecided)}."
