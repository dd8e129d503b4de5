"""`bqflow overview`: what is wrong on a broker, worst first."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import click
from rich.text import Text

from bqflow_widget.api.overview import Overview
from bqflow_widget.api.problem import Problem, is_worth_comparing
from bqflow_widget.cli import sources
from bqflow_widget.cli.exit_codes import EXIT_CODES, CliCommand, json_option
from bqflow_widget.cli.terminal import (
    advice,
    badge,
    labelled,
    on_one_line,
    plain,
    print_json,
    progress_bar,
    say,
)
from bqflow_widget.errors import BqflowError
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.overview.problem_wording import extent_words
from bqflow_widget.flow.wording import count, listed
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.reading.survey import SURVEY_LIMIT
from bqflow_widget.view.overview_tables import Table, queue_table, scheduler_table

_MOST_PROBLEMS = 30
_MOST_COMPARED = 5
_MOST_ROWS = 15
_KEYS_SHOWN = 3
_KEYS_IN_JSON = 100
_INDENT = 9


@click.command(cls=CliCommand)
@click.argument("url", required=False)
@click.option("--queue", help="Only this queue.")
@click.option(
    "--limit",
    default=SURVEY_LIMIT,
    show_default=True,
    help="Read no more failed jobs than this, and no more stuck ones.",
)
@click.option("--all", "every", is_flag=True, help="List every problem, queue and scheduler.")
@sources.connection_options
@json_option
def overview(url: str | None, every: bool, as_json: bool, **options: Any) -> None:
    """Say what is wrong on a broker: in flows, other jobs, schedulers or the server.

    Exits with 0 if there is no problem, or else with 5 failed, 4 stuck or 6 unknown. If part of
    the broker could not be read, it exits with 6 instead of 0.
    """
    with sources.open_broker(url, options) as broker, progress_bar() as progress:
        found = broker.overview(options["queue"], limit=options["limit"], progress=progress)
        in_common = {} if as_json else _in_common(found, progress)
    if as_json:
        print_json(_as_data(found, None if every else _KEYS_IN_JSON))
    else:
        _show(found, in_common, every)
    sys.exit(EXIT_CODES[found.status])


def _in_common(found: Overview, progress: OnProgress | None) -> dict[str, str]:
    """By id, the strongest factor of each of the largest failures."""
    strongest = {}
    with suppress(BqflowError):  # The overview is worth showing without them.
        for problem in list(filter(is_worth_comparing, found.problems))[:_MOST_COMPARED]:
            if common := problem.in_common(progress=progress):
                strongest[problem.id] = common[0].sentence
    return strongest


def _as_data(found: Overview, most_keys: int | None) -> dict[str, Any]:
    return {
        "status": found.status,
        "complete": found.complete,
        "notes": found.notes,
        "captured_at": found.captured_at,
        "problems": [
            each.row()
            | {"remedies": each.remedies, "evidence": each.evidence}
            | {"keys": each.keys[:most_keys], "roots": each.roots[:most_keys]}
            for each in found.problems
        ],
        "queues": [each.row() for each in found.queues],
        "schedulers": [each.row() for each in found.schedulers],
    }


def _show(found: Overview, in_common: Mapping[str, str], every: bool) -> None:
    shown = found.problems[: None if every else _MOST_PROBLEMS]
    for problem in shown:
        say(*_problem_lines(problem, in_common.get(problem.id, "")), "")
    if hidden := len(found.problems) - len(shown):
        say(f"and {count(hidden, 'more problem')}; --all lists them", "")
    most = None if every else _MOST_ROWS
    _show_table(queue_table(found.queues[:most]), found.queues)
    _show_table(scheduler_table(found.schedulers[:most]), found.schedulers)
    say(plain(f"{found.headline}."))
    for note in found.notes:
        say(plain(advice(note.message), "dim" if note.severity == "info" else "yellow"))


def _problem_lines(problem: Problem, factor: str) -> Iterator[Text]:
    yield labelled(badge(problem.status), plain(problem.headline, "bold"), _INDENT)
    for label, text in (
        ("", extent_words(problem)),
        ("", problem.detail),
        ("common", factor),
        ("to do", problem.hint),
        ("jobs", listed([on_one_line(key) for key in problem.keys], _KEYS_SHOWN)),
    ):
        if text:
            yield labelled(Text(label, "dim"), plain(advice(text)), _INDENT)


def _show_table(table: Table, whole: Sequence[object]) -> None:
    if not table.rows:
        return
    header, *lines = text_table([table.columns, *table.rows]).split("\n")
    say(plain(header, "dim"), *map(plain, lines))
    if hidden := len(whole) - len(table.rows):
        say(f"and {hidden:,} more; --all lists them")
    say("")
