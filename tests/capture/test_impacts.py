"""From a user's model all the way to intervals that hold a value worked out by hand."""

import math

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.capture.models import Apply
from tests.capture.test_rounding import UNIT_BOX, linear

SQUARE = ta.Domain([-1.0, 0.0], [2.0, 1.0])


def assert_impacts(model, domain, values, **options):
    report = ta.impact(model, domain, timeout=20, **options)
    for i, value in enumerate(values):
        assert report[i].lower <= value * (1 + 1e-12) and value * (1 - 1e-12) <= report[i].upper
        assert report[i].upper <= 1.02 * value + 1e-4
    return report


def test_scalers_keep_raw_units():
    def scaled(x, mean, std, net):
        return net((x - mean) / std) * 8 + 100

    body = nn.Sequential(linear([[1.0, -1.0]]), nn.ReLU())
    model = Apply(scaled, torch.tensor([1000.0, 0.0]), torch.tensor([256.0, 0.5]), body)
    report = assert_impacts(model, ta.Domain([0.0, 0.0], [2024.0, 1.0]), [32, 16])
    a, b = report[0].witness
    assert abs(model(a[None]) - model(b[None])).item() == pytest.approx(report[0].lower)


def test_a_narrow_input_with_a_large_weight():
    assert_impacts(nn.Sequential(linear([[1e6]]), nn.ReLU()).double(), ta.Domain([0.0], [1e-6]), [1])


def test_a_residual_with_a_clamp():
    assert_impacts(Apply(lambda x: x[:, :1] + (4 * x[:, :1] - x[:, 1:]).clamp(0, 0.5)), SQUARE, [3.5, 0.5])


def test_a_head_and_its_logits():
    model = nn.Sequential(linear([[1.0, 0.0]]), nn.Tanh())
    assert_impacts(model, SQUARE, [math.tanh(2) + math.tanh(1), 0])
    assert_impacts(model, SQUARE, [3, 0], logits=True)


def test_an_embedding_is_not_interpolated():
    table = nn.Embedding.from_pretrained(torch.tensor([[100.0], [3.0], [-4.0], [1.0]]))
    assert_impacts(table, ta.Domain([1], [3], integer=[True]), [7])


def test_a_spike_that_sampling_misses():
    model = Apply(lambda x: (1 - 2.0**20 * (x - 0.625).abs()).relu())
    assert_impacts(model, UNIT_BOX, [1])
