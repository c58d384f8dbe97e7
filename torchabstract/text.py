"""Bounds, names and tables as text. Rounding never tightens a bound, and a name never acts on a terminal."""

import csv
import decimal
import functools
import io
import json
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

# Controls, line breaks and lone surrogates; and the marks that reorder the text around them.
_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_UNSAFE_DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def up(value: float, digits: int = 4) -> str:
    """An upper bound, rounded up to some significant digits."""
    return _rounded(value, digits, decimal.ROUND_CEILING)


def down(value: float, digits: int = 4) -> str:
    """A lower bound, rounded down to some significant digits."""
    return _rounded(value, digits, decimal.ROUND_FLOOR)


def _rounded(value: float, digits: int, rounding: str) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    number = decimal.Context(prec=digits, rounding=rounding).create_decimal_from_float(value)
    size = number.adjusted()
    return f"{number:.{max(digits - 1 - size, 0)}f}" if -4 <= size < 7 else f"{number:.{digits - 1}e}"


def plain(value: float) -> str:
    """The shortest text that reads back as exactly this number."""
    return str(value).removesuffix(".0")


def printable(text: str) -> str:
    """text with control characters written as escapes."""
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(letter: str) -> str:
    category, direction = unicodedata.category(letter), unicodedata.bidirectional(letter)
    return (
        ascii(letter)[1:-1] if category in _UNSAFE_CATEGORIES or direction in _UNSAFE_DIRECTIONS else letter
    )


def shortened(text: str, width: int) -> str:
    """printable(text) within a width in cells. The cut is in the middle: names often differ at the end."""
    from rich.cells import cell_len, set_cell_size

    text = printable(text)
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1 - width // 3) + "…" + set_cell_size(text[::-1], width // 3)[::-1]


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, right: Sequence[str] = ()) -> str:
    """Plain aligned columns. Those named in `right` are aligned to the right."""
    # rich.table would do, but takes 0.3 s for 784 rows.
    from rich.cells import cell_len

    lines = [list(header), *([shortened(cell, 60) for cell in row] for row in rows)]
    for i, title in enumerate(header):
        width = max(cell_len(line[i]) for line in lines)
        for line in lines:
            gap = " " * (width - cell_len(line[i]))
            line[i] = gap + line[i] if title in right else line[i] + gap
    return "\n".join("  ".join(line).rstrip() for line in lines)


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """CSV in which no text runs as a formula."""
    buffer = io.StringIO()
    # Quoting all text keeps a semicolon in a name from starting a cell where that is the separator.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


@functools.lru_cache(maxsize=4096)
def _inert(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take a formula as text."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def finite_or_none(bound: float) -> float | None:
    """JSON has no infinity, so null stands for "no finite bound"."""
    return bound if math.isfinite(bound) else None


def json_text(data: dict[str, Any]) -> str:
    """Strict JSON with a line for each key, and for each object in a list. Long vectors stay on one line."""

    def value(item: Any) -> str:
        if isinstance(item, list) and item and isinstance(item[0], dict):
            return "[\n" + ",\n".join(f"    {value(part)}" for part in item) + "\n  ]"
        return json.dumps(item, allow_nan=False)

    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {value(item)}" for key, item in data.items()) + "\n}\n"
