"""How a model reads a table's columns, some of which hold labels, and where a domain has each of them.

An encoder maps each of a column's finitely many labels to a few numbers, so it is a table with one row for
each label. Ordering those rows as the domain orders its labels matches the two without guessing any code.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..domain import Domain
from ..domain.names import checked_names, find_name
from ..errors import DomainError
from ..messages import listing, quote, suggestion
from . import limits

MOST_WHOLE_NUMBERS = 1000
"""In the range of an integer input that an encoder reads."""
FLAGS = (False, True)


@dataclass(frozen=True)
class InputColumn:
    """One of the model's inputs, as the model knows it."""

    name: str | None
    labels: tuple[Any, ...] = ()  # that its encoders know; none for a number
    whole: bool = False  # its type holds only integers

    @property
    def is_flag(self) -> bool:
        return self.labels == FLAGS and isinstance(self.labels[0], bool)

    @property
    def is_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)


@dataclass(frozen=True, eq=False)
class Feature:
    """What the numeric part of the model gets from one column."""

    column: int
    places: tuple[int, ...]  # in the numeric part's row
    encode: Callable[[list[Any]], Any] | None = None  # labels to (labels, places); None passes a number on


@dataclass(frozen=True)
class Feed:
    """Where a row holds a column. With `labels`, the input k stands for labels[k - first]."""

    position: int
    labels: tuple[Any, ...] | None = None
    first: int = 0


@dataclass(frozen=True, eq=False)
class Encoding:
    """From a table's columns to the row that the numeric part of the model takes."""

    columns: tuple[InputColumn, ...]
    features: tuple[Feature, ...]

    def title(self, column: int) -> str:
        return f"column {quote(self.columns[column].name or column)}"

    def table(self, feature: Feature, labels: Sequence[Any]) -> Tensor:
        """The feature's values, with one row for each label."""
        limits.require_at_most(len(labels) * len(feature.places), limits.WEIGHTS, "weights")
        encode = feature.encode or list
        try:
            return torch.from_numpy(np.array(encode(list(labels)), np.float64).reshape(len(labels), -1))
        except Exception as error:  # whatever the encoder raises at a label that it does not take
            known, title = self.columns[feature.column].labels, self.title(feature.column)
            if not known:
                raise DomainError(
                    f"the model takes {title} as a number, but the domain gives it the labels "
                    f"{listing(labels)}; make the domain from the table that the model was fitted on"
                ) from error
            unknown = [label for label in labels if label not in known]
            raise DomainError(
                f"the model's encoder of {title} knows {listing(known)}, and fails on the domain's "
                f"{listing(unknown or labels)}; give the domain only labels that it takes, with categories="
            ) from error

    def own_feeds(self) -> dict[int, Feed]:
        """Rows in the model's own order, with each label as its position among those that it knows."""
        return {f.column: Feed(f.column, self.columns[f.column].labels or None) for f in self.features}

    def feeds(self, domain: Domain) -> dict[int, Feed]:
        """Rows as the domain lays them out. Columns that the model does not read need not be in it."""
        used = dict.fromkeys(feature.column for feature in self.features)
        positions = {column: self._position(column, domain) for column in used}
        if len(set(positions.values())) < len(positions):
            raise DomainError(
                "two of the model's columns match one input of the domain; use their exact names"
            )
        feeds = {column: self._feed(column, position, domain) for column, position in positions.items()}
        real = ~domain.integer & (domain.lower < domain.upper)
        if wrong := [
            domain.names[at] for column, at in positions.items() if self.columns[column].whole and real[at]
        ]:
            raise DomainError(
                f"the model takes only whole numbers in {listing(wrong, most=50)}; list these in the "
                "domain's integer= (--integer), or export the model from a table that holds them as floats"
            )
        return feeds

    def _position(self, column: int, domain: Domain) -> int:
        name = self.columns[column].name
        unnamed = domain.names == checked_names(None, len(domain))
        if name is None or (unnamed and name not in domain.names):
            if len(domain) != len(self.columns):
                raise DomainError(
                    f"the domain has {len(domain)} inputs but the model takes {len(self.columns)}"
                )
            return column
        found = find_name(name, domain.names)
        if len(found) != 1:
            raise DomainError(
                f"the model reads {self.title(column)}, and the domain has {len(found) or 'no'} inputs of "
                f"that name; {suggestion(name, domain.names)}"
            )
        return found[0]

    def _feed(self, column: int, position: int, domain: Domain) -> Feed:
        own, title, given = (
            self.columns[column],
            self.title(column),
            domain.categories.get(domain.names[position]),
        )
        if given is None and not own.labels:
            return Feed(position)
        low, high = int(domain.lower[position]), int(domain.upper[position])
        if given is None and (
            own.is_text or not domain.integer[position] or high - low >= MOST_WHOLE_NUMBERS
        ):
            raise DomainError(
                f"the model encodes {title} by the labels {listing(own.labels)}, and the domain has no "
                "labels for it; make the domain from a table with that column as text or categorical, or "
                "give categories= (--category)"
            )
        held = range(low, high + 1) if given is None else given[low : high + 1]
        labels = _as_known(held, own.labels)
        if own.labels and set(labels).isdisjoint(own.labels) and set(given or ()).isdisjoint(own.labels):
            raise DomainError(
                f"the model knows {listing(own.labels)} for {title}, and the domain has none of them but "
                f"{listing(labels)}; spell the labels as the model does"
            )
        return Feed(position, labels, low)


def _number(label: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError):
        return float({"false": 0, "true": 1}.get(str(label).strip().lower(), label))
    return None


def _is_respelt(label: Any, own: Any) -> bool:
    """A CSV file keeps neither the spaces around a label, nor whether 3 or True is text."""
    if isinstance(label, str) == isinstance(own, str):
        return isinstance(own, str) and own.strip() == label
    return _number(label) is not None and _number(label) == _number(own)


def _as_known(labels: Sequence[Any], known: Sequence[Any]) -> tuple[Any, ...]:
    """Each label in the model's own form, if the model knows it."""
    own = {label: label for label in known}
    unclaimed = own.keys() - set(labels)
    for label in labels:
        if label not in own and len(forms := [x for x in unclaimed if _is_respelt(label, x)]) == 1:
            own[label] = forms[0]
    return tuple(own.get(label, label) for label in labels)
