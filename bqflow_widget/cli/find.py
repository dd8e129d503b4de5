"""`bqflow find`: jobs by their text, data, error, name, queue and state."""

import sys
from typing import Any

import click

from bqflow_widget.api.job_list import COLUMNS, JobList, rows, totals
from bqflow_widget.cli import sources
from bqflow_widget.cli.exit_codes import EXIT_CODES, NO_MATCH, CliCommand, json_option
from bqflow_widget.cli.flows import show_flows
from bqflow_widget.cli.terminal import advice, plain, print_json, progress_bar, say
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.redaction import mask_job
from bqflow_widget.reading.job_search import LIMIT, SCAN_LIMIT

_ROWS = 50
_JSON_FIELDS = ("key", "id", "state", "queue", "name", "parent", "data", "error", "created_at")


def _fields(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, list[str]] | None:
    fields: dict[str, list[str]] = {}
    for pair in pairs:
        path, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter("write a path and a value, such as order.id=1042.")
        fields.setdefault(path, []).append(value)
    return fields or None


@click.command(cls=CliCommand)
@click.argument("words", nargs=-1, metavar="[URL] [TEXT]")
@click.option(
    "--data",
    multiple=True,
    metavar="PATH=VALUE",
    callback=_fields,
    help="A field of the data, such as order.id=1042. May be repeated.",
)
@click.option("--error", help="Only jobs with this in their error.")
@click.option("--name", help="Only jobs with this in their name.")
@click.option("--queue", help="Only jobs of this queue.")
@click.option(
    "--state", multiple=True, metavar="STATE", help="Only these states, separated by commas."
)
@click.option("--limit", default=LIMIT, show_default=True, help="Stop after this many matches.")
@click.option(
    "--scan-limit", default=SCAN_LIMIT, show_default=True, help="Search no more jobs than this."
)
@click.option("--flows", "with_flows", is_flag=True, help="List the jobs' flows too.")
@click.option("--all", "every", is_flag=True, help=f"List every match, not just {_ROWS}.")
@sources.connection_options
@json_option
def find(
    words: tuple[str, ...], with_flows: bool, every: bool, as_json: bool, **options: Any
) -> None:
    """Find jobs, in a flow or not, with TEXT in their id, name, data or error. Newest first.

    Exits with 0 if there is a match. With none, it exits with 8, or with 6 if some jobs were
    not searched.
    """
    url, text = _url_and_text(words)
    asked = {key: options[key] for key in ("data", "error", "name", "queue", "limit", "scan_limit")}
    states = ",".join(options["state"]).split(",") if options["state"] else None
    with sources.open_broker(url, options) as broker, progress_bar() as progress:
        found = broker.find(text, **asked, state=states, progress=progress)  # type: ignore[arg-type]
        flows = found.flows(progress=progress) if with_flows else None
    if as_json:
        more = {} if flows is None else {"flows": [flow.model_dump() for flow in flows]}
        last = found if flows is None else flows
        about = {"complete": last.complete, "notes": last.notes, "scanned": found.scanned}
        print_json({**about, "jobs": _as_json(found), **more})
    else:
        _show(found, None if every else _ROWS)
        if found and flows is not None:
            say("")
            show_flows(flows, None)
    if not found:
        sys.exit(NO_MATCH if found.complete else EXIT_CODES["unknown"])


def _url_and_text(words: tuple[str, ...]) -> tuple[str | None, str | None]:
    match words:
        case []:
            return None, None
        case [word]:
            return (word, None) if sources.is_url(word) else (None, word)
        case [url, text] if sources.is_url(url):
            return url, text
    raise click.UsageError("Give the broker's URL, then one text. Put quotes around a phrase.")


def _as_json(found: JobList) -> list[dict[str, Any]]:
    return [
        {
            **{name: getattr(job, name) for name in _JSON_FIELDS},
            "match": found.matches[job.key]._asdict(),
        }
        for job in map(mask_job, found)
    ]


def _show(found: JobList, most: int | None) -> None:
    shown = found[:most]
    if shown:
        header, *lines = text_table([COLUMNS, *rows(shown)]).split("\n")
        say(plain(header, "dim"), *map(plain, lines))
        if hidden := len(found) - len(shown):
            say(f"and {hidden:,} more; --all lists them")
        say("")
    say(totals(found))
    for note in found.notes:
        say(plain(advice(note.message), "dim" if note.severity == "info" else "yellow"))
