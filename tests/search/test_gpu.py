import math

import pytest
import torch

from tests.capture.models import all_points, random_model
from tests.search.oracles import after_rounds, enumerated
from tests.solvers.networks import random_case
from tests.soundness.blind import blind_bound
from torchabstract import impact, search
from torchabstract.budget import Budget
from torchabstract.question import Stop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("seed", range(20))
def test_bounds_hold_on_the_gpu(seed):
    network, domain, question = random_case(seed)
    truth = enumerated(network, all_points(domain), domain, question)
    network = network.to(torch.device("cuda"))
    (answer,) = search.solve(network, domain, [question], Stop(Budget(), atol=1e-9))
    assert answer.lower <= truth <= answer.upper <= truth + 0.011 * abs(truth) + 1e-9
    assert blind_bound(network, domain, question, truth - 1e-3 * abs(truth), rounds=12) >= truth


@pytest.mark.parametrize("seed", range(20))
def test_intervals_overlap_those_of_the_cpu(seed):
    model, domain = random_model(seed)
    reports = [impact(model, domain, device=name, progress=after_rounds(20)) for name in ("cpu", "cuda")]
    for first, second in zip(*reports, strict=True):
        assert max(first.lower, second.lower) <= min(first.upper, second.upper)
        assert max(first.upper, second.upper) < math.inf
