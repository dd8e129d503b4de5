"""A Redis server or cluster: which node has a key, and the idle links to each."""

import ssl
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from redis.crc import key_slot

from bqflow_widget.brokers.bullmq.redis.address import Address, Node
from bqflow_widget.brokers.bullmq.redis.connection import Command, Moved, NodeConnection, Refusal
from bqflow_widget.errors import BrokerError, BrokerUnavailable
from bqflow_widget.flow.wording import one_line

T = TypeVar("T")

_IDLE_LINKS = 4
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
        self._homes: dict[int, Node] = {}
        self._idle: defaultdict[Node, list[NodeConnection]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def link(self, node: Node, check: Callable[[], None]) -> Iterator[NodeConnection]:
        with self._lock:
            idle = self._idle[node]
            link = (
                idle.pop() if idle else NodeConnection(self.address, node, self.timeout, self._tls)
            )
        try:
            link.open(check)
            self.clustered = link.about.get("mode") == "cluster"
            yield link
        except BaseException as error:
            link.close()
            if isinstance(error, Moved):
                self._homes[error.slot] = error.node
            elif isinstance(error, BrokerUnavailable):
                self._homes.clear()  # Another node may have taken over.
            raise
        with self._lock:
            # After `close`, this list is no longer the pool's.
            if idle is self._idle.get(node) and len(idle) < _IDLE_LINKS:
                idle.append(link)
            else:
                link.close()

    def home(self, key: str) -> Node:
        """The node that is believed to have the key."""
        return self._homes.get(key_slot(key.encode()), self.address.node)

    def close(self) -> None:
        with self._lock:
            for idle in self._idle.values():
                for link in idle:
                    link.close()
            self._idle.clear()


class Caller:
    """One operation's way to the server. `check` raises to cancel it."""

    def __init__(self, server: Server, check: Callable[[], None] = lambda: None) -> None:
        self.server = server
        self._check = check

    def on(self, node: Node, work: Callable[[NodeConnection], T]) -> T:
        self._check()
        with self.server.link(node, self._check) as link:
            return work(link)

    def near(self, key: str, work: Callable[[NodeConnection], T]) -> T:
        """Does `work`, which only reads, on the node that has the key."""
        for _ in range(_REDIRECTS):
            try:
                return self.on(self.server.home(key), work)
            except Moved:
                continue
        return self.on(self.server.home(key), work)

    def ask(self, key: str, commands: Sequence[Command]) -> list[Any]:
        """Replies to commands on keys of the same slot as `key`."""
        replies = []
        for part in slices(commands, _PIPELINE):
            replies += self.near(key, lambda link: link.ask(part))  # noqa: B023
        return replies

    def ask_at_once(self, key: str, commands: Sequence[Command]) -> list[Any]:
        return self.near(key, lambda link: link.ask_each_at_once([commands]))[0]

    def ask_each(self, commands: Sequence[Command]) -> list[Any]:
        """Replies to commands whose first argument is a key, of whichever slot."""
        replies: list[Any] = [None] * len(commands)
        for places in self.by_slot(range(len(commands)), lambda n: str(commands[n][1])):
            group = [commands[n] for n in places]
            for place, reply in zip(places, self.ask(str(group[0][1]), group), strict=True):
                replies[place] = reply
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
        return self.on(node or self.server.address.node, lambda link: link.ask([command]))[0]

    def by_slot(self, items: Iterable[T], key: Callable[[T], str] = str) -> list[list[T]]:
        """Groups that one command or transaction may span: a single one, but on a cluster."""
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
            self.on(self.server.address.node, lambda link: None)
        return bool(self.server.clustered)


def slices(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
