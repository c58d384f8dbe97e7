"""The JSON form of a domain."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import DomainError
from ..messages import quote, suggestion

_REMARKS = ("description", "comment", "unit", "source")  # for people; they never change the domain
_INPUT_KEYS = ("name", "lower", "upper", "type", "step", *_REMARKS)
_TOP_KEYS = ("inputs", "one_hot", "name", *_REMARKS)
_EXAMPLE = '{"name": "age", "lower": 10, "upper": 100}'


def arguments(data: Any) -> dict[str, Any]:
    """The arguments of Domain that parsed JSON stands for."""
    if not isinstance(data, Mapping) or not isinstance(data.get("inputs"), list):
        raise DomainError(f'a domain is an object with a list of inputs: {{"inputs": [{_EXAMPLE}, ...]}}')
    _check_keys(data, _TOP_KEYS, "the domain")
    inputs = [_input(item, i) for i, item in enumerate(data["inputs"])]
    fields = ("names", "lower", "upper", "integer", "step")
    return {field: [item[i] for item in inputs] for i, field in enumerate(fields)} | {
        "one_hot": data.get("one_hot")
    }


def _input(item: Any, index: int) -> tuple[str, float, float, bool, float | None]:
    if not isinstance(item, Mapping):
        raise DomainError(f"input {index} is {quote(item)}; give an object such as {_EXAMPLE}")
    name = item.get("name", f"x{index}")
    if not isinstance(name, str):
        raise DomainError(f"the name of input {index} is {quote(name)}; give text in quotes")
    where = f"input {quote(name)}"
    _check_keys(item, _INPUT_KEYS, where)
    kind = item.get("type", "real")
    if kind not in ("real", "integer"):
        raise DomainError(f'the type of {where} is {quote(kind)}; give "real" or "integer"')
    step = None if item.get("step") is None else _number(item, "step", where)
    return name, _number(item, "lower", where), _number(item, "upper", where), kind == "integer", step


def _number(item: Mapping[str, Any], key: str, where: str) -> float:
    if key not in item:
        raise DomainError(f'{where} has no "{key}"; give each input its range, as in {_EXAMPLE}')
    value = item[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise DomainError(f'"{key}" of {where} is {quote(value)}; give a number without quotes, such as 0.5')
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _check_keys(item: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    for key in item:
        if key not in known:
            raise DomainError(f"{where} has the unknown key {quote(key)}; {suggestion(str(key), known)}")


def describe_input(name: str, lower: float, upper: float, integer: bool, step: float) -> dict[str, Any]:
    number = int if integer else float
    item = {"name": name, "lower": number(lower), "upper": number(upper)}
    item["type"] = "integer" if integer else "real"
    return item | ({"step": number(step)} if step < math.inf else {})
