"""Options that several commands share. Each is a decorator; the comment gives the parameter it passes."""

import functools
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from .paths import InputFile, OutputFile
from .sources import DomainOptions

Command = Callable[..., Any]


class Amount(click.ParamType):
    """A finite number that is not negative."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = click.FLOAT.convert(value, param, ctx)
        if not 0 <= number < math.inf:
            self.fail(f"{value} is not a finite number of at least 0.", param, ctx)
        return number


def _parse_output(ctx: click.Context, param: click.Parameter, text: str | None) -> int | list[float] | None:
    try:
        if text is None:
            return None
        return [float(weight) for weight in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither an index such as 0 nor weights such as 1,-1."
        ) from None


model = click.argument("model_path", metavar="MODEL", type=InputFile(model=True))  # model_path: str

output = click.option(  # output: int | list[float] | None
    "--output",
    metavar="K|W,W,...",
    callback=_parse_output,
    help="An output's index, or a weight for each output.  [default: the worst of all outputs]",
)

inputs = click.option(  # inputs: tuple[str, ...], for selection.chosen_inputs
    "--inputs",
    metavar="LIST",
    multiple=True,
    help="Names or positions, separated by commas; a+b varies a and b together.  [default: all]",
)

timeout = click.option(  # timeout: float
    "--timeout",
    metavar="SECONDS",
    type=Amount(),
    default=60.0,
    show_default=True,
    help="For the whole analysis.",
)

method = click.option(  # method: str
    "--method",
    type=click.Choice(["search", "abstraction", "marabou", "milp", "milp:gurobi"]),
    default="search",
    show_default=True,
    help="How to prove the bounds.",
)

logits = click.option(  # logits: bool
    "--logits", is_flag=True, help="Leave off a final sigmoid, tanh or softmax."
)

device = click.option(  # device: str | None
    "--device", metavar="DEVICE", help="Where to compute, such as cuda.  [default: cpu]"
)

jobs = click.option(  # n_jobs: int
    "--jobs", "n_jobs", type=int, default=1, show_default=True, help="Cores to use; -1 is all."
)

json = click.option(  # json_path: str | None, for console.publish
    "--json",
    "json_path",
    metavar="FILE",
    type=OutputFile(allow_dash=True),
    help="Write the result as JSON; - is standard output.",
)

html = click.option(  # html_path: str | None
    "--html", "html_path", metavar="FILE", type=OutputFile(), help="Write a self-contained page."
)

title = click.option("--title", metavar="TEXT", help="The heading of the --html page.")  # title: str | None

csv = click.option(  # csv_path: str | None
    "--csv", "csv_path", metavar="FILE", type=OutputFile(), help="Write the table as CSV."
)

rtol = click.option(  # rtol: float | None
    "--rtol", type=Amount(), help="Stop within this share of lower.  [default: 0.01]"
)

_DOMAIN = [
    click.option(
        "--domain",
        "files",
        metavar="FILE",
        type=InputFile(),
        multiple=True,
        help="A region from JSON or VNN-LIB; repeat it for a union.",
    ),
    click.option("--data", metavar="CSV", type=InputFile(), help="Ranges from the columns of a table."),
    click.option("--bounds", metavar="LO HI", type=float, nargs=2, help="One range for every input."),
    click.option(
        "--columns", metavar="LIST", multiple=True, help="The table's inputs, in the model's order."
    ),
    click.option("--target", metavar="LIST", multiple=True, help="The table's columns that are not inputs."),
    click.option("--header", metavar="LINE", type=int, help="The table's header line; 0 if it has none."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The table's decimal mark, if ambiguous."),
    click.option(
        "--encoding", metavar="NAME", help="The table's encoding, such as cp1252.  [default: UTF-8]"
    ),
    click.option("--integer", metavar="LIST", multiple=True, help="Inputs that take whole numbers only."),
    click.option("--one-hot", metavar="NAME=LIST", multiple=True, help="Inputs of which exactly one is 1."),
    click.option(
        "--at-most-one", metavar="NAME=LIST", multiple=True, help="Inputs of which one or none is 1."
    ),
    click.option("--no-one-hot", is_flag=True, help="Do not look for one-hot groups in the table."),
    click.option(
        "--category",
        metavar="NAME[=LABELS]",
        multiple=True,
        help="An input's labels, in the order of their codes.",
    ),
    click.option("--constraint", metavar="TEXT", multiple=True, help='A linear limit, as in "dew <= temp".'),
    click.option(
        "--shape", type=click.Choice(["box", "correlated"]), help="The table's region.  [default: box]"
    ),
    click.option(
        "--coverage", metavar="SHARE", type=float, help="Size the region to hold this share of fresh rows."
    ),
    click.option("--margin", metavar="SHARE", type=float, help="Widen the table's ranges by this share."),
    click.option("--step", metavar="[LIST=]SIZE", multiple=True, help="Limit how far inputs may change."),
]


def domain(command: Command) -> Command:
    """Pass `domain_options: DomainOptions`, for sources.load."""

    @functools.wraps(command)
    def gather(**values: Any) -> Any:
        chosen = {field.name: values.pop(field.name) for field in fields(DomainOptions)}
        return command(domain_options=DomainOptions(**chosen), **values)

    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_DOMAIN), gather)
