"""A fitted scikit-learn estimator as a module, by way of skl2onnx, checked against the estimator itself.

skl2onnx takes few kinds of encoder, and rounds what follows them to float32. So the encoders that read the
table fill the look-up tables themselves, and skl2onnx converts the rest, in float64.
"""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import skl2onnx
import torch
from skl2onnx.common.data_types import DoubleTensorType
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils import _safe_indexing  # public, despite its name
from torch import Tensor

from ..domain import Domain
from ..errors import Error, ModelError
from . import agreement
from .borrowing import borrowed
from .encoding import Encoding, Feature, InputColumn
from .loading import from_onnx
from .lowering import lower, read
from .table_model import TableModel

# Each as a number to add, an ONNX operator, and another number to add.
UFUNCS = {
    None: (0, "Identity", 0),
    np.log: (0, "Log", 0),
    np.log1p: (1, "Log", 0),
    np.exp: (0, "Exp", 0),
    np.expm1: (0, "Exp", -1),
    np.sqrt: (0, "Sqrt", 0),
    np.abs: (0, "Abs", 0),
    np.tanh: (0, "Tanh", 0),
}
METHODS = ("predict_proba", "decision_function", "predict")


def _parts(estimator: Any) -> list[Any]:
    """What it does in turn, through pipelines and parameter searches."""
    if hasattr(estimator, "best_estimator_"):
        return _parts(estimator.best_estimator_)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _parts(step)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]


def _steps(estimator: Any) -> list[Any]:
    """Its parts, in forms that skl2onnx converts in float64."""
    return [step for part in _parts(estimator) for step in _convertible(part)]


def _linear(weight: Any, bias: Any) -> LinearRegression:
    step = LinearRegression()
    step.coef_ = np.atleast_2d(weight)
    step.intercept_ = np.broadcast_to(bias, len(step.coef_)).copy()
    step.n_features_in_ = step.coef_.shape[1]
    return step


def _inverse(transformer: Any) -> Any:
    if isinstance(transformer, FunctionTransformer):
        return FunctionTransformer(transformer.inverse_func)
    if not isinstance(transformer, StandardScaler):
        raise ModelError(f"its target goes through a {type(transformer).__name__}; use a StandardScaler")
    scale = transformer.scale_ if transformer.with_std else np.ones(transformer.n_features_in_)
    return _linear(np.diag(scale), transformer.mean_ if transformer.with_mean else 0.0)


def _convertible(part: Any) -> list[Any]:
    if isinstance(part, TransformedTargetRegressor):
        return [*_steps(part.regressor_), _inverse(part.transformer_)]
    if getattr(part, "out_activation_", None) == "exp":
        plain = copy.copy(part)
        plain.out_activation_ = "identity"
        return [plain, FunctionTransformer(np.exp)]
    if hasattr(part, "decision_function") and hasattr(part, "coef_") and not hasattr(part, "predict_proba"):
        return [_linear(part.coef_, part.intercept_)]
    return [part]


def _chained(steps: list[Any]) -> Any:
    return Pipeline([(f"step{i}", step) for i, step in enumerate(steps)]) if steps else FunctionTransformer()


def _frame(columns: list[list[Any]], reader: Any) -> Any:
    """A table of these columns, in the form that the reader was fitted on."""
    frame = pandas.DataFrame(dict(enumerate(columns)))
    names = getattr(reader, "feature_names_in_", None)
    return frame if names is None else frame.set_axis(names, axis=1)


@dataclass(frozen=True, eq=False)
class Encoder:
    """What an encoder, after its imputers, makes of some labels in one of its columns."""

    steps: list[Any]
    column: int
    outputs: slice

    def __call__(self, labels: list[Any]) -> Any:
        known = self.steps[-1].categories_
        columns = [labels if i == self.column else [own[0]] * len(labels) for i, own in enumerate(known)]
        table = _frame(columns, self.steps[0])
        with warnings.catch_warnings(action="ignore"):
            for step in self.steps:
                table = step.transform(table)
        return np.asarray(table.toarray() if hasattr(table, "toarray") else table)[:, self.outputs]


class _Splitter:
    """Takes the leading encoders out of an estimator, and notes the features that stand in for them."""

    def __init__(self) -> None:
        self.features: list[Feature] = []
        self.labels: dict[int, tuple[Any, ...]] = {}
        self.width = 0

    def _add(self, column: int, width: int = 1, encoder: Encoder | None = None) -> None:
        if width:
            self.features.append(Feature(column, tuple(range(self.width, self.width + width)), encoder))
            self.width += width

    def numeric(self, steps: list[Any], columns: list[int]) -> list[Any]:
        """The steps that are left, which read the features that this call adds."""
        if steps and isinstance(steps[0], ColumnTransformer):
            return [self._branches(steps[0], columns), *steps[1:]]
        count = next((i for i, step in enumerate(steps) if not isinstance(step, SimpleImputer)), 0) + 1
        encoder = steps[count - 1] if steps else None
        if not isinstance(encoder, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            for column in columns:
                self._add(column)
            return steps
        if len(encoder.categories_) != len(columns):
            raise ModelError(
                "an imputer adds or drops columns before an encoder; let it keep them as they are"
            )
        even = [len(encoder.get_feature_names_out()) // len(columns)] * len(columns)
        widths = encoder._n_features_outs if isinstance(encoder, OneHotEncoder) else even
        for i, (column, stop) in enumerate(zip(columns, np.cumsum(widths).tolist(), strict=True)):
            self.labels[column] = tuple(encoder.categories_[i].tolist())
            self._add(column, widths[i], Encoder(steps[:count], i, slice(stop - widths[i], stop)))
        return steps[count:]

    def _branches(self, original: Any, columns: list[int]) -> Any:
        positions, start, branches = _frame([[column] for column in columns], original), self.width, []
        for name, branch, keys in original.transformers_:
            chosen = np.ravel(_safe_indexing(positions, keys, axis=1)).tolist()
            if chosen and branch != "drop":
                first = self.width - start
                rest = _chained(self.numeric(_steps(branch), chosen))
                branches.append((name, rest, list(range(first, self.width - start))))
        changed = copy.copy(original)
        changed.transformers_ = branches
        return changed


def _convert_function(scope: Any, operator: Any, container: Any) -> None:
    """A FunctionTransformer, which skl2onnx takes only without a function."""
    function, (x,), (y,) = operator.raw_operator.func, operator.input_full_names, operator.output_full_names
    if function not in UFUNCS:
        supported = ", ".join(f"np.{ufunc.__name__}" for ufunc in UFUNCS if ufunc)
        raise ModelError(f"a FunctionTransformer applies {function!r}; those supported are {supported}")
    element = operator.inputs[0].type.to_onnx_type().tensor_type.elem_type
    for step in filter(None, UFUNCS[function]):
        operands, x = [x], scope.get_unique_variable_name("value")
        if not isinstance(step, str):
            operands.append(scope.get_unique_variable_name("shift"))
            container.add_initializer(operands[1], element, [], [step])
        container.add_node(step if isinstance(step, str) else "Add", operands, [x], name=x)
    container.add_node("Identity", [x], [y], name=y)


def _same_shape(operator: Any) -> None:
    operator.outputs[0].type = copy.deepcopy(operator.inputs[0].type)


def _converted(estimator: Any) -> TableModel:
    first, steps = _parts(estimator)[0], _steps(estimator)
    names = getattr(first, "feature_names_in_", None)
    splitter, positions = _Splitter(), list(range(first.n_features_in_))
    rest = splitter.numeric(steps, positions)
    graph = skl2onnx.convert_sklearn(
        _chained(rest),
        initial_types=[("X", DoubleTensorType([None, splitter.width]))],
        custom_conversion_functions={FunctionTransformer: _convert_function},
        custom_shape_calculators={FunctionTransformer: _same_shape},
    )
    graph.producer_name = ""  # its one input is ours, and needs no matching to a domain
    body = from_onnx(graph.SerializeToString())
    columns = (
        InputColumn(None if names is None else str(names[i]), splitter.labels.get(i, ())) for i in positions
    )
    like = torch.zeros((), dtype=torch.float64)
    model = TableModel(body, Encoding(tuple(columns), tuple(splitter.features)), like)
    weights = (w for step in steps for w in getattr(step, "coefs_", None) or [getattr(step, "coef_", None)])
    fitted_in_float32 = any(getattr(weight, "dtype", None) == np.float32 for weight in weights)
    return model.float() if fitted_in_float32 else model


def _predictions(estimator: Any, method: str, model: TableModel, points: Tensor) -> Tensor:
    """What the estimator itself makes of the table that these rows stand for."""
    columns: list[Any] = [[0] * len(points) for _ in model.encoding.columns]
    for column, feed in model.feeds.items():
        held = points[:, feed.position].numpy()
        columns[column] = [feed.labels[int(k) - feed.first] for k in held] if feed.labels else held
    outputs = getattr(estimator, method)(_frame(columns, _parts(estimator)[0]))
    return torch.from_numpy(np.array(outputs, np.float64).reshape(len(points), -1))


def _require_same_predictions(estimator: Any, method: str, model: TableModel, domain: Domain | None) -> int:
    """Refuse a conversion that differs from the estimator by more than rounding. Counts the outputs."""
    with borrowed(model):
        signature, folded = read(model, domain)
    sample = agreement.free_points(folded) if domain is None else domain.sample(64, agreement.generator())
    points = sample.to(signature.dtype)
    try:
        outputs = _predictions(estimator, method, model, points)
    except ValueError:
        lower(model, domain)  # says it better if the domain leaves a logarithm undefined
        raise
    try:
        agreement.require_agreement(folded, points, outputs, "it")
    except ModelError as error:
        raise ModelError(
            f"what skl2onnx makes of it differs from its own {method}, so it cannot be analysed; use steps "
            "that docs/files.md lists"
        ) from error
    return outputs.shape[1]


def from_sklearn(estimator: Any, domain: Domain | None) -> TableModel:
    """A classifier gives its probabilities, or else its decision function."""
    parts, kind = _parts(estimator), type(estimator).__name__
    title = f"{kind}({type(parts[-1]).__name__})" if parts and parts[-1] is not estimator else kind
    method = next((name for name in METHODS if hasattr(estimator, name)), None)
    if not parts or not method or not all(hasattr(part, "n_features_in_") for part in (parts[0], parts[-1])):
        raise ModelError(f"the {title} is not a fitted model that predicts; call fit first")
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.device("cpu"):
            model = _converted(estimator)
            model = model if domain is None else model.matched(domain)
            n_outputs = _require_same_predictions(estimator, method, model, domain)
    except Error as error:
        raise type(error)(f"{title}: {error}") from error
    except Exception as error:  # skl2onnx has many ways to refuse a step
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        raise ModelError(
            f"cannot convert the {title} ({cause}); use steps that docs/files.md lists"
        ) from error
    model.model_name = title
    classes = getattr(estimator, "classes_", ())
    if method == "predict_proba" and len(classes) == n_outputs:
        model.output_names = tuple(f"P({label})" for label in classes)
    return model
