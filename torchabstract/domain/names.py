"""Input names: checking them, and finding the input that a user means."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..errors import ArgumentError, DomainError
from ..messages import listing, quote, suggestion


def checked_names(names: Any, count: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"x{i}" for i in range(count))
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise DomainError(f"names is {quote(names)}; give a list with one name for each input")
    result = tuple(checked_name(name) for name in names)
    if len(result) != count:
        raise DomainError(f"there are {len(result)} names for {count} inputs; give one name for each input")
    if repeated := [name for name, times in Counter(result).items() if times > 1]:
        raise DomainError(f"more than one input is named {listing(repeated)}; names must differ")
    return result


def checked_name(name: Any) -> str:
    text = str(name)
    if not text.strip() or any("\ud800" <= letter <= "\udfff" for letter in text):
        raise DomainError(f"{quote(text)} cannot be a name; give valid text that is not blank")
    return text


def as_stored(name: str, *known: Container[str]) -> str:
    """The name with its accents composed or taken apart, if only that form is known. Both look the same."""
    forms = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
    return next((form for form in forms if any(form in names for names in known)), name)


def position(key: Any, positions: Mapping[str, int]) -> int:
    """The column that a name or a position stands for. Negative positions count from the end."""
    if isinstance(key, str):
        if (key := as_stored(key, positions)) not in positions:
            raise ArgumentError(f"no input is named {quote(key)}; {suggestion(key, positions)}")
        return positions[key]
    return checked_index(key, len(positions))


def checked_index(key: Any, count: int) -> int:
    try:
        index = operator.index(key)
    except TypeError:
        index = None
    if index is None or isinstance(key.item() if hasattr(key, "item") else key, bool):
        raise ArgumentError(f"{quote(key)} is neither the name nor the position of an input")
    if not -count <= index < count:
        raise ArgumentError(f"there is no column {quote(index)}; positions run from 0 to {count - 1}")
    return index % count


def as_list(items: Any) -> list[Any]:
    """Several keys or a single one, as a list."""
    if hasattr(items, "tolist"):
        items = items.tolist()
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | bytes) else [items]


def find_name(name: str, names: Sequence[str]) -> list[int]:
    """Where a name stands among names; failing that, but for letter case and spacing; then for punctuation.

    The last is how exporters spell a column: hours_per_week for hours-per-week, and _2nd for 2nd.
    """
    found = (places.get(spelling(name)) for spelling, places in _spellings(tuple(names)))
    return list(next(filter(None, found), ()))


@lru_cache(maxsize=8)  # a wide table is searched once for each of its columns
def _spellings(names: tuple[str, ...]) -> list[tuple[Callable[[str], str], dict[str, list[int]]]]:
    tiers: list[tuple[Callable[[str], str], dict[str, list[int]]]] = [
        (str, {}),
        (_loosely, {}),
        (_as_identifier, {}),
    ]
    for spelling, places in tiers:
        for i, name in enumerate(names):
            places.setdefault(spelling(name), []).append(i)
    return tiers


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _as_identifier(name: str) -> str:
    return re.sub(r"^(?=\d)|[^\w+]", "_", _loosely(name))


def has_default_names(names: Sequence[str]) -> bool:
    """Whether the names are x0, x1, ..., which say nothing about what the inputs are."""
    return all(name == f"x{i}" for i, name in enumerate(names))
