"""Crons. A job shows which cron added it only by the key that `preventOverlap` gives it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.bunqueue.activity import sample_of
from bqflow_widget.brokers.bunqueue.dead_letters import DeadLetters
from bqflow_widget.brokers.bunqueue.listing import Listings
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import BLOCKED, FINISHED, Job
from bqflow_widget.flow.overview.schedulers import ScheduledRun, Scheduler, SchedulerSearch
from bqflow_widget.flow.snapshot import LONGEST_DURATION
from bqflow_widget.flow.wording import listed, one_line

_SAMPLE = 100
_LARGEST_SAMPLE = 1000
_SAMPLE_BYTES = 2**20


def read_crons(
    requests: Requests,
    listings: Listings,
    dead_letters: DeadLetters,
    queues: Sequence[str],
    only: str | None,
) -> SchedulerSearch:
    def pick(reply: Any) -> list[Scheduler]:
        return [_scheduler(cron, requests.now()) for cron in reply["crons"]]

    try:
        crons = requests.ask(Request("/crons", pick))
    except FAILED_READ as error:
        note = ReadGap.UNREADABLE.note("The crons could not be read. " + error.message)
        return SchedulerSearch(notes=(note,))
    wanted = set(queues)
    crons = [c for c in crons if c.queue in wanted and only in (None, c.id, f"{c.queue}:{c.id}")]
    by_queue = grouped((cron for cron in crons if cron.runs), lambda cron: cron.queue)
    jobs, unread = _jobs_of(requests, listings, by_queue)
    own = {cron.id: jobs.get((cron.queue, f"cron:{cron.id}"), []) for cron in crons}
    last = {
        name: max(ended, key=_created)
        for name, each in own.items()
        if (ended := [job for job in each if job.state in FINISHED])
    }
    explained = dead_letters.enrich({job.key: job for job in last.values()})
    now, found = requests.now(), []
    for cron in crons:
        unfinished = [job for job in own[cron.id] if job.state not in FINISHED]
        runs = {
            "next_job": min(unfinished, key=_created, default=None),
            "last_run": explained[last[cron.id].key] if cron.id in last else None,
        }
        update = {field: ScheduledRun.of(job, now) for field, job in runs.items() if job}
        found.append(cron.model_copy(update={**update, "read_at": now}))
    names = listed([one_line(queue, 60) for queue in sorted(unread)])
    notes = [ReadGap.UNREADABLE.note(f"The jobs of the crons in {names} could not be listed.")]
    return SchedulerSearch(tuple(found), tuple(notes if unread else ()))


def _jobs_of(
    requests: Requests, listings: Listings, crons: Mapping[str, Sequence[Scheduler]]
) -> tuple[dict[tuple[str, Any], list[Job]], set[str]]:
    """By queue and key: the oldest jobs that have not finished, and the newest that have."""
    counts = dict(zip(crons, requests.side_by_side(listings.counts, list(crons)), strict=True))
    most = min(_LARGEST_SAMPLE, max(5, _SAMPLE_BYTES // requests.bytes_per_job))
    pages = requests.ask_all(
        {
            (queue, state): sample_of(
                queue, state, size, min(_SAMPLE + len(own), most), oldest=state not in FINISHED
            )
            for queue, own in crons.items()
            for state, size in counts[queue].items()
            if state != BLOCKED
        }
    )
    unread = {queue for (queue, _), page in pages.items() if isinstance(page, BqflowError)}
    # Listed in this order, a job that moved on meanwhile keeps its later state.
    jobs = {job.key: job for page in pages.values() if isinstance(page, list) for job in page}
    keyed = (job for job in jobs.values() if isinstance(job.options.get("uniqueKey"), str))
    return grouped(keyed, lambda job: (job.queue, job.options["uniqueKey"])), unread


def _created(job: Job) -> float:
    return job.created_at.timestamp() if job.created_at else 0


def _scheduler(cron: Any, now: datetime) -> Scheduler:
    every = cron.get("repeatEvery")
    return Scheduler(
        id=cron["name"],
        queue=cron["queue"],
        kind="cron",
        read_at=now,
        due_at=cron["nextRun"],
        job_name=cron.get("jobName") or "",
        pattern=cron.get("schedule"),
        every=min(timedelta(milliseconds=every), LONGEST_DURATION) if every else None,
        timezone=cron.get("timezone"),
        runs=cron.get("executions"),
        limit=cron.get("maxLimit"),
    )
