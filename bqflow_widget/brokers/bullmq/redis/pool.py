"""Idle connections, by node."""

import ssl
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from bqflow_widget.brokers.bullmq.redis.address import Address, Node
from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.protocols.task import Task

T = TypeVar("T")

_IDLE_CONNECTIONS = 4


class Pool:
    """Threads may share it."""

    def __init__(self, address: Address, timeout: float, tls: ssl.SSLContext | None) -> None:
        self._address = address
        self._timeout = timeout
        self._tls = tls if address.tls else None
        self._idle: defaultdict[Node, list[NodeConnection]] = defaultdict(list)
        self._lock = threading.Lock()

    def run(self, node: Node, task: Task, work: Callable[[NodeConnection], T]) -> T:
        """Lends `work` a connection to the node."""
        task.check()
        with self._lock:
            idle = self._idle[node]
            connection = idle.pop() if idle else None
        try:
            if connection and not connection.is_usable():
                connection.close()
                connection = None
            connection = connection or NodeConnection(
                self._address, node, self._timeout, self._tls, task
            )
            connection.task = task
            result = work(connection)
        except BaseException:
            if connection:
                connection.close()
            raise
        with self._lock:
            # After `close`, this list is no longer the pool's.
            if idle is self._idle.get(node) and len(idle) < _IDLE_CONNECTIONS:
                idle.append(connection)
            else:
                connection.close()
        return result

    def close(self) -> None:
        with self._lock:
            for idle in self._idle.values():
                for connection in idle:
                    connection.close()
            self._idle.clear()
