"""Reads a flow anew, though the job that it was opened by may have left it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from bqflow_widget.errors import BrokerUnavailable, JobNotFound
from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.job import ABSENT, PRESENT, Job, missing_job
from bqflow_widget.flow.snapshot import Departure, Snapshot
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.reading import Backend, Reader, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.dropped_adds import with_earlier_drops
from bqflow_widget.reading.load import has_payloads, job_limit, load_from
from bqflow_widget.reading.traversal import Traversal

_LIKELY_SURVIVORS = 5


def reload_flow(
    backend: Backend, task: Task, earlier: Snapshot, *, usual: UsualTimes | None
) -> Snapshot:
    """A fresh load, plus the names of jobs that have gone and how others left the flow."""
    task.report("Finding the job", 0)
    reader = backend.reader(task, payloads=has_payloads(earlier))
    with reader.instant():
        snapshot = _load_again(backend, reader, task, earlier, usual)
    snapshot = with_earlier_drops(snapshot, earlier)
    ghosts = {
        key: replace(job, name=old.name, queue=old.queue)
        for key, job in snapshot.jobs.items()
        if job.state == "missing" and (old := earlier.jobs.get(key))
    }
    departed = departures(reader, earlier, snapshot.jobs)
    return snapshot.model_copy(update={"jobs": snapshot.jobs | ghosts, "departed": departed})


def departures(reader: Reader, earlier: Snapshot, jobs: Mapping[str, Job]) -> dict[str, Departure]:
    """What became of the earlier jobs that are not among `jobs`, where the broker shows it."""
    found = {key: how for key, how in earlier.departed.items() if key not in jobs}
    left = {key: job for key, job in earlier.jobs.items() if key not in jobs}
    below: defaultdict[str | None, list[Job]] = defaultdict(list)
    for job in left.values():
        parent = jobs.get(job.parent or "")
        # Nothing links to the children of a job that was removed when it completed.
        if job.state in PRESENT and not (parent and parent.completed_before_removal):
            below[job.parent if job.parent in left else None].append(job)
    level = below.pop(None, [])
    while level:
        follow = {job.key for job in level if found.get(job.parent or "") == "detached"}
        asked = [job for job in level if job.key not in follow]
        now = reader.read({job.key: earlier.jobs.get(job.parent or "") for job in asked})
        found.update((key, "detached") for key in follow)
        found.update((job.key, how) for job in asked if (how := _departure(job, now[job.key])))
        level = [child for job in level if job.key in found for child in below.pop(job.key, ())]
    return found


def vanished(earlier: Snapshot, now: datetime) -> Snapshot:
    """The shape of a flow of which the broker has nothing left."""
    shape = ("name", "queue", "parent", "children", "depends_on", "has_payloads")
    jobs = {
        key: replace(missing_job(key, job.id), **{n: getattr(job, n) for n in shape})
        for key, job in earlier.jobs.items()
    }
    note = ReadGap.FLOW_GONE.note(_nothing_left(earlier))
    return Snapshot.model_construct(
        source=earlier.source,
        captured_at=now,
        root=earlier.root,
        start=earlier.start,
        jobs=jobs,
        notes=(note,),
        capped_at=earlier.capped_at,
        departed=earlier.departed,
        replays=earlier.replays,
    )


def has_vanished(snapshot: Snapshot) -> bool:
    return ReadGap.FLOW_GONE in gaps_in(snapshot.notes)


def _load_again(
    backend: Backend, reader: Reader, task: Task, earlier: Snapshot, usual: UsualTimes | None
) -> Snapshot:
    tried: set[str] = set()
    remnant = None
    for start in _survivors(reader, earlier):
        if remnant and start.key != earlier.root:
            break
        if start.key in tried:
            continue
        if tried:  # A reader remembers what it has searched for one flow.
            reader = backend.reader(task, payloads=has_payloads(earlier))
        tried.add(start.key)
        traversal = Traversal(reader, task, backend.source, job_limit(earlier))
        with suppress(JobNotFound):
            snapshot = load_from(start, traversal, usual).snapshot
            if earlier.root in snapshot.jobs:
                return snapshot
            tried.update(snapshot.jobs)
            if _is_remnant(snapshot, earlier):
                remnant = snapshot
                # A chain is read from its later steps; a tree, from its root if that is there.
                if not earlier.jobs[earlier.root].children:
                    break
    if remnant is None:
        raise JobNotFound(_nothing_left(earlier))
    return remnant


def _survivors(reader: Reader, earlier: Snapshot) -> Iterator[Job]:
    """The flow's jobs that the broker still has: the start, the root, then the others."""
    jobs = earlier.jobs
    if jobs[earlier.start].state not in ABSENT:
        with suppress(JobNotFound):
            yield reader.find(earlier.start, None)
    present = sorted((j for j in jobs.values() if j.state in PRESENT), key=lambda j: j.succeeded)
    others = [job.key for job in present]
    likely = [earlier.root, earlier.start, *others[:_LIKELY_SURVIVORS]]
    for keys in (likely, others[_LIKELY_SURVIVORS:]):
        found = reader.read({key: jobs.get(jobs[key].parent or "") for key in keys}) if keys else {}
        yield from (found[key] for key in keys if found[key].state in PRESENT)
        for job in found.values():
            if job.state == "unavailable" and job.problem != "cap":
                raise BrokerUnavailable(f"{named(job)} could not be read: {job.reason}")


def _is_remnant(snapshot: Snapshot, earlier: Snapshot) -> bool:
    """Whether these jobs were cut off by a removal above them, and not detached."""
    top = snapshot.jobs[snapshot.root]
    return top.key in earlier.jobs and earlier.jobs[top.key].parent == top.parent


def _departure(old: Job, new: Job) -> Departure | None:
    if new.state == "unavailable":
        return None
    if new.state == "missing" or new.created_at != old.created_at:
        return "removed"
    return "detached" if new.parent != old.parent else None


def _nothing_left(earlier: Snapshot) -> str:
    return (
        f"The flow of {named(earlier.jobs[earlier.root])} is no longer on the broker: its jobs "
        "were removed or detached, expired, or were lost in a restart."
    )
