"""The inputs of a model, each with its name, type and range."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..errors import ArgumentError, DomainError
from ..messages import listing, quote, suggestion
from .categories import Label
from .names import as_list, as_stored, position
from .one_hot import OneHot, split_names

NO_LABEL = "(none)"
"""The label of an "at most one" group in which no column is 1."""

Feature = tuple[str, tuple[int, ...]]  # the name and columns of an input, or of a whole one-hot group


@dataclass(frozen=True, eq=False, repr=False)
class Box:
    """What a domain says of each input on its own. `fields.checked_fields` makes its attributes."""

    lower: Tensor  # (n,), float64 on the CPU; whole numbers for integer inputs
    upper: Tensor
    names: tuple[str, ...]
    integer: Tensor  # (n,), bool; true for one-hot columns and categories
    one_hot: dict[str, OneHot]
    step: Tensor  # (n,), inf where unlimited
    categories: dict[str, tuple[Label, ...]]  # such an input holds a label's position
    uncoded: frozenset[str]  # categories whose order nobody has declared
    typical: Tensor | None  # (n,), from data: each column's mean, or a category's commonest label

    def __len__(self) -> int:
        return len(self.names)

    @property
    def size(self) -> Tensor:
        """Each input's largest magnitude."""
        return torch.maximum(self.lower.abs(), self.upper.abs())

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def _features(self) -> list[Feature]:
        """For each column, its one-hot group, or else itself."""
        owner = {i: (name, group.columns) for name, group in self.one_hot.items() for i in group.columns}
        return [owner.get(i, (name, (i,))) for i, name in enumerate(self.names)]

    def _named(self, key: Any) -> list[Feature]:
        """What a name, a position or a pattern stands for."""
        key = as_stored(key, self.positions, self.one_hot) if isinstance(key, str) else key
        if not isinstance(key, str) or key in self.positions:
            return [self._features[position(key, self.positions)]]
        if key in self.one_hot:
            return [(key, self.one_hot[key].columns)]
        pairs = zip(self.names, self._features, strict=True)
        if found := [item for name, item in pairs if fnmatchcase(name, key) or fnmatchcase(item[0], key)]:
            return found
        raise ArgumentError(
            f"no input is named {quote(key)}; {suggestion(key, [*self.one_hot, *self.names])}"
        )

    def select(self, inputs: Any = None) -> list[Feature]:
        """The label and sorted columns of each item of the public `inputs` argument, without repeats.

        An item is a name, a position, a pattern such as "sex_*", or a tuple of those that vary together.
        A column of a one-hot group stands for the whole group. None selects everything.
        """
        if inputs is None:
            return list(dict.fromkeys(self._features))
        selected: dict[tuple[int, ...], str] = {}
        for item in as_list(inputs):
            found = [feature for key in as_list(item) for feature in self._named(key)]
            if not found:
                raise ArgumentError("a group of inputs is empty; give at least one name or position")
            for features in [dict([one]) for one in found] if isinstance(item, str) else [dict(found)]:
                columns = tuple(sorted(i for part in features.values() for i in part))
                selected.setdefault(columns, "+".join(features))
        return [(label, columns) for columns, label in selected.items()]

    def integer_with(self, inputs: Iterable[str | int]) -> Tensor:
        """`integer`, with some more inputs marked."""
        flags = self.integer.clone()
        flags[[position(key, self.positions) for key in inputs]] = True
        return flags

    def describe(self, column: int) -> str:
        """One input's type and range in words."""
        limit = f", step {self.step[column]:.15g}" if self.step[column] < math.inf else ""
        if labels := self.categories.get(self.names[column]):
            return f"one of {listing(labels[int(self.lower[column]) : int(self.upper[column]) + 1])}{limit}"
        return f"{self.kind(column)} in [{self.lower[column]:.15g}, {self.upper[column]:.15g}]{limit}"

    def kind(self, column: int) -> str:
        """One input's type in words."""
        if (name := self._features[column][0]) in self.one_hot:
            return f"{'at most one' if self.one_hot[name].at_most_one else 'one-hot'} ({name})"
        if name in self.categories:
            return "category"
        if not self.integer[column]:
            return "real"
        return "binary" if (self.lower[column], self.upper[column]) == (0, 1) else "integer"

    def labels(self, name: str) -> Sequence[Label]:
        """A category's labels, or one for each column of a one-hot group. Other inputs have none."""
        if name not in self.one_hot:
            return self.categories.get(name, ())
        columns = [self.names[i] for i in self.one_hot[name].columns]
        feature, labels = split_names(columns)
        if feature.startswith(name):  # the labels may start alike too
            return [column[len(name) + 1 :] for column in columns] if feature != name else labels
        return labels if len(columns) > 1 else columns

    def labelled(self, point: Any) -> dict[str, Label]:
        """A point as people read it: a label for each category and one-hot group, and numbers otherwise."""
        values, whole = [float(value) for value in as_list(point)], self.integer.tolist()
        if len(values) != len(self):
            raise ArgumentError(f"the point has {len(values)} values for {len(self)} inputs")
        shown: dict[str, Label] = {}
        for name, columns in self.select():
            labels, value = self.labels(name), values[columns[0]]
            if name in self.one_hot:
                on = [str(label) for label, i in zip(labels, columns, strict=True) if values[i]]
                shown[name] = "+".join(on) or NO_LABEL
            elif whole[columns[0]] and value.is_integer():
                shown[name] = labels[int(value)] if 0 <= value < len(labels) else int(value)
            else:
                shown[name] = value
        return shown

    def require_codes(self) -> None:
        """Refuse to pair this with a model that takes numbers, if a label's code would be a guess."""
        for name in (name for name in self.categories if name in self.uncoded):
            raise DomainError(
                f"the model takes {quote(name)} as a number, and nothing says which number each of its "
                f"labels ({listing(self.categories[name])}) has; list them in the order of their codes with "
                f"categories={{{quote(name)}: [...]}} (--category), or put the model's numbers in the table"
            )

    def typical_point(self) -> Tensor | None:
        """`typical` within the ranges, with whole numbers and real categories."""
        return None if self.typical is None else self.nearest_in_box(self.typical)

    def nearest_in_box(self, x: Tensor) -> Tensor:
        """Points (..., n) moved into the ranges, onto whole numbers and onto one category of each group."""
        x = x.clamp(self.lower, self.upper)
        nearest = torch.where(self.integer, x.round(), x)
        for group in self.one_hot.values():
            if free := [i for i in group.columns if self.lower[i] < self.upper[i]]:
                shares = x[..., free]
                none = 1 - shares.sum(-1, keepdim=True) if group.at_most_one else shares[..., :0]
                choice = torch.cat([shares, none], -1).argmax(-1, keepdim=True)
                nearest[..., free] = (choice == torch.arange(len(free), device="cpu")).double()
        return nearest

    def in_box(self, x: Tensor) -> Tensor:
        inside = ((self.lower <= x) & (x <= self.upper) & (~self.integer | (x == x.round()))).all(-1)
        for group in self.one_hot.values():
            ones = x[..., list(group.columns)].sum(-1)
            inside = inside & (ones <= 1 if group.at_most_one else ones == 1)
        return inside

    def sample_box(self, count: int, generator: torch.Generator) -> Tensor:
        noise = torch.rand(count, len(self), generator=generator, dtype=torch.float64, device="cpu")
        x = self.lower * (1 - noise) + (self.upper + self.integer) * noise
        x = torch.where(self.integer, x.floor(), x).clamp(self.lower, self.upper)
        for group in self.one_hot.values():
            if free := [i for i in group.columns if self.lower[i] < self.upper[i]]:
                choice = (noise[:, free[:1]] * (len(free) + group.at_most_one)).floor()
                x[:, free] = (choice == torch.arange(len(free), device="cpu")).double()
        return x
