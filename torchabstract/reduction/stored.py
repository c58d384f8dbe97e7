"""A reduced model as its ONNX file holds it, and the hash that it has in both forms."""

import hashlib
from dataclasses import replace

import torch

from ..activations import KINK
from ..export import file_form
from ..network import Head, Layer, Network


def file_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def as_stored(network: Network) -> Network:
    """The file's neurons, of its dtype. The parameter of a curve is an attribute, and so always float32."""
    stored = file_form(network)
    layers = [
        replace(layer, slope=layer.slope.where(layer.kinds == KINK, layer.slope.float().double()))
        for layer in stored.layers
    ]
    return replace(stored, layers=tuple(layers), dtype=file_dtype(network.dtype))


def weights_hash(network: Network) -> str:
    """A SHA-256 that is the same for a reduced module and for its ONNX file."""
    network = as_stored(network)
    digest = hashlib.sha256(network.head.kind.encode() if network.head else b"")
    parts: list[Layer | Head] = [*network.layers, *([network.head] if network.head else [])]
    for part in parts:
        digest.update(repr(tuple(part.weight.shape)).encode())
        fields = [part.weight, part.bias]
        if network.curves and isinstance(part, Layer):
            fields += [part.kinds, part.slope]
        for values in fields:
            exact = values.to(network.dtype) + 0.0  # adding 0 turns -0 into 0
            digest.update(exact.cpu().numpy().astype("<f8").data)
    return digest.hexdigest()
