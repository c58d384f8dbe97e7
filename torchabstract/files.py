"""Writing result files without ever leaving half of one."""

import gzip
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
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
    write_together({path: content})


def write_together(contents: Mapping[str | os.PathLike[str], str | bytes]) -> None:
    """Write files that belong together, each as `write_atomically` does. If one fails, none has changed."""
    for path in contents:
        require_writable(path)
    targets = {path: Path(os.path.realpath(path)) for path in contents}
    try:
        with ExitStack() as scratch, ExitStack() as undo:
            new, old = {}, {}
            for path, content in contents.items():
                data = content.encode() if isinstance(content, str) else content
                data = gzip.compress(data, mtime=0) if is_packed(path) else data
                new[path] = _staged(targets[path], data, scratch)
            *earlier, last = contents  # nothing can fail after the last, so it needs no way back
            for path in earlier:
                if targets[path].exists():
                    old[path] = _staged(targets[path], targets[path].read_bytes(), scratch)
            for path, target in targets.items():
                new[path].replace(target)
                if path in old:
                    undo.callback(old[path].replace, target)
                elif path != last:
                    undo.callback(target.unlink)
            undo.pop_all()
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error


def _staged(target: Path, data: bytes, cleanup: ExitStack) -> Path:
    """A file beside target that is on the disk in full, ready to take its place."""
    scratch = target.parent / f".{uuid.uuid4().hex}.tmp"
    with scratch.open("xb") as file:
        cleanup.callback(scratch.unlink, missing_ok=True)
        if target.exists():
            shutil.copymode(target, scratch)  # before any content that the mode may protect
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return scratch
