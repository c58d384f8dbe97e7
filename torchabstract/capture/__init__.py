"""Models in: files and modules become the one form that the analyses work on."""

from .lowering import Lowered, lower
from .modules import fingerprint, to_module, trace

__all__ = ["Lowered", "fingerprint", "lower", "to_module", "trace"]
