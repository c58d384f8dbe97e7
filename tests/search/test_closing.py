"""With two inputs and a dozen neurons, every kind of layer closes to 1% around the value on a dense grid."""

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import CURVES, JOINT, Apply
from tests.search.oracles import after_rounds

DOMAIN = ta.Domain([-2.0, -2.0], [2.0, 2.0])
LAYERS = [*CURVES, *JOINT, "partial_head"]


def model_of(name, seed=0, widths=(12,)):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        layers = []
        for fan_in, width in zip((2, *widths), widths, strict=False):
            linear = nn.Linear(fan_in, width)
            linear.weight *= 2
            layers += [linear, JOINT[name](width) if name in JOINT else CURVES.get(name, nn.ReLU)()]
        layers.append(nn.Linear(widths[-1], 1 + (name == "partial_head")))
        if name == "partial_head":
            layers.append(Apply(lambda y: torch.cat([(8 * y[:, :1]).sigmoid(), y[:, 1:]], 1)))
        return nn.Sequential(*layers).double()


def on_grid(model, count=201):
    """Each input's impact, over all outputs."""
    axis = torch.linspace(-2, 2, count, dtype=torch.float64)
    with torch.no_grad():
        y = model(torch.cartesian_prod(axis, axis)).view(count, count, -1)
    return [float((y.amax(dim) - y.amin(dim)).max()) for dim in (0, 1)]


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_closes(name):
    model = model_of(name)
    report = ta.impact(model, DOMAIN, rtol=0.01, timeout=None, progress=after_rounds(300))
    for entry in report:
        value = on_grid(model)[entry.columns[0]]
        assert entry.status == "closed" and value <= entry.upper <= 1.01 * entry.lower + 1e-6
        assert entry.lower <= 1.01 * value
