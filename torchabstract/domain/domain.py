"""The set of inputs that a proof covers."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..errors import ArgumentError, DomainError
from ..files import write_atomically
from ..messages import quote, suggestion
from ..precision import round_down, round_up, spacing
from ..reading import FilePath, read_json, read_text
from . import json_format, tables, vnnlib
from .fields import as_numbers, checked_fields
from .matching import match
from .names import as_list, position
from .one_hot import OneHot

MAX_FILE_BYTES = 32 * 2**20


def _is_vnnlib(path: FilePath) -> bool:
    return str(path).lower().endswith((".vnnlib", ".vnnlib.gz"))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Domain:
    """A range for each input of a model, in the model's column order and raw units.

    `integer` is one bool per input, or some names. `one_hot` maps a name to the columns (names or positions)
    of which exactly one is 1, or to `OneHot(columns, at_most_one=True)`. `step` limits how far the two points
    of a pair may differ on an input: one number or None per input, or a mapping from some inputs to numbers.

    >>> Domain([18, 0.0], [90, 2.5], names=["age", "dose"], integer=[True, False], step={"dose": 0.5})
    """

    lower: Tensor  # (n,), float64 on the CPU; whole numbers for integer inputs
    upper: Tensor
    names: tuple[str, ...]
    integer: Tensor  # (n,), bool; true for one-hot columns
    one_hot: dict[str, OneHot]
    step: Tensor  # (n,), inf where unlimited

    def __init__(
        self,
        lower: Any,
        upper: Any,
        names: Iterable[str] | None = None,
        integer: Any = None,
        one_hot: Mapping[str, Any] | None = None,
        step: Any = None,
    ) -> None:
        # Tensors made in inference mode could not take part in the search's autograd later.
        with torch.inference_mode(False):
            vars(self).update(checked_fields(lower, upper, names, integer, one_hot, step))

    @classmethod
    def binary(cls, count: int, names: Iterable[str] | None = None) -> "Domain":
        """count inputs that are each 0 or 1."""
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1:
            raise DomainError(f"the number of inputs is {quote(count)}; give a whole number above 0")
        return cls([0] * count, [1] * count, names, integer=True)

    @classmethod
    def load(cls, path: FilePath) -> "Domain":
        """Read a JSON file, or a VNN-LIB 1 file whose name ends in .vnnlib or .vnnlib.gz."""
        try:
            if _is_vnnlib(path):
                return cls(**vnnlib.arguments(read_text(path, MAX_FILE_BYTES)))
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
        step: Any = None,
        header: int | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> "Domain":
        """The range of each column of a tensor, an array, a DataFrame or a CSV file.

        `columns` lists the inputs in the model's order, or `target` the columns to leave out, by name or
        position. A column of only 0 and 1 is binary. Any other is real, unless `integer` (names, or one bool
        per input) says otherwise. A declaration that a row contradicts is an error. For a CSV file, `header`
        is the header's line (0 for none) and `decimal` the decimal mark, where the file leaves them open.
        """
        found = match(tables.open_table(table, header, decimal, encoding), columns, target, None, None)
        box = cls(**tables.ranges(found.values, found.names))
        if names is not None:
            box = box.replace(names=names)
        if integer is None or all(isinstance(key, str) for key in as_list(integer)):
            integer = box.integer_with(() if integer is None else as_list(integer))
        domain = box.replace(integer=integer, one_hot=one_hot, step=step)
        tables.check_covers(domain, found.values)
        return domain

    @classmethod
    def from_dict(cls, data: Any) -> "Domain":
        return cls(**json_format.arguments(data))

    def to_dict(self) -> dict[str, Any]:
        fields = (self.lower, self.upper, self.integer, self.step)
        rows = zip(self.names, *(field.tolist() for field in fields), strict=True)
        data: dict[str, Any] = {"inputs": [json_format.describe_input(*row) for row in rows]}
        for name, group in self.one_hot.items():
            columns = list(group.columns)
            described = {"columns": columns, "at_most_one": True} if group.at_most_one else columns
            data.setdefault("one_hot", {})[name] = described
        return data

    def save(self, path: FilePath) -> None:
        """Write the JSON that `load` reads."""
        if _is_vnnlib(path):
            raise ArgumentError(
                f"a domain is saved as JSON, which {path} would not be read as; end it in .json"
            )
        write_atomically(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n")

    def replace(self, **changes: Any) -> "Domain":
        """A domain like this one with some of the constructor's arguments changed."""
        fields = ("lower", "upper", "names", "integer", "one_hot", "step")
        return Domain(**{field: getattr(self, field) for field in fields} | changes)

    def integer_with(self, inputs: Iterable[str | int]) -> Tensor:
        """`integer`, with some more inputs marked."""
        flags = self.integer.clone()
        flags[[position(key, self._positions) for key in inputs]] = True
        return flags

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {self.describe(i)}" for i, name in enumerate(self.names[:8])]
        return f"Domain({'; '.join(shown)}{f'; {len(self) - 8} more' if len(self) > 8 else ''})"

    def describe(self, column: int) -> str:
        """One input's type and range in words."""
        limit = f", step {self.step[column]:.15g}" if self.step[column] < math.inf else ""
        return f"{self.kind(column)} in [{self.lower[column]:.15g}, {self.upper[column]:.15g}]{limit}"

    def kind(self, column: int) -> str:
        """One input's type in words."""
        if (name := self._features[column][0]) in self.one_hot:
            return f"{'at most one' if self.one_hot[name].at_most_one else 'one-hot'} ({name})"
        if not self.integer[column]:
            return "real"
        return "binary" if (self.lower[column], self.upper[column]) == (0, 1) else "integer"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def _features(self) -> list[tuple[str, tuple[int, ...]]]:
        """For each column, the label and columns of its one-hot group, or else of itself."""
        owner = {i: (name, group.columns) for name, group in self.one_hot.items() for i in group.columns}
        return [owner.get(i, (name, (i,))) for i, name in enumerate(self.names)]

    def _feature(self, key: Any) -> tuple[str, tuple[int, ...]]:
        if isinstance(key, str) and key not in self._positions:
            if key not in self.one_hot:
                hint = suggestion(key, [*self.one_hot, *self.names])
                raise ArgumentError(f"no input is named {quote(key)}; {hint}")
            return key, self.one_hot[key].columns
        return self._features[position(key, self._positions)]

    def select(self, inputs: Any = None) -> list[tuple[str, tuple[int, ...]]]:
        """The label and sorted columns of each item of the public `inputs` argument, without repeats.

        An item is a name, a position, or a tuple of those that vary together. A column of a one-hot
        group stands for the whole group. None selects everything.
        """
        if inputs is None:
            return list(dict.fromkeys(self._features))
        selected: dict[tuple[int, ...], str] = {}
        for item in as_list(inputs):
            features = dict(self._feature(key) for key in as_list(item))
            if not features:
                raise ArgumentError("a group of inputs is empty; give at least one name or position")
            columns = tuple(sorted(i for part in features.values() for i in part))
            selected.setdefault(columns, "+".join(features))
        return [(label, columns) for columns, label in selected.items()]

    def subset(self, columns: Sequence[int]) -> "Domain":
        """The domain's projection on some columns. What is left of a cut one-hot group is "at most one"."""
        kept = [position(column, self._positions) for column in columns]
        moved = {old: new for new, old in enumerate(kept)}
        groups = {}
        for name, group in self.one_hot.items():
            if left := tuple(moved[i] for i in group.columns if i in moved):
                cut = any(self.upper[i] for i in group.columns if i not in moved)
                groups[name] = OneHot(left, group.at_most_one or cut)
        names = [self.names[i] for i in kept]
        return Domain(self.lower[kept], self.upper[kept], names, self.integer[kept], groups, self.step[kept])

    def contains(self, x: Any) -> Tensor:
        """Whether each point of x, of shape (..., n), lies in the domain."""
        x = as_numbers(x, "x")
        if x.shape[-1:] != (len(self),):
            raise ArgumentError(f"points of shape {tuple(x.shape)} do not have {len(self)} columns")
        inside = ((self.lower <= x) & (x <= self.upper) & (~self.integer | (x == x.round()))).all(-1)
        for group in self.one_hot.values():
            ones = x[..., list(group.columns)].sum(-1)
            inside = inside & (ones <= 1 if group.at_most_one else ones == 1)
        return inside

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, n) float64 points, uniform over the domain, drawn from a CPU generator or a fresh one."""
        if generator is None:
            generator = torch.Generator()
            generator.seed()
        noise = torch.rand(count, len(self), generator=generator, dtype=torch.float64, device="cpu")
        x = self.lower * (1 - noise) + (self.upper + self.integer) * noise
        x = torch.where(self.integer, x.floor(), x).clamp(self.lower, self.upper)
        for group in self.one_hot.values():
            if free := [i for i in group.columns if self.lower[i] < self.upper[i]]:
                choice = (noise[:, free[:1]] * (len(free) + group.at_most_one)).floor()
                x[:, free] = (choice == torch.arange(len(free), device="cpu")).double()
        return x

    def outward(self, dtype: torch.dtype) -> "Domain":
        """A domain that holds every pair of this one both before and after a cast to dtype."""
        lower, upper = round_down(self.lower, dtype), round_up(self.upper, dtype)
        self._check_fits(lower, upper, dtype)
        gap = spacing(torch.maximum(lower.abs(), upper.abs()), dtype)
        exact = (self.step == 0) | (self.integer & (gap <= 1)) | (dtype == torch.float64)
        wider = torch.nextafter(self.step + gap, torch.full_like(gap, math.inf))
        step = torch.where(exact, self.step, wider).masked_fill(self.lower == self.upper, 0)
        return self.replace(lower=lower, upper=upper, step=step)

    def inward(self, dtype: torch.dtype) -> "Domain":
        """This domain with bounds that are values of dtype; the nearest value where none lies inside."""
        lower, upper = round_up(self.lower, dtype), round_down(self.upper, dtype)
        nearest = (self.lower / 2 + self.upper / 2).to(dtype).double()
        empty = lower > upper
        lower, upper = torch.where(empty, nearest, lower), torch.where(empty, nearest, upper)
        self._check_fits(lower, upper, dtype)
        return self.replace(lower=lower, upper=upper)

    def _check_fits(self, lower: Tensor, upper: Tensor, dtype: torch.dtype) -> None:
        for i in (~(lower.isfinite() & upper.isfinite())).nonzero().flatten().tolist():
            raise DomainError(
                f"input {quote(self.names[i])} ({self.describe(i)}) exceeds what the model's {dtype} can "
                "hold; narrow its range or convert the model with .double()"
            )


def checked_domain(domain: Any) -> Domain:
    if not isinstance(domain, Domain):
        raise DomainError(
            f"the domain is a {type(domain).__name__}; make one with ta.Domain(lower, upper), "
            "ta.Domain.load(path) or ta.Domain.from_data(table)"
        )
    return domain
