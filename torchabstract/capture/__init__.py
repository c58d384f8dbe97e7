"""Models in: files and modules become the one form that the analyses work on."""

from .loading import load
from .lowering import Lowered, lower
from .modules import fingerprint, to_module, trace

__all__ = ["Lowered", "fingerprint", "load", "lower", "to_module", "trace"]
