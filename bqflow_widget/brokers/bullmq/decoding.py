"""One operation's rows as jobs: within the limits on size, and with what parents keep of them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from bqflow_widget.brokers.bullmq.rows import BadField, Row, job_from, parse_result
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import Job, Problem, missing_job, unavailable_job
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count, one_line

MAX_LOAD_BYTES = 2**30
MAX_PAYLOAD_BYTES = 64 * 2**20
"""Of one job's data and result together. A job with more is read without them."""
MAX_CHILDREN = 1_000_000


class Decoder:
    def __init__(self, *, payloads: bool) -> None:
        self._payloads = payloads
        self._bytes = 0
        self._oversized: list[str] = []

    def spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_LOAD_BYTES:
            raise InvalidInput(
                f"These jobs hold more than {MAX_LOAD_BYTES >> 20:,} MiB, which is the limit for "
                "one load. "
                + advise("Load the flow with payloads=False, or with a lower {max_jobs}.")
            )

    def job(self, key: str, job_id: str, queue: str, row: Row) -> Job:
        try:
            job = job_from(key, job_id, queue, row)
        except ValueError as error:
            return unavailable(key, job_id, queue, "malformed", _fault(error))
        if self._payloads and not job.has_payloads:
            self._oversized.append(key)
        return job

    def remains(self, job: Job, parent: str, result: str | None, error: str | None) -> Job:
        """A parent keeps the result, or the tolerated error, of a child that was removed."""
        known: dict[str, Any] = {"parent": parent, "queue": job.queue}
        if result is not None:
            known |= parse_result(result) if self._payloads else {"has_payloads": False}
            known |= {"completed_before_removal": True}
            known["reason"] = "it was removed after it completed"
        elif error is not None:
            known["error"] = error
            known["reason"] = (
                "it was removed after it failed, and its parent tolerates that failure"
            )
        else:
            return job
        return replace(missing_job(job.key, job.id), **known)

    def notes(self) -> list[Finding]:
        if not self._oversized:
            return []
        keys = tuple(dict.fromkeys(self._oversized))
        message = (
            f"Data and results over {MAX_PAYLOAD_BYTES >> 20} MiB were left out, "
            f"for {count(len(keys), 'job')}."
        )
        return [Finding(code="payload-limit", severity="info", message=message, keys=keys)]


def maybe_removed(
    jobs: Mapping[str, Job], wanted: Mapping[str, Job | None]
) -> dict[str, list[str]]:
    """By parent, the children of which only that parent may still know."""
    gone = defaultdict(list)
    for key, job in jobs.items():
        referrer = wanted[key]
        if referrer is None or job.parent == referrer.key or referrer.parent == key:
            continue
        # A job that does not name its parent may have the id of a child that was removed.
        if job.state != "unavailable":
            gone[referrer.key].append(key)
    return gone


def missing(key: str, job_id: str, queue: str) -> Job:
    return replace(missing_job(key, job_id), queue=queue)


def unavailable(key: str, job_id: str, queue: str, problem: Problem, reason: str) -> Job:
    return replace(unavailable_job(key, job_id, problem, reason), queue=queue)


def overfull(key: str, job_id: str, queue: str, children: int) -> Job:
    reason = f"it has {children:,} children, and the limit is {MAX_CHILDREN:,}"
    return unavailable(key, job_id, queue, "cap", reason)


def search_stopped() -> Finding:
    """For a search that `Decoder.spend` ended."""
    message = (
        f"The search stopped after reading {MAX_LOAD_BYTES >> 20:,} MiB of jobs. "
        "Give a queue or a state."
    )
    return ReadGap.CAP.note(message)


def _fault(error: ValueError) -> str:
    said = one_line(str(error))
    return said if isinstance(error, BadField) else f"a number in its hash is not one ({said})"
