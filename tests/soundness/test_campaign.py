import pytest

from tests.search.regions import KINDS
from tests.soundness.campaign import check
from torchabstract import lanes
from torchabstract.activations import Interval, Kink
from torchabstract.search import bounding


@pytest.mark.parametrize("seed", [*range(60), 2239, 2615])
def test_random_models_give_no_violation(seed):
    assert check(seed)[1] == []


@pytest.mark.parametrize("seed", range(42))
def test_random_regions_give_no_violation(seed):
    assert check(seed, kind=KINDS[seed % len(KINDS)])[1] == []


def _lower_the_dual_bound(monkeypatch):
    certify = bounding.certify
    monkeypatch.setattr(bounding, "certify", lambda *parts: (lambda x: x - 0.002 * x.abs())(certify(*parts)))


def _lose_the_kinks(monkeypatch):
    vertices = Kink.vertices
    monkeypatch.setattr(Kink, "vertices", lambda *parts: vertices(*parts)[:6])


def _narrow_the_intervals(monkeypatch):
    around = Interval.around
    monkeypatch.setattr(Interval, "around", lambda middle, radius: around(middle, 0.99 * radius))


def _caught(seed):
    try:
        return bool(check(seed)[1])
    except AssertionError:  # the search's own check: a witness beat a bound
        return True


@pytest.mark.parametrize("plant", [_lower_the_dual_bound, _lose_the_kinks, _narrow_the_intervals])
def test_a_planted_error_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with lanes.interpreted():
        assert any(_caught(seed) for seed in range(60))
