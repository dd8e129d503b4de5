"""One operation's requests, each sent on the better of the two transports."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from bqflow_widget.brokers.bunqueue.http import Http
from bqflow_widget.brokers.bunqueue.ids import job_path, queue_path
from bqflow_widget.brokers.bunqueue.read_connection import ReadConnection
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND, RateLimited, Reply, refusal
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.wire import Raw
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
)
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.task import Task

T = TypeVar("T")

FAILED_READ = (BrokerError, BrokerUnavailable, InvalidInput)
"""Errors that cost one answer. A refused token or a cancel ends the whole operation."""

_IDENTITY = ("id", "queue", "name", "createdAt")
_PIPELINE_BYTES = 8 * 2**20
_PIPELINE_JOBS = 200
_CUT_REPLIES_TOLERATED = 3


class Requests:
    def __init__(self, http: Http, channel: ReadConnection | None, task: Task) -> None:
        self.task = task
        self.sent = 0
        self.bytes_per_job = 1500
        self.down: BrokerUnavailable | None = None
        """Once set, nothing more is sent, so that a dead broker costs one time-out."""
        self.notes: list[Finding] = []
        self._http = http
        self._untried_channel = self._channel = channel
        self._tcp: Tcp | None = None
        self._cut_replies = 0

    @property
    def on_tcp(self) -> bool:
        return self._tcp is not None

    @property
    def has_tcp(self) -> bool:
        return self._tcp is not None or self._untried_channel is not None

    def get(self, path: str, pick: Callable[[Any], T], **params: str | int) -> T:
        """What `pick` takes from an HTTP reply. If it cannot, the reply is malformed."""
        return _picked(self._get(path, params)[0], pick)

    def ask(self, command: Reply, path: Callable[[], str], pick: Callable[[Any], T]) -> T:
        """As `get`, but by `command` if TCP is in use."""
        replies = self._send([command])
        return _picked(_checked(replies[0], command), pick) if replies else self.get(path(), pick)

    def ask_tcp(self, command: Reply, pick: Callable[[Any], T]) -> T | None:
        replies = self._send([command])
        return _picked(_checked(replies[0], command), pick) if replies else None

    def jobs(self, ids: Sequence[str]) -> dict[str, Any]:
        """For each id: its snapshot, None if the broker says that it is gone, or an error."""
        found: dict[str, Any] = {}
        while len(found) < len(ids):
            self.task.check()
            at_once = max(1, min(_PIPELINE_JOBS, _PIPELINE_BYTES // self.bytes_per_job))
            batch = ids[len(found) : len(found) + at_once]
            try:
                found.update(self._jobs_by_tcp(batch) or {batch[0]: self._job_by_http(batch[0])})
            except FAILED_READ as error:
                found[batch[0]] = error
        return found

    def listing(self, queue: str, state: str | None, offset: int, limit: int) -> list[Raw]:
        """With no state, keep `limit` to about 100: on PostgreSQL, a longer listing fails."""
        params: dict[str, str | int] = {"offset": offset, "limit": limit}
        if state:
            params["state"] = state
        tcp, command = self._tcp, {"cmd": "GetJobs", "queue": queue, **params}
        before = tcp.received if tcp else 0
        if tcp and (replies := self._send([command])):
            reply, size = _checked(replies[0], command), tcp.received - before
        else:
            reply, size = self._get(queue_path(queue, "/jobs/list"), params)
        page = _picked(reply, _listed_jobs)
        if page:
            self.bytes_per_job = size // len(page) + 1
            self._try_tcp(page[0])
        return page

    def job_by_tcp_alone(self, job_id: str) -> Raw | None:
        """For a job that HTTP cannot give. Another job must then show that the two ports agree."""
        channel = self._untried_channel
        if channel:
            command = {"cmd": "GetJob", "id": job_id}
            raw = _job_of(channel.send(channel.open(), [command], self.task)[0])
            if not isinstance(raw, dict):
                return None
            own = str(raw.get("queue")), str(raw.get("state"))
            self._try_tcp_by_listing(*own)
        raw = self.jobs([job_id])[job_id]
        if isinstance(raw, BqflowError):
            raise raw
        return raw if isinstance(raw, dict) else None

    def _try_tcp_by_listing(self, queue: str, state: str) -> None:
        others = self.get("/queues", lambda reply: [str(name) for name in reply["queues"]])
        for name, states in [(queue, state), *[(other, "") for other in [queue, *others[:5]]]]:
            filters = {"state": states} if states else {}
            try:
                page = self.get(queue_path(name, "/jobs/list"), _listed_jobs, limit=1, **filters)
            except FAILED_READ:
                continue
            if page:
                self._try_tcp(page[0])
                return

    def _job_by_http(self, job_id: str) -> Any:
        try:
            reply, size = self._get(job_path(job_id), {})
        except BrokerError as error:
            # Any failure of this route is a 404, so only these words mean that the job is gone.
            if error.reason == NOT_FOUND:
                return None
            raise
        raw = _picked(reply, lambda reply: reply["job"] or {})
        if isinstance(raw, dict) and not raw.get("childrenIds"):
            self.bytes_per_job = size
        self._try_tcp(raw)
        return raw

    def _jobs_by_tcp(self, ids: Sequence[str]) -> dict[str, Any]:
        replies = self._send([{"cmd": "GetJob", "id": job_id} for job_id in ids])
        return dict(zip(ids, map(_job_of, replies), strict=False))

    def _try_tcp(self, raw: Any) -> None:
        """Takes TCP into use if it gives the same job as HTTP just did."""
        channel, self._untried_channel = self._untried_channel, None
        if channel is None or not isinstance(raw, dict):
            return
        reused = channel.is_open
        try:
            tcp = channel.open()
            (reply,) = channel.send(tcp, [{"cmd": "GetJob", "id": raw.get("id")}], self.task)
        except (*FAILED_READ, AuthError) as error:
            if reused and self._http.is_alive():  # The broker may have restarted since.
                channel.close()
                self._untried_channel = channel
                self._try_tcp(raw)
            else:
                self._give_up_tcp(str(error))
            return
        twin = _job_of(reply)
        if isinstance(twin, dict) and all(twin.get(name) == raw.get(name) for name in _IDENTITY):
            self._tcp = tcp
        else:
            self._give_up_tcp(f"{tcp.address} does not hold the same job: is it another broker?")

    def _give_up_tcp(self, why: str) -> None:
        self._tcp = None
        message = f"Read over HTTP, since the TCP port could not be used. {why}"
        self.notes.append(Finding(code="tcp-unused", severity="warning", message=message))

    def _send(self, commands: Sequence[Reply]) -> list[Reply]:
        """Gives no replies if TCP is not in use, or fails now."""
        if self._tcp is None or self._channel is None or self.down:
            return []
        self.sent += len(commands)
        try:
            return self._channel.send(self._tcp, commands, self.task)
        except BrokerUnavailable as error:
            if self._http.is_alive():
                self._give_up_tcp(str(error))
            else:
                self.down = error
            return []

    def _get(self, path: str, params: Mapping[str, str | int]) -> tuple[Any, int]:
        if self.down:
            raise self.down.with_traceback(None)
        self.sent += 1
        try:
            return self._http.sized_request(path, params, task=self.task)
        except BrokerUnavailable as error:
            self._cut_replies += not isinstance(error, MalformedReply)
            hopeless = isinstance(error, RateLimited) or self._cut_replies > _CUT_REPLIES_TOLERATED
            # The first request is the caller's own test of the broker.
            if hopeless or self.sent == 1 or not self._http.is_alive():
                self.down = error
            raise


def _picked(reply: Any, pick: Callable[[Any], T]) -> T:
    try:
        return pick(reply)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise MalformedReply(
            "The reply is JSON, but not what Bunqueue sends. Check that the URL is the broker's."
        ) from None


def _checked(reply: Reply, command: Reply) -> Reply:
    if reply.get("ok") is not True:
        raise refusal(reply, command["cmd"])
    return reply


def _job_of(reply: Reply) -> Any:
    if reply.get("ok") is True:
        return reply.get("job") or {}
    return None if reply.get("error") == NOT_FOUND else refusal(reply, "GetJob")


def _listed_jobs(reply: Any) -> list[Raw]:
    jobs: list[Raw] = reply["jobs"]
    if not isinstance(jobs, list) or not all(
        isinstance(raw["id"], str) and isinstance(raw["createdAt"], int | float) for raw in jobs
    ):
        raise TypeError
    return jobs
