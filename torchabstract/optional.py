"""Importing a package that only an extra installs."""

import importlib
from types import ModuleType

from .errors import MissingPackageError


def require(module: str, *, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingPackageError(f"this needs {package}: pip install 'torchabstract[{extra}]'") from error
