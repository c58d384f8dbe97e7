"""The search beside its peers on one thread, on a FOLDER of NAME.onnx and NAME.domain.json.

The question is the impact of one input on the first logit. An optional reference.json names that input, and
gives its best known impact and recorded runs of peers. Without it the input of median impact is timed, and
the best known value is the search's. Exits with 1 if a bound is below a known value.
"""

import json
import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
import torch
from comparison import cases, contenders, crown, measures, references, release, runs, summary

from torchabstract.files import write_atomically
from torchabstract.solvers.child import Child

Runner = Callable[[str, cases.Case, float], runs.Run]


def chosen(text: str | None, available: list[str], option: str) -> list[str]:
    names = available if text is None else [name for name in text.split(",") if name not in ("", "none")]
    if unknown := set(names) - set(available):
        raise click.BadParameter(f"{unknown.pop()} is not among {', '.join(available)}", param_hint=option)
    return names


def measure(
    case: cases.Case, runners: dict[str, Runner], limit: float, curves: bool, hopeless: float
) -> dict:
    runners["search"]("search", case, limit / 100)  # a process's first call pays for imports
    live = {}
    for name, run in runners.items():
        before = case.recorded.get(name)
        if name in measures.PLAIN and before and (before.upper or math.inf) > hopeless * case.known:
            continue
        shares = [0.01, 0.03, 0.1, runs.EARLY, 1] if curves else [runs.EARLY, 1] if name == "search" else [1]
        curve = runs.curve(partial(run, name, case), [limit * share for share in shares])
        live[name] = list(map(asdict, curve))
    return {
        "input": case.domain.names[case.question.columns[0]],
        "known": case.known,
        "slack": case.slack,
        "limit": limit,
        "live": live,
        "recorded": {name: [asdict(run)] for name, run in case.recorded.items()},
    }


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--networks", metavar="LIST", help="Names, separated by commas.  [default: all]")
@click.option(
    "--peers", metavar="LIST", help="The solvers to run live, or none.  [default: all that are installed]"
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
    "--crown",
    "crown_python",
    type=click.Path(exists=True),
    help="A Python that has α,β-CROWN 0.7, to run it live.",
)
@click.option(
    "--release",
    "checkout",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A checkout of an earlier release, to run as a peer.",
)
@click.option(
    "--hopeless",
    metavar="RATIO",
    default=math.inf,
    help="Keep a plain peer's recorded run, not a live one, if its bound was this many times too high.",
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
    checkout: Path | None,
    hopeless: float,
) -> None:
    torch.set_num_threads(1)
    names = chosen(networks, references.names_in(folder), "--networks")
    live = chosen(peers, contenders.installed_peers(), "--peers") + (crown.PEERS if crown_python else [])
    if not names:
        raise click.UsageError(f"{folder} holds no NAME.onnx with a NAME.domain.json")
    results = json.loads(json_path.read_text()) if resume and json_path and json_path.exists() else {}
    if any(result["limit"] != limit for result in results.values()):
        raise click.UsageError(f"{json_path} was measured with another --limit")
    with ExitStack() as stack:
        here, there = partial(contenders.run, stack.enter_context(Child())), partial(crown.run, crown_python)
        runners = {"search": here}
        if checkout:
            runners["release"] = stack.enter_context(release.runner(checkout))
        runners |= {name: there if name in crown.PEERS else here for name in live}
        for name in (name for name in names if name not in results):
            click.echo(name, err=True)
            case = cases.load_case(folder, name, limit / 5)
            results[name] = measure(case, runners, limit, bool(plot), hopeless)
            if json_path:
                write_atomically(json_path, json.dumps(results, indent=1) + "\n")
    print(summary.table(results), measures.lines(results, limit), sep="\n\n")
    if plot:
        summary.plot(results, plot)
    sys.exit(1 if measures.unsound(results) else 0)


if __name__ == "__main__":
    main()
