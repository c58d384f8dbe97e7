"""torchabstract test: property testing from the command line."""

from typing import Any

import click

from . import console, options, paths

METHODS = ["probe", "dense", "two_sided", "one_sided", "vanilla", "exact"]


def _parse_property(ctx: click.Context, param: click.Parameter, text: str) -> str | list[int]:
    if text in ("zero", "or"):
        return text
    if not text or text.strip("01"):
        raise click.BadParameter(f"{text!r} is not zero, or, or a bit for each output, such as 010.")
    return [int(bit) for bit in text]


@click.command("test")
@click.argument("files", metavar="MODEL...", nargs=-1, required=True, type=paths.InputFile(model=True))
@click.option(
    "--property",
    "wanted",
    metavar="zero|or|BITS",
    required=True,
    callback=_parse_property,
    help="What the model should compute; BITS is a class for each output, such as 010.",
)
@click.option(
    "--method", type=click.Choice(METHODS), help="[default: exact if tiny, probe if huge, else dense]"
)
@click.option("--eps", default=0.1, show_default=True, help="Share of each layer that may be rewritten.")
@click.option("--delta", default=0.1, show_default=True, help="Share of inputs that may stay wrong.")
@click.option("--risk", default=0.05, show_default=True, help="Chance of error that a guarantee allows.")
@click.option("--seed", default=0, show_default=True, help="Of the random choices.")
@click.option("--budget", type=int, help="Read at most this many weights.")
@click.option("--bound", type=float, help="No weight is larger; spares reading all to find the scale.")
@click.option("--sample-inputs", "inputs", type=int, help="Inputs in a sub-network.  [probe: 64]")
@click.option("--sample-units", "units", type=int, help="Hidden units in a sub-network.  [probe: 128]")
@click.option("--repeats", type=int, help="Sub-networks that probe searches.  [default: 1]")
@click.option("--samples", type=int, help="Inputs that vanilla runs.  [default: enough for delta]")
@options.logits
@options.timeout
@options.device
@options.json
def command(
    files: tuple[str, ...],
    wanted: str | list[int],
    bound: float | None,
    logits: bool,
    json_path: str | None,
    **settings: Any,
) -> None:
    """Test whether a network computes 0 or OR, reading few of its weights.

    MODEL is an ONNX or safetensors file, or one .npy file for each layer. Its inputs are zeros and ones, and
    its class is 1 where its output is above 0. Exit status 0 is an ACCEPT, which proves no more than the text
    beside it says; 1 is any other verdict.
    """
    from .. import testers

    weights = testers.open_weights(*files, bound=bound, logits=logits)
    if isinstance(wanted, list):
        result = testers.check_near_constant(weights, wanted, **settings)
    else:
        result = (testers.check_zero if wanted == "zero" else testers.check_or)(weights, **settings)
    console.publish(str(result), result.to_dict, json_path)
    click.get_current_context().exit(int(result.verdict != testers.Verdict.ACCEPT))
