"""Tilted objectives under a sigmoid or tanh, against enumeration."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from tests.search.test_effort import network_of
from tests.soundness.campaign import is_caught, network_faults
from torchabstract import Domain, lanes
from torchabstract.search.proof.heads import Contour

DOMAIN = Domain([-2] * 4, [2] * 4, integer=True)
LOGITS = {"steep": (1, 0), "sloping": (1, 2), "saturated": (20, 5), "tail": (2, -12), "far_tail": (3, 400)}


def faults(head, logits, seed, rounds):
    network, (scale, shift) = network_of([4, 8, 6, 1], seed, head=head), LOGITS[logits]
    *hidden, last = network.layers
    last = replace(last, weight=last.weight * scale, bias=last.bias + shift)
    network = replace(network, layers=(*hidden, last))
    return list(network_faults(network, DOMAIN, random.Random(seed), rounds, Counter()))


@pytest.mark.parametrize("logits", LOGITS)
@pytest.mark.parametrize("head", ["sigmoid", "tanh"])
def test_no_pair_is_lost_wherever_the_logits_lie(head, logits):
    assert not any(faults(head, logits, seed, 20) for seed in range(4))


def test_a_contour_that_lies_too_high_is_caught(monkeypatch):
    least = Contour.least
    monkeypatch.setattr(Contour, "least", lambda *parts: least(*parts) + 0.01)
    with lanes.interpreted():
        assert is_caught(lambda: (faults("sigmoid", "sloping", seed, 3) for seed in range(8)))
