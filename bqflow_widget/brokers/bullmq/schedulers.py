"""Job schedulers and repeatable jobs, on any storage.

A scheduler stores when its next run is due, and that run is a job which already exists. The
worker that takes this job adds the one after it, so a scheduler without a job has stopped.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Protocol

from bqflow_widget.brokers.bullmq.queue_state import stored_number, stored_time
from bqflow_widget.brokers.bullmq.rows import parse_result
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import FINISHED, Job, State, moment
from bqflow_widget.flow.overview.schedulers import ScheduledRun, Scheduler, SchedulerSearch
from bqflow_widget.flow.snapshot import LONGEST_DURATION, Finding
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.protocols.task import Task

MOST_SCHEDULERS = 20_000
FIELDS = ("name", "pattern", "every", "tz", "endDate", "limit", "ic", "opts")
"""As they are named in a scheduler's hash on Redis."""

_MD5 = re.compile("[0-9a-f]{32}")
_TIME_TO_ADD_NEXT_JOB = 0.1
"""Old clients move a scheduler's time on, and only then add its job."""
_MOST_NUMBER = 10**15 - 1


class StoredScheduler(NamedTuple):
    queue: str
    queue_key: str
    id: str
    due: int
    """In epoch milliseconds."""
    fields: Mapping[str, str | None]
    job_stem: str
    """The keys of its jobs, up to the colon before each one's due time."""
    is_legacy: bool = False

    @property
    def job_key(self) -> str:
        return f"{self.job_stem}:{self.due}"


class Ending(NamedTuple):
    at: datetime
    key: str
    state: State
    error: str | None = None


class SchedulerStorage(Protocol):
    def schedulers(
        self, queues: Sequence[str], only: str | None
    ) -> tuple[list[StoredScheduler], list[Finding]]:
        """Up to one more than `MOST_SCHEDULERS`, of each queue those first that are due first."""

    def due_times(self, schedulers: Sequence[StoredScheduler]) -> list[int | None]:
        """As they are now. None for a scheduler that has been removed."""

    def endings(
        self, schedulers: Sequence[StoredScheduler], last_taken: Mapping[str, datetime]
    ) -> Iterable[Ending]:
        """Of their latest jobs, and maybe of others. `last_taken` is by `job_stem`."""


def ids_meant_by(text: str, queue: str, queue_key: str) -> list[str]:
    """A scheduler may be given by its id, with its queue, or by its key on Redis."""
    starts = (
        "",
        "repeat:",
        f"{queue}:",
        f"{queue_key}:",
        f"{queue}:repeat:",
        f"{queue_key}:repeat:",
    )
    return list(dict.fromkeys(text.removeprefix(start) for start in starts))


def read_schedulers(
    reader: Reader, task: Task, storage: SchedulerStorage, queues: Sequence[str], only: str | None
) -> SchedulerSearch:
    stored, notes = storage.schedulers(queues, only)
    if len(stored) > MOST_SCHEDULERS:
        stored = stored[:MOST_SCHEDULERS]
        notes.append(ReadGap.CAP.note(f"Only {MOST_SCHEDULERS:,} schedulers were read."))
    if not stored:
        return SchedulerSearch(notes=tuple(notes))
    stored, jobs = _with_next_jobs(reader, task, storage, stored)
    # A job is added when the one before it is taken.
    taken = {each.job_stem: at for each in stored if (at := jobs[each.job_key].created_at)}
    endings = {end.key.rpartition(":")[0]: end for end in _in_order(storage.endings(stored, taken))}
    last = {each.job_stem: endings[each.job_stem] for each in stored if each.job_stem in endings}
    ended = reader.read(dict.fromkeys(end.key for end in last.values())) if last else {}
    now, found = reader.now(), []
    for each in stored:
        job, end = jobs[each.job_key], last.get(each.job_stem)
        last_job = job if job.state in FINISHED else end and ended[end.key]
        found.append(_scheduler(each, job, last_job, end, now))
    return SchedulerSearch(tuple(found), tuple(notes))


def _in_order(endings: Iterable[Ending]) -> list[Ending]:
    """The last of each scheduler is its latest, with the error if any record of it has one."""
    return sorted(endings, key=lambda end: (end.at, end.key, bool(end.error)))


def _with_next_jobs(
    reader: Reader, task: Task, storage: SchedulerStorage, stored: list[StoredScheduler]
) -> tuple[list[StoredScheduler], dict[str, Job]]:
    """A job that has ended shows a stop only if its scheduler has still not moved on."""
    jobs = reader.read(dict.fromkeys(each.job_key for each in stored))
    settled, unsure = [], stored
    for look in range(3):
        has_job = [jobs[each.job_key].state not in (*FINISHED, "missing") for each in unsure]
        settled += [each for each, has in zip(unsure, has_job, strict=True) if has]
        if not (doubted := [each for each, has in zip(unsure, has_job, strict=True) if not has]):
            return settled, jobs
        if not look and any(not each.fields["ic"] for each in doubted):
            task.sleep(_TIME_TO_ADD_NEXT_JOB)
            jobs |= reader.read(dict.fromkeys(each.job_key for each in doubted))
        times = list(zip(doubted, storage.due_times(doubted), strict=True))
        settled += [each for each, due in times if due == each.due]
        unsure = [each._replace(due=due) for each, due in times if due not in (None, each.due)]
        jobs |= reader.read(dict.fromkeys(each.job_key for each in unsure)) if unsure else {}
    # These run faster than they can be read.
    for each in unsure:
        jobs[each.job_key] = Job(key=each.job_key, id="", state="active")
    return settled + unsure, jobs


def _scheduler(
    stored: StoredScheduler, job: Job, last_job: Job | None, end: Ending | None, now: datetime
) -> Scheduler:
    fields = stored.fields
    # Old clients keep the limit, the count and the template's options only in the jobs.
    options = job.options or (last_job.options if last_job else {})
    repeat = _object(options.get("repeat"))
    template = {**options, **_object(parse_result(fields["opts"]).get("result"))}
    every = _number(fields["every"])
    last_run = None
    if last_job and last_job.state in FINISHED:
        last_run = ScheduledRun.of(last_job, now)
    elif end and last_job and last_job.state == "missing":
        last_run = ScheduledRun(
            key=end.key, state=end.state, ended_at=end.at, error=end.error, removed=True
        )
    is_repeatable = stored.is_legacy or (not fields["ic"] and _MD5.fullmatch(stored.id))
    return Scheduler(
        id=stored.id,
        queue=stored.queue,
        kind="repeatable" if is_repeatable else "scheduler",
        read_at=now,
        due_at=stored_time(stored.due) or moment(0),
        job_name=fields["name"] or "",
        pattern=fields["pattern"],
        every=min(timedelta(milliseconds=every), LONGEST_DURATION) if every else None,
        timezone=fields["tz"],
        runs=max(_number(fields["ic"]), _number(repeat.get("count"))) or None,
        limit=_number(fields["limit"]) or _number(repeat.get("limit")) or None,
        ends_at=stored_time(fields["endDate"]),
        deduplicated=any(template.get(name) for name in ("deduplication", "de", "debounce")),
        next_job=None if job.state in (*FINISHED, "missing") else ScheduledRun.of(job, now),
        last_run=last_run,
    )


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> int:
    return min(stored_number(str(value)) or 0, _MOST_NUMBER)
