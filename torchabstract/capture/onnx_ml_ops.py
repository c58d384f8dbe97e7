"""The numeric operators of ONNX-ML, which scikit-learn's exporter writes. `dtype` stands for float32."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .onnx_classifiers import OURS
from .program import Refused

SQUASHES: dict[str, Any] = {
    "NONE": lambda z: z,
    "LOGISTIC": torch.sigmoid,
    "SOFTMAX": lambda z: z.softmax(-1),
}


def _scaler(
    x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,), dtype: torch.dtype
) -> Tensor:
    x = x.to(dtype)
    return (x - x.new_tensor(offset)) * x.new_tensor(scale)


def _imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    replaced_value_float: float = 0.0,
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_int64: int = 0,
) -> Tensor:
    if imputed_value_int64s or not math.isnan(replaced_value_float):
        raise ValueError("it replaces a number, which makes a jump; let NaN mark the missing values")
    return torch.where(x.isnan(), x.new_tensor(imputed_value_floats), x)


def _vectorizer(*parts: Tensor, inputdimensions: Sequence[int], dtype: torch.dtype) -> Tensor:
    rows = [part.reshape(len(part), -1).to(dtype) for part in parts]
    if [row.shape[1] for row in rows] != inputdimensions:
        raise Refused("pads or cuts its inputs; export the model again with their true widths")
    return torch.cat(rows, 1)


def _linear(
    x: Tensor,
    *,
    dtype: torch.dtype,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    if post_transform not in SQUASHES:
        raise Refused(f"ends in {post_transform!r}, which is not supported; export its raw scores")
    x = x.to(dtype)
    weight = x.new_tensor(coefficients).reshape(-1, x.shape[-1])
    return SQUASHES[post_transform](F.linear(x, weight, x.new_tensor(intercepts) if intercepts else None))


def _linear_classifier(
    x: Tensor, *, classlabels_ints: Any = (), classlabels_strings: Any = (), multi_class: int = 0, **rest: Any
) -> tuple[None, Tensor]:
    """Its scores, without its label."""
    return None, _linear(x, **rest)


def _normalizer(x: Tensor, *, dtype: torch.dtype, norm: str = "MAX") -> Tensor:
    if norm == "MAX":
        raise Refused("divides a row by its largest value, which is not supported; use the l1 or l2 norm")
    x = x.to(dtype)
    return x / (x.abs().sum(-1, keepdim=True) if norm == "L1" else x.square().sum(-1, keepdim=True).sqrt())


def _two_classes(scores: Tensor) -> Tensor:
    second = scores[..., 1:].sigmoid()
    return torch.cat([1 - second, second], -1)


OPERATORS: dict[str, Callable[..., Any]] = {
    "ai.onnx.ml.Imputer": _imputer,
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.FeatureVectorizer": _vectorizer,
    "ai.onnx.ml.LinearRegressor": _linear,
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.Normalizer": _normalizer,
    f"{OURS}.TwoClasses": _two_classes,
    f"{OURS}.Renormalised": lambda x: x / 1,  # the division stays, for its rounding
}
