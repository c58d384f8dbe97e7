"""One small model for each way of writing a supported layer, and how to hold a lowering against it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrizations, prune

from tests.capture.models import Apply
from torchabstract.capture import Lowered
from torchabstract.domain import Domain

WIDTH = 4
BOX = Domain([-2.0, -1.0, 0.0, -9.0], [2.0, 3.0, 0.5, 9.0])
GRID = Domain([0, 0, 0, 0], [3, 2, 1, 3], integer=[True] * WIDTH)


def seeded(build: Callable[[], nn.Module]) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = build()
        for module in model.modules():
            if getattr(module, "running_var", None) is not None:
                module.running_var.uniform_(0.3, 3)
                for tensor in filter(torch.is_tensor, (module.running_mean, module.weight, module.bias)):
                    tensor.normal_()
            if isinstance(module, nn.PReLU):
                module.weight.uniform_(-1, 2)
    return model


def mlp(*middle: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), *(middle or [nn.ReLU()]), nn.Linear(WIDTH, 2))


def between(function: Callable[..., Tensor], *parts: nn.Module | Tensor) -> nn.Sequential:
    return mlp(Apply(function, *parts))


def changed(change: Callable[[nn.Sequential], object]) -> nn.Module:
    model = mlp()
    change(model)
    return model


def stale(model: nn.Sequential) -> None:
    prune.l1_unstructured(model[0], "weight", 0.5)
    model[0].weight_orig.data *= 3  # .weight is out of date until the next forward


def alias_add(h: Tensor) -> Tensor:
    alias = h
    h += 1
    return alias.relu()


def bare_relu(h: Tensor) -> Tensor:
    h.relu_()
    return h


def through_view(h: Tensor) -> Tensor:
    h.view(-1, 2, 2)[:, 0].clamp_(min=0)
    return h


def assemble(h: Tensor) -> Tensor:
    out = h.new_zeros(h.shape[0], WIDTH)
    out[:, 1:3] = h[:, :2].relu()
    out[:, 0] = 2.0
    return out


def shared() -> nn.Module:
    relu, linear = nn.ReLU(), nn.Linear(WIDTH, WIDTH)
    return mlp(relu, linear, relu, linear, relu)


def image(*layers: nn.Module, width: int) -> nn.Module:
    front = nn.Linear(WIDTH, 50), nn.Unflatten(1, (2, 5, 5))
    return nn.Sequential(*front, *layers, nn.Flatten(), nn.Linear(width, 2))


def embedded(x: Tensor, table: nn.Module, rest: nn.Module) -> Tensor:
    return rest(torch.cat([table(x[:, 0].long()), x[:, 2:]], 1))


def fields(x: Tensor, table: nn.Module, offsets: Tensor, rest: nn.Module) -> Tensor:
    return rest(table(x[:, :2].long() + offsets).flatten(1))


MODELS: dict[str, Callable[[], nn.Module]] = {
    "plain": mlp,
    "functional": lambda: between(F.relu),
    "inplace": lambda: mlp(nn.ReLU(inplace=True)),
    "shared": shared,
    "alias_add": lambda: between(alias_add),
    "bare_relu": lambda: between(bare_relu),
    "through_view": lambda: between(through_view),
    "assemble": lambda: between(assemble),
    "leaky": lambda: mlp(nn.LeakyReLU(0.2, inplace=True)),
    "prelu": lambda: mlp(nn.PReLU(WIDTH), nn.Linear(WIDTH, WIDTH), nn.PReLU()),
    "abs": lambda: between(torch.abs),
    "relu6": lambda: between(lambda h: F.relu6(4 * h)),
    "clamp": lambda: between(lambda h: h.clamp(-0.3, 0.9) + h.clamp(max=0.2) - h.clamp_min(0.1)),
    "far_clamp": lambda: between(lambda h: h.clamp(-1e30, 1e30) + h.clamp(max=1e20)),
    "tensor_clamp": lambda: between(lambda h, b: h.clamp(-b, b), torch.tensor([0.1, 1, 2, torch.inf])),
    "maximum": lambda: between(lambda h: torch.maximum(h, h.flip(1)) - torch.min(h, 1 - h)),
    "norm_before": lambda: mlp(nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout(0.5)),
    "norm_after": lambda: mlp(nn.ReLU(), nn.BatchNorm1d(WIDTH, affine=False), nn.AlphaDropout(0.2)),
    "no_bias": lambda: mlp(nn.ReLU(), nn.Linear(WIDTH, WIDTH, bias=False), nn.ReLU()),
    "scalers": lambda: Apply(
        lambda x, mean, std, net: 7 - net((x - mean) / std) * 50,
        torch.randn(WIDTH),
        torch.rand(WIDTH) + 0.1,
        mlp(),
    ),
    "residual": lambda: between(lambda h, net: h + net(h).repeat(1, 2), mlp()),
    "slices": lambda: between(lambda h: torch.cat([h[:, 2:].relu(), h[:, [0]], h[:, -3:-2] * 2], 1)),
    "chunks": lambda: between(lambda h: torch.stack([p.relu().sum(1) for p in h.chunk(2, 1)] * 2, 1)),
    "reshapes": lambda: between(lambda h: h.view(h.size(0), 2, 2).transpose(1, 2).relu().reshape(-1, WIDTH)),
    "left_product": lambda: between(lambda h, w: (w @ h.relu().unsqueeze(2)).squeeze(2), torch.randn(4, 4)),
    "per_position": lambda: mlp(nn.Unflatten(1, (2, 2)), nn.Linear(2, 2), nn.ReLU(), nn.Flatten()),
    "dueling": lambda: between(lambda h: h.relu() - h.relu().mean(1, keepdim=True)),
    "root_hook": lambda: changed(lambda m: m.register_forward_hook(lambda _, x, out: out + 1)),
    "layer_hook": lambda: changed(lambda m: m[0].register_forward_hook(lambda _, x, out: out * 2)),
    "pre_hook": lambda: changed(lambda m: m[2].register_forward_pre_hook(lambda _, x: x[0] - 1)),
    "pruned": lambda: changed(stale),
    "weight_norm": lambda: changed(lambda m: parametrizations.weight_norm(m[0])),
    "conv": lambda: image(
        nn.Conv2d(2, 3, 3, 2, 1), nn.BatchNorm2d(3), nn.ReLU(), nn.AvgPool2d(2, 1), width=12
    ),
    "grouped_conv": lambda: image(nn.Conv2d(2, 4, (2, 3), dilation=(2, 1), groups=2, bias=False), width=36),
    "reflected_conv": lambda: image(
        nn.Conv2d(2, 1, 3, padding=1, padding_mode="reflect"), nn.ReLU(), width=25
    ),
    "padded_pool": lambda: image(nn.ReLU(), nn.AvgPool2d(3, 2, 1, count_include_pad=False), width=18),
    "global_pool": lambda: image(nn.ZeroPad2d((1, 0, 0, 2)), nn.ReLU(), nn.AdaptiveAvgPool2d(1), width=2),
    "conv1d": lambda: mlp(
        nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 3, padding=1), nn.ReLU(), nn.AvgPool1d(2), nn.Flatten()
    ),
    "embedding": lambda: Apply(embedded, nn.Embedding(5, 2), mlp()),
    "fields": lambda: Apply(fields, nn.Embedding(7, 2), torch.tensor([0, 4]), mlp()),
    "sigmoid": lambda: nn.Sequential(mlp(), nn.Sigmoid()),
    "scaled_tanh": lambda: Apply(lambda x, net: 3 * net(x).tanh() + 1, mlp()),
    "softmax": lambda: nn.Sequential(mlp(), nn.Softmax(1)),
}


def domain_of(name: str) -> Domain:
    return GRID if name in ("embedding", "fields") else BOX


def points_of(domain: Domain, count: int = 200) -> Tensor:
    return domain.sample(count, torch.Generator().manual_seed(1)).float()


def assert_lowered_gives(lowered: Lowered, x: Tensor, outputs: Tensor) -> None:
    """The network is within its own allowance of outputs that something else computed, and that is small."""
    allowed = lowered.rounding() + lowered.drift
    predicted = lowered.network(x.double())
    assert predicted.shape == outputs.shape
    assert ((predicted - outputs).abs() <= allowed + 1e-12).all()
    assert (allowed < 1e-3 * (1 + predicted.abs().max())).all()
