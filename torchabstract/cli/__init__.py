"""The command line. Each module here that defines `command` is a subcommand of that name.

Those modules import torch only inside their command, so that --help answers at once.
"""

import atexit
import gc
import importlib
import io
import pkgutil
import sys
from typing import Any

import click

from .. import __version__
from ..errors import Error
from .console import INTERRUPTED, say


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            module.name for module in pkgutil.iter_modules(__path__) if self.get_command(ctx, module.name)
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in {module.name for module in pkgutil.iter_modules(__path__)}:
            return None
        return getattr(importlib.import_module(f".{cmd_name}", __name__), "command", None)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
        try:
            return super().invoke(ctx)
        except Error as error:
            say(f"Error: {error}")
            ctx.exit(2)
        except KeyboardInterrupt:
            say("Interrupted.")
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="torchabstract")
def main() -> None:
    """Prove how far each input can move a network, and remove inputs with a certified error.

    Exit status: 0 done, 1 failed or unknown, 2 bad input, 3 a gate stayed undecided, 130 interrupted.
    """
    atexit.register(gc.freeze)  # or Python spends 0.2 s of its exit on collecting torch's objects
