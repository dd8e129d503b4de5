"""What a connection to Bunqueue can see and do. Nothing here changes the broker."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from bqflow_widget.brokers.bunqueue.health import STORAGE
from bqflow_widget.brokers.bunqueue.http import Http
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.settings import COMPLETED_CACHE
from bqflow_widget.brokers.bunqueue.storage import StorageProbe
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.common_checks import (
    clock_check,
    encryption_check,
    fault_check,
    some_queues,
)
from bqflow_widget.errors import AuthError, MalformedReply
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.checks import Check, checked

_MOST_QUEUES = 100
_SAMPLED_QUEUES = 5
_NEARLY_FULL = 0.9
_SQLITE_METRIC = b"bunqueue_sqlite_database_size_bytes"


class BunqueueChecks:
    def __init__(self, http: Http, requests: Requests, storage: StorageProbe) -> None:
        self._storage = storage
        self._http = http
        self._settings = http.settings
        self._requests = requests
        self._queues: list[str] = []

    def __iter__(self) -> Iterator[Check]:
        self._queues = self._requests.queues()  # Unlike the health report, this needs the token.
        yield _or_unknown("server", self._server)
        yield self._encryption()
        found = f"The broker has {some_queues(self._queues)}." if self._queues else ""
        yield checked("queues", "ok", found or "The broker has no queues.")
        yield _or_unknown("workers", self._workers)
        yield self._events()
        yield clock_check(self._http.clock_skew)
        yield self._tcp()
        on_sqlite = self._reports_sqlite()
        seen_on_postgres = False if on_sqlite else self._storage.look(self._requests)
        yield self._persistence(on_sqlite, seen_on_postgres)
        yield self._sweep(on_sqlite)
        yield _or_unknown("completed", self._completed)
        yield _or_unknown("failed", self._failed)
        yield _or_unknown("stalls", self._stalls)

    def _server(self) -> Check:
        health, _ = self._http.get(self._requests.task, "/health")
        if not isinstance(health, dict) or "version" not in health:
            raise MalformedReply("Its health report names no version.")
        message = f"Bunqueue {one_line(str(health['version']), 40)} at {self._settings.url}."
        return fault_check(self._requests.ask(STORAGE)) or checked("server", "ok", message)

    def _encryption(self) -> Check:
        settings = self._settings
        plain = [] if settings.tls else [urlsplit(settings.url).hostname or ""]
        plain += [settings.tcp[0]] if settings.tcp and not settings.tcp_tls else []
        cure = "Start the broker with --tls-cert and --tls-key, and begin the URL with https."
        return encryption_check(plain, bool(settings.token or settings.basic_auth), cure)

    def _workers(self) -> Check:
        def queues_served(reply: Any) -> set[str]:
            alive = [each for each in reply["data"]["workers"] if each["status"] == "active"]
            return {name for worker in alive for name in worker["queues"]}

        idle = set(self._queues) - self._requests.ask(Request("/workers", queues_served))
        none = f" No worker is registered for {some_queues(list(idle))}." if idle else ""
        return checked("workers", "ok", f"Workers can be listed.{none}")

    def _events(self) -> Check:
        try:
            self._requests.task.call(lambda: self._http.events().close())
        except (*FAILED_READ, AuthError) as error:
            advice = "Let any proxy pass /events on, with no buffering."
            return checked(
                "events",
                "limited",
                "Events cannot be read, so live updates poll instead. " + error.message,
                advice,
            )
        return checked("events", "ok", "Live updates use the broker's events.")

    def _tcp(self) -> Check:
        if self._settings.tcp is None:
            message = (
                "Without the TCP port, jobs cannot be changed, and rate and concurrency limits "
                "cannot be read."
            )
            return checked("tcp", "limited", message, advise("Give it as {tcp}, such as 6789."))
        try:
            with closing(self._requests.task.call(partial(Tcp, self._settings), Tcp.close)) as tcp:
                port = f"The TCP port {tcp.address}"
        except (*FAILED_READ, AuthError) as error:
            return checked("tcp", "warning", "The TCP port cannot be used.", error.message)
        for queue in self._queues[:_SAMPLED_QUEUES]:
            for state in ("waiting-children", "completed", "failed", "waiting", "delayed"):
                self._requests.select_transport_by_queue(queue, state)
        if self._requests.on_tcp:
            return checked("tcp", "ok", f"{port} holds the same jobs, so writes can be made.")
        if self._requests.notes:
            message = self._requests.notes[0].message
            return checked("tcp", "warning", message, advise("Check {tcp} and the URL."))
        message = (
            f"{port} answers, but there is no job to prove that it belongs to the same broker."
        )
        return checked("tcp", "unknown", message)

    def _persistence(self, on_sqlite: bool, on_postgres: bool | None) -> Check:
        declared = self._settings.storage
        if on_sqlite and declared not in (None, "sqlite"):
            message = f"The storage was declared as {declared}, but the broker reports SQLite."
            return checked("persistence", "warning", message, advise("Give sqlite as {storage}."))
        if declared and on_postgres not in (None, declared == "postgres"):
            use = "uses" if on_postgres else "does not use"
            message = f"The storage was declared as {declared}, but the broker {use} PostgreSQL."
            return checked("persistence", "warning", message, advise("Leave {storage} out."))
        if on_postgres:
            return checked("persistence", "ok", "Jobs are kept in PostgreSQL.")
        if declared == "memory":
            message = "The broker keeps nothing on disk, so a restart loses every job."
            return checked("persistence", "warning", message, "Start it with --data-path.")
        if on_sqlite or declared:
            kind = "PostgreSQL" if declared == "postgres" else "SQLite"
            source = "the broker reports" if on_sqlite else "was declared"
            return checked("persistence", "ok", f"Jobs are kept in {kind}, as {source}.")
        message = (
            "The broker does not say which storage it uses. If it is memory, a restart loses "
            "every job."
        )
        return checked("persistence", "unknown", message, advise("Declare it with {storage}."))

    def _reports_sqlite(self) -> bool:
        """Version 2.9 does, in its metrics."""
        with suppress(*FAILED_READ, AuthError):
            return _SQLITE_METRIC in self._http.get(self._requests.task, "/prometheus")[0]
        return False

    def _sweep(self, on_sqlite: bool) -> Check:
        if self._storage.on_postgres and not on_sqlite:
            return checked("sweep", "ok", "On PostgreSQL, the broker never deletes a blocked job.")
        message = (
            "With memory or SQLite storage, the broker deletes a job that is still blocked an "
            "hour after its creation."
        )
        advice = "Keep flows shorter than that, or use PostgreSQL storage."
        is_named = on_sqlite or self._settings.storage
        return checked("sweep", "warning" if is_named else "unknown", message, advice)

    def _completed(self) -> Check:
        held = self._requests.ask(Request("/stats", lambda reply: int(reply["stats"]["completed"])))
        message = f"The broker holds {count(held, 'completed job')}."
        if held < COMPLETED_CACHE * _NEARLY_FULL or self._storage.on_postgres:
            return checked("completed", "ok", message)
        message += (
            f" By default it keeps only {COMPLETED_CACHE:,}, and a parent whose completed child "
            "was dropped waits forever."
        )
        advice = "Raise --max-completed-jobs, or set removeOnComplete on jobs outside flows."
        return checked("completed", "warning", message, advice)

    def _failed(self) -> Check:
        limits = self._of_each("/dlq-config", lambda reply: int(reply["config"]["maxEntries"]))
        held = self._of_each("/counts", lambda reply: int(reply["counts"]["failed"]))
        if full := [queue for queue in held if held[queue] >= limits[queue] * _NEARLY_FULL > 0]:
            message = (
                f"Failed jobs are near their limit in {some_queues(full)}. At the limit the "
                "broker deletes the oldest failed jobs, and their parents can then never run."
            )
            return checked(
                "failed", "warning", message, "Repair or remove them, or raise maxEntries."
            )
        return checked("failed", "ok", f"{self._looked_at} has room for more failed jobs.")

    def _stalls(self) -> Check:
        detects = self._of_each("/stall-config", lambda reply: bool(reply["config"]["enabled"]))
        if off := [queue for queue in detects if not detects[queue]]:
            message = f"Stall detection is off for {some_queues(off)}."
            advice = "Turn it on. Without it, a job stays active forever if its worker freezes."
            return checked("stalls", "warning", message, advice)
        return checked("stalls", "ok", f"{self._looked_at} has stall detection on.")

    @property
    def _looked_at(self) -> str:
        few = len(self._queues) <= _MOST_QUEUES
        return "Each queue" if few else f"Each of the first {_MOST_QUEUES} queues"

    def _of_each(self, route: str, pick: Callable[[Any], int]) -> dict[str, int]:
        queues = self._queues[:_MOST_QUEUES]
        found = self._requests.side_by_side(
            lambda queue: self._requests.ask(Request("/queues/{queue}" + route, pick, queue=queue)),
            queues,
        )
        return dict(zip(queues, found, strict=True))


def _or_unknown(name: str, check: Callable[[], Check]) -> Check:
    """A proxy may pass on only some routes."""
    try:
        return check()
    except (*FAILED_READ, AuthError) as error:
        return checked(name, "unknown", "It could not be checked. " + error.message)
