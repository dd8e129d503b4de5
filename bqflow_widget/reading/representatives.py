"""Judges a few jobs of each queue on their own, to learn which lines may be held up.

A line is a queue's ready jobs, its delayed jobs or its blocked jobs. A job is judged here with its
links cut, so that no healthy flow is read. That can only make it look worse than it is.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import BLOCKED, PENDING, QUEUED, READY, Job, State
from bqflow_widget.flow.snapshot import QueueFacts, Snapshot
from bqflow_widget.flow.verdict.movement import HUNG_AFTER_PATIENCES
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.protocols.reading import UsualTimes
from bqflow_widget.reading.capture import plain_snapshots
from bqflow_widget.reading.confirmation import confirmed_flows
from bqflow_widget.reading.queue_facts import QueueFactsReader
from bqflow_widget.reading.traversal import Traversal

_OF_ALL_READY_JOBS = ("server", "no-worker", "idle-worker", "concurrency", "rate-limited")


class Line(NamedTuple):
    queue: str
    states: frozenset[State]

    @classmethod
    def of(cls, job: Job) -> "Line":
        return cls(job.queue, READY if job.state in READY else frozenset({job.state}))


class Hold(IntEnum):
    """How much of a line is held up."""

    UNKNOWN = 0
    PART = 1
    WHOLE = 2


class Triage(NamedTuple):
    suspects: list[Job]
    """The jobs whose flows must be read to be judged."""
    lines: dict[Line, Hold]


class UnlinkedTraversal(Traversal):
    def links(self, job: Job) -> tuple[str, ...]:
        return ()


def triage(jobs: Sequence[Job], traversal: UnlinkedTraversal, usual: UsualTimes | None) -> Triage:
    reader = traversal.reader
    traversal.expand(job for job in jobs if job.state in PENDING)

    def capture() -> list[Snapshot]:
        alone = [_alone(job) for job in traversal.jobs.values() if job.state in PENDING]
        return plain_snapshots(alone, traversal.source, reader.now())

    judged = confirmed_flows(
        traversal, capture, QueueFactsReader(reader, traversal.task, usual).facts
    )
    found = Triage([], {})
    for analysis, _ in judged:
        for job, hold in _not_healthy(analysis):
            found.suspects.append(traversal.jobs[job.key])
            if job.state in QUEUED and hold is not None:
                line = Line.of(job)
                found.lines[line] = max(hold, found.lines.get(line, hold))
    known = judged[0].flow.facts.queues if judged else {}
    blocked = {job.queue: job for job in jobs if job.state == BLOCKED}
    unread = [job for queue, job in blocked.items() if queue not in known]
    queues = {**known, **(reader.facts([], unread).queues if unread else {})}
    for queue, job in blocked.items():
        if queues.get(queue, QueueFacts()).paused:
            found.suspects.append(job)
            found.lines[Line.of(job)] = Hold.WHOLE
    return found


def held_lines(analyses: Iterable[Analysis]) -> dict[Line, str]:
    """The lines that are held up as a whole, each with the key of a job that shows it."""
    lines: dict[Line, str] = {}
    for analysis in analyses:
        snapshot = analysis.snapshot
        for blocker in analysis.verdict.blockers:
            for job in map(snapshot.jobs.__getitem__, blocker.keys):
                if _holds_whole_line(blocker, job, snapshot):
                    lines.setdefault(Line.of(job), job.key)
    return lines


def _alone(job: Job) -> Job:
    """Without a fault of its own either, which would hide that of its queue."""
    options = {name: value for name, value in job.options.items() if name != "ttl"}
    return replace(
        job, parent=None, children=(), depends_on=(), pending_failure=None, options=options
    )


def _not_healthy(analysis: Analysis) -> Iterator[tuple[Job, Hold | None]]:
    """Each job, with what it shows of its line."""
    snapshot = analysis.snapshot
    long = snapshot.patience * HUNG_AFTER_PATIENCES
    for blocker in analysis.verdict.blockers:
        for job in map(snapshot.jobs.__getitem__, blocker.keys):
            server = snapshot.facts.of(job)[0].server
            if blocker.cause == "lost":
                yield job, None
            elif blocker.needs_person:
                yield job, Hold.WHOLE if _holds_whole_line(blocker, job, snapshot) else Hold.PART
            elif blocker.cause == "unknown" or (server and server.fault):
                yield job, Hold.UNKNOWN
            elif (
                job.state == "active"
                and snapshot.captured_at - (job.started_at or snapshot.captured_at) > long
            ):
                yield job, None  # Only its flow may show how long such a job should take.


def _holds_whole_line(blocker: Blocker, job: Job, snapshot: Snapshot) -> bool:
    if not blocker.needs_person or job.state == "active":
        return False
    facts = snapshot.facts.of(job)[0]
    if blocker.cause == "paused":
        return bool(facts.paused)
    if job.state in READY:
        return blocker.cause in _OF_ALL_READY_JOBS
    stops_all = bool(facts.server and facts.server.stops_all)
    return job.state == "delayed" and blocker.cause == "server" and stops_all
