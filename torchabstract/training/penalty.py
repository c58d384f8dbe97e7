"""A differentiable bound on each input's impact, for use as a term of the loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..capture.borrowing import borrowed, device_of
from ..domain import Domain, checked_domain
from ..errors import ModelError

_KNEE = 0.01
"""The share of the mean bound above which an input's term flattens out."""

# Functions are known by their name without underscores, so add covers add_, Tensor.add and __add__.
_GENTLE = {"relu", "relu6", "leaky_relu", "prelu", "hardtanh", "threshold", "abs", "neg", "sigmoid", "tanh"}
_GENTLE |= {"softmax", "log_softmax", "clamp", "clip", "clamp_min", "clamp_max"}
_SUMS = {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract", "maximum", "minimum"}
_SCALINGS: dict[str, Callable[..., Tensor]] = dict.fromkeys(["mul", "rmul", "imul"], torch.mul)
_SCALINGS |= dict.fromkeys(["div", "idiv", "truediv", "itruediv"], torch.div)
_LAYERS = {"linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d"}


class _AllPaths(TorchFunctionMode):
    """Runs a model with every weight positive and every neuron on, so that its gradient sums over all paths.

    Only the layers that read the input keep their weights' gradients. Shrinking the later ones would lower
    the bound too, but by making the model linear.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.depth = {x: 0}  # of each value that depends on the input: the number of layers before it

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__.strip("_"), kwargs or {}
        depths = [
            self.depth[tensor] for tensor in _tensors([*args, *kwargs.values()]) if tensor in self.depth
        ]
        if not depths:
            return func(*args, **kwargs)

        def size(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return abs(value) if isinstance(value, float | int) else value
            if value in self.depth:
                return value
            return value.abs() if name in _LAYERS and min(depths) == 0 else value.detach().abs()

        if name in _GENTLE:
            return args[0]
        if name in _SUMS:
            result = torch.add(size(args[0]), size(args[1]), alpha=abs(kwargs.get("alpha", 1)))
        elif name in _SCALINGS or name in _LAYERS:
            result = _SCALINGS.get(name, func)(*map(size, args), **kwargs)
        elif func is nn.functional.batch_norm and args[2] is not None:
            scale = (args[2] + kwargs["eps"]).rsqrt() * (
                1 if kwargs["weight"] is None else size(kwargs["weight"])
            )
            result = args[0] * scale.view(-1, *[1] * (args[0].ndim - 2))
        else:
            result = func(*args, **kwargs)
        self.depth |= dict.fromkeys(_tensors([result]), min(depths) + (name in _LAYERS))
        return result


def _tensors(values: list[Any]) -> list[Tensor]:
    flat = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    return [item for item in flat if isinstance(item, Tensor)]


def path_bounds(model: nn.Module, domain: Domain) -> Tensor:
    """(n,): each input's range, times the sum over its paths of the product of the weights' sizes."""
    wanted = torch.is_grad_enabled()
    with borrowed(model), torch.enable_grad():
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
        x = torch.ones(1, len(domain), dtype=dtype, device=device_of(model), requires_grad=True)
        try:
            with _AllPaths(x):
                total = model(x).sum()
            (slopes,) = torch.autograd.grad(total, x, create_graph=wanted)
        except (RuntimeError, TypeError, IndexError, AttributeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"impact_penalty needs a model that maps one float tensor of shape (batch, {len(domain)}) to "
                f"one tensor, differentiably ({cause}); check the domain's size, or wrap the model"
            ) from error
    return slopes[0].abs() * (domain.upper - domain.lower).to(x)


def impact_penalty(model: nn.Module, domain: Domain, inputs: Any = None) -> Tensor:
    """A term for the loss that drives inputs of little use to an impact that `reduce` can prove small.

    It is a sum over `inputs` (by default all; a one-hot group is one) of a bound on the impact, in the
    output's units. Bounds far above the others count only by their logarithm, which leaves the inputs that
    matter almost free. It needs no data, and changes neither the model nor the random state.

    >>> loss = mse(model(x), y) + 0.1 * ta.training.impact_penalty(model, domain)
    """
    bounds = path_bounds(model, checked_domain(domain))
    bounds = bounds.to(torch.promote_types(bounds.dtype, torch.float32))
    knee = (_KNEE * bounds.detach().mean()).clamp(min=1e-30)
    if inputs is not None or domain.one_hot:
        chosen = domain.select(inputs)
        owners = [i for i, (_, columns) in enumerate(chosen) for _ in columns]
        members = [column for _, columns in chosen for column in columns]
        index = torch.tensor(owners, dtype=torch.int64, device=bounds.device)
        bounds = bounds.new_zeros(len(chosen)).index_add(0, index, bounds[members])
    return knee * (bounds / knee).log1p().sum()
