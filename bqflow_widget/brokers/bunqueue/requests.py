"""One operation's requests.

They go over HTTP until a `select_transport` method has found that the TCP port is the same
broker's, and again if TCP then fails.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.http import MOST_CONNECTIONS, Http, Params
from bqflow_widget.brokers.bunqueue.ids import MARKS_QUEUE, MAX_ID_LENGTH, job_path, queue_path
from bqflow_widget.brokers.bunqueue.job_fields import StoredJob, stored_job
from bqflow_widget.brokers.bunqueue.read_connection import ReadConnection
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND, RateLimited, Reply, refusal
from bqflow_widget.brokers.bunqueue.tcp import FRAME_SIZE, Tcp
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
)
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.task import Task, side_by_side

T = TypeVar("T")
Item = TypeVar("Item")

FAILED_READ = (BrokerError, BrokerUnavailable, InvalidInput)
"""Errors that cost one answer. A refused token or a cancel ends the whole operation."""

_PIPELINE_BYTES = 8 * 2**20
_PIPELINE_JOBS = 200
_PIPELINE_CALLS = 100
_CUT_REPLIES_TOLERATED = 3


class Requests:
    def __init__(self, http: Http, connection: ReadConnection | None, task: Task) -> None:
        self.task = task
        self.sent = 0
        self.bytes_per_job = 1500
        """Of the latest jobs that were read."""
        self.bytes_by_queue: dict[str, int] = {}
        self.down: BrokerUnavailable | None = None
        """Once set, nothing more is sent, so that a dead broker costs one time-out."""
        self.notes: list[Finding] = []
        self._http = http
        self._connection = connection
        self._selected = connection is None
        self._tcp: Tcp | None = None
        self._cut_replies = 0

    @property
    def on_tcp(self) -> bool:
        return self._tcp is not None

    @property
    def transport_selected(self) -> bool:
        return self._selected or self.down is not None

    def select_transport(self, sample: Any) -> None:
        """Chooses TCP if it gives the same job as HTTP gave in `sample`. Only one call counts."""
        connection = self._connection
        if self._selected or connection is None or not isinstance(sample, dict | StoredJob):
            return
        sample = stored_job(sample)
        reused = connection.is_open
        try:
            tcp, twin = self._job_by_tcp(connection, sample.id)
        except (*FAILED_READ, AuthError) as error:
            if reused and self.task.call(self._http.is_alive):  # The broker may have restarted.
                connection.close()
                self.select_transport(sample)
            else:
                self._fall_back_to_http(str(error))
            return
        if isinstance(twin, dict) and _identity(stored_job(twin)) == _identity(sample):
            self._tcp, self._selected = tcp, True
        else:
            self._fall_back_to_http(
                f"{tcp.address} does not hold the same job: is it another broker?"
            )

    def select_transport_by_queue(self, queue: str, state: str | None) -> None:
        if not self.transport_selected:
            with suppress(*FAILED_READ):
                self.select_transport(next(iter(self.listing(queue, state, 0, 1)), None))

    def select_transport_by_job(self, job_id: str) -> Any:
        """Gives the job as `jobs` does, even one that only TCP can give."""
        raw = self.jobs([job_id])[job_id]
        if not isinstance(raw, BqflowError):
            self.select_transport(raw)
        elif self._connection and not self.transport_selected and len(job_id) <= MAX_ID_LENGTH:
            _, unverified = self._job_by_tcp(self._connection, job_id)
            if not isinstance(unverified, dict):
                return None
            queue = str(unverified.get("queue"))
            # Another job must show that the two ports are one broker's.
            self.select_transport_by_queue(queue, str(unverified.get("state")))
            for name in [queue, *self.queues()[:5]]:
                self.select_transport_by_queue(name, None)
            return self.jobs([job_id])[job_id]
        return raw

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

    def side_by_side(self, work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """As `map`, for work that makes requests: many of them then share one round trip.

        A listing in `work` must name one state; for others, see `Listings.across`.
        """
        return side_by_side(work, items, _PIPELINE_CALLS if self.on_tcp else MOST_CONNECTIONS)

    def queues(self) -> list[str]:
        names = self.get("/queues", lambda reply: [str(name) for name in reply["queues"]])
        return [name for name in names if name != MARKS_QUEUE]

    def children_values(self, job_id: str) -> dict[str, Any]:
        return self.ask(
            {"cmd": "GetChildrenValues", "id": job_id},
            lambda: job_path(job_id, "/children"),
            lambda reply: dict(as_json_data(reply["data"]["values"])),
        )

    def jobs(self, ids: Sequence[str]) -> dict[str, Any]:
        """For each id: its snapshot, None if the broker says that it is gone, or an error."""
        found: dict[str, Any] = {}

        def by_http(job_id: str) -> Any:
            try:
                return self._job_by_http(job_id)
            except FAILED_READ as error:
                return error

        while len(found) < len(ids):
            self.task.check()
            at_once = max(1, min(_PIPELINE_JOBS, _PIPELINE_BYTES // self.bytes_per_job))
            batch = ids[len(found) : len(found) + at_once]
            try:
                replies = self._send([{"cmd": "GetJob", "id": job_id} for job_id in batch])
            except FAILED_READ as error:
                found[batch[0]] = error
                continue
            raws = map(_job_of, replies) if replies else self.side_by_side(by_http, batch)
            found.update(zip(batch, raws, strict=True))
            if replies:
                self.bytes_per_job = sum(reply[FRAME_SIZE] for reply in replies) // len(replies)
        return found

    def listing(self, queue: str, state: str | None, offset: int, limit: int) -> list[StoredJob]:
        """With no state, keep `limit` to about 100: on PostgreSQL, a longer listing fails."""
        params: dict[str, str | int] = {"offset": offset, "limit": limit}
        if state:
            params["state"] = state
        command = {"cmd": "GetJobs", "queue": queue, **params}
        if replies := self._send([command]):
            reply, size = _checked(replies[0], command), replies[0][FRAME_SIZE]
        else:
            reply, size = self._get(queue_path(queue, "/jobs/list"), params, is_listing=True)
        page = _picked(reply, _listed_jobs)
        if page:
            self.bytes_per_job = self.bytes_by_queue[queue] = size // len(page) + 1
        return page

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
        return raw

    def _job_by_tcp(self, connection: ReadConnection, job_id: Any) -> tuple[Tcp, Any]:
        tcp = connection.open(self.task)
        return tcp, _job_of(connection.send(tcp, [{"cmd": "GetJob", "id": job_id}], self.task)[0])

    def _fall_back_to_http(self, why: str) -> None:
        if self._selected and self._tcp is None:  # Another thread has seen the same fault.
            return
        self._tcp, self._selected = None, True
        message = f"Read over HTTP, since the TCP port could not be used. {why}"
        self.notes.append(Finding(code="tcp-unused", severity="warning", message=message))

    def _send(self, commands: Sequence[Reply]) -> list[Reply]:
        """Gives no replies if TCP is not in use, or fails now."""
        tcp = self._tcp
        if tcp is None or self._connection is None or self.down:
            return []
        self.sent += len(commands)
        try:
            return self._connection.send(tcp, commands, self.task)
        except BrokerUnavailable as error:
            if self.task.call(self._http.is_alive):
                self._fall_back_to_http(str(error))
            else:
                self.down = error
            return []

    def _get(self, path: str, params: Params, is_listing: bool = False) -> tuple[Any, int]:
        if self.down:
            raise self.down.with_traceback(None)
        self.sent += 1
        try:
            return self._http.sized_request(self.task, path, params, is_listing=is_listing)
        except BrokerUnavailable as error:
            self._cut_replies += not isinstance(error, MalformedReply)
            hopeless = isinstance(error, RateLimited) or self._cut_replies > _CUT_REPLIES_TOLERATED
            # If the very first request fails, a health check would only add a time-out.
            if hopeless or self.sent == 1 or not self.task.call(self._http.is_alive):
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


def _listed_jobs(reply: Any) -> list[StoredJob]:
    jobs = reply["jobs"]
    if not isinstance(jobs, list):
        raise TypeError
    if not jobs or type(jobs[0]) is StoredJob:
        return jobs
    if not all(type(raw["id"]) is str and type(raw["createdAt"]) in (int, float) for raw in jobs):
        raise TypeError
    return list(map(stored_job, jobs))


def _identity(stored: StoredJob) -> tuple[object, ...]:
    return stored.id, stored.queue, stored.name, stored.created_at
