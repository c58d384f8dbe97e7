"""Models whose forward takes its tensors in a dict or a tuple."""

from collections import namedtuple

import pytest
import torch
from torch import nn

import torchabstract as ta
from torchabstract.capture import lower

A, B = torch.zeros(3, 1), torch.zeros(3, 2)
Pair = namedtuple("Pair", "a b")


def weighted(a, b):
    return a + b @ torch.tensor([[2.0], [3.0]])


@pytest.mark.parametrize(
    ("forward", "example"),
    [
        (lambda self, batch: weighted(batch["a"], batch["b"]), {"a": A, "b": B}),
        (lambda self, batch: weighted(batch["a"], batch["b"]), ({"a": A, "id": "text", "b": B},)),
        (lambda self, a: weighted(a["a"], a["b"]), {"a": A, "b": B}),
        (lambda self, pair: weighted(*pair), (A, B)),
        (lambda self, pair, mask=None: weighted(*pair), (A, B)),
        (lambda self, pair: weighted(pair.a, pair.b), Pair(A, B)),
        (lambda self, a, b: weighted(a, b), {"b": B, "a": A}),
        (lambda self, a, *, b: weighted(a, b), {"a": A, "b": B}),
        (lambda self, a, flag, rest: weighted(a, rest["b"][0]) * flag, (A, 1, {"b": [B]})),
    ],
)
def test_the_example_says_how_tensors_are_passed(forward, example):
    model = type("Model", (nn.Module,), {"forward": forward, "example_input_array": example})()
    network = lower(model, ta.Domain.binary(3)).network
    assert network(torch.eye(3).double()).flatten().tolist() == [1, 2, 3]
