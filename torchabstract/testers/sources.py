"""Whatever the user calls a model, as Weights."""

import itertools
import os
import re
import tokenize
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..capture import as_module, load, lower
from ..capture.program import Loaded
from ..domain import Domain
from ..errors import FileError, ModelError
from ..messages import listing
from .modules import ONLY_CHAINS, module_weights
from .weights import Weights

MOST_NAMED_LAYERS = 7
"""Up to here, every order of a file's layers is tried against their shapes."""


class _Bare(Weights):
    """From a file that holds no activations."""

    reading = "(the file's matrices, with a ReLU between each two) "


def as_weights(model: Any) -> Weights:
    """A module, Weights, a file, or a list of matrices."""
    if isinstance(model, Weights):
        return model
    if isinstance(model, nn.Module):
        return _loaded_weights(model, logits=False) if isinstance(model, Loaded) else module_weights(model)
    if isinstance(model, str | os.PathLike):
        return open_weights(model)
    if isinstance(model, list | tuple):
        return Weights(model)
    if isinstance(converted := as_module(model, None), Loaded):
        return _loaded_weights(converted, logits=True)
    raise ModelError(
        f"the model is a {type(model).__name__}; give an nn.Module, a file, Weights or a list of matrices"
    )


def open_weights(*paths: str | os.PathLike[str], bound: float | None = None, logits: bool = False) -> Weights:
    """Open one ONNX or safetensors file, or one .npy file per layer, first layer first.

    Safetensors and .npy files are memory-mapped, and a ReLU is taken to stand between their layers. `bound`
    is as in Weights. `logits` leaves off an ONNX model's final sigmoid, tanh or softmax.
    """
    files = [Path(path) for path in paths]
    for file in files:
        if not os.path.isfile(file) or not os.access(file, os.R_OK):
            raise FileError(f"cannot read {file}: it is missing, not a regular file or not readable")
    suffixes = {file.suffix.lower() for file in files}
    if suffixes == {".npy"} and len(files) > 1:
        return _Bare([_map_npy(file) for file in files], bound=bound)
    if len(files) != 1 or suffixes == {".npy"}:
        raise ModelError("give one model file, or one .npy file for each layer, such as A.npy w.npy")
    if suffixes == {".safetensors"}:
        return _map_safetensors(files[0], bound)
    weights = _loaded_weights(load(files[0]), logits=logits)
    return Weights(weights.matrices, weights.biases, bound=bound, relu=weights.relu[:-1])


def _loaded_weights(model: Any, *, logits: bool) -> Weights:
    """What ta.load returns: a plain chain, or a graph that has to be lowered to one."""
    if isinstance(model, nn.Sequential):
        squashed = isinstance(model[-1], nn.Sigmoid | nn.Tanh | nn.Softmax)
        return module_weights(nn.Sequential(*list(model)[:-1]) if logits and squashed else model)
    if model.categories:
        raise ModelError(
            f"the model takes labels in {listing(model.categories)}, and the testers zeros and ones"
        )
    lowered = lower(model, Domain.binary(model.n_inputs), logits=logits)
    network = lowered.network
    if curves := [name for layer in network.layers for name in layer.curves]:
        culprit = "a normalisation layer, a product or a square" if curves[0] == "square" else curves[0]
        raise ModelError(f"the model uses {culprit}; {ONLY_CHAINS}")
    if network.head:
        raise ModelError(f"the model ends in a {network.head.kind}; leave it off with logits=True (--logits)")
    if network.curves or lowered.drift.any() or any(layer.slope.any() for layer in network.layers[:-1]):
        raise ModelError(
            "the model has a scaler, a normalisation, a skip connection or an activation other than ReLU; "
            + ONLY_CHAINS
        )
    matrices = [layer.weight for layer in network.layers]
    if all(matrix.to(network.dtype).double().equal(matrix) for matrix in matrices):
        matrices = [matrix.to(network.dtype).to(lowered.device) for matrix in matrices]
    return Weights(matrices, [layer.bias for layer in network.layers])


def _map_npy(file: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except (OSError, ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise ModelError(f"{file} is not a whole .npy array ({error}); write it with numpy.save") from error


def _map_safetensors(file: Path, bound: float | None) -> Weights:
    import safetensors

    try:
        with safetensors.safe_open(file, framework="pt") as opened:
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"{file} is not a whole safetensors file ({error}); save it again") from error
    names = [name for name in tensors if not name.endswith("bias")]
    partners = {name: name.removesuffix("weight") + "bias" for name in names}
    for name, tensor in tensors.items():
        alone = name.endswith("weight") or partners.get(name) not in tensors
        matrix = tensor.ndim == 2 or (tensor.ndim == 1 and "." not in name and alone)
        if not (matrix if name in partners else name in partners.values()):
            raise ModelError(f"{name!r} in {file} is not a Linear's weight or bias; {ONLY_CHAINS}")
    order = _order({name: tensors[name] for name in names}, file)
    return _Bare(
        [tensors[name] for name in order], [tensors.get(partners[name]) for name in order], bound=bound
    )


def _order(matrices: dict[str, Tensor], file: Path) -> list[str]:
    """The file keeps no order. Take the numbers in the names, or else the only order that the shapes fit."""
    if len({re.sub("[0-9]+", "0", name) for name in matrices}) == 1:
        return sorted(matrices, key=lambda name: [(len(part), part) for part in re.findall("[0-9]+", name)])
    shapes = {name: (1, *matrix.shape)[-2:] for name, matrix in matrices.items()}
    orders = itertools.permutations(shapes) if len(shapes) <= MOST_NAMED_LAYERS else iter(())
    fits = [o for o in orders if all(shapes[a][0] == shapes[b][1] for a, b in itertools.pairwise(o))]
    if len(fits) != 1:
        raise ModelError(
            f"the shapes in {file} do not settle the order of its layers; name them 0.weight, 1.weight and "
            "so on, each of shape (outputs, inputs)"
        )
    return list(fits[0])
