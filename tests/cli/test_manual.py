import re
from pathlib import Path

import click

from torchabstract.cli import main


def test_the_manual_has_every_option_and_no_other():
    context, manual = click.Context(main), Path(__file__).parents[2] / "docs" / "cli.md"
    commands = [main.get_command(context, name) for name in main.list_commands(context)]
    options = {name for command in commands for option in command.params for name in option.opts}
    documented = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", manual.read_text(encoding="utf-8")))
    assert documented - {"--help"} == {name for name in options if name.startswith("--")}
