"""From MODEL and the domain options to a model and its domain."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from ..errors import ArgumentError
from ..messages import suggestion
from ..text import printable, table
from . import constraints
from .console import say
from .selection import keys

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ..domain import Domain

Labels = Mapping[str, Any]  # the labels of each category, or None for those that the table holds

_TABLE_OPTIONS = ("columns", "target", "header", "decimal", "encoding", "shape", "coverage", "margin")


@dataclass(frozen=True)
class DomainOptions:
    files: tuple[str, ...]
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
    no_one_hot: bool
    category: tuple[str, ...]
    constraint: tuple[str, ...]
    shape: str | None
    coverage: float | None
    margin: float | None
    step: tuple[str, ...]

    @property
    def given(self) -> bool:
        """Whether any of the options was used, for commands that can do without a domain."""
        return any(vars(self).values())


def load(model_path: str, options: DomainOptions) -> tuple["nn.Module", "Domain"]:
    """The model, and the domain that the options describe for it."""
    if sum(source is not None for source in (options.files or None, options.data, options.bounds)) != 1:
        raise ArgumentError(
            "give the inputs' ranges with one of --domain FILE, --data CSV and --bounds LO HI"
        )
    for name in _TABLE_OPTIONS:
        if options.data is None and getattr(options, name) not in (None, ()):
            raise ArgumentError(f"--{name} describes a table; it needs --data CSV")
    from .. import capture
    from ..domain import Domain

    model = capture.load(model_path)
    names, width = getattr(model, "input_names", None), cast(int, model.n_inputs)
    labelled = getattr(model, "categories", {})
    if options.files:
        parts = [_in_model_order(Domain.load(path), names) for path in options.files]
        domain = _declared(parts[0] if len(parts) == 1 else Domain.union(parts), options, {})
    elif options.bounds is not None:
        low, high = options.bounds
        domain = _declared(Domain([low] * width, [high] * width, names), options, labelled)
    else:
        domain = _from_table(options, names, width, labelled, getattr(model, "whole_columns", []))
    limits = [limit for text in options.constraint for limit in constraints.parse(text, domain.names)]
    domain = domain.replace(step=_steps(domain, options.step), constraints=[*domain.constraints, *limits])
    if not domain.is_box:
        say(domain.region_in_words() + "\n")
    return model, domain


def _in_model_order(domain: "Domain", names: Sequence[str] | None) -> "Domain":
    from ..domain.names import find_name

    if not names or tuple(names) == domain.names:
        return domain
    found = [find_name(name, domain.names) for name in names]
    order = [columns[0] for columns in found if len(columns) == 1]
    if sorted(order) != list(range(len(domain))) or order == sorted(order):
        return domain
    say("The domain lists the model's inputs in another order; they are matched by name.")
    return domain.subset(order)


def _from_table(
    options: DomainOptions, names: Sequence[str] | None, width: int, labelled: Labels, whole: list[int]
) -> "Domain":
    from ..domain import Domain, from_data, matching, rows, tables

    data = tables.open_table(options.data, options.header, options.decimal, options.encoding)
    header = data.header or []
    columns, target = (keys(texts, header) or None for texts in (options.columns, options.target))
    found = matching.match(data, columns, target, names, width)
    read = rows.read_rows(data, found, {**labelled, **_categories(options, found.names)})
    integer = [
        found.names[key] if isinstance(key, int) and -width <= key < width else str(key)
        for key in [*keys(options.integer, found.names), *whole]
    ]
    domain = Domain(
        **from_data.arguments(
            read,
            integer=integer,
            one_hot=_groups(options, found.names, {}) or ({} if options.no_one_hot else None),
            shape=options.shape or "box",
            coverage=options.coverage,
            margin=options.margin,
        )
    )
    labels = [f"{i} {header[i]}" if header else str(i) for i in range(data.width)]
    lines = [
        [f"{i} {domain.names[i]}", labels[column], domain.describe(i)]
        for i, column in enumerate(found.columns)
    ]
    say(f"Ranges from {len(read.values)} rows of {options.data}:")
    say(table(["input", "column", "range"], lines))
    if unused := sorted(set(range(data.width)) - set(found.columns)):
        say(f"Columns left out: {', '.join(printable(labels[i]) for i in unused)}")
    say("")
    return domain


def _declared(domain: "Domain", options: DomainOptions, labelled: Labels) -> "Domain":
    """The domain with what --integer, --one-hot, --at-most-one and --category add."""
    groups = _groups(options, domain.names, domain.one_hot)
    listed = {**labelled, **_categories(options, domain.names)}
    if None in listed.values():
        raise ArgumentError("without --data, --category needs the labels, as in colour=red,green,blue")
    for name in (name for name in listed if name in domain.categories):
        raise ArgumentError(f"the domain's file has the labels of {name!r} already; change them there")
    lower, upper = domain.lower.clone(), domain.upper.clone()
    if options.bounds is not None:  # the one range is meant for the inputs that are not categories
        members = [key for group in groups.values() for key in group["columns"]]
        columns = [i for _, part in domain.select(members) for i in part]
        lower[columns], upper[columns] = 0, 1
        for name, labels in listed.items():
            lower[domain.positions[name]], upper[domain.positions[name]] = 0, len(labels) - 1
    return domain.replace(
        lower=lower,
        upper=upper,
        integer=domain.integer_with(keys(options.integer, domain.names)),
        one_hot=groups,
        categories=domain.categories | listed,
        uncoded=domain.uncoded,
    )


def _groups(options: DomainOptions, names: Sequence[str], known: Mapping[str, Any]) -> dict[str, Any]:
    groups = dict(known)
    for flag, texts in (("--one-hot", options.one_hot), ("--at-most-one", options.at_most_one)):
        for text in texts:
            name, _, listed = text.partition("=")
            if not listed or name in groups:
                raise ArgumentError(f"{flag} is {text!r}; give a new name and its inputs, as in colour=r,g,b")
            groups[name] = {"columns": keys([listed], names), "at_most_one": flag == "--at-most-one"}
    return groups


def _categories(options: DomainOptions, names: Sequence[str]) -> Labels:
    """The labels are one line of CSV, so that one with a comma can stand in quotes."""
    categories = {}
    for text in options.category:
        name, _, listed = (text, "", "") if text in names else text.partition("=")
        if name not in names:
            raise ArgumentError(f"--category: no input is named {name!r}; {suggestion(name, names)}")
        categories[name] = next(csv.reader(listed.splitlines(), skipinitialspace=True), None)
    return categories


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
