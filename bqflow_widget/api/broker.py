"""A connection to a broker of any kind."""

import threading
from collections.abc import Callable

from bqflow_widget.actions.catalog import NEVER_OFFERED
from bqflow_widget.actions.guard import Guard
from bqflow_widget.actions.operator import Operator
from bqflow_widget.actions.record import ActionEntry, ActionRecord
from bqflow_widget.api.creating import CreatingBroker
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.api.pasted import clean_id, clean_text
from bqflow_widget.api.reading import ReadingBroker
from bqflow_widget.creation import checks
from bqflow_widget.creation.plan import Dialect
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.action import NeverOffered, WriteRules
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.protocols.writing import Creator, JobQueries, Writer
from bqflow_widget.reading.tree import LARGEST_LIMIT, FlowTree, read_tree


class Broker(ReadingBroker, CreatingBroker):
    """Get one from `bq.connect`. It changes nothing unless it was made with `writable=True`."""

    def __init__(
        self,
        backend: Backend,
        *,
        writer: Writer,
        queries: JobQueries,
        creator: Creator,
        writable: bool = False,
    ) -> None:
        super().__init__(backend)
        self._guard = Guard(backend.source.address, writable=writable)
        self._operator = Operator(backend, writer, self._guard)
        self._queries = queries
        self._creator = creator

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

    def job(self, key: str | int | Job, queue: str | None = None) -> JobHandle:
        """The Job methods of one job, which is read now.

        Given a `Job` of a flow, it reads nothing, and writes are checked against that job.
        """
        if isinstance(key, Job):
            return JobHandle(key, self._operator, self._queries)
        job = self._backend.reader(Task()).find(clean_id(key), _clean_queue(queue))
        return JobHandle(job, self._operator, self._queries)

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
            _clean_queue(queue),
            checks.checked(limit, depth, "depth"),
            checks.checked(limit, max_children, "max_children"),
        )
        reader = self._backend.reader(Task(progress, cancel))
        return FlowTree(*asked, *read_tree(reader, *asked))


def on_write(broker: Broker, listener: Callable[[ActionEntry], object]) -> Callable[[], None]:
    """`listener` gets each new entry of the record, on the writing thread. Gives its undoing."""
    broker._guard.listeners.append(listener)
    return lambda: broker._guard.listeners.remove(listener)


def dialect_of(broker: Broker) -> Dialect:
    return broker._creator.dialect


def write_rules_of(broker: Broker) -> WriteRules:
    return broker._operator.writer.write_rules


def _clean_queue(queue: str | None) -> str | None:
    return None if queue in (None, "") else clean_text(queue, "The queue")
