"""What may stand in for each input, and what is typical of it."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ..domain import Domain
from ..errors import ArgumentError
from ..messages import quote, suggestion
from .choice import Unit

_MOST_OPTIONS = 32  # categories of one input that are tried


class Fills:
    """A category is filled with a real category. Any other input may take any value in its range.

    `indices` are the columns that the model uses to look something up, and `given` is the public `fill`.
    """

    def __init__(self, domain: Domain, dtype: torch.dtype, indices: Collection[int], given: Any) -> None:
        self.domain, self.dtype = domain.box.inward(dtype), dtype
        self._indices = {*indices, *map(domain.names.index, domain.categories)}
        self.categories = [unit for _, unit in domain.select() if self._is_category(domain, unit)]
        self.is_category = torch.zeros_like(domain.integer)
        self.is_category[[column for unit in self.categories for column in unit]] = True
        self.given = dict(self._read(given))
        self.is_given = torch.zeros_like(domain.integer)
        self.is_given[list(self.given)] = True

        lower, upper = self.domain.lower, self.domain.upper
        self.middle = self._as_given(lower / 2 + upper / 2)
        self.mean = None if domain.typical is None else self._as_given(domain.typical.clamp(lower, upper))
        self.typical = None
        if self.mean is not None:
            self.typical = self._as_given(
                self.domain.nearest_in_box(self.mean).where(self.is_category, self.mean)
            )
            self.middle = self.typical.where(self.is_category, self.middle)
        else:
            for unit in self.categories:
                options = self.options(unit)
                self.middle[list(unit)] = options[len(options) // 2]

    def _is_category(self, domain: Domain, unit: Unit) -> bool:
        grouped = len(unit) > 1 or any(group.columns == unit for group in domain.one_hot.values())
        return grouped or (unit[0] in self._indices and bool(domain.integer[unit[0]]))

    def _as_given(self, point: Tensor) -> Tensor:
        point = point.clone()
        point[list(self.given)] = point.new_tensor(list(self.given.values()))
        return point.to(self.dtype).double()

    def options(self, unit: Unit) -> Tensor:
        """(count, len(unit)): the categories to choose from, or some of very many."""
        lower, upper = self.domain.lower[list(unit)], self.domain.upper[list(unit)]
        if unit[0] in self.given:
            return lower.new_tensor([[self.given[column] for column in unit]])
        group = next((group for group in self.domain.one_hot.values() if group.columns == unit), None)
        if group is None:
            count = min(int(upper - lower) + 1, _MOST_OPTIONS)
            return torch.linspace(lower[0], upper[0], count, dtype=lower.dtype, device="cpu").round()[:, None]
        if lower.any():
            return lower[None]
        hot = upper.nonzero()[:_MOST_OPTIONS]
        options = lower.new_zeros(len(hot) + group.at_most_one, len(unit))
        return options.scatter_(1, hot, 1.0)

    def _read(self, given: Any) -> Iterator[tuple[int, float]]:
        if given is None:
            return
        if not (isinstance(given, Mapping) or hasattr(given, "items")):
            raise ArgumentError(f"fill is {quote(given)}; give a value for each name, as in {{'age': 40}}")
        for key, value in given.items():
            for name, unit in self.domain.select([key]):
                if name in self.domain.one_hot:
                    yield from self._category_of_group(name, key, value)
                else:
                    yield from ((column, self._value(column, value)) for column in unit)

    def _category_of_group(self, name: str, key: Any, value: Any) -> Iterator[tuple[int, float]]:
        """The group is given one of its columns, in full or by what follows the group's name."""
        group, names = self.domain.one_hot[name], self.domain.names
        allowed = [i for i in group.columns if self.domain.upper[i]]
        labels: dict[Any, int | None] = {
            names[i][len(name) + 1 :]: i for i in allowed if names[i].startswith(name)
        }
        labels |= {names[i]: i for i in allowed}
        if group.at_most_one:
            labels[None] = None
        label = None if value is None else str(value)
        if key != name or label not in labels:
            raise ArgumentError(
                f"the fill of the one-hot group {quote(name)} is one of its columns, as in "
                f"{{{quote(name)}: {quote(names[group.columns[0]])}}}, "
                f"and not {{{quote(key)}: {quote(value)}}}"
            )
        return ((column, float(column == labels[label])) for column in group.columns)

    def _value(self, column: int, value: Any) -> float:
        domain, name = self.domain, self.domain.names[column]
        if labels := domain.categories.get(name):
            texts = [str(label) for label in labels]
            if str(value) in texts:
                value = texts.index(str(value))
            elif isinstance(value, str):
                raise ArgumentError(f"{quote(name)} has no label {quote(value)}; {suggestion(value, texts)}")
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        low, high = float(domain.lower[column]), float(domain.upper[column])
        inside = min(max(number, low), high)
        # The range has been rounded inward, which must not shut out its own ends.
        if not abs(number - inside) <= torch.finfo(self.dtype).eps * abs(inside) or (
            self.is_category[column] and number % 1
        ):
            kind = "a category" if self.is_category[column] else "a number"
            raise ArgumentError(
                f"the fill of {quote(name)} is {quote(value)}; give {kind} from {low:g} to {high:g}"
            )
        return inside
