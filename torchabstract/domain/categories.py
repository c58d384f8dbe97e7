"""Labels of categorical inputs, and the positions that stand for them."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError, DomainError
from ..messages import quote, suggestion
from .cells import number
from .names import as_list, position

Label = str | int | float | bool


def _plain(text: str) -> str:
    """Text without what nobody can see: the kind and number of spaces, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class BadCell(Exception):
    """What is wrong with the cell at an index. The table that holds it knows where a person finds it."""

    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


def checked_categories(categories: Any, positions: Mapping[str, int]) -> dict[str, tuple[Label, ...]]:
    """The public `categories` argument, by name and in the order of the inputs."""
    if categories is None:
        return {}
    if not isinstance(categories, Mapping):
        raise DomainError(f"categories is {quote(categories)}; give a mapping from an input to its labels")
    try:
        given = {position(key, positions): labels for key, labels in categories.items()}
    except ArgumentError as error:
        raise DomainError(f"categories: {error}") from error
    return {name: checked_labels(name, given[i]) for name, i in positions.items() if i in given}


def checked_labels(name: str, given: Any) -> tuple[Label, ...]:
    ordered = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset | Mapping)
    labels = tuple(as_label(value) for value in as_list(given)) if ordered else ()
    if not labels or None in labels or len(set(labels)) < len(labels):
        raise DomainError(
            f"the labels of {quote(name)} are {quote(given)}; give a list of distinct labels, in the order "
            "of the model's codes"
        )
    return tuple(label for label in labels if label is not None)


def as_label(value: Any) -> Label | None:
    """A cell as something that JSON holds, or None if it is missing."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int) else str(value) if str(value).strip() else None


class Coder:
    """Turns cells into positions among labels. Without labels, it lists those that it meets."""

    def __init__(self, labels: Sequence[Label] | None = None) -> None:
        self.learns, self.labels = labels is None, list(labels or ())
        self._codes: dict[Any, int] = {label: code for code, label in enumerate(self.labels)}
        self._spellings: dict[Label, list[int]] = {}
        for code, label in enumerate(self.labels):
            self._spellings.setdefault(_plain(label) if isinstance(label, str) else label, []).append(code)

    def __call__(self, cells: Sequence[Any]) -> np.ndarray:
        try:
            distinct = dict.fromkeys(cells)
        except TypeError:
            raise BadCell(0, "holds lists or the like; give one label in each cell") from None
        for cell in distinct:
            if cell not in self._codes:
                self._codes[cell] = self._code(cell, cells)
        return np.fromiter(map(self._codes.__getitem__, cells), np.float64, len(cells))

    def _code(self, cell: Any, cells: Sequence[Any]) -> int:
        if (label := as_label(cell)) is None:
            reason = "has no label; fill in the one that the model gets, or remove the row"
        elif self.learns:
            self.labels.append(label)
            return len(self.labels) - 1
        elif len(codes := self._spelled(_plain(str(label)))) == 1:
            return codes[0]
        else:
            reason = f"has the unknown label {quote(label)}; {suggestion(str(label), map(str, self.labels))}"
        raise BadCell(next(i for i, other in enumerate(cells) if other is cell), reason)

    def _spelled(self, text: str) -> list[int]:
        """Files keep neither the spaces around a label, nor whether 3 or TRUE is text."""
        value = number(text, ".")
        return self._spellings.get(text) or ([] if value is None else self._spellings.get(value, []))
