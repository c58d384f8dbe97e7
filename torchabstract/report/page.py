"""HTML that needs no other file, script or network. Templates escape every value."""

import math
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

import jinja2
from torch import Tensor

from ..text import down, plain, printable, up
from .axis import Axis
from .curve import witness_curve
from .entry import Entry
from .wording import VERDICTS, axis_end, digits, output_name, subject, summary

if TYPE_CHECKING:
    from .report import Report

_CURVES = 12  # entries whose witness is drawn
_NOTEBOOK_ROWS = 30
_NAMED = 64  # a witness of up to this many inputs is listed with their names
_NUMBERS = 1_000_000  # of all witnesses together, which keeps the page near 10 MB at most


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(up=up, down=down, plain=plain)
    environment.globals.update(
        Axis=Axis, inf=math.inf, output_name=output_name, subject=subject, VERDICTS=VERDICTS
    )
    return environment


def render(template: str, **values: Any) -> str:
    """Fill one of the files in templates/."""
    try:
        release = version("torchabstract")
    except PackageNotFoundError:  # run from a checkout that was never installed
        release = ""
    return _environment().get_template(template).render(release=release, **values)


def as_page(report: "Report", verdicts: Mapping[str, str]) -> str:
    witnesses = [_witness(report, entry, rank) for rank, entry in enumerate(report.ranked())]
    return render(
        "report.html", witnesses=witnesses, named=len(report.domain) <= _NAMED, **_table(report, verdicts)
    )


def as_fragment(report: "Report", verdicts: Mapping[str, str]) -> str:
    return render("notebook.html", most=_NOTEBOOK_ROWS, **_table(report, verdicts))


def _table(report: "Report", verdicts: Mapping[str, str]) -> dict[str, Any]:
    return {
        "report": report,
        "verdicts": verdicts,
        "digits": digits(report),
        "summary": summary(report, verdicts),
        "axis": Axis(0, axis_end(report.entries, report.threshold), 0, 96),
    }


def _witness(report: "Report", entry: Entry, rank: int) -> dict[str, Any]:
    x, x_other = entry.witness
    columns = list(entry.columns)
    names = [report.domain.names[i] for i in columns]
    return {
        "entry": entry,
        "changes": list(zip(names, _exact(x[columns]), _exact(x_other[columns]), strict=True)),
        "point": _exact(x) if rank * len(x) < _NUMBERS else None,
        "curve": witness_curve(report, entry) if report.network and rank < _CURVES else None,
    }


def _exact(values: Tensor) -> list[str]:
    """The shortest digits that give the same values back in their own dtype."""
    array = (values.float() if values.element_size() < 4 else values).detach().numpy()
    return [plain(value) for value in array]
