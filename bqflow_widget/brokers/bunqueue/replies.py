"""What is common to replies on both transports."""

import time
from collections.abc import Iterator
from typing import Any

from bqflow_widget.brokers.bunqueue.settings import MAX_REPLY_BYTES
from bqflow_widget.errors import BrokerError, BrokerUnavailable, MalformedReply
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import Task

NOT_FOUND = "Job not found"
RATE_LIMITED = "Rate limit exceeded"

Reply = dict[str, Any]


class ReplyTooLarge(MalformedReply):
    def __init__(self) -> None:
        super().__init__(f"The broker's reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB.")


class RateLimited(BrokerUnavailable):
    def __init__(self) -> None:
        super().__init__(
            "The broker keeps refusing requests: its rate limit is used up. Wait a minute "
            "and try again. "
            + advise("All HTTP clients share that limit, while {tcp} has one of its own.")
        )


def refusal(reply: Reply, request: str) -> BrokerError:
    reason = one_line(str(reply.get("error") or "no reason given"), 500)
    return BrokerError(f"The broker refused {request}: {reason}", reason)


def rate_limit_tries(task: Task, timeout: float) -> Iterator[None]:
    """Yields for each try, backing off between them. Raises once the time-out would pass."""
    deadline = time.monotonic() + timeout
    pause = 0.25
    yield
    while time.monotonic() + pause < deadline:
        task.report("Backing off: the broker is rate limiting", 0)
        task.sleep(pause)
        pause *= 2
        yield
    raise RateLimited
