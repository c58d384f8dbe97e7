"""From a table and a trained network to proved impacts, on made-up house prices."""

import csv
import random
import tempfile
from pathlib import Path

import torch
from torch import nn

import torchabstract as ta

PRICE_PER_AREA = {"centre": 2.5, "suburb": 1.9, "village": 1.5}


def write_table(path: Path) -> torch.Tensor:
    """Returns the prices, in thousands. The house number plays no part, but the network is not told so."""
    draw, rows = random.Random(0), []
    for _ in range(512):
        area, age, location = draw.randint(30, 200), draw.randint(0, 80), draw.choice([*PRICE_PER_AREA])
        price = area * PRICE_PER_AREA[location] - 0.9 * min(age, 50) + 60
        rows.append([area, age, draw.randint(1, 99), location, round(price, 1)])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["area", "age", "house_number", "location", "price"], *rows])
    return torch.tensor([row[-1:] for row in rows])


class Pricer(nn.Module):
    """The scaling is part of the model, so the bounds come out in thousands."""

    output_names = ["price"]

    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", x[:, :3].mean(0))
        self.register_buffer("std", x[:, :3].std(0))
        self.location = nn.Embedding(3, 2)
        self.body = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = torch.cat([(x[:, :3] - self.mean) / self.std, self.location(x[:, 3].long())], 1)
        return 100 * self.body(features) + 250


def train(x: torch.Tensor, prices: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = Pricer(x)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=1e-4)
    for _ in range(400):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x) / 100, prices / 100).backward()
        optimizer.step()
    return model


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        prices = write_table(table := Path(folder, "houses.csv"))
        domain = ta.Domain.from_data(table, target="price", categories={"location": [*PRICE_PER_AREA]})
        model = train(domain.encode(table).float(), prices)

    report = ta.impact(model, domain)
    print(report)
    print("\nThe witness for location:")
    for house in report["location"].witness:
        print(f"  {domain.labelled(house)} costs {model(house[None]).item():.1f}")
