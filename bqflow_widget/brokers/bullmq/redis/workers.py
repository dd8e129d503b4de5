"""BullMQ's workers, which Redis knows only by the names of their connections."""

import base64
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

from bqflow_widget.brokers.bullmq.python_client import FIRST_STALL_CHECK
from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.brokers.queue_clues import NearNames
from bqflow_widget.flow.snapshot import Gap, NearMiss, Worker

_MOST_NEAR_MISSES = 3
_WAITS = "bzpopmin"
_JUST_CONNECTED = ("info", "client|setname")
_RUNS_SCRIPTS = ("eval", "evalsha", "exec")
_CLOCKS = re.compile(r"server_time_usec:(\d{10})\d{6}\s+uptime_in_seconds:(\d{1,9})\s")


class WorkerList:
    """The workers that are connected to one node."""

    def __init__(self, connection: NodeConnection, database: int, now: datetime) -> None:
        self.unseen: Gap | None = None
        self.has_unnamed = False
        """A connection with no name waits for jobs as a worker does."""
        self.has_new_unnamed = False
        """One of those is too new to have checked for stalled jobs."""
        self.may_have_unnamed = False
        """One has only connected, as a worker's does until it first runs out of jobs."""
        self.unnamed_idle: timedelta | None = None
        """How long ago a connection with no name last ran a script, as a busy worker's does."""
        self._database = database
        self._commands: dict[str, str] = {}
        self._encoded: defaultdict[tuple[int, str, str], list[Worker]] = defaultdict(list)
        self._plain: defaultdict[tuple[int, str, str], list[Worker]] = defaultdict(list)
        listing, info = connection.ask_with_hello([("CLIENT", "LIST"), ("INFO", "server")])
        self.started_at = _start_time(info) if isinstance(info, str) else None
        if isinstance(listing, str):
            for line in listing.splitlines():
                self._add(dict(pair.partition("=")[::2] for pair in line.split(" ")), now)
        else:
            self.unseen = Gap(kind="workers-refused")
        if connection.is_replica:
            self.unseen = Gap(kind="workers-on-primary")

    def of(self, prefix: str, queue: str) -> tuple[Worker, ...]:
        in_node = self._encoded.get((self._database, prefix, queue), ())
        return (*in_node, *self.in_python(prefix, queue))

    def in_python(self, prefix: str, queue: str) -> list[Worker]:
        """Each names two connections or more, and waits for jobs on one of them."""
        # Python allows a colon in a queue's name.
        named = self._plain.get((self._database, *f"{prefix}:{queue}".rpartition(":")[::2]), [])
        waiting = [each for each in named if self._commands[each.id] == _WAITS]
        yet_to_wait = [each for each in named if self._commands[each.id] in _JUST_CONNECTED]
        return [*waiting, *yet_to_wait][: max(len(waiting), len(named) // 2)] or named[:1]

    def queues(self, prefix: str) -> list[str]:
        """The names that workers give. Not all exist, since a name in base64 is read both ways."""
        here = (self._database, prefix)
        return [queue for queue, places in self._places.items() if here in places]

    def near_misses(self, prefix: str, queue: str) -> tuple[NearMiss, ...]:
        """Workers of this queue's name elsewhere, or of nearly its name here."""
        found = [
            NearMiss(
                prefix=None if other == prefix else other,
                database=None if database == self._database else database,
            )
            for database, other in self._places.get(queue, ())
        ]
        found += [
            NearMiss(queue=name)
            for name in self._names.of(queue)
            if (self._database, prefix) in self._places[name]
        ]
        return tuple(found[:_MOST_NEAR_MISSES])

    @cached_property
    def _places(self) -> dict[str, list[tuple[int, str]]]:
        places = defaultdict(list)
        for database, prefix, queue in sorted({*self._encoded, *self._plain}):
            places[queue].append((database, prefix))
        return places

    @cached_property
    def _names(self) -> NearNames:
        return NearNames(self._places)

    def _add(self, client: dict[str, str], now: datetime) -> None:
        database, command = client.get("db", ""), client.get("cmd", "")
        age = _seconds(client.get("age", ""))
        if not database.isdecimal():
            return
        if not client.get("name"):
            if int(database) == self._database:
                self._add_unnamed(command, age, _seconds(client.get("idle", "")))
            return
        sign, _, own = client["name"].partition(":w:")
        prefix, _, queue = sign.rpartition(":")
        # The address tells a person more than the client's number does.
        worker = Worker(
            id=client.get("addr", ""),
            name=own,
            connected_at=None if age is None else now - age,
        )
        self._commands[worker.id] = command
        # Node writes the queue's name in base64, and Python as it is.
        self._plain[int(database), prefix, queue].append(worker)
        with suppress(ValueError):
            decoded = base64.b64decode(queue, validate=True).decode()
            self._encoded[int(database), prefix, decoded].append(worker)

    def _add_unnamed(self, command: str, age: timedelta | None, idle: timedelta | None) -> None:
        self.may_have_unnamed |= command in _JUST_CONNECTED
        if command == _WAITS:
            self.has_unnamed = True
            self.has_new_unnamed |= age is not None and age < FIRST_STALL_CHECK
        elif command in _RUNS_SCRIPTS and idle is not None:
            self.unnamed_idle = idle if self.unnamed_idle is None else min(idle, self.unnamed_idle)


def _seconds(text: str) -> timedelta | None:
    return timedelta(seconds=int(text[:9])) if text.isdecimal() else None


def _start_time(info: str) -> datetime | None:
    """Redis counts its uptime in whole seconds of its own clock, so this never varies."""
    clocks = _CLOCKS.search(info)
    return datetime.fromtimestamp(int(clocks[1]) - int(clocks[2]), UTC) if clocks else None


def can_be_listed(worker_name: str) -> bool:
    """Redis refuses a connection's name with a space, or with anything but ASCII."""
    return all("!" <= character <= "~" for character in worker_name)
