"""Adds their data to jobs that were read without it."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.protocols.reading import Reader


def read_payloads(reader: Reader, jobs: Iterable[Job]) -> dict[str, Job]:
    """By key, a new reading of each that was on the broker, and lacks its data."""
    # In one read, so that a broker which lists whole queues for it does so once.
    wanted = dict.fromkeys(j.key for j in jobs if j.state in PRESENT and not j.has_payloads)
    return reader.read(wanted) if wanted else {}


def with_payloads(jobs: Sequence[Job], read: dict[str, Job]) -> list[Job]:
    """Each job as it was, with the data that it has in `read`, if it is still there."""
    return [_with_payloads(job, read.get(job.key)) for job in jobs]


def _with_payloads(job: Job, now: Job | None) -> Job:
    if now is None or now.state not in PRESENT or now.created_at != job.created_at:
        return job
    if now.state == job.state and now.finished_at == job.finished_at:
        result = now.result, now.has_result
    else:  # A later run's result does not belong to this reading.
        result = None, False
    return replace(
        job, data=now.data, result=result[0], has_result=result[1], has_payloads=now.has_payloads
    )
