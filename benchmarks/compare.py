"""The search beside its peers on one thread, on a FOLDER of NAME.onnx and NAME.domain.json.

The question is the impact of one input on the first logit. An optional reference.json gives, for each name,
that "input", the best known impacts in "lower", and recorded runs in "peers". Without it the input of median
impact is timed, and the best known value is the search's. Exits with 1 if a bound is below a known value.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click
import torch
from comparison import cases, contenders, summary

from torchabstract.files import write_atomically
from torchabstract.solvers.child import Child


def chosen(text: str | None, available: list[str], option: str) -> list[str]:
    names = available if text is None else [name for name in text.split(",") if name not in ("", "none")]
    if unknown := set(names) - set(available):
        raise click.BadParameter(f"{unknown.pop()} is not among {', '.join(available)}", param_hint=option)
    return names


def measure(case: cases.Case, peers: list[str], limit: float, curves: bool, child: Child) -> dict:
    ladder = [limit / divisor for divisor in (100, 30, 10, 3, 1)]
    contenders.run("search", case, limit / 100, child)  # a process's first call pays for imports
    live = {"search": contenders.curve("search", case, ladder if curves else [limit / 10, limit], child)}
    live |= {peer: contenders.curve(peer, case, ladder if curves else [limit], child) for peer in peers}
    runs = {"live": live, "recorded": contenders.recorded_runs(case)}
    plain = {kind: {name: list(map(asdict, c)) for name, c in found.items()} for kind, found in runs.items()}
    return {"input": case.question.columns[0], "known": case.known, "limit": limit} | plain


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--networks", metavar="LIST", help="Names, separated by commas.  [default: all]")
@click.option(
    "--peers", metavar="LIST", help="Those to run live, or none.  [default: all that are installed]"
)
@click.option(
    "--limit", type=click.FloatRange(0, min_open=True), default=10.0, help="Seconds a run.  [default: 10]"
)
@click.option(
    "--json", "json_path", type=click.Path(path_type=Path), help="Write the runs here as they finish."
)
@click.option("--resume", is_flag=True, help="Keep the networks that the JSON file already has.")
@click.option(
    "--plot", metavar="FILE", help="Plot the gap against time, which takes runs at shorter limits too."
)
def main(
    folder: Path,
    networks: str | None,
    peers: str | None,
    limit: float,
    json_path: Path | None,
    resume: bool,
    plot: str | None,
) -> None:
    torch.set_num_threads(1)
    names = chosen(networks, cases.names_in(folder), "--networks")
    live = chosen(peers, contenders.installed_peers(), "--peers")
    if not names:
        raise click.UsageError(f"{folder} holds no NAME.onnx with a NAME.domain.json")
    results = json.loads(json_path.read_text()) if resume and json_path and json_path.exists() else {}
    if any(result["limit"] != limit for result in results.values()):
        raise click.UsageError(f"{json_path} was measured with another --limit")
    with Child() as child:
        for name in (name for name in names if name not in results):
            click.echo(name, err=True)
            results[name] = measure(cases.load_case(folder, name, limit), live, limit, bool(plot), child)
            if json_path:
                write_atomically(json_path, json.dumps(results, indent=1) + "\n")
    print(summary.table(results), summary.measures(results, limit), sep="\n\n")
    if plot:
        summary.plot(results, plot)
    sys.exit(1 if summary.unsound(results) else 0)


if __name__ == "__main__":
    main()
