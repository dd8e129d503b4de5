"""Keeps a failure in its flow after the broker has deleted the failed job.

BullMQ also drops the parent's link to the job, so a later reading alone shows no failure at all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from bqflow_widget.errors import BrokerError, BrokerUnavailable
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import FINISHED, PRESENT, UNFINISHED, Job
from bqflow_widget.flow.retention import keeps_none
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.deleted_failures import keys_under
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.reading import Ending, Reader
from bqflow_widget.reading.reload import has_vanished

AnnouncedEnding = Callable[[str], Ending | None]
"""By key, how a job ended, if its latest event was that."""


def with_seen_failures(
    earlier: Snapshot,
    current: Snapshot,
    reader: Reader,
    announced: AnnouncedEnding = lambda _: None,
) -> Snapshot:
    """`current`, with the jobs of `earlier` that failed and have been deleted.

    It reads from the broker only when such a job has just gone.
    """
    if has_vanished(current):
        return current
    left = [
        old
        for old in earlier.jobs.values()
        if not old.succeeded and _may_be_deleted(old, earlier, current, announced)
    ]
    if not left:
        return current
    deleted = [old for old in left if old.failed_before_removal]
    deleted += _newly_deleted(
        [old for old in left if not old.failed_before_removal], current, reader, announced
    )
    return _restored(deleted, earlier, current) if deleted else current


def without_seen_failures(snapshot: Snapshot) -> Snapshot:
    """With only the jobs that the broker's own links lead to."""
    jobs = snapshot.jobs
    unlinked = [
        job
        for job in jobs.values()
        if job.failed_before_removal
        and (parent := jobs.get(job.parent or ""))
        and job.key not in parent.depends_on
    ]
    if not unlinked:
        return snapshot
    left_out = keys_under(Graph(snapshot), unlinked)
    kept = {key: job for key, job in jobs.items() if key not in left_out}
    for key in kept.keys() & {job.parent for job in unlinked}:
        children = tuple(child for child in kept[key].children if child not in left_out)
        kept[key] = replace(kept[key], children=children)
    start = snapshot.start if snapshot.start in kept else snapshot.root
    return snapshot.model_copy(update={"jobs": kept, "start": start})


def _may_be_deleted(
    old: Job, earlier: Snapshot, current: Snapshot, announced: AnnouncedEnding
) -> bool:
    now, parent = current.jobs.get(old.key), current.jobs.get(old.parent or "")
    if now and now.state != "missing":
        # A history takes the state of a job that is gone from its last event.
        ran_without = parent and parent.succeeded and not old.policies
        return bool(ran_without and now.state == "failed" and old.state in UNFINISHED)
    if parent and _is_another(earlier.jobs.get(parent.key), parent):
        return False
    if now is None:
        is_unlinked = parent is not None and old.key not in parent.children
        return is_unlinked and (old.state in PRESENT or old.failed_before_removal)
    if old.failed_before_removal:
        return True
    # A parent that is still there records how its child ended.
    if now.has_failed or (now.succeeded and not (parent and parent.state == "missing")):
        return False
    if old.state == "failed" or keeps_none(old.options.get("removeOnFail")):
        return old.state in PRESENT
    return (ending := announced(old.key)) is not None and not ending.succeeded


def _is_another(old: Job | None, new: Job) -> bool:
    return bool(old and old.created_at and new.created_at and old.created_at != new.created_at)


def _newly_deleted(
    left: list[Job], current: Snapshot, reader: Reader, announced: AnnouncedEnding
) -> list[Job]:
    awaited = {key for job in current.jobs.values() for key in job.depends_on} if left else set()
    left = [old for old in left if old.parent in current.jobs or old.key in awaited]
    found = _read_unless_missing(left, current, reader)
    gone = [old for old in left if found[old.key].state == "missing"]
    # The events under a reused id are the newer job's.
    reused = [old for old in left if old.state == "failed" and _is_another(old, found[old.key])]
    endings: dict[str, Ending] = {}
    with suppress(BrokerError):  # The events may be closed to this user.
        endings = reader.job_queries().endings(gone) if gone else {}
    deleted = [as_deleted(old, old.error) for old in reused]
    for old in gone:
        ending = endings.get(old.key) or announced(old.key)
        if ending and (ending.succeeded or ending.removed_by_hand):
            continue
        if old.state == "failed" and (ending or not _may_have_succeeded(old, current, found)):
            deleted.append(as_deleted(old, old.error))
        elif ending:
            deleted.append(as_deleted(old, ending.error))
    return deleted


def _read_unless_missing(left: list[Job], current: Snapshot, reader: Reader) -> dict[str, Job]:
    """Only a read tells a job that was deleted from one that was detached."""
    jobs = current.jobs
    found = {j.key: now for j in left if (now := jobs.get(j.key)) and now.state == "missing"}
    wanted = {old.key: jobs.get(old.parent or "") for old in left if old.key not in found}
    for key, job in (reader.read(wanted) if wanted else {}).items():
        if job.problem == "unreadable":
            raise BrokerUnavailable(f"{named(job)} could not be read: {job.reason}")
        found[key] = job
    return found


def _may_have_succeeded(old: Job, current: Snapshot, found: Mapping[str, Job]) -> bool:
    """Whether the failed job may have been retried, and removed when it completed."""
    now, parent = found[old.key], current.jobs.get(old.parent or "")
    if parent and parent.state in PRESENT and not current.source.rules.removal_hides_success:
        return now.succeeded
    return keeps_none(old.options.get("removeOnComplete")) and now.problem != "not-completed"


def as_deleted(old: Job, error: str | None) -> Job:
    if old.state in UNFINISHED:
        # Its last attempt was not read, so the stack would be that of the attempt before.
        old = replace(old, attempts=old.attempts + 1, stack=(), earlier_stacks=(), timeline=())
    return replace(
        old,
        state="missing",
        failed_before_removal=True,
        problem="not-completed",
        reason="it failed, and was then deleted",
        error=error or "",
        pending_failure=None,
        retry_at=None,
        heartbeat_at=None,
    )


def _restored(deleted: Iterable[Job], earlier: Snapshot, current: Snapshot) -> Snapshot:
    jobs = dict(current.jobs)
    by_parent: defaultdict[str | None, set[str]] = defaultdict(set)
    for job in deleted:
        jobs |= _with_finished_children(job, earlier.jobs, current.jobs)
        by_parent[job.parent].add(job.key)
    for key, own in by_parent.items():
        if key and (parent := jobs.get(key)):
            listed = own.union(parent.children)
            order = (*earlier.jobs.get(key, parent).children, *parent.children, *sorted(own))
            children = tuple(filter(listed.__contains__, dict.fromkeys(order)))
            # A parent that was removed when it completed still has the links that it was read with.
            needed = tuple(k for k in parent.depends_on if not (parent.succeeded and k in own))
            jobs[key] = replace(parent, children=children, depends_on=needed)
    departed = {key: how for key, how in current.departed.items() if key not in jobs}
    start = earlier.start if earlier.start in jobs.keys() - current.jobs.keys() else current.start
    return current.model_copy(update={"jobs": jobs, "departed": departed, "start": start})


def _with_finished_children(
    top: Job, earlier: Mapping[str, Job], current: Mapping[str, Job]
) -> dict[str, Job]:
    """No link leads to them any more, so they stay as they were last read."""
    found, pending = {top.key: top}, [top]
    for job in pending:
        for key in job.children:
            child = earlier.get(key)
            has_ended = child and (child.state in FINISHED or child.state == "missing")
            if child and has_ended and key not in found and key not in current:
                found[key] = child
                pending.append(child)

    def known(keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(key for key in keys if key in found or key in current)

    return {
        key: replace(job, children=known(job.children), depends_on=known(job.depends_on))
        for key, job in found.items()
    }
