"""torchabstract direction"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ..text import down, finite_or_none, table, up
from . import options, selection, sources
from .console import progress_bar, publish

if TYPE_CHECKING:
    from ..analysis.direction import Direction


@click.command(short_help="Prove whether each input only raises or only lowers the output.")
@options.model
@options.domain
@options.inputs
@options.output
@options.logits
@click.option("--tolerance", type=options.Amount(), help="A change this small counts as none.")
@options.timeout
@options.device
@options.jobs
@options.json
def command(
    model_path: str,
    domain_options: sources.DomainOptions,
    inputs: tuple[str, ...],
    json_path: str | None,
    **settings: Any,
) -> None:
    """Prove for each input of MODEL that raising it never lowers, or never raises, the output.

    Otherwise show witnesses for both. The exit status is 1 if a direction stays unknown.
    """
    model, domain = sources.load(model_path, domain_options)
    from ..analysis.direction import direction
    from ..analysis.results import region_notes

    chosen = selection.chosen_inputs(inputs, domain)
    with progress_bar("Proving") as draw:
        found = direction(model, domain, chosen, progress=draw, **settings)
    publish(
        "\n".join([_text(found), *(f"Note: {note}" for note in region_notes(domain))]),
        lambda: _data(found),
        json_path,
    )
    if any(result.verdict == "unknown" for result in found.values()):
        raise SystemExit(1)


def _text(found: Mapping[str, "Direction"]) -> str:
    rows = [
        [
            f"{name} ({' to '.join(result.labels)})" if result.labels else name,
            result.verdict,
            *(f"{down(side.lower)} to {up(side.upper)}" for side in (result.rise, result.fall)),
            up(result.tolerance, 2),
        ]
        for name, result in found.items()
    ]
    return (
        f"{table(['input', 'direction', 'largest rise', 'largest fall', 'tolerance'], rows)}\n\n"
        "How far the output can rise and fall when the input goes up: from a witness to a proved bound.\n"
        "A change within the tolerance counts as none."
    )


def _data(found: Mapping[str, "Direction"]) -> dict[str, Any]:
    from ..report.json_format import encode_entry

    inputs = [
        {
            "name": name,
            "verdict": result.verdict,
            "tolerance": finite_or_none(result.tolerance),
            "labels": list(result.labels),
            "rise": encode_entry(result.rise),
            "fall": encode_entry(result.fall),
        }
        for name, result in found.items()
    ]
    return {"format": "torchabstract.direction", "version": 1, "inputs": inputs}
