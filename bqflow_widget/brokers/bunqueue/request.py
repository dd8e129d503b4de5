"""One read, stated once for both of the broker's ports."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Generic, TypeVar

from bqflow_widget.brokers.bunqueue.ids import job_segment, queue_segment
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.errors import MalformedReply

T = TypeVar("T")

LISTING = "/queues/{queue}/jobs/list"
_SEGMENTS = {"id": job_segment, "queue": queue_segment}


class Request(Generic[T]):
    """It has an HTTP `route`, a TCP `cmd`, or both. `pick` takes the answer from the reply.

    The `fields` fill the route's `{id}` or `{queue}`, and the rest go in the query. The command
    has them all, and `tcp_fields` too.
    """

    def __init__(
        self,
        route: str | None,
        pick: Callable[[Any], T],
        cmd: str | None = None,
        tcp_fields: Mapping[str, object] | None = None,
        /,
        **fields: str | int,
    ) -> None:
        self.route = route
        self.command: Reply | None = {"cmd": cmd, **fields, **(tcp_fields or {})} if cmd else None
        self._pick = pick
        self._fields = fields

    def url(self) -> tuple[str, dict[str, str | int]]:
        """The path and the query. Raises `InvalidInput` for a name that only TCP can carry."""
        query = dict(self._fields)
        names = {key: _SEGMENTS[key](str(query.pop(key))) for key in query.keys() & _SEGMENTS}
        return str(self.route).format_map(names), query

    def answer(self, reply: Any) -> T:
        try:
            return self._pick(reply)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            raise MalformedReply(
                "The reply is JSON, but not what Bunqueue sends. "
                "Check that the URL is the broker's."
            ) from None


def stall_interval(queue: str) -> Request[timedelta | None]:
    """How long a job of the queue may go without a heartbeat. None if that is not checked."""

    def interval(reply: Any) -> timedelta | None:
        config = reply["config"]
        return timedelta(milliseconds=config["stallInterval"]) if config["enabled"] else None

    return Request("/queues/{queue}/stall-config", interval, "GetStallConfig", queue=queue)
