"""The passes and the three approximations, against the model itself and against interval propagation."""

import copy
import io
import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torchabstract as ta
from tests.solvers.networks import chain, random_network
from torchabstract.capture import to_module
from torchabstract.export import onnx_bytes
from torchabstract.network import Layer, Network
from torchabstract.passes import Color
from torchabstract.question import output_rows

TIGHT = {"rtol": 1e-9, "atol": 1e-9}


@st.composite
def cases(draw, slopes=((0.0,), (0.0, 0.1, 1.0, -1.0))):
    """A model of up to five hidden layers with zero weights, a box, some inputs, an output and points."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    n, m = draw(st.integers(2, 5)), draw(st.integers(1, 3))
    hidden = draw(st.lists(st.integers(1, 6), max_size=5))
    network = random_network([n, *hidden, m], generator, draw(st.sampled_from(slopes)))
    zeros = draw(st.sampled_from([0.0, 0.3, 0.7]))
    for layer in network.layers:
        layer.weight[torch.rand(layer.weight.shape, generator=generator) < zeros] = 0
    ends = (3 * torch.randn(2, n, generator=generator, dtype=torch.float64)).sort(0).values
    domain = ta.Domain(*ends)
    removed = sorted(draw(st.sets(st.integers(0, n - 1), min_size=1, max_size=n - 1)))
    weights = st.lists(st.sampled_from([-2.0, 0.0, 0.5, 1.0]), min_size=m, max_size=m)
    output = draw(st.none() | st.integers(0, m - 1) | weights)
    x = domain.sample(64, generator)
    x[:32] = ends[0].where(torch.rand(32, n, generator=generator) < 0.5, ends[1])
    return to_module(network, torch.float64), domain, removed, output, x


def without(x, removed):
    return x[:, [i for i in range(x.shape[1]) if i not in removed]]


def colors(gm):
    return {node.target: node.meta["colors"] for node in gm.graph.nodes if "colors" in node.meta}


def split_graph(model, output=None):
    gm = ta.trace(model)
    ta.passes.color(gm, output)
    ta.passes.split(gm)
    return gm


@given(cases())
def test_coloring_and_splitting_keep_the_function_and_leave_no_neuron_colorless(case):
    model, _, _, output, x = case
    gm = ta.trace(model)
    ta.passes.color(gm, output)
    torch.testing.assert_close(gm(x), model(x), **TIGHT)
    ta.passes.split(gm)
    torch.testing.assert_close(gm(x), model(x), **TIGHT)
    for _ in range(2):
        assert not any(Color.COLORLESS in layer for name, layer in colors(gm).items() if name != "x")
        ta.passes.color(gm, output)  # from the weights alone


@given(cases())
def test_raising_a_green_neuron_never_lowers_the_output(case):
    model, _, _, output, x = case
    gm = split_graph(model, output)
    rows = output_rows(output, model(x).shape[1])
    before = gm(x) @ rows.T
    for name, layer in gm.named_children():
        if name.startswith(("green", "red")):
            nudge = 0.5 if name.startswith("green") else -0.5
            layer.bias.data += nudge
            assert (gm(x) @ rows.T >= before - 1e-9).all()
            layer.bias.data -= nudge


@given(cases())
def test_the_approximations_enclose_the_model_and_onnxruntime_agrees_with_them(case):
    model, domain, removed, output, x = case
    modules = [
        make(model, domain, removed, output)
        for make in (ta.overapproximate, ta.underapproximate, ta.difference)
    ]
    over, under, gap = values = [module(without(x, removed)).detach() for module in modules]
    y = model(x)
    y = y @ output_rows(output, y.shape[1]).T
    assert over.shape == y.shape
    assert (under - 1e-9 <= y).all() and (y <= over + 1e-9).all()
    torch.testing.assert_close(gap, over - under, **TIGHT)
    for module, value in zip(modules, values, strict=True):
        (exported,) = onnxruntime.InferenceSession(onnx_bytes(module)).run(
            None, {"x": without(x, removed).numpy()}
        )
        np.testing.assert_allclose(exported, value, **TIGHT)


@given(cases(slopes=[(0.0,)]))
def test_the_approximations_are_the_interval_propagation_of_the_removed_inputs(case):
    model, domain, removed, _, x = case
    layers = [(layer.weight.detach(), layer.bias.detach()) for layer in model[::2]]
    network = Network((*(Layer.relu(*layer) for layer in layers[:-1]), Layer.affine(*layers[-1])))
    low, high = x.clone(), x.clone()
    low[:, removed], high[:, removed] = domain.lower[removed], domain.upper[removed]
    least, most = network.intervals(low, high)[-1]
    torch.testing.assert_close(ta.overapproximate(model, domain, removed)(without(x, removed)), most, **TIGHT)
    torch.testing.assert_close(
        ta.underapproximate(model, domain, removed)(without(x, removed)), least, **TIGHT
    )


@pytest.fixture
def small():
    """Hidden neuron 0 of the first layer feeds both the green and the red neuron of the second."""
    layers = [([[1, -1], [2, 0]], [0, 1]), ([[1, 3], [2, 0]], [0, 0]), ([[1, -1]], [0])]
    return to_module(chain(layers), torch.float32)


def test_a_hand_worked_network(small):
    gm = ta.trace(small)
    ta.passes.color(gm)
    assert colors(gm) == {
        "x": ("colorless", "colorless"),
        "linear0": ("colorless", "green"),
        "linear1": ("green", "red"),
        "linear2": ("green",),
    }
    ta.passes.split(gm)
    assert gm.green0.weight.tolist() == [[1, -1], [2, 0]]
    assert gm.red0.weight.tolist() == [[1, -1]]
    assert (gm.green1.weight.tolist(), gm.red1.weight.tolist()) == ([[1, 3, 0]], [[0, 0, 2]])
    ta.passes.remove_inputs(gm, ta.Domain([-1, -2], [1, 3]), [1], bound="upper")
    assert (gm.green0.bias.tolist(), gm.red0.bias.tolist()) == ([2, 1], [-3])
    assert gm.green0.in_features == 1


def test_inputs_can_be_removed_one_after_another():
    model = to_module(random_network([4, 5, 5, 2], torch.Generator().manual_seed(0)), torch.float64)
    domain = ta.Domain([-1] * 4, [2] * 4, names=["a", "b", "c", "d"])
    gm = split_graph(model, 1)
    ta.passes.remove_inputs(gm, domain, ["b"], bound="lower")
    ta.passes.remove_inputs(gm, domain.subset([0, 2, 3]), ["d"], bound="lower")
    x = torch.rand(20, 2, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    torch.testing.assert_close(gm(x), ta.underapproximate(model, domain, [1, 3], output=1)(x))


def test_without_any_input_left_the_bounds_are_constants(small):
    domain, nothing = ta.Domain.binary(2), torch.empty(3, 0)
    y = small(torch.tensor(list(itertools.product([0.0, 1.0], repeat=2))))
    assert (ta.overapproximate(small, domain, None)(nothing) >= y.max()).all()
    assert (ta.difference(small, domain, [0, 1])(nothing) >= y.max() - y.min()).all()


def test_a_pass_names_its_missing_precondition_and_leaves_the_graph_alone(small):
    gm, domain = ta.trace(small), ta.Domain.binary(2)
    with pytest.raises(ta.ArgumentError, match="ta.trace"):
        ta.passes.color(small)
    with pytest.raises(ta.ModelError, match="color"):
        ta.passes.split(gm)
    with pytest.raises(ta.ModelError, match="color"):
        ta.passes.remove_inputs(gm, domain, [0])
    ta.passes.color(gm)
    code = gm.code
    with pytest.raises(ta.ModelError, match="split"):
        ta.passes.remove_inputs(gm, domain, [0])
    with pytest.raises(ta.ArgumentError, match="bound"):
        ta.passes.remove_inputs(gm, domain, [0], bound="top")
    assert gm.code == code


def test_weights_edited_after_the_split_are_noticed(small):
    gm = split_graph(small)
    gm.red1.weight.data[0, 0] = 5
    with pytest.raises(ta.ModelError, match="split"):
        ta.passes.remove_inputs(gm, ta.Domain.binary(2), [0])


@pytest.mark.parametrize("head", [nn.Sigmoid(), nn.Tanh()])
def test_a_final_sigmoid_or_tanh_stays_unless_logits_are_asked_for(head):
    generator = torch.Generator().manual_seed(0)
    body = to_module(random_network([3, 6, 2], generator), torch.float64)
    model = nn.Sequential(body, head, to_module(random_network([2, 2], generator), torch.float64))
    domain = ta.Domain([-1] * 3, [1] * 3)
    x = domain.sample(200, generator)
    with pytest.raises(ta.ModelError, match=f"has {type(head).__name__.lower()}"):
        ta.difference(model, domain, [2], logits=True)
    for source, reference, logits in ((model, model, False), (model[:2], body, True)):
        makers = ta.overapproximate, ta.underapproximate, ta.difference
        over, under, gap = (make(source, domain, [2], logits=logits)(x[:, :2]) for make in makers)
        assert (under <= reference(x)).all() and (reference(x) <= over).all()
        torch.testing.assert_close(gap, over - under)


def test_a_softmax_is_refused_with_the_fix():
    model = nn.Sequential(
        to_module(random_network([2, 3, 2], torch.Generator()), torch.float32), nn.Softmax(-1)
    )
    with pytest.raises(ta.ModelError, match="logits=True"):
        ta.difference(model, ta.Domain.binary(2), [0])
    assert ta.difference(model, ta.Domain.binary(2), [0], logits=True)(torch.ones(1, 1)).shape == (1, 2)


@pytest.mark.parametrize("make", [ta.overapproximate, ta.underapproximate, ta.difference])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_results_are_ordinary_modules_and_nothing_else_changes(small, make, mode):
    weights, random_state = copy.deepcopy(small.state_dict()), torch.get_rng_state()
    with mode():
        module = make(small, ta.Domain([0, 0], [1.01, 1.01]), [1])
    torch.testing.assert_close(small.state_dict(), weights, rtol=0, atol=0)
    assert torch.get_rng_state().equal(random_state)
    x = torch.linspace(0, 1, 5)[:, None]
    assert module(x).equal(make(small, ta.Domain([0, 0], [1.01, 1.01]), [1])(x))
    module(x).sum().backward()
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    assert torch.load(file, weights_only=False)(x).equal(module(x))
    assert copy.deepcopy(module).to("meta")(x.to("meta")).shape == (5, 1)


def test_the_drawing_shows_every_neuron_and_edge(small):
    from matplotlib.figure import Figure

    ax = ta.passes.draw(split_graph(small), ax=Figure().add_subplot())
    edges, neurons = ax.collections[:3], ax.collections[3:]
    assert [len(layer.get_offsets()) for layer in neurons] == [2, 3, 2, 1]
    assert [len(layer.get_segments()) for layer in edges] == [5, 3, 2]
    with pytest.raises(ta.ModelError, match="color"):
        ta.passes.draw(ta.trace(small))
    wide = to_module(random_network([2, 100, 1], torch.Generator()), torch.float32)
    with pytest.raises(ta.ArgumentError, match="100 neurons"):
        ta.passes.draw(split_graph(wide))
