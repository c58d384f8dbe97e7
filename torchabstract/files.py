"""Writing result files without ever leaving half of one."""

import os
import uuid
from pathlib import Path

from .errors import FileError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file at path in one step: a reader sees the old content or all of the new."""
    target = Path(path).resolve()
    scratch = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        file = scratch.open("xb")
        try:
            with file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
