import random
from collections import Counter
from itertools import islice

import pytest
import torch

from tests.lanes.backends import recompiled
from tests.soundness.campaign import check, is_caught, network_faults
from tests.soundness.networks import random_case
from torchabstract import lanes, search
from torchabstract.activations import AnyCurve, Interval, Kink, kind_of
from torchabstract.activations.gated import Mish
from torchabstract.lanes import where
from torchabstract.search import bounding, roots
from torchabstract.search.problem import Problem
from torchabstract.search.proof.slopes import SlopeForms


@pytest.mark.parametrize("seed", range(90))
def test_random_models_give_no_violation(seed):
    assert check(seed) == []


def _lower_the_dual_bound(monkeypatch):
    certify = bounding.certify
    monkeypatch.setattr(bounding, "certify", lambda *parts: (lambda x: x - 0.002 * x.abs())(certify(*parts)))


def _lose_the_kinks(monkeypatch):
    vertices = Kink.vertices
    monkeypatch.setattr(Kink, "vertices", lambda *parts: vertices(*parts)[:6])


def _narrow_the_intervals(monkeypatch):
    around = Interval.around
    monkeypatch.setattr(Interval, "around", lambda middle, radius: around(middle, 0.99 * radius))


@pytest.mark.parametrize("plant", [_lower_the_dual_bound, _lose_the_kinks, _narrow_the_intervals])
def test_a_planted_error_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with lanes.interpreted():
        assert any(is_caught(lambda seed=seed: check(seed, rounds=5)) for seed in range(0, 300, 5))


def _caught_in(name, seed):
    """Whether a network of one curve shows a violation."""
    return is_caught(
        lambda: network_faults(*random_case(seed, kind_of(name)), random.Random(seed), 5, Counter())
    )


def test_a_planted_error_in_the_slope_bound_is_caught(monkeypatch):
    bound = SlopeForms.bound
    monkeypatch.setattr(SlopeForms, "bound", lambda *parts: 0.98 * bound(*parts))
    assert any(_caught_in("elu", seed) for seed in range(60))


class TestPlantedCurves:
    """Each error goes into another curve, so that one compilation serves them all."""

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def planted():
        support, lines, slopes, turns = AnyCurve.support, AnyCurve.lines, AnyCurve.slopes, Mish._turns()

        def for_curve(name, curve, wrong):
            return where(curve.kind == kind_of(name), wrong, 0.0)

        def lower_support(curve, pair, on_h, on_z):
            found = support(curve, pair, on_h, on_z)
            return found - for_curve("tanh", curve, 0.02 * (on_h.first * pair.delta.magnitude).abs())

        def closer_lines(curve, z):
            found = lines(curve, z)
            return found._replace(level_gap=found.level_gap - for_curve("gelu", curve, 0.2 * found.level_gap))

        def fewer_slopes(curve, z):
            found = slopes(curve, z)
            return found.widened(for_curve("silu", curve, -0.1 * found.radius))

        search.prepare()  # the other kernels, before anything is planted
        with pytest.MonkeyPatch.context() as patch, recompiled(bounding.bound, roots._narrow):
            patch.setattr(AnyCurve, "support", lower_support)
            patch.setattr(AnyCurve, "lines", closer_lines)
            patch.setattr(AnyCurve, "slopes", fewer_slopes)
            patch.setattr(Mish, "_turns", lambda _: [turn for turn in turns if turn[0] != Mish.turns[2]])
            patch.setattr(Problem, "_working_dtype", lambda _: torch.float64)
            yield

    @pytest.mark.parametrize(
        "name", ["tanh", "gelu", "silu", "mish"], ids=["support", "lines", "slopes", "turn"]
    )
    def test_an_error_in_a_curve_is_caught(self, name):
        seeds = (seed for seed in range(60) if _caught_in(name, seed))
        caught = list(islice(seeds, 3))
        with lanes.interpreted():  # which is slow, so it starts with those
            assert any(_caught_in(name, seed) for seed in caught)

    def test_the_other_curves_stay_sound(self):
        assert not any(_caught_in("sigmoid", seed) for seed in range(5))
