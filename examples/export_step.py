"""An export step: ship a model without its idle inputs, and prove the shipped files before the release.

python examples/export_step.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import torch
from torch import nn

import torchabstract as ta

MAX_ERROR = 0.5  # percentage points of CPU load
COSTS = {
    "camera": 21,
    "radio": 9,
    "motor": 14,
    "display": 6,
    "clock": 0.1,
    "led": 0.2,
    "buzzer": 0.15,
    "log": 3,
}


def trained_model():
    """Stands in for your own: the CPU load of a device, from which of its functions are on."""
    torch.manual_seed(0)
    x = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * len(COSTS))
    load = x @ torch.tensor(list(COSTS.values())) + 8 * x[:, 0] * x[:, 1]
    model = nn.Sequential(nn.Linear(len(COSTS), 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(1000):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x)[:, 0], load).backward()
        optimizer.step()
    return model


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    model, domain = trained_model(), ta.Domain.binary(len(COSTS), names=COSTS)
    small = ta.reduce(model, domain, max_error=MAX_ERROR)
    small.save(directory / "load.onnx")
    small.to_html(directory / "load.html")
    print(small)

    # The gate reads the files again, and insists on this release's domain and budget.
    shipped, certificate = ta.load(directory / "load.onnx"), directory / "load.certificate.json"
    outcome = ta.check(model, shipped, certificate, domain=domain, max_error=MAX_ERROR)
    print("Kept:", *small.names)
    print(outcome)
    return 0 if outcome else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "release")))
