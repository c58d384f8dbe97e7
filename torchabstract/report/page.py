"""HTML that needs no other file, script or network. Templates escape every value."""

import base64
import math
from functools import cache
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..files import write_atomically
from ..reading import FilePath
from ..text import down, plain, printable, up
from .cases import ranges
from .charts import Drawing, Margins, as_svg
from .wording import VERDICTS

if TYPE_CHECKING:
    import jinja2


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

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
        inf=math.inf, picture=picture, ranges=ranges, VERDICTS=VERDICTS, release=__version__
    )
    return environment


def render(template: str, *, title: str | None = None, **values: Any) -> str:
    """Fill one of the files in templates/. `title` is the user's own."""
    return _environment().get_template(template).render(title=title, **values)


def picture(draw: Drawing, words: str, width: float, height: float, margins: Margins | None = None) -> str:
    """A chart as an image inside the page. Nothing in an image can run or restyle the page."""
    from markupsafe import Markup

    data = base64.b64encode(as_svg(draw, width, height, margins)).decode()
    tag = Markup('<img class="chart" alt="{}" src="data:image/svg+xml;base64,{}">')
    return tag.format(printable(words), data)


def written(text: str, path: FilePath | None) -> str:
    """text, which also goes to path if there is one."""
    if path is not None:
        write_atomically(path, text)
    return text
