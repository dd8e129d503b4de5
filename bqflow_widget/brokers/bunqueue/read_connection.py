"""The read-only TCP connection that a backend's readers share."""

import threading
from collections.abc import Sequence

from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.replies import RATE_LIMITED, Reply, rate_limit_tries
from bqflow_widget.brokers.bunqueue.settings import Settings
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.protocols.task import Task

# Each connection has a limit of its own, so ours need not leave most of it to others.
_SHARES_OF_HTTP_BUDGET = 4


class ReadConnection:
    def __init__(self, settings: Settings) -> None:
        self.budget = Budget(settings.requests_per_minute * _SHARES_OF_HTTP_BUDGET)
        self._settings = settings
        self._tcp: Tcp | None = None
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._tcp is not None and not self._tcp.closed

    def open(self) -> Tcp:
        with self._lock:
            if self._tcp is None or self._tcp.closed:
                self._tcp = Tcp(self._settings)
            return self._tcp

    def send(self, tcp: Tcp, commands: Sequence[Reply], task: Task) -> list[Reply]:
        """Sends again, after a pause, whatever the rate limit refused."""
        replies: dict[int, Reply] = {}
        due = list(range(len(commands)))
        for _ in rate_limit_tries(task, self._settings.timeout):
            for _ in due:
                self.budget.spend(task)
            replies.update(zip(due, tcp.call_many([commands[n] for n in due]), strict=True))
            due = [n for n in due if replies[n].get("error") == RATE_LIMITED]
            if not due:
                break
        return [replies[n] for n in range(len(commands))]

    def close(self) -> None:
        with self._lock:
            if self._tcp:
                self._tcp.close()
