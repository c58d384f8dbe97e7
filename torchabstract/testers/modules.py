"""An nn.Module as a chain of its own weight tensors, without reading or copying them.

The model is borrowed, called and watched as for any analysis, so the two agree on what it computes. Only its
matrix products are not carried out.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

from ..capture.borrowing import borrowed
from ..capture.calling import Signature, calls
from ..capture.recorder import LEAK, SHAPE_ONLY, Watcher, address_of, tensors_in
from ..errors import ModelError
from .weights import Weights

Step = tuple[Tensor, Tensor | None] | None
"""A Linear's weight and bias, or None for a ReLU."""
Steps = tuple[Step, ...]

ONLY_CHAINS = "the testers take only chains of Linear and ReLU"
SQUASHES = {"sigmoid", "tanh", "softmax", "log_softmax"}


class _ChainWatcher(Watcher):
    def __init__(self, model: nn.Module, row: Tensor) -> None:
        super().__init__(model)
        # For each storage that depends on the input: all of it, and the steps that lead to it.
        self._values: dict[int | None, tuple[Tensor, Steps]] = {address_of(row): (row, ())}
        self._weights: set[int | None] = set()

    def depends(self, value: Any) -> bool:
        return any(address_of(tensor) in self._values for tensor in tensors_in(value))

    def steps_to(self, x: Tensor) -> Steps:
        if not self.depends(x):
            self.refuse(f"gives a result that does not depend on its input; {ONLY_CHAINS}")
        whole, steps = self._values[address_of(x)]
        if not x.is_contiguous() or (x.numel(), x.dtype) != (whole.numel(), whole.dtype):
            self.refuse(f"picks or rearranges a layer's values; {ONLY_CHAINS}")
        return steps

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Step]:
        if x.shape != (1, weight.shape[1]):
            raise ValueError(f"a layer of {weight.shape[1]} inputs gets the shape {tuple(x.shape)}")
        self._weights |= set(map(address_of, tensors_in([weight, bias])))
        result = x.new_zeros(1, len(weight))
        return result, (weight, None if bias is None else bias.expand_as(result)[0])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, self.name_of(func)
        if (result := self.decomposed(func, args, kwargs)) is not NotImplemented:
            return result
        self.require_repeatable(func)
        if self._weights.intersection(map(address_of, self.written(func, args, kwargs))):
            self.refuse("changes a weight after using it; compute it anew")
        operands = [tensor for tensor in tensors_in((args, kwargs)) if self.depends(tensor)]
        only_reshapes = func.is_view or name in ("_unsafe_view", "squeeze_", "unsqueeze_")
        if not operands or only_reshapes or name in SHAPE_ONLY:
            return func(*args, **kwargs)
        x, name = operands[0], name.strip("_")
        if operands[1:]:
            self.refuse(f"joins two branches with {name}; {ONLY_CHAINS}")
        steps = self.steps_to(x)
        if name in ("mm", "addmm") and args[-2] is x and not kwargs:
            result, step = self._linear(x, args[-1].T, args[0] if name == "addmm" else None)
            steps += (step,)
        elif name == "add" and not kwargs and steps and steps[-1] and steps[-1][1] is None:
            result, bias = func(*args), args[1] if args[0] is x else args[0]
            bias = torch.zeros(x.shape, dtype=torch.float64, device="cpu") + (
                bias.cpu() if isinstance(bias, Tensor) else bias
            )
            steps = (*steps[:-1], (steps[-1][0], bias.view(-1)))
        elif name in ("relu", "clone", "to_copy") and kwargs.get("dtype", x.dtype).is_floating_point:
            result = func(*args, **kwargs)
            steps += (None,) * (name == "relu")
        elif name == "local_scalar_dense":
            self.refuse(LEAK.format("item"))
        else:
            way_round = (
                "; if it ends the model, leave it off (--logits), as the class is the sign of the logit"
            )
            self.refuse(f"uses {name}; {ONLY_CHAINS}{way_round if name in SQUASHES else ''}")
        self._values[address_of(result)] = result, steps
        return result


def _steps(model: nn.Module, signature: Signature, point: Tensor | None) -> Steps:
    row = signature.row(point)
    watcher = _ChainWatcher(model, row)
    return watcher.steps_to(watcher.watch(functools.partial(signature.call, model), row))


def module_weights(model: nn.Module) -> Weights:
    """The eval-mode function of a chain of Linear and ReLU layers. Any other layer is refused by name."""
    with borrowed(model, most_weights=math.inf):
        _, steps = next(calls(model, None, _steps))
    linears, relu = [], []
    for step in steps:
        if step is not None:
            linears.append(step)
            relu.append(False)
        elif relu:  # before the first Linear, a ReLU leaves zeros and ones as they are
            relu[-1] = True
    if not linears:
        raise ModelError(f"the model has no Linear layer; {ONLY_CHAINS}")
    matrices, biases = zip(*linears, strict=True)
    # A final ReLU keeps the sign of each output, but not the sign of a difference.
    if relu[-1] and len(matrices[-1]) == 2:
        raise ModelError("a ReLU follows the model's two logits; remove it")
    return Weights(matrices, biases, relu=relu[:-1])
