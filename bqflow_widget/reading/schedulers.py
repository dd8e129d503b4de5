"""Reads schedulers, and finds the one whose id was given in place of a job's."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import get_args

from bqflow_widget.errors import (
    AuthError,
    BrokerError,
    BrokerUnavailable,
    InvalidInput,
    JobNotFound,
)
from bqflow_widget.flow.advice import Message, Phrase
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import Scheduler, SchedulerSearch, SchedulerStatus
from bqflow_widget.flow.snapshot import PATIENCE
from bqflow_widget.flow.wording import listed, one_line, sentences
from bqflow_widget.protocols.reading import Reader

_WORST_FIRST: tuple[SchedulerStatus, ...] = get_args(SchedulerStatus)


def read_schedulers(
    reader: Reader,
    names: Sequence[str],
    queues: Sequence[QueueOverview],
    patience: timedelta | None,
) -> SchedulerSearch:
    """Worst first. `queues` tell why a scheduler is overdue."""
    found = reader.schedulers(names) if names else SchedulerSearch()
    return found._replace(schedulers=_in_context(found.schedulers, queues, patience))


def find_scheduler(
    reader: Reader, scheduler_id: str, queue: str | None, patience: timedelta | None
) -> Scheduler:
    search = reader.queue_names(queue)
    found, notes = reader.schedulers(search.queues, scheduler_id) if search.queues else ((), ())
    shown = f'"{one_line(scheduler_id, 120)}"'
    if not found:
        gaps = (note.message for note in (*search.notes, *notes))
        raise JobNotFound(
            sentences(f"No scheduler {shown} was found.", *gaps),
            in_python="broker.overview().schedulers lists those that are there.",
        )
    if len(found) > 1:
        queues = listed([one_line(each.queue, 60) for each in found], 10)
        raise InvalidInput(
            f"The queues {queues} each have a scheduler {shown}. Give the queue too, "
            f"as in {one_line(found[0].queue, 60)}:{one_line(found[0].id, 120)}."
        )
    return _in_context(found, reader.queue_summaries([found[0].queue]), patience)[0]


def find_job(reader: Reader, job_id: str, queue: str | None, patience: timedelta | None) -> Job:
    """As `reader.find`. If the id is a scheduler's, the error has that scheduler."""
    try:
        return reader.find(job_id, queue)
    except JobNotFound:
        scheduler = None
        with suppress(JobNotFound, AuthError, BrokerError, BrokerUnavailable):
            scheduler = find_scheduler(reader, job_id, queue, patience)
        if scheduler is None:
            raise
    error = JobNotFound(
        f'"{one_line(job_id, 120)}" is the id of a scheduler, not of a job. '
        f"Its status is {scheduler.status}.",
        in_python=Message(Phrase("broker.why(id)", "`bqflow why`"), " says more."),
    )
    error.scheduler = scheduler
    raise error


def _in_context(
    schedulers: Sequence[Scheduler], queues: Sequence[QueueOverview], patience: timedelta | None
) -> tuple[Scheduler, ...]:
    by_name = {queue.name: queue for queue in queues}
    known = (
        each.model_copy(
            update={"queue_overview": by_name.get(each.queue), "patience": patience or PATIENCE}
        )
        for each in schedulers
    )
    return tuple(sorted(known, key=_rank))


def _rank(scheduler: Scheduler) -> tuple[int, bool, str, str]:
    status = scheduler.status
    # A scheduler keeps its place in the list while it runs.
    place = _WORST_FIRST.index("scheduled" if status == "running" else status)
    return place, scheduler.last_outcome != "failed", scheduler.queue, scheduler.id
