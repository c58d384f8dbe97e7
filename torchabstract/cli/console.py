"""What the commands print. Results go to standard output, and everything else to standard error."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from ..files import write_atomically
from ..text import json_text, printable

INTERRUPTED = 130
"""The exit status after Ctrl-C, as shells report it."""


def say(message: str, *, err: bool = True) -> None:
    """Print text that may quote a user's file."""
    click.echo("\n".join(map(printable, message.split("\n"))), err=err)


def publish(text: str, data: Callable[[], dict[str, Any]], json_path: str | None) -> None:
    """Write data() where --json says, and print text: on standard error if the JSON takes standard output."""
    try:
        if json_path == "-":
            click.echo(json_text(data()), nl=False)
        elif json_path:
            write_atomically(json_path, json_text(data()))
    finally:
        say(text, err=json_path == "-")


def publish_views(
    result: Any, json_path: str | None, csv_path: str | None, html_path: str | None, title: str | None
) -> None:
    """Print a report or an audit, and write the files that were asked for."""
    publish(str(result), result.to_dict, json_path)
    if csv_path:
        result.to_csv(csv_path)
    if html_path:
        result.to_html(html_path, title=title)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A callback for (done, total) that draws a bar, or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class CtrlC:
    """Within `with`, a first Ctrl-C makes `progress` stop the search with its bounds. A second aborts."""

    def __init__(self, draw: Callable[[int, int], None] | None, *, enabled: bool = True) -> None:
        self.pressed = False
        self._draw = draw
        # A job that was started with Ctrl-C ignored stays so, and only the main thread may set a handler.
        usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        self._enabled = enabled and usual and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> "CtrlC":
        if self._enabled:
            signal.signal(signal.SIGINT, self._press)
        return self

    def __exit__(self, *details: object) -> None:
        if self._enabled:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _press(self, *details: object) -> None:
        self.pressed = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def progress(self, done: int, total: int) -> None:
        if self.pressed:
            raise StopIteration
        if self._draw:
            self._draw(done, total)
