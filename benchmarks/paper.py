"""The experiments of Backeman et al., with every method beside the enumerated truth.

python benchmarks/paper.py [--csv inputs_13_1_output.csv] [--tables example,1,2] [--methods search,marabou]

It prints Markdown, and exits with 1 if an interval misses the truth or the paper's finding does not show.
"""

import itertools
import statistics
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec

import click
import pandas
import torch
from torch import Tensor, nn

import torchabstract as ta
from torchabstract.text import up

METHODS = ["search", "abstraction", *(["marabou"] if find_spec("maraboupy") else []), "milp"]


@dataclass(frozen=True)
class Result:
    truth: list[float]
    reports: dict[str, ta.Report]
    seconds: dict[str, float]

    def uppers(self, method: str) -> list[float]:
        return [entry.upper for entry in self.reports[method].entries]

    def failures(self, title: str) -> list[str]:
        return [
            f"{title}: {method} gives [{entry.lower}, {entry.upper}] for {entry.name}, not {truth}"
            for method, report in self.reports.items()
            for entry, truth in zip(report.entries, self.truth, strict=True)
            # The enumeration itself is rounded, in float64.
            if not entry.lower - 1e-12 <= truth <= entry.upper + 1e-12
        ]


def fit(x: Tensor, y: Tensor, hidden: list[int], seed: int, decay: float) -> nn.Module:
    """A ReLU network from full-batch Adam on the standardised target, with the scale put back afterwards."""
    torch.manual_seed(seed)
    linears = [nn.Linear(a, b) for a, b in itertools.pairwise([x.shape[1], *hidden, 1])]
    model = nn.Sequential(*[part for linear in linears for part in (linear, nn.ReLU())][:-1])
    target, steps = ((y - y.mean()) / y.std())[:, None], 2000
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        linears[-1].weight.mul_(y.std())
        linears[-1].bias.mul_(y.std()).add_(y.mean())
    return model.eval()


def corners(count: int) -> Tensor:
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=count)))


def enumerate_impacts(model: nn.Module, count: int) -> list[float]:
    weights = {name: value.double() for name, value in model.state_dict().items()}
    values = torch.func.functional_call(model, weights, corners(count).double()).reshape([2] * count)
    return [float(values.diff(dim=axis).abs().max()) for axis in range(count)]


def analyse(model: nn.Module, domain: ta.Domain, methods: list[str]) -> Result:
    reports, seconds = {}, {}
    for method in methods:
        times: list[float] = []
        while len(times) < 5 and sum(times) < 0.5:  # a short run is timed by the median of several
            start = time.perf_counter()
            reports[method] = ta.impact(model, domain, method=method)
            times.append(time.perf_counter() - start)
        seconds[method] = statistics.median(times)
    return Result(enumerate_impacts(model, len(domain)), reports, seconds)


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def show_inputs(title: str, domain: ta.Domain, result: Result) -> None:
    columns = [result.truth, *map(result.uppers, result.reports)]
    rows = [[name, *map(up, values)] for name, *values in zip(domain.names, *columns, strict=True)]
    rows.append(["seconds", "", *(f"{seconds:.3g}" for seconds in result.seconds.values())])
    show(title, ["input", "truth", *result.reports], rows)


def example(methods: list[str], decay: float) -> list[str]:
    domain = ta.Domain.binary(2, ["x1", "x2"])
    x = torch.rand(256, 2, generator=torch.Generator().manual_seed(0))
    x = torch.cat([x, corners(2)])
    model = fit(x, 100 * x[:, 0] + x[:, 1], [8], 0, decay)
    result = analyse(model, domain, methods)
    show_inputs("The example 100·x1 + x2", domain, result)
    failures = result.failures("example")
    for method in methods:
        found = ta.insignificant(model, domain, 10.0, method=method)
        print(f"- {method}, at threshold 10: significant {found.refuted}, insignificant {found.proved}")
        if found.refuted != ["x1"]:
            failures.append(f"example: {method} does not single out x1")
    print()
    return failures


def table_1(methods: list[str], decay: float) -> list[str]:
    domain, x = ta.Domain.binary(10), corners(10)
    coefficients = torch.randint(1, 11, (10, 10), generator=torch.Generator().manual_seed(0))
    results = [
        analyse(fit(x, x @ c.float(), [10, 9], seed, decay), domain, methods)
        for seed, c in enumerate(coefficients)
    ]
    estimates = [torch.tensor([result.truth for result in results])]
    estimates += [torch.tensor([result.uppers(method) for result in results]) for method in methods]
    rows = []
    for c in coefficients.unique().tolist():
        chosen = [values[coefficients == c] for values in estimates]
        rows.append([str(c), str(len(chosen[0])), *(f"{v.median():.2f} ({v.max():.2f})" for v in chosen)])
    times = (statistics.mean(result.seconds[method] for result in results) for method in methods)
    rows.append(["seconds a network", "", "", *(f"{seconds:.3g}" for seconds in times)])
    show("Table 1: median (largest) bound by coefficient", ["c", "inputs", "truth", *methods], rows)
    return [
        failure for seed, result in enumerate(results) for failure in result.failures(f"Table 1, net {seed}")
    ]


def table_2(methods: list[str], decay: float, path: str) -> list[str]:
    data = pandas.read_csv(path)
    y = torch.tensor(data.pop("y").to_numpy(), dtype=torch.float32)
    domain = ta.Domain.binary(data.shape[1], data.columns)
    model = fit(torch.tensor(data.to_numpy(), dtype=torch.float32), y, [10, 9], 0, decay)
    result = analyse(model, domain, methods)
    show_inputs("Table 2: CPU load", domain, result)
    if {"search", "marabou"} <= set(methods):
        ratio = result.seconds["marabou"] / result.seconds["search"]
        print(f"search is {ratio:.0f} times as fast as marabou.\n")
    firsts = {method: max(result.reports[method].entries, key=lambda e: e.upper).name for method in methods}
    wrong = [f"Table 2: {method} ranks {name} first" for method, name in firsts.items() if name != "x_12"]
    return result.failures("Table 2") + wrong


@click.command(help=__doc__)
@click.option("--csv", type=click.Path(exists=True, dir_okay=False), help="The measurements for Table 2.")
@click.option("--tables", default="example,1,2", show_default=True)
@click.option("--methods", default=",".join(METHODS), show_default=True)
@click.option("--decay", default=2e-3, show_default=True, help="Weight decay in training.")
def main(csv: str | None, tables: str, methods: str, decay: float) -> None:
    torch.set_num_threads(1)
    names = methods.split(",")
    experiments = {
        "example": lambda: example(names, decay),
        "1": lambda: table_1(names, decay),
        "2": lambda: table_2(names, decay, csv),
    }
    chosen = tables.split(",")
    if unknown := set(chosen) - set(experiments):
        raise click.BadParameter(f"there is no table {unknown.pop()}", param_hint="--tables")
    if "2" in chosen and csv is None:
        click.echo("Table 2 is left out: it needs --csv.", err=True)
        chosen.remove("2")
    failures = [failure for name in chosen for failure in experiments[name]()]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
