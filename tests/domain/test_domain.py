import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchabstract as ta

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def mixed():
    return ta.Domain(
        [17.5, -1, 0, 0, 0, 0, 0],
        [20.5, 1, 1, 1, 1, 1, 1],
        names=["age", "dose", "red", "green", "blue", "town", "city"],
        integer=[True] + [False] * 6,
        one_hot={"colour": ["blue", 2, "green"], "home": ta.OneHot((5, 6), at_most_one=True)},
        step={"age": 1.5, "dose": 0.25},
    )


def test_arguments_are_normalised():
    domain = mixed()
    assert (domain.lower[0], domain.upper[0]) == (18, 20)
    assert domain.integer.tolist() == [True, False] + [True] * 5
    assert domain.step.tolist() == [1, 0.25] + [math.inf] * 5
    assert domain.one_hot == {"colour": ta.OneHot((2, 3, 4)), "home": ta.OneHot((5, 6), True)}
    assert ta.Domain(0, [[1, 2], [3, 4]]).upper.tolist() == [1, 2, 3, 4]
    assert ta.Domain(0, [1, 2]).names == ("x0", "x1")
    assert ta.Domain.binary(3) == ta.Domain([0, 0, 0], [1, 1, 1], integer=[True] * 3)


def test_python_floats_keep_their_precision_and_arguments_are_copied():
    upper = np.array([0.3])
    domain = ta.Domain([0.1], upper)
    upper[0] = 7
    assert (domain.lower.item(), domain.upper.item()) == (0.1, 0.3)
    with pytest.raises(AttributeError):
        domain.lower = domain.upper


def test_a_domain_made_in_inference_mode_works_with_autograd():
    with torch.inference_mode():
        domain = ta.Domain(torch.zeros(2), torch.ones(2))
    weight = torch.ones(2, requires_grad=True)
    (domain.upper * weight).sum().backward()
    assert weight.grad.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lower": [0, 2]}, "'b'.*lower is above upper"),
        ({"lower": [0, math.nan]}, "'b'.*finite"),
        ({"upper": [math.inf, 1]}, "'a'.*finite"),
        ({"upper": [1, 1, 1]}, "3 values for 2 inputs"),
        ({"upper": ["1", "1"]}, "real numbers"),
        ({"upper": [1j, 1]}, "real numbers"),
        ({"upper": None}, "real numbers"),
        ({"lower": [0.2, 0], "upper": [0.8, 1], "integer": [True, False]}, "'a'.*no whole number"),
        ({"integer": [0, 2]}, "one bool"),
        ({"names": ["a", "a"]}, "more than one input is named 'a'"),
        ({"names": "ab"}, "list"),
        ({"names": ["a"]}, "1 names for 2 inputs"),
        ({"step": [1, -1]}, "'b'.*negative"),
        ({"step": {"c": 1}}, "no input is named 'c'"),
        ({"one_hot": {"g": [0, 2]}}, "'g'.*no column 2"),
        ({"one_hot": {"g": [0], "h": [0, 1]}}, "'a' is listed in"),
        ({"one_hot": {"g": []}}, "list of columns"),
        ({"one_hot": {"a": [0, 1]}}, "rename"),
        ({"one_hot": {"g": [0, 1]}, "upper": [1, 3]}, r"'b'.*within \[0, 1\]"),
        ({"one_hot": {"g": [0, 1]}, "lower": [1, 1]}, "no category is possible"),
        ({"one_hot": {"g": [0, 1]}, "upper": [0, 0]}, "no category is possible"),
        ({"one_hot": {"g": [0, 1]}, "step": 0.5}, "no step limit"),
    ],
)
def test_mistakes_name_the_culprit(changes, message):
    with pytest.raises(ta.DomainError, match=message):
        ta.Domain(**{"lower": [0, 0], "upper": [1, 1], "names": ["a", "b"]} | changes)


def test_select():
    domain = mixed()
    colour = ("colour", (2, 3, 4))
    assert domain.select(None) == [("age", (0,)), ("dose", (1,)), colour, ("home", (5, 6))]
    assert domain.select(["green", 4, "colour"]) == [colour]
    assert domain.select([("dose", 0), -1]) == [("dose+age", (0, 1)), ("home", (5, 6))]
    assert domain.select("age") == domain.select(torch.tensor([0])) == [("age", (0,))]
    for wrong, message in [("agee", "did you mean 'age'"), (7, "0 to 6"), (True, "neither"), ((), "empty")]:
        with pytest.raises(ta.ArgumentError, match=message):
            domain.select([wrong])


def members(domain):
    grid = torch.tensor(list(itertools.product([0.0, 1.0], repeat=len(domain))))
    return {tuple(point) for point in grid[domain.contains(grid)].tolist()}


@pytest.mark.parametrize("at_most_one", [False, True])
@pytest.mark.parametrize(("lower", "upper"), [(0, [1, 1, 1]), ([0, 1, 0], 1), (0, [1, 0, 1]), (0, [0, 0, 1])])
def test_one_hot_groups_against_enumeration(lower, upper, at_most_one):
    box = ta.Domain(lower, upper)
    domain = ta.Domain(lower, upper, one_hot={"g": ta.OneHot((0, 1, 2), at_most_one)})
    expected = {point for point in members(box) if sum(point) in (1, 1 - at_most_one)}
    assert members(domain) == expected
    assert set(map(tuple, domain.sample(200, torch.Generator().manual_seed(0)).tolist())) == expected
    assert members(domain.subset([2, 0])) == {(c, a) for a, _, c in expected}


def test_samples_cover_the_domain_and_leave_the_global_generator_alone():
    domain, state = mixed(), torch.get_rng_state()
    x = domain.sample(500, torch.Generator().manual_seed(0))
    assert domain.contains(x).all() and set(x[:, 0].tolist()) == {18, 19, 20}
    assert torch.equal(state, torch.get_rng_state())
    x[:, 0] = 18.5
    assert not domain.contains(x).any()


@given(st.floats(-6e4, 6e4), st.floats(-6e4, 6e4), st.sampled_from(DTYPES))
def test_rounding_brackets_the_range_with_values_of_the_dtype(a, b, dtype):
    domain = ta.Domain([min(a, b)], [max(a, b)])
    outer, inner = domain.outward(dtype), domain.inward(dtype)
    assert outer.lower <= domain.lower and domain.upper <= outer.upper
    assert outer.lower <= inner.lower <= inner.upper <= outer.upper
    for end in (outer.lower, outer.upper, inner.lower, inner.upper):
        assert end.to(dtype).double() == end
    if inner.lower < inner.upper:
        assert domain.contains(torch.stack([inner.lower, inner.upper])).all()


def test_float32_ends_of_a_box_stay_inside_it():
    inner = ta.Domain([0.1], [0.3]).inward(torch.float32)
    assert inner.lower.item() == float(np.float32(0.1))
    assert inner.upper.item() == float(np.nextafter(np.float32(0.3), np.float32(0)))


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize(("integer", "step"), [(False, 0.3), (True, 3)])
def test_outward_steps_cover_pairs_after_the_cast(dtype, integer, step):
    domain = ta.Domain([1000], [9000], integer=integer, step=step)
    x = domain.sample(5000, torch.Generator().manual_seed(0))
    gaps = (x + step).clamp(max=9000).to(dtype).double() - x.to(dtype).double()
    assert gaps.max() <= domain.outward(dtype).step


def test_a_fixed_input_stays_fixed_within_a_pair():
    outer = ta.Domain([0.1], [0.1]).outward(torch.float32)
    assert outer.lower < 0.1 < outer.upper and outer.step == 0


def test_a_range_beyond_the_dtype_is_refused():
    with pytest.raises(ta.DomainError, match="'x0'.*float16"):
        ta.Domain([0], [1e6]).outward(torch.float16)


def test_round_trips(tmp_path):
    domain = mixed().replace(upper=[20, 0.1 + 0.2, 1, 1, 1, 1, 1])
    domain.save(tmp_path / "domain.json")
    assert ta.Domain.load(tmp_path / "domain.json") == domain == pickle.loads(pickle.dumps(domain))
    assert domain != mixed()
    assert len(ta.Domain.from_dict(domain.subset([]).to_dict())) == 0
