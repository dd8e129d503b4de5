"""Stores what events told of the jobs that came and went before they could be read."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sql
from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.redaction import mask_snapshot
from bqflow_widget.flow.snapshot import Finding, Source
from bqflow_widget.histories import writing
from bqflow_widget.histories.entries import Entry, JobEvents, hashed, new_id
from bqflow_widget.histories.event_links import EventLinks
from bqflow_widget.histories.missed import Missed
from bqflow_widget.histories.queries import Queries
from bqflow_widget.histories.schema import flows, members
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.reading.capture import bare_snapshot
from bqflow_widget.reading.seen_failures import as_deleted

_CLOCKS_AGREE = timedelta(seconds=0.25)
_FROM_EVENTS = (
    "This flow ended and was removed before it could be read, so it is recorded from the broker's "
    "events. They have no data or options."
)
_INFERRED = " Its links are inferred from when its jobs were added and ended, so it may lack jobs."
_FAILURE_INFERRED = (
    "A job failed and was deleted before it could be read. It is taken for a child in this flow, "
    "because it was added with the flow and failed while its parent was waiting."
)


class Recovered(NamedTuple):
    changed: list[int]
    missed: Missed
    undecided: set[str]
    """The jobs whose flow has not ended, and has not been read yet."""


class _Stored(NamedTuple):
    flow: int
    was_read: bool
    """False if the job was gone by then, and only a link to it was stored."""
    has_vanished: bool


class UnreadJobs:
    def __init__(
        self,
        queries: Queries,
        reader: Reader,
        source: Source,
        seen: Mapping[str, JobEvents],
        listed: Mapping[str, Job],
    ) -> None:
        self._queries, self._reader, self._source = queries, reader, source
        self._seen, self._listed = seen, listed
        self._stored: dict[str, _Stored] = {}
        self._waited_for: defaultdict[str, list[str]] = defaultdict(list)
        self._inferred: set[str] = set()

    def store(self, ended: Collection[str], *, all_listed: bool) -> Recovered:
        """`ended` has jobs that had ended before the listing began."""
        seen = self._seen
        gone = {key for key in ended if key in seen and key not in self._listed}
        parents = {key for key, own in seen.items() if own.was_blocked}
        if not (gone and parents):
            return Recovered([], Missed(), set())
        self._stored = self._look_up(gone | parents)
        roots, unplaced = self._place(gone)
        # A listing has only the jobs of flows, so a plain job may still be there.
        unsure = [key for key in (*self._inferred, *unplaced) if key not in parents]
        unsure += [] if all_listed else roots
        read = self._reader.read(dict.fromkeys(unsure)) if unsure else {}
        gone -= {key for key, job in read.items() if job.state != "missing"}
        for key, needed in self._waited_for.items():
            self._waited_for[key] = [each for each in needed if each in gone]
        now = self._reader.now()
        entries = [*self._whole_flows([key for key in roots if key in gone], now)]
        entries += self._with_failures(gone, now)
        changed = writing.store(self._queries.database, entries, now)
        lost = [seen[key] for key in self._below([k for k in unplaced if k in gone]) if key in gone]
        missed = Missed(len(lost), sum(own.error is not None for own in lost))
        unread = [key for key in self._waited_for if key not in self._stored and key not in ended]
        return Recovered(changed, missed, set(self._below(unread)).difference(unread))

    def _place(self, gone: Collection[str]) -> tuple[list[str], list[str]]:
        """Links the jobs. Gives those that end a flow, and those whose place is in doubt."""
        links = EventLinks(self._seen, {key for key, own in self._stored.items() if own.was_read})
        roots, unplaced = [], []
        for key in sorted(gone, key=lambda key: self._seen[key].number):
            if key in self._stored:
                continue
            own, waiters = self._seen[key], links.waiters(key)
            if waiters.is_doubtful:
                unplaced.append(key)
            elif waiters.keys:
                self._inferred.update([key] if waiters.is_inferred else [])
                for waiter in waiters.keys:
                    self._waited_for[waiter].append(key)
            elif own.was_added_blocked and own.ended_at:
                roots.append(key)
            elif own.was_blocked:
                unplaced.append(key)
        return roots, unplaced

    def _whole_flows(self, roots: Sequence[str], now: datetime) -> Iterator[Entry]:
        kept = grouped(self._listed.values(), lambda job: job.parent) if roots else {}
        for key, children in kept.items():
            if key and key in self._seen and key not in self._listed:
                self._waited_for[key] += [job.key for job in children]
        groups = _merged([list(self._below([root])) for root in roots])
        self._stored |= self._look_up({key for own in groups for key in own} - self._stored.keys())
        for keys in groups:
            if not any(key in self._stored for key in keys):
                yield self._whole_flow(keys, now)

    def _whole_flow(self, keys: Sequence[str], now: datetime) -> Entry:
        jobs = {key: self._job(key) for key in keys if key in self._listed or key in self._seen}
        needs = {key: [each for each in self._needs(key) if each in jobs] for key in jobs}
        linked = [key for needed in needs.values() for key in needed]
        is_tree = len(linked) == len(set(linked)) == len(jobs) - 1
        for key, needed in needs.items():
            if key in self._listed:
                continue
            # It ran, so it had stopped waiting for these.
            failed = {k for k in needed if jobs[key].succeeded and jobs[k].state == "failed"}
            awaited = tuple(each for each in needed if each not in failed)
            children = tuple(needed) if is_tree else ()
            jobs[key] = replace(jobs[key], children=children, depends_on=awaited)
            for each in set(children).difference(self._listed):
                job = replace(jobs[each], parent=key)
                jobs[each] = as_deleted(job, job.error) if each in failed else job
        message = _FROM_EVENTS + ("" if self._seen[keys[0]].waits_for else _INFERRED)
        note = Finding(code="from-events", severity="info", message=message)
        flow = mask_snapshot(bare_snapshot(jobs, keys[0], self._source, now, notes=[note]))
        return Entry(new_id(flow), Analysis(flow), flow.jobs)

    def _with_failures(self, gone: Collection[str], now: datetime) -> Iterator[Entry]:
        """The stored flows, with the children that had failed before the flow was first read."""
        parents = {key: waiter for waiter, needed in self._waited_for.items() for key in needed}
        by_flow: defaultdict[int, list[str]] = defaultdict(list)
        for key in gone:
            own = self._stored.get(key)
            holder = own or self._stored.get(parents.get(key, ""))
            if self._seen[key].error is None or (own and own.was_read):
                continue
            if holder and not holder.has_vanished:
                by_flow[holder.flow].append(key)
        for flow, earlier in self._queries.last_seen(by_flow).items():
            jobs, notes = dict(earlier.jobs), earlier.notes
            for key in by_flow[flow]:
                job = as_deleted(self._job(key), self._seen[key].error)
                if (old := jobs.get(key)) and not old.has_failed:
                    waiter = next((j.key for j in jobs.values() if key in j.children), None)
                    jobs[key] = replace(job, parent=old.parent or waiter)
                elif old is None and (parent := jobs.get(parents.get(key, ""))):
                    jobs[key] = replace(job, parent=parent.key)
                    jobs[parent.key] = replace(parent, children=(*parent.children, key))
                    notes = (*notes, _inferred_failure(key))
            if jobs != earlier.jobs:
                update = {"jobs": jobs, "notes": notes, "captured_at": now}
                whole = mask_snapshot(earlier.model_copy(update=update))
                listed = {key: self._listed[key] for key in jobs if key in self._listed}
                yield Entry(flow, Analysis(whole), whole.jobs | listed)

    def _job(self, key: str) -> Job:
        if job := self._listed.get(key):
            return replace(job, progress_message=None)
        own = self._seen[key]
        return Job(
            key=key,
            id=own.id or key,
            state="missing" if not own.ended_at else "completed" if own.error is None else "failed",
            queue=own.queue,
            name=own.name,
            has_payloads=False,
            error=own.error,
            attempts=int(own.error is not None),
            created_at=own.added_at,
            started_at=own.started_at,
            finished_at=own.ended_at,
        )

    def _needs(self, key: str) -> Sequence[str]:
        if job := self._listed.get(key):
            return list(dict.fromkeys((*job.children, *job.depends_on)))
        announced = self._seen[key].waits_for if key in self._seen else ()
        return list(dict.fromkeys((*announced, *self._waited_for.get(key, ()))))

    def _below(self, keys: Sequence[str]) -> Iterator[str]:
        """These jobs, and then all that they waited for."""
        found, pending = set(keys), list(keys)
        for key in pending:
            yield key
            pending += (new := [each for each in self._needs(key) if each not in found])
            found.update(new)

    def _look_up(self, keys: Collection[str]) -> dict[str, _Stored]:
        """Those that the history has. An earlier run may have had the same key."""
        query = sql.select(
            *members.c["key", "flow", "identity"], *flows.c["changed_at", "vanished"]
        ).join(flows)
        query = query.where(flows.c.broker == self._source.address).order_by(flows.c.changed_at)
        found = {}
        with self._queries.database.reading() as connection:
            for batch in writing.batches(keys):
                named = members.c.by_key.in_([hashed(key) for key in batch])
                for row in connection.execute(query.where(named)):
                    added_at = self._seen.get(row.key, JobEvents()).added_at
                    if added_at is None or row.changed_at >= added_at - _CLOCKS_AGREE:
                        was_read = row.identity != hashed(row.key, None)
                        found[row.key] = _Stored(row.flow, was_read, row.vanished)
        return found


def _merged(groups: Sequence[list[str]]) -> list[list[str]]:
    """A flow in which several jobs run last has a group for each of them."""
    merged: dict[str, list[str]] = {}
    for group in groups:
        others = {id(merged[key]): merged[key] for key in group if key in merged}.values()
        whole = list(dict.fromkeys([*(key for other in others for key in other), *group]))
        merged |= dict.fromkeys(whole, whole)
    return list({id(group): group for group in merged.values()}.values())


def _inferred_failure(key: str) -> Finding:
    return Finding(code="from-events", severity="info", message=_FAILURE_INFERRED, keys=(key,))
