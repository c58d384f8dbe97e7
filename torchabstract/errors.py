"""What a user's mistake raises. Every message names the cause and, where there is one, the fix."""


class Error(Exception):
    """Base class of every error that torchabstract raises on purpose."""


class ModelError(Error):
    """The model is unsupported, malformed or has non-finite weights."""


class DomainError(Error):
    """The domain is empty, not finite, ambiguous or does not fit the model."""


class EmptyRegion(DomainError):
    """No point meets all that the domain asks."""


class ArgumentError(Error):
    """An argument is out of range or names something that does not exist."""


class FileError(Error):
    """A file cannot be read or written."""


class SolverError(Error):
    """An outside solver is not installed, or has failed."""


class MissingPackageError(Error, ImportError):
    """An optional package, other than a solver, is not installed."""
