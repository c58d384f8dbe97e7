"""Bounds and points as people have them at hand."""

import io

import pandas as pd
import pytest
import torch

import torchabstract as ta

FRAME = pd.DataFrame({"age": [30, 61], "dose": [1.5, 0.25]})


def test_labelled_bounds_name_the_inputs():
    assert ta.Domain(FRAME.min(), FRAME.max()) == ta.Domain([30, 0.25], [61, 1.5], ["age", "dose"])
    assert ta.Domain(FRAME.min(), FRAME.max(), ["years", "mg"]).names == ("years", "mg")
    assert ta.Domain(pd.Series([0, 1]), 2).names == ("x0", "x1")


def test_labelled_bounds_in_another_order_are_refused():
    with pytest.raises(ta.DomainError, match="different orders"):
        ta.Domain(FRAME.min() * 0, FRAME.max()[::-1])
    with pytest.raises(ta.DomainError, match="different orders"):
        ta.Domain(FRAME.min(), FRAME.max(), ["dose", "age"])


def test_the_indices_of_min_and_max_are_not_bounds():
    x = torch.tensor(FRAME.to_numpy())
    assert ta.Domain(x.min(0), x.max(0)) == ta.Domain([30, 0.25], [61, 1.5])


def test_integer_inputs_by_name():
    assert ta.Domain(0, 9, ["age", "dose"], integer=["age"]).integer.tolist() == [True, False]
    with pytest.raises(ta.DomainError, match="did you mean 'age'"):
        ta.Domain(0, 9, ["age", "dose"], integer=["ages"])


def test_points_from_a_frame_and_without_a_generator():
    domain, state = ta.Domain([0, 0], [50, 2]), torch.get_rng_state()
    assert domain.contains(FRAME).tolist() == [True, False]
    assert domain.contains(domain.sample(9)).all() and not domain.sample(1).equal(domain.sample(1))
    assert torch.get_rng_state().equal(state)


def test_mistakes_name_the_fix(tmp_path):
    with pytest.raises(ta.DomainError, match="path of a CSV file"):
        ta.Domain.from_data(io.StringIO("1,2"))
    with pytest.raises(ta.FileError, match="cannot read a bytes; give the path"):
        ta.Domain.load(b"{}")
    with pytest.raises(ta.ArgumentError, match="end it in .json"):
        ta.Domain.binary(2).save(tmp_path / "box.vnnlib")
