"""The search beside its peers on one thread, on a FOLDER of NAME.onnx and NAME.domain.json.

The question is the impact of one input on the first logit. An optional reference.json gives, for each name,
that "input", the best known impacts in "lower", and recorded runs in "peers". Without it the input of median
impact is timed, and the best known value is the search's. Exits with 1 if a bound is below a known value.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
import torch
from comparison import cases, contenders, crown, runs, summary

from torchabstract.files import write_atomically
from torchabstract.solvers.child import Child

Runner = Callable[[str, cases.Case, float], runs.Run]


def chosen(text: str | None, available: list[str], option: str) -> list[str]:
    names = available if text is None else [name for name in text.split(",") if name not in ("", "none")]
    if unknown := set(names) - set(available):
        raise click.BadParameter(f"{unknown.pop()} is not among {', '.join(available)}", param_hint=option)
    return names


def measure(case: cases.Case, runners: dict[str, Runner], limit: float, curves: bool) -> dict:
    runners["search"]("search", case, limit / 100)  # a process's first call pays for imports
    live = {}
    for name, run in runners.items():
        divisors = [100, 30, 10, 3, 1] if curves else [10, 1] if name == "search" else [1]
        live[name] = runs.curve(partial(run, name, case), [limit / divisor for divisor in divisors])
    found = {"live": live, "recorded": case.recorded}
    plain = {kind: {name: list(map(asdict, c)) for name, c in part.items()} for kind, part in found.items()}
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
@click.option(
    "--crown", "crown_python", type=click.Path(exists=True), help="A Python that has α,β-CROWN 0.7."
)
def main(
    folder: Path,
    networks: str | None,
    peers: str | None,
    limit: float,
    json_path: Path | None,
    resume: bool,
    plot: str | None,
    crown_python: str | None,
) -> None:
    torch.set_num_threads(1)
    names = chosen(networks, cases.names_in(folder), "--networks")
    live = chosen(peers, contenders.installed_peers() + (crown.PEERS if crown_python else []), "--peers")
    if not names:
        raise click.UsageError(f"{folder} holds no NAME.onnx with a NAME.domain.json")
    results = json.loads(json_path.read_text()) if resume and json_path and json_path.exists() else {}
    if any(result["limit"] != limit for result in results.values()):
        raise click.UsageError(f"{json_path} was measured with another --limit")
    with Child() as child:
        here, there = partial(contenders.run, child), partial(crown.run, crown_python)
        runners = {name: there if name in crown.PEERS else here for name in ["search", *live]}
        for name in (name for name in names if name not in results):
            click.echo(name, err=True)
            results[name] = measure(cases.load_case(folder, name, limit), runners, limit, bool(plot))
            if json_path:
                write_atomically(json_path, json.dumps(results, indent=1) + "\n")
    print(summary.table(results), summary.measures(results, limit), sep="\n\n")
    if plot:
        summary.plot(results, plot)
    sys.exit(1 if summary.unsound(results) else 0)


if __name__ == "__main__":
    main()
