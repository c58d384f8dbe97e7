"""auto_LiRPA's batched CROWN on the twin of a network, as a script for the Python of its own environment.

python lirpa_job.py JOB.json RESULT.json
"""

import json
import sys
import time
from pathlib import Path

import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from auto_LiRPA.operators.gelu import GELUOp
from torch import nn

CURVES = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "gelu": GELUOp.apply,
    "silu": lambda z: z * torch.sigmoid(z),
}


def linear(weight: list, bias: list) -> nn.Linear:
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer


class Twin(nn.Module):
    """f(x) − f(x'). The input is x, and then the value of x' on the studied column."""

    def __init__(self, layers: list, activation: str, column: int) -> None:
        super().__init__()
        self.activation = {"relu": torch.relu, **CURVES}[activation]
        (weight, bias), *rest = layers
        first = [[*row, 0.0] for row in weight]
        second = [[*row[:column], 0.0, *row[column + 1 :], row[column]] for row in weight]
        self.copies = nn.ModuleList(
            nn.ModuleList(linear(*layer) for layer in [(own, bias), *rest]) for own in (first, second)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs = []
        for first, *rest in self.copies:
            z = first(x)
            for layer in rest:
                z = layer(self.activation(z))
            outputs.append(z)
        return outputs[0] - outputs[1]


def main(job_path: str, result_path: str) -> None:
    torch.set_num_threads(1)
    job = json.loads(Path(job_path).read_text())
    low, high = torch.tensor(job["lower"]), torch.tensor(job["upper"])
    twin = BoundedModule(Twin(job["layers"], job["activation"], job["column"]).eval(), low)
    boxes = BoundedTensor((low + high) / 2, PerturbationLpNorm(x_L=low, x_U=high))
    for _ in range(2):  # the second run is warm
        start = time.monotonic()
        with torch.no_grad():
            least, most = twin.compute_bounds(x=(boxes,), method="CROWN")
        seconds = time.monotonic() - start
    # The twin is odd under swapping x and x', so either end bounds the impact.
    upper = torch.minimum(most, -least)[:, 0].tolist()
    Path(result_path).write_text(json.dumps({"upper": upper, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
