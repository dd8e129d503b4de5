"""What a user may name a job by, and what to say when that does not lead to one job."""

from collections.abc import Sequence

from bqflow_widget.errors import AuthError, BrokerError, InvalidInput, JobNotFound, MalformedReply
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, listed, one_line, printable

MAX_KEY_LENGTH = 4096
_MAX_COLONS = 32


def whole(job: Job) -> Job:
    """Raises unless the job that was looked up could be read."""
    if job.state == "missing":
        raise JobNotFound(f"The job {one_line(job.key)} was removed a moment ago.")
    if job.state == "unavailable":
        kind = {"malformed": MalformedReply, "unreadable": AuthError}.get(job.problem or "")
        raise (kind or BrokerError)(
            f"The job {one_line(job.key)} cannot be read: {job.reason}. "
            "Open the flow from another of its jobs."
        )
    return job


def ambiguous(job_id: str, keys: Sequence[str]) -> InvalidInput:
    return InvalidInput(
        f"{len(keys):,} queues have a job with the id {quoted(job_id)}: "
        f"{some(keys, 20)}. Give one of these keys, or the queue."
    )


def explained(head: str, reason: str, elsewhere: str) -> JobNotFound:
    error = JobNotFound(f"{head} {reason}" + (elsewhere and " " + elsewhere))
    error.reason = reason
    return error


def likely_removed(queues_searched: int | None) -> str:
    looked = f"Searched {count(queues_searched, 'queue')}. " if queues_searched else ""
    return f"{looked}The job may have been removed, such as by removeOnComplete or removeOnFail."


def check_name(what: str, text: str) -> None:
    if not text:
        raise InvalidInput(f"The {what} is empty.")
    if len(text) > MAX_KEY_LENGTH or text.count(":") > _MAX_COLONS:
        raise InvalidInput(
            f"The {what} {quoted(text)} is past the limit of {MAX_KEY_LENGTH:,} characters "
            f"and {_MAX_COLONS} colons. Check what was pasted."
        )
    if text.encode(errors="replace").decode() != text:
        raise InvalidInput(f"The {what} {printable(text)!r} is not valid Unicode.")


def quoted(text: str) -> str:
    return f'"{one_line(text, 120)}"'


def some(names: Sequence[str], most: int = 3) -> str:
    return listed([one_line(name, 120) for name in names], most)
