"""Lets repairs write one at a time, whatever process each runs in.

Bunqueue has no locks, but every client sees its list of workers, and an entry goes when its
socket closes. So a repair registers a worker with no queues, and writes once that is the only
such entry. Of two that wait, the one that asked later withdraws until the other has had its turn.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.write_connection import WriteConnection
from bqflow_widget.errors import BqflowError, MalformedReply
from bqflow_widget.protocols.task import Task

_PREFIX = "bqflow-repair-"
_PAUSE = 0.1


class _Worker(msgspec.Struct):
    status: str
    name: object = None


class _Workers(msgspec.Struct):
    workers: list[_Worker]


class RepairLock:
    def __init__(self, writes: WriteConnection, budget: Budget) -> None:
        self._writes, self._budget = writes, budget

    @contextmanager
    def hold(self, task: Task) -> Iterator[None]:
        name = f"{_PREFIX}{time.time_ns():020}-{secrets.token_hex(8)}"
        others: set[str] = set()
        while True:
            if any(other < name for other in others):
                others = self._names(task)
            else:
                with self._registered(name, task):
                    # The entry may be lost with its socket, or go stale.
                    while name in (names := self._names(task)) and min(names) == name:
                        if len(names) == 1:
                            yield
                            return
                        self._pause(task)
                    others = names - {name}
            self._pause(task)

    @contextmanager
    def _registered(self, name: str, task: Task) -> Iterator[None]:
        self._call(task, "RegisterWorker", name=name, workerId=name, queues=[])
        try:
            yield
        finally:
            with suppress(BqflowError), self._writes.verified() as tcp:
                tcp.call("UnregisterWorker", workerId=name)

    def _names(self, task: Task) -> set[str]:
        """The entry of a process that froze goes stale, by default after 30 s."""
        try:
            listed = msgspec.convert(self._call(task, "ListWorkers").get("data"), _Workers)
        except msgspec.ValidationError as error:
            raise MalformedReply(f"The list of workers has an unknown form: {error}.") from None
        names = (str(worker.name) for worker in listed.workers if worker.status == "active")
        return {name for name in names if name.startswith(_PREFIX)}

    def _call(self, task: Task, command: str, **fields: Any) -> Reply:
        self._budget.spend(task)
        with self._writes.verified() as tcp:
            return tcp.call(command, **fields)

    @staticmethod
    def _pause(task: Task) -> None:
        task.report("Waiting for another repair", 0)
        task.sleep(_PAUSE)
