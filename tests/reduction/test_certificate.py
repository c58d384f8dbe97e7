import copy
import functools
import itertools
import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import torchabstract as ta
from tests.reduction.models import example, grid, linear, mlp, true_error
from torchabstract.capture import lower
from torchabstract.reduction.stored import weights_hash

FIXTURE = Path(__file__).with_name("certificate_v1.json")


@pytest.fixture(scope="module")
def case():
    model, domain = example()
    return model, ta.reduce(model, domain, max_error=0.02)


def stored_models():
    return linear([2.0, 0.25, -1.0], 0.5), linear([2.0, -1.0], 0.625)


def test_a_version_1_certificate_still_loads_and_proves():
    certificate = ta.Certificate.load(FIXTURE)
    assert (certificate.kept, certificate.fill, certificate.max_error) == ([0, 2], {1: 0.5}, 0.2)
    assert certificate.domain == ta.Domain([0, 0, -1], [1, 1, 1], ["speed", "größe", "slope"])
    assert certificate.to_dict() == json.loads(FIXTURE.read_text())
    assert ta.check(*stored_models(), FIXTURE)


@pytest.mark.parametrize("name", ["relu", "leaky", "softmax", "sigmoid", "constant", "mixed"])
def test_files_of_version_1_still_check(name):
    folder = FIXTURE.with_name("version_1")
    model, reduced = ta.load(folder / f"{name}.original.onnx"), ta.load(folder / f"{name}.onnx")
    outcome = ta.check(model, reduced, folder / f"{name}.certificate.json")
    assert outcome, outcome


@pytest.mark.parametrize("failing", ["fsync", "replace"])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_failed_save_leaves_the_old_pair(case, tmp_path, monkeypatch, failing, earlier):
    model, small = case
    path, real = tmp_path / "small.onnx", getattr(os, failing)
    if earlier:
        ta.reduce(model, small.certificate.domain, drop=["a"]).save(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ta.FileError, match="no folder"):
        small.save(path, tmp_path / "absent" / "small.json")
    for place in range(2):
        calls = itertools.count()

        def full(*arguments, place=place, calls=calls):
            if next(calls) == place:
                raise OSError(28, "No space left on device")
            real(*arguments)

        monkeypatch.setattr(os, failing, full)
        with pytest.raises(ta.FileError, match="No space"):
            small.save(path)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("made", "words"),
    [({"logits": True}, "the logit"), ({"output": [1e-6]}, "the sum of the outputs weighted by (1e-06)")],
)
def test_a_gate_pins_the_output_and_the_logits(made, words):
    model, domain = mlp([3, 4, 1], faint=[0], tail=[nn.Sigmoid()]), ta.Domain.binary(3)
    small = ta.reduce(model, domain, drop=[0], **made)
    check = functools.partial(ta.check, model, small.model, small.certificate)
    for gate in ({"domain": domain}, {"max_error": 1.0}, {"output": 0}):
        outcome = check(**gate)
        assert outcome.verdict == "failed" and f"is about {words}, not " in outcome.reason
    for outcome in (check(), check(domain=domain, max_error=1.0, **made)):
        assert outcome and f"{words} stays within" in outcome.reason


def test_a_gate_takes_other_words_for_the_same_output():
    model, domain = mlp([3, 4, 2]), ta.Domain.binary(3)
    small = ta.reduce(model, domain, drop=[0], output=1, logits=True)
    check = functools.partial(ta.check, model, small.model, small.certificate, domain=domain)
    assert check(output=-1) and check(output=[0, 1])
    assert not check() and not check(output=0)


RUNNER = """
import json, sys
import numpy as np, onnxruntime
sys.modules["torchabstract"] = sys.modules["torch"] = None
for name in sys.argv[1:]:
    claim, (x, y) = json.load(open(f"{name}.certificate.json")), np.load(f"{name}.npz").values()
    (z,) = onnxruntime.InferenceSession(f"{name}.onnx").run(None, {"x": x[:, claim["kept"]]})
    assert claim["lower"] / 2 <= abs(z - y).max() <= claim["error"], name
"""


def test_saved_models_run_within_their_error_without_torchabstract(tmp_path):
    pytest.importorskip("onnxruntime")
    import numpy as np

    domain = ta.Domain.binary(5)
    cases = {
        "plain": (mlp([5, 8, 2]), [1]),
        "leaky": (mlp([5, 8, 8, 1], activation=lambda: nn.LeakyReLU(0.3)), [0, 4]),
        "scaled": (nn.Sequential(nn.BatchNorm1d(5), mlp([5, 8, 3]), nn.Softmax(-1)).eval(), [2]),
        "double": (mlp([5, 8, 1], activation=nn.PReLU).double(), [3]),
        "constant": (mlp([5, 8, 1]), range(5)),
    }
    for name, (model, drop) in cases.items():
        small, path = ta.reduce(model, domain, drop=drop), tmp_path / f"{name}.onnx"
        small.save(path)
        x = grid(domain).to(small.witness.dtype)
        np.savez(tmp_path / name, x.numpy(), model(x).detach().numpy())
        assert ta.Certificate.load(tmp_path / f"{name}.certificate.json") == small.certificate
        assert ta.check(model, ta.load(path), tmp_path / f"{name}.certificate.json"), name
    subprocess.run([sys.executable, "-c", RUNNER, *cases], cwd=tmp_path, check=True)


def test_the_error_covers_a_file_that_merges_two_layers(tmp_path):
    model, domain = mlp([2, 2, 1, 1], activation=nn.Identity), ta.Domain([0, 0], [1, 1])
    model[1], model[3] = nn.PReLU(2), nn.ReLU()
    model[1].weight.data = torch.tensor([0.0, 1.0])  # the ReLU is dead, which leaves a layer with no kink
    model[0].weight.data, model[0].bias.data = torch.tensor([[1.0, 0], [0.3, 0]]), torch.tensor([-2.0, 0.1])
    model[2].weight.data, model[2].bias.data = torch.tensor([[1.0, 0.7]]), torch.tensor([-0.1])
    small = ta.reduce(model, domain, drop=[1])
    small.save(tmp_path / "small.onnx")
    assert small.certificate.neurons == ((1,), (0,))
    assert ta.check(model, ta.load(tmp_path / "small.onnx"), small.certificate)


def nudged(module):
    module = copy.deepcopy(module)
    weight = module[0].weight.data
    weight[0, 0] = weight[0, 0].nextafter(weight[0, 0] + 1)
    return module


def test_a_change_of_one_bit_in_either_model_fails(case):
    model, small = case
    assert "the model is not" in ta.check(nudged(model), small.model, small.certificate).reason
    assert "the reduced model is not" in ta.check(model, nudged(small.model), small.certificate).reason
    assert ta.check(mlp([3, 1]), small.model, small.certificate).verdict == "failed"


def test_a_reduced_model_in_a_narrower_dtype_fails_although_its_weights_are_the_same():
    model = linear([1.0, 0.0]).double()
    small = ta.reduce(model, ta.Domain([0, 0], [1000, 1]), drop=[1])
    assert ta.check(model, small.model, small.certificate)
    assert "takes torch.float32" in ta.check(model, small.model.float(), small.certificate).reason


def test_the_gate_can_insist_on_its_own_domain_and_error(case):
    model, small = case
    claim = small.certificate
    assert ta.check(model, small.model, claim, domain=claim.domain, max_error=0.02)
    assert not ta.check(model, small.model, claim, max_error=claim.lower)
    assert not ta.check(model, small.model, claim, domain=claim.domain.replace(integer=False))


def test_the_gate_takes_a_domain_that_contains_its_own():
    model, names = linear([1.0, 0.01]), ["radius", "texture"]
    proved = ta.Domain(torch.tensor([6.981, 0]), torch.tensor([28.11, 1]), names)  # float32: 6.980999946
    small = ta.reduce(model, proved, drop=["texture"])
    check = functools.partial(ta.check, model, small.model, small.certificate)
    assert check(domain=ta.Domain([6.981, 0], [28.11, 1], names))
    assert check(domain=ta.Domain([7, 0], [8, 1], names, integer=True))
    assert check(domain=proved.replace(constraints=[ta.Constraint({"radius": 1, "texture": 1}, upper=9)]))
    outcome = check(domain=ta.Domain([6.97, 0], [28.11, 1], names))
    assert outcome.verdict == "failed"
    assert all(word in outcome.reason for word in ("radius", "6.97", "6.98"))


@pytest.mark.parametrize(("tail", "width"), [(nn.Sigmoid(), 1), (nn.Softmax(-1), 1), (nn.Tanh(), 2)])
def test_the_error_on_a_probability_is_at_most_1(tail, width):
    model, domain = mlp([12, 32, 32, 2], tail=[tail]), ta.Domain([-3000] * 12, [3000] * 12)
    small = ta.reduce(model, domain, drop=range(6), timeout=0)
    assert small.error == width and all(point.error <= width for point in small.tradeoff)
    assert true_error(model, small, domain.sample(500, torch.Generator().manual_seed(0))) <= width
    assert ta.check(model, small.model, small.certificate, timeout=0).upper == width
    louder = nn.Sequential(*small.model, linear([3.0, 0.0]))
    louder[-1].weight.data, louder[-1].bias.data = 3 * torch.eye(2), torch.zeros(2)
    claim = replace(small.certificate, reduced_hash=weights_hash(lower(louder).network), lower=0.0)
    assert not ta.check(model, louder, claim, timeout=0)


def test_the_error_covers_a_float32_file_whose_inputs_are_not_rounded_to_half(tmp_path):
    model, domain = linear([1.0, 0.0]).half(), ta.Domain([1024, 0], [1040, 1])
    small = ta.reduce(nn.Sequential(model), domain, drop=[1])
    small.save(tmp_path / "small.onnx")
    file, x = ta.load(tmp_path / "small.onnx"), grid(domain, 200).float()
    assert 0.45 < (file(x[:, :1]) - model(x.half())).abs().max() <= small.error < math.inf
    assert ta.check(nn.Sequential(model), file, small.certificate)


def test_an_edited_claim_is_never_taken_on_trust(case):
    model, small = case
    claim = small.certificate
    harmless = grid(claim.domain)[0]
    edits = [
        {"error": 0.99 * claim.lower},
        {"error": 0.99 * claim.lower, "lower": 0.0, "witness": tuple(harmless.tolist())},
        {"error": 1.00001 * claim.lower, "rounding": 0.0},
        {"lower": 2 * claim.error},
        {"domain": claim.domain.replace(upper=[9] * 6)},
        {"fill": dict.fromkeys(claim.fill, 1.0)},
        {"fill": dict.fromkeys(claim.fill, 2.0)},
        {"fill": {0: 0.5, 1: 0.5}},
        {"fill": {}},
        {"shift": (1.0,)},
        {"shift": ()},
        {"witness": (0.5,) * 6},
        {"neurons": tuple(layer[1:] for layer in claim.neurons)},
        {"neurons": ((99,), (0,))},
        {"output": (-1.0,)},
    ]
    for edit in edits:
        assert not ta.check(model, small.model, replace(claim, **edit)), edit


def test_a_changed_reduced_model_fails_even_with_a_matching_hash(case):
    model, small = case
    other = copy.deepcopy(small.model)
    other[0].weight.data[:, 0] += 0.5 * (1 - small.witness[small.kept[0]])
    other[-1].bias.data += 1e-4
    claim = replace(small.certificate, reduced_hash=weights_hash(lower(other).network))
    assert not ta.check(model, other, claim)


def test_a_neuron_that_is_called_dead_must_be():
    model, domain = mlp([2, 2, 1]), ta.Domain([0, 0], [1, 1])
    model[0].weight.data, model[0].bias.data = torch.tensor([[1.0, 0], [1, 0]]), torch.tensor([0.0, -1.5])
    small = ta.reduce(model, domain, drop=[1])
    assert small.certificate.neurons == ((0,),) and ta.check(model, small.model, small.certificate)
    assert not ta.check(model, small.model, replace(small.certificate, domain=domain.replace(upper=[2, 1])))


def test_too_little_time_is_undecided():
    model, domain = mlp([8, 16, 16, 1]), ta.Domain([0] * 8, [1] * 8)
    small = ta.reduce(model, domain, drop=[0, 1], rtol=0.5)
    outcome = ta.check(model, small.model, small.certificate, timeout=0)
    assert outcome.verdict == "undecided" and not outcome and "raise the timeout" in str(outcome)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"version": 3}, "format version 3"),
        ({"version": "2"}, "without quotes"),
        ({"domain": {"inputs": [{"lower": 0}]}}, 'in its "domain", .*`upper`'),
        ({"format": "torchabstract.report"}, "torchabstract reduce"),
        ({"kept": [0, 1]}, '"kept" does not list'),
        ({"kept_names": ["slope", "speed"]}, '"kept_names" does not list'),
        ({"dropped": [{"position": 1, "name": "speed", "fill": 0.5}]}, "not at position 1"),
        ({"error": -1}, ">= 0.0 at `error`"),
        ({"error": None}, "got `null` at `error`"),
        ({"error": float("nan")}, "at `error`"),
        ({"witness": [0]}, "3 numbers"),
    ],
)
def test_a_malformed_certificate_is_refused_by_name(tmp_path, edit, message):
    (path := tmp_path / "c.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | edit))
    with pytest.raises(ta.FileError, match=message):
        ta.Certificate.load(path)


def places(data, path=()):
    children = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    return [path] * bool(path) + [place for key, child in children for place in places(child, (*path, key))]


SCALARS = (
    st.none() | st.booleans() | st.integers(-3, 3) | st.just(10**400) | st.floats() | st.text(max_size=3)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.data())
def test_any_damage_gives_an_error_or_a_true_verdict(draw):
    data = json.loads(FIXTURE.read_text())
    *path, last = draw.draw(st.sampled_from(places(data)))
    holder = data
    for key in path:
        holder = holder[key]
    if draw.draw(st.booleans()):
        holder[last] = draw.draw(VALUES)
    else:
        del holder[last]
    model, reduced = stored_models()
    try:
        claim = ta.Certificate.from_dict(data)
        outcome = ta.check(model, reduced, claim, timeout=1)
    except ta.Error:
        return
    if outcome:
        x = grid(claim.domain.inward(torch.float32), 2).float()
        assert (model(x) - reduced(x[:, claim.kept])).abs().max() <= claim.error
