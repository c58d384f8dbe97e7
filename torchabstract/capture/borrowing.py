"""Run a user's model in eval mode, and give it back as it was."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ModelError
from . import limits
from .recorder import LEAK


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def _require_usable(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise ModelError(
            f"the model is a {type(model).__name__}; give an nn.Module, or ta.load(path) of an ONNX or "
            ".pt2 file. skl2onnx and Keras can write one"
        )
    for name, module in model.named_modules():
        scripted = isinstance(module, torch.jit.ScriptModule)
        if scripted and "tolist" in str(getattr(module, "inlined_graph", "")):  # which runs no kernel
            raise ModelError(f"the scripted {name or 'model'} {LEAK.format('tolist')}")
    count = 0
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ModelError(f"{name!r} has no values yet; load the weights or run the model once")
        count += tensor.numel()
    limits.require_at_most(count, limits.WEIGHTS, "weights")


@contextlib.contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """The model in eval mode, with scratch copies of its buffers. Everything is put back afterwards.

    A copy of the model would not do: hooks and closures would still point at the original's layers.
    """
    _require_usable(model)
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        for kind in {"cpu", device_of(model).type}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.jit.optimized_execution(False))  # fused kernels would pass unseen
        for module in model.modules():
            if isinstance(module, torch.jit.ScriptModule):  # keeps its state outside Python
                if not hasattr(module, "training"):  # frozen: it has neither modes nor buffers
                    continue
                stack.callback(setattr, module, "training", module.training)
                for buffer in module.buffers(recurse=False):
                    stack.callback(buffer.copy_, buffer.clone())
            else:
                for state in vars(module), module._buffers:
                    stack.callback(_restore, state, dict(state))
                    state.update({k: v.clone() for k, v in state.items() if isinstance(v, Tensor)})
            module.training = False
        yield


def _restore(state: dict[str, Any], saved: dict[str, Any]) -> None:
    state.update(saved)
    for key in state.keys() - saved.keys():
        del state[key]
