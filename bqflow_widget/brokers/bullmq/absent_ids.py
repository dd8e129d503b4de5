"""Why an id leads to no job: its add was dropped, or its job has come and gone."""

from collections.abc import Mapping, Sequence

from bqflow_widget.brokers.bullmq.add_traces import (
    AddTraces,
    JobEvent,
    KeyHolder,
    ReadJobs,
    deduplications,
    latest_events,
    since_added,
)
from bqflow_widget.brokers.bullmq.lookup import quoted
from bqflow_widget.flow.job import PRESENT
from bqflow_widget.flow.repeated_adds import deduplication_of
from bqflow_widget.flow.wording import clock, count, one_line, sentences

_MOST_QUEUES_TOLD = 3
# Python's client returns these as the id of a job that it could not add.
_ERROR_CODES = {
    "-5": "its parent does not exist, or was itself deduplicated",
    "-7": "its jobId already belongs to a child of another parent",
}


class AbsentIds:
    def __init__(self, traces: AddTraces, read: ReadJobs) -> None:
        self._traces, self._read = traces, read

    def explain(self, typed: str, queues: Sequence[str], prefix: str = "") -> str:
        """Empty if no trace is left. `typed` is an id, a deduplication id or a whole key."""
        if typed in _ERROR_CODES:
            return f"That is BullMQ's code for a job that it did not add: {_ERROR_CODES[typed]}."
        ids = {
            queue: key.removeprefix(f"{queue}:")
            for key in ([f"{prefix}:{typed}", typed] if prefix else [typed])
            for queue in queues
            if key.startswith(f"{queue}:")
        }
        stories = self._stories(ids := ids or dict.fromkeys(queues, typed))
        if len(ids) == 1 or not stories:
            return next(iter(stories.values()), "")
        told = [
            f"In the queue {quoted(queue.removeprefix(f'{prefix}:'))}: {story}"
            for queue, story in stories.items()
        ]
        if others := len(told[_MOST_QUEUES_TOLD:]):
            told[_MOST_QUEUES_TOLD:] = [f"The id was also used in {count(others, 'other queue')}."]
        return sentences(*told)

    def _stories(self, ids: Mapping[str, str]) -> dict[str, str]:
        """By queue, the one with the latest event first."""
        events = latest_events(self._traces, {queue: [job_id] for queue, job_id in ids.items()})
        traced = sorted(filter(events.get, events), key=lambda q: events[q][0].at, reverse=True)
        stories = {queue: self._story(queue, ids[queue], events[queue]) for queue in traced}
        holders = self._traces.holders([pair for pair in ids.items() if pair[0] not in stories])
        stories |= {q: self._key_words(q, name, holder) for (q, name), holder in holders.items()}
        return {queue: story for queue, story in stories.items() if story}

    def _story(self, queue: str, job_id: str, events: Sequence[JobEvent]) -> str:
        latest = events[0]
        if latest.job_id != job_id:
            was_removed = [event.kind for event in events[1:2]] == ["removed"]
            is_replaced = was_removed and (latest.at - events[1].at).total_seconds() < 1
            return self._replaced(queue, latest) if is_replaced else self._dropped(queue, latest)
        own = since_added(events, job_id)
        added = next((e for e in events if (e.kind, e.job_id) == ("added", job_id)), None)
        return sentences(
            _fate(own, added),
            _duplicates(own),
            self._swallowed(queue, job_id, deduplications(own)),
        )

    def _replaced(self, queue: str, event: JobEvent) -> str:
        return (
            f"The job was still delayed at {clock(event.at)}, when a later add with the "
            f"deduplication id {quoted(event.deduplication_id)} replaced it. "
            f"Open {one_line(f'{queue}:{event.job_id}', 120)}, which took its place."
        )

    def _dropped(self, queue: str, event: JobEvent) -> str:
        key = f"{queue}:{event.job_id}"
        holder, shown = self._read({key: None})[key], one_line(key, 120)
        because = f"{shown} held its deduplication id, {quoted(event.deduplication_id)}"
        options = deduplication_of(holder)
        if holder.state == "active" and options and options.keeps_last:
            return (
                f"Its add was held back at {clock(event.at)}, because {because}. With "
                "keepLastIfActive, BullMQ adds the last such job once that one finishes."
            )
        dropped = f"BullMQ dropped its add at {clock(event.at)}, because {because}."
        if holder.state in PRESENT:
            return f"{dropped} Open that job, which is {holder.state}."
        return sentences(dropped, self._key_left(queue, event.job_id, event.deduplication_id))

    def _swallowed(self, queue: str, job_id: str, events: Sequence[JobEvent]) -> str:
        """A deduplicated add returns the id of the job that holds the key."""
        if not events:
            return ""
        name = events[0].deduplication_id
        return sentences(
            f"BullMQ dropped {_later_adds(events)} with its deduplication id, {quoted(name)}, "
            f"{_when(events)}, and returned this job's id instead.",
            self._key_left(queue, job_id, name),
        )

    def _key_left(self, queue: str, gone_id: str, name: str) -> str:
        holder = self._traces.holders([(queue, name)]).get((queue, name))
        return _outlived(name, holder) if holder and holder.job_id == gone_id else ""

    def _key_words(self, queue: str, name: str, holder: KeyHolder) -> str:
        key = f"{queue}:{holder.job_id}"
        job = self._read({key: None})[key]
        said = f"That is a deduplication id, held by {one_line(key, 120)}."
        if job.state not in PRESENT:
            return f"{said} {_outlived(name, holder)}"
        return f"{said} Open that job, which is {job.state}."


def _outlived(name: str, holder: KeyHolder) -> str:
    cure = f"Call queue.removeDeduplicationKey({quoted(name)}), and then add the job again."
    if holder.expires_at:
        return f"The key outlives its job, and drops adds until {clock(holder.expires_at)}. {cure}"
    return f"The key has outlived its job, and never expires. {cure}"


def _fate(events: Sequence[JobEvent], added: JobEvent | None) -> str:
    moves = [e for e in events if e.kind in ("active", "completed", "failed", "removed")]
    removal = moves.pop(0) if moves and moves[0].kind == "removed" else None
    by_a_client = f"A client removed it at {clock(removal.at)}." if removal else ""
    if moves and moves[0].kind != "active":
        option = "removeOnComplete" if moves[0].kind == "completed" else "removeOnFail"
        since = by_a_client or f"It was then removed, most likely by {option}."
        return f"The job {moves[0].kind} at {clock(moves[0].at)}. {since}"
    if moves:
        life = f"The job last started at {clock(moves[0].at)}, and did not finish."
    elif added:
        life = f"The job was added at {clock(added.at)}, and never started."
    else:
        return f"A client removed the job at {clock(removal.at)}." if removal else ""
    no_event = "No event says what removed it: look for remove, drain, clean or an eviction."
    return f"{life} {by_a_client or no_event}"


def _duplicates(events: Sequence[JobEvent]) -> str:
    if not (same_id := [event for event in events if event.kind == "duplicated"]):
        return ""
    return (
        f"While the job existed, BullMQ dropped {_later_adds(same_id)} with its id, "
        f"{_when(same_id)}. The id is free now, so a new add will run."
    )


def _later_adds(events: Sequence[JobEvent]) -> str:
    return count(len(events), "later add") if events[1:] else "a later add"


def _when(events: Sequence[JobEvent]) -> str:
    return f"{'the last ' if events[1:] else ''}at {clock(events[0].at)}"
