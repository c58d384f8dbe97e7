import json
import math

import pytest
import torch
from torch import nn

import torchabstract as ta
from tests.testers.nets import cube, outputs, random_net, rational_outputs
from torchabstract import testers
from torchabstract.testers import Guarantee, Oracle, Verdict, Weights, exact, families
from torchabstract.testers.digits import exact_positive
from torchabstract.testers.evaluate import classify

CHECKS = {"zero": testers.check_zero, "or": testers.check_or}
CORRECT = [
    (families.twins, "zero"),
    (families.triples, "zero"),
    (families.or_twins, "or"),
    (families.tilt, "or"),
]


@pytest.mark.parametrize("seed", range(12))
def test_signs_agree_with_rational_arithmetic(seed):
    model = random_net([5, 6, *[4] * (seed % 3 * 5), 3], seed, bias=seed % 2, grid=2).double()
    generator = torch.Generator().manual_seed(seed)
    if seed % 3 == 0:  # from denormal to overflowing
        for tensor in model.parameters():
            tensor.data *= 2.0 ** (torch.randint(-2, 3, tensor.shape, generator=generator).double() * 511) / 3
    if seed % 4 == 1:
        del model[1]
    x = cube(5)
    truth = [[value > 0 for value in rational_outputs(model, row)] for row in x]
    assert exact_positive(Oracle(model), x).tolist() == truth
    assert classify(Oracle(model), x).tolist() == truth


def test_a_sign_that_float64_loses_is_found():
    hidden = torch.ones(3, 2, dtype=torch.float64)
    tiny = torch.tensor([1, 5e-324, -1], dtype=torch.float64)
    assert testers.check_zero([hidden, tiny]).verdict == Verdict.REJECT
    assert testers.check_or([hidden, tiny]).guarantee == Guarantee.EXACT
    assert testers.check_zero([hidden, -tiny]).guarantee == Guarantee.EXACT


@pytest.mark.parametrize("method", ["probe", "dense", "one_sided", "two_sided", "vanilla"])
def test_no_correct_network_is_rejected(method):
    for seed, (build, target) in enumerate(CORRECT * 2):
        assert CHECKS[target](build(150, 201, seed=seed), method=method, seed=seed).verdict == Verdict.ACCEPT
    half = random_net([100, 300, 1], 0)  # twins whose float sums do not cancel
    pairs = [half[0].weight.repeat(2, 1), torch.cat([half[2].weight, -half[2].weight], 1)]
    assert testers.check_zero(pairs, method=method).verdict == Verdict.ACCEPT


@pytest.mark.parametrize("method", ["probe", "one_sided", "two_sided", "exact"])
def test_the_needle_that_vanilla_misses_is_found(method):
    model = families.needle(600, 400).to_module()
    result = testers.check_zero(model, method=method)
    assert result.verdict == Verdict.REJECT and model(result.witness) > 0
    assert testers.check_zero(model, method="vanilla", samples=100).guarantee == Guarantee.CLOSE


def test_queries_are_the_distinct_weights_read_and_do_not_grow_with_the_inputs():
    for n in (2000, 20_000):
        needle, seen = families.needle(n, 300), set()

        def read(rows, cols, needle=needle, seen=seen):
            seen.update((i, j) for i in rows.tolist() for j in cols.tolist())
            return needle.matrices[0].read(rows, cols)

        result = testers.check_zero([testers.Lazy((300, n), read, 1.0), needle.matrices[1]])
        assert result.verdict == Verdict.REJECT
        assert result.queries == len(seen) + 300 == 300 * 65


def test_the_oracle_counts_overlapping_blocks_once():
    oracle = Oracle([torch.ones(6, 7), torch.ones(6)])
    oracle.block(0, [0, 1, 2], [0, 1])
    oracle.block(0, [2, 3], [1, 2])
    oracle.block(0, slice(3, 4))
    assert oracle.queries == 6 + 1 + 7


@pytest.mark.parametrize("seed", range(16))
def test_exact_verdicts_agree_with_enumeration(seed, monkeypatch):
    n, biased = 16 - seed % 8, seed % 4 == 3
    shift = [-1, -0.5, 0.5, 1][seed // 4]
    model = random_net([n, 12, *[8] * (seed % 2), 1], seed, bias=biased, grid=4, shift=shift)
    classes = outputs(model, cube(n))[0 if biased else 1 :] > 0
    for target, truth in {"zero": not classes.any(), "or": classes.all()}.items():
        expected = Guarantee.EXACT if truth else Guarantee.WITNESS
        result = CHECKS[target](model)
        assert (result.method, result.guarantee) == ("exact", expected)
        assert truth or bool(model(result.witness) > 0) == (target == "zero")
        with monkeypatch.context() as patch:  # branch and bound alone
            patch.setattr(exact, "ENUMERATION", 0)
            patch.setattr(exact, "dense", lambda trial, target: exact.Finding(Guarantee.SEARCHED))
            assert biased or testers.decide_exact(model, target).guarantee == expected


def test_a_tie_beyond_enumeration_is_settled_only_on_a_grid():
    assert testers.decide_exact(families.tilt(40, 4, gamma=0.5), "or").guarantee == Guarantee.EXACT
    rows = torch.ones(2, 40)
    assert testers.decide_exact([rows, [1, -1]]).guarantee == Guarantee.EXACT
    assert testers.decide_exact([rows.double() / 3, [0.1, -0.1]], timeout=1).verdict == Verdict.UNDECIDED
    assert testers.decide_exact(families.twins(2000, 2000)).verdict == Verdict.UNDECIDED


def test_with_biases_the_zero_input_counts():
    step = Weights([torch.ones(1, 50), torch.ones(1)], [[-0.5], None])
    result = testers.check_or(step)
    assert result.verdict == Verdict.REJECT and not result.witness.any() and "always-on" in str(result)
    assert testers.check_near_constant(step, [1]).verdict == Verdict.ACCEPT


def test_probe_says_that_a_bias_can_hide_dense_violations():
    step = Weights([torch.ones(1, 500), torch.ones(1)], [[-100.0], None])
    assert "vanilla" in testers.check_zero(step, method="probe").notes[-1]
    assert testers.check_zero(step, method="vanilla").verdict == Verdict.REJECT


@pytest.mark.parametrize("threshold", [100, 150, 250, 299.5])
def test_the_default_also_runs_dense_inputs(threshold):
    step = Weights([torch.ones(1, 300), torch.ones(1)], [[-threshold], None])
    for result in testers.check_zero(step), testers.check_zero(step, inputs=8, budget=10**6):
        assert result.verdict == Verdict.REJECT and result.witness.sum() > threshold
    assert testers.check_zero(step, method="probe").verdict == Verdict.ACCEPT


def test_the_default_rejects_a_trained_classifier_that_says_1_on_half_of_all_inputs():
    x = torch.randint(2, (512, 300), generator=torch.Generator().manual_seed(0)).float()
    model = random_net([300, 16, 1], 0, bias=True)
    model[0].weight.data /= 20
    for _ in range(100):
        logits = model(x - 0.5)[:, 0]
        model.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, (x.mean(1) > 0.5).float()).backward()
        for tensor in model.parameters():
            tensor.data -= 0.2 * tensor.grad
    model[0].bias.data -= model[0].weight.data.sum(1) / 2
    assert 0.4 < (model(x) > 0).float().mean() < 0.6
    assert testers.check_zero(model, method="probe").verdict == Verdict.ACCEPT
    result = testers.check_zero(model)
    assert result.verdict == Verdict.REJECT and model(result.witness) > 0


def test_the_default_bounds_its_misses_unless_the_network_is_huge():
    assert testers.check_zero(families.twins(100, 100)).guarantee == Guarantee.CLOSE
    assert testers.check_zero(families.twins(20_000, 7000)).method == "probe"


class OnMps(torch.Tensor):
    """As there, one copy that both moves and converts writes nothing."""

    def to(self, *args, **named):
        moved = torch.Tensor.to(self, *args, **named).as_subclass(torch.Tensor)
        return moved if moved.dtype == self.dtype else torch.zeros_like(moved)

    def detach(self):
        return self


def test_weights_are_moved_before_they_are_converted():
    matrices = [torch.ones(3, 4).as_subclass(OnMps), torch.ones(3)]
    assert testers.check_zero(matrices, device="cpu").verdict == Verdict.REJECT


def test_two_logits_become_their_difference_and_several_outputs_stay_apart():
    matrices = [torch.ones(4, 100), torch.ones(9, 4), torch.tensor([[2.0], [1.0]]).repeat(1, 9)]
    assert testers.check_zero(matrices).verdict == Verdict.ACCEPT
    assert testers.check_or(matrices).verdict == Verdict.REJECT
    assert testers.check_near_constant(matrices, [1, 1], repeats=3).verdict == Verdict.ACCEPT
    result = testers.check_near_constant(matrices, [1, 0], repeats=3)
    assert result.verdict == Verdict.REJECT and Weights(matrices).to_module()(result.witness)[1] > 0


def test_a_budget_is_kept_and_rejects_statistically():
    result = testers.check_zero(families.tilt(500, 5000, gamma=0.5), budget=60_000)
    assert result.verdict == Verdict.REJECT_STATISTICAL and result.queries <= 60_000
    correct = families.twins(200, 3000)
    runs = [testers.check_zero(correct, budget=600, inputs=8, units=16, seed=seed) for seed in range(100)]
    assert sum(run.verdict != Verdict.UNDECIDED for run in runs) <= 5
    assert max(run.queries for run in runs) <= 600
    assert "bound=" in str(testers.check_zero(correct.to_module(), budget=20_000))
    assert testers.check_zero(correct, budget=10).queries == 0


def test_an_accept_without_a_bound_says_so():
    result = testers.check_zero(families.twins(100, 100), method="probe")
    assert result.guarantee == Guarantee.SEARCHED
    assert all("no bound" in text for text in (str(result), repr(result), json.dumps(result.to_dict())))
    few = testers.check_zero(families.twins(100, 100), method="vanilla", samples=29)
    assert few.guarantee == Guarantee.SEARCHED and math.ceil(math.log(20) / 0.1) == 30
    assert (
        testers.check_zero(families.twins(12, 40), method="two_sided", delta=0.6).guarantee == Guarantee.CLOSE
    )
    assert testers.check_zero(families.twins(100, 100), timeout=0).verdict == Verdict.UNDECIDED


def test_an_unknown_distribution_is_refused_and_vanilla_takes_the_data():
    pair = families.parity_pair(200, 2000)
    with pytest.raises(ta.ArgumentError, match=r"n\^\(1-1/k\)"):
        testers.check_zero(pair.no, data=pair.data)
    assert testers.check_zero(pair.no, method="vanilla", data=pair.data).verdict == Verdict.REJECT
    assert testers.check_zero(pair.yes, method="vanilla", data=pair.data).guarantee == Guarantee.CLOSE


@pytest.mark.parametrize(
    "options",
    [
        {"eps": 0},
        {"eps": 1},
        {"delta": math.nan},
        {"risk": "x"},
        {"seed": -1},
        {"method": "best"},
        {"budget": 1.5},
        {"timeout": -1},
        {"device": "abacus"},
        {"device": "meta"},
        {"inputs": 0},
        {"samples": 5},
        {"repeats": 10**9},
        {"method": "two_sided", "eps": 0.5},
        {"method": "vanilla", "data": [[2] * 30]},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ta.ArgumentError, match=list(options)[-1]):
        testers.check_zero(families.twins(30, 30), **options)


def test_runs_repeat_in_any_mode_and_leave_no_trace():
    model = random_net([80, 200, 1], 0, bias=True)
    state, first = torch.get_rng_state(), testers.check_zero(model, seed=None)
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert torch.equal(testers.check_zero(model, seed=first.seed).witness, first.witness)
    assert testers.repair(model).model is not model
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, model.parameters(), random_net([80, 200, 1], 0, bias=True).parameters()))


def test_the_default_device_is_not_used():
    model = families.needle(100, 100).to_module()
    with torch.device("meta"):
        assert testers.check_zero(model).verdict == Verdict.REJECT
        assert testers.repair(model).disagreement.value == 0
        assert testers.junta_report(model, samples=64).relevant


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("method", ["probe", "one_sided", "two_sided", "vanilla"])
def test_a_gpu_gives_the_same_verdicts(method):
    for build in (families.twins, families.needle):
        model: nn.Module = build(300, 300).to_module()
        verdict = testers.check_zero(model, method=method).verdict
        assert testers.check_zero(model, method=method, device="cuda").verdict == verdict
        assert Oracle(model.cuda()).device.type == "cuda"
        assert testers.check_zero(model, method=method).verdict == verdict
        assert testers.repair(model).disagreement.value == 0
