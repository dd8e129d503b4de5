"""A Redis server or cluster: which node has a key, and the idle connections to each."""

import ssl
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from operator import methodcaller
from typing import Any, TypeVar

from redis.crc import key_slot

from bqflow_widget.brokers.bullmq.redis.address import Address, Node
from bqflow_widget.brokers.bullmq.redis.connection import Command, Moved, NodeConnection, Refusal
from bqflow_widget.errors import BrokerError, BrokerUnavailable
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import Task

T = TypeVar("T")

_IDLE_CONNECTIONS = 4
_REDIRECTS = 3
_PIPELINE = 5000


class Server:
    """Threads may share it.

    It follows a cluster's redirections itself: redis-py's cluster client needs commands that a
    read-only user lacks, and sends a write again when its reply is lost.
    """

    def __init__(self, address: Address, timeout: float, tls: ssl.SSLContext | None) -> None:
        self.address = address
        self.timeout = timeout
        self.runs_scripts = True
        """Until EVAL_RO is refused."""
        self.clustered: bool | None = None
        self._tls = tls
        self._slot_owners: dict[int, Node] = {}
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
                self.address, node, self.timeout, self._tls, task
            )
            connection.task = task
            self.clustered = connection.hello.get("mode") == "cluster"
            result = work(connection)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, Moved):
                self._slot_owners[error.slot] = error.node
            elif isinstance(error, BrokerUnavailable):
                self._slot_owners.clear()  # Another node may have taken over.
            raise
        with self._lock:
            # After `close`, this list is no longer the pool's.
            if idle is self._idle.get(node) and len(idle) < _IDLE_CONNECTIONS:
                idle.append(connection)
            else:
                connection.close()
        return result

    def node_for(self, key: str) -> Node:
        """The node that is believed to have the key."""
        return self._slot_owners.get(key_slot(key.encode()), self.address.node)

    def close(self) -> None:
        with self._lock:
            for idle in self._idle.values():
                for connection in idle:
                    connection.close()
            self._idle.clear()


class Caller:
    """Sends one operation's commands, each to the node that has its key."""

    def __init__(self, server: Server, task: Task | None = None) -> None:
        self.server = server
        self.task = task or Task()

    def run_for_key(self, key: str, work: Callable[[NodeConnection], T]) -> T:
        """Runs `work` on the key's node. It is repeated only after MOVED, when nothing has run."""
        for _ in range(_REDIRECTS):
            with suppress(Moved):
                return self.server.run(self.server.node_for(key), self.task, work)
        return self.server.run(self.server.node_for(key), self.task, work)

    def ask(self, key: str, commands: Sequence[Command]) -> list[Any]:
        """Replies to commands on keys of the same slot as `key`."""
        parts = slices(commands, _PIPELINE)
        return [
            reply for part in parts for reply in self.run_for_key(key, methodcaller("ask", part))
        ]

    def ask_transactions(self, key: str, batches: Sequence[Sequence[Command]]) -> list[list[Any]]:
        return self.run_for_key(key, lambda connection: connection.ask_transactions(batches))

    def ask_each(self, commands: Sequence[Command]) -> list[Any]:
        """Replies to commands whose first argument is a key, of whichever slot."""
        replies: list[Any] = [None] * len(commands)
        for places in self.by_slot(range(len(commands)), lambda n: str(commands[n][1])):
            group = [commands[n] for n in places]
            for place, reply in zip(places, self.ask(str(group[0][1]), group), strict=True):
                replies[place] = reply
        return replies

    def ask_grouped(
        self, batches: Mapping[T, Sequence[Command]], *, atomic: bool = False
    ) -> dict[T, list[Any]]:
        """Replies to batches that each keep to one slot. `atomic` makes each a transaction."""
        replies: dict[T, list[Any]] = {name: [] for name in batches}
        asked = [name for name, batch in batches.items() if batch]
        for names in self.by_slot(asked, lambda name: str(batches[name][0][1])):
            key = str(batches[names[0]][0][1])
            if atomic:
                answers = self.ask_transactions(key, [batches[name] for name in names])
            else:
                flat = iter(self.ask(key, [command for name in names for command in batches[name]]))
                answers = [list(islice(flat, len(batches[name]))) for name in names]
            replies.update(zip(names, answers, strict=True))
        return replies

    def one(self, *command: str | int) -> Any:
        """The reply to a command on one key. Raises if it is refused."""
        (reply,) = self.ask(str(command[1]), [command])
        if isinstance(reply, Refusal):
            said = one_line(str(reply))
            raise BrokerError(
                f"Redis refused {command[0]} on {one_line(str(command[1]))}: {said}.", said
            )
        return reply

    def hash(self, key: str) -> dict[str, str]:
        flat = self.one("HGETALL", key)
        return dict(zip(flat[::2], flat[1::2], strict=True))

    def keyless(self, *command: str | int, node: Node | None = None) -> Any:
        node = node or self.server.address.node
        return self.server.run(node, self.task, lambda connection: connection.ask([command]))[0]

    def by_slot(self, items: Iterable[T], key: Callable[[T], str] = str) -> list[list[T]]:
        """Groups that one command or transaction may span. Only a cluster has several."""
        if not self.clustered():
            return [group] if (group := list(items)) else []
        groups = defaultdict(list)
        for item in items:
            groups[key_slot(key(item).encode())].append(item)
        return list(groups.values())

    def primaries(self) -> list[Node] | None:
        """None if this user may not list the nodes of the cluster."""
        seed = self.server.address.node
        if not self.clustered():
            return [seed]
        ranges = self.keyless("CLUSTER", "SLOTS")
        if isinstance(ranges, Refusal):
            return None
        return sorted({(primary[0] or seed[0], primary[1]) for _, _, primary, *_ in ranges})

    def clustered(self) -> bool:
        if self.server.clustered is None:
            self.server.run(self.server.address.node, self.task, lambda connection: None)
        return bool(self.server.clustered)


def slices(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
