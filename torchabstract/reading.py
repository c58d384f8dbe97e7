"""Reading users' files within a size limit."""

import gzip
import json
import os
import re
import zlib
from collections import Counter
from typing import Any, TypeVar

import msgspec

from .errors import Error, FileError
from .files import is_packed
from .messages import listing, quote, suggestion

FilePath = str | os.PathLike[str]

Shape = TypeVar("Shape")

MAX_BYTES = 256 * 2**20


def read_bytes(path: FilePath, limit: int = MAX_BYTES) -> bytes:
    """The content of a file, unpacked if its name ends in .gz."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"cannot read a {type(path).__name__}; give the path of a file")
    try:
        with (gzip.open if is_packed(path) else open)(path, "rb") as file:
            # A pipe or an archive has no size to go by, so the read is limited as well.
            too_large = os.fstat(file.fileno()).st_size > limit
            content = b"" if too_large else file.read(limit + 1)
    except (OSError, ValueError, TypeError, EOFError, zlib.error) as error:
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if too_large or len(content) > limit:
        raise FileError(f"{path} is larger than the limit of {limit // 2**20} MiB for this kind of file")
    return content


def read_text(
    path: FilePath, limit: int = MAX_BYTES, *, encoding: str | None = None, fix: str = "save it as UTF-8"
) -> str:
    try:
        return read_bytes(path, limit).decode(encoding or "utf-8").removeprefix("\ufeff")
    except (ValueError, LookupError) as error:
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
        raise error(message.replace(" - at ", " at ")) from cause
