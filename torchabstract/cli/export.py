"""torchabstract export: networks and queries for other verifiers."""

import zlib
from pathlib import Path

import click

from ..errors import FileError
from ..files import write_atomically
from . import console, options, paths, selection, sources


@click.command()
@options.model
@options.domain
@options.inputs
@options.output
@options.logits
@click.option(
    "--threshold", metavar="T", type=options.Amount(), required=True, help="The impact to ask about."
)
@click.option(
    "-o", "--out", metavar="FOLDER", required=True, help="Where to write; it is created if need be."
)
@options.json
def command(
    model_path: str,
    domain_options: sources.DomainOptions,
    inputs: tuple[str, ...],
    output: int | list[float] | None,
    logits: bool,
    threshold: float,
    out: str,
    json_path: str | None,
) -> None:
    """Write ONNX networks and VNN-LIB queries for other verifiers.

    For each input there is a difference network and a twin network. If all the queries on either are
    unsat, the input's impact is below the threshold. A final sigmoid, tanh or softmax needs --logits.
    """
    from .. import capture
    from ..export.queries import network_queries, require_exportable
    from ..question import output_rows
    from ..text import table

    model, domain = sources.load(model_path, domain_options)
    chosen = domain.select(selection.chosen_inputs(inputs, domain))
    lowered = capture.lower(capture.as_module(model, domain), domain, logits=logits)
    require_exportable(lowered.network, domain)
    rows = output_rows(output, lowered.network.n_outputs)
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot create the folder {out}: {error.strerror}") from error

    written = []
    for label, columns in chosen:
        files = network_queries(lowered.network, domain, columns, threshold, rows)
        targets = [str(Path(out, f"{_stem(columns)}.{name}")) for name in files]
        for target in targets:
            paths.claim(target, "a file in --out", written=True)
        for target, content in zip(targets, files.values(), strict=True):
            write_atomically(target, content)
        written.append({"name": label, "columns": list(columns), "files": targets})

    notes = ["The queries are about the logits: a final sigmoid, tanh or softmax is left off."] * logits
    if domain.integer.any():
        notes.append("Integer inputs are taken as real: unsat still proves the bound, but check a sat point.")
    listing = table(["input", "files"], [[label, f"{_stem(columns)}.*"] for label, columns in chosen])
    data = {"threshold": threshold, "notes": notes, "inputs": written}
    console.publish("\n".join([f"Written to {out}:", listing, *notes]), lambda: data, json_path)


def _stem(columns: tuple[int, ...]) -> str:
    """File names come from positions, since an input's name can hold anything."""
    if len(columns) <= 4:
        return "input" + "+".join(map(str, columns))
    return f"input{columns[0]}+{len(columns) - 1}more-{zlib.crc32(repr(columns).encode()):08x}"
