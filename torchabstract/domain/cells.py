"""Numbers as spreadsheets write them into cells."""

import re
from collections.abc import Sequence

import numpy as np

MARKS = (".", ",")
"""The decimal marks. The other one may separate thousands."""

_WORDS = {"true": 1.0, "false": 0.0}
_SPELLING = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '", "$€£¥")
_BARE = re.compile(r"[0-9eE+\-. ]*")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{other} '])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    plain = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return re.compile(rf"[+-]?(?:{plain}|{grouped}(?:[{mark}][0-9]*)?)")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def number(cell: str, mark: str) -> float | None:
    """The value of a cell if `mark` is the decimal mark, or None if it is then no number."""
    text = cell.translate(_SPELLING).strip()
    if match := _PATTERNS[mark].fullmatch(text):
        return float(text.replace(match["gap"] or " ", "").replace(",", "."))
    return _WORDS.get(text.lower())


def is_number(cell: str) -> bool:
    return any(number(cell, mark) is not None for mark in MARKS)


def numbers(cells: Sequence[str], mark: str) -> np.ndarray | None:
    """`number` of every cell, or None if one is no number."""
    joined = "".join(cells)
    if mark == ",":
        bare, spelled = (
            "." not in joined,
            [cell.replace(",", ".") for cell in cells] if "," in joined else cells,
        )
    else:
        bare, spelled = "," not in joined, cells
    if bare and _BARE.fullmatch(joined.replace(",", "")):
        try:
            return np.array(spelled, dtype=np.float64)
        except ValueError:
            pass  # the slow way below knows more spellings
    known = {}
    for cell in set(cells):
        if (value := number(cell, mark)) is None:
            return None
        known[cell] = value
    return np.array([known[cell] for cell in cells], dtype=np.float64)
