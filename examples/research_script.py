"""A research script: does a training penalty make inputs provably removable, and at what cost in accuracy?

python examples/research_script.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import torch
from torch import nn

import torchabstract as ta

DOMAIN = ta.Domain([-1] * 10, [1] * 10)
STEPS = 500


def data(count):
    x = 2 * torch.rand(count, 10) - 1
    return x, (x[:, 0] * x[:, 1] + x[:, 0] + x[:, 1].abs() + 0.2 * torch.randn(count))[:, None]


def train(x, y, weight):
    model = nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Linear(24, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (nn.functional.mse_loss(model(x), y) + weight * ta.training.impact_penalty(model, DOMAIN)).backward()
        optimizer.step()
        schedule.step()
    return model


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for weight in (0.0, 0.1):
        torch.manual_seed(0)
        model, (x, y) = train(*data(1000), weight), data(1000)
        small = ta.reduce(model, DOMAIN, max_error=0.05, timeout=2)
        error = nn.functional.mse_loss(small.model(x[:, small.kept]), y)
        print(f"weight {weight}: test error {error:.4f}, {len(small.kept)} inputs, within {small.error:.2g}")
        small.to_dataframe().to_csv(directory / f"tradeoff_{weight}.csv")
        small.plot().savefig(directory / f"tradeoff_{weight}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "study"))
