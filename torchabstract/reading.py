"""Reading users' files within a size limit."""

import gzip
import io
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from .errors import Error, FileError
from .files import is_packed
from .messages import listing, quote, suggestion

FilePath = str | os.PathLike[str]

Shape = TypeVar("Shape")

MAX_BYTES = 256 * 2**20
MAX_LINE = 2**25


def _too_large(path: FilePath, limit: float) -> FileError:
    return FileError(f"{path} is larger than the limit of {limit // 2**20} MiB for this kind of file")


@contextmanager
def _opened(path: FilePath, limit: float) -> Iterator[Any]:
    """A file's bytes, unpacked if its name ends in .gz. A pipe or an archive may still pass the limit."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"cannot read a {type(path).__name__}; give the path of a file")
    try:
        with (gzip.open if is_packed(path) else open)(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise _too_large(path, limit)
            yield file
    except UnicodeError:
        raise
    except (OSError, ValueError, TypeError, EOFError, zlib.error) as error:
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_bytes(path: FilePath, limit: int = MAX_BYTES) -> bytes:
    with _opened(path, limit) as file:
        if len(content := file.read(limit + 1)) > limit:
            raise _too_large(path, limit)
        return content


def read_text(path: FilePath, limit: int = MAX_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except ValueError as error:
        raise FileError(f"cannot read {path} as text ({error}); save it as UTF-8") from error


def read_lines(path: FilePath, limit: float, *, encoding: str | None, fix: str) -> Iterator[str]:
    """The lines of a text file with their ends, one at a time. `limit` is on the whole, in bytes."""
    read = 0
    try:
        with _opened(path, limit) as file, io.TextIOWrapper(file, encoding or "utf-8", newline="") as text:
            for index, line in enumerate(iter(lambda: text.readline(MAX_LINE), "")):
                if len(line) == MAX_LINE:
                    raise FileError(f"line {index + 1} of {path} passes the limit of {MAX_LINE:,} characters")
                if (read := read + len(line)) > limit:
                    raise _too_large(path, limit)
                yield line if index else line.removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise FileError(f"cannot read {path} as text ({error}); {fix}") from error


def read_json(path: FilePath, limit: int = MAX_BYTES) -> Any:
    """Parse a JSON file. A repeated key is an error, where json alone would keep the last value."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(item := dict(pairs)) < len(pairs):
            repeated = [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]
            raise FileError(f"{path} gives {listing(repeated)} twice in one object; keep one")
        return item

    try:
        return json.loads(read_bytes(path, limit), object_pairs_hook=unique)
    except RecursionError as error:
        raise FileError(f"{path} is nested too deeply to be read as JSON") from error
    except ValueError as error:
        raise FileError(f"{path} is not valid JSON in UTF-8: {error}") from error


def validated(data: Any, shape: type[Shape], error: type[Error] = FileError) -> Shape:
    """Parsed JSON as a msgspec Struct, or any other type that msgspec knows. A misfit names its place."""
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as cause:
        message = str(cause).replace("`$.", "`")
        if unknown := re.match(r"Object contains unknown field `(.*?)`( - at .*)?$", message, re.DOTALL):
            _, parts = msgspec.json.schema_components([shape])
            known = dict.fromkeys(key for part in parts.values() for key in part.get("properties", ()))
            message = f"unknown key {quote(unknown[1])}{unknown[2] or ''}; {suggestion(unknown[1], known)}"
        if place := re.search(r" - at `(\w+)\[(\d+)\][^`]*`$", message):
            item = data[place[1]][int(place[2])]
            message += f" ({quote(item['name'])})" if isinstance(item, dict) and "name" in item else ""
        raise error(message.replace(" - at ", " at ")) from cause
