"""What every connection can do: read flows, list them and watch them."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any, Self, TypeVar

from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.door import Door, HasDoor
from bqflow_widget.api.files import pinned
from bqflow_widget.api.flow import Flow, analysis_of, flow_of
from bqflow_widget.api.flow_list import FlowFilter, FlowList, without_replaced
from bqflow_widget.api.history import History, queries_of, unopened_history
from bqflow_widget.api.job_list import JobList, jobs_reader
from bqflow_widget.api.job_query import job_query
from bqflow_widget.api.pasted import (
    Seconds,
    clean_id,
    clean_queue,
    clean_text,
    seconds,
    whole_number,
)
from bqflow_widget.api.waiting import FlowFailed, is_decided, wait_for
from bqflow_widget.api.watch import POLL_SECONDS, Watch
from bqflow_widget.errors import InvalidInput, JobNotFound
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.job import State
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.summary import summarise
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST, ErrorGroup, Status, Verdict
from bqflow_widget.histories.earlier_runs import may_have_an_eta, reading_with_lost_failures
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.flow_listing import list_flows
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.job_search import LIMIT, SCAN_LIMIT, Found, find_jobs
from bqflow_widget.reading.load import LARGEST_MAX_JOBS, MAX_JOBS, load_flow
from bqflow_widget.reading.reload import reload_flow
from bqflow_widget.reading.schedulers import find_scheduler
from bqflow_widget.reading.seen_failures import with_seen_failures
from bqflow_widget.reading.unfinished import load_unfinished

FLOWS_LIMIT = 50_000


class ReadingBroker(HasDoor):
    """Methods that take `cancel`, an event, raise `Cancelled` soon after it is set."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._door = Door(backend)
        self._history: History | None = None

    @property
    def address(self) -> str:
        """The URL, without credentials."""
        return self._door.source.address

    @property
    def kind(self) -> str:
        """The broker's product name."""
        return self._door.source.kind

    @property
    def has_credentials(self) -> bool:
        return self._backend.has_credentials

    @property
    def history(self) -> History | None:
        """The one that was given to `connect`."""
        return self._history

    def flow(
        self,
        job_id: str | int,
        queue: str | None = None,
        max_jobs: int = MAX_JOBS,
        pin: str | PathLike[str] | None = None,
        *,
        payloads: bool = True,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Flow:
        """The whole flow that the job belongs to.

        With `pin`, the first call saves the flow to that file, and later calls load it from
        there with no network. `payloads=False` leaves out data, results and logs.
        """
        key, queue = clean_id(job_id), clean_queue(queue)
        limit = whole_number(max_jobs, "max_jobs", LARGEST_MAX_JOBS)
        arguments = {
            "job_id": key,
            "queue": queue,
            "max_jobs": None if limit == MAX_JOBS else limit,
            "payloads": None if payloads else False,
        }

        def fetch() -> Flow:
            task = Task(progress, cancel)
            return self._door.call(
                Call("flow", arguments), lambda: self._load(task, key, queue, limit, payloads)
            )

        return fetch() if pin is None else pinned(pin, key, queue, fetch)

    def why(
        self,
        job_id: str | int,
        queue: str | None = None,
        *,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Verdict:
        """The status and blockers of `flow(job_id).why()`, from the flow's unfinished part alone.

        Unless it has an `eta`, its `counts` leave out completed jobs and whatever lies below them.
        A scheduler's id gives the verdict on that scheduler.
        """
        key, queue, task = clean_id(job_id), clean_queue(queue), Task(progress, cancel)

        def read() -> Flow:
            flow = Flow(load_unfinished(self._backend, task, key, queue, usual=self._door.usual))
            if self._failures_in_history(flow):  # They may lie below a completed job.
                return self._load(task, key, queue, payloads=False)
            part, history = analysis_of(flow).snapshot, self._door.history
            # An estimate needs the flow's shape, and the finished jobs' times.
            if flow.why().status == "running" and may_have_an_eta(part, history):
                return self._load(task, key, queue, payloads=False)
            return flow

        try:
            return self._door.call(Call("why", {"job_id": key, "queue": queue}), read).why()
        except JobNotFound as missing:
            if isinstance(missing.scheduler, Scheduler):
                return missing.scheduler.why()
            raise

    def scheduler(
        self, scheduler_id: str, queue: str | None = None, *, cancel: threading.Event | None = None
    ) -> Scheduler:
        """A BullMQ job scheduler or repeatable job, or a Bunqueue cron."""
        name, queue = clean_text(scheduler_id, "The scheduler's id"), clean_queue(queue)

        def read() -> Scheduler:
            reader = self._backend.reader(Task(cancel=cancel), payloads=False)
            return find_scheduler(reader, name, queue, self._backend.source.patience)

        return self._door.call(Call("scheduler", {"scheduler_id": name, "queue": queue}), read)

    def refresh(
        self,
        flow: Flow,
        *,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Flow:
        """The same flow as it is now, even if the job that it was opened by has left it."""
        if not isinstance(flow, Flow):
            raise InvalidInput("refresh() takes a Flow. For a job id, use broker.flow(id).")
        call = Call("refresh", {"flow": flow.root.key}, "refresh")
        return self._door.call(call, lambda: self._reload(Task(progress, cancel), flow))

    def details(
        self, key: str, *, queue: str | None = None, cancel: threading.Event | None = None
    ) -> JobDetails:
        """One job as it is now, with its logs and the broker's own record of it."""
        key, queue = clean_id(key), clean_queue(queue)

        def read() -> JobDetails:
            reader = self._backend.reader(Task(cancel=cancel))
            job = reader.find(key, queue)
            return JobDetails(job, reader.logs(job.key), reader.raw(job.key))

        return self._door.call(Call("details", {"key": key, "queue": queue}), read)

    def flows(
        self,
        status: Status | Collection[Status] | None = None,
        queue: str | None = None,
        name: str | None = None,
        older_than: Seconds | None = None,
        newer_than: Seconds | None = None,
        *,
        limit: int = FLOWS_LIMIT,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> FlowList:
        """The flows on the broker, worst first. The filters are those of `FlowList.filter`.

        It scans up to `limit` jobs. For stuck and failed flows alone, healthy jobs do not count.
        """
        wanted = FlowFilter(status, queue, name, older_than, newer_than)
        most = whole_number(limit, "limit", LARGEST_MAX_JOBS)
        judged: list[Analysis] = []

        def read() -> tuple[list[Snapshot], list[Finding]]:
            found = list_flows(
                self._backend,
                Task(progress, cancel),
                most,
                statuses=wanted.statuses,
                queue=clean_queue(queue),
                usual=self._door.usual,
            )
            judged.extend(found.judged)
            return found.flows, found.notes

        arguments = {**wanted.arguments, "limit": None if most == FLOWS_LIMIT else most}
        with gc_less_often():
            snapshots, notes = self._door.call(Call("flows", arguments), read)
            known = {id(each.snapshot): each for each in judged}
            analyses = [known.get(id(flow)) or Analysis(flow) for flow in snapshots]
            read_jobs = jobs_reader(analyses, self._door)
            return wanted.apply(without_replaced(summarise(snapshots, analyses), notes, read_jobs))

    def find(
        self,
        text: str | int | None = None,
        *,
        data: Mapping[str, Any] | None = None,
        queue: str | None = None,
        name: str | None = None,
        state: State | Collection[State] | None = None,
        error: str | ErrorGroup | None = None,
        limit: int = LIMIT,
        scan_limit: int = SCAN_LIMIT,
        so_far: Callable[[JobList], object] | None = None,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> JobList:
        """Up to `limit` jobs, in a flow or not, that meet every condition given. Case is ignored.

        `text` is part of a job's id, name, data or error, and `name` and `error` are part of
        those. `data` maps dotted paths to whole values; 1042 and "1042" match each other.
        An `ErrorGroup` as `error` matches the jobs of exactly that group, in any flow.
        `so_far` gets the list each time that it grows. At most `scan_limit` jobs are searched.
        """
        query = job_query(text, data, queue, name, state, error)
        most = whole_number(limit, "limit", LARGEST_MAX_JOBS)
        most_scanned = whole_number(scan_limit, "scan_limit", 10 * SCAN_LIMIT)
        task = Task(progress, cancel)

        def listed(found: Found) -> JobList:
            coverage = Coverage(tuple(found.notes))
            return JobList(found.matches, coverage, found.scanned, self._door)

        tell = None if so_far is None else lambda found: so_far(listed(found))
        arguments = {
            **{name: value for name, value in asdict(query).items() if value},
            "limit": None if most == LIMIT else most,
            "scan_limit": None if most_scanned == SCAN_LIMIT else most_scanned,
        }

        def search() -> Found:
            return find_jobs(self._backend.reader(task), task, query, most, most_scanned, tell)

        return listed(self._door.call(Call("find", arguments), search))

    def watch(self, flow: Flow | str | int, *, poll: Seconds = POLL_SECONDS) -> Watch:
        """Follows a flow, or the flow of a job id. Use it in a `with` block, and iterate it."""
        interval = seconds(poll, "poll")
        return Watch(self._door, flow if isinstance(flow, Flow) else self.flow(flow), interval)

    def wait(
        self,
        flow: Flow | str | int,
        until: Status | Collection[Status] = ("done", "failed", "stuck"),
        *,
        timeout: Seconds = 60,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Flow:
        """The flow, once its status is one of `until`: by default, once waiting cannot help."""
        statuses = FlowFilter(until).statuses or STATUSES_WORST_FIRST
        call = Call("wait", {"flow": _key_of(flow), "until": statuses}, "refresh")
        return self._wait(
            call, flow, lambda seen: seen.status in statuses, timeout, progress, cancel
        )

    def wait_until_done(
        self,
        flow: Flow | str | int,
        *,
        timeout: Seconds = 60,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Flow:
        """For tests and scripts: the finished flow, or `FlowFailed` as soon as it cannot finish.

        A flow that lacks only workers is waited for, since they may still be starting.
        """
        call = Call("wait_until_done", {"flow": _key_of(flow)}, "refresh")
        ended = self._wait(call, flow, is_decided, timeout, progress, cancel)
        if ended.why().status != "done":
            raise FlowFailed(str(ended.why()), ended)
        return ended

    def _load(
        self,
        task: Task,
        key: str,
        queue: str | None = None,
        limit: int = MAX_JOBS,
        payloads: bool = True,
    ) -> Flow:
        usual = self._door.usual
        flow = flow_of(load_flow(self._backend, task, key, queue, limit, payloads, usual=usual))
        if earlier := self._failures_in_history(flow):
            reader = self._backend.reader(task, payloads=False)
            return Flow(with_seen_failures(earlier, analysis_of(flow).snapshot, reader))
        return flow

    def _reload(self, task: Task, flow: Flow) -> Flow:
        earlier = analysis_of(flow).snapshot
        current = reload_flow(self._backend, task, earlier, usual=self._door.usual)
        return Flow(with_seen_failures(earlier, current, self._backend.reader(task)))

    def _failures_in_history(self, flow: Flow) -> Snapshot | None:
        """The history's reading of the flow, if it has a failed job that this reading lacks."""
        history, snapshot = self._door.history, analysis_of(flow).snapshot
        return reading_with_lost_failures(snapshot, history) if history else None

    def _wait(
        self,
        call: Call,
        flow: Flow | str | int,
        is_over: Callable[[Verdict], bool],
        timeout: Seconds,
        progress: OnProgress | None,
        cancel: threading.Event | None,
    ) -> Flow:
        limit, task = seconds(timeout, "timeout"), Task(progress, cancel)

        def wait() -> Flow:
            deadline = time.monotonic() + limit
            if isinstance(flow, Flow):
                first = self._reload(task, flow)
            else:
                first = self._load(task, clean_id(flow))
            watch = Watch(self._door, first, POLL_SECONDS, cancel)
            return wait_for(watch, is_over, task, deadline, limit)

        return self._door.call(call, wait)

    def close(self) -> None:
        """Releases the sockets. A later call opens new ones."""
        self._backend.close()

    def __repr__(self) -> str:
        return f"<{self.kind} broker at {self.address or 'no URL'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_Broker = TypeVar("_Broker", bound=ReadingBroker)


def with_history(broker: _Broker, kept: History | str | PathLike[str] | None) -> _Broker:
    if kept is not None:
        broker._history = kept if isinstance(kept, History) else unopened_history(kept)
        broker._door.history = queries_of(broker._history)
    return broker


def _key_of(flow: Flow | str | int) -> str:
    return flow.root.key if isinstance(flow, Flow) else clean_id(flow)
