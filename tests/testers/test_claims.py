"""The derived facts that the testers and their families rest on."""

import itertools
import math

import pytest
import torch

from tests.testers.nets import cube, outputs, random_net
from torchabstract import testers
from torchabstract.testers import Weights, families
from torchabstract.testers.paper import one_sided_size, two_sided_sizes
from torchabstract.testers.properties import sampled_margin
from torchabstract.testers.shares import share_of


def test_the_families_compute_their_formulas():
    x = cube(16)
    ones = x.sum(1, keepdim=True)
    h = {
        f.__name__: outputs(f(16, 23).to_module(), x)
        for f in (families.twins, families.triples, families.or_twins, families.needle)
    }
    assert not h["twins"].any() and torch.equal(h["or_twins"], 2 * ones)
    assert h["triples"].max() == 0 > h["triples"].min()
    assert torch.equal(outputs(families.tilt(16, 23, sign=-1).to_module(), x), -5 * ones)
    plus = (h["needle"][2 ** torch.arange(16)] > 0).double()
    assert plus.sum() == 6 and torch.equal(h["needle"], 11 * (x @ (2 * plus - 1)).relu())


def test_the_needle_is_rarely_positive_and_yet_far():
    n, on, off = 2000, 750, 1250
    below = list(itertools.accumulate(math.comb(off, b) for b in range(off + 1)))

    def log_share(eps):  # of inputs with (a − b)/2 > 2·eps·(n + a + b)
        limits = ((a, math.ceil((a / 2 - 2 * eps * (n + a)) / (0.5 + 2 * eps)) - 1) for a in range(on + 1))
        return math.log(sum(math.comb(on, a) * below[b] for a, b in limits if b >= 0)) - n * math.log(2)

    assert log_share(0) <= -n / 32
    assert log_share(0.008) > -n / 16


@pytest.mark.parametrize("seed", range(5))
def test_the_margin_rules(seed):
    model, x = random_net([10, 20, 1], seed, shift=0.0), cube(10)
    A, w, h = model[0].weight.detach(), model[2].weight.detach()[0], outputs(model, x)
    chosen = (w >= 0).nonzero()[:3, 0]
    edited = Weights([A.index_fill(0, chosen, 1), w.index_fill(0, chosen, -1)]).to_module()
    assert (outputs(edited, x) <= h - 3 * x.sum(1, keepdim=True)).all()
    A, w = A.sign(), w.sign()  # edits are largest at the extremes
    h = outputs(Weights([A, w]).to_module(), x)
    A[:2], w[-2:] = -A[:2], -w[-2:]  # a tenth of each layer
    assert ((outputs(Weights([A, w]).to_module(), x) - h).abs() <= 4 * (10 + x.sum(1, keepdim=True))).all()


def test_the_papers_sample_sizes():
    assert two_sided_sizes(0.5, 0.5) == pytest.approx((5.8e6, 2.4e10), rel=0.02)
    assert two_sided_sizes(0.1, 0.05) == pytest.approx((5.6e8, 5.7e13), rel=0.02)
    assert one_sided_size(0.1, 0.05, 2000) == pytest.approx(2.4e9, rel=0.02)


def test_a_sample_stays_within_the_sampled_margin():
    generator = torch.Generator().manual_seed(0)
    A = torch.where(torch.arange(2000) % 2 == 0, 1.0, -1.0)  # h = 0 at all ones, and ReLU biases a sample
    low = [-A[torch.randperm(2000, generator=generator)[:100]].mean().relu() for _ in range(500)]
    assert (torch.stack(low) < -sampled_margin(100, 10**9, 1, 0.05)).double().mean() <= 0.05


@pytest.mark.parametrize("k", [2, 4])
def test_the_parity_pair_differs_only_on_whole_groups(k):
    m = 8000
    pair = families.parity_pair(40, m, k)
    yes, no = (outputs(net.to_module(), pair.data) / m for net in (pair.yes, pair.no))
    assert yes.max() < -0.05 and no.min() > 0.05
    assert testers.check_zero(pair.yes).verdict == "ACCEPT"
    A, w = (torch.from_numpy(matrix).double() for matrix in pair.no.matrices)
    free = A.min(1).values < 0
    for size in range(1, k):
        for columns in itertools.combinations(pair.data[0].nonzero()[:, 0].tolist(), size):
            assert abs((A[:, columns].prod(1) * w[0])[free].mean()) < 4 / math.sqrt(m)


def test_intervals_are_clopper_pearson():
    assert share_of(0, 100, 0.05, exact=False).upper == pytest.approx(1 - 0.025**0.01, abs=1e-6)
    share = share_of(7, 30, 0.05, exact=False)
    tail = sum(math.comb(30, k) * share.lower**k * (1 - share.lower) ** (30 - k) for k in range(7, 31))
    assert tail == pytest.approx(0.025, abs=1e-5)
