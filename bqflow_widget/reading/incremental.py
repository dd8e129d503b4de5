"""Brings a snapshot up to date by reading only the jobs that may have changed."""

from collections.abc import Collection, Container, Iterable, Mapping

from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.graph import connected
from bqflow_widget.flow.job import ABSENT, FINISHED, PRESENT, Job
from bqflow_widget.flow.snapshot import Facts, Finding, Snapshot
from bqflow_widget.protocols.reading import Backend, Reader, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import bare_snapshot, logs_of, pending
from bqflow_widget.reading.confirmation import TracedFlow, confirmed_flows
from bqflow_widget.reading.load import cap_note, has_payloads, job_limit
from bqflow_widget.reading.queue_facts import QueueFactsReader
from bqflow_widget.reading.reload import departures
from bqflow_widget.reading.replays import replays_of
from bqflow_widget.reading.traversal import Traversal

# A job that is removed on completion is gone a moment before its event arrives.
_EVENT_DELAY_SECONDS = 0.2


def update_flow(
    backend: Backend,
    task: Task,
    earlier: Snapshot,
    keys: Collection[str],
    *,
    all_facts: bool,
    completed: Container[str],
    usual: UsualTimes | None,
) -> Snapshot | None:
    """Reads `keys` again, and the waiters of those that ended. Raises rather than lose a job.

    Gives None if `earlier` cannot be built on, and the flow must be read anew.
    `completed` has the jobs whose completion the broker announced: it may have dropped them since.
    """
    reader = backend.reader(task, payloads=has_payloads(earlier))
    traversal = Traversal(reader, task, backend.source, job_limit(earlier))
    traversal.jobs.update(earlier.jobs)
    traversal.seen_to_complete = completed
    asked = {*keys, *earlier.unsettled, *_stale_heartbeats(earlier, reader)}
    if _replica_notes(earlier.notes) != _replica_notes(reader.notes()):
        return None
    changed = traversal.reread(asked)
    _accept_unreadable(traversal, reader, earlier.root)
    waiters = _waiters_to_check(earlier, changed.values()) - asked
    changed.update(traversal.reread(waiters))
    if _contradicts(earlier, changed) or (all_facts and _has_parent_again(earlier, reader)):
        return None
    traversal.settle(near={*changed, *earlier.unsettled})
    if deleted := _deleted_waiters(earlier, traversal.jobs):
        task.sleep(_EVENT_DELAY_SECONDS)
        traversal.reread(deleted)
        traversal.settle(near=deleted)
    if _deleted_waiters(earlier, traversal.jobs) or _contradicts(earlier, traversal.jobs):
        return None
    capped_at = earlier.capped_at or (job_limit(earlier) if traversal.capped else None)

    def capture() -> list[Snapshot]:
        jobs = _still_linked(traversal, earlier)
        notes = [note for note in earlier.notes if all(key in jobs for key in note.keys)]
        if capped_at and not earlier.capped_at:
            notes.append(cap_note(capped_at))
        snapshot = bare_snapshot(
            jobs,
            earlier.start,
            traversal.source,
            reader.now(),
            notes=notes,
            open_ended=earlier.open_ended,
            unsettled=traversal.unsettled,
            root=earlier.root,
        )
        return [snapshot]

    def read_anew() -> set[str]:
        return {key for key, job in traversal.jobs.items() if earlier.jobs.get(key) is not job}

    queue_facts = QueueFactsReader(reader, task, usual, earlier.facts)

    def facts_for(traced: list[TracedFlow]) -> Facts:
        (flow,) = traced
        facts = (
            queue_facts.facts(traced)
            if all_facts
            else _add_missing_facts(earlier.facts, flow, read_anew(), queue_facts)
        )
        own = {key: each for key, each in facts.jobs.items() if key in flow.analysis.snapshot.jobs}
        return Facts(queues=facts.queues, jobs=own)

    # Events keep the other jobs current, so only those in doubt are read again.
    ((analysis, blocking),) = confirmed_flows(traversal, capture, facts_for, sample=0)
    snapshot, fresh = analysis.snapshot, read_anew()
    known_logs = {key: lines for key, lines in earlier.logs.items() if key not in fresh}
    logs = logs_of(
        [j for j in blocking if j.key in fresh or j.key in known_logs], reader, known_logs
    )
    departed = departures(reader, earlier, snapshot.jobs)
    # A replay has no event in the old flow, so the slow poll asks, of a flow that is not moving.
    at_rest = all_facts and analysis.verdict.status not in ("running", "done")
    replays = replays_of([snapshot] if at_rest else [], reader).get(snapshot.root, earlier.replays)
    return snapshot.model_copy(
        update={"logs": logs, "capped_at": capped_at, "departed": departed, "replays": replays}
    )


def _replica_notes(notes: Iterable[Finding]) -> list[Finding]:
    return [note for note in notes if note.code in ("replica", ReadGap.STALE_REPLICA)]


def _contradicts(earlier: Snapshot, jobs: Mapping[str, Job]) -> bool:
    """Whether a job was made anew, came back, or has lost its success, as after a roll-back."""
    return any(
        old.state == "missing"
        or (old.state in PRESENT and old.created_at != job.created_at)
        or (old.succeeded and (job.state, job.finished_at) != (old.state, old.finished_at))
        for key, job in jobs.items()
        if (old := earlier.jobs.get(key, job)) is not job and job.state in PRESENT
    )


def _has_parent_again(earlier: Snapshot, reader: Reader) -> bool:
    root = earlier.jobs[earlier.root]
    if root.parent is None or root.parent in earlier.jobs or earlier.capped_at:
        return False
    return reader.read({root.parent: root})[root.parent].state in PRESENT


def _deleted_waiters(earlier: Snapshot, jobs: Mapping[str, Job]) -> set[str]:
    """Jobs that held the flow together, and have gone with no sign of success."""
    return {
        key
        for key, old in earlier.jobs.items()
        if (job := jobs[key]) is not old
        and job.state == "missing"
        and not job.succeeded
        and (old.children or old.depends_on or key == earlier.root)
    }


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
    anchor = next((j for j in anchors if j.state not in ABSENT or j.succeeded), anchors[0])
    return next((members for members in connected(jobs) if anchor.key in members), jobs)


def _add_missing_facts(
    known: Facts, flow: TracedFlow, fresh: set[str], queue_facts: QueueFactsReader
) -> Facts:
    """Asks only about queues of which too little is known. The slow poll asks about all."""

    def too_little(job: Job) -> bool:
        queue = known.queues.get(job.queue)
        if queue is None or job.key not in fresh:
            return queue is None
        return not queue.workers or (job.state == "active" and queue.stall_after is None)

    waiting = pending(flow.blocking)
    queues = {job.queue for job in waiting if too_little(job)}
    new = queue_facts.facts(
        [flow._replace(blocking=[job for job in waiting if job.queue in queues])]
    )
    # Of a queue that was only looked ahead at, more may be known already.
    better_known = {job.queue for job in waiting} - queues
    read = {name: facts for name, facts in new.queues.items() if name not in better_known}
    kept = {key: facts for key, facts in known.jobs.items() if key not in fresh}
    return Facts(queues={**known.queues, **read}, jobs={**kept, **new.jobs})
