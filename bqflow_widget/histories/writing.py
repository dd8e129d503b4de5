"""Every change to a history's flows, and what a pass must know before it makes them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sql

from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.summary import summary_of
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.entries import Entry, fingerprint_of, hashed, identity_of
from bqflow_widget.histories.packing import packed
from bqflow_widget.histories.pipeline_runs import pipeline_columns, stage_rows
from bqflow_widget.histories.schema import (
    brokers,
    flows,
    members,
    missed_jobs,
    outbox,
    settings,
    stages,
    versions,
)
from bqflow_widget.reading.reload import vanished

T = TypeVar("T")
Rows = defaultdict[sql.Table, list[dict[str, Any]]]

_BATCH = 500


class Listed(NamedTuple):
    """A flow of which the last pass found some job on the broker."""

    settled: bool
    """Done, so that the loss of a job is no news."""
    situation: int | None
    fingerprints: dict[str, int]
    awaited: list[str]
    """The keys of the jobs that were there and had not completed."""
    data_paths: Collection[str]


def batches(items: Iterable[T]) -> Iterator[Sequence[T]]:
    """A statement takes only so many values."""
    return slices(list(items), _BATCH)


def listed_flows(database: Database, address: str) -> dict[int, Listed]:
    """Oldest first."""
    wanted = (flows.c.broker == address, flows.c.left_at.is_(None))
    heads = sql.select(*flows.c["id", "status", "vanished", "situation", "data_paths"])
    parts = sql.select(*members.c["flow", "key", "mark", "awaited"]).join(flows).where(*wanted)
    with database.reading() as connection:
        found = {
            flow: Listed(status == "done", None if gone else situation, {}, [], paths or ())
            for flow, status, gone, situation, paths in connection.execute(
                heads.where(*wanted).order_by(flows.c.created_at)
            )
        }
        for flow, key, fingerprint, awaited in connection.execute(parts).all():
            if fingerprint is not None and (own := found.get(flow)):
                own.fingerprints[key] = fingerprint
                if awaited:
                    own.awaited.append(key)
    return found


def flows_holding(database: Database, address: str, jobs: Iterable[Job]) -> dict[str, set[int]]:
    """By key, the flows that have held these very jobs."""
    found: defaultdict[str, set[int]] = defaultdict(set)
    query = sql.select(*members.c["key", "identity", "flow"], flows.c.broker).join(flows)
    with database.reading() as connection:
        for batch in batches(jobs):
            identities = set(map(identity_of, batch))
            keys = members.c.by_key.in_([hashed(job.key) for job in batch])
            for row in connection.execute(query.where(keys, members.c.mark.is_not(None))):
                if row.identity in identities and row.broker == address:
                    found[row.key].add(row.flow)
    return found


def store(database: Database, entries: Iterable[Entry], read_from: datetime) -> list[int]:
    """Gives the flows that have a new version. Each batch is a transaction, so none is long."""
    changed = []
    for batch in batches(entries):
        ours = flows.c.id.in_([entry.id for entry in batch])
        columns = flows.c["id", "digest", "changed_at", "left_at", "data_paths"]
        query = sql.select(*columns).where(ours)
        with database.writing() as connection:
            known = {row.id: row for row in connection.execute(query)}
            rows: Rows = defaultdict(list)
            for entry in batch:
                old, digest = known.get(entry.id), entry.digest
                is_same = old and old.digest == digest and covers(old.data_paths, entry.data_paths)
                # What another monitor stored while we read may be the newer reading.
                if old is None or (not is_same and old.changed_at <= read_from):
                    _add_rows(rows, entry, digest)
            _write(connection, rows, known.keys())
            if back := [flow for flow, row in known.items() if row.left_at]:
                connection.execute(flows.update().where(flows.c.id.in_(back)).values(left_at=None))
        changed += [row["flow"] for row in rows[versions]]
    return changed


def describe_again(connection: sql.Connection, entries: Sequence[Entry]) -> None:
    """Writes all rows of one flow but its versions, from those versions, oldest first."""
    for number, entry in enumerate(entries):
        rows: Rows = defaultdict(list)
        _add_rows(rows, entry, entry.digest)
        del rows[versions]
        _write(connection, rows, [entry.id] if number else [])


def covers(stored_paths: Collection[str] | None, paths: Iterable[str]) -> bool:
    return all(path in (stored_paths or ()) for path in paths)


def end_pass(
    database: Database, address: str, now: datetime, left: Iterable[int], notes: Sequence[Finding]
) -> None:
    """Also deletes what is past the retention."""
    with database.writing() as connection:
        for batch in batches(left):
            connection.execute(flows.update().where(flows.c.id.in_(batch)).values(left_at=now))
        connection.execute(brokers.delete().where(brokers.c.address == address))
        told = [note.model_dump(mode="json") for note in notes]
        connection.execute(brokers.insert().values(address=address, passed_at=now, notes=told))
        _expire(connection, now - connection.execute(sql.select(settings.c.keep)).scalar_one())


def set_retention(database: Database, keep: timedelta) -> None:
    with database.writing() as connection:
        connection.execute(settings.update().values(keep=keep))


def set_data_paths(database: Database, paths: Sequence[str]) -> None:
    with database.writing() as connection:
        connection.execute(settings.update().values(data_paths=paths))


def _expire(connection: sql.Connection, before: datetime) -> None:
    forgotten = brokers.c.passed_at < before
    unwatched = flows.c.broker.in_(sql.select(brokers.c.address).where(forgotten))
    connection.execute(flows.delete().where((flows.c.left_at < before) | unwatched))
    connection.execute(brokers.delete().where(forgotten))
    connection.execute(missed_jobs.delete().where(missed_jobs.c.at < before))
    newer = versions.alias()
    replaced = sql.exists().where(
        newer.c.flow == versions.c.flow, newer.c.at > versions.c.at, ~newer.c.vanished
    )
    connection.execute(versions.delete().where(versions.c.at < before, replaced))
    connection.execute(outbox.delete().where(outbox.c.due_at < before))


def _write(connection: sql.Connection, rows: Rows, known: Collection[int]) -> None:
    heads = rows.pop(flows, [])
    if again := [{"flow": row.pop("id"), **row} for row in heads if row["id"] in known]:
        connection.execute(flows.update().where(flows.c.id == sql.bindparam("flow")), again)
        ids = [row["flow"] for row in again]
        connection.execute(stages.delete().where(stages.c.flow.in_(ids)))
        # A job that has left its flow keeps its row, so that its id still finds it.
        connection.execute(members.update().where(members.c.flow.in_(ids)).values(mark=None))
        same = [members.c[name] == sql.bindparam(name) for name in ("flow", "by_key")]
        replaced = [row for row in rows[members] if row["flow"] in known]
        connection.execute(members.delete().where(*same), replaced)
    for table, new in {flows: [row for row in heads if "id" in row], **rows}.items():
        if new:
            connection.execute(table.insert(), new)


def _add_rows(rows: Rows, entry: Entry, digest: int) -> None:
    analysis, gone = entry.analysis, entry.vanished_at is not None
    snapshot, summary = analysis.snapshot, summary_of(analysis)
    at, jobs = entry.vanished_at or snapshot.captured_at, snapshot.jobs.values()
    waits = any(job.state in PENDING for job in jobs)
    queues = sorted({(job.queue, job.state) for job in jobs if not job.succeeded})
    rows[flows].append(
        {
            "id": entry.id,
            "broker": snapshot.source.address,
            **pipeline_columns(analysis.graph),
            "created_at": summary.created_at or at,
            "changed_at": at,
            "digest": digest,
            "status": summary.status,
            "vanished": gone,
            "situation": hashed(summary.status, summary.cause, queues)
            if waits or summary.status == "unknown"
            else None,
            "duration": summary.duration,
            "summary": summary.model_dump(mode="json", exclude={"age", "time_left", "duration"}),
            "data_paths": entry.data_paths,
        }
    )
    content = packed((entry.orphans or vanished(snapshot, at)) if gone else snapshot)
    version = {"at": at, "status": summary.status, "vanished": gone, "snapshot": content}
    rows[versions].append({"flow": entry.id, **version})
    rows[members] += [_member(entry, job) for job in entry.jobs.values()]
    if summary.status == "done":
        rows[stages] += stage_rows(entry.id, analysis.graph)


def _member(entry: Entry, job: Job) -> dict[str, Any]:
    return {
        "flow": entry.id,
        "key": job.key,
        "queue": job.queue,
        "by_key": hashed(job.key),
        "by_id": hashed(job.id),
        "identity": identity_of(job),
        "mark": fingerprint_of(job),
        "awaited": entry.awaits(job),
    }
