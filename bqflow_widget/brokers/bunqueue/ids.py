"""What may go into a URL path. The broker does not percent-decode job ids."""

import re

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line

MARKS_QUEUE = "bqflow-replays"
"""Holds a job for each replay. It is not among the queues that are searched or shown."""
MAX_ID_LENGTH = 1024
_UNSAFE = re.compile(r"[^A-Za-z0-9!$&'()*+,;=:@~._-]")
_QUEUE = re.compile(r"[A-Za-z0-9_.:-]{1,256}")
_DOT_SEGMENTS = (".", "..")


def unaddressable(job_id: str) -> str | None:
    """Why the HTTP routes cannot name this id, if they cannot."""
    if not 0 < len(job_id) <= MAX_ID_LENGTH:
        return f"an id has 1 to {MAX_ID_LENGTH:,} characters"
    if job_id in _DOT_SEGMENTS:
        return f"a URL cannot hold {job_id!r} as a segment"
    if unsafe := _UNSAFE.search(job_id):
        return f"it contains {unsafe.group()!r}, which Bunqueue does not decode from a URL"
    return None


def job_segment(job_id: str) -> str:
    if why := unaddressable(job_id):
        raise InvalidInput(
            f"The id {one_line(job_id, 60)!r} cannot be read over HTTP: {why}. "
            + advise("Check the id, or connect with {tcp}, which reads any id.")
        )
    return job_id


def queue_segment(queue: str) -> str:
    if not _QUEUE.fullmatch(queue) or queue in _DOT_SEGMENTS:
        raise InvalidInput(
            f"{one_line(queue, 60)!r} is not a queue name that HTTP can address. "
            "A name has 1 to 256 letters, digits and the signs _ . : -"
        )
    return queue
