"""A stand-in for a GPU, which finds code that mixes its tensors with the CPU's."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cpu", 1)
_CROSSING = {"to", "cpu", "copy_", "new_tensor", "as_tensor", "tensor"}


def on_card(tensor):
    return vars(tensor).get("on_card", False)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class PretendCard(TorchFunctionMode):
    """Tensors that are sent to CARD are marked, as is all that comes of them. The rules are CUDA's."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        if function == Tensor.device.__get__:
            return CARD if on_card(arguments[0]) else torch.device("cpu")
        given = _tensors((arguments, options))
        marked = any(map(on_card, given))
        indices = _tensors(arguments[1]) if name in ("__getitem__", "__setitem__") else []
        if marked and name not in _CROSSING and (name != "__setitem__" or indices):  # a slice takes a copy
            strays = [x for x in given if x.ndim and not on_card(x) and not any(x is i for i in indices)]
            assert not strays and name != "numpy", f"{name} mixes the card with the CPU"
        result = function(*arguments, **options)
        target = options.get("device")
        if name in ("to", "cpu"):
            places = [x for x in arguments[1:] if isinstance(x, torch.device | str | Tensor)]
            target = "cpu" if name == "cpu" else places[0] if places else target
        if isinstance(target, Tensor):
            marked = on_card(target)
        elif target is not None:
            marked = torch.device(target) == CARD
        elif name in ("copy_", "new_tensor"):
            marked = on_card(arguments[0])
        if isinstance(result, Tensor) and on_card(result) != marked and any(result is x for x in given):
            result = result.clone()
        for tensor in _tensors(result):
            tensor.on_card = marked
        return result
