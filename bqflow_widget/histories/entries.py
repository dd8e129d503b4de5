"""What a history holds about a flow, as values, and how a new reading follows from the last."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace
from pydantic import AwareDatetime

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import PRESENT, Job, missing_job
from bqflow_widget.flow.snapshot import Facts, Snapshot
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.timing.stages import stage_of
from bqflow_widget.protocols.reading import Ending

# An event's time may be this machine's, and a reading's the broker's.
_CLOCKS_AGREE = timedelta(seconds=0.25)


class KeptFlow(FlowSummary):
    """A flow in a history. `history.flow(kept)` opens this very run."""

    run: str
    """Names this run, where its job ids were used again or are on two brokers."""
    broker: str
    changed_at: AwareDatetime
    on_broker: bool
    vanished: bool
    """It left the broker, and was not seen to finish."""


class JobEvents(NamedTuple):
    """What the broker's events told of one job."""

    added_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    error: str | None = None
    """None unless it ended by failing."""
    queue: str = ""
    removed: bool = False
    """A client removed this one job."""
    id: str = ""
    name: str = ""
    number: int = 0
    """Within a queue, the order in which jobs were added."""
    was_queued: bool = False
    was_blocked: bool = False
    was_added_blocked: bool = False
    released_at: datetime | None = None
    waits_for: tuple[str, ...] = ()


class Entry(NamedTuple):
    """A reading to store."""

    id: int
    analysis: Analysis
    """Of a flow that has vanished, the last good reading."""
    jobs: Mapping[str, Job]
    """Its members, as far as possible as the broker now lists them."""
    vanished_at: datetime | None = None
    data_paths: tuple[str, ...] = ()
    """Those that its jobs' data was read for."""
    orphans: Snapshot | None = None
    """A flow that has vanished as it is now, if the broker still has some of its jobs."""
    left: Collection[str] = ()
    """The keys of those jobs."""

    def awaits(self, job: Job) -> bool:
        """Whether the loss of this member would be news."""
        is_there = job.state in PRESENT and (self.vanished_at is None or job.key in self.left)
        return is_there and not job.succeeded

    @property
    def digest(self) -> int:
        verdict = self.analysis.verdict
        # Which healthy wait a running flow is in changes by the second, and is no news.
        causes = sorted((each.cause, each.detail) for each in verdict.blockers if each.needs_person)
        causes += [("replaced", each.key) for each in verdict.replays]
        orphans = sorted(key for key in self.left if self.awaits(self.jobs[key]))
        fingerprints = sorted(map(fingerprint_of, self.jobs.values()))
        return hashed(fingerprints, verdict.status, causes, self.vanished_at is None, *orphans)


def hashed(*parts: object) -> int:
    """63 bits, the same in every process."""
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


def identity_of(job: Job) -> int:
    """An id that is used again comes with another time of creation."""
    return hashed(job.key, job.created_at and job.created_at.timestamp())


def fingerprint_of(job: Job) -> int:
    """Changes with the job, but not with its progress or heartbeat."""
    times = [at and at.timestamp() for at in (job.created_at, job.started_at, job.finished_at)]
    links = job.parent, len(job.children), len(job.depends_on)
    return hashed(job.key, job.state, job.attempts, job.succeeded, times, links)


def pipeline_of(snapshot: Snapshot) -> int:
    return hashed(snapshot.source.address, stage_of(snapshot.jobs[snapshot.root], snapshot.root))


def new_id(snapshot: Snapshot) -> int:
    return hashed(snapshot.source.address, identity_of(snapshot.jobs[snapshot.root]))


def run_name(flow_id: int) -> str:
    return f"run-{flow_id:016x}"


def with_own_facts(snapshot: Snapshot) -> Snapshot:
    """A scan gives every flow the facts of all."""
    facts, jobs = snapshot.facts, snapshot.jobs
    own = Facts.model_construct(
        queues={j.queue: facts.queues[j.queue] for j in jobs.values() if j.queue in facts.queues},
        jobs={key: facts.jobs[key] for key in jobs if key in facts.jobs},
    )
    return snapshot.model_copy(update={"facts": own, "start": snapshot.root})


def continued(
    earlier: Snapshot, current: Snapshot | None, seen: Mapping[str, JobEvents], now: datetime
) -> Snapshot | None:
    """The reading, with what is known of the jobs that the broker has removed since `earlier`.

    Gives None if a job that ends the flow has gone with no sign of how it ended.
    """
    jobs = with_removed_jobs(earlier, current.jobs if current else {}, seen)
    ends = [jobs[job.key] for job in Graph(earlier).last_jobs if job.key in jobs]
    if any(job.state == "missing" and not job.succeeded for job in ends):
        return None
    base = current or earlier.model_copy(update={"facts": Facts(), "logs": {}, "unsettled": ()})
    is_still_top = earlier.root in jobs and jobs[earlier.root].parent not in jobs
    root = earlier.root if is_still_top else base.root
    changes = {"jobs": jobs, "root": root, "start": root, "captured_at": now}
    if current is None or root != current.root:
        notes = tuple(note for note in base.notes if note.code != ReadGap.ROOT_GONE)
        return base.model_copy(update=changes | {"notes": notes, "open_ended": False})
    return base.model_copy(update=changes)


def with_removed_jobs(
    earlier: Snapshot, read: Mapping[str, Job], seen: Mapping[str, JobEvents]
) -> dict[str, Job]:
    present = {key for key, job in read.items() if job.state in PRESENT}
    jobs = dict(read)
    for key, old in earlier.jobs.items():
        left_its_parent = key not in read and old.parent in present
        if key not in present and not left_its_parent:
            jobs[key] = _remembered(old, read.get(key), _ended(old, seen.get(key), earlier))
    return jobs


def without_cut_off(
    jobs: Mapping[str, Job], earlier: Snapshot, read: Collection[str]
) -> dict[str, Job]:
    """A job that has left its flow takes with it the jobs below, which are only remembered."""
    kept, pending = dict(jobs), [job for key, job in earlier.jobs.items() if key not in jobs]
    for job in pending:
        pending += [kept.pop(key) for key in job.children if key in kept and key not in read]
    return kept


def ending_in(seen: Mapping[str, JobEvents], earlier: Snapshot, key: str) -> Ending | None:
    """How a job of `earlier` ended, if its last event says so."""
    own = seen.get(key)
    if own is None or own.ended_at is None or _is_of_later_job(own, earlier):
        return None
    return Ending(own.error is None, own.error)


def present_jobs(jobs: Iterable[Job]) -> dict[str, Job]:
    return {job.key: job for job in jobs if job.state in PRESENT}


def _remembered(old: Job, gone: Job | None, ended: Job | None) -> Job:
    if gone and gone.state == "unavailable":
        return gone
    if gone and gone.has_failed:
        return gone if gone.data is not None else replace(gone, data=old.data)
    if old.succeeded:
        return old
    # A failed job that something still awaits is missing, and that is the verdict's business.
    if ended and (ended.succeeded or gone is None):
        return ended
    shape = ("name", "queue", "parent", "children", "depends_on", "data", "has_payloads")
    known = {name: getattr(old, name) for name in shape}
    return replace(gone or missing_job(old.key, old.id), **known)


def _is_of_later_job(seen: JobEvents, earlier: Snapshot) -> bool:
    return bool(seen.added_at and seen.added_at > earlier.captured_at + _CLOCKS_AGREE)


def _ended(old: Job, seen: JobEvents | None, earlier: Snapshot) -> Job | None:
    """The job as its last event left it."""
    if seen is None or seen.ended_at is None or _is_of_later_job(seen, earlier):
        return None
    if old.state not in PRESENT or (old.state == "failed" and seen.error is not None):
        return None
    started_at = seen.started_at or old.started_at
    return replace(
        old,
        state="completed" if seen.error is None else "failed",
        error=seen.error,
        attempts=old.attempts + (seen.error is not None),
        started_at=started_at and min(started_at, seen.ended_at),
        finished_at=seen.ended_at,
        timeline=(),
    )
