"""Every question that is put to a history."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sql

from bqflow_widget.errors import InvalidInput, JobNotFound
from bqflow_widget.flow.advice import Message, Phrase, advise
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.snapshot import EarlierRun, Finding, Snapshot, UsualDuration
from bqflow_widget.flow.timing.stages import StageKey
from bqflow_widget.flow.timing.usual import RUNS_COMPARED
from bqflow_widget.flow.verdict.error_bodies import without_bodies
from bqflow_widget.flow.verdict.error_groups import pattern_words
from bqflow_widget.flow.verdict.error_patterns import pattern_of
from bqflow_widget.flow.verdict.values import Status
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.histories import pipeline_runs
from bqflow_widget.histories.damage import despite_damage
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.entries import KeptFlow, hashed, run_name
from bqflow_widget.histories.packing import unpacked
from bqflow_widget.histories.schema import (
    brokers,
    flows,
    last_versions,
    members,
    settings,
    stages,
    versions,
)
from bqflow_widget.histories.writing import batches
from bqflow_widget.reading.reload import has_vanished

_RUN = re.compile("run-([0-7][0-9a-f]{15})")


class Version(NamedTuple):
    at: datetime
    status: Status
    vanished: bool


class Queries:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.regrouped: set[str] = set()
        """The brokers whose stored error groups are known to be this release's."""

    @despite_damage
    def retention(self) -> timedelta:
        return max(timedelta(), self._rows(sql.select(settings.c.keep))[0].keep)

    @despite_damage
    def data_paths(self) -> tuple[str, ...]:
        return tuple(self._rows(sql.select(settings.c.data_paths))[0].data_paths or ())

    @despite_damage
    def passes(self) -> dict[str, tuple[datetime, list[Finding]]]:
        """By broker, the time of the last pass and what it may have missed."""
        rows = self._rows(sql.select(brokers))
        return {r.address: (r.passed_at, [Finding(**note) for note in r.notes]) for r in rows}

    @despite_damage
    def flows(self, address: str | None = None) -> list[KeptFlow]:
        query = sql.select(flows)
        return self._kept(query.where(flows.c.broker == address) if address else query)

    @despite_damage
    def flows_by_id(self, ids: Collection[int]) -> list[KeptFlow]:
        queries = (sql.select(flows).where(flows.c.id.in_(batch)) for batch in batches(ids))
        return [flow for query in queries for flow in self._kept(query)]

    @despite_damage
    def unfinished(self, address: str) -> list[KeptFlow]:
        """Those that are still on the broker, and that no replay has replaced."""
        query = sql.select(flows).where(*_on(address), flows.c.status != "done")
        kept = self._kept(query.order_by(flows.c.created_at))
        return [flow for flow in kept if flow.cause != "replaced"]

    def count_done(self, address: str) -> int:
        query = sql.select(sql.func.count()).where(*_on(address), flows.c.status == "done")
        return int(self._rows(query)[0][0])

    @despite_damage
    def locate(
        self, job_id: str, queue: str | None, address: str | None, at: datetime | None
    ) -> tuple[int, str | None]:
        """The latest flow with that job, and the job's key. A run's name gives no key."""
        if (run := _RUN.fullmatch(job_id)) and self.flows_by_id([int(run[1], 16)]):
            return int(run[1], 16), None
        named = (members.c.by_key == hashed(job_id)) | (members.c.by_id == hashed(job_id))
        query = sql.select(*members.c["flow", "key", "queue"], flows.c.broker).join(flows)
        if at:
            query = query.where(
                sql.exists().where(versions.c.flow == flows.c.id, versions.c.at <= at)
            )
        rows = self._rows(query.where(named).order_by(flows.c.created_at.desc()))
        rows = [r for r in rows if queue in (None, r.queue) and address in (None, r.broker)]
        shown = repr(one_line(job_id, 80))
        if not rows:
            listing = Phrase("history.flows()", "`bqflow flows`", "The Flows tab")
            raise JobNotFound(
                f"The history has no job {shown}{' at that time' if at else ''}. "
                + Message(listing, " lists what it has.")
            )
        for field in ("broker", "queue"):
            if len(places := sorted({one_line(getattr(row, field)) for row in rows} - {""})) > 1:
                by_url = Phrase("with broker=", "by its URL, before the id")
                how = Message(by_url) if field == "broker" else advise("with {queue}")
                raise InvalidInput(
                    f"The history has a job {shown} in more than one {field}: "
                    f"{listed(places)}. Choose one " + how + "."
                )
        return rows[0].flow, rows[0].key

    @despite_damage
    def versions(self, flow: int) -> list[Version]:
        query = sql.select(*versions.c["at", "status", "vanished"]).where(versions.c.flow == flow)
        return [Version(*row) for row in self._rows(query.order_by(versions.c.at))]

    @despite_damage
    def snapshots(self, flow: int, at: datetime | None = None) -> list[Snapshot]:
        """All versions, oldest first, or the one of exactly that time."""
        query = sql.select(versions.c.snapshot).where(versions.c.flow == flow)
        query = query.where(versions.c.at == at) if at else query.order_by(versions.c.at)
        return [unpacked(row.snapshot) for row in self._rows(query)]

    @despite_damage
    def snapshots_since(self, ids: Collection[int], since: datetime) -> dict[int, list[Snapshot]]:
        """Each flow as it was at that time, if it was stored by then, and its later versions."""
        newer = versions.alias()
        was_outdated = sql.exists().where(
            newer.c.flow == versions.c.flow, newer.c.at > versions.c.at, newer.c.at <= since
        )
        query = sql.select(*versions.c["flow", "snapshot"]).where(~was_outdated)
        query = query.where(~versions.c.vanished).order_by(versions.c.at)
        found: dict[int, list[Snapshot]] = {}
        for batch in batches(ids):
            for row in self._rows(query.where(versions.c.flow.in_(batch))):
                found.setdefault(row.flow, []).append(unpacked(row.snapshot))
        return found

    @despite_damage
    def last_seen(self, ids: Collection[int]) -> dict[int, Snapshot]:
        return {
            row.flow: unpacked(row.snapshot)
            for batch in batches(ids)
            for row in self._rows(last_versions.where(versions.c.flow.in_(batch)))
        }

    @despite_damage
    def last_orphans(self, ids: Collection[int]) -> dict[int, Snapshot]:
        """The last version of each flow that had lost its root, and still had other jobs."""
        query = sql.select(versions).where(versions.c.vanished).order_by(versions.c.at)
        return {
            row.flow: snapshot
            for batch in batches(ids)
            for row in self._rows(query.where(versions.c.flow.in_(batch)))
            if not has_vanished(snapshot := unpacked(row.snapshot))
        }

    @despite_damage
    def runs_around(self, snapshot: Snapshot, most: int) -> list[KeptFlow]:
        """The runs of this flow that are nearest to it in time, oldest first."""
        with self.database.reading() as connection:
            alike, created = pipeline_runs.same_pipeline(connection, snapshot), flows.c.created_at
        query, start = sql.select(flows).where(alike), pipeline_runs.began_at(snapshot)
        later = self._kept(query.where(created > start).order_by(created).limit(most // 2))
        query = query.where(created <= start).order_by(created.desc()).limit(most - len(later))
        return [*reversed(self._kept(query)), *later]

    @despite_damage
    def earlier_runs(self, snapshot: Snapshot) -> tuple[EarlierRun, ...]:
        with self.database.reading() as connection:
            return pipeline_runs.earlier_runs(connection, snapshot)

    @despite_damage
    def may_have_an_eta(self, snapshot: Snapshot) -> bool:
        with self.database.reading() as connection:
            return pipeline_runs.may_have_an_eta(connection, snapshot)

    @despite_damage
    def usual(self, address: str, stage: StageKey) -> UsualDuration | None:
        """Of such jobs in the latest completed flows, whichever flow they were part of."""
        query = sql.select(*stages.c["jobs", "running"]).join(flows)
        query = query.where(stages.c.queue == stage[0], stages.c.name == stage[1])
        query = query.where(flows.c.broker == address).order_by(flows.c.created_at.desc())
        if not (rows := self._rows(query.limit(5 * RUNS_COMPARED))):
            return None
        return UsualDuration(
            jobs=sum(row.jobs for row in rows), slowest=max(row.running for row in rows)
        )

    def _rows(self, query: sql.Executable) -> list[Any]:
        with self.database.reading() as connection:
            return list(connection.execute(query))

    def _kept(self, query: sql.Executable) -> list[KeptFlow]:
        now = datetime.now(UTC)
        return [_kept_flow(row, now) for row in self._rows(query)]


def id_of(flow: KeptFlow) -> int:
    return int(flow.run.removeprefix("run-"), 16)


def _on(address: str) -> tuple[sql.ColumnElement[bool], ...]:
    return flows.c.broker == address, flows.c.left_at.is_(None), ~flows.c.vanished


def _kept_flow(row: Any, now: datetime) -> KeptFlow:
    fields = row.summary | {
        "run": run_name(row.id),
        "broker": row.broker,
        "changed_at": row.changed_at,
        "on_broker": not (row.left_at or row.vanished),
        "vanished": row.vanished,
        "duration": row.duration,
        "age": max(now - row.created_at, timedelta()),
        "time_left": None,
    }
    if fields.get("error") and (error := mask_credentials(fields["error"])) != fields["error"]:
        # An earlier release stored it. Its other words quote parts that cannot be recognised.
        words = one_line(without_bodies(error), 300)
        fields |= {"error": error, "detail": words, "headline": words, "error_message": None}
    if fields.get("error") and not fields.get("error_message"):  # Version 1 did not store it.
        fields["error_message"] = pattern_words(pattern_of(fields["error"]))
    if row.vanished and row.status == "running":
        fields |= {"status": "unknown", "cause": None, "detail": ""}
    if fields["on_broker"] and fields["expires_at"]:
        fields["time_left"] = max(datetime.fromisoformat(fields["expires_at"]) - now, timedelta())
    return KeptFlow(**fields)
