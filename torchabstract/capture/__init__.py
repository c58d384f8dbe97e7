"""Models in: files and modules become the one form that the analyses work on."""

from .digest import fingerprint
from .loading import data_files, load
from .lowering import Lowered, lower
from .modules import to_module, trace

__all__ = ["Lowered", "data_files", "fingerprint", "load", "lower", "to_module", "trace"]
