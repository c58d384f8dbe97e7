"""Tables, verdicts and the plot, all from the JSON that compare.py writes."""

import math
import statistics
from typing import Any

from .runs import Run

GENERAL = ["crown_input", "crown_relu", "gurobi", "highs"]
"""The peers that the measures refer to: general tools on the twin network."""

Results = dict[str, dict[str, Any]]


def curves(result: dict[str, Any]) -> dict[str, list[Run]]:
    """The live runs, and the recorded ones of the peers that did not run."""
    recorded = {
        f"{name} (recorded)": runs for name, runs in result["recorded"].items() if name not in result["live"]
    }
    return {name: [Run(**run) for run in runs] for name, runs in (result["live"] | recorded).items()}


def best_known(result: dict[str, Any]) -> float:
    return max(result["known"], *(run.lower for runs in curves(result).values() for run in runs))


def _excess(run: Run, known: float) -> float:
    return math.inf if run.upper is None or not known else run.upper / known - 1


def _finals(result: dict[str, Any], names: list[str]) -> list[Run]:
    return [runs[-1] for name, runs in curves(result).items() if name.split()[0] in names]


def table(results: Results) -> str:
    names = list(dict.fromkeys(name for result in results.values() for name in curves(result)))
    lines = [["network", "input", *names], ["---"] * (len(names) + 2)]
    for network, result in results.items():
        runs, known = curves(result), best_known(result)
        cells = [_cell(runs[name][-1], known) if name in runs else "–" for name in names]
        lines.append([network, str(result["input"]), *cells])
    legend = "A time means closed to 1%, a ratio is the bound over the best known value, a dash is no bound."
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", legend])


def _cell(run: Run, known: float) -> str:
    if run.closed:
        return f"{run.seconds:.2f} s"
    return "–" if run.upper is None else f"{_excess(run, known) + 1:,.2f}×"


def unsound(results: Results) -> list[str]:
    """The live runs whose bound lies below a value that some pair reaches."""
    return [
        f"{network} ({name})"
        for network, result in results.items()
        for name, runs in result["live"].items()
        if any(run["upper"] is not None and run["upper"] < best_known(result) * (1 - 1e-7) for run in runs)
    ]


def measures(results: Results, limit: float) -> str:
    closed, speedups, early, halved, relational = {}, [], {}, {}, {}
    for network, result in results.items():
        ours, known, peers = curves(result)["search"], best_known(result), _finals(result, GENERAL)
        final = ours[-1]
        if times := [run.seconds for run in peers if run.closed]:
            closed[network] = final.closed
            speedups.append(min(times) / final.seconds if final.closed else 0.0)
        elif peers:
            theirs = min(_excess(run, known) for run in peers)
            # A run that is missing was skipped because the full one had finished by then.
            first = next((run for run in ours if math.isclose(run.limit, limit / 10)), final)
            early[network] = _excess(first, known) <= theirs
            halved[network] = final.closed or _excess(final, known) <= theirs / 2
        for run in _finals(result, ["gurobi_relational"]):
            if run.closed:
                relational[network] = final.closed and final.seconds <= run.seconds
            else:
                relational[network] = _excess(final, known) <= _excess(run, known)
    both = {network: early[network] and halved[network] for network in early}
    lines = [
        _tally("Where the peers close, we close", closed),
        f"- Median speed-up there: {f'{statistics.median(speedups):.1f}×' if speedups else 'not measured'}",
        _tally(f"Elsewhere, our bound after {limit / 10:g} s is as tight as theirs after {limit:g} s", early),
        _tally(f"Elsewhere, our excess after {limit:g} s is at most half of theirs", halved),
        _tally("Both of these", both),
        _tally("At least as good as Gurobi on the relational form", relational),
        f"- Bounds below a known value: {', '.join(unsound(results)) or 'none'}",
    ]
    return "\n".join([f"The peers are the best, for each network, of {', '.join(GENERAL)}.", "", *lines])


def _tally(claim: str, holds: dict[str, bool]) -> str:
    misses = ", ".join(network for network, good in holds.items() if not good)
    return f"- {claim}: {sum(holds.values())} of {len(holds)}" + (f" (not on {misses})" if misses else "")


def plot(results: Results, path: str) -> None:
    """The excess of each contender's bound against time, a panel for each network."""
    from matplotlib.figure import Figure

    columns = min(len(results), 5)
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(max(3 * columns, 9), 2.4 * rows + 1), layout="constrained")
    names = list(dict.fromkeys(name for result in results.values() for name in curves(result)))
    handles = {}
    for index, (network, result) in enumerate(results.items(), 1):
        ax = figure.add_subplot(rows, columns, index, xscale="log", yscale="log", title=network)
        ax.axhline(0.01, color="lightgray")
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
        for name, runs in curves(result).items():
            points = sorted((run.seconds, max(_excess(run, best_known(result)), 0.01)) for run in runs)
            style = (
                "k-o"
                if name == "search"
                else f"C{names.index(name) - 1}{'x' if 'recorded' in name else '.-'}"
            )
            (handles[name],) = ax.plot(*zip(*points, strict=True), style, markersize=5)
    figure.supxlabel("seconds")
    figure.supylabel("bound / best known − 1 (0.01 is closed)")
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=4)
    figure.savefig(path)
