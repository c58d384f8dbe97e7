"""How many inputs `reduce` removes, and how the training penalty changes that.

python benchmarks/reduction.py ceiling CORPUS    binary networks against the best possible, by enumeration
python benchmarks/reduction.py sparse CORPUS     the 45 noise inputs of friedman50_sparse
python benchmarks/reduction.py corpus CORPUS     every network at a share of its output range
python benchmarks/reduction.py penalty           the penalty, group lasso and neither, on Friedman data
"""

import json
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
