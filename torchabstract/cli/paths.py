"""File arguments that are checked while the command line is parsed, before any long work."""

import os
from typing import Any

import click

from ..errors import FileError
from ..files import require_writable


class InputFile(click.Path):
    """A file that the command reads, and so must not write. A model's files of weights count too."""

    def __init__(self, *, model: bool = False) -> None:
        super().__init__(readable=False)
        self.model = model

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        claim(value, _label(param), written=False, model=self.model)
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


def claim(path: str | os.PathLike[str], label: str, *, written: bool, model: bool = False) -> None:
    """Record that the running command uses a file, and refuse if it would overwrite another that it uses."""
    if written:
        require_writable(path, label)
    claims, unopened = click.get_current_context().meta.setdefault("torchabstract.files", ({}, []))
    identity = _identity(path)
    if identity in claims and (written or claims[identity][1]):
        raise FileError(f"{claims[identity][0]} and {label} are the same file, {path}; write to another name")
    claims[identity] = label, written
    if model and os.path.isfile(path):
        unopened.append((path, label))
    # Looking into a model takes time, and matters only once a file that exists is to be replaced.
    while unopened and any(isinstance(key, tuple) and use[1] for key, use in claims.items()):
        from ..capture import data_files

        model_path, owner = unopened.pop()
        for file in data_files(model_path):
            claim(file, f"the weights of {owner}", written=False)


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | str:
    """The same for all names of one file, whether through links or in another letter case."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino
