"""BullMQ's workers, which Redis knows only by the names of their connections."""

import base64
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.brokers.queue_clues import NearNames
from bqflow_widget.flow.snapshot import Gap, NearMiss, Worker

_MOST_NEAR_MISSES = 3
_CLOCKS = re.compile(r"server_time_usec:(\d{10})\d{6}\s+uptime_in_seconds:(\d{1,9})\s")


class WorkerList:
    """The workers that are connected to one node."""

    def __init__(self, connection: NodeConnection, database: int, now: datetime) -> None:
        self.unseen: Gap | None = None
        self.has_unnamed = False
        """A connection with no name waits for jobs as a worker does."""
        self.may_have_unnamed = False
        """One has only connected, as a worker's does until it first runs out of jobs."""
        self._database = database
        self._workers: defaultdict[tuple[int, str, str], list[Worker]] = defaultdict(list)
        listing, info = connection.ask_with_hello([("CLIENT", "LIST"), ("INFO", "server")])
        self.started_at = _start_time(info) if isinstance(info, str) else None
        if connection.is_replica:
            self.unseen = Gap(kind="workers-on-primary")
        elif isinstance(listing, str):
            for line in listing.splitlines():
                self._add(dict(pair.partition("=")[::2] for pair in line.split(" ")), now)
        else:
            self.unseen = Gap(kind="workers-refused")

    def of(self, prefix: str, queue: str) -> tuple[Worker, ...]:
        # Python allows a colon in a queue's name, and writes the name as it is.
        places = {(prefix, queue), f"{prefix}:{queue}".rpartition(":")[::2]}
        return tuple(w for place in places for w in self._workers.get((self._database, *place), ()))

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
            if (self._database, prefix, name) in self._workers
        ]
        return tuple(found[:_MOST_NEAR_MISSES])

    @cached_property
    def _places(self) -> dict[str, list[tuple[int, str]]]:
        places = defaultdict(list)
        for database, prefix, queue in sorted(self._workers):
            places[queue].append((database, prefix))
        return places

    @cached_property
    def _names(self) -> NearNames:
        return NearNames(self._places)

    def _add(self, client: dict[str, str], now: datetime) -> None:
        database, age = client.get("db", ""), client.get("age", "")
        if not database.isdecimal():
            return
        if not client.get("name"):
            command = client.get("cmd") if int(database) == self._database else None
            self.has_unnamed |= command == "bzpopmin"
            self.may_have_unnamed |= command in ("info", "client|setname")
            return
        sign, _, own = client["name"].partition(":w:")
        prefix, _, queue = sign.rpartition(":")
        # The address tells a person more than the client's number does.
        worker = Worker(
            id=client.get("addr", ""),
            name=own,
            connected_at=now - timedelta(seconds=int(age[:9])) if age.isdecimal() else None,
        )
        # Node writes the queue's name in base64, and Python as it is.
        self._workers[int(database), prefix, queue].append(worker)
        with suppress(ValueError):
            decoded = base64.b64decode(queue, validate=True).decode()
            self._workers[int(database), prefix, decoded].append(worker)


def _start_time(info: str) -> datetime | None:
    """Redis counts its uptime in whole seconds of its own clock, so this never varies."""
    clocks = _CLOCKS.search(info)
    return datetime.fromtimestamp(int(clocks[1]) - int(clocks[2]), UTC) if clocks else None


def can_be_listed(worker_name: str) -> bool:
    """Redis refuses a connection's name with a space, or with anything but ASCII."""
    return all("!" <= character <= "~" for character in worker_name)
