"""From MODEL and the domain options to a model and its domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from ..errors import ArgumentError
from ..text import printable, table
from .console import say
from .selection import keys

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ..domain import Domain


@dataclass(frozen=True)
class DomainOptions:
    file: str | None
    data: str | None
    bounds: tuple[float, float] | None
    columns: tuple[str, ...]
    target: tuple[str, ...]
    header: int | None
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
    for name in ("columns", "target", "header", "decimal", "encoding"):
        if options.data is None and getattr(options, name) not in (None, ()):
            raise ArgumentError(f"--{name} describes a table; it needs --data CSV")
    from .. import capture
    from ..domain import Domain

    model = capture.load(model_path)
    names, width = getattr(model, "input_names", None), cast(int, model.n_inputs)
    if options.file is not None:
        return model, _refined(_in_model_order(Domain.load(options.file), names), options)
    if options.bounds is not None:
        low, high = options.bounds
        return model, _refined(Domain([low] * width, [high] * width, names), options)
    return model, _from_table(options, names, width)


def _in_model_order(domain: "Domain", names: Sequence[str] | None) -> "Domain":
    if not names or list(names) == list(domain.names) or sorted(names) != sorted(domain.names):
        return domain
    say("The domain lists the model's inputs in another order; they are matched by name.")
    return domain.subset([domain.names.index(name) for name in names])


def _from_table(options: DomainOptions, names: Sequence[str] | None, width: int) -> "Domain":
    from ..domain import Domain, matching, tables

    data = tables.open_table(options.data, options.header, options.decimal, options.encoding)
    header = data.header or []
    columns, target = (keys(texts, header) or None for texts in (options.columns, options.target))
    found = matching.match(data, columns, target, names, width)
    domain = _refined(Domain(**tables.ranges(found.values, found.names)), options)
    tables.check_covers(domain, found.values)
    labels = [f"{i} {header[i]}" if header else str(i) for i in range(data.width)]
    rows = [
        [f"{i} {domain.names[i]}", labels[column], domain.describe(i)]
        for i, column in enumerate(found.columns)
    ]
    say(f"Ranges from {len(found.values)} rows of {options.data}:")
    say(table(["input", "column", "range"], rows))
    if unused := sorted(set(range(data.width)) - set(found.columns)):
        say(f"Columns left out: {', '.join(printable(labels[i]) for i in unused)}")
    say("")
    return domain


def _refined(domain: "Domain", options: DomainOptions) -> "Domain":
    """The domain with what --integer, --one-hot, --at-most-one and --step add."""
    groups: dict[str, Any] = dict(domain.one_hot)
    for flag, texts in (("--one-hot", options.one_hot), ("--at-most-one", options.at_most_one)):
        for text in texts:
            name, _, listed = text.partition("=")
            if not listed or name in groups:
                raise ArgumentError(f"{flag} is {text!r}; give a new name and its inputs, as in colour=r,g,b")
            groups[name] = {"columns": keys([listed], domain.names), "at_most_one": flag == "--at-most-one"}
    lower, upper = domain.lower.clone(), domain.upper.clone()
    if options.bounds is not None:  # the one range is meant for the inputs that are not categories
        members = [key for group in groups.values() for key in group["columns"]]
        columns = [i for _, part in domain.select(members) for i in part]
        lower[columns], upper[columns] = 0, 1
    integer = domain.integer_with(keys(options.integer, domain.names))
    domain = domain.replace(lower=lower, upper=upper, integer=integer, one_hot=groups)
    return domain.replace(step=_steps(domain, options.step))


def _steps(domain: "Domain", texts: Sequence[str]) -> "Tensor":
    """A bare size limits every real input. A size for listed inputs comes before it."""
    step = domain.step.clone()
    for text in sorted(texts, key=lambda text: "=" in text):
        listed, _, size = text.rpartition("=")
        chosen = domain.select(keys([listed], domain.names) if listed else (~domain.integer).nonzero()[:, 0])
        if not chosen:
            raise ArgumentError(f"--step {text} applies to real inputs, and there are none; give LIST={size}")
        try:
            step[[i for _, columns in chosen for i in columns]] = float(size)
        except ValueError:
            raise ArgumentError(f"--step is {text!r}; give a size, as in 0.5 or speed=0.5") from None
    return step
