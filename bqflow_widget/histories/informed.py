"""Adds what a history knows to what a broker's readers see, as facts."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from bqflow_widget.errors import HistoryError
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Activity, Finding, Gap, Snapshot, Usual
from bqflow_widget.flow.timing.usual import stage_of
from bqflow_widget.protocols.reading import Backend, Reader
from bqflow_widget.protocols.task import Task

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries


def informed(backend: Backend, queries: "Queries") -> Backend:
    """Its readers know usual times while they read, and so look twice at a job that seems hung."""
    return cast(Backend, _Backend(backend, queries))


def with_earlier_runs(snapshot: Snapshot, queries: "Queries") -> Snapshot:
    """A history that is out of reach must not keep anyone from a flow."""
    try:
        return snapshot.model_copy(update={"earlier_runs": queries.earlier_runs(snapshot)})
    except HistoryError as error:
        note = Finding(code="history", severity="warning", message=str(error))
        return snapshot.model_copy(update={"notes": (*snapshot.notes, note)})


class _Backend:
    def __init__(self, backend: Backend, queries: "Queries") -> None:
        self._backend, self._queries = backend, queries

    def reader(self, task: Task, **options: bool) -> "_Reader":
        address = self._backend.source.address
        return _Reader(self._backend.reader(task, **options), self._queries, address)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


class _Reader:
    def __init__(self, reader: Reader, queries: "Queries", address: str) -> None:
        self._reader, self._queries, self._address = reader, queries, address

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        found = self._reader.activity(pending, patience)
        running = {(job.queue, job.name): job for job in pending if job.state == "active"}
        with suppress(HistoryError):
            for (queue, name), job in running.items():
                seen = found.get(queue)
                if isinstance(seen, Activity) and (kept := self._usual(job)):
                    # The two may be of the same jobs, so their numbers are not added.
                    own = seen.usual.get(name, kept)
                    both = Usual(
                        jobs=max(own.jobs, kept.jobs), slowest=max(own.slowest, kept.slowest)
                    )
                    found[queue] = seen.model_copy(update={"usual": seen.usual | {name: both}})
        return found

    def _usual(self, job: Job) -> Usual | None:
        stage = stage_of(job, "" if job.parent else job.key)
        return self._queries.usual(self._address, stage)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)
