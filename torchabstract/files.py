"""Writing result files without ever leaving half of one."""

import gzip
import os
import shutil
import uuid
from pathlib import Path

from .errors import FileError


def is_packed(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def require_writable(path: str | os.PathLike[str], label: str = "") -> None:
    """Refuse a path that holds anything but a regular file that may be replaced. `label` says what for."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise FileError(f"cannot write to {path!r}; give the path of a file")
    refusal = f"cannot write {label and f'{label} to '}{os.fspath(path)!r}"
    folder, exists = Path(os.path.realpath(path)).parent, os.path.exists(path)
    if not os.path.basename(path) or (exists and not os.path.isfile(path)):
        raise FileError(f"{refusal}: it is not a regular file")
    if not os.path.isdir(folder):
        raise FileError(f"{refusal}: there is no folder {folder}")
    if not os.access(folder, os.W_OK) or (exists and not os.access(path, os.W_OK)):
        raise FileError(f"{refusal}: permission denied")


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file at path in one step: a reader sees the old content or all of the new.

    A file that is replaced keeps its permissions. One whose name ends in .gz is packed, as readers expect.
    """
    require_writable(path)
    data = content.encode() if isinstance(content, str) else content
    if is_packed(path):
        data = gzip.compress(data, mtime=0)
    target = Path(os.path.realpath(path))
    scratch = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        file = scratch.open("xb")
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, scratch)  # before any content that the mode may protect
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
