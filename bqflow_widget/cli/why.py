"""`bqflow why` and `bqflow wait`: the verdict on one flow."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import click
from rich.text import Text

from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.waiting import FlowFailed
from bqflow_widget.cli.exit_codes import EXIT_CODES, CliCommand, json_option
from bqflow_widget.cli.sources import (
    connection_options,
    flow_arguments,
    is_url,
    open_broker,
    queue_option,
    read_flow,
    with_links_as_ids,
)
from bqflow_widget.cli.terminal import advice, badge, labelled, on_one_line, plain, print_json, say
from bqflow_widget.errors import JobNotFound, WaitTimeout
from bqflow_widget.export.steps import steps_for
from bqflow_widget.flow.headings import cause_label
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.verdict.values import Blocker, Verdict
from bqflow_widget.flow.wording import clock, count, listed, named, tally

_MOST_SHOWN = 10
_KEYS_SHOWN = 5
_INDENT = 12
_SEVERITY_STYLES = {"error": "red", "warning": "yellow", "info": "dim"}


@click.command(cls=CliCommand)
@flow_arguments
@json_option
def why(words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Say which jobs hold a flow up, why, and what to do.

    Give the broker's URL and the id of any job in the flow, or a snapshot file. The id of a
    scheduler or a cron works too.

    Exits with 0 done, 3 running, 4 stuck, 5 failed, 6 unknown, or 2 after an error.
    """
    try:
        flow = read_flow(words, options, payloads=False)
    except JobNotFound as missing:
        if missing.scheduler is None:
            raise
        _finish_scheduler(missing.scheduler, as_json)
    _finish(flow, as_json)


@click.command(cls=CliCommand)
@click.argument("words", nargs=-1, metavar="[URL] JOB_ID")
@click.option("--within", default=60.0, metavar="SECONDS", help="How long to wait.  [default: 60]")
@queue_option
@connection_options
@json_option
def wait(words: tuple[str, ...], within: float, as_json: bool, **options: Any) -> None:
    """Wait for a flow to finish, while its workers may still be starting.

    Ends as soon as the flow is done or cannot finish, or when the time is up. It then prints the
    verdict, and exits as `why` does.
    """
    *urls, job_id = with_links_as_ids(words) or [""]
    if len(urls) > 1 or not job_id or is_url(job_id):
        raise click.UsageError("Give the broker's URL and a job id.")
    with open_broker(urls[0] if urls else None, options) as broker:
        flow = broker.flow(job_id, options["queue"], payloads=False)
        try:
            flow = broker.wait_until_done(flow, timeout=within)
        except FlowFailed as error:
            flow = error.flow or flow
        except WaitTimeout:
            flow = broker.refresh(flow)
    _finish(flow, as_json)


def _finish(flow: Flow, as_json: bool) -> None:
    if as_json:
        print_json(_as_data(flow))
    else:
        _show(flow)
    sys.exit(EXIT_CODES[flow.why().status])


def _finish_scheduler(scheduler: Scheduler, as_json: bool) -> NoReturn:
    verdict = scheduler.why()
    if as_json:
        print_json({**verdict.model_dump(), "scheduler": scheduler.row()})
    else:
        _say_headline(verdict)
        say("", _row("read", clock(scheduler.read_at)))
        for blocker in verdict.blockers:
            say(*_rows("evidence", blocker.evidence), *_step_rows("steps", blocker, verdict.hint))
        say(*_rows("next time", verdict.prevention))
    sys.exit(EXIT_CODES[verdict.status])


def _as_data(flow: Flow) -> dict[str, Any]:
    source = analysis_of(flow).snapshot.source
    return {
        **flow.why().model_dump(),
        "root": {
            name: getattr(flow.root, name) for name in ("key", "id", "state", "queue", "name")
        },
        "complete": flow.complete,
        "findings": flow.findings,
        "broker": {"kind": source.kind, "address": source.address},
    }


def _say_headline(verdict: Verdict) -> None:
    say(labelled(badge(verdict.status), plain(verdict.headline, "bold"), _INDENT))
    if verdict.detail:
        say(_row("", verdict.detail))
    if verdict.hint:
        say(_row("to do", advice(verdict.hint), "bold"))


def _show(flow: Flow) -> None:
    verdict = flow.why()
    source = analysis_of(flow).snapshot.source
    _say_headline(verdict)
    counts = tally(verdict.counts) or "no jobs"
    say("", _row("flow", f"{named(flow.root)}: {counts}"))
    say(_row("read", f"{clock(flow.captured_at)}, from {source.kind} at {source.address}"))
    for number, blocker in enumerate(verdict.blockers[:_MOST_SHOWN]):
        say("", *_blocker_lines(blocker, verdict.hint, is_first=not number))
    _say_more(len(verdict.blockers), "blocker")
    for group in verdict.tolerated[:_MOST_SHOWN]:
        say("", _row("tolerated", group.words, "yellow"))
        say(_row("  jobs", listed([on_one_line(key) for key in group.keys], _KEYS_SHOWN)))
        if group.example != group.message:
            say(_row("  example", group.example))
    _say_more(len(verdict.tolerated), "tolerated error")
    if flow.findings or verdict.prevention:
        say("")
    for finding in flow.findings[:_MOST_SHOWN]:
        label = "note" if finding.severity == "info" else finding.severity
        say(_row(label, advice(finding.message), _SEVERITY_STYLES[finding.severity]))
    _say_more(len(flow.findings), "note")
    say(*_rows("next time", verdict.prevention))


def _blocker_lines(blocker: Blocker, hint: str, *, is_first: bool) -> Iterator[Text]:
    label, style = cause_label(blocker.cause), "red" if blocker.needs_person else "blue"
    keys = listed([on_one_line(key) for key in blocker.keys], _KEYS_SHOWN)
    if is_first:  # The headline and the detail have its words.
        yield _row(label, keys, style)
    else:
        yield _row(label, blocker.message, style)
        yield from _rows("", filter(None, [blocker.explanation]))
        yield _row("  jobs", keys)
    yield from _rows("  evidence", blocker.evidence)
    yield from _step_rows("  steps", blocker, hint)


def _step_rows(label: str, blocker: Blocker, hint: str) -> Iterator[Text]:
    if (steps := steps_for(blocker)) != [hint]:
        yield from _rows(label, [f"{n}. " + step for n, step in enumerate(steps, 1)])


def _rows(label: str, texts: Iterable[str]) -> Iterator[Text]:
    for number, text in enumerate(texts):
        yield _row("" if number else label, advice(text))


def _row(label: str, text: str, style: str = "dim") -> Text:
    return labelled(Text(label, style), plain(text), _INDENT)


def _say_more(total: int, noun: str) -> None:
    if total > _MOST_SHOWN:
        say(_row("", f"and {count(total - _MOST_SHOWN, f'more {noun}')}; --json has them all"))
