"""The input box of a VNN-LIB 1 property. Conditions on outputs are no part of a domain and are skipped."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import Any

from ..errors import DomainError
from ..messages import quote

MAX_DEPTH = 100

_TOKEN = re.compile(r";[^\n]*|[()\n]|[^\s();]+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_VARIABLE = re.compile(r"[XY]_(?:0|[1-9][0-9]{0,8})")
_HARMLESS = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_ANYTHING = (-math.inf, math.inf)

Term = str | list["Term"]
Box = dict[str, tuple[float, float]]  # an input that is absent is unbounded


def arguments(text: str) -> dict[str, Any]:
    """The arguments of Domain that a property stands for."""
    sorts: dict[str, str] = {}
    box: Box = {}
    for line, command in _commands(text):
        try:
            _run(command, sorts, box)
        except DomainError as error:
            raise DomainError(f"line {line}: {error}") from error
    names = [f"X_{i}" for i in range(sum(name[0] == "X" for name in sorts) or 1)]
    for name in names:
        if name not in sorts:
            raise DomainError(f"{name} is not declared; inputs must be X_0, X_1, ... without gaps")
        for side, end in zip(("lower", "upper"), box.get(name, _ANYTHING), strict=True):
            if math.isinf(end):
                raise DomainError(f"{name} has no finite {side} bound; assert one")
    return {
        "lower": [box[name][0] for name in names],
        "upper": [box[name][1] for name in names],
        "names": names,
        "integer": [sorts[name] == "Int" for name in names],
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
    if stack:
        raise DomainError(f"line {commands[-1][0]}: a parenthesis is never closed; is the file cut short?")
    return commands


def _run(command: list[Term], sorts: dict[str, str], box: Box) -> None:
    match command:
        case ["declare-const", str(name), str(sort)] | ["declare-fun", str(name), [], str(sort)]:
            if not _VARIABLE.fullmatch(name) or sort not in ("Real", "Int"):
                raise DomainError(f"cannot read {_show(command)}; declare X_0, X_1, ... and Y_0, ... as Real")
            if name in sorts:
                raise DomainError(f"{name} is declared twice")
            sorts[name] = sort
        case ["assert", formula]:
            _intersect(box, _region(formula, sorts))
        case ["vnnlib-version" | "declare-network", *_]:
            raise DomainError("this is VNN-LIB 2; give a VNN-LIB 1 file, or the ranges as JSON")
        case [word, *_] if word in _HARMLESS:
            pass
        case _:
            raise DomainError(f"cannot read {_show(command)}; expected declare-const or assert")


def _region(formula: Term, sorts: dict[str, str]) -> Box:
    """The inputs that a formula allows, if they form one box."""
    box: Box = {}
    match formula:
        case ["and", *parts]:
            for part in parts:
                _intersect(box, _region(part, sorts))
        case ["or", *parts] if parts:
            return _union([_region(part, sorts) for part in parts])
        case ["<=" | "<" | "=" | ">=" | ">" as relation, *terms] if len(terms) > 1:
            for left, right in pairwise(terms[::-1] if relation[0] == ">" else terms):
                _intersect(box, _bound(left, right, relation, sorts))
        case _ if _kinds(formula, sorts) != {"Y"}:
            raise DomainError(f"{_show(formula)} is not a bound on one input, so the region is not a box")
    return box


def _bound(small: Term, large: Term, relation: str, sorts: dict[str, str]) -> Box:
    if "Y" in _kinds([relation, small, large], sorts):
        return {}
    for name, other, sign in ((small, large, 1), (large, small, -1)):
        if isinstance(name, str) and name in sorts and (end := _constant(other)) is not None:
            if relation == "=":
                return {name: (end, end)}
            # An open real interval has the impact of its closure, as the model is continuous.
            if relation in "<>" and sorts[name] == "Int" and end.is_integer():
                end -= sign
            return {name: (-math.inf, end) if sign > 0 else (end, math.inf)}
    raise DomainError(
        f"the comparison of {_show(small)} with {_show(large)} is not a bound on one input, "
        "so the region is not a box"
    )


def _constant(term: Term) -> float | None:
    match term:
        case str() if _NUMBER.fullmatch(term):
            return float(term)
        case ["-", inner] if (value := _constant(inner)) is not None:
            return -value
        case ["/", top, bottom] if (value := _constant(top)) is not None and (by := _constant(bottom)):
            return value / by if math.isfinite(by) else None
    return None


def _kinds(term: Term, sorts: dict[str, str]) -> set[str]:
    """Which of X and Y occur in a term."""
    if isinstance(term, list):
        if term and (isinstance(term[0], list) or term[0] in sorts):
            raise DomainError(f"cannot read {_show(term)}; the operator comes first, as in (<= X_0 1)")
        return set().union(*(_kinds(part, sorts) for part in term[1:]))
    if term not in sorts and not _NUMBER.fullmatch(term):
        raise DomainError(f"{quote(term)} is neither a number nor a declared variable")
    return {term[0]} if term in sorts else set()


def _intersect(box: Box, other: Box) -> None:
    for name, (low, high) in other.items():
        old_low, old_high = box.get(name, _ANYTHING)
        box[name] = (max(low, old_low), min(high, old_high))


def _union(boxes: list[Box]) -> Box:
    """The box that holds all the others, as when each branch repeats it beside an output condition."""
    bounded = Counter(name for box in boxes for name in box)
    hull = {
        name: (min(box[name][0] for box in boxes), max(box[name][1] for box in boxes))
        for name, times in bounded.items()
        if times == len(boxes)
    }
    if hull not in boxes:
        raise DomainError(
            f"the input region is a union of {len(boxes)} boxes (an `or` over inputs), and a domain is one "
            "box; analyse each box on its own, or give a box around them all"
        )
    return hull


def _show(term: Term) -> str:
    def spell(term: Term) -> str:
        return term if isinstance(term, str) else f"({' '.join(map(spell, term))})"

    return quote(spell(term))
