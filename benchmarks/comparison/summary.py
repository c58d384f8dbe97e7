"""The table and the plot, from the JSON that compare.py writes."""

import math
from statistics import geometric_mean
from typing import Any

from torchabstract import Report

from .runs import Run

TITLES = {
    "search": "**torchabstract**",
    "release": "Earlier release",
    "gurobi_relational": "Gurobi, relational",
    "highs_relational": "HiGHS, relational",
    "gurobi": "Gurobi",
    "highs": "HiGHS",
    "marabou": "Marabou",
    "crown": "α,β-CROWN",
    "crown_input": "α,β-CROWN, input split",
    "crown_relu": "α,β-CROWN, neuron split",
    "slope_bound": "Slope bound",
}

Results = dict[str, dict[str, Any]]


def curves(result: dict[str, Any]) -> dict[str, list[Run]]:
    """The live runs, and the recorded ones of the peers that did not run."""
    runs = result["recorded"] | result["live"]
    return {name: [Run(**run) for run in runs[name]] for name in TITLES if name in runs}


def best_known(result: dict[str, Any]) -> float:
    return max(result["known"], *(run.lower for runs in curves(result).values() for run in runs))


def ratio(run: Run, known: float) -> float:
    return math.inf if run.upper is None or not known else run.upper / known


def gap(report: Report) -> float:
    """Bound over witness, by the geometric mean over a whole report."""
    return geometric_mean((entry.upper + report.atol) / (entry.lower + report.atol) for entry in report)


def _contenders(results: Results) -> list[str]:
    return [name for name in TITLES if any(name in curves(result) for result in results.values())]


def table(results: Results) -> str:
    names = _contenders(results)
    lines = [["Network", "Input", *map(TITLES.get, names)], ["---"] * (len(names) + 2)]
    lines += [
        [key, result["input"], *(_cell(result, name) for name in names)] for key, result in results.items()
    ]
    legend = "A time means closed to 1%, a ratio is the bound over the best known value, a dash is no bound."
    if any(set(result["recorded"]) - set(result["live"]) for result in results.values()):
        legend += "\n† Recorded earlier."
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", legend])


def _cell(result: dict[str, Any], name: str) -> str:
    runs = curves(result).get(name)
    if not runs or runs[-1].upper is None:
        return "–"
    run, mark = runs[-1], "" if name in result["live"] else " †"
    if run.closed:
        return f"{run.seconds:.{2 if run.seconds >= 0.1 else 3}f} s{mark}"
    return f"{ratio(run, best_known(result)):,.2f}×{mark}"


def plot(results: Results, path: str) -> None:
    """The excess of each contender's bound against time, a panel for each network."""
    from matplotlib.figure import Figure

    columns = min(len(results), 5)
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(max(3 * columns, 9), 2.4 * rows + 1), layout="constrained")
    names = _contenders(results)
    handles = {}
    for index, (network, result) in enumerate(results.items(), 1):
        ax = figure.add_subplot(rows, columns, index, xscale="log", yscale="log", title=network)
        ax.axhline(0.01, color="lightgray")
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
        for name, runs in curves(result).items():
            points = sorted((run.seconds, max(ratio(run, best_known(result)) - 1, 0.01)) for run in runs)
            style = (
                "k-o"
                if name == "search"
                else f"C{names.index(name) - 1}{'.-' if name in result['live'] else 'x'}"
            )
            (handles[name],) = ax.plot(*zip(*points, strict=True), style, markersize=5)
    figure.supxlabel("seconds")
    figure.supylabel("bound / best known − 1 (0.01 is closed)")
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=4)
    figure.savefig(path)
