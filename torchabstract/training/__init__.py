"""Training for removable inputs, and reporting on a model when its training ends."""

import lazy_loader

# Lightning is optional and slow to import, so the callback loads on first use. __init__.pyi lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
