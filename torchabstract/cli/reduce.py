"""torchabstract reduce"""

from typing import Any

import click

from ..errors import ArgumentError
from . import options, selection, sources
from .console import INTERRUPTED, CtrlC, progress_bar, publish, say
from .paths import OutputFile, claim


@click.command(short_help="Remove inputs, with a certified error.")
@options.model
@options.domain
@click.option("--max-error", type=options.Amount(), help="Drop as many inputs as fit this error.")
@click.option("--keep", metavar="LIST", multiple=True, help="Inputs that must stay.")
@click.option("--drop", metavar="LIST", multiple=True, help="Inputs that must go.")
@options.output
@options.logits
@click.option(
    "--rtol", type=options.Amount(), default=0.01, show_default=True, help="Stop this near the witness."
)
@options.timeout
@options.method
@options.device
@click.option("-o", "--out", metavar="FILE", type=OutputFile(), help="Write the reduced model as ONNX.")
@click.option(
    "--certificate",
    metavar="FILE",
    type=OutputFile(),
    help="Where its certificate goes.  [default: small.certificate.json for -o small.onnx]",
)
@options.json
@options.html
def command(
    model_path: str,
    domain_options: sources.DomainOptions,
    keep: tuple[str, ...],
    drop: tuple[str, ...],
    out: str | None,
    certificate: str | None,
    json_path: str | None,
    html_path: str | None,
    **settings: Any,
) -> None:
    """Make a model with fewer inputs from MODEL, and prove how far apart the two can be.

    Without --max-error, exactly the inputs in --drop go, or else all but those in --keep. Ctrl-C stops the
    search and keeps the best reduction so far. The exit status is 1, and no model is written, if there is
    none within --max-error.
    """
    if settings["max_error"] is None and not keep and not drop:
        raise ArgumentError("say what may go: give --max-error, --keep or --drop")
    if certificate and not out:
        raise ArgumentError("a certificate belongs to a reduced model; add -o small.onnx")
    from ..reduction import BudgetError, reduce
    from ..reduction.certificate import certificate_path

    if out and not certificate:
        certificate = str(certificate_path(out))
        claim(certificate, "the certificate", written=True)
    model, domain = sources.load(model_path, domain_options)
    for name, texts in (("keep", keep), ("drop", drop)):
        settings[name] = selection.chosen_inputs(texts, domain)
    with progress_bar("Dropped") as draw, CtrlC(draw, enabled=settings["method"] == "search") as ctrl_c:
        try:
            small = reduce(model, domain, progress=ctrl_c.progress, **settings)
        except BudgetError as error:
            say(f"Failed: {error}")
            raise SystemExit(INTERRUPTED if ctrl_c.pressed else 1) from None
    publish(str(small), small.to_dict, json_path)
    if out and small.within_budget:
        small.save(out, certificate)
        say(f"Wrote {out} and {certificate}.")
    if html_path:
        small.to_html(html_path)
    if ctrl_c.pressed:
        say("Interrupted. The error above holds.")
        raise SystemExit(INTERRUPTED)
    if not small.within_budget:
        raise SystemExit(1)
