"""The sum, over all paths from each input to the outputs, of the product of the weights' sizes.

The model runs on a few points. Beside each value that depends on the input runs its shadow: a linear function
of a probe u, in which every weight is positive and every neuron is on. The sums are the outputs' shadows'
gradients by u. Products, norms and operations with no rule here take their slopes from the points.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Functions are known by their name without underscores, so add covers add_, Tensor.add and __add__.
_GENTLE = {"relu", "relu6", "leaky_relu", "prelu", "hardtanh", "threshold", "abs", "neg", "dropout"}
_GENTLE |= {"clamp", "clip", "clamp_min", "clamp_max", "sigmoid", "tanh", "softmax", "log_softmax", "erf"}
_GENTLE |= {"gelu", "silu", "elu", "selu", "celu", "softplus", "mish", "hardswish", "hardsigmoid"}
_GENTLE |= {"long", "int", "to", "type", "type_as", "float", "double", "round", "floor", "ceil", "trunc"}
_SUMS = {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract", "maximum", "minimum", "max", "min"}
_PRODUCTS = {"mul", "rmul", "imul", "multiply"}
_QUOTIENTS = {"div", "idiv", "truediv", "itruediv"}
_BIAS_AT = {"linear": 2, "conv1d": 2, "conv2d": 2, "addmm": 0}
_LAYERS = {*_BIAS_AT, "matmul", "mm", "bmm", "einsum"}
_LOOKUPS = {"embedding", "one_hot"}
_QUERIES = {"size", "dim", "len", "numel", "item", "tolist", "numpy", "bool", "index", "hash"}


@dataclass(frozen=True, eq=False)
class _Trace:
    value: Tensor  # held, so that its id stays its own
    shadow: Tensor  # all zeros; only its gradient matters
    depth: int  # the number of layers before it


class _AllPaths(TorchFunctionMode):
    """Only the layers that read the input keep their weights' gradients.

    Shrinking the later ones would lower the sums too, but by making the model linear.
    """

    def __init__(self, x: Tensor, probe: Tensor) -> None:
        super().__init__()
        self.traces, self.rows = {id(x): _Trace(x, probe.clone(), 0)}, len(x)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__.strip("_"), kwargs or {}
        depths = [self.traces[id(x)].depth for x in tree_leaves((args, kwargs)) if id(x) in self.traces]
        if not depths or name in _QUERIES:
            return func(*args, **kwargs)
        lookup = None
        if name in ("getitem", "index_select") and self._picks_rows(*args):
            name, lookup = "embedding", (args[-1], args[0])
        weighted = name in _LAYERS or name in _LOOKUPS
        if not weighted or min(depths) > 0:
            args, kwargs = tree_map_only(Tensor, self._frozen, (args, kwargs))
        shadows = self._shadow(name, func, lookup or args, kwargs)  # first, as func may work in place
        result = func(*args, **kwargs)
        values = tree_leaves(args[0] if name == "setitem" else result)
        for value, shadow in zip(values, tree_leaves(shadows), strict=False):
            if isinstance(value, Tensor) and isinstance(shadow, Tensor) and shadow.requires_grad:
                self.traces[id(value)] = _Trace(value, shadow.expand_as(value), min(depths) + weighted)
        return result

    def _traced(self, value: Any) -> bool:
        return id(value) in self.traces

    def _picks_rows(self, table: Tensor, *rest: Any) -> bool:
        *axis, index = rest
        return not self._traced(table) and axis in ([], [0]) and self._traced(index)

    def _frozen(self, value: Tensor) -> Tensor:
        return value.detach() if value.requires_grad and not self._traced(value) else value

    def _of(self, value: Any) -> Any:
        """Its shadow. That of a constant is 0."""
        return self.traces[id(value)].shadow if self._traced(value) else 0.0

    def _shadow(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        first: Any = args[0] if args else None
        second: Any = args[1] if args[1:] else None
        if name in _GENTLE:
            return self._of(first)
        if name in ("amax", "amin") or (name in ("max", "min") and not isinstance(second, Tensor)):
            return self._of(first).sum(*args[1:], **kwargs)
        if name in _SUMS:
            return self._of(first) + abs(kwargs.get("alpha", 1)) * self._of(second)
        if name == "glu":
            return sum(self._of(first).chunk(2, kwargs.get("dim", -1) if second is None else second))
        if name in _PRODUCTS:
            return self._of(first) * _size(second) + self._of(second) * _size(first)
        if name in _QUOTIENTS:
            below = _size(second)
            return (self._of(first) + self._of(second) * _size(first) / below) / below
        if name in _LAYERS:
            return self._through_layer(name, func, args, kwargs)
        if name in _LOOKUPS:
            return self._through_table(first, second if name == "embedding" else None)
        if name in ("layer_norm", "rms_norm"):
            return self._through_norm(name == "layer_norm", *args, **kwargs)
        if func is functional.batch_norm and args[2] is not None:
            scale = (args[2] + kwargs["eps"]).rsqrt() * _size(
                1 if kwargs["weight"] is None else kwargs["weight"]
            )
            return self._of(first) * scale.view(-1, *[1] * (first.ndim - 2))
        if name in ("max_pool1d", "max_pool2d") and kwargs.get("dilation", 1) in (1, (1,), (1, 1)):
            return _through_max_pool(int(name[-2]), self._of(first), *args[1:], **kwargs)
        return self._at_the_points(name, func, args, kwargs)

    def _through_layer(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """One term for each factor that depends on the input, with the sizes of the others."""
        bias = _BIAS_AT.get(name)
        sizes = list(tree_map_only(Tensor, _size, args))
        if bias is not None and bias < len(args) and args[bias] is not None:
            sizes[bias] = torch.zeros_like(args[bias])
        options = {key: value for key, value in kwargs.items() if key != "bias"}
        varying = [i for i, argument in enumerate(args) if self._traced(argument)]
        terms = [
            self._of(args[i])
            if i == bias
            else func(*sizes[:i], self._of(args[i]), *sizes[i + 1 :], **options)
            for i in varying
        ]
        return sum(terms) if terms else self._at_the_points(name, func, args, kwargs)

    def _through_table(self, index: Tensor, table: Tensor | None) -> Tensor:
        """Two rows differ by at most √2 times the norm of the rows about their mean. None is one-hot."""
        flat = index.reshape(len(index), -1) if index.ndim and len(index) == self.rows > 1 else None
        if flat is None:
            spans = [(0, 1 if table is None else len(table) - 1)] * index.numel()
        else:
            spans = list(zip(flat.amin(0).tolist(), flat.amax(0).tolist(), strict=True))
        shadow = self._of(index)

        def slope(low: int, high: int) -> Tensor:
            if table is None:
                return shadow.new_full((1,), 1 / max(high - low, 1))
            rows = table[low : high + 1]
            return math.sqrt(2) * torch.linalg.vector_norm(rows - rows.mean(0), dim=0) / max(high - low, 1)

        slopes = {span: slope(*span) for span in set(spans)}
        each = torch.stack([slopes[span] for span in spans])
        shape = index.shape if flat is None else index.shape[1:]
        return shadow.reshape(*index.shape, *[1] * (each.ndim - 1)) * each.view(*shape, *each.shape[1:])

    def _through_norm(
        self,
        centred: bool,
        x: Tensor,
        normalized_shape: Any,
        weight: Tensor | None = None,
        *rest: Any,
        **options: Any,
    ) -> Tensor:
        """The deviation keeps its gradient, or shrinking all weights alike would look like progress."""
        axes = tuple(range(-len(normalized_shape), 0))
        shadow, x = self._of(x), x.clone()
        if centred:
            shadow, x = shadow + shadow.mean(axes, keepdim=True), x - x.mean(axes, keepdim=True)
        variance = x.square().mean() + (options.get("eps") or 1e-5)
        return shadow * variance.rsqrt() * _size(1 if weight is None else weight)

    def _at_the_points(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """The operation's own slopes, which is exact for one that only moves, adds or averages values."""
        like = next(iter(self.traces.values())).shadow

        def nudged(value: Tensor) -> Tensor:
            if self._traced(value):
                return value.detach().to(like.dtype) + self._of(value)
            return value.detach()

        args, kwargs = tree_map_only(Tensor, nudged, (args, kwargs))
        if name == "setitem" or func.__name__ == f"{name}_":  # it writes to its first argument
            args = (args[0].to(like.dtype, copy=True), *args[1:])
        result = func(*args, **kwargs)
        return [
            value - value.detach() if isinstance(value, Tensor) and value.requires_grad else None
            for value in tree_leaves(args[0] if name == "setitem" else result)
        ]


def _size(value: Any) -> Any:
    """A copy's, because the model may go on to change the value in place."""
    if not isinstance(value, Tensor):
        return abs(value)
    return value if value.dtype == torch.bool else value.clone().abs()


def _through_max_pool(axes: int, shadow: Tensor, kernel_size: Any, *rest: Any, **options: Any) -> Tensor:
    """Any place in a window can be the largest, so all of them count."""
    given = dict(zip(("stride", "padding", "dilation", "ceil_mode"), rest, strict=False)) | options
    window = {key: value for key, value in given.items() if key in ("stride", "padding", "ceil_mode")}
    places = torch.as_tensor(kernel_size).expand(axes).prod().item()
    return places * getattr(functional, f"avg_pool{axes}d")(shadow, kernel_size, **window)


def path_sums(call: Callable[[Tensor], Any], points: Tensor, *, differentiable: bool) -> Tensor:
    """(n,): for each input, the mean of its sums at the points (rows, n)."""
    x, probe = points.clone(), torch.zeros_like(points, requires_grad=True)
    with _AllPaths(x, probe) as paths:
        outputs = call(x)
    shadows = [paths.traces[id(y)].shadow.sum() for y in tree_leaves(outputs) if id(y) in paths.traces]
    (slopes,) = torch.autograd.grad(sum(shadows, 0 * probe.sum()), probe, create_graph=differentiable)
    return slopes.abs().mean(0)
