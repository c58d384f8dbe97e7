import pytest
import torch

from tests.soundness.campaign import check
from torchabstract.search import polygon, propagate
from torchabstract.search.relaxation import Relaxation


@pytest.mark.parametrize("seed", [*range(60), 2239, 2615])
def test_random_models_give_no_violation(seed):
    assert check(seed)[1] == []


def _lower_the_dual_bound(monkeypatch):
    certify = Relaxation.certify

    def wrong(*args):
        bound, cost = certify(*args)
        return bound - 0.002 * bound.abs(), cost

    monkeypatch.setattr(Relaxation, "certify", wrong)


def _lose_the_kinks(monkeypatch):
    vertices = polygon.vertices
    monkeypatch.setattr(polygon, "vertices", lambda *ends: vertices(*ends)[:, torch.arange(11) % 6])


def _narrow_the_intervals(monkeypatch):
    ends = propagate._ends
    monkeypatch.setattr(propagate, "_ends", lambda centre, radius: ends(centre, 0.99 * radius))


def _caught(seed):
    try:
        return bool(check(seed)[1])
    except AssertionError:  # the search's own check: a witness beat a bound
        return True


@pytest.mark.parametrize("plant", [_lower_the_dual_bound, _lose_the_kinks, _narrow_the_intervals])
def test_a_planted_error_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert any(_caught(seed) for seed in range(60))
