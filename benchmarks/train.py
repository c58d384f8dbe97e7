"""Train a folder of networks to benchmark on: NAME.onnx and NAME.domain.json for each task.

    python benchmarks/train.py FOLDER --seed 0

The seed decides the data, the number of inputs, the widths, the depths and the training.
"""

import argparse
import math
import random
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import torchabstract as ta

Task = tuple[ta.Domain, Callable[[Tensor], Tensor]]
"""A domain, and the target as a function of inputs scaled to [0, 1]."""


def _ridges(n: int, outputs: int) -> Callable[[Tensor], Tensor]:
    """A smooth random function in which some inputs matter far more than others."""
    inner = torch.randn(n, 6) * torch.rand(n, 1) ** 2 * (8 / math.sqrt(n))
    shift, outer = torch.randn(6), torch.randn(6, outputs)
    return lambda x: torch.tanh((x - 0.5) @ inner + shift) @ outer


def controller(choose: random.Random) -> Task:
    n = choose.randint(3, 7)
    return ta.Domain([-1.0] * n, [1.0] * n), _ridges(n, 2)


def sensors(choose: random.Random) -> Task:
    n = choose.randint(8, 16)
    scale = torch.tensor([10 ** choose.uniform(-1, 3) for _ in range(n)])
    return ta.Domain(-0.2 * scale, scale), _ridges(n, 1)


def friedman(choose: random.Random) -> Task:
    """Friedman's first regression problem (Annals of Statistics, 1991): only five inputs matter."""
    n = choose.randint(20, 40)

    def target(x: Tensor) -> Tensor:
        a, b, c, d, e = x[:, :5].T
        return (10 * torch.sin(math.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)[:, None] / 5 - 3

    return ta.Domain([0.0] * n, [1.0] * n), target


def switches(choose: random.Random) -> Task:
    n = choose.randint(24, 36)
    return ta.Domain.binary(n), _ridges(n, 1)


def census(choose: random.Random) -> Task:
    """The logit of a class, from integers of mixed ranges."""
    upper = [choose.choice([1, 1, 2, 4, 9, 40, 100, 5000]) for _ in range(choose.randint(10, 20))]
    score = _ridges(len(upper), 1)
    return ta.Domain([0] * len(upper), upper, integer=True), lambda x: score(x).clamp(-1, 1) * 3


TASKS = [controller, sensors, friedman, switches, census]


def train(task: Task, widths: list[int], steps: int = 1200) -> nn.Sequential:
    """A ReLU network on the raw inputs, fitted with Adam to noisy values of the target."""
    domain, target = task
    lower, span = domain.lower.float(), (domain.upper - domain.lower).float()
    x = (domain.sample(4000, torch.default_generator).float() - lower) / span
    y = target(x)
    y = y + 0.1 * y.std() * torch.randn_like(y)
    sizes = [len(domain), *widths, y.shape[1]]
    layers = [nn.Linear(a, b) for a, b in zip(sizes, sizes[1:], strict=False)]
    model = nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.randint(len(x), (steps, 128)):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(2 * x[batch] - 1), y[batch]).backward()
        optimizer.step()
    with torch.no_grad():  # Fold the scaling into the first layer.
        layers[0].bias -= layers[0].weight @ (2 * lower / span + 1)
        layers[0].weight *= 2 / span
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    choose = random.Random(args.seed)
    torch.manual_seed(args.seed)
    for i in range(args.count):
        make = TASKS[i % len(TASKS)]
        task, depth = make(choose), choose.choice([1, 2, 2, 2, 3, 3, 4])
        widths = sorted((choose.randint(10, 120 // depth + 10) for _ in range(depth)), reverse=True)
        name = f"{make.__name__}_{'-'.join(map(str, [len(task[0]), *widths]))}"
        ta.export_onnx(train(task, widths), args.folder / f"{name}.onnx")
        task[0].save(args.folder / f"{name}.domain.json")
        print(name)


if __name__ == "__main__":
    main()
