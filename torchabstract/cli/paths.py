"""File arguments that are checked while the command line is parsed, before any long work."""

import os
from pathlib import Path
from typing import Any

import click

from ..errors import FileError


class InputFile(click.Path):
    """A file that the command reads, and so must not write."""

    def __init__(self) -> None:
        super().__init__(readable=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        claim(value, _label(param), written=False)
        return str(value)


class OutputFile(click.Path):
    """A file that the command writes. With allow_dash, "-" is standard output."""

    def __init__(self, *, allow_dash: bool = False) -> None:
        super().__init__(readable=False, allow_dash=allow_dash)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value != "-":
            claim(value, _label(param), written=True)
        elif not self.allow_dash:
            raise FileError(f"{_label(param)} cannot go to standard output; give a file name")
        return str(value)


def _label(param: click.Parameter | None) -> str:
    assert param is not None
    return param.opts[-1] if isinstance(param, click.Option) else param.human_readable_name


def claim(path: str | os.PathLike[str], label: str, *, written: bool) -> None:
    """Record that the running command uses a file, and refuse if it would overwrite another that it uses."""
    if written:
        _check_writable(os.fspath(path), label)
    claims = click.get_current_context().meta.setdefault("torchabstract.files", {})
    identity = _identity(path)
    if identity in claims and (written or claims[identity][1]):
        raise FileError(f"{claims[identity][0]} and {label} are the same file, {path}; write to another name")
    claims[identity] = label, written


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | str:
    """The same for all names of one file, whether through links or in another letter case."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _check_writable(path: str, label: str) -> None:
    folder = Path(os.path.realpath(path)).parent
    if not os.path.basename(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise FileError(f"cannot write {label} to {path!r}: it is not a regular file")
    if not os.path.isdir(folder):
        raise FileError(f"cannot write {label} to {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise FileError(f"cannot write {label} to {path}: permission denied")
