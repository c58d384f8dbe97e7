"""The set of inputs that a proof covers."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import ArgumentError, DomainError, EmptyRegion
from ..files import write_atomically
from ..messages import quote
from ..precision import round_out, spacing
from ..reading import FilePath, read_json, read_text
from . import containment, from_data, json_format, programs, rows, sampling, tables, unions, vnnlib, wording
from .constraints import Constraint, checked_constraints, require_few_rows
from .ellipsoid import Ellipsoid
from .fields import checked_fields
from .matching import match
from .names import checked_names, position
from .numbers import as_numbers
from .one_hot import OneHot
from .part import Part, checked_ellipsoid

MAX_FILE_BYTES = 32 * 2**20
_ARGUMENTS = [field.name for field in fields(Part)]


def _is_vnnlib(path: FilePath) -> bool:
    return str(path).lower().endswith((".vnnlib", ".vnnlib.gz"))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Domain(Part):
    """A range for each input of a model, in the model's column order and raw units.

    `integer` is one bool per input, or some names. `one_hot` maps a name to the columns (names or positions)
    of which exactly one is 1, or to `OneHot(columns, at_most_one=True)`. `step` limits how far the two points
    of a pair may differ on an input: one number or None per input, or a mapping from some inputs to numbers.
    `categories` maps an input to its labels, of which it holds a position. `constraints` and `ellipsoid` cut
    the box down. `typical` and `uncoded` are what `from_data` remembers.

    >>> Domain([18, 0.0], [90, 2.5], names=["age", "dose"], integer=[True, False], step={"dose": 0.5})
    """

    _union: tuple["Domain", ...]  # if there are any, the other fields are those of their bounding box

    def __init__(
        self,
        lower: Any,
        upper: Any,
        names: Iterable[str] | None = None,
        integer: Any = None,
        one_hot: Mapping[str, Any] | None = None,
        step: Any = None,
        *,
        constraints: Iterable[Constraint] | None = None,
        ellipsoid: Ellipsoid | None = None,
        categories: Mapping[Any, Any] | None = None,
        uncoded: Iterable[str] = (),
        typical: Any = None,
    ) -> None:
        # Tensors made in inference mode could not take part in the search's autograd later.
        with torch.inference_mode(False):
            box = checked_fields(lower, upper, names, integer, one_hot, step, categories, uncoded, typical)
            vars(self).update(box, _union=())
            vars(self)["constraints"] = checked_constraints(constraints, self.positions)
            vars(self)["ellipsoid"] = checked_ellipsoid(ellipsoid, self)
            require_few_rows(self.cut_rows)
            if self.is_cut:
                self.inner_point  # noqa: B018 (an empty region is refused here and now)

    @classmethod
    def binary(cls, count: int, names: Iterable[str] | None = None) -> "Domain":
        """count inputs that are each 0 or 1."""
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1:
            raise DomainError(f"the number of inputs is {quote(count)}; give a whole number above 0")
        return cls([0] * count, [1] * count, names, integer=True)

    @classmethod
    def union(cls, domains: Iterable["Domain"]) -> "Domain":
        """The points that lie in any of some domains over the same inputs.

        The two points of a pair may lie in different ones.
        """
        listed = domains if isinstance(domains, Iterable) else [domains]
        parts = [part for domain in listed for part in checked_domain(domain).parts]
        hull = cls(**unions.hull(parts))
        require_few_rows(sum(part.cut_rows for part in parts))
        shared = {name: getattr(hull, name) for name in unions.SHARED}
        parts = list(dict.fromkeys(part._with(**shared) for part in parts))
        return parts[0] if len(parts) == 1 else hull._with(_union=tuple(parts))

    @classmethod
    def _union_of(cls, makers: Sequence[Callable[[], "Domain"]]) -> "Domain":
        """The union of those that are not empty."""
        parts, refusals = [], []
        for make in makers:
            try:
                parts.append(make())
            except EmptyRegion as error:
                refusals.append(error)
        if refusals and not parts:
            raise refusals[0]
        return parts[0] if len(parts) == 1 else cls.union(parts)

    @classmethod
    def load(cls, path: FilePath) -> "Domain":
        """Read a JSON file, or a VNN-LIB 1 file whose name ends in .vnnlib or .vnnlib.gz."""
        try:
            if _is_vnnlib(path):
                return cls._union_of(
                    [partial(cls, **part) for part in vnnlib.arguments(read_text(path, MAX_FILE_BYTES))]
                )
            return cls.from_dict(read_json(path, MAX_FILE_BYTES))
        except DomainError as error:
            raise DomainError(f"{path}: {error}") from error

    @classmethod
    def from_data(
        cls,
        table: Any,
        *,
        columns: Any = None,
        target: Any = None,
        names: Iterable[str] | None = None,
        integer: Any = None,
        one_hot: Mapping[str, Any] | None = None,
        categories: Any = None,
        step: Any = None,
        shape: str = "box",
        coverage: float | None = None,
        margin: float | None = None,
        header: int | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> "Domain":
        """The region that the rows of a tensor, an array, a DataFrame or a CSV file lie in.

        `columns` lists the inputs in the model's order, or `target` the columns to leave out, by name or
        position. A column of only 0 and 1 is binary, and such columns with a common prefix that sum to 1 are
        a one-hot group, unless `one_hot` lists the groups. A text or categorical column is a category;
        `categories` maps one to its labels, in the order of the model's codes. Any other column is real,
        unless `integer` (names, or one bool per input) says otherwise. A declaration that a row contradicts
        is an error.

        `margin` widens each range by that share of it on both sides. `coverage` instead sizes the region so
        that about that share of fresh rows falls inside. `shape="correlated"` cuts the box by an ellipsoid
        over the real columns, with a coverage of 0.99 unless one is given.

        For a CSV file, `header` is the header's line (0 for none) and `decimal` the decimal mark, where the
        file leaves them open.
        """
        data = tables.open_table(table, header, decimal, encoding)
        found = match(data, columns, target, None, None)
        if names is not None:
            found = found._replace(names=checked_names(names, len(found.columns)))
        return cls(
            **from_data.arguments(
                rows.read_rows(data, found, categories),
                integer=integer,
                one_hot=one_hot,
                step=step,
                shape=shape,
                coverage=coverage,
                margin=margin,
            )
        )

    @classmethod
    def from_dict(cls, data: Any) -> "Domain":
        parts = json_format.arguments(data)
        unions.require_few(len(parts))
        return cls(**parts[0]) if len(parts) == 1 else cls.union([cls(**part) for part in parts])

    def to_dict(self) -> dict[str, Any]:
        return json_format.as_dict(self, self.parts)

    def save(self, path: FilePath) -> None:
        """Write the JSON that `load` reads."""
        if _is_vnnlib(path):
            raise ArgumentError(
                f"a domain is saved as JSON, which {path} would not be read as; end it in .json"
            )
        write_atomically(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n")

    def __eq__(self, other: object) -> bool:
        """What is typical has no say: it changes no proof."""
        if not isinstance(other, Domain):
            return False
        first, second = (json_format.as_dict(domain, domain.parts, typical=False) for domain in (self, other))
        return first == second

    def __hash__(self) -> int:
        return hash((self.names, *self.lower.tolist(), *self.upper.tolist()))

    def __repr__(self) -> str:
        shown = [f"{name!r}: {self.describe(i)}" for i, name in enumerate(self.names[:8])]
        shown += [f"{len(self) - 8} more"] * (len(self) > 8) + [self.region_in_words()] * (not self.is_box)
        return f"Domain({'; '.join(shown)})"

    @property
    def parts(self) -> tuple["Domain", ...]:
        """The parts of a union, or else the domain itself."""
        return self._union or (self,)

    @property
    def is_box(self) -> bool:
        return not (self._union or self.is_cut)

    @property
    def box(self) -> "Domain":
        """The bounding box."""
        return self if self.is_box else self._with(constraints=(), ellipsoid=None, _union=())

    def without_steps(self) -> "Domain":
        unlimited, known = (
            torch.full_like(self.step, math.inf),
            {"inner_point": self.inner_point} if self.is_cut else {},
        )
        return self._with(step=unlimited, _union=tuple(part.without_steps() for part in self._union), **known)

    def require_box(self, user: str) -> None:
        """Refuse to hand a smaller region to something that knows only ranges."""
        if not self.is_box:
            kind = (
                "is a union" if self._union else "has an ellipsoid" if self.ellipsoid else "has constraints"
            )
            raise DomainError(
                f"{user} takes only a box, and this domain {kind}; pass domain.box to "
                "ask about the whole box around it, or use the search"
            )

    def region_in_words(self) -> str:
        """What the domain asks beyond its ranges, in a sentence or two. For a box, nothing."""
        return wording.in_words(self, self.parts)

    @cached_property
    def inner_point(self) -> Tensor:
        """(n,), a point of the domain, away from its edges where there is room."""
        if self._union:
            return self._union[0].inner_point
        with torch.inference_mode(False):
            if (point := programs.inner_point(self)) is None:
                raise EmptyRegion(
                    f"the region is empty, or too thin to find a point in. {self.region_in_words()}"
                )
            return point

    def contains(self, x: Any) -> Tensor:
        """Whether each point of x, of shape (..., n), lies in the domain."""
        x = as_numbers(x, "x")
        if x.shape[-1:] != (len(self),):
            raise ArgumentError(f"points of shape {tuple(x.shape)} do not have {len(self)} columns")
        return torch.stack([part.in_part(x) for part in self.parts]).any(0)

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, n) float64 points of the domain, drawn from a CPU generator or a fresh one.

        They are uniform over a box, and spread over any other part. Each part is as likely as the next.
        """
        if generator is None:
            generator = torch.Generator()
            generator.seed()
        if not self._union:
            return (
                sampling.sample(self, count, generator, self.inner_point)
                if self.is_cut
                else self.sample_box(count, generator)
            )
        owner = torch.randint(len(self._union), (count,), generator=generator, device="cpu")
        x = self.lower.new_empty(count, len(self))
        for index, part in enumerate(self._union):
            x[owner == index] = part.sample(int((owner == index).sum()), generator)
        return x

    def project(self, x: Tensor) -> Tensor:
        """Points (count, n) moved into the domain, to one nearby if not the nearest. Those inside stay."""
        if self.is_box:
            return self.nearest_in_box(x)
        moved = torch.stack([part.pulled_in(x, part.inner_point) for part in self.parts])
        distance = ((moved - x) / (self.upper - self.lower)).nan_to_num(posinf=0, neginf=0).norm(dim=2)
        return moved.take_along_dim(distance.argmin(0)[None, :, None], 0)[0]

    def span(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Proved lower and upper bounds on each of rows·x over the domain, for rows of shape (k, n)."""
        both = torch.cat([-rows, rows])
        most = torch.stack([programs.most(part, both) for part in self.parts]).amax(0)
        return -most[: len(rows)], most[len(rows) :]

    def encode(self, table: Any, **options: Any) -> Tensor:
        """The (rows, n) float64 inputs that the rows of a table stand for; see `encode_chunks`."""
        return torch.cat([self.lower.new_empty(0, len(self)), *self.encode_chunks(table, **options)])

    def encode_chunks(
        self,
        table: Any,
        *,
        columns: Any = None,
        target: Any = None,
        header: int | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Iterator[Tensor]:
        """`encode`, some rows at a time, so that a CSV file of any size takes little memory.

        Columns are matched by name, and labels become their positions. A tensor or an array holds positions
        already. Values may lie outside the ranges, but an unknown label is an error that names the row.
        The options are those of `from_data`.
        """
        data = tables.open_table(table, header, decimal, encoding, streamed=True)
        return map(torch.from_numpy, rows.encoded(self, data, columns, target))

    def uncovered(self, wanted: "Domain", dtype: torch.dtype) -> str | None:
        """None if a proof over this domain, for a model that takes dtype, covers every point of `wanted`.

        Otherwise the reason. Steps have no say.
        """
        mismatch = next(containment.mismatches(self, wanted), None)
        return mismatch or containment.uncovered(self.parts, wanted.parts, dtype)

    def _with(self, **changes: Any) -> "Domain":
        """A copy with some attributes changed, unchecked."""
        copy = object.__new__(Domain)
        vars(copy).update({name: getattr(self, name) for name in (*_ARGUMENTS, "_union")} | changes)
        return copy

    def replace(self, **changes: Any) -> "Domain":
        """A domain like this one with some of the constructor's arguments changed.

        In a union the change goes to every part. Constraints are then added to a part's own; a part is cut to
        a narrower range, and follows a wider one if it reached the old end.
        """
        if self._union:
            return self._replace_in_parts(changes)
        if "categories" in changes:  # whoever lists labels declares their order
            changes = {"uncoded": ()} | changes
        if "names" in changes:  # what refers to inputs by name follows them
            names = dict(zip(self.names, checked_names(changes["names"], len(self)), strict=True))
            renamed = {
                "constraints": [
                    Constraint({names[name]: w for name, w in c.weights.items()}, c.lower, c.upper)
                    for c in self.constraints
                ],
                "categories": {names[name]: labels for name, labels in self.categories.items()},
                "uncoded": [names[name] for name in self.uncoded],
            }
            changes = renamed | changes | {"names": list(names.values())}
        return Domain(**{name: getattr(self, name) for name in _ARGUMENTS} | changes)

    def _replace_in_parts(self, changes: dict[str, Any]) -> "Domain":
        hull = self.box.replace(**changes)

        def changed(part: Domain) -> Domain:
            lower = torch.where(part.lower == self.lower, hull.lower, part.lower.maximum(hull.lower))
            upper = torch.where(part.upper == self.upper, hull.upper, part.upper.minimum(hull.upper))
            moved = part.replace(**changes | {"lower": lower, "upper": upper, "constraints": ()})
            own = part.replace(names=hull.names).constraints if "names" in changes else part.constraints
            return moved.replace(constraints=own + hull.constraints)

        return self._union_of([partial(changed, part) for part in self._union])

    def subset(self, columns: Sequence[int]) -> "Domain":
        """A domain that holds the projection on some columns, and for a box or a reordering no more.

        What is left of a cut one-hot group is "at most one".
        """
        if self._union:
            groups = self.box.subset(columns).one_hot
            return Domain.union([part.subset(columns)._with(one_hot=groups) for part in self._union])
        kept = [position(column, self.positions) for column in columns]
        moved = {old: new for new, old in enumerate(kept)}
        groups = {}
        for name, group in self.one_hot.items():
            if left := tuple(moved[i] for i in group.columns if i in moved):
                cut = any(self.upper[i] for i in group.columns if i not in moved)
                groups[name] = OneHot(left, group.at_most_one or cut)
        return Domain(
            self.lower[kept],
            self.upper[kept],
            [self.names[i] for i in kept],
            self.integer[kept],
            groups,
            self.step[kept],
            categories={
                name: labels for name, labels in self.categories.items() if self.positions[name] in moved
            },
            uncoded=self.uncoded,
            typical=None if self.typical is None else self.typical[kept],
            **self.projected_cuts(moved),
        )

    def outward(self, dtype: torch.dtype) -> "Domain":
        """A domain that holds every pair of this one both before and after a cast to dtype."""
        with torch.inference_mode(False):
            lower, upper = round_out(self.lower, self.upper, dtype)
            self._check_fits(lower, upper, dtype)
            step = self.step
            if step.numpy().min() < math.inf:
                gap = spacing(torch.maximum(lower.abs(), upper.abs()), dtype)
                exact = (step == 0) | (self.integer & (gap <= 1)) | (dtype == torch.float64)
                step = step.where(exact, torch.nextafter(step + gap, torch.full_like(gap, math.inf)))
                step = torch.where(self.integer, step.floor(), step)
            step = step.masked_fill(self.lower == self.upper, 0)
            union = tuple(part.outward(dtype)._with(step=step) for part in self._union)
            cuts = self.widened_cuts(dtype) | {"inner_point": self.inner_point} if self.is_cut else {}
            return self._with(lower=lower, upper=upper, step=step, _union=union, **cuts)

    def inward(self, dtype: torch.dtype) -> "Domain":
        """This domain with bounds that are values of dtype; the nearest value where none lies inside."""
        with torch.inference_mode(False):
            lower, upper = round_out(self.upper, self.lower, dtype)[::-1]
            nearest = (self.lower / 2 + self.upper / 2).to(dtype).double()
            empty = lower > upper
            lower, upper = torch.where(empty, nearest, lower), torch.where(empty, nearest, upper)
            self._check_fits(lower, upper, dtype)
            return self._with(
                lower=lower, upper=upper, _union=tuple(part.inward(dtype) for part in self._union)
            )

    def _check_fits(self, lower: Tensor, upper: Tensor, dtype: torch.dtype) -> None:
        for i in (~(np.isfinite(lower.numpy()) & np.isfinite(upper.numpy()))).nonzero()[0].tolist():
            raise DomainError(
                f"input {quote(self.names[i])} ({self.describe(i)}) exceeds what the model's {dtype} can "
                "hold; narrow its range or convert the model with .double()"
            )


def saved_domain(data: Any) -> Domain:
    """The domain inside a report or a certificate, whose messages must not pass for those of the whole."""
    try:
        return Domain.from_dict(data)
    except DomainError as error:
        raise DomainError(f'in its "domain", {error}') from error


def checked_domain(domain: Any) -> Domain:
    if not isinstance(domain, Domain):
        raise DomainError(
            f"the domain is a {type(domain).__name__}; make one with ta.Domain(lower, upper), "
            "ta.Domain.load(path) or ta.Domain.from_data(table)"
        )
    return domain
