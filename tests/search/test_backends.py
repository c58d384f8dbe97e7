"""Whole searches in machine code, in torch, on other processors and under odd settings of the process."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.lanes.backends import haswell
from tests.lanes.card import CARD, PretendCard
from tests.search.oracles import after_rounds, by_torch, precise_value, refined
from tests.search.regions import allows, random_region
from tests.solvers import networks as listed
from tests.soundness.networks import random_case, random_question
from torchabstract import Domain, lanes, search
from torchabstract.activations import KINK, kind_of
from torchabstract.budget import Budget
from torchabstract.lanes import workers
from torchabstract.network import Head, Network
from torchabstract.question import Question, Stop
from torchabstract.search import pool
from torchabstract.search.problem import Problem

SHAPES = ["box", "box", "box", "both", "union", "box"]


@functools.cache
def case(seed):
    """A network, a domain, some questions and values that they reach."""
    (network, domain), rng = random_case(seed), random.Random(seed)
    if (shape := SHAPES[seed % len(SHAPES)]) != "box":
        domain = random_region(domain, shape, torch.Generator().manual_seed(seed))
    questions = [random_question(network, domain, rng, own_box=seed % 6 == 5) for _ in range(2)]
    best = [refined(by_torch(network), domain, question)[0] for question in questions]
    return (
        network,
        domain,
        questions,
        [precise_value(network, *own) for own in zip(questions, best, strict=True)],
    )


def solved(seed, rounds=6, move=lambda network: network, **options):
    network, domain, questions, _ = case(seed)
    return search.solve(
        move(network), domain, questions, Stop(Budget()), progress=after_rounds(rounds), **options
    )


def assert_valid(seed, answers):
    network, domain, questions, values = case(seed)
    for question, answer, value in zip(questions, answers, values, strict=True):
        assert answer.lower <= precise_value(network, question, answer.witness)
        assert value <= answer.upper < np.inf
        assert question.within is not None or allows(domain.inward(network.dtype), question, answer.witness)


def ends(answers):
    return [(answer.lower, answer.upper) for answer in answers]


@pytest.mark.parametrize("seed", range(6))
def test_torch_bounds_the_neurons_as_machine_code_does(seed):
    network, domain, (question, _), _ = case(seed)
    compiled = search.neuron_bounds(network, domain, question)
    with lanes.interpreted():
        torch.testing.assert_close(
            search.neuron_bounds(network, domain, question), compiled, rtol=1e-5, atol=1e-7
        )


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_torch_searches_about_as_well_as_machine_code(seed):
    compiled = solved(seed, 4)
    with lanes.interpreted():
        assert_valid(seed, answers := solved(seed, 4))
    for first, second in zip(compiled, answers, strict=True):
        assert second.upper == pytest.approx(first.upper, rel=0.2, abs=1e-6)


def test_eight_lanes_give_what_sixteen_do(monkeypatch):
    monkeypatch.setattr(Problem, "_working_dtype", lambda _: torch.float32)  # one compilation is enough
    own = [solved(seed) for seed in range(6)]
    with haswell():
        for seed in range(6):
            assert_valid(seed, answers := solved(seed))
            torch.testing.assert_close(ends(answers), ends(own[seed]), rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_no_kernel_reads_working_memory_that_it_has_not_written(seed, monkeypatch):
    """In torch such a number would be a NaN, which bounds ignore. In machine code it would count."""
    expected, run = ends(solved(seed)), workers._run

    def on_litter(function, words, byte):
        workers._local.span[2].fill(byte)
        run(function, words)

    for byte in 0x00, 0x3F, 0xC7, 0xFF:
        monkeypatch.setattr(workers, "_run", functools.partial(on_litter, byte=byte))
        assert ends(solved(seed)) == expected


@pytest.mark.parametrize("seed", range(12))
def test_threads_on_one_tree_give_valid_and_repeatable_answers(seed):
    assert_valid(seed, answers := solved(seed, threads=3))
    assert ends(solved(seed, threads=3)) == ends(answers)


def test_searches_in_several_threads_do_not_disturb_each_other():
    expected = [ends(solved(seed)) for seed in range(6)]
    with ThreadPoolExecutor(3) as threads:
        assert list(map(ends, threads.map(solved, range(6)))) == expected


@contextmanager
def odd_settings():
    """A tensor that is made without a device has no numbers here."""
    torch.set_default_dtype(torch.float16)
    torch.set_flush_denormal(True)
    try:
        with torch.device("meta"), torch.autocast("cpu"):
            yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("seed", "backend"), [*((seed, nullcontext) for seed in range(6)), (0, lanes.interpreted)]
)
def test_the_defaults_of_torch_do_not_matter(seed, backend):
    with backend():
        expected = ends(solved(seed, 3))
        with odd_settings():
            found = ends(solved(seed, 3))
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-30)


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(pool, "_untouched", lambda like, count: like.new_empty(count, *like.shape[1:]))

    @contextmanager
    def context():
        with lanes.interpreted(), PretendCard():
            yield

    return context


def test_the_pretended_card_refuses_a_mixture(card):
    with card(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(2).to(CARD).exp()[:1] + torch.ones(1)


@pytest.mark.parametrize("shape", ["box", "union"])
def test_no_tensor_of_the_cpu_meets_one_of_the_card(shape, card):
    generator, mixing = torch.Generator().manual_seed(0), torch.eye(3).double()
    hidden, last = listed.random_network([4, 3, 3], generator).layers
    domain = Domain([-1, -1, 0, 0], [1] * 4, integer=[False, False, True, True], one_hot={"kind": [2, 3]})
    question = Question((0, 1), mixing[:1], mixing[0, :2])
    if shape == "box":
        hidden = replace(hidden, kind=torch.tensor([KINK, kind_of("elu"), kind_of("elu")]))
    else:
        domain = random_region(domain, shape, generator)
    network = Network((hidden, last), Head("softmax", mixing, mixing[0]))
    with card():
        moved = network.to(CARD)
        (answer,) = search.solve(moved, domain, [question], Stop(Budget()), progress=after_rounds(3))
        value, pair = search.replay(moved, domain, question, answer.witness)
        assert CARD not in (pair.device, answer.witness.device)
    assert value <= precise_value(network, question, answer.witness) <= answer.upper


@pytest.mark.parametrize("seed", [0, 2])
def test_enumeration_and_maximize_run_on_the_card(seed, card):
    network, domain, question = listed.random_case(seed)
    domain = domain.replace(step=None)
    with card():
        (answer,) = search.solve(network.to(CARD), domain, [question], Stop(Budget()))
        top = search.maximize(network.to(CARD), domain, Stop(Budget()))
    assert answer.lower <= listed.enumerate_answer(network, domain, question) <= answer.upper
    assert top.lower <= network(top.witness[0])[0] <= top.upper
