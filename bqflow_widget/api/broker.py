"""A connection to a broker of any kind."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from bqflow_widget.actions.catalog import NEVER_OFFERED
from bqflow_widget.actions.flow_removal import RemovedFlow
from bqflow_widget.actions.guard import Guard
from bqflow_widget.actions.operator import Operator
from bqflow_widget.actions.record import ActionEntry, ActionRecord
from bqflow_widget.api.checkup import Checkup, examine
from bqflow_widget.api.creating import CreatingBroker
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.api.overview import Overview
from bqflow_widget.api.pasted import clean_id, clean_queue, whole_number
from bqflow_widget.api.reading import ReadingBroker
from bqflow_widget.api.removing import FlowRemover
from bqflow_widget.api.repair import Repair, RepairTarget, repair_of
from bqflow_widget.api.replaying import Replayer, checked_replay_options
from bqflow_widget.creation import checks
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.plan import Dialect
from bqflow_widget.creation.replay import ReplayOptions
from bqflow_widget.creation.replay_source import ReplaySource
from bqflow_widget.errors import ConfirmationRequired, InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.action import NeverOffered, WriteRules
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.protocols.writing import Creator, Writer
from bqflow_widget.reading.load import LARGEST_MAX_JOBS
from bqflow_widget.reading.survey import SURVEY_LIMIT, survey
from bqflow_widget.reading.tree import LARGEST_LIMIT, FlowTree, read_tree

if TYPE_CHECKING:
    from bqflow_widget.api.investigation import Investigation

_GET_FLOW_ARGUMENTS = ("job_id", "queue", "depth", "max_children")


class Broker(ReadingBroker, CreatingBroker):
    """Get one from `bq.connect`. It changes nothing unless it was made with `writable=True`."""

    def __init__(
        self,
        backend: Backend,
        *,
        writer: Writer,
        creator: Creator,
        writable: bool = False,
    ) -> None:
        super().__init__(backend)
        self._guard = Guard(backend.source.address, writable=writable)
        self._operator = Operator(backend, writer, self._guard)
        self._creator = creator
        self._investigation: Investigation | None = None
        self._previewed: WeakKeyDictionary[Flow, ReplaySource] = WeakKeyDictionary()
        """How each flow stood when its replay was last previewed."""

    @property
    def investigation(self) -> "Investigation | None":
        """The one that was given to `connect`."""
        return self._investigation

    @property
    def writable(self) -> bool:
        return self._guard.writable

    @property
    def why_not_writable(self) -> str | None:
        """What in the connection's settings rules out every write, if anything does."""
        return self._operator.obstacle

    @property
    def record(self) -> ActionRecord:
        """Every write that was made or refused on this connection."""
        return self._guard.record

    @property
    def never_offered(self) -> tuple[NeverOffered, ...]:
        """The broker's methods that are left out on purpose, each with the reason."""
        return (*NEVER_OFFERED, *self._operator.writer.write_rules.never_offered)

    def doctor(self, *, cancel: threading.Event | None = None) -> Checkup:
        """What this connection can and cannot see or do, and which settings lose jobs.

        It changes nothing. A broker that cannot be reached is a result, not an exception.
        """
        return examine(self._door, Task(cancel=cancel))

    def overview(
        self,
        queue: str | None = None,
        *,
        limit: int = SURVEY_LIMIT,
        so_far: Callable[[Overview], object] | None = None,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Overview:
        """What is wrong on the broker, or in one queue, with its queues and schedulers.

        It reads up to `limit` failed jobs, and as many stuck ones. Healthy jobs do not count.
        `so_far` gets a partial overview as the first problems are found.
        """
        queue, most = clean_queue(queue), whole_number(limit, "limit", LARGEST_MAX_JOBS)
        door, task = self._door, Task(progress, cancel)
        tell = None if so_far is None else lambda part: so_far(Overview(part, door))
        found = door.call(
            Call("overview", {"queue": queue, "limit": None if most == SURVEY_LIMIT else most}),
            lambda: survey(
                self._backend, task, queue=queue, limit=most, usual=door.usual, so_far=tell
            ),
        )
        return Overview(found, door)

    def job(self, key: str | int | Job, queue: str | None = None) -> JobHandle:
        """The Job methods of one job, which is read now.

        Given a `Job` of a flow, it reads nothing, and writes are checked against that job.
        """
        if not isinstance(key, Job):
            job_id, queue = clean_id(key), clean_queue(queue)
            key = self._door.call(
                Call("job", {"key": job_id, "queue": queue}),
                lambda: self._backend.reader(Task()).find(job_id, queue),
            )
        return JobHandle(key, self._door, self._operator)

    def get_flow(
        self,
        job_id: str | int,
        queue: str | None = None,
        depth: int = 10,
        max_children: int = 20,
        *,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> FlowTree:
        """The job and its children, as `FlowProducer.getFlow` reads them. Limits are 0 to 500.

        If there is no such job in that queue, the answer is false, and its `root` is None.
        """
        limit = checks.integer(0, LARGEST_LIMIT)
        asked = (
            clean_id(job_id),
            clean_queue(queue),
            checks.checked(limit, depth, "depth"),
            checks.checked(limit, max_children, "max_children"),
        )
        call = Call("get_flow", dict(zip(_GET_FLOW_ARGUMENTS, asked, strict=True)))
        task = Task(progress, cancel)
        found = self._door.call(call, lambda: read_tree(self._backend.reader(task), *asked))
        return FlowTree(*asked, *found)

    def repair(
        self,
        target: RepairTarget,
        *,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Repair:
        """Plans the retries that these flows need, from a fresh reading. It sends no write.

        Of a `Problem` or a `FlowGroup`, only its own error is repaired; of a `JobList`, only those
        jobs and the ones that they wait for. The parents that they took down are always included.
        """
        return repair_of(target, self._door, self._operator, Task(progress, cancel))

    def replay(
        self,
        flow: Flow,
        data: Mapping[str, Any] | None = None,
        *,
        jobs: Mapping[str, Mapping[str, Any] | None] | None = None,
        unfinished_only: bool = False,
        typed: bool | None = None,
        again: bool = False,
        confirm: bool = False,
    ) -> Created:
        """Adds a flow like this one, from any broker or file, with new ids. The old one stays.

        `data` has new data by key. `jobs` has a new `name`, `queueName`, `data` or `opts` by key,
        or None to leave a job out. `typed` says whether what looks like a Date or binary data is
        one, where the broker does not have the old job to tell. A flow that has been replayed
        before is refused without `again=True`; one that has moved on since it was read, always.
        """
        options = checked_replay_options(
            _a_flow(flow, "replay"), data, jobs, unfinished_only, typed, again
        )
        shown = self._previewed.pop(flow, None)
        replay = Replayer(flow, options, self._door, self._operator, self._creator, shown)
        try:
            return replay.send(confirm)
        except ConfirmationRequired:
            self._previewed[flow] = replay.shown
            raise

    def remove_flow(
        self,
        flow: Flow,
        *,
        confirm: bool = False,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> RemovedFlow:
        """Deletes the flow's jobs, and names those that the broker will not let go."""
        return flow_remover(self, _a_flow(flow, "remove_flow")).send(
            confirm, Task(progress, cancel)
        )


def replayer(broker: Broker, flow: Flow, options: ReplayOptions) -> Replayer:
    return Replayer(flow, options, broker._door, broker._operator, broker._creator)


def flow_remover(broker: Broker, flow: Flow) -> FlowRemover:
    return FlowRemover(flow, broker._door, broker._operator)


def on_write(broker: Broker, listener: Callable[[ActionEntry], object]) -> Callable[[], None]:
    """`listener` gets each new entry of the record, on the writing thread.

    Returns a function that unsubscribes.
    """
    broker._guard.listeners.append(listener)
    return lambda: broker._guard.listeners.remove(listener)


def dialect_of(broker: Broker) -> Dialect:
    return broker._creator.dialect


def write_rules_of(broker: Broker) -> WriteRules:
    return broker._operator.writer.write_rules


def _a_flow(flow: object, method: str) -> Flow:
    if not isinstance(flow, Flow):
        raise InvalidInput(f"{method}() takes a Flow. For a job id, pass broker.flow(id).")
    return flow
