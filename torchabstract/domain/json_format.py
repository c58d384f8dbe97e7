"""The JSON form of a domain. A plain box has no version; anything more makes it version 2."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from ..errors import ArgumentError, DomainError
from ..messages import quote
from ..reading import require_version, validated
from .constraints import Constraint
from .ellipsoid import Ellipsoid
from .names import position
from .part import Part

VERSION = 2
_EXAMPLE = '{"inputs": [{"name": "age", "lower": 10, "upper": 100}, ...]}'


class _Object(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Its keys are for people, and never change the domain."""

    description: Any = None
    comment: Any = None
    unit: Any = None
    source: Any = None


class _Input(_Object):
    lower: float
    upper: float
    name: str | None = None
    type: Literal["real", "integer"] = "real"
    step: float | None = None
    labels: list[str | bool | int | float] | None = None
    coded: bool = True
    typical: float | None = None


class _Constraint(_Object):
    weights: dict[str, float]
    lower: float | None = None
    upper: float | None = None


class _Ellipsoid(_Object):
    inputs: list[str]
    centre: list[float]
    axes: list[list[float]]
    radius: float = 1.0


class _Cuts(_Object, kw_only=True):
    name: Any = None
    constraints: list[_Constraint] = []
    ellipsoid: _Ellipsoid | None = None


class _Part(_Cuts):
    ranges: dict[str, tuple[float, float]] = {}


class _Domain(_Cuts):
    inputs: list[_Input]
    one_hot: dict[str, Any] | None = None
    union: list[_Part] | None = None
    version: int = 1


def arguments(data: Any) -> list[dict[str, Any]]:
    """The arguments of Domain for each part that parsed JSON stands for."""
    if not isinstance(data, Mapping) or "inputs" not in data:
        raise DomainError(f"a domain is an object with a list of inputs: {_EXAMPLE}")
    require_version(data.get("version", 1), VERSION, DomainError)
    domain = validated(data, _Domain, DomainError)
    inputs = domain.inputs
    names = [f"x{i}" if item.name is None else item.name for i, item in enumerate(inputs)]
    typical = [item.typical for item in inputs]
    if 0 < typical.count(None) < len(inputs):
        raise DomainError(f'input {quote(names[typical.index(None)])} has no "typical"; give all or none')
    shared = {
        "names": names,
        "integer": [item.type == "integer" for item in inputs],
        "one_hot": domain.one_hot,
        "step": [item.step for item in inputs],
        "categories": {i: item.labels for i, item in enumerate(inputs) if item.labels is not None},
        "uncoded": [name for name, item in zip(names, inputs, strict=True) if not item.coded],
        "typical": typical if inputs and None not in typical else None,
    }
    positions = {name: i for i, name in enumerate(names)}
    try:
        return [
            shared | _region(domain, part, positions)
            for part in ([_Part()] if domain.union is None else domain.union)
        ]
    except ArgumentError as error:
        raise DomainError(str(error)) from error


def _region(domain: _Domain, part: _Part, positions: Mapping[str, int]) -> dict[str, Any]:
    """What the domain says holds in each of its parts."""
    lower, upper = [item.lower for item in domain.inputs], [item.upper for item in domain.inputs]
    for name, (low, high) in part.ranges.items():
        i = position(name, positions)
        lower[i], upper[i] = max(low, lower[i]), min(high, upper[i])
    if domain.ellipsoid and part.ellipsoid:
        raise DomainError("a part takes one ellipsoid; give it to the domain or to its parts")
    shape = domain.ellipsoid or part.ellipsoid
    return {
        "lower": lower,
        "upper": upper,
        "constraints": [
            Constraint(c.weights, c.lower, c.upper) for c in domain.constraints + part.constraints
        ],
        "ellipsoid": shape
        and Ellipsoid(
            [position(name, positions) for name in shape.inputs], shape.centre, shape.axes, shape.radius
        ),
    }


def as_dict(hull: Part, parts: Sequence[Part], *, typical: bool = True) -> dict[str, Any]:
    """A domain, given as its bounding box and its parts."""
    fields = (hull.lower, hull.upper, hull.integer, hull.step)
    inputs = [_input(*row) for row in zip(hull.names, *(field.tolist() for field in fields), strict=True)]
    for name, labels in hull.categories.items():
        inputs[hull.positions[name]] |= {"labels": list(labels)} | (
            {"coded": False} if name in hull.uncoded else {}
        )
    means = hull.typical.tolist() if typical and hull.typical is not None else []
    for item, value in zip(inputs, means, strict=False):
        item["typical"] = value
    data: dict[str, Any] = {"inputs": inputs}
    for name, group in hull.one_hot.items():
        columns = list(group.columns)
        described = {"columns": columns, "at_most_one": True} if group.at_most_one else columns
        data.setdefault("one_hot", {})[name] = described
    region = _cuts(parts[0]) if len(parts) == 1 else {"union": [_ranges(hull, p) | _cuts(p) for p in parts]}
    return ({"version": VERSION} if region or means or hull.categories else {}) | data | region


def _input(name: str, lower: float, upper: float, integer: bool, step: float) -> dict[str, Any]:
    number = int if integer else float
    item = {"name": name, "lower": number(lower), "upper": number(upper)}
    item["type"] = "integer" if integer else "real"
    return item | ({"step": number(step)} if step < math.inf else {})


def _ranges(hull: Part, part: Part) -> dict[str, Any]:
    narrower = ((part.lower != hull.lower) | (part.upper != hull.upper)).nonzero().flatten().tolist()
    return {"ranges": {part.names[i]: [float(part.lower[i]), float(part.upper[i])] for i in narrower}}


def _cuts(part: Part) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for constraint in part.constraints:
        ends = {key: end for key in ("lower", "upper") if (end := getattr(constraint, key)) is not None}
        data.setdefault("constraints", []).append({"weights": dict(constraint.weights)} | ends)
    if shape := part.ellipsoid:
        data["ellipsoid"] = {
            "inputs": [part.names[i] for i in shape.columns],
            "centre": shape.centre.tolist(),
            "radius": shape.radius,
            "axes": shape.axes.tolist(),
        }
    return data
