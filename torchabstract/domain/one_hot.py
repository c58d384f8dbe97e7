"""Groups of 0/1 columns that encode one categorical feature."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..errors import ArgumentError, DomainError
from ..messages import quote
from .names import checked_name, position


@dataclass(frozen=True)
class OneHot:
    """Columns of which exactly one is 1, or at most one where the encoding drops a baseline category."""

    columns: tuple[int, ...]
    at_most_one: bool = False


def checked_groups(one_hot: Any, positions: Mapping[str, int]) -> dict[str, OneHot]:
    """The public `one_hot` argument as disjoint groups of sorted positions."""
    if one_hot is None:
        return {}
    if not isinstance(one_hot, Mapping):
        raise DomainError(f"one_hot is {quote(one_hot)}; give a mapping from a name to its columns")
    groups, owner = {}, dict[int, str]()
    for key, value in one_hot.items():
        name = checked_name(key)
        if name in positions:
            raise DomainError(f"one-hot group {quote(name)} has the name of an input; rename the group")
        groups[name] = _group(name, value, positions)
        for column in groups[name].columns:
            if column in owner:
                raise DomainError(
                    f"input {quote(list(positions)[column])} is listed in one-hot group "
                    f"{quote(owner[column])} and again in {quote(name)}; list it once"
                )
            owner[column] = name
    return groups


def _group(name: str, value: Any, positions: Mapping[str, int]) -> OneHot:
    columns, at_most_one = value, False
    if isinstance(value, OneHot):
        columns, at_most_one = value.columns, value.at_most_one
    elif isinstance(value, Mapping) and set(value) <= {"columns", "at_most_one"}:
        columns, at_most_one = value.get("columns"), value.get("at_most_one", False)
    listed = isinstance(columns, Iterable) and not isinstance(columns, str | Mapping)
    if not listed or not isinstance(at_most_one, bool) or not (columns := list(columns)):
        raise DomainError(
            f"one-hot group {quote(name)} is {quote(value)}; "
            'give a list of columns, or {"columns": [...], "at_most_one": true}'
        )
    try:
        return OneHot(tuple(sorted(position(column, positions) for column in columns)), at_most_one)
    except ArgumentError as error:
        raise DomainError(f"one-hot group {quote(name)}: {error}") from error


def tighten(name: str, group: OneHot, lower: Tensor, upper: Tensor) -> None:
    """Fix, in place, the columns that the group leaves no choice about. Requires bounds of 0 or 1."""
    columns = list(group.columns)
    forced, possible = int(lower[columns].sum()), int(upper[columns].sum())
    if forced > 1 or (possible == 0 and not group.at_most_one):
        raise DomainError(
            f"the ranges of one-hot group {quote(name)} fix {forced} of its columns at 1 and let "
            f"{possible} be 1, so no category is possible; give each column the range [0, 1]"
        )
    if forced:
        upper[columns] = lower[columns]
    elif possible == 1 and not group.at_most_one:
        lower[columns] = upper[columns]
