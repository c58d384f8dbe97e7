"""Groups of 0/1 columns that encode one categorical feature."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import ArgumentError, DomainError, EmptyRegion
from ..messages import quote
from .names import checked_name, position

_JOINT = re.compile(r"[_=:. -]")  # between a feature and its label, as in sex_Male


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
        raise EmptyRegion(
            f"the ranges of one-hot group {quote(name)} fix {forced} of its columns at 1 and let "
            f"{possible} be 1, so no category is possible; give each column the range [0, 1]"
        )
    if forced:
        upper[columns] = lower[columns]
    elif possible == 1 and not group.at_most_one:
        lower[columns] = upper[columns]


def split_names(names: Sequence[str]) -> tuple[str, list[str]]:
    """The feature and the labels in the names of a group's columns: "sex" and ["F", "M"] for sex_F, sex_M."""
    shared = os.path.commonprefix([name[:-1] for name in names])
    end = shared.find("=") + 1 or max((joint.end() for joint in _JOINT.finditer(shared)), default=0)
    return shared[: max(end - 1, 0)], [name[end:] for name in names]


def found_groups(values: np.ndarray, names: Sequence[str], binary: Iterable[int]) -> dict[str, OneHot]:
    """The 0/1 columns whose names start alike, and that sum to 1 in every row."""
    families: dict[str, list[int]] = {}
    for column in binary:
        for joint in _JOINT.finditer(names[column], 1):
            families.setdefault(names[column][: joint.end()], []).append(column)
    groups: list[list[int]] = []
    taken: set[int] = set()
    for prefix in sorted(families, key=len):
        for run in _complete_runs(values, [column for column in families[prefix] if column not in taken]):
            groups.append(run)
            taken.update(run)
    named: dict[str, OneHot] = {}
    for columns in sorted(groups):
        name = split_names([names[column] for column in columns])[0]
        while name in named or name in names or not name.strip():
            name += "_group"
        named[name] = OneHot(tuple(columns))
    return named


def _complete_runs(values: np.ndarray, family: list[int]) -> Iterator[list[int]]:
    """Runs of a family that sum to 1, so that a flag home_insured does not hide home_own and home_rent."""
    start = 0
    while start < len(family):
        end, ones = start, np.zeros(len(values))
        while end < len(family) and (more := ones + values[:, family[end]]).max() <= 1:
            end, ones = end + 1, more
        complete = end - start > 1 and ones.min() == 1
        if complete:
            yield family[start:end]
        start = end if complete else start + 1
