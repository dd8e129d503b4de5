"""`bqflow flows`: every flow on a broker, worst first."""

import re
import sys
from datetime import timedelta
from itertools import islice
from typing import Any

import click
from rich.text import Text

from bqflow_widget.api.files import load
from bqflow_widget.api.flow import analysis_of
from bqflow_widget.api.flow_list import FlowGroup, FlowList, job_counts, totals
from bqflow_widget.cli import sources
from bqflow_widget.cli.exit_codes import EXIT_CODES, CliCommand, json_option
from bqflow_widget.cli.terminal import (
    advice,
    badge,
    on_one_line,
    plain,
    print_json,
    progress_bar,
    say,
)
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.summary import FlowSummary, summarise
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST, Status
from bqflow_widget.flow.wording import one_line, span

_COLUMNS: tuple[str, ...] = ("Root", "Name", "Age", "Deleted in", "Jobs")
_TIME_LEFT = _COLUMNS.index("Deleted in")
_ROWS_IN_A_GROUP = 10
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def parse_age(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?(s|m|min|h|d)", text.strip().lower())
    if not match:
        raise click.BadParameter("write a number and a unit, such as 90s, 15m, 2h or 1d.")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


@click.command(cls=CliCommand)
@click.argument("words", nargs=-1, metavar="[URL] | SNAPSHOT...")
@click.option(
    "--status",
    multiple=True,
    metavar="STATUS",
    help=f"Only these statuses, separated by commas: {', '.join(STATUSES_WORST_FIRST)}.",
)
@click.option("--queue", help="Only flows with a job in this queue.")
@click.option("--name", help="Only flows with this in their root's name or key.")
@click.option(
    "--older-than",
    metavar="AGE",
    callback=parse_age,
    help="Only flows older than this, such as 90s, 15m, 2h or 1d.",
)
@click.option("--newer-than", metavar="AGE", callback=parse_age, help="Only flows newer than this.")
@click.option(
    "--limit",
    default=50_000,
    show_default=True,
    help="Scan no more jobs than this. With --status stuck,failed, healthy jobs do not count.",
)
@click.option(
    "--all",
    "every",
    is_flag=True,
    help=f"List every flow, not just {_ROWS_IN_A_GROUP} in each group.",
)
@sources.connection_options
@json_option
def flows(words: tuple[str, ...], every: bool, as_json: bool, **options: Any) -> None:
    """List the flows on a broker, in a history or in files, worst first and grouped by cause.

    Exits as `why` does for the worst flow listed, or with 0 if there is none. If the list may be
    incomplete, it exits with 6 (unknown) instead of 0 or 3.
    """
    found = _find(sources.cleaned(words), options)
    status = _overall(found)
    if as_json:
        about = {"status": status, "complete": found.complete, "notes": found.notes}
        unjudged = len(found.coverage.unjudged)
        print_json({**about, "unjudged": unjudged, "flows": [flow.model_dump() for flow in found]})
    else:
        show_flows(found, None if every else _ROWS_IN_A_GROUP)
    sys.exit(EXIT_CODES[status])


def _find(words: list[str], options: sources.Options) -> FlowList:
    filters = {name: options[name] for name in ("queue", "name", "older_than", "newer_than")}
    filters["status"] = ",".join(options["status"]).replace(",", " ").split()
    if words and all(map(sources.is_snapshot, words)):
        snapshots = [analysis_of(load(path)).snapshot for path in words]
        return FlowList(summarise(snapshots), ()).filter(**filters)
    if len(words) > 1:
        raise click.UsageError("Give one broker's URL, or snapshot files.")
    url = words[0] if words else None
    if kept := sources.history_alone(url, options):
        return kept.flows(**filters)
    with sources.open_broker(url, options) as broker, progress_bar() as progress:
        return broker.flows(**filters, limit=options["limit"], progress=progress)


def _overall(found: FlowList) -> Status:
    statuses = {flow.status for flow in found} | {"done" if found.complete else "unknown"}
    return next(status for status in STATUSES_WORST_FIRST if status in statuses)


def show_flows(found: FlowList, most: int | None) -> None:
    groups = found.groups
    rows = [_cells(flow) for group in groups for flow in group.flows[:most]]
    # One table, cut up by the groups' headings, so that its columns line up throughout.
    table = [_COLUMNS, *rows]
    if not any(row[_TIME_LEFT] for row in rows):  # Only Bunqueue deletes a flow that waits.
        table = [row[:_TIME_LEFT] + row[_TIME_LEFT + 1 :] for row in table]
    header, *body = text_table(table).split("\n")
    lines = (plain(f"  {line}") for line in body)
    if found:
        say(plain(f"  {header}", "dim"))
    for group in groups:
        shown = len(group.flows[:most])
        say(_heading(group), *islice(lines, shown))
        if hidden := len(group.flows) - shown:
            say(f"  and {hidden:,} more; --all lists them")
        say("")
    say(totals(found))
    for note in found.notes:
        say(plain(advice(note.message), "dim" if note.severity == "info" else "yellow"))


def _heading(group: FlowGroup) -> Text:
    return Text("  ").join(filter(None, [badge(group.status), plain(group.heading, "bold")]))


def _cells(flow: FlowSummary) -> tuple[str, ...]:
    age, left = ("" if length is None else span(length) for length in (flow.age, flow.time_left))
    return on_one_line(flow.root), one_line(flow.name, 30), age, left, job_counts(flow)
