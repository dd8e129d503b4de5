"""BullMQ's workers, which PostgreSQL knows only by the names of their connections."""

from collections import defaultdict
from datetime import UTC, datetime

from bqflow_widget.brokers.bullmq.postgres.connection import Rows, Statement
from bqflow_widget.brokers.bullmq.postgres.database import Server
from bqflow_widget.brokers.queue_clues import NearNames
from bqflow_widget.flow.snapshot import Gap, NearMiss, Worker

# Any role sees the names. The address, time and query are null for other roles' connections.
CONNECTIONS = Statement("""
    SELECT application_name, coalesce(host(client_addr) || ':' || client_port, 'process ' || pid),
        extract(epoch FROM backend_start)::float8,
        CASE WHEN backend_start IS NOT NULL THEN query LIKE 'LISTEN %' END, current_schema()
    FROM pg_stat_activity WHERE datname = current_database() AND application_name <> ''
""")

_LONGEST_NAME = 63
_ON_REPLICA = Gap(
    kind="other", error="Workers connect to the primary, and this PostgreSQL is a replica."
)
_POOLED = Gap(
    kind="other",
    error="This connection goes through a pooler, behind which a worker's name may not show.",
)


class WorkerList:
    def __init__(self, connections: Rows, server: Server) -> None:
        self._server = server
        self._python_prefix = f"{connections[0][-1]}:" if connections else ""
        self._listens: dict[str, bool | None] = {}
        self._workers: defaultdict[str, list[Worker]] = defaultdict(list)
        for name, address, seconds, listens, _ in connections:
            queue, _, own = name.partition(":w:")
            since = datetime.fromtimestamp(seconds, UTC) if seconds else None
            worker = Worker(id=address, name=own, connected_at=since)
            self._workers[queue].append(worker)
            self._listens[address] = listens
            if len(name) == _LONGEST_NAME and name.endswith((":", ":w")):
                self._workers[name.rpartition(":")[0]].append(worker)
        self._names = NearNames({name.removeprefix(self._python_prefix) for name in self._workers})

    def of(self, queue: str) -> tuple[Worker, ...] | Gap:
        if self._server.is_replica:
            return _ON_REPLICA
        found = tuple(dict.fromkeys([*self._named(queue), *self.in_python(queue)]))
        return _POOLED if self._server.is_pooled and not found else found

    def in_python(self, queue: str) -> list[Worker]:
        """Each names one connection for its queries, and a second once it has waited for a job."""
        named = self._named(self._python_prefix + queue)
        named.sort(key=lambda each: each.name)
        querying, listening, hidden = (
            [each for each in named if self._listens[each.id] is kind]
            for kind in (False, True, None)
        )
        return [*max(querying, listening, key=len), *hidden[::2]]

    def _named(self, name: str) -> list[Worker]:
        return [worker for shown in _as_shown(name) for worker in self._workers.get(shown, ())]

    def near_misses(self, queue: str) -> tuple[NearMiss, ...]:
        return tuple(NearMiss(queue=name) for name in self._names.of(queue))


def _as_shown(queue: str) -> set[str]:
    """The server cuts a name short, and replaces each byte outside ASCII: from 16 on, in hex."""
    cut = queue.encode()[:_LONGEST_NAME].decode(errors="ignore").encode()
    return {
        "".join(chr(byte) if 32 <= byte < 127 else form.format(byte) for byte in cut)[
            :_LONGEST_NAME
        ]
        for form in ("?", "\\x{:02x}")
    }
