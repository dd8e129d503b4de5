"""How BullMQ names its keys: `<prefix>:<queue>:<id>`, where each part may hold colons."""

from collections.abc import Iterable

from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.job import Job, State

SORTED_STATES: tuple[State, ...] = (
    "completed",
    "failed",
    "waiting-children",
    "delayed",
    "prioritized",
)
"""The states that are sorted sets. The others are the lists `active`, `wait` and `paused`."""

QUEUE_PARTS = frozenset(SORTED_STATES) | {
    *("active", "wait", "paused", "id", "meta", "events", "marker", "pc", "limiter"),
    *("stalled", "stalled-check", "repeat", "metrics", "priority", "de", "dn"),
}
"""A queue's own keys, which share a namespace with its jobs' ids."""

CHILD_COLLECTIONS = ("dependencies", "processed", "failed", "unsuccessful")
JOB_PARTS = frozenset({*CHILD_COLLECTIONS, "logs", "lock"})


def queue_key(job: Job) -> str:
    return job.key[: -len(job.id) - 1]


def collections_of(key: str) -> list[str]:
    return [f"{key}:{name}" for name in CHILD_COLLECTIONS]


class KeyNames:
    """Splits keys, for one operation. A queue under another prefix is named with that prefix."""

    def __init__(self, caller: Caller, prefix: str) -> None:
        self.prefix = prefix
        self._caller = caller
        self._start = f"{prefix}:"
        self._is_queue: dict[str, bool] = {}

    def queue_name(self, queue: str) -> str:
        return queue.removeprefix(self._start)

    def queue_keys(self, name: str) -> list[str]:
        """What a queue's name may stand for, the likelier first."""
        return [self._start + name, name] if ":" in name else [self._start + name]

    def split(self, keys: Iterable[str]) -> dict[str, str]:
        """For each job key, the key of its queue: its longest prefix that names a queue."""
        queues = {key: key.rpartition(":")[0] for key in keys}
        plain = self._start.count(":")
        with_colons = {
            queue
            for queue in set(queues.values())
            if queue.count(":") > (plain if f"{queue}:".startswith(self._start) else 1)
        }
        unclear = {}
        for key, queue in queues.items() if with_colons else ():
            if queue in with_colons:
                # An id that ends in "meta" is no sign of a queue.
                last = len(key.removesuffix(":meta")) - 1
                unclear[key] = [key[:n] for n in range(last, 0, -1) if key[n] == ":"]
        self._learn({start for starts in unclear.values() for start in starts})
        for key, starts in unclear.items():
            queues[key] = next(filter(self._is_queue.get, starts), None) or self._likeliest(key)
        return queues

    def _learn(self, candidates: set[str]) -> None:
        new = [key for key in candidates if key not in self._is_queue]
        found = self._caller.ask_each([("EXISTS", f"{key}:meta") for key in new])
        self._is_queue.update(zip(new, [reply == 1 for reply in found], strict=True))

    def _likeliest(self, key: str) -> str:
        """For a queue with no `meta`, as after `obliterate`. Node allows no colon in its name."""
        if key.startswith(self._start):
            return key[: key.index(":", len(self._start))]
        return key.rpartition(":")[0]
