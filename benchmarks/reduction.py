"""How many inputs `reduce` removes, and how the training penalty changes that.

python benchmarks/reduction.py ceiling CORPUS    binary networks against the best possible, by enumeration
python benchmarks/reduction.py sparse CORPUS     the 45 noise inputs of friedman50_sparse
python benchmarks/reduction.py corpus CORPUS     every network at a share of its output range
python benchmarks/reduction.py everyday EVERYDAY correlated domains at a tenth of the output's range
python benchmarks/reduction.py fills EVERYDAY    keep= against mean fills, on the test rows
python benchmarks/reduction.py penalty           the penalty, group lasso and neither, on Friedman data
"""

import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch
from torch import Tensor, nn

import torchabstract as ta

corpus_argument = click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))


@click.group(help=__doc__)
def main() -> None:
    torch.set_num_threads(1)


def load(corpus: Path, name: str) -> tuple[nn.Module, ta.Domain]:
    return ta.load(corpus / f"{name}.onnx"), ta.Domain.load(corpus / f"{name}.domain.json")


def most_removable(outputs: Tensor, budget: float) -> int:
    """The largest set of axes along which half the spread of the outputs stays within budget."""
    level, size = {()}, -1
    while level:
        grown = {(*old, new) for old in level for new in range(max(old, default=-1) + 1, outputs.ndim)}
        grown = {axes for axes in grown if all(axes[:i] + axes[i + 1 :] in level for i in range(len(axes)))}
        level = {axes for axes in grown if (outputs.amax(axes) - outputs.amin(axes)).max() <= 2 * budget}
        size += 1
    return size


@main.command()
@corpus_argument
@torch.no_grad()
def ceiling(corpus: Path) -> None:
    print("network  budget  dropped  ceiling  true error  certified  seconds")
    for name in ("cpu13", "cpu17"):
        model, domain = load(corpus, name)
        x = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * len(domain))
        y = model(x)
        for budget in (0.3, 0.6, 1.5):
            small = ta.reduce(model, domain, budget)
            true = (small.model(x[:, small.kept]) - y).abs().max()
            best = most_removable(y.view([2] * len(domain)), budget)
            seconds = small.certificate.seconds
            counts = f"{name:7} {budget:7} {len(small.fill):8} {best:8}"
            print(f"{counts} {true:11.5f} {small.error:10.5f} {seconds:8.2f}")


@main.command()
@corpus_argument
@click.option("--timeout", default=30.0)
def sparse(corpus: Path, timeout: float) -> None:
    budget = json.loads((corpus / "reference.json").read_text())["friedman50_sparse"]["budget"]
    model, domain = load(corpus, "friedman50_sparse")
    small = ta.reduce(model, domain, budget, timeout=timeout)
    print(f"budget {budget}: kept {small.kept} in {small.certificate.seconds:.1f} s")
    print(f"certified {small.error:.4f}, witness {small.lower:.4f}, ratio {small.error / small.lower:.3f}")
    started = time.monotonic()
    print(ta.check(model, small.model, small.certificate), f"({time.monotonic() - started:.1f} s)")


@main.command("corpus")
@corpus_argument
@click.argument("names", nargs=-1)
@click.option("--timeout", default=10.0)
@click.option("--share", default=0.1, help="The budget, as a share of output 0's range over a sample.")
@torch.no_grad()
def whole_corpus(corpus: Path, names: tuple[str, ...], timeout: float, share: float) -> None:
    print("network            dropped     budget  certified    witness  seconds  status")
    for name in names or sorted(path.stem for path in corpus.glob("*.onnx")):
        model, domain = load(corpus, name)
        y = model(domain.sample(4000, torch.Generator().manual_seed(0)).float())[:, 0]
        budget, started = share * float(y.max() - y.min()), time.monotonic()
        small = ta.reduce(model, domain, budget, output=0, timeout=timeout)
        figures = " ".join(f"{value:10.4g}" for value in (budget, small.error, small.lower))
        count = f"{len(small.fill)}/{len(domain)}"
        print(f"{name:18} {count:>7} {figures} {time.monotonic() - started:8.2f}  {small.status}")


def table_domain(folder: Path, name: str, shape: str) -> tuple[ta.Domain, Tensor]:
    """The domain of a network's training rows, and its test rows."""
    domain = ta.Domain.from_data(folder / f"{name}.train.csv", target="target", shape=shape)
    return domain, domain.encode(folder / f"{name}.test.csv").float()


def onnxruntime_error(original: Path, reduced: Path, kept: list[int], x: Tensor) -> float:
    import onnxruntime

    def run(path: Path, rows: Tensor) -> Tensor:
        session = onnxruntime.InferenceSession(path)
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: rows.numpy()})[0])

    return float((run(original, x) - run(reduced, x[:, kept])).abs().max())


def bad_points(model: nn.Module, small: ta.Reduction, domain: ta.Domain, starts: Tensor) -> Tensor:
    """Where gradient ascent on the two real modules' difference ends, in the ellipsoid's own coordinates."""
    assert domain.ellipsoid is not None
    columns, axes = list(domain.ellipsoid.columns), domain.ellipsoid.axes * domain.ellipsoid.radius
    x, steps = starts.double(), 200
    for step in range(steps):
        rows = x.float().requires_grad_()
        (slope,) = torch.autograd.grad((model(rows) - small.model(rows[:, small.kept])).abs().sum(), rows)
        moved = x.clone()
        direction = nn.functional.normalize(slope[:, columns].double() @ axes, dim=1)
        moved[:, columns] += 0.2 * (1 - step / steps) * direction @ axes.T
        # Back into the ellipsoid first: cutting at the box alone would leave a thin one far behind.
        excess = (1.0001 * domain.ellipsoid.distance(moved)).clamp(min=1)[:, None]
        moved[:, columns] = domain.ellipsoid.centre + (moved[:, columns] - domain.ellipsoid.centre) / excess
        x = moved.where(domain.contains(moved.float())[:, None], x)
    return x.float()


@main.command()
@corpus_argument
@click.argument("names", nargs=-1)
@click.option("--timeout", default=30.0)
@click.option("--share", default=0.1, help="The budget, as a share of the output's range over the table.")
def everyday(corpus: Path, names: tuple[str, ...], timeout: float, share: float) -> None:
    """The last two errors are onnxruntime's: on the test rows inside, and after a gradient search."""
    reference = json.loads((corpus / "reference.json").read_text())
    print(
        "network             dropped     budget  certified   rounding    witness  test rows   gradient  check"
    )
    for name in names or reference:
        original, budget = corpus / f"{name}.onnx", share * reference[name]["output_range"]
        model, (domain, test) = ta.load(original), table_domain(corpus, name, "correlated")
        small, inside = ta.reduce(model, domain, budget, timeout=timeout), test[domain.contains(test)]
        count = f"{len(small.fill)}/{len(domain)}"
        if not small.within_budget:
            print(f"{name:19} {count:>7} {budget:10.4g} {'':10} {small.certificate.rounding:10.4g}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            small.save(path := Path(folder, "small.onnx"))
            outcome = ta.check(model, ta.load(path), small.certificate, domain=domain, max_error=budget)
            found = bad_points(model, small, domain, torch.cat([inside[:128], small.witness[None]]))
            seen = [onnxruntime_error(original, path, small.kept, x) for x in (inside, found)]
        if max(seen) > small.error:
            raise SystemExit(f"{name}: an error of {max(seen)} is above the certified {small.error}")
        figures = (budget, small.error, small.certificate.rounding, small.lower, *seen)
        print(f"{name:19} {count:>7}", *(f"{value:10.4g}" for value in figures), "", outcome.verdict)


@main.command()
@corpus_argument
@click.argument("names", nargs=-1)
@torch.no_grad()
def fills(corpus: Path, names: tuple[str, ...]) -> None:
    """The test RMSE over that of mean fills, for random kept sets and each one-hot group dropped alone."""
    print("network             shape       sets  median   worst")
    for name in names or sorted(path.stem for path in corpus.glob("*.onnx")):
        model = ta.load(corpus / f"{name}.onnx")
        for shape in ("box", "correlated"):
            (domain, x), draw, ratios = table_domain(corpus, name, shape), random.Random(0), []
            inputs, means = (
                [label for label, _ in domain.select()],
                domain.encode(corpus / f"{name}.train.csv").mean(0),
            )
            sets = [draw.sample(inputs, count) for count in (1, 3, 5, len(inputs) // 2, len(inputs) - 2)]
            for keep in sets + [[label for label in inputs if label != group] for group in domain.one_hot]:
                small = ta.reduce(model, domain, keep=keep, timeout=0)  # the fills do not wait for the proof
                filled = means.float().repeat(len(x), 1)
                filled[:, small.kept] = x[:, small.kept]
                errors = small.model(x[:, small.kept]) - model(x), model(filled) - model(x)
                ratios.append(float(errors[0].norm() / errors[1].norm()))
            print(f"{name:19} {shape:11} {len(ratios):4} {statistics.median(ratios):7.2f} {max(ratios):7.2f}")


def friedman(count: int) -> tuple[Tensor, Tensor]:
    """Friedman's first regression problem, with unit noise. Only 5 of the 50 inputs matter."""
    x = torch.rand(count, 50)
    a, b, c, d, e = x[:, :5].T
    return x, (10 * torch.sin(torch.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + torch.randn(count))[
        :, None
    ]


def train(
    x: Tensor, y: Tensor, term: Callable[[nn.Sequential], Tensor | float], steps: int = 4000
) -> nn.Module:
    """A 50-64-32-1 network, fitted to the standardised target and then scaled back."""
    model = nn.Sequential(nn.Linear(50, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    target = (y - y.mean()) / y.std()
    for rows in torch.randint(len(x), (steps, 128)):
        optimizer.zero_grad()
        (nn.functional.mse_loss(model(x[rows]), target[rows]) + term(model)).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        model[-1].weight.mul_(y.std())
        model[-1].bias.mul_(y.std()).add_(y.mean())
    return model


@main.command()
@click.option("--seed", default=0)
@click.option("--timeout", default=5.0)
def penalty(seed: int, timeout: float) -> None:
    domain = ta.Domain([0] * 50, [1] * 50)
    terms: dict[str, Callable[[nn.Sequential], Tensor | float]] = {"none": lambda model: 0.0}
    for weight in (0.003, 0.01, 0.03):
        terms[f"group lasso {weight}"] = lambda model, w=weight: w * model[0].weight.norm(dim=0).sum()
    for weight in (0.03, 0.1, 0.3):
        terms[f"impact_penalty {weight}"] = lambda model, w=weight: (
            w * ta.training.impact_penalty(model, domain)
        )
    print("loss term            test MSE  dropped  certified  of range  training s")
    for name, term in terms.items():
        torch.manual_seed(seed)
        (x, y), (x_test, y_test), started = friedman(4000), friedman(4000), time.monotonic()
        model = train(x, y, term)
        seconds, outputs = time.monotonic() - started, model(x_test).detach()
        spread = float(outputs.max() - outputs.min())
        small = ta.reduce(model, domain, 0.02 * spread, timeout=timeout)
        error = nn.functional.mse_loss(outputs, y_test)
        certified = f"{small.error:10.4f} {small.error / spread:9.3%}"
        print(f"{name:20} {error:8.3f} {len(small.fill):8} {certified} {seconds:11.1f}")


if __name__ == "__main__":
    main()
