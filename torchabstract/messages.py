"""Users' values and names inside error messages."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Any


def listing(names: Iterable[Any], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = [quote(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def quote(value: Any) -> str:
    """repr(value), cut short enough for a message."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 80
    return short.repr(value)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a word that is not among the known ones."""
    known = list(known)
    close = difflib.get_close_matches(word[:100], known, n=1)
    return f"did you mean {quote(close[0])}?" if close else f"choose from {listing(known)}"
