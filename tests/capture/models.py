"""Seeded random models over every supported layer, for checks against enumeration, sampling or the MILP."""

import copy
import itertools
import math
import random
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrizations, prune

from torchabstract.domain import Domain


class Apply(nn.Module):
    """function(x, *parts), with the parts (modules or tensors) registered, so .double() converts them."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module | Tensor) -> None:
        super().__init__()
        self.function, self.count = function, len(parts)
        for i, part in enumerate(parts):
            (self.add_module if isinstance(part, nn.Module) else self.register_buffer)(f"part{i}", part)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *(getattr(self, f"part{i}") for i in range(self.count)))


def exactly(model: nn.Module, x: Tensor) -> Tensor:
    """The model's eval-mode outputs in float64."""
    with torch.no_grad():
        return copy.deepcopy(model).double().eval()(x.double())


def all_points(domain: Domain) -> Tensor:
    """Every point of an all-integer domain."""
    ranges = (range(int(low), int(high) + 1) for low, high in zip(domain.lower, domain.upper, strict=True))
    points = torch.tensor(list(itertools.product(*ranges)), dtype=torch.float64)
    return points[domain.contains(points)]


def _in_place(x: Tensor, linear: nn.Module) -> Tensor:
    h = linear(x)
    alias = h
    h += 0.5
    h[:, :1].relu_()
    h.mul_(-2)
    return alias


def _spike(x: Tensor, centre: Tensor, width: Tensor) -> Tensor:
    tent = F.relu(1 - ((x[:, :1] - centre) / width).abs())
    return torch.cat([x, tent], 1)


def _linear(rng: random.Random, n: int, m: int) -> nn.Module:
    linear = nn.Linear(n, m, bias=rng.random() < 0.8)
    linear.weight *= 2
    match rng.randrange(12):
        case 0:  # nearly singular
            linear.weight.copy_(linear.weight[:1] * torch.randn(m, 1) + 1e-6 * torch.randn(m, n))
        case 1:
            linear.weight *= torch.rand(m, n) < 0.4
        case 2:
            linear.weight *= 10 ** torch.empty(m, n).uniform_(-3, 1)
        case 3:
            prune.l1_unstructured(linear, "weight", 0.4)
        case 4:
            parametrizations.weight_norm(linear)
        case 5:
            linear.register_forward_hook(lambda module, args, out: 0.5 * out + 1)
        case 6:
            linear.register_forward_pre_hook(lambda module, args: args[0] - 0.25)
    return linear


def _activation(rng: random.Random, n: int) -> nn.Module:
    prelu = nn.PReLU(n)
    prelu.weight.uniform_(-1.5, 1.5)
    return rng.choice(
        [
            *[nn.ReLU()] * 4,
            Apply(lambda x: F.relu(x.clone(), inplace=True)),
            nn.LeakyReLU(rng.choice([0.01, 0.3, 2.0])),
            prelu,
            Apply(torch.abs),
            nn.ReLU6(),
            nn.Hardtanh(-0.3, 0.7),
            Apply(lambda x: x.clamp(max=0.1)),
            Apply(lambda x: torch.maximum(x, x.flip(1) - 0.2)),
        ]
    )


def _batch_norm(n: int) -> nn.Module:
    norm = nn.BatchNorm1d(n)
    for tensor in norm.weight, norm.bias, norm.running_mean:
        tensor.normal_()
    norm.running_var.uniform_(0.2, 3)
    return norm


def _block(rng: random.Random, n: int) -> tuple[list[nn.Module], int]:
    """Layers from n values, and how many they give."""
    m = rng.randint(2, 6)
    dense = [_linear(rng, n, m), _activation(rng, m)]
    match rng.randrange(14):
        case 0:
            return [dense[0], _batch_norm(m), dense[1], nn.Dropout(0.3)], m
        case 1:
            return [*dense, _batch_norm(m)], m
        case 2:
            return [Apply(lambda x, branch: x + branch(x), nn.Sequential(*dense, _linear(rng, m, n)))], n
        case 3:
            return [
                Apply(lambda x, branch: torch.cat([x[:, ::2], branch(x)], 1), nn.Sequential(*dense))
            ], m + (n + 1) // 2
        case 4:
            return [Apply(_in_place, dense[0])], m
        case 5:
            convolution = nn.Conv1d(1, 2, 2, padding=1)
            layers = [nn.Unflatten(1, (1, n)), convolution, nn.ReLU(), nn.AvgPool1d(2, ceil_mode=True)]
            return [*layers, nn.Flatten()], 2 * math.ceil((n + 1) / 2)
        case 6:
            image = [_linear(rng, n, 9), nn.Unflatten(1, (1, 3, 3)), nn.Conv2d(1, 2, 2), nn.LeakyReLU(0.1)]
            return [*image, nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten()], 4
        case 7:  # badly scaled, and scaled back
            scale = 10.0 ** rng.choice([-9, -6, -3, 3, 6, 9])
            return [dense[0], Apply(lambda x: x * scale), nn.ReLU(), Apply(lambda x: x / scale)], m
        case 8:  # folds to nothing, but rounds
            return [Apply(lambda x: (x + 1e4) - 1e4), *dense], m
    return dense, m


def _spelt_gelu_tanh(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(0.7978845834732056 * (x + 0.044715 * x**3)))


def _spelt_norm(x: Tensor) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    return centred / (centred.pow(2).mean(1, keepdim=True) + 1e-3).sqrt()


def _one_pass_norm(x: Tensor, gain: Tensor) -> Tensor:
    mean = x.mean(1, keepdim=True)
    variance = ((x * x).mean(1, keepdim=True) - mean * mean).clamp(min=0)
    return (x - mean) * ((variance + 1e-2).rsqrt() * gain)


CURVES: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU("tanh"),
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "steep_elu": lambda: nn.ELU(2.5),
    "selu": nn.SELU,
    "celu": lambda: nn.CELU(0.4),
    "softplus": nn.Softplus,
    "sharp_softplus": lambda: nn.Softplus(3, 30),
    "log_sigmoid": nn.LogSigmoid,
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
    "hardsigmoid": nn.Hardsigmoid,
    "softsign": nn.Softsign,
    "square": lambda: Apply(torch.square),
    "cube": lambda: Apply(lambda x: x.clamp(-4, 4) ** 3),
    "exp": lambda: Apply(lambda x: x.clamp(-30, 3).exp()),
    "bell": lambda: Apply(lambda x: (-x * x).exp()),
    "log": lambda: Apply(lambda x: (F.softplus(x) + 0.01).log()),
    "log1p": lambda: Apply(lambda x: x.abs().log1p()),
    "sqrt": lambda: Apply(lambda x: x.relu().sqrt()),
    "rsqrt": lambda: Apply(lambda x: (x * x + 0.1).rsqrt()),
    "negative_reciprocal": lambda: Apply(lambda x: 1 / (x.tanh() - 1.5)),
    "spelt_gelu": lambda: Apply(lambda x: x * (1 + (x / 1.4142135381698608).erf()) * 0.5),
    "spelt_gelu_tanh": lambda: Apply(_spelt_gelu_tanh),
    "quick_gelu": lambda: Apply(lambda x: x * (1.702 * x).sigmoid()),
    "spelt_hardswish": lambda: Apply(lambda x: x * F.relu6(x + 3) / 6),
    "spelt_mish": lambda: Apply(lambda x: x * F.softplus(x).tanh()),
}
"""Element-wise layers that are defined on the whole line."""

JOINT: dict[str, Callable[[int], nn.Module]] = {
    "layer_norm": nn.LayerNorm,
    "bare_layer_norm": lambda n: nn.LayerNorm(n, eps=0.1, elementwise_affine=False),
    "rms_norm": lambda n: nn.RMSNorm(n, eps=1e-4),
    "spelt_norm": lambda n: Apply(_spelt_norm),
    "one_pass_norm": lambda n: Apply(_one_pass_norm, torch.randn(n)),
    "norm_beside": lambda n: Apply(lambda x: F.layer_norm(x, (n,)) + x.tanh()),
    "product": lambda n: Apply(lambda x: x * x.roll(1, 1)),
    "gate": lambda n: Apply(lambda x, gate: x * gate(x).sigmoid(), nn.Linear(n, n)),
    "swiglu": lambda n: Apply(lambda x, value: F.silu(x) * (1e3 * value(x)) / 1e3, nn.Linear(n, n)),
    "quotient": lambda n: Apply(lambda x: x / (1 + x.square().sum(1, keepdim=True))),
    "max_pool": lambda n: nn.Sequential(nn.Unflatten(1, (1, n)), nn.MaxPool1d(3, 1, 1), nn.Flatten()),
    "softmax": lambda n: Apply(lambda x: x.softmax(1) + 0.1 * x),
}
"""Layers from n values to n values, each of which reads several."""


def _curved_block(rng: random.Random, n: int) -> tuple[list[nn.Module], int]:
    m = rng.randint(2, 4)
    linear = nn.Linear(n, m)
    # Ordinary, saturated, tiny and huge ranges, and narrow ones around the dips of GELU, SiLU and Mish.
    scale, centre = rng.choice(
        [
            *[(2, 0)] * 5,
            (30, 0),
            (1, 25),
            (1, -25),
            (1e-6, 0),
            (1e-6, 1),
            (1e3, 0),
            (0.3, -0.75),
            (0.3, -1.28),
        ]
    )
    linear.weight *= scale
    linear.bias.mul_(scale).add_(centre)
    if rng.random() < 0.3:
        curve = JOINT[rng.choice(list(JOINT))](m)
        if isinstance(curve, nn.LayerNorm | nn.RMSNorm):
            for parameter in curve.parameters():
                parameter.normal_()
    else:
        curve = CURVES[rng.choice(list(CURVES))]()
    if rng.random() < 0.15:
        return [Apply(lambda x, branch: x + branch(x), nn.Sequential(linear, curve, nn.Linear(m, n)))], n
    return [linear, curve], m


def _domain(rng: random.Random, integer: bool) -> Domain:
    n = rng.randint(2, 4)
    if integer:
        lower = [rng.choice([0, 0, 0, -2, 1]) for _ in range(n)]
        upper = [low + rng.choice([0, 1, 1, 2, 3, 4]) for low in lower]
        step = [rng.choice([1, 2, math.inf]) for _ in range(n)] if rng.random() < 0.15 else None
        if rng.random() < 0.2:
            one_hot = {"kind": [n, n + 1, n + 2]}
            return Domain(lower + [0] * 3, upper + [1] * 3, integer=[True] * (n + 3), one_hot=one_hot)
        return Domain(lower, upper, integer=[True] * n, step=step)
    scales = [10.0 ** rng.choice([0, 0, 0, 0, -6, -2, 2, 5]) for _ in range(n)]
    lower = [scale * rng.uniform(-2, 1) for scale in scales]
    upper = [
        low + scale * rng.uniform(0.1, 3) * (rng.random() > 0.1)
        for low, scale in zip(lower, scales, strict=True)
    ]
    step = [scale * rng.choice([0.25, math.inf]) for scale in scales] if rng.random() < 0.15 else None
    return Domain(lower, upper, step=step)


def _model(rng: random.Random, domain: Domain, curves: bool) -> nn.Module:
    n, layers = len(domain), []
    low, high = domain.lower.float(), domain.upper.float()
    if domain.integer[0] and low[0] >= 0 and rng.random() < 0.4:
        table = nn.Embedding(int(high[0]) + 2, 2)
        layers.append(Apply(lambda x, table: torch.cat([table(x[:, 0].long()), x[:, 1:]], 1), table))
        n += 1
    elif rng.random() < 0.25:
        centre = low[0] + rng.random() * (high[0] - low[0])
        centre = centre.round() if domain.integer[0] and rng.random() < 0.5 else centre
        layers.append(Apply(_spike, centre, (high[0] - low[0]).clamp(min=1e-7) * rng.choice([1e-4, 1e-2])))
        n += 1
    elif rng.random() < 0.6:
        std = torch.where(high > low, (high - low) / 3, 1)
        layers.append(Apply(lambda x, mean, std: (x - mean) / std, (low + high) / 2, std))
    for depth in range(rng.randint(1, 3)):
        block, n = (_curved_block if curves and (not depth or rng.random() < 0.5) else _block)(rng, n)
        layers += block
    outputs = rng.choice([1, 1, 1, 2, 3])
    layers.append(_linear(rng, n, outputs))
    if curves and outputs > 1 and rng.random() < 0.2:
        layers.append(Apply(lambda x: torch.cat([x[:, :1].sigmoid(), x[:, 1:]], 1)))
    elif rng.random() < 0.25:
        layers.append(rng.choice([nn.Sigmoid(), nn.Tanh(), *[nn.Softmax(1)] * (outputs > 1)]))
    if rng.random() < 0.25:
        scale = torch.randn(outputs) * 10.0 ** rng.choice([-9, 0, 2, 9])
        layers.append(Apply(lambda x, scale, mean: x * scale + mean, scale, scale * torch.randn(outputs)))
    return nn.Sequential(*layers)


def random_model(seed: int, curves: bool = False) -> tuple[nn.Module, Domain]:
    """A small model from (batch, n) to (batch, m), float32 or float64, in either mode, and its domain.

    Even seeds give an all-integer domain of at most 2,000 points. The model is piecewise linear up to its
    head, unless `curves` adds curves, products, norms and max pooling. The global random state is left alone.
    """
    rng = random.Random(seed)
    domain = _domain(rng, integer=seed % 2 == 0)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = _model(rng, domain, curves)
    return model.to(rng.choice([torch.float32, torch.float32, torch.float64])).train(
        rng.random() < 0.3
    ), domain
