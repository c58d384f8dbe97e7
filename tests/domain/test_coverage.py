import numpy as np
import pytest
import torch

import torchabstract as ta
from tests.corpus import CORPUS

EVERYDAY = sorted((CORPUS.parent / "everyday").glob("*.train.csv"))


def sensors(random, rows, columns):
    """A few causes behind many columns, with a copy, a constant, a heavy tail, a count and a switch."""
    mixing = np.random.default_rng(0).normal(size=(3, columns))
    x = random.normal(size=(rows, 3)) @ mixing + 0.01 * random.normal(size=(rows, columns))
    x[:, 1], x[:, 2], x[:, 3] = x[:, 0], 7.5, np.exp(2 * random.normal(size=rows))
    x[:, 4], x[:, 5] = random.poisson(2, rows), random.integers(2, size=rows)
    return x


@pytest.mark.parametrize("shape", ["box", "correlated"])
@pytest.mark.parametrize(("rows", "columns", "coverage"), [(1000, 12, 0.99), (400, 12, 0.8), (40, 60, 0.9)])
def test_about_the_given_share_of_fresh_rows_falls_inside(shape, rows, columns, coverage):
    random, shares = np.random.default_rng(1), []
    for _ in range(12):
        table = sensors(random, rows, columns)
        domain = ta.Domain.from_data(table, shape=shape, coverage=coverage, integer=["x4"])
        shares.append(domain.contains(sensors(random, 2000, columns)).double().mean())
    misses = 1 - np.mean(shares)
    assert misses < 1.4 * (1 - coverage)
    assert shape == "box" or misses > 0.4 * (1 - coverage)  # a box is never narrower than its rows


def test_a_copy_is_pinned_to_its_twin():
    table = sensors(np.random.default_rng(0), 500, 8)
    domain = ta.Domain.from_data(table, shape="correlated")
    x = domain.sample(200, torch.Generator().manual_seed(0))
    assert domain.contains(x).all() and (x[:, 2] == 7.5).all() and set(x[:, 5].tolist()) == {0, 1}
    assert (x[:, 0] - x[:, 1]).abs().max() < 0.01 * x[:, 0].std()
    assert domain.lower[4] == 0  # many rows share that end


def test_a_margin_widens_measurements_only():
    domain = ta.Domain.from_data([[0, 10, 0, 5], [2, 50, 1, 5]], integer=["x1"], margin=0.06)
    assert (domain.lower.tolist(), domain.upper.tolist()) == ([-0.12, 8, 0, 5], [2.12, 52, 1, 5])


def test_what_is_typical_is_kept_but_not_compared(tmp_path):
    domain = ta.Domain.from_data([[0, 1, 0], [1, 0, 1], [5, 0, 1]], one_hot={"g": [1, 2]})
    assert domain.typical.tolist() == [2, 1 / 3, 2 / 3] and domain.typical_point().tolist() == [2, 0, 1]
    assert domain == ta.Domain(0, [5, 1, 1], one_hot={"g": [1, 2]})
    domain.save(tmp_path / "domain.json")
    assert ta.Domain.load(tmp_path / "domain.json").subset([2, 0]).typical.tolist() == [2 / 3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": "ball"}, "shape"),
        ({"coverage": 99}, "between 0 and 1"),
        ({"margin": -1}, "share of each range"),
        ({"coverage": 0.9, "margin": 0.1}, "one of them"),
        ({"shape": "correlated"}, "2 rows cannot"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ta.Error, match=message):
        ta.Domain.from_data([[0, 1.5], [2, 3]], **options)


@pytest.mark.skipif(not EVERYDAY, reason="no everyday tables beside the checkout")
def test_everyday_tables():
    inside = []
    for path in EVERYDAY:
        domain = ta.Domain.from_data(path, target="target", shape="correlated", coverage=0.99)
        inside.append(domain.contains(domain.encode(str(path).replace(".train.", ".test."))).double())
    assert min(share.mean() for share in inside) >= 0.92 and torch.cat(inside).mean() >= 0.97
