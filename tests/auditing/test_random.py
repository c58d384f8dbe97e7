"""Audits of random models with every kind of layer, against sampled pairs.

For a long run: python -m tests.auditing.test_random FIRST_SEED LAST_SEED
"""

import copy
import itertools
import sys

import pytest
import torch
from torch.nn.utils import parametrize

import torchabstract as ta
from tests.auditing.models import sampled_pairs
from tests.capture.models import random_model
from torchabstract.activations import CURVES, KINK
from torchabstract.auditing.forms import enclose
from torchabstract.network import Layer


@pytest.mark.parametrize("kind", [KINK, *CURVES])
def test_forms_enclose_each_activation(kind):
    """On ranges from tiny to huge, the values lie within the slack of the form's line."""
    generator = torch.Generator().manual_seed(kind)
    centre, width = torch.randn(2, 400, 1, generator=generator, dtype=torch.float64)
    low, width = 3 * centre, (4 * width - 1).exp().clamp(max=300)
    low = low.abs() if kind != KINK and CURVES[kind].positive_only else low - width / 2
    one, zero = torch.ones(1, 1, dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
    layer = Layer(one, zero, zero - 0.3 if kind == KINK else zero + 1.5, torch.tensor([kind]))
    forms, _ = enclose([layer, Layer.affine(one, zero)], low, low + width, [0])
    places = torch.linspace(-1, 1, 501, dtype=torch.float64)
    values = layer.activate((low + width * (places + 1) / 2)[..., None])[..., 0]
    strays = (values - forms.centre - forms.terms[:, 0] * places).abs().amax(1)
    slack = forms.reach(1)[:, 0]
    assert slack.isfinite().all() and (strays <= slack).all()
    assert (slack / strays)[strays > 1e-9].median() < 1.5


@torch.no_grad()
def audit_at_random(seed):
    """Returns how many cells were proved stable, flipped and came within 10%."""
    model, domain = random_model(seed, curves=True)
    model, domain = model.eval(), domain.replace(step=None)
    for layer in list(filter(parametrize.is_parametrized, model.modules())):
        parametrize.remove_parametrizations(layer, "weight")  # or a float64 copy would derive other weights
    dtype = next(model.parameters()).dtype
    rows = domain.sample(6, torch.Generator().manual_seed(seed)).to(dtype)
    radius, level, rounds = (0, 0.003, 0.05)[seed % 3], float(model(rows)[:, 0].mean()), itertools.count()

    def progress(done, total):
        if next(rounds) > 60:
            raise StopIteration

    inputs = [name for name, _ in domain.select()][:3]
    audit = ta.audit(model, domain, rows, inputs, radius, 0, level, timeout=None, progress=progress)
    exact = copy.deepcopy(model).double()
    for i, (name, columns) in enumerate(zip(audit.inputs, audit.columns, strict=True)):
        pairs = sampled_pairs(domain, rows, columns, radius, 100).to(dtype)
        witnesses = torch.stack([torch.stack(audit.witness(row, name)) for row in range(len(rows))])
        points = torch.cat([witnesses[:, None], pairs], 1)
        real, values = (
            run(x.flatten(0, 2))[:, 0].view(points.shape[:3]).double()
            for run, x in ((model, points), (exact, points.double()))
        )
        change = (values[..., 0] - values[..., 1]).abs()
        room = min(1e-9 * float(values.abs().max()), audit.rounding) + 1e-300
        assert (change.amax(1) <= audit.upper[:, i] + room).all()
        assert (change[:, 0] >= audit.lower[:, i] - room).all()
        assert not (((real[..., 0] > level) != (real[..., 1] > level)).any(1) & audit.stable[:, i]).any()
        for x, other in witnesses[audit.flips[:, i]]:
            assert (model(x[None])[0, 0].item() > level) != (model(other[None])[0, 0].item() > level)
    return torch.stack([audit.stable, audit.flips, audit.upper <= 1.1 * audit.lower]).sum((1, 2))


def test_random_models():
    assert (sum(map(audit_at_random, range(12))) > 20).all()


if __name__ == "__main__":
    print(sum(map(audit_at_random, range(*map(int, sys.argv[1:])))))
