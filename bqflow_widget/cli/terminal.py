"""What commands print. Job text passes through `plain`, so that it stays text."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from pydantic_core import to_jsonable_python
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from bqflow_widget.api.advice import for_a_terminal
from bqflow_widget.flow.verdict.values import Status
from bqflow_widget.flow.wording import one_line, printable
from bqflow_widget.protocols.task import Progress

_STATUS_STYLES: dict[Status, str] = {
    "failed": "bold red",
    "stuck": "bold red",
    "unknown": "bold yellow",
    "running": "bold blue",
    "done": "bold green",
}


def say(*lines: Text | str) -> None:
    """Prints whole lines, which only the terminal wraps, so that an id can be copied."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    for line in lines:
        console.print(line)


def labelled(label: Text, text: Text, indent: int) -> Text:
    """The text beside its label. In a pipe it stays on one line, for grep."""
    console = Console()
    lines = [text]
    if sys.stdout.isatty():
        lines = list(text.wrap(console, max(20, console.width - indent), overflow="fold"))
    for line in lines:
        line.rstrip()
    gap = " " * max(1, indent - label.cell_len)
    return Text.assemble(label, gap, Text("\n" + " " * indent).join(lines))


def advice(message: str) -> str:
    """With its settings as this command's options."""
    options = {param.name: param.opts[-1] for param in click.get_current_context().command.params}
    return for_a_terminal(message, options)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def on_one_line(key: str) -> str:
    """A key is never shortened, since it is there to be copied."""
    return one_line(key, len(key) + 1)


def badge(status: Status) -> Text:
    return Text(status.upper(), _STATUS_STYLES[status])


def print_json(value: Any) -> None:
    """Times are ISO 8601 and durations are seconds. All but printable ASCII is escaped."""
    click.echo(json.dumps(to_jsonable_python(value, timedelta_mode="float"), indent=2))


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None] | None]:
    """Shows on a terminal only, and leaves no trace there."""
    if not sys.stderr.isatty():
        yield None
        return
    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("Connecting", total=None)

        def show(progress: Progress) -> None:
            stage = printable(progress.stage)
            bar.update(task, description=stage, completed=progress.done, total=progress.total)

        yield show
