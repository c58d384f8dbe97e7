"""The input region of a VNN-LIB 1 property. Conditions on outputs are no part of a domain and are skipped."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from typing import Any

from ..errors import DomainError
from ..messages import quote
from .constraints import Constraint
from .unions import MAX_PARTS

MAX_DEPTH = 100

_TOKEN = re.compile(r'"[^"]*"|\|[^|]*\||;[^\n]*|[()\n]|[^\s();]+')  # strings first: they may hold ; ( and )
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_VARIABLE = re.compile(r"[XY]_(?:0|[1-9][0-9]{0,8})")
_HARMLESS = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_ANYTHING = (-math.inf, math.inf)

Term = str | list["Term"]
Sum = dict[
    str, Decimal
]  # a weight for each variable, and the constant under ""; decimal, so that 0.3 / 0.1 is 3


@dataclass
class _Branch:
    """Conditions that all hold. A region is a list of branches, of which one must."""

    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # an absent input is unbounded
    rows: dict[tuple[tuple[str, float], ...], float] = field(default_factory=dict)  # weights·x ≤ limit

    def add(self, other: "_Branch") -> "_Branch":
        for name, (low, high) in other.ranges.items():
            old_low, old_high = self.ranges.get(name, _ANYTHING)
            self.ranges[name] = (max(low, old_low), min(high, old_high))
        for weights, limit in other.rows.items():
            self.rows[weights] = min(limit, self.rows.get(weights, math.inf))
        return self

    def holds(self, other: "_Branch") -> bool:
        """Whether the other plainly lies within this one."""
        spans = ((span, other.ranges.get(name, _ANYTHING)) for name, span in self.ranges.items())
        within = all(low <= inner[0] and inner[1] <= high for (low, high), inner in spans)
        return within and all(other.rows.get(key, math.inf) <= limit for key, limit in self.rows.items())


def arguments(text: str) -> list[dict[str, Any]]:
    """The arguments of Domain for each part of a property's region. Some parts may be empty."""
    sorts: dict[str, str] = {}
    region = [_Branch()]
    for line, command in _commands(text):
        try:
            region = _run(command, sorts, region)
        except DomainError as error:
            raise DomainError(f"line {line}: {error}") from error
        except ArithmeticError as error:
            raise DomainError(f"line {line} divides by 0, or its numbers are too large") from error
    if not (names := [f"X_{i}" for i in range(sum(name[0] == "X" for name in sorts))]):
        raise DomainError("the file declares no input; start with (declare-const X_0 Real)")
    for name in (name for name in names if name not in sorts):
        raise DomainError(f"{name} is not declared; inputs must be X_0, X_1, ... without gaps")
    return [_part(branch, names, sorts) for branch in _any(region)]


def _part(branch: _Branch, names: list[str], sorts: dict[str, str]) -> dict[str, Any]:
    for name in names:
        for side, end in zip(("lower", "upper"), branch.ranges.get(name, _ANYTHING), strict=True):
            if math.isinf(end):
                raise DomainError(f"{name} has no finite {side} bound; assert one")
    return {
        "lower": [branch.ranges[name][0] for name in names],
        "upper": [branch.ranges[name][1] for name in names],
        "names": names,
        "integer": [sorts[name] == "Int" for name in names],
        "constraints": [Constraint(dict(weights), upper=limit) for weights, limit in branch.rows.items()],
    }


def _commands(text: str) -> list[tuple[int, list[Term]]]:
    """Each top-level expression, with the line on which it starts."""
    commands: list[tuple[int, list[Term]]] = []
    stack: list[list[Term]] = []
    line = 1
    for match in _TOKEN.finditer(re.sub(r"\r\n?", "\n", text)):
        token = match[0]
        if token == "\n":
            line += 1
        elif token == "(":
            opened: list[Term] = []
            if stack:
                stack[-1].append(opened)
            else:
                commands.append((line, opened))
            stack.append(opened)
            if len(stack) > MAX_DEPTH:
                raise DomainError(f"line {line}: parentheses nest deeper than the limit of {MAX_DEPTH}")
        elif token[0] == ";":
            continue
        elif not stack:
            raise DomainError(f"line {line}: {quote(token)} stands outside any parentheses")
        elif token == ")":
            stack.pop()
        else:
            stack[-1].append(token)
            line += token.count("\n")
    if stack:
        raise DomainError(f"line {commands[-1][0]}: a parenthesis is never closed; is the file cut short?")
    return commands


def _run(command: list[Term], sorts: dict[str, str], region: list[_Branch]) -> list[_Branch]:
    match command:
        case ["declare-const", str(name), str(sort)] | ["declare-fun", str(name), [], str(sort)]:
            if not _VARIABLE.fullmatch(name) or sort not in ("Real", "Int"):
                raise DomainError(f"cannot read {_show(command)}; declare X_0, X_1, ... and Y_0, ... as Real")
            if name in sorts:
                raise DomainError(f"{name} is declared twice")
            sorts[name] = sort
        case ["assert", formula]:
            return _both(region, _region(formula, sorts))
        case ["vnnlib-version" | "declare-network", *_]:
            raise DomainError("this is VNN-LIB 2; give a VNN-LIB 1 file, or the ranges as JSON")
        case [word, *_] if word in _HARMLESS:
            pass
        case _:
            raise DomainError(f"cannot read {_show(command)}; expected declare-const or assert")
    return region


def _region(formula: Term, sorts: dict[str, str]) -> list[_Branch]:
    """The inputs that a formula allows."""
    region = [_Branch()]
    match formula:
        case ["and", *parts]:
            for part in parts:
                region = _both(region, _region(part, sorts))
        case ["or", *parts] if parts:
            return _any([branch for part in parts for branch in _region(part, sorts)])
        case ["<=" | "<" | "=" | ">=" | ">" as relation, *terms] if len(terms) > 1:
            for left, right in pairwise(terms[::-1] if relation[0] == ">" else terms):
                if "Y" not in _kinds([relation, left, right], sorts):
                    region[0].add(_at_most(left, right, relation in "<>", sorts))
                    if relation == "=":
                        region[0].add(_at_most(right, left, False, sorts))
        case _ if _kinds(formula, sorts) != {"Y"}:
            raise DomainError(f"cannot read {_show(formula)}; join linear comparisons with `and` and `or`")
    return region


def _both(region: list[_Branch], other: list[_Branch]) -> list[_Branch]:
    """The intersection of two regions. It uses up the first."""
    if len(other) == 1:
        return [branch.add(other[0]) for branch in region]
    return _any([_Branch().add(branch).add(more) for branch in region for more in other])


def _any(branches: list[_Branch]) -> list[_Branch]:
    """The branches that no other holds. Often each repeats one box beside another output condition."""
    possible = [branch for branch in branches if all(low <= high for low, high in branch.ranges.values())]
    kept: list[_Branch] = []
    for branch in possible or branches[:1]:
        if not any(other.holds(branch) for other in kept):
            kept = [*(other for other in kept if not branch.holds(other)), branch]
        if len(kept) > MAX_PARTS:
            raise DomainError(f"the input region has more parts than the limit of {MAX_PARTS} for a union")
    return kept


def _at_most(small: Term, large: Term, strict: bool, sorts: dict[str, str]) -> _Branch:
    weights = _sum(["-", small, large], sorts)
    limit = -weights.pop("", Decimal(0))
    weights = {name: weight for name, weight in weights.items() if weight}
    if not weights:
        raise DomainError(f"the comparison of {_show(small)} with {_show(large)} holds no input")
    if len(weights) == 1:
        ((name, weight),) = weights.items()
        weights, limit = {name: Decimal(1).copy_sign(weight)}, limit / abs(weight)
    # An open real region has the impact of its closure, as the model is continuous.
    if strict and all(sorts[name] == "Int" for name in weights):
        grain = Decimal(1).scaleb(min(0, *(int(w.normalize().as_tuple().exponent) for w in weights.values())))
        limit = ((limit / grain).to_integral_value("ROUND_CEILING") - 1) * grain
    if len(weights) > 1:
        return _Branch(rows={tuple(sorted((name, float(w)) for name, w in weights.items())): float(limit)})
    return _Branch({name: (-math.inf, float(limit)) if weight > 0 else (-float(limit), math.inf)})


def _sum(term: Term, sorts: dict[str, str]) -> Sum:
    """A linear term in the inputs. `_kinds` has checked its names and numbers."""
    if isinstance(term, str):
        return {term: Decimal(1)} if term in sorts else {"": Decimal(repr(float(term)))}
    parts = [_sum(part, sorts) for part in term[1:]]
    constants = [part[""] for part in parts if set(part) == {""}]
    varying = [part for part in parts if set(part) != {""}] or [{"": Decimal(1)}]
    match term:
        case ["+" | "-" as sign, _, *rest]:
            total: Sum = {}
            for index, part in enumerate(parts):
                for name, weight in part.items():
                    total[name] = total.get(name, 0) + (
                        -weight if sign == "-" and (index or not rest) else weight
                    )
            return total
        case ["*", _, *_] if len(varying) == 1:
            return {name: math.prod(constants, start=weight) for name, weight in varying[0].items()}
        case ["/", _, _] if set(parts[1]) == {""}:
            return {name: weight / parts[1][""] for name, weight in parts[0].items()}
    raise DomainError(f"{_show(term)} is not linear in the inputs")


def _kinds(term: Term, sorts: dict[str, str]) -> set[str]:
    """Which of X and Y occur in a term."""
    if isinstance(term, list):
        if term and (isinstance(term[0], list) or term[0] in sorts):
            raise DomainError(f"cannot read {_show(term)}; the operator comes first, as in (<= X_0 1)")
        return set().union(*(_kinds(part, sorts) for part in term[1:]))
    if term not in sorts and not _NUMBER.fullmatch(term):
        raise DomainError(f"{quote(term)} is neither a number nor a declared variable")
    return {term[0]} if term in sorts else set()


def _show(term: Term) -> str:
    def spell(term: Term) -> str:
        return term if isinstance(term, str) else f"({' '.join(map(spell, term))})"

    return quote(spell(term))
