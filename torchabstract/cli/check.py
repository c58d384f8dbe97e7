"""torchabstract check"""

from pathlib import Path
from typing import Any

import click

from ..errors import ArgumentError
from . import options, selection, sources
from .console import publish, say
from .paths import InputFile, claim

EXIT_STATUS = {"proved": 0, "failed": 1, "undecided": 3}


@click.command(short_help="Prove a certificate or a threshold, as a release gate.")
@options.model
@click.option("--certificate", metavar="FILE", type=InputFile(), help="Prove this certificate again.")
@click.option(
    "--reduced",
    metavar="FILE",
    type=InputFile(model=True),
    help="Its reduced model.  [default: small.onnx for small.certificate.json]",
)
@click.option("--max-error", type=options.Amount(), help="Fail if the certificate claims more than this.")
@click.option("--threshold", type=options.Amount(), help="Prove that each input's impact is at most this.")
@options.inputs
@options.output
@options.logits
@options.domain
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=options.Amount(),
    help="For the whole run.  [default: 60, or 4 times what the reduction took]",
)
@options.method
@options.device
@options.json
def command(
    model_path: str,
    domain_options: sources.DomainOptions,
    certificate: str | None,
    reduced: str | None,
    max_error: float | None,
    threshold: float | None,
    inputs: tuple[str, ...],
    output: Any,
    logits: bool,
    json_path: str | None,
    **settings: Any,
) -> None:
    """Prove a claim about MODEL. The exit status is 0 if it is proved, 1 if it fails, and 3 if undecided.

    With --certificate, the claim is that of `torchabstract reduce`. No stored bound is trusted, and a change
    to either model fails it. If you also give a domain, the certificate's must contain it. With a domain or
    --max-error, the certificate must be about the model's own outputs, or those of --output and --logits.

    With --threshold, the claim is that none of --inputs can move the output by more.
    """
    settings = {key: value for key, value in settings.items() if value is not None}
    if (certificate is None) == (threshold is None):
        raise ArgumentError("give one of --certificate FILE and --threshold T")
    settings |= {"output": output, "logits": logits}
    if certificate is not None:
        if inputs:
            raise ArgumentError("a certificate names its own inputs; leave out --inputs")
        verdict = _certificate(
            model_path, domain_options, certificate, reduced, json_path, max_error=max_error, **settings
        )
    else:
        if reduced or max_error is not None:
            raise ArgumentError("--reduced and --max-error go with --certificate, not with --threshold")
        verdict = _threshold(model_path, domain_options, inputs, json_path, threshold=threshold, **settings)
    raise SystemExit(EXIT_STATUS[verdict])


def _certificate(
    model_path: str,
    domain_options: sources.DomainOptions,
    path: str,
    reduced: str | None,
    json_path: str | None,
    **settings: Any,
) -> str:
    from .. import capture
    from ..reduction import Certificate, check
    from ..reduction.certificate import SUFFIX

    certificate = Certificate.load(path)
    if reduced is None:
        stem = path.removesuffix(SUFFIX)
        reduced = stem if stem.endswith(".onnx.gz") else f"{stem}.onnx"
        if not Path(reduced).exists():
            raise ArgumentError(f"there is no {reduced}; name the reduced model with --reduced FILE")
        claim(reduced, "the reduced model", written=False)
    model, domain = (
        sources.load(model_path, domain_options) if domain_options.given else (capture.load(model_path), None)
    )
    outcome = check(model, capture.load(reduced), certificate, domain=domain, **settings)
    publish(str(outcome), outcome.to_dict, json_path)
    return outcome.verdict


def _threshold(
    model_path: str,
    domain_options: sources.DomainOptions,
    inputs: tuple[str, ...],
    json_path: str | None,
    **settings: Any,
) -> str:
    from ..analysis.significance import insignificant

    model, domain = sources.load(model_path, domain_options)
    found = insignificant(model, domain, inputs=selection.chosen_inputs(inputs, domain), **settings)
    publish(str(found), found.to_dict, json_path)
    if found.refuted:
        say(f"Failed: above the threshold: {', '.join(found.refuted)}.")
    elif found.unknown:
        say(f"Undecided: {', '.join(found.unknown)}.")
    return "failed" if found.refuted else "undecided" if found.unknown else "proved"
