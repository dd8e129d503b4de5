"""A Redis server, cluster or Sentinel group: which node has a key, and how to send to it."""

import ssl
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from operator import methodcaller
from typing import Any, TypeVar

from redis.crc import key_slot

from bqflow_widget.brokers.bullmq.redis.address import Address, Node
from bqflow_widget.brokers.bullmq.redis.connection import (
    Command,
    Moved,
    NodeConnection,
    NotRun,
    Refusal,
    node_pool,
)
from bqflow_widget.brokers.bullmq.redis.sentinels import Sentinels
from bqflow_widget.errors import AuthError, BrokerError, BrokerUnavailable
from bqflow_widget.flow.grouping import grouped, slices
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import Task

T = TypeVar("T")

_REDIRECTS = 3
_PIPELINE = 5000
_OTHER_NODES_TRIED = 3


class _Rerouted(NotRun):
    """The cluster's entry node is down, and another node has taken that part."""


class Server:
    """Threads may share it.

    It follows a cluster's redirections itself: redis-py's cluster client needs commands that a
    read-only user lacks, and sends a write again when its reply is lost.
    """

    def __init__(self, address: Address, timeout: float, tls: ssl.SSLContext | None) -> None:
        self.address = address
        self.entry = address.node
        """The node that is asked first: the URL's, or on a cluster another once that is down."""
        self.timeout = timeout
        self.runs_scripts = True
        """Until EVAL_RO is refused."""
        self.clustered: bool | None = None
        self.sentinels = Sentinels(address.service, timeout, tls) if address.service else None
        self._pool = node_pool(address, timeout, tls)
        self._slot_owners: dict[int, Node] = {}
        self._cluster_nodes: list[Node] = []

    def run(self, node: Node, task: Task, work: Callable[[NodeConnection], T]) -> T:
        """Lends `work` a connection to the node; or, with Sentinels, to the primary."""
        if self.sentinels:
            return self._run_on_primary(self.sentinels, task, work)
        is_entry, began = node == self.entry, False

        def begin(connection: NodeConnection) -> T:
            nonlocal began
            if self.clustered and not self._cluster_nodes:
                self.slot_ranges(connection)
            began = True
            return work(connection)

        try:
            return self._run(node, task, begin)
        except Moved as moved:
            self._slot_owners[moved.slot] = moved.node
            self._remember([moved.node])
            raise
        except BrokerUnavailable as error:
            self._slot_owners.clear()  # Another node may have taken over.
            if is_entry and not began and self._enter_elsewhere(node, task):
                raise _Rerouted(error.message) from None
            raise

    def slot_ranges(self, connection: NodeConnection) -> list[list[Node]] | None:
        """The nodes of each range, its primary first. None if this user may not list them."""
        (reply,) = connection.ask([("CLUSTER", "SLOTS")])
        self._remember([connection.node])
        if isinstance(reply, Refusal):
            return None
        own_host = connection.node[0]
        ranges = [[(host or own_host, port) for host, port, *_ in each[2:]] for each in reply]
        self._remember(node for nodes in ranges for node in nodes)
        return ranges

    def node_for(self, key: str) -> Node:
        """The node that is believed to have the key."""
        return self._slot_owners.get(key_slot(key.encode()), self.entry)

    def close(self) -> None:
        self._pool.close()
        if self.sentinels:
            self.sentinels.close()

    def _remember(self, nodes: Iterable[Node]) -> None:
        self._cluster_nodes = list(dict.fromkeys([*self._cluster_nodes, *nodes]))

    def _enter_elsewhere(self, down: Node, task: Task) -> bool:
        """Tries a few nodes of the cluster. Those that are down go last, for the next time."""
        others = [node for node in self._cluster_nodes if node != down]
        for node in others[:_OTHER_NODES_TRIED]:
            try:
                self._run(node, task, self.slot_ranges)
            except (BrokerUnavailable, AuthError):
                self._cluster_nodes = [*(n for n in self._cluster_nodes if n != node), node]
            else:
                self.entry = node
                return True
        return False

    def _run(self, node: Node, task: Task, work: Callable[[NodeConnection], T]) -> T:
        with self._pool.lend(node, task) as connection:
            connection.task = task
            self.clustered = connection.hello.get("mode") == "cluster"
            return work(connection)

    def _run_on_primary(
        self, sentinels: Sentinels, task: Task, work: Callable[[NodeConnection], T]
    ) -> T:
        began = False

        def on_primary(connection: NodeConnection) -> T:
            nonlocal began
            if connection.is_replica:
                raise NotRun(f"{connection.name} is a replica. Try again shortly.")
            began = True
            return work(connection)

        node = sentinels.primary(task)
        try:
            return self._run(node, task, on_primary)
        except BrokerUnavailable as error:
            sentinels.forget()
            if began:
                raise
            if (successor := sentinels.successor(task)) == node:
                raise NotRun(
                    error.message
                    + " The Sentinels name it as the primary: a failover may be on its way, "
                    "or this machine cannot reach the addresses that they announce."
                ) from None
        return self._run(successor, task, on_primary)


class Caller:
    """Sends commands, each to the node that has its key.

    With a `task` it serves one operation, which a failover ends: the new primary may lack what
    the old one showed, and cursors mean nothing there.
    """

    def __init__(self, server: Server, task: Task | None = None) -> None:
        self.server = server
        self.task = task or Task()
        self._keeps_to_one_primary = task is not None and server.sentinels is not None
        self._primary: Node | None = None

    def run(self, node: Node, work: Callable[[NodeConnection], T]) -> T:
        def on_the_same_primary(connection: NodeConnection) -> T:
            if self._primary not in (None, connection.node):
                raise NotRun(f"{connection.name} has just become the primary. Try again.")
            self._primary = connection.node
            return work(connection)

        checked = on_the_same_primary if self._keeps_to_one_primary else work
        return self.server.run(node, self.task, checked)

    def run_anywhere(self, work: Callable[[NodeConnection], T]) -> T:
        """Runs `work` that any node of a cluster can do."""
        with suppress(_Rerouted):
            return self.run(self.server.entry, work)
        return self.run(self.server.entry, work)

    def run_for_key(self, key: str, work: Callable[[NodeConnection], T]) -> T:
        """Runs `work` on the key's node. It is repeated only when nothing has run."""
        for _ in range(_REDIRECTS):
            with suppress(Moved, _Rerouted):
                return self.run(self.server.node_for(key), work)
        return self.run(self.server.node_for(key), work)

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
        ask = methodcaller("ask", [command])
        return (self.run(node, ask) if node else self.run_anywhere(ask))[0]

    def by_slot(self, items: Iterable[T], key: Callable[[T], str] = str) -> list[list[T]]:
        """Groups that one command or transaction may span. Only a cluster has several."""
        if not self.clustered():
            return [group] if (group := list(items)) else []
        return list(grouped(items, lambda item: key_slot(key(item).encode())).values())

    def primaries(self) -> list[Node] | None:
        """None if this user may not list the nodes of the cluster."""
        if not self.clustered():
            return [self.server.entry]
        ranges = self.run_anywhere(self.server.slot_ranges)
        return None if ranges is None else sorted({nodes[0] for nodes in ranges})

    def clustered(self) -> bool:
        if self.server.clustered is None:
            self.run_anywhere(lambda connection: None)
        return bool(self.server.clustered)
