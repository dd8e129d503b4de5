"""Finds what no overview can show: jobs that failed and were deleted, and work that vanished."""

from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sql
from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import PRESENT, UNFINISHED, Job, awaits, missing_job
from bqflow_widget.flow.links import tolerates_failure
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.retention import retention_of
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.histories.alarms.recent_events import RecentEvents
from bqflow_widget.histories.damage import despite_damage
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.entries import JobEvents, KeptFlow, hashed
from bqflow_widget.histories.queries import Queries, id_of
from bqflow_widget.histories.schema import flows, members, versions
from bqflow_widget.histories.writing import batches
from bqflow_widget.protocols.reading import Reader

_MOST_READ = 2000


class DeletedFailure(NamedTuple):
    job: Job
    at: datetime
    run: str = ""
    """Of its flow, if the history has that."""


class VanishedChild(NamedTuple):
    job: Job
    run: str


class Losses(NamedTuple):
    failures: Sequence[DeletedFailure] = ()
    flows: Sequence[KeptFlow] = ()
    emptied: Mapping[str, int] = {}
    """By queue, the unfinished jobs that a broker had before it came back empty."""
    is_cut: bool = False
    """There were more failures than could be checked."""
    children: Sequence[VanishedChild] = ()


class LossFinder:
    """For one pass."""

    def __init__(
        self, queries: Queries, address: str, reader: Reader, events: RecentEvents
    ) -> None:
        self._queries, self._address = queries, address
        self._reader, self._events = reader, events

    @property
    def database(self) -> Database:
        return self._queries.database

    @despite_damage
    def changed_flows(self, since: datetime) -> tuple[list[KeptFlow], datetime]:
        """Also gives the time of the last change."""
        query = sql.select(*versions.c["flow", "at"]).join(flows)
        query = query.where(versions.c.at > since, flows.c.broker == self._address)
        # The jobs that outlive a flow's root are followed, but the flow vanishes only once.
        older = versions.alias()
        had_vanished = versions.c.vanished & sql.exists().where(
            older.c.flow == versions.c.flow, older.c.vanished, older.c.at <= since
        )
        with self.database.reading() as connection:
            rows = connection.execute(query.add_columns(had_vanished.label("is_old"))).all()
        changed = self._queries.flows_by_id({row.flow for row in rows if not row.is_old})
        until = max((row.at for row in rows), default=since)
        return [flow for flow in changed if flow.cause != "replaced"], until

    def failures_in(self, changed: Sequence[KeptFlow], since: datetime) -> list[DeletedFailure]:
        """The jobs that have failed in these flows since that time, deleted or not."""
        found: list[DeletedFailure] = []
        for flow in changed:
            if flow.status == "done" and not flow.deleted_failures:
                continue
            if flow.deleted_failures or "failed" in flow.counts or "missing" in flow.counts:
                found += self._new_failures(flow, since)
        return found

    def failures_outside_flows(
        self, heard: Mapping[str, JobEvents], since: datetime, awaited: Container[str]
    ) -> list[DeletedFailure]:
        """Only its flow shows whether a failure is tolerated, so the history judges a flow's jobs.

        An `awaited` job is gone, and may have failed before the history first read its flow.
        """
        is_current = flows.c.left_at.is_(None) | (flows.c.changed_at > since)
        query = sql.select(members.c.key).join(flows)
        query = query.where(flows.c.broker == self._address, is_current)
        with self.database.reading() as connection:
            in_flows = {
                key
                for batch in batches(map(hashed, heard))
                for key in connection.scalars(query.where(members.c.by_key.in_(batch)))
            }
        return [
            DeletedFailure(
                replace(missing_job(key, key), error=own.error, queue=own.queue), own.ended_at
            )
            for key, own in heard.items()
            if own.ended_at and (key in awaited or key not in in_flows)
        ]

    def deleted(self, failures: Sequence[DeletedFailure], counted: Container[str]) -> Losses:
        """Those that the broker no longer has, and that no retry has made good."""
        new = {
            each.job.key: each
            for each in failures
            if each.job.key not in counted and not failed_child(each.job)
        }
        jobs = {key: own.job for key, own in new.items() if own.run and own.job.state == "missing"}
        doubtful = [key for key in new if key not in jobs][:_MOST_READ]
        jobs |= self._reader.read(dict.fromkeys(doubtful)) if doubtful else {}
        gone = [job for job in jobs.values() if job.state == "missing" and not job.succeeded]
        endings = self._events.endings(gone, self._reader)
        found = []
        for job in gone:
            if not ((end := endings.get(job.key)) and (end.succeeded or end.removed_by_hand)):
                own = new[job.key]
                named = replace(own.job, id=job.id, queue=own.job.queue or job.queue)
                found.append(own._replace(job=named))
        unread = len(new) - sum(job.state != "unavailable" for job in jobs.values())
        return Losses(found, is_cut=unread > 0)

    def vanished(
        self, changed: Sequence[KeptFlow], survey: Survey, *, was_listening: bool
    ) -> Losses:
        """A flow with `removeOnComplete` also vanishes when it finishes while nobody listens."""
        queues = {each.name for each in survey.queues}
        # BullMQ keeps an empty queue, while Bunqueue forgets one whose jobs were all removed.
        forgets_queues = survey.source.rules.removal_hides_success
        gone = {id_of(flow): flow for flow in changed if flow.vanished and flow.status != "failed"}
        ends = {
            flow: [job for job in Graph(snapshot).last_jobs if not job.succeeded]
            for flow, snapshot in self._queries.last_seen(gone).items()
        }
        endings = self._events.endings([job for own in ends.values() for job in own], self._reader)
        lost, failures = [], []
        for number, jobs in ends.items():
            flow, unexplained = gone[number], [job for job in jobs if job.key not in endings]
            failures += [
                DeletedFailure(replace(job, error=error), flow.changed_at, flow.run)
                for job in jobs
                if job.key in endings and (error := endings[job.key].error) is not None
            ]
            may_have_finished = not was_listening and all(
                (forgets_queues or job.queue in queues)
                and retention_of(job.options.get("removeOnComplete"))
                for job in unexplained
            )
            if unexplained and not may_have_finished:
                lost.append(flow)
        return Losses(failures, lost)

    def vanished_children(
        self, changed: Sequence[KeptFlow], since: datetime, *, was_listening: bool
    ) -> list[VanishedChild]:
        """BullMQ's `obliterate`, `drain` and `clean` release their parents, with no event."""
        runs = {id_of(flow): flow.run for flow in changed if not flow.vanished}
        left = {
            job.key: VanishedChild(job, runs[flow])
            for batch in batches(runs)
            for flow, readings in self._queries.snapshots_since(batch, since).items()
            for job in _no_longer_awaited(readings, was_listening=was_listening)
        }
        # Only a read tells a job that was deleted from one that was detached.
        read = self._reader.read(dict.fromkeys(left)) if left else {}
        gone = [job for job in read.values() if job.state == "missing" and not job.succeeded]
        endings = self._events.endings(gone, self._reader)
        return [left[job.key] for job in gone if job.key not in endings]

    def _new_failures(self, flow: KeptFlow, since: datetime) -> Iterator[DeletedFailure]:
        times = [each.at for each in self._queries.versions(id_of(flow)) if not each.vanished]
        if not times or times[-1] <= since:
            return
        earlier = [at for at in times if at <= since][-1:]
        before = [each for at in earlier for each in self._queries.snapshots(id_of(flow), at)]
        if (now := self._queries.last_seen([id_of(flow)]).get(id_of(flow))) is None:
            return
        known = {key for each in before for key, job in each.jobs.items() if job.has_failed}
        new = [job for key, job in now.jobs.items() if job.has_failed and key not in known]
        tolerated = Analysis(now).tolerated if new and flow.tolerated else ()
        for job in new:
            if not (job.key in tolerated or tolerates_failure(job)):
                yield DeletedFailure(job, job.finished_at or flow.changed_at, flow.run)


def _no_longer_awaited(readings: Sequence[Snapshot], *, was_listening: bool) -> Iterator[Job]:
    """The unfinished children that the last reading lacks, though their parent goes on."""
    *earlier, now = readings
    if now.source.rules.removal_hides_success:  # There the parent stays blocked, and is a problem.
        return
    unfinished = {k: j for own in earlier for k, j in own.jobs.items() if j.state in UNFINISHED}
    for key, old in unfinished.items():
        job, parent = now.jobs.get(key), now.jobs.get(old.parent or "")
        if job and (job.state != "missing" or job.succeeded or job.has_failed):
            continue
        if not parent or not (parent.state in PRESENT or parent.succeeded) or awaits(parent, old):
            continue
        # With no events, the only proof is a parent that is still there and has no result for it.
        if was_listening or (job is None and not tolerates_failure(old)):
            yield old


@despite_damage
def last_change(queries: Queries, address: str) -> datetime | None:
    query = sql.select(versions.c.at).join(flows).where(flows.c.broker == address)
    with queries.database.reading() as connection:
        at: datetime | None = connection.scalar(query.order_by(versions.c.at.desc()).limit(1))
    return at


def emptied(before: Sequence[QueueOverview], after: Sequence[QueueOverview]) -> dict[str, int]:
    """The unfinished jobs of `before`, unless one of their queues still has or finishes jobs."""
    sizes = {each.name: sum(each.counts.get(state, 0) for state in UNFINISHED) for each in before}
    sizes = {name: size for name, size in sizes.items() if size}
    is_in_use = any(
        not each.counts or any(each.counts.values()) or each.finished_per_minute
        for each in after
        if each.name in sizes
    )
    return {} if is_in_use else sizes
