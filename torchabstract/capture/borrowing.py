"""Run a user's model in eval mode, and give it back as it was."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..errors import ModelError
from ..precision import without_autocast
from . import limits
from .recorder import LEAK

_TURN = threading.RLock()


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def _require_usable(model: nn.Module, most_weights: Any) -> None:
    if not isinstance(model, nn.Module):
        raise ModelError(
            f"the model is a {type(model).__name__}; give an nn.Module, a fitted scikit-learn model, or "
            "ta.load(path) of an ONNX file, which Keras can write"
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
    limits.require_at_most(count, most_weights or limits.WEIGHTS, "weights")


def _has_own_modes(module: nn.Module) -> bool:
    """Whether its train() or eval() may do more than set a flag. Those of an exported graph only raise."""
    methods = (getattr(getattr(module, name), "__func__", None) for name in ("train", "eval"))
    stock = all(method in (nn.Module.train, nn.Module.eval) for method in methods)
    return not stock and not isinstance(module, fx.GraphModule | torch.jit.ScriptModule)


def _restore(state: dict[str, Any], saved: dict[str, Any]) -> None:
    state.update(saved)
    for key in state.keys() - saved.keys():
        del state[key]


def _protect(module: nn.Module, stack: contextlib.ExitStack) -> None:
    """Give one module scratch copies of its buffers, and put its attributes back when the stack unwinds."""
    if isinstance(module, torch.jit.ScriptModule):  # keeps its state outside Python
        if hasattr(module, "training"):  # unless it is frozen, and has neither modes nor buffers
            stack.callback(setattr, module, "training", module.training)
            for buffer in module.buffers(recurse=False):
                stack.callback(buffer.copy_, buffer.clone())
        return
    for state in vars(module), module._buffers:
        stack.callback(_restore, state, dict(state))
        state.update({k: v.clone() for k, v in state.items() if isinstance(v, Tensor)})


def _resume_training(model: nn.Module, modes: list[tuple[nn.Module, bool]]) -> None:
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        tensor.data = tensor.data.clone()  # the borrower may keep the weights that eval() made
    for module, training in modes:  # parents first
        if module.training != training:
            module.train(training)


def _call_eval(model: nn.Module, stack: contextlib.ExitStack) -> None:
    """Run the model's own eval(), which may swap layers or merge weights, on scratch weights."""
    modules = [module for module in model.modules() if not isinstance(module, torch.jit.ScriptModule)]
    for module in modules:
        for state in module._parameters, module._modules:
            stack.callback(_restore, state, dict(state))
    for parameter in model.parameters():
        stack.callback(parameter.requires_grad_, parameter.requires_grad)
        stack.callback(setattr, parameter, "data", parameter.data)
        parameter.data = parameter.data.clone()
    # Only its own train() can undo what it changes inside other objects.
    stack.callback(_resume_training, model, [(module, module.training) for module in modules])
    try:
        model.eval()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise ModelError(f"model.eval() raises {cause}; it is analysed as eval() leaves it") from error


@contextlib.contextmanager
def borrowed(model: nn.Module, most_weights: float | None = None) -> Iterator[None]:
    """The model in eval mode, with scratch copies of its buffers. Everything is put back afterwards.

    A copy of the model would not do: hooks and closures would still point at the original's layers.
    Threads take turns, since models can share layers and torch.compile's stance is the whole process's.
    """
    with _TURN, contextlib.ExitStack() as stack:
        _require_usable(model, most_weights)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        for kind in {"cpu", device_of(model).type}:
            stack.enter_context(without_autocast(kind))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.jit.optimized_execution(False))  # fused kernels would pass unseen
        for module in (modules := list(model.modules())):
            _protect(module, stack)
        if any(map(_has_own_modes, modules)):
            _call_eval(model, stack)
        else:
            for module in modules:
                if getattr(module, "training", False):
                    module.training = False
        yield
