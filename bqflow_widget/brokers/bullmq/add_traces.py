"""What BullMQ's events and deduplication keys tell of the adds that made no job, on any storage.

A queue is named here as its jobs' keys begin, so that a job's key is `<queue>:<id>`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple, Protocol

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.repeated_adds import deduplication_of
from bqflow_widget.flow.snapshot import DroppedAdds

KINDS = (
    *("added", "duplicated", "deduplicated", "debounced"),
    *("active", "completed", "failed", "removed"),
)
_EVENTS_OF_A_QUEUE = 12_000
"""BullMQ keeps about 10,000 by default."""
_EVENTS_IN_ALL = 120_000

ReadJobs = Callable[[Mapping[str, Job | None]], dict[str, Job]]


class JobEvent(NamedTuple):
    at: datetime
    kind: str
    job_id: str
    """Of a deduplication, the job that was kept."""
    dropped_id: str = ""
    deduplication_id: str = ""


class KeyHolder(NamedTuple):
    job_id: str
    expires_at: datetime | None


class AddTraces(Protocol):
    """What this user may not read counts as not there."""

    def events(self, ids: Mapping[str, Sequence[str]], most: int) -> dict[str, list[JobEvent]]:
        """By queue, those of `KINDS` that name its ids, among its `most` latest. Newest first.

        Events from before an id's latest `added` may be left out.
        """

    def holders(self, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], KeyHolder]:
        """By queue and deduplication id, for the keys that are in force."""


def latest_events(traces: AddTraces, ids: Mapping[str, Sequence[str]]) -> dict[str, list[JobEvent]]:
    if not ids:
        return {}
    return traces.events(ids, max(1, min(_EVENTS_OF_A_QUEUE, _EVENTS_IN_ALL // len(ids))))


def since_added(events: Sequence[JobEvent], job_id: str) -> list[JobEvent]:
    """The events of the latest job with this id. Those before were about another."""
    own = (event for event in events if event.job_id == job_id)
    return list(takewhile(lambda event: event.kind != "added", own))


def deduplications(events: Sequence[JobEvent]) -> list[JobEvent]:
    """Early clients write `debounced`, late ones `deduplicated`, and those between write both."""
    by_kind = grouped(events, lambda event: event.kind)
    return max(by_kind.get("deduplicated", []), by_kind.get("debounced", []), key=len)


def read_dropped_adds(traces: AddTraces, jobs: Sequence[Job]) -> tuple[DroppedAdds, ...]:
    by_queue = grouped(filter(_can_swallow_adds, jobs), _queue_of)
    events = latest_events(traces, {q: [job.id for job in own] for q, own in by_queue.items()})
    return tuple(
        dropped
        for queue, own in by_queue.items()
        for job in own
        for dropped in _dropped(traces, job, since_added(events.get(queue, ()), job.id))
    )


def _dropped(traces: AddTraces, job: Job, events: Sequence[JobEvent]) -> Iterator[DroppedAdds]:
    if same_id := [event for event in events if event.kind == "duplicated"]:
        yield DroppedAdds(key=job.key, by="job-id", times=len(same_id), last_at=same_id[0].at)
    if same_key := deduplications(events):
        wanted = _queue_of(job), same_key[0].deduplication_id
        holder = traces.holders([wanted]).get(wanted)
        own = holder if holder and holder.job_id == job.id else None
        yield DroppedAdds(
            key=job.key,
            by="deduplication",
            times=len(same_key),
            last_at=same_key[0].at,
            holds_key=own is not None,
            key_expires_at=own.expires_at if own else None,
        )


def _can_swallow_adds(job: Job) -> bool:
    """Nobody chooses a number as an id, and a scheduler repeats its own ids on purpose."""
    is_chosen = not (job.id.isdecimal() or job.id.startswith("repeat:"))
    return is_chosen or deduplication_of(job) is not None


def _queue_of(job: Job) -> str:
    return job.key[: -len(job.id) - 1]
