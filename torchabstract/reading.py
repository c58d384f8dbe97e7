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
import msgspec.inspect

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
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise FileError(f"{path} is empty") from error
        rest = error.doc[error.pos : error.pos + 40].partition("\n")[0]
        raise FileError(
            f"{path} is not valid JSON: {error}, at {quote(rest) if rest else 'the end'}. JSON has no "
            "comments, no comma before a closing bracket, and no other text around it"
        ) from error
    except ValueError as error:
        raise FileError(f"{path} is not valid JSON in UTF-8: {error}") from error


def require_version(version: Any, latest: int, error: type[Error] = FileError) -> None:
    if type(version) not in (int, float) or not version >= 1 or version % 1:
        raise error(f'"version" is {quote(version)}; give a whole number from 1 to {latest}, without quotes')
    if version > latest:
        raise error(
            f"it has format version {quote(version)}, and this release reads up to {latest}; "
            "upgrade torchabstract"
        )


def _choices(shape: type, path: str) -> list[str]:
    """The keys of the object at a path such as inputs[0], or the words that may stand there."""
    found: Any = msgspec.inspect.type_info(shape)
    for key in re.findall(r"\w+|\[.*?\]", path):
        if key[0] == "[":
            found = found.item_type
        else:
            found = next(field.type for field in found.fields if field.name == key)
        found = found.types[0] if isinstance(found, msgspec.inspect.UnionType) else found  # X | None
    if isinstance(found, msgspec.inspect.StructType):
        return [field.name for field in found.fields]
    return list(map(str, found.cls if isinstance(found, msgspec.inspect.EnumType) else found.values))


def validated(data: Any, shape: type[Shape], error: type[Error] = FileError) -> Shape:
    """Parsed JSON as a msgspec Struct, or any other type that msgspec knows. A misfit names its place."""
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as cause:
        message, advice = str(cause).replace("`$.", "`"), ""
        message = re.sub(r"`float` [<>]= -?1\.79\d+e\+308", "a finite number", message)
        at = r"(?P<at> - at `(?P<path>[^`]*)`)?"
        if unknown := re.fullmatch(rf"Object contains unknown field `(.*?)`{at}", message, re.DOTALL):
            known = _choices(shape, unknown["path"] or "")
            message = f"unknown key {quote(unknown[1])}{unknown['at'] or ''}"
            advice = f"; {suggestion(unknown[1], known)}"
        elif unknown := re.fullmatch(rf"Invalid enum value (.*?){at}", message, re.DOTALL):
            message = f"unknown value {unknown[1][:80]}{unknown['at']}"
            advice = f"; choose from {listing(_choices(shape, unknown['path']), 10)}"
        if place := re.search(r" - at `(\w+)\[(\d+)\][^`]*`$", message):
            item = data[place[1]][int(place[2])]
            message += f" ({quote(item['name'])})" if isinstance(item, dict) and "name" in item else ""
        raise error(message.replace(" - at ", " at ") + advice) from cause
