"""Idle connections, by the server that they lead to."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from bqflow_widget.protocols.task import Task


class _Connection(Protocol):
    def is_usable(self) -> bool: ...
    def close(self) -> None: ...


S = TypeVar("S", bound=Hashable)
C = TypeVar("C", bound=_Connection)


class Pool(Generic[S, C]):
    """Threads may share it. It keeps at most `most_idle` connections to each server."""

    def __init__(self, connect: Callable[[S, Task], C], most_idle: int) -> None:
        self._connect = connect
        self._most_idle = most_idle
        self._idle: defaultdict[S, list[C]] = defaultdict(list)
        self._servers: WeakKeyDictionary[C, S] = WeakKeyDictionary()
        """Of each connection that was made since the last `close`."""
        self._lock = threading.Lock()

    def take(self, server: S, task: Task) -> C:
        """Give it back if all went well, and otherwise close it."""
        task.check()
        while True:
            with self._lock:
                idle, servers = self._idle[server], self._servers
                if not idle:
                    break
                connection = idle.pop()
            if connection.is_usable():
                return connection
            connection.close()
        connection = self._connect(server, task)
        with self._lock:
            servers[connection] = server
        return connection

    def give_back(self, connection: C) -> None:
        with self._lock:
            if connection in self._servers:
                idle = self._idle[self._servers[connection]]
                if len(idle) < self._most_idle:
                    idle.append(connection)
                    return
        connection.close()

    @contextmanager
    def lend(self, server: S, task: Task) -> Iterator[C]:
        connection = self.take(server, task)
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self.give_back(connection)

    def close(self) -> None:
        """A connection that is in use is closed when it comes back."""
        with self._lock:
            for idle in self._idle.values():
                for connection in idle:
                    connection.close()
            self._idle.clear()
            self._servers = WeakKeyDictionary()
