"""One pass over a broker. Jobs are listed, and only the flows that differ are judged and stored."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.graph import Graph, connected
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.redaction import mask_snapshot
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.steps import was_blocked_by_its_worker
from bqflow_widget.flow.wording import count
from bqflow_widget.histories import missed, writing
from bqflow_widget.histories.damage import damage_notes, despite_damage, expire_damage
from bqflow_widget.histories.earlier_runs import usual_times
from bqflow_widget.histories.entries import (
    Entry,
    JobEvents,
    continued,
    ending_in,
    fingerprint_of,
    new_id,
    present_jobs,
    with_own_facts,
    without_cut_off,
)
from bqflow_widget.histories.event_log import EventLog
from bqflow_widget.histories.kept_data import with_kept_data
from bqflow_widget.histories.orphans import left_of, without_its_root
from bqflow_widget.histories.pass_listing import list_members
from bqflow_widget.histories.queries import Queries
from bqflow_widget.histories.regrouping import regroup
from bqflow_widget.histories.unread_jobs import UnreadJobs
from bqflow_widget.protocols.reading import Backend, Reader, Search
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import blocking_jobs, logs_of
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.load import MAX_JOBS, add_later_steps
from bqflow_widget.reading.replays import replays_if_readable
from bqflow_widget.reading.scan import flows_in
from bqflow_widget.reading.seen_failures import with_seen_failures
from bqflow_widget.reading.survey import survey
from bqflow_widget.reading.traversal import Traversal

_SAMPLED_AT_EACH_END = 10
# A job that is removed on completion is gone a moment before its event arrives.
_EVENT_DELAY_SECONDS = 0.3


class CaptureResult(NamedTuple):
    changed: list[int]
    notes: list[Finding]


class Capture:
    def __init__(
        self,
        queries: Queries,
        backend: Backend,
        task: Task,
        *,
        payloads: bool,
        events: EventLog | None = None,
    ) -> None:
        self._queries, self.database = queries, queries.database
        self.database.start()
        self._source, self._task = backend.source, task
        self._survey = partial(survey, backend, task)
        self._address = self._source.address
        self._usual = usual_times(queries, self._address)
        self._reader = backend.reader(task, payloads=payloads)
        self._payloads = payloads
        self._paths = queries.data_paths()
        # Listings stay light: data is read only for the jobs that have changed.
        self._trims = bool(self._paths) and not payloads
        self._data_reader = backend.reader(task) if self._trims else self._reader
        self._have_paths: set[int] = set()
        self._read_from = self._reader.now()
        self._notes: dict[Finding, None] = {}
        self._found: set[int] = set()
        self._unread: set[int] = set()
        self._events = events
        self._jobs_read: dict[str, Job] = {}

    @gc_less_often()
    @despite_damage
    def everything(self, limit: int, surveyed: Callable[[], Survey] | None = None) -> CaptureResult:
        """A caller that needs a survey anyway gives it as `surveyed`."""
        if self._address not in self._queries.regrouped:
            regroup(self._queries, self._address)
            self._queries.regrouped.add(self._address)
        known = writing.listed_flows(self.database, self._address)
        self._read_from = self._reader.now()
        passed_at, _ = self._queries.passes().get(self._address, (None, []))
        surveyed = surveyed or partial(self._survey, limit=limit, usual=self._usual)
        ended = self._events.settled() if self._events else set()
        search = list_members(self._reader, limit, known, passed_at, surveyed)
        jobs = {job.key: job for job in search.jobs}
        self._notes |= dict.fromkeys(note for note in search.notes if not note.keys)
        if self._events:
            queues = {*search.queues, *(job.queue for job in search.jobs if job.queue)}
            self._events.follow(queues, self._read_from)
            self._notes |= dict.fromkeys(self._events.gaps(jobs))
        fresh, due = self._differences(known, jobs)
        due |= self._replayed(known, jobs) | self._lacking_data(known, jobs)
        if search.exhaustive:
            fresh = list(_without_leftovers(fresh, jobs))
        resting: defaultdict[int, list[int]] = defaultdict(list)
        for flow, stored in known.items():
            if stored.situation is not None and flow not in due:
                resting[stored.situation].append(flow)
        # A queue can stop with no job changing. Flows in one situation are judged by a sample.
        size = _SAMPLED_AT_EACH_END
        samples = {key: {*alike[:size], *alike[-size:]} for key, alike in resting.items()}
        due.update(*samples.values())
        changed = self._record(fresh, {flow: known[flow] for flow in due}, jobs, search)
        moved = [key for key, sample in samples.items() if not sample.isdisjoint(changed)]
        if rest := {f: known[f] for key in moved for f in resting[key] if f not in due}:
            changed += self._record([], rest, jobs, search)
        if self._events and ended:
            changed = [*{*changed, *self._store_unread(self._events, ended, jobs, search)}]
        if self._unread:
            message = f"{count(len(self._unread), 'flow')} could not be read, and may have changed."
            self._notes[ReadGap.UNREADABLE.note(message)] = None
        stay = self._found | self._unread
        left = [
            flow
            for flow, stored in known.items()
            if flow not in stay and (flow in due or jobs.keys().isdisjoint(stored.fingerprints))
        ]
        notes = list(self._notes)
        writing.end_pass(self.database, self._address, self._reader.now(), left, notes)
        if damaged := damage_notes(self.database):
            expire_damage(self.database)
        return CaptureResult(changed, [*notes, *damaged])

    @despite_damage
    def new_flows(self, keys: Collection[str]) -> list[int]:
        """Stores the flows of jobs that were just added."""
        self._read_from = self._reader.now()
        # With their data at once, since they may be removed before a second read.
        read = self._data_reader.read(dict.fromkeys(keys))
        linked = present_jobs(job for job in read.values() if _is_linked(job))
        held = writing.flows_holding(self.database, self._address, linked.values())
        if not (seeds := [job for key, job in linked.items() if key not in held]):
            return []
        traversal = self._traversal(seeds, self._data_reader)
        return self._store(self._identified(self._flows(traversal, add_later_steps(traversal))), ())

    def _store_unread(
        self, events: EventLog, ended: set[str], jobs: Mapping[str, Job], search: Search
    ) -> list[int]:
        source = self._reader.source(self._source)
        unread = UnreadJobs(self._queries, self._reader, source, events.by_job(), jobs)
        changed, lost, undecided = unread.store(ended, all_listed=search.exhaustive)
        if lost.jobs:
            missed.add(self.database, self._address, self._read_from, lost)
            self._notes[lost.note()] = None
        events.account_for(ended - undecided, lost.jobs)
        return changed

    def _differences(
        self, known: Mapping[int, writing.Listed], jobs: Mapping[str, Job]
    ) -> tuple[list[Job], set[int]]:
        """The jobs that are new or have changed, and the known flows to read again."""
        now, fingerprints = self._read_from, {key: fingerprint_of(job) for key, job in jobs.items()}
        timed = {
            key
            for key, job in jobs.items()
            if job.state == "active"
            or (job.state == "delayed" and (job.due_at or now) <= now)
            or was_blocked_by_its_worker(job)
        }
        same: set[str] = set()
        due = set()
        for flow, stored in known.items():
            unchanged = [
                key for key, own in stored.fingerprints.items() if fingerprints.get(key) == own
            ]
            same.update(unchanged)
            if len(unchanged) < len(stored.fingerprints):
                moved = len(unchanged) < sum(key in jobs for key in stored.fingerprints)
                if moved or not (stored.settled or all(key in jobs for key in stored.awaited)):
                    due.add(flow)
            if not (stored.settled or timed.isdisjoint(unchanged)):
                due.add(flow)
        return [job for key, job in jobs.items() if key not in same], due

    def _replayed(self, known: Mapping[int, writing.Listed], jobs: Mapping[str, Job]) -> set[int]:
        """A replay changes no job of the old flow, so no listing shows it."""
        asked = {
            key: flow
            for flow, stored in known.items()
            if not stored.settled
            and (key := next(filter(jobs.__contains__, stored.fingerprints), None))
        }
        return {asked[key] for key in replays_if_readable([jobs[k] for k in asked], self._reader)}

    def _lacking_data(
        self, known: Mapping[int, writing.Listed], jobs: Mapping[str, Job]
    ) -> set[int]:
        """The flows that were stored before a path was chosen, and can still be read."""
        self._have_paths = {
            flow for flow, stored in known.items() if writing.covers(stored.data_paths, self._paths)
        }
        lacking = known.keys() - self._have_paths
        return {flow for flow in lacking if not jobs.keys().isdisjoint(known[flow].fingerprints)}

    def _record(
        self,
        fresh: Sequence[Job],
        due: Mapping[int, writing.Listed],
        jobs: Mapping[str, Job],
        search: Search,
    ) -> list[int]:
        seeds = {job.key: job for job in fresh}
        seeds |= {
            key: jobs[key] for stored in due.values() for key in stored.fingerprints if key in jobs
        }
        # A listing can miss a job that moves, so only a read of the job shows that it is gone.
        unlisted = {key: f for f, own in due.items() for key in own.awaited if key not in jobs}
        read = self._reader.read(dict.fromkeys(unlisted)) if unlisted else {}
        self._unread.update(unlisted[key] for key in unlisted if read[key].state == "unavailable")
        seeds |= present_jobs(read.values())
        flows = self._flows(self._traversal(seeds.values(), self._reader), search) if seeds else []
        found = {key for flow in flows for key in present_jobs(flow.jobs.values())}
        gone = {key for own in due.values() for key in own.awaited} - found
        if self._events and gone:
            seen = self._events.by_job()
            if not all(key in seen and seen[key].ended_at for key in gone):
                self._task.sleep(_EVENT_DELAY_SECONDS)
        return self._store(self._identified(flows), due)

    def _traversal(self, seeds: Collection[Job], reader: Reader) -> Traversal:
        most = max(MAX_JOBS, 2 * len(seeds))
        traversal = Traversal(reader, self._task, self._source, most)
        traversal.expand(seeds)
        return traversal

    def _flows(self, traversal: Traversal, search: Search) -> list[Snapshot]:
        flows, notes = flows_in(traversal, search, self._usual)
        self._jobs_read |= present_jobs(traversal.jobs.values())
        self._notes |= dict.fromkeys(note for note in notes if note.code != ReadGap.ROOT_GONE)
        return [with_own_facts(flow) for flow in flows]

    def _identified(self, flows: Sequence[Snapshot]) -> dict[int, Snapshot]:
        """A flow goes on under its id when its root is removed."""
        roots = [flow.jobs[flow.root] for flow in flows]
        held = writing.flows_holding(self.database, self._address, roots)
        ids = [new_id(flow) for flow in flows]
        taken, found = set(ids), {}
        for own, flow in zip(ids, flows, strict=True):
            earlier, root = held.get(flow.root, set()), flow.jobs[flow.root]
            if own in earlier or not earlier:
                found[own] = flow
            elif free := earlier - taken:
                found[min(free)] = flow
                taken.add(min(free))
            elif not root.parent and len(flow.jobs) > 1:  # It was detached from its flow.
                found[own] = flow
        return found

    def _store(self, read: Mapping[int, Snapshot], due: Collection[int]) -> list[int]:
        self._found.update(read)
        changed: list[int] = []
        seen = self._events.by_job() if self._events and due else {}
        for batch in writing.batches({*read, *due} - self._unread):
            self._task.report("Storing flows", len(changed))
            earlier = self._queries.last_seen(batch)
            current, lacking = self._with_data({f: read[f] for f in batch if f in read}, earlier)
            paths = dict.fromkeys(current.keys() - lacking, self._paths)
            entries = [
                entry._replace(data_paths=paths.get(flow, ()))
                for flow in batch
                if (entry := self._entry(flow, earlier.get(flow), current.get(flow), seen))
            ]
            changed += writing.store(self.database, entries, self._read_from)
        return changed

    def _with_data(
        self, flows: dict[int, Snapshot], earlier: Mapping[int, Snapshot]
    ) -> tuple[dict[int, Snapshot], set[int]]:
        """Also gives the flows whose data could not be read, which the next pass tries again."""
        if not self._trims:
            return flows, set()
        stored = {flow: earlier[flow] for flow in earlier.keys() & self._have_paths}
        return with_kept_data(flows, stored, self._paths, self._data_reader)

    def _entry(
        self,
        flow: int,
        earlier: Snapshot | None,
        current: Snapshot | None,
        seen: Mapping[str, JobEvents],
    ) -> Entry | None:
        if current and self._payloads:
            logs = logs_of(blocking_jobs(Graph(current)), self._reader, {})
            current = current.model_copy(update={"logs": logs})
        elif current:
            current = _without_progress_messages(current)
        # An earlier release stored its readings as they were.
        earlier, current = (each and mask_snapshot(each) for each in (earlier, current))
        if earlier is None:
            return Entry(flow, Analysis(current), current.jobs) if current else None
        if current and any(job.problem == "unreadable" for job in current.jobs.values()):
            self._unread.add(flow)
            return None
        now = current.captured_at if current else self._reader.now()
        if snapshot := continued(earlier, current, seen, now):
            announced = partial(ending_in, seen, earlier)
            whole = with_seen_failures(earlier, snapshot, self._reader, announced)
            if whole is not snapshot:  # The broker's events quote errors as they were.
                whole = mask_snapshot(whole)
            linked = without_cut_off(whole.jobs, earlier, current.jobs if current else ())
            whole = whole.model_copy(update={"jobs": linked})
            listed = present_jobs(current.jobs.values()) if current else {}
            return Entry(flow, Analysis(whole), whole.jobs | listed)
        if current and current.replays:
            earlier = earlier.model_copy(update={"replays": current.replays})
        left = left_of(earlier, self._jobs_read, payloads=self._payloads)
        left |= present_jobs(current.jobs.values()) if current else {}
        entry = Entry(flow, Analysis(earlier), earlier.jobs | left, vanished_at=now)
        if not left:
            return entry
        self._found.add(flow)
        last = self._queries.last_orphans([flow]).get(flow, earlier)
        last = max(last, earlier, key=lambda each: each.captured_at)
        orphans = mask_snapshot(without_its_root(last, current, left, seen, now))
        return entry._replace(orphans=orphans, left=left.keys())


def _is_linked(job: Job) -> bool:
    return bool(job.parent or job.children or job.depends_on or job.state == BLOCKED)


def _without_progress_messages(flow: Snapshot) -> Snapshot:
    """A handler may put any of its data there."""
    bare = {
        key: replace(job, progress_message=None)
        for key, job in flow.jobs.items()
        if job.progress_message
    }
    return flow.model_copy(update={"jobs": {**flow.jobs, **bare}}) if bare else flow


def _without_leftovers(fresh: Iterable[Job], listed: Mapping[str, Job]) -> Iterator[Job]:
    """Completed jobs under a parent that was removed are no flow, and would cost a read a pass."""
    for part in connected({job.key: job for job in fresh}):
        jobs = part.values()
        cut_off = any(
            j.parent and j.parent not in listed and j.parent not in j.depends_on for j in jobs
        )
        if not (cut_off and all(job.succeeded for job in jobs)):
            yield from jobs
