"""Brings a snapshot up to date by reading only the jobs that may have changed."""

from collections.abc import Collection, Container

from bqflow_widget.errors import BrokerUnavailable, JobNotFound
from bqflow_widget.flow.graph import connected
from bqflow_widget.flow.job import ABSENT, FINISHED, Job
from bqflow_widget.flow.snapshot import Facts, Snapshot
from bqflow_widget.protocols.reading import Backend, Reader
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import bare_snapshot, blocking_jobs, logs_of, pending
from bqflow_widget.reading.load import cap_note, has_payloads, job_limit
from bqflow_widget.reading.traversal import Traversal


def update_flow(
    backend: Backend,
    task: Task,
    earlier: Snapshot,
    keys: Collection[str],
    *,
    all_facts: bool,
    completed: Container[str],
) -> Snapshot:
    """Reads `keys` again, and the waiters of those that ended. Raises rather than lose a job.

    `completed` has the jobs whose completion the broker announced: it may have dropped them since.
    """
    reader = backend.reader(task, payloads=has_payloads(earlier))
    traversal = Traversal(reader, task, backend.source.rules, job_limit(earlier))
    traversal.jobs.update(earlier.jobs)
    traversal.seen_to_complete = completed
    asked = {*keys, *earlier.unsettled, *_stale_heartbeats(earlier, reader)}
    changed = traversal.reread(asked)
    _accept_unreadable(traversal, reader, earlier.root)
    waiters = _waiters_to_check(earlier, changed.values()) - asked
    changed.update(traversal.reread(waiters))
    traversal.settle(near={*changed, *earlier.unsettled})
    if (
        all(j.state in ABSENT for j in traversal.jobs.values())
        and not traversal.jobs[earlier.root].succeeded
    ):
        raise JobNotFound("None of the flow's jobs is on the broker any more.")
    jobs = _still_linked(traversal, earlier)
    notes = [note for note in earlier.notes if all(key in jobs for key in note.keys)]
    capped_at = earlier.capped_at
    if traversal.capped and not capped_at:
        capped_at = job_limit(earlier)
        notes.append(cap_note(capped_at))
    snapshot = bare_snapshot(
        jobs,
        earlier.start,
        backend.source,
        reader.now(),
        notes=notes,
        open_ended=earlier.open_ended,
        unsettled=traversal.unsettled,
        root=earlier.root,
    )
    blocking = blocking_jobs(snapshot)
    fresh = {key for key, job in traversal.jobs.items() if earlier.jobs.get(key) is not job}
    known_logs = {key: lines for key, lines in earlier.logs.items() if key not in fresh}
    waiting = pending(blocking)
    facts = (
        reader.facts(waiting)
        if all_facts
        else _add_missing_facts(earlier.facts, waiting, fresh, reader)
    )
    facts = Facts(queues=facts.queues, jobs={k: f for k, f in facts.jobs.items() if k in jobs})
    logs = logs_of(
        [j for j in blocking if j.key in fresh or j.key in known_logs], reader, known_logs
    )
    return snapshot.model_copy(update={"facts": facts, "logs": logs, "capped_at": capped_at})


def _stale_heartbeats(earlier: Snapshot, reader: Reader) -> set[str]:
    """A heartbeat has no event, so an old reading of one must not pass for a stall."""
    now, facts = reader.now(), earlier.facts
    return {
        key
        for key, job in earlier.jobs.items()
        if job.heartbeat_at
        and (limit := facts.stall_limit(job))
        and now - job.heartbeat_at > limit * 0.8
    }


def _accept_unreadable(traversal: Traversal, reader: Reader, root: str) -> None:
    """Only while the broker still answers about the root: an outage must not wipe the view."""
    if not traversal.unreadable:
        return
    if reader.read({root: None})[root].state == "unavailable":
        raise BrokerUnavailable(next(iter(traversal.unreadable.values())).reason)
    traversal.jobs.update(traversal.unreadable)
    traversal.unsettled -= traversal.unreadable.keys()


def _waiters_to_check(earlier: Snapshot, changed: Collection[Job]) -> set[str]:
    """An ending, a retry or a detach can change a waiter without an event of its own."""
    moved = {
        job.key
        for job in changed
        if job.state in FINISHED
        or job.state == "missing"
        or earlier.jobs[job.key].state in FINISHED
        or earlier.jobs[job.key].parent != job.parent
    }
    parents = {earlier.jobs[key].parent for key in moved}
    return {
        key
        for key, job in earlier.jobs.items()
        if key in parents or not moved.isdisjoint(job.depends_on)
    }


def _still_linked(traversal: Traversal, earlier: Snapshot) -> dict[str, Job]:
    """Without the jobs that were detached or removed, and all that hangs from them."""
    jobs = traversal.jobs
    relinked = any(
        (job.parent, job.children, job.depends_on) != (old.parent, old.children, old.depends_on)
        for key, old in earlier.jobs.items()
        if (job := jobs[key]) is not old
    )
    if not relinked:
        return jobs
    anchors = (jobs[earlier.root], jobs[earlier.start], *jobs.values())
    anchor = next(job for job in anchors if job.state not in ABSENT or job.succeeded)
    return next((members for members in connected(jobs) if anchor.key in members), jobs)


def _add_missing_facts(known: Facts, waiting: list[Job], fresh: set[str], reader: Reader) -> Facts:
    """Asks only about queues of which too little is known. The slow poll asks about all."""

    def too_little(job: Job) -> bool:
        queue = known.queues.get(job.queue)
        if queue is None or job.key not in fresh:
            return queue is None
        return not queue.workers or (job.state == "active" and queue.stall_after is None)

    queues = {job.queue for job in waiting if too_little(job)}
    new = reader.facts([job for job in waiting if job.queue in queues]) if queues else Facts()
    kept = {key: facts for key, facts in known.jobs.items() if key not in fresh}
    return Facts(queues={**known.queues, **new.queues}, jobs={**kept, **new.jobs})
