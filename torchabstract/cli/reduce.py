"""torchabstract reduce"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ..errors import ArgumentError
from . import options, selection, sources
from .console import INTERRUPTED, CtrlC, progress_bar, publish, say
from .paths import InputFile, OutputFile, claim
from .rows import for_the_domain, for_the_rows

if TYPE_CHECKING:
    from ..domain import Domain


@click.command(short_help="Remove inputs, with a certified error.")
@options.model
@options.domain
@click.option("--max-error", type=options.Amount(), help="Drop as many inputs as fit this error.")
@click.option("--keep", metavar="LIST", multiple=True, help="Inputs that must stay.")
@click.option("--drop", metavar="LIST", multiple=True, help="Inputs that must go.")
@click.option("--fill", metavar="NAME=VALUE", multiple=True, help="What stands in for a dropped input.")
@click.option("--test", metavar="CSV", type=InputFile(), help="Also measure the error on these rows.")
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
@options.title
def command(
    model_path: str,
    domain_options: sources.DomainOptions,
    keep: tuple[str, ...],
    drop: tuple[str, ...],
    fill: tuple[str, ...],
    test: str | None,
    out: str | None,
    certificate: str | None,
    json_path: str | None,
    html_path: str | None,
    title: str | None,
    **settings: Any,
) -> None:
    """Make a model with fewer inputs from MODEL, and prove how far apart the two can be.

    Without --max-error, exactly the inputs in --drop go, or else all but those in --keep. Ctrl-C stops the
    search and keeps the best reduction so far. The exit status is 1, and no model is written, if there is
    none within --max-error.
    """
    if settings["max_error"] is None and not (keep or drop or fill):
        raise ArgumentError("say what may go: give --max-error, --keep or --drop")
    if certificate and not out:
        raise ArgumentError("a certificate belongs to a reduced model; add -o small.onnx")
    from ..reduction import BudgetError, reduce
    from ..reduction.certificate import certificate_path

    if out and not certificate:
        certificate = str(certificate_path(out))
        claim(certificate, "the certificate", written=True)
    model, domain = sources.load(model_path, for_the_domain(domain_options) if test else domain_options)
    for name, texts in (("keep", keep), ("drop", drop)):
        settings[name] = selection.chosen_inputs(texts, domain)
    settings["fill"] = dict(_fills(fill, domain)) or None
    if test is not None:
        settings["data"] = domain.encode(test, **for_the_rows(test, domain, domain_options))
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
        small.to_html(html_path, title=title)
    if ctrl_c.pressed:
        say("Interrupted. The error above holds.")
        raise SystemExit(INTERRUPTED)
    if not small.within_budget:
        raise SystemExit(1)


def _fills(texts: tuple[str, ...], domain: "Domain") -> Iterator[tuple[str | int, str]]:
    """Both a name and a label may hold an equals sign, so a known name comes first."""
    names = [*domain.one_hot, *domain.names]
    for text in texts:
        name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=None)
        if "=" not in text:
            raise ArgumentError(f"--fill is {text!r}; give an input and its value, as in age=40")
        name = name or text.partition("=")[0]
        yield from ((key, text[len(name) + 1 :]) for key in selection.keys([name], names))
