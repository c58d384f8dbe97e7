"""Train a small network on made-up house prices, then prove how far each input can move its price."""

import torch
from torch import nn

import torchabstract as ta

DOMAIN = ta.Domain(
    lower=[30, 1, 0, 1, 0, 0, 0],
    upper=[200, 6, 80, 99, 1, 1, 1],
    names=["area", "rooms", "age", "house_number", "centre", "suburb", "village"],
    integer=[False, True, False, True, True, True, True],
    one_hot={"location": ["centre", "suburb", "village"]},
)


def price(x: torch.Tensor) -> torch.Tensor:
    """In thousands. The house number plays no part, but the network is not told so."""
    area, rooms, age, _, centre, suburb, _ = x.T
    return (area * (1.5 + centre + 0.4 * suburb) + 8 * rooms - 0.9 * age.clamp(max=50))[:, None]


class Pricer(nn.Module):
    """The scaling is part of the model, so the bounds come out in thousands."""

    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", x.mean(0))
        self.register_buffer("std", x.std(0))
        self.body = nn.Sequential(nn.Linear(7, 16), nn.ReLU(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 100 * self.body((x - self.mean) / self.std) + 200


def train() -> nn.Module:
    x = DOMAIN.sample(512, torch.manual_seed(0)).float()
    model = Pricer(x)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=1e-4)
    for _ in range(400):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x) / 100, price(x) / 100).backward()
        optimizer.step()
    return model


if __name__ == "__main__":
    print(ta.impact(train(), DOMAIN, timeout=10))
