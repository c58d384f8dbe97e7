"""Lists of inputs as people type them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..domain import Domain


def keys(texts: Iterable[str], names: Sequence[str]) -> list[str | int]:
    """Comma-separated names, positions and patterns such as colour_*, as names and positions."""
    return [key for text in texts for word in _split(text, ",", names) for key in _expand(word, names)]


def chosen_inputs(texts: Sequence[str], domain: "Domain") -> list[Any] | None:
    """--inputs as the public `inputs` argument."""
    names = [*domain.names, *domain.one_hot]
    items: list[Any] = []
    for word in (word for text in texts for word in _split(text, ",", names)):
        parts = _split(word, "+", names)
        found = [key for part in parts for key in _expand(part, names)]
        items.extend([tuple(found)] if len(parts) > 1 else found)
    return items if texts else None


def _split(text: str, separator: str, names: Sequence[str]) -> list[str]:
    """A name comes before any other reading, so one that holds a separator can be given on its own."""
    return [text] if text in names else [word.strip() for word in text.split(separator)]


def _expand(word: str, names: Sequence[str]) -> Sequence[str | int]:
    if word in names:
        return [word]
    if word.removeprefix("-").isdecimal() and len(word) < 20:
        return [int(word)]
    return [name for name in names if fnmatchcase(name, word)] or [word]
