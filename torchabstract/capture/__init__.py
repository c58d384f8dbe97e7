"""Models in: files and modules become the one form that the analyses work on."""

from .digest import fingerprint
from .intake import as_module, stated_labels
from .loading import data_files, load
from .lowering import Lowered, lower
from .modules import to_module, trace

__all__ = [
    "Lowered",
    "as_module",
    "data_files",
    "fingerprint",
    "load",
    "lower",
    "stated_labels",
    "to_module",
    "trace",
]
