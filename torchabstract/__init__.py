"""Prove how far each input can move a trained network, and remove inputs with a certified error."""

import lazy_loader

__version__ = "0.2.0"

# Names load on first use, so `torchabstract --help` does not wait for torch. __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
