"""An nn.Module as a chain of its own weight tensors, without running it or copying them."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from ..errors import ModelError
from .weights import Weights

Step = tuple[Tensor, Tensor | None] | None
"""A Linear's weight and bias, or None for a ReLU."""

RELUS = {torch.relu, torch.relu_, functional.relu, functional.relu_, "relu", "relu_"}
SQUASHES = {"sigmoid", "tanh", "softmax", "logsoftmax", "log_softmax"}


def module_weights(model: nn.Module) -> Weights:
    """The eval-mode function of a chain of Linear and ReLU layers. Any other layer is refused by name."""
    linears, relu = [], []
    for step in _steps(model, "model"):
        if step is not None:
            linears.append(step)
            relu.append(False)
        elif relu:  # before the first Linear, a ReLU leaves zeros and ones as they are
            relu[-1] = True
    if not linears:
        raise ModelError("the model has no Linear layer; the testers take chains of Linear and ReLU")
    matrices, biases = zip(*linears, strict=True)
    # A final ReLU keeps the sign of each output, but not the sign of a difference.
    if relu[-1] and len(matrices[-1]) == 2:
        raise ModelError("a ReLU follows the model's two logits; remove it")
    return Weights(matrices, biases, relu=relu[:-1])


def _steps(module: nn.Module, name: str) -> Iterator[Step]:
    kind = type(module)
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise ModelError(
            f"{name} ({kind.__name__}) has a hook or a replaced forward, so its weights may not say what it "
            "computes; remove the hook (after pruning, with torch.nn.utils.prune.remove)"
        )
    if isinstance(module, nn.Linear) and kind is nn.Linear:
        yield module.weight, module.bias
    elif kind is nn.ReLU:
        yield None
    elif isinstance(module, nn.Sequential) and kind.forward is nn.Sequential.forward:
        for index, child in enumerate(module):
            yield from _steps(child, f"{name}[{index}]")
    elif kind in (nn.Identity, nn.Dropout) or (isinstance(module, nn.Flatten) and module.end_dim == -1):
        return
    elif kind.__module__.startswith(("torch.nn", "torch.ao")):
        raise _refusal(name, kind.__name__)
    else:
        yield from _traced_steps(module, name)


class _Tracer(fx.Tracer):
    """Traces one forward and none of its children's, so that each child is checked in turn."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def _traced_steps(module: nn.Module, name: str) -> Iterator[Step]:
    shared = {id(tensor): tensor for tensor in itertools.chain(module.parameters(), module.buffers())}
    try:
        shell = copy.deepcopy(module, shared).eval()  # tracing and eval() both write to the module
        graph = _Tracer().trace(shell)
    except Exception as error:
        raise ModelError(
            f"the forward of {name} ({type(module).__name__}) cannot be read ({error}); pass its Linear and "
            "ReLU layers as an nn.Sequential"
        ) from error
    current, *nodes = (node for node in graph.nodes if node.op != "get_attr")
    for node in nodes:
        if node.op == "placeholder" and not node.users:
            continue
        kind = getattr(node.target, "__name__", str(node.target))
        if not node.args or node.args[0] is not current or len(current.users) != 1:
            raise ModelError(
                f"{name} is not one chain of layers: it branches at {current.name!r}, before {kind!r}; the "
                "testers take chains of Linear and ReLU"
            )
        if node.op == "call_module":
            yield from _steps(shell.get_submodule(kind), f"{name}.{kind}")
        elif node.target in RELUS:
            yield None
        elif node.target is functional.linear:
            named = dict(zip(("input", "weight", "bias"), node.args, strict=False)) | node.kwargs
            yield _constant(shell, named["weight"]), _constant(shell, named.get("bias"))
        elif not _keeps_values(node):
            raise _refusal(f"{name}.{node.name}", kind)
        current = node


def _keeps_values(node: fx.Node) -> bool:
    if node.target is functional.dropout:
        return not node.kwargs["training"]
    return node.op == "output" or node.target in ("squeeze", torch.squeeze, "flatten", torch.flatten)


def _constant(shell: nn.Module, node: Any) -> Any:
    if node is not None and getattr(node, "op", None) != "get_attr":
        raise ModelError(f"linear takes {node}, which is not a stored weight; use nn.Linear")
    return node and functools.reduce(getattr, node.target.split("."), shell)


def _refusal(name: str, kind: str) -> ModelError:
    fix = "the testers take only chains of Linear and ReLU"
    if kind.lower() in SQUASHES:
        fix += "; if it ends the model, leave it off (--logits), as the class is the sign of the logit"
    return ModelError(f"{name} is a {kind}; {fix}")
