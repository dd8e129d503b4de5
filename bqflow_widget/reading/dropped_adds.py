"""Asks the broker which later adds of a flow's jobs it dropped."""

from collections.abc import Iterable, Sequence

from bqflow_widget.errors import BrokerError, BrokerUnavailable
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import PRESENT
from bqflow_widget.flow.snapshot import DroppedAdds, Snapshot
from bqflow_widget.protocols.reading import Backend, Event, Reader
from bqflow_widget.protocols.task import Task

_DROPS = ("duplicated", "deduplicated", "debounced")


def dropped_adds_of(snapshot: Snapshot, reader: Reader) -> tuple[DroppedAdds, ...]:
    """Of the root and the job that was asked for. Links show the dropped adds of other jobs."""
    return _recorded(snapshot, reader, dict.fromkeys([snapshot.root, snapshot.start])) or ()


def with_earlier_drops(snapshot: Snapshot, earlier: Snapshot) -> Snapshot:
    """Keeps those that the broker no longer shows, while their jobs are the same."""
    fresh = {(each.key, each.by) for each in snapshot.dropped_adds}
    kept = [
        each
        for each in earlier.dropped_adds
        if (each.key, each.by) not in fresh and (job := snapshot.jobs.get(each.key))
        if job.state in PRESENT and job.created_at == earlier.jobs.get(job.key, job).created_at
    ]
    return _with(snapshot, [*snapshot.dropped_adds, *kept]) if kept else snapshot


def with_new_drops(
    snapshot: Snapshot, events: Iterable[Event], backend: Backend, task: Task
) -> Snapshot:
    """After a watch's events. Where the broker keeps no record, the events themselves count."""
    drops = (e for e in events if e.kind in _DROPS and e.key in snapshot.jobs)
    if not (by_key := grouped(drops, lambda event: event.key)):
        return snapshot
    known = {(each.key, each.by): each for each in snapshot.dropped_adds}
    found = _recorded(snapshot, backend.reader(task), by_key)
    if found is None:
        found = tuple(_counted(own, known.get((k, "deduplication"))) for k, own in by_key.items())
    return _with(snapshot, (known | {(each.key, each.by): each for each in found}).values())


def _counted(events: Sequence[Event], earlier: DroppedAdds | None) -> DroppedAdds:
    # One add can be announced under two names.
    times = max(map(len, grouped(events, lambda event: event.kind).values()))
    return DroppedAdds(
        key=events[-1].key,
        by="deduplication",
        times=times + (earlier.times if earlier else 0),
        last_at=events[-1].at,
        holds_key=True,
    )


def _recorded(
    snapshot: Snapshot, reader: Reader, keys: Iterable[str]
) -> tuple[DroppedAdds, ...] | None:
    """A failed read keeps nobody from the flow."""
    try:
        return reader.dropped_adds([j for k in keys if (j := snapshot.jobs[k]).state in PRESENT])
    except (BrokerError, BrokerUnavailable):
        return ()


def _with(snapshot: Snapshot, dropped: Iterable[DroppedAdds]) -> Snapshot:
    return snapshot.model_copy(update={"dropped_adds": tuple(dropped)})
