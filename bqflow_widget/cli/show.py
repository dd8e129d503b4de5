"""`bqflow show`: all that is known of one job."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import click
from msgspec.structs import asdict, replace
from rich.text import Text

from bqflow_widget.api.files import load
from bqflow_widget.api.flow import Flow
from bqflow_widget.cli.exit_codes import CliCommand, json_option
from bqflow_widget.cli.sources import (
    Options,
    connection_options,
    is_snapshot,
    is_url,
    open_broker,
    queue_option,
    with_links_as_ids,
)
from bqflow_widget.cli.terminal import labelled, on_one_line, plain, print_json, say
from bqflow_widget.errors import InvalidInput, JobNotFound
from bqflow_widget.flow.job import ABSENT, Job, LogLine
from bqflow_widget.flow.redaction import mask_job, mask_logs
from bqflow_widget.flow.wording import clock, count, listed, one_line, span

_INDENT = 12
_Logs = Sequence[LogLine] | None


@click.command(cls=CliCommand)
@click.argument("words", nargs=-1, metavar="[URL | SNAPSHOT] JOB_ID")
@queue_option
@connection_options
@json_option
def show(words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Print one job: its data, result, attempts, stack and logs.

    Give the broker's URL or a snapshot file, then the job's id. Credentials are masked.
    """
    job, logs = _read(words, options)
    # Nothing is sent from here, so masked data still counts as captured.
    job = replace(mask_job(job), has_payloads=job.has_payloads)
    logs = logs and mask_logs(logs)
    if as_json:
        print_json(_as_data(job, logs))
        return
    for label, text in _rows(job, logs):
        for number, line in enumerate(text.splitlines()):
            say(labelled(Text("" if number else label, "dim"), plain(line), _INDENT))


def _read(words: Sequence[str], options: Options) -> tuple[Job, _Logs]:
    match with_links_as_ids(words):
        case [path, job_id] if is_snapshot(path):
            flow = load(path)
            job = _saved_job(flow, job_id, options["queue"])
            return job, flow.logs.get(job.key)
        case [job_id] if not is_url(job_id) and not is_snapshot(job_id):
            return _live(None, job_id, options)
        case [url, job_id] if not is_url(job_id):
            return _live(url, job_id, options)
    raise click.UsageError("Give the broker's URL or a snapshot file, and then a job id.")


def _live(url: str | None, job_id: str, options: Options) -> tuple[Job, _Logs]:
    with open_broker(url, options) as broker:
        details = broker.details(job_id, queue=options["queue"])
    return details.job, details.logs


def _saved_job(flow: Flow, job_id: str, queue: str | None) -> Job:
    jobs = flow.jobs.values()
    found = [job for job in jobs if job_id in (job.key, job.id) and queue in (None, job.queue)]
    if not found:
        raise JobNotFound(f"The snapshot has no job {one_line(job_id, 80)!r}.")
    if len(found) > 1:
        keys = listed([on_one_line(job.key) for job in found], 5)
        raise InvalidInput(
            f"Several jobs have that id: {keys}. Give one of these keys, or --queue."
        )
    return found[0]


def _as_data(job: Job, logs: _Logs) -> dict[str, Any]:
    fields = asdict(job)
    del fields["earlier_stacks"], fields["timeline"]
    return {
        **fields,
        "result_status": job.result_status,
        "timeline": [entry._asdict() for entry in job.timeline],
        "failures": [failure._asdict() for failure in job.failures],
        "logs": logs,
    }


def _rows(job: Job, logs: _Logs) -> Iterator[tuple[str, str]]:
    """Each with its label. An empty text is left out."""
    yield "job", f"{one_line(job.label)} in queue {one_line(job.queue)!r}"
    yield "key", on_one_line(job.key)
    yield "state", ": ".join(filter(None, [job.state, job.reason]))
    yield "parent", on_one_line(job.parent or "")
    yield "children", listed([on_one_line(key) for key in job.children], 5)
    yield "worker", job.worker or ""
    for label, moment in (
        ("created", job.created_at),
        ("due", job.due_at),
        ("started", job.started_at),
        ("finished", job.ended_at),
    ):
        yield label, clock(moment) if moment else ""
    yield "ran for", "" if job.duration is None else span(job.duration)
    progress = [job.progress and f"{job.progress:g}%", job.progress_message]
    yield "progress", ", ".join(part for part in progress if part)
    yield "data", _json(job.data) if job.has_payloads or job.data else "not captured"
    has_result = job.result_status == "returned" or job.result is not None
    yield "result", _json(job.result) if has_result else job.result_status.replace("-", " ")
    yield from _attempts(job)
    yield "logs", "not captured" if logs is None else "\n".join(map(_log, logs)) or "none"


def _attempts(job: Job) -> Iterator[tuple[str, str]]:
    if job.state not in ABSENT:
        notes = [f"{job.attempts} of {job.max_attempts} failed"]
        notes += ["threw UnrecoverableError"] * job.gave_up
        notes += [f"delayed itself {count(job.deferrals, 'time')}"] * bool(job.deferrals)
        yield "attempts", "; ".join(notes)
    for failure in job.failures:
        where = f" (on {failure.worker})" if failure.worker else ""
        label = f"attempt {failure.attempt}" if failure.attempt else "error"
        yield label, (failure.error or "no error message") + where
    yield "will fail", job.pending_failure or ""
    yield "stack", "\n".join(job.stack)


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def _log(line: LogLine) -> str:
    return "  ".join(filter(None, [clock(line.at) if line.at else "", line.level, line.message]))
