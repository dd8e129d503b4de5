"""Keeps what is opened, searched for and written by clicking in one explorer."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, NamedTuple, TypeVar, cast

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.door import door_of
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.recorder import Recorder
from bqflow_widget.api.watch import Update
from bqflow_widget.errors import BqflowError, BrokerUnavailable, NotRecorded
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.wording import clock, one_line
from bqflow_widget.investigations.entries import Entry, EntryOutcome
from bqflow_widget.investigations.file import LOCK
from bqflow_widget.investigations.keys import call_key, shown_arguments
from bqflow_widget.investigations.matching import ReadMatch
from bqflow_widget.investigations.notebook import current_cell
from bqflow_widget.protocols.calls import Call

T = TypeVar("T")
_Broker = TypeVar("_Broker", bound=Broker)

FLOW_READS = ("flow", "refresh", "wait", "wait_until_done", "watch", "watch.checks")
_FLOW_LISTS = ("flows", "jobs.flows", "overview")
_SUBJECTS = {
    "flow": "this flow",
    "flows": "a list of all flows",
    "overview": "an overview",
    "find": "this search",
    "details": "this job's log",
}
_LOG_INTERVAL = timedelta(seconds=30)
NO_BROKER = "This explorer has no broker to ask."


class Reading(NamedTuple, Generic[T]):
    value: T
    entry: Entry | None = None
    """The entry that gave it. None if the broker did."""


@dataclass
class _Request:
    fresh: bool
    beside: Entry | None
    answered_by: Entry | None = None


_request = ContextVar[_Request | None]("explorer_request", default=None)


class ExplorerRecorder(Recorder):
    """An explorer that an earlier run has recorded answers from the file, until it is `live`.

    Only a call inside `read` can be answered from the file, since its caller can say so. A preview
    or a write is always new: somebody is about to confirm it, or has just done so.
    """

    def __init__(self, of_cells: Recorder, arguments: Mapping[str, object]) -> None:
        super().__init__(of_cells.recording, of_cells.operator, of_cells.source)
        self.name = one_line(self._file.path.name, 60)
        self.on_warning: Callable[[str], object] = lambda message: None
        self._stepped_to: Entry | None = None
        self._last_status = ""
        self._logs_kept: dict[tuple[object, ...], datetime] = {}
        with LOCK:
            self._file.load()
            self._run.enter(current_cell())
            self._explorers = len(self._run.place.explorers)
            self._explorer, was_recorded = self._run.open_explorer(
                call_key(Call("explore", arguments))
            )
            last_click = self._run.position.click
        self.live = not was_recorded and self.source is not None
        if was_recorded:
            self.restore_record(last_click)

    @property
    def entries(self) -> list[Entry]:
        with LOCK:
            self._file.load()
            return list(self._file.entries.values())

    def read(
        self, ask: Callable[[], T], *, fresh: bool = False, beside: Entry | None = None
    ) -> Reading[T]:
        """Only the broker answers a `fresh` call, and only the file one `beside` an entry."""
        request = _Request(fresh, beside)
        token = _request.set(request)
        try:
            return Reading(ask(), request.answered_by)
        finally:
            _request.reset(token)

    def step_to(self, entry: Entry) -> None:
        """Later clicks get the readings that are nearest to this entry."""
        self._stepped_to, self.live = entry, False

    def next_refresh(self, flow: Flow, after: Entry) -> Entry | None:
        """This explorer's next recorded reading of that flow."""
        wanted = call_key(Call("refresh", {"flow": flow.root.key})), self._explorer
        later = (e for e in self.entries if e.number > after.number and e.outcome == "answered")
        return next((e for e in later if (e.key, (e.explorer, e.position)) == wanted), None)

    def when(self, entry: Entry) -> str:
        return f"From {self.name}, read at {clock(entry.at)}"

    def call(self, call: Call, work: Callable[[], T]) -> T:
        if call.name == "why":  # It stands in for a flow that is loading, and that flow is kept.
            return work()
        request = _request.get()
        if call.name != "flow" or request is None:
            return super().call(call, work)
        if not self.live and (flow := self._recorded_flow(call, request)):
            return cast(T, flow)
        try:
            return super().call(call, work)
        except NotRecorded:
            if self.live and (flow := self._recorded_flow(call, request)):
                return cast(T, flow)
            raise

    def _recorded_flow(self, call: Call, request: _Request) -> Flow | None:
        """A flow may be in the file under another of its jobs, or as part of a list."""
        entries, job_id, queue = self.entries, call.arguments["job_id"], call.arguments["queue"]
        with LOCK:
            if not self._stepped_to and self._run.match_click(call_key(call), self._explorer):
                return None
        holders = [e for e in entries if e.name in (*FLOW_READS, *_FLOW_LISTS)]
        for entry in self._nearest_first(holders, self._stepped_to):
            answer = self.recording.answer(entry)
            for snapshot in (*snapshots_in(entry, answer), *_plain_jobs_in(answer, job_id)):
                jobs = snapshot.jobs
                by_id = (job.id == job_id and queue in (None, job.queue) for job in jobs.values())
                if job_id in jobs or any(by_id):
                    request.answered_by = entry
                    return Flow(snapshot)
        return None

    def _nearest_first(self, entries: Iterable[Entry], anchor: Entry | None) -> list[Entry]:
        """By the writes that lie between. With no anchor, from this explorer's first entry."""
        with LOCK:
            every = list(self._file.entries.values())
        own = (e.number for e in every if (e.explorer, e.position) == self._explorer)
        here = anchor.number if anchor else next(own, max(self._explorer[1]))
        writes = [e.number for e in every if e.is_write]

        def distance(entry: Entry) -> tuple[int, bool, bool, int]:
            first, last = sorted([entry.number, here])
            between = sum(first < number <= last for number in writes)
            return between, entry.name in _FLOW_LISTS, entry.number < here, last - first

        return sorted(entries, key=distance)

    def _asked(self, call: Call, key: str) -> Entry:
        return Entry(
            at=datetime.now(UTC),
            name=call.name,
            arguments=shown_arguments(call),
            kind=call.kind,
            outcome="unknown",
            key=key,
            position=self._explorer[1],
            explorers=self._explorers,
            explorer=self._explorer[0],
            run=self._run.id,
            writable=self.operator.guard.writable,
        )

    def _match_read(self, asked: Entry) -> ReadMatch:
        request = _request.get()
        if request is None or request.fresh:
            return ReadMatch()
        if anchor := request.beside or (None if self.live else self._stepped_to):
            same_call = (e for e in self._file.entries.values() if e.key == asked.key)
            recorded = next(iter(self._nearest_first(same_call, anchor)), None)
        else:
            recorded = self._run.match_click(asked.key, self._explorer)
        if request.beside and not recorded:
            how = " Refresh reads the flow and the log as they are now." if self.source else ""
            raise NotRecorded(self._lacks(asked) + how)
        is_new = not request.beside and (self.live or asked.kind == "refresh")
        return ReadMatch(fallback=recorded) if is_new else ReadMatch(recorded)

    def _match_write(self, asked: Entry) -> None:
        return None

    def _played_back(self, entry: Entry, asked: Entry | None = None, is_match: bool = True) -> Any:
        answer = self.recording.answer(entry)
        if isinstance(answer, BqflowError):
            raise dated(answer, self.when(entry))
        if request := _request.get():
            request.answered_by = entry
        return answer

    def _keep_read(self, asked: Entry, outcome: EntryOutcome, answer: object) -> None:
        self.live |= asked.kind == "refresh" and asked.name in FLOW_READS
        if not self._is_repeat(asked, answer):
            super()._keep_read(asked, outcome, answer)

    def _is_repeat(self, asked: Entry, answer: object) -> bool:
        """Live reads the flow several times a second, and a running job's log every few."""
        if isinstance(answer, JobDetails):
            job = answer.job.key, answer.job.state, answer.job.attempts
            if job in self._logs_kept and asked.at - self._logs_kept[job] < _LOG_INTERVAL:
                return True
            self._logs_kept[job] = asked.at
            return False
        if asked.name.startswith("watch"):
            if not isinstance(answer, Update) or answer.flow.why().status == self._last_status:
                return True
            self._last_status = answer.flow.why().status
        elif isinstance(answer, Flow):
            self._last_status = answer.why().status
            self._logs_kept.clear()
        return False

    def _passed(self, entry: Entry, *, is_new: bool) -> None:
        self.live |= entry.is_write

    def _warn(self, message: str) -> None:
        self.on_warning(message)

    def _not_recorded(self, asked: Entry, error: BqflowError) -> BqflowError:
        request = _request.get()
        if not isinstance(error, BrokerUnavailable):
            return error
        if request is None or request.fresh:
            return error if self.source else NotRecorded(NO_BROKER)
        return NotRecorded(f"{self._lacks(asked)} " + (error.message if self.source else NO_BROKER))

    def _lacks(self, asked: Entry) -> str:
        return f"{self.name} does not have {_SUBJECTS.get(asked.name, 'this reading')}."


def dated(error: BqflowError, when: str) -> BqflowError:
    """The same error, whose message now ends with when it was raised."""
    error.args = (f"{error} ({when}.)",)
    if plain := vars(error).get("plain"):
        vars(error)["plain"] = f"{plain} ({when}.)"
    return error


def snapshots_in(entry: Entry, answer: object) -> list[Snapshot]:
    flow = answer.flow if isinstance(answer, Update) else answer
    if isinstance(flow, Flow):
        return [analysis_of(flow).snapshot]
    if isinstance(answer, Survey):
        return [each.snapshot for each in answer.flows]
    return list(answer[0]) if entry.name in _FLOW_LISTS and isinstance(answer, tuple) else []


def _plain_jobs_in(answer: object, job_id: str) -> list[Snapshot]:
    """Those with this id or key, each as a flow of one."""
    return [
        each.snapshot.model_copy(update={"root": key, "start": key, "jobs": {key: job}})
        for each in (answer.plain if isinstance(answer, Survey) else ())
        for key, job in each.snapshot.jobs.items()
        if job_id in (key, job.id)
    ]


def for_explorer(
    broker: _Broker, arguments: Mapping[str, object]
) -> tuple[_Broker, ExplorerRecorder | None]:
    """The broker that an explorer is to use. `arguments` are those that say what it opens on."""
    door = copy(door_of(broker))
    if not isinstance(door.recorder, Recorder):
        return broker, None
    door.recorder = recorder = ExplorerRecorder(door.recorder, arguments)
    own = copy(broker)
    own._door = door
    return own, recorder
