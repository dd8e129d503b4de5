"""One operation's requests.

They go over HTTP until a `select_transport` method has found that the TCP port is the same
broker's, and again if TCP then fails.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.http import MOST_CONNECTIONS, Http
from bqflow_widget.brokers.bunqueue.ids import MARKS_QUEUE, MAX_ID_LENGTH
from bqflow_widget.brokers.bunqueue.job_fields import StoredJob, stored_job
from bqflow_widget.brokers.bunqueue.read_connection import ReadConnection
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND, RateLimited, Reply, refusal
from bqflow_widget.brokers.bunqueue.request import LISTING, Request
from bqflow_widget.brokers.bunqueue.tcp import FRAME_SIZE, Tcp
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
    TargetMismatch,
)
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.task import Task, side_by_side

T = TypeVar("T")
Item = TypeVar("Item")

FAILED_READ = (BrokerError, BrokerUnavailable, InvalidInput)
"""Errors that cost one answer. A refused token or a cancel ends the whole operation."""

_ONLY_TCP = "Bunqueue tells this only on its TCP port."
_PIPELINE_BYTES = 8 * 2**20
_PIPELINE_JOBS = 200
_PIPELINE_CALLS = 100
_CUT_REPLIES_TOLERATED = 3


class Requests:
    def __init__(self, http: Http, connection: ReadConnection | None, task: Task) -> None:
        self.task = task
        self.settings = http.settings
        self.now = http.now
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
        if not self._selected and isinstance(sample, dict | StoredJob):
            try:
                self._use_tcp(stored_job(sample))
            except (*FAILED_READ, AuthError, TargetMismatch) as error:
                self._fall_back_to_http(error.message)

    def require_tcp(self, queue: str) -> None:
        """Chooses TCP or raises. An empty queue has no job to compare, and passes."""
        self._tcp_connection()
        # A busy queue may delete the sampled job between the two reads.
        for _ in range(2):
            with suppress(TargetMismatch):
                return self._use_tcp(*self.listing(queue, None, 0, 1)[:1])
        return self._use_tcp(*self.listing(queue, None, 0, 1)[:1])

    def select_transport_by_queue(self, queue: str, state: str | None) -> None:
        if not self.transport_selected:
            with suppress(*FAILED_READ):
                self.select_transport(next(iter(self.listing(queue, state, 0, 1)), None))

    def select_transport_by_job(self, job_id: str) -> Any:
        """Gives the job as `jobs` does, even one that only TCP can give."""
        raw = self.jobs([job_id])[job_id]
        if not isinstance(raw, BqflowError):
            self.select_transport(raw)
        elif not self.transport_selected and len(job_id) <= MAX_ID_LENGTH:
            unverified = _job_of(self._send_unverified({"cmd": "GetJob", "id": job_id})[1])
            if not isinstance(unverified, dict):
                return None
            queue = str(unverified.get("queue"))
            # Another job must show that the two ports are one broker's.
            self.select_transport_by_queue(queue, str(unverified.get("state")))
            for name in [queue, *self.queues()[:5]]:
                self.select_transport_by_queue(name, None)
            return self.jobs([job_id])[job_id]
        return raw

    def ask(self, request: Request[T]) -> T:
        """By its command if TCP is in use, and otherwise by its route."""
        return self._sized_answer(request)[0]

    def ask_all(self, requests: Mapping[Item, Request[T]]) -> dict[Item, T | BqflowError]:
        """An answer or an error for each. One that needs TCP is left out if that is not in use."""

        def answer(key: Item) -> T | BqflowError:
            try:
                return self.ask(requests[key])
            except FAILED_READ as error:
                return error

        keys = [key for key, request in requests.items() if request.route or self.on_tcp]
        return dict(zip(keys, self.side_by_side(answer, keys), strict=True))

    def side_by_side(self, work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """As `map`, for work that makes requests: many of them then share one round trip.

        A listing in `work` must name one state; for others, see `Listings.across`.
        """
        return side_by_side(work, items, _PIPELINE_CALLS if self.on_tcp else MOST_CONNECTIONS)

    @cached_property
    def is_version_2_8(self) -> bool:
        return self.ask(Request("/health", lambda reply: str(reply["version"]).startswith("2.8.")))

    def queues(self) -> list[str]:
        names = self.ask(Request("/queues", lambda reply: list(map(str, reply["queues"]))))
        return [name for name in names if name != MARKS_QUEUE]

    def children_values(self, job_id: str) -> dict[str, Any]:
        def values(reply: Any) -> dict[str, Any]:
            return dict(as_json_data(reply["data"]["values"]))

        return self.ask(Request("/jobs/{id}/children", values, "GetChildrenValues", id=job_id))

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
        fields: dict[str, str | int] = {"queue": queue, "offset": offset, "limit": limit}
        if state:
            fields["state"] = state
        page, size = self._sized_answer(Request(LISTING, _listed_jobs, "GetJobs", **fields))
        if page:
            self.bytes_per_job = self.bytes_by_queue[queue] = size // len(page) + 1
        return page

    def _job_by_http(self, job_id: str) -> Any:
        try:
            raw, size = self._get(Request("/jobs/{id}", lambda r: r["job"] or {}, id=job_id))
        except BrokerError as error:
            # Any failure of this route is a 404, so only these words mean that the job is gone.
            if error.reason == NOT_FOUND:
                return None
            raise
        if isinstance(raw, dict) and not raw.get("childrenIds"):
            self.bytes_per_job = size
        return raw

    def _use_tcp(self, sample: StoredJob | None = None) -> None:
        connection = self._tcp_connection()
        reused = connection.is_open
        try:
            command = {"cmd": "GetJob", "id": sample.id} if sample else {"cmd": "Ping"}
            tcp, reply = self._send_unverified(command)
        except (*FAILED_READ, AuthError):
            if not (reused and self.task.call(self._http.is_alive)):
                raise
            connection.close()  # The broker may have restarted.
            self._use_tcp(sample)
            return
        if sample and not _is_same_job(sample, _job_of(reply)):
            raise TargetMismatch(
                f"{tcp.address} does not hold the same jobs as the URL: is it another broker? "
                + advise("Check {tcp} and the URL.")
            )
        self._tcp, self._selected = tcp, True

    def _tcp_connection(self) -> ReadConnection:
        if self._connection is None:
            raise InvalidInput(
                f"{_ONLY_TCP} "
                + advise("Connect with {tcp}, such as ")
                + advise("{tcp}.", tcp="6789")
            )
        return self._connection

    def _send_unverified(self, command: Reply) -> tuple[Tcp, Reply]:
        connection = self._tcp_connection()
        tcp = connection.open(self.task)
        return tcp, connection.send(tcp, [command], self.task)[0]

    def _fall_back_to_http(self, why: str) -> None:
        if self._selected and self._tcp is None:  # Another thread has seen the same fault.
            return
        self._tcp, self._selected = None, True
        message = "Read over HTTP, since the TCP port could not be used. " + why
        self.notes.append(Finding(code="tcp-unused", severity="warning", message=message))

    def _sized_answer(self, request: Request[T]) -> tuple[T, int]:
        if request.command and (replies := self._send([request.command])):
            if replies[0].get("ok") is not True:
                raise refusal(replies[0], request.command["cmd"])
            return request.answer(replies[0]), replies[0][FRAME_SIZE]
        if request.route is None:
            self._tcp_connection()
            why = self.down or " ".join(note.message for note in self.notes)
            raise BrokerUnavailable(f"{_ONLY_TCP} {why}")
        return self._get(request)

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
                self._fall_back_to_http(error.message)
            else:
                self.down = error
            return []

    def _get(self, request: Request[T]) -> tuple[T, int]:
        path, query = request.url()
        if self.down:
            raise self.down.with_traceback(None)
        self.sent += 1
        try:
            reply, size = self._http.get(self.task, path, query)
        except BrokerUnavailable as error:
            self._cut_replies += not isinstance(error, MalformedReply)
            hopeless = isinstance(error, RateLimited) or self._cut_replies > _CUT_REPLIES_TOLERATED
            # If the very first request fails, a health check would only add a time-out.
            if hopeless or self.sent == 1 or not self.task.call(self._http.is_alive):
                self.down = error
            raise
        return request.answer(reply), size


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


def _is_same_job(sample: StoredJob, twin: Any) -> bool:
    identity = attrgetter("id", "queue", "name", "created_at")
    return isinstance(twin, dict) and identity(stored_job(twin)) == identity(sample)
