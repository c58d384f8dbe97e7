"""The weights of an ONNX file, inline or in files beside it."""

import math
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto, TensorProto, numpy_helper
from torch import Tensor

from ..errors import FileError, ModelError
from . import limits

DTYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT16: torch.float16,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.BOOL: torch.bool,
}


def dtype_of(code: int, owner: str) -> torch.dtype:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise ModelError(
            f"{owner} has the type {name}; export the model with float16, float or double numbers"
        )
    return DTYPES[code]


def _external(proto: TensorProto, folder: Path, size: int) -> bytes:
    fields = {entry.key: entry.value for entry in proto.external_data}
    location = fields.get("location", "")
    path = (folder / location).resolve()
    if Path(location).is_absolute() or not path.is_relative_to(folder.resolve()):
        raise FileError(
            f"the weights {proto.name!r} are stored in {location!r}, which leads out of the model's folder; "
            "save the model again with its data beside it"
        )
    if not path.is_file():
        raise FileError(
            f"the weights {proto.name!r} are stored in {location!r}; put that file beside the model"
        )
    try:
        with path.open("rb") as file:
            file.seek(int(fields.get("offset", 0)))
            data = file.read(size)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    if not len(data) == size == int(fields.get("length", size)):
        raise FileError(f"{path} does not hold all of {proto.name!r}; save the model and its data again")
    return data


def locations(data: bytes) -> set[str]:
    """The names of the files that a serialised model's tensors refer to."""
    graph = ModelProto.FromString(data).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return {name for name in names if isinstance(name, str) and "\0" not in name}


class TensorReader:
    """Decodes tensors, within one budget for the whole file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def decode(self, proto: TensorProto) -> Tensor:
        dtype = dtype_of(proto.data_type, f"the tensor {proto.name!r}")
        if min(proto.dims, default=0) < 0:
            raise ModelError(f"the tensor {proto.name!r} has a negative size; export the model again")
        self.count += math.prod(proto.dims)
        limits.require_at_most(self.count, limits.WEIGHTS, "weights")
        if proto.data_location == TensorProto.EXTERNAL:
            data = _external(proto, self.folder, math.prod(proto.dims) * dtype.itemsize)
            proto = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=data)
        return torch.from_numpy(np.array(numpy_helper.to_array(proto)))
