"""The read-only TCP connection that a backend's readers share."""

import threading
from collections.abc import Sequence
from functools import partial

from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.frames import decode_listings_too
from bqflow_widget.brokers.bunqueue.replies import RATE_LIMITED, Reply, rate_limit_tries
from bqflow_widget.brokers.bunqueue.settings import Settings
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.protocols.task import Task

# The broker limits each TCP connection separately, so this budget is not shared with others.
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

    def open(self, task: Task) -> Tcp:
        if self._tcp and not self._tcp.closed:
            return self._tcp
        tcp = task.call(partial(Tcp, self._settings), Tcp.close)
        tcp.decode = decode_listings_too
        with self._lock:
            if self._tcp and not self._tcp.closed:  # Another thread was quicker.
                tcp.close()
            else:
                self._tcp = tcp
            return self._tcp

    def send(self, tcp: Tcp, commands: Sequence[Reply], task: Task) -> list[Reply]:
        """Sends again, after a pause, whatever the rate limit refused."""
        replies: dict[int, Reply] = {}
        due = list(range(len(commands)))
        for _ in rate_limit_tries(task, self._settings.timeout):
            for _ in due:
                self.budget.spend(task)
            # A cancelled call still takes its replies, so the socket stays fit for other readers.
            answers = task.call(partial(tcp.call_many, [commands[n] for n in due]))
            replies.update(zip(due, answers, strict=True))
            due = [n for n in due if replies[n].get("error") == RATE_LIMITED]
            if not due:
                break
        return [replies[n] for n in range(len(commands))]

    def close(self) -> None:
        if self._tcp:
            self._tcp.close()
