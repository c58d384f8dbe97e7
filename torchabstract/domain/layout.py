"""Finding the separator, the header and the first row of data in a CSV file."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from ..errors import DomainError
from .cells import is_number, number

Row = tuple[int, list[str]]  # the line on which a row ends, and its cells

HEADER_HINT = "give the header's line number with --header (header= in Python), or 0 if there is none"

_SEPARATORS = ",;\t| "
_SAMPLE = 60  # rows; a title must end within them


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    start: int  # the data lies below this line
    used: list[int]  # the columns that are not empty throughout
    text: frozenset[int]  # those with no number in the first rows


def rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty."""
    # Without `strict`, a quote that is never closed would swallow the rest of the file.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise DomainError(f"line {reader.line_num} is not valid CSV ({error}); check its quotes") from error


def find_layout(lines: Callable[[], Iterator[str]], header: int | None, decimal: str | None) -> Layout:
    """The layout under the separator that turns the largest share of the cells into numbers.

    Each call of `lines` starts at the top of the file.
    """
    declared = re.match(r'"?sep=([,;\t| ])"?[\r\n]', next(lines(), ""))  # Excel's way to name the separator
    samples, failures = {}, []
    for separator in declared[1] if declared else _SEPARATORS:
        try:
            samples[separator] = list(
                islice(rows(lines(), separator), bool(declared), _SAMPLE + (header or 0))
            )
        except DomainError as error:
            failures.append(error)
    # Labels with digits and spaces in them can pass for numbers under a wrong separator.
    samples = {key: sample for key, sample in samples.items() if key != " " and _is_grid(sample)} or samples
    scores = {
        separator: _score(sample, separator == decimal) for separator, sample in samples.items() if sample
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or not (scores[best][0] or _is_grid(samples[best])):
        raise failures[0] if failures else DomainError("it has no rows of data; give a CSV table")
    sample = [(line, [cell.strip() for cell in cells]) for line, cells in samples[best]]
    first, has_header = _find_top(sample) if header is None else _given_top(sample, header)
    used = sorted({i for _, cells in sample[first:] for i, cell in enumerate(cells) if cell})
    line, cells = sample[first]
    body = [row for _, row in sample[first + has_header :] if not has_header or row != cells]
    text = frozenset(used) - {i for row in body for i, cell in enumerate(row) if is_number(cell)}
    if not has_header:
        return Layout(best, None, sample[first - 1][0] if first else int(bool(declared)), used, text)
    return Layout(best, cells, line, [i for i in used if i < len(cells)], text)


def _is_grid(sample: list[Row]) -> bool:
    """Whether the rows are a line of words and more lines, all with the same two or more cells."""
    widths = {len(cells) for _, cells in sample}
    words = len(sample) > 1 and not any(map(is_number, sample[0][1]))
    return words and len(widths) == 1 and sum(bool(cell.strip()) for cell in sample[0][1]) > 1


def _score(sample: list[Row], is_decimal_mark: bool) -> tuple[float, bool, bool, int]:
    """Ties come from one column with decimal commas, which could be two: its header decides."""
    typical = _typical(sample)
    first, filled = (sum(bool(cell.strip()) for cell in cells) for cells in (sample[0][1], typical))
    numeric = [any(map(is_number, cells)) for _, cells in sample]
    # Under a wrong separator, the only number may be a year in the title.
    only_a_title = sum(numeric) == 1 and not any(numeric[-2:]) and filled == 1
    return (
        0 if only_a_title else sum(map(is_number, typical)) / filled,
        first >= filled,
        not is_decimal_mark,
        filled,
    )


def _typical(sample: list[Row]) -> list[str]:
    """A row of the kind that holds most of the numbers, so that neither a title nor one bad row misleads."""
    counts = [sum(map(is_number, cells)) for _, cells in sample]
    last = max(reversed(range(len(sample))), key=lambda i: counts[i] * counts.count(counts[i]))
    return sample[last][1]


def _given_top(sample: list[Row], header: int) -> tuple[int, bool]:
    lines = [line for line, _ in sample]
    if header and header not in lines:
        raise DomainError(f"line {header} is empty or past the end; {HEADER_HINT}")
    return (lines.index(header), True) if header else (0, False)


def _find_top(sample: list[Row]) -> tuple[int, bool]:
    """Where the table starts, and whether that is a header. No row that might be data is passed over."""
    typical = _typical(sample)
    numeric = [i for i, cell in enumerate(typical) if is_number(cell)]
    if not numeric:  # labels only: a header's words do not come back in their columns
        line, top = sample[0]
        if any(
            cell == word
            for _, cells in sample
            if cells != top
            for cell, word in zip(cells, top, strict=False)
        ):
            raise DomainError(f"line {line} could be a header or data; {HEADER_HINT}")
        return 0, True
    first = next(i for i, (_, cells) in enumerate(sample) if _spans(cells, typical, numeric))
    line, cells = sample[first]
    found = [cells[i] for i in numeric if is_number(cells[i])]
    # pandas numbers the columns of a table that has no names.
    counting = len(found) > 1 and found == [str(i) for i in range(len(found))]
    has_header = not found or (counting and not cells[0] and is_number(typical[0]))
    for above, title in sample[:first]:
        words = [cell for cell in title if cell]
        looks_like_data = all(map(is_number, words)) and len(words) > 1
        if looks_like_data or not (has_header or (len(words) == 1 and not is_number(words[0]))):
            raise DomainError(f"line {above} does not fit the rows below it; complete it, or {HEADER_HINT}")
    repeated = any(cells == other for _, other in sample[first + 1 :])
    names = (counting and not repeated) or _is_axis(cells, [row for _, row in sample[first + 1 :]], numeric)
    if not has_header and (len(found) < len(numeric) or names):
        raise DomainError(f"line {line} could be a header or data; {HEADER_HINT}")
    return first, has_header


def _is_axis(top: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row runs in even steps, as years do, and lies far from the rows below it."""
    table = [[number(row[i], ".") for i in numeric] for row in [top, *below] if len(row) > numeric[-1]]
    first, *rest = ([value for value in row if value is not None] for row in table)
    columns = list(zip(*(row for row in rest if len(row) == len(numeric)), strict=True))
    if len(first) < len(numeric) or len(first) < 2 or len(rest) < 2 or not columns:
        return False
    steps = {round(after - before, 6) for before, after in pairwise(first)}
    far = (
        not 2 * min(c) - max(c) <= value <= 2 * max(c) - min(c)
        for value, c in zip(first, columns, strict=True)
    )
    return len(steps) == 1 and min(steps) != 0 and all(far) and (len(first) > 2 or 1900 < first[0] < 2100)


def _spans(cells: list[str], typical: list[str], numeric: list[int]) -> bool:
    """Whether a row is as wide as the data and fills its numeric columns. An index may lack a name."""
    filled, typical_filled = ([i for i, cell in enumerate(row) if cell] for row in (cells, typical))
    as_wide = len(cells) == len(typical) or filled[-1] == typical_filled[-1]
    needed = set(numeric) - ({typical_filled[0]} if len(typical_filled) > 1 else set())
    return as_wide and needed <= set(filled) and filled[-1] >= max(numeric[-1], *typical_filled[:2])
