"""From MODEL and the domain options to a model and its domain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import ArgumentError

if TYPE_CHECKING:
    from torch import nn

    from ..domain import Domain


@dataclass(frozen=True)
class DomainOptions:
    file: str | None
    data: str | None
    bounds: tuple[float, float] | None
    columns: tuple[str, ...]
    target: tuple[str, ...]
    decimal: str | None
    encoding: str | None
    integer: tuple[str, ...]
    one_hot: tuple[str, ...]
    at_most_one: tuple[str, ...]
    step: tuple[str, ...]

    @property
    def given(self) -> bool:
        """Whether any of the options was used, for commands that can do without a domain."""
        return any(vars(self).values())


def load(model_path: str, options: DomainOptions) -> tuple["nn.Module", "Domain"]:
    """The model, and the domain that the options describe for it."""
    if sum(source is not None for source in (options.file, options.data, options.bounds)) != 1:
        raise ArgumentError(
            "give the inputs' ranges with one of --domain FILE, --data CSV and --bounds LO HI"
        )
    if options.data is None and (options.columns or options.target or options.decimal or options.encoding):
        raise ArgumentError("--columns, --target, --decimal and --encoding describe a table; add --data CSV")
    from .. import capture
    from ..domain import Domain

    model = capture.load(model_path)
    names = getattr(model, "input_names", None)
    if options.file is not None:
        return model, _refined(Domain.load(options.file), options)
    width = capture.lower(model).network.n_inputs
    if options.bounds is not None:
        low, high = options.bounds
        return model, _refined(Domain([low] * width, [high] * width, names), options)
    raise NotImplementedError


def _refined(domain: "Domain", options: DomainOptions) -> "Domain":
    return domain
