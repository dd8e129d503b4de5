"""Tells PostgreSQL from the other storages, since no reply names the storage.

Only memory and SQLite keep jobs in the broker's process, and `/stats` counts those.
"""

import time
from collections.abc import Mapping
from typing import Any

from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.rules import rules_for
from bqflow_widget.brokers.bunqueue.settings import Storage
from bqflow_widget.errors import AuthError, BrokerError, MalformedReply
from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Rules

# Another broker may take over the address.
_TRUSTED_SECONDS = 60
_HELD_IN_PROCESS = ("completedJobs", "processingTotal", "queuedTotal", "waitingDepsTotal")
_MOST_QUEUES_SEARCHED = 100

_Counts = Mapping[str, int]


class StorageProbe:
    """One connection's readers share it. What the user declared decides the rules."""

    def __init__(self, declared: Storage | None = None) -> None:
        self._declared = declared
        self._seen_on_postgres: bool | None = None
        self._trusted_until = 0.0

    @property
    def on_postgres(self) -> bool | None:
        """As far as is known, without asking the broker."""
        return self._declared == "postgres" if self._declared else self._seen_on_postgres

    @property
    def last_rules(self) -> Rules:
        return rules_for(self.on_postgres)

    def rules(self, requests: Requests) -> Rules:
        if not self._declared:
            self.look(requests)
        return self.last_rules

    def look(self, requests: Requests) -> bool | None:
        """Whether the broker is on PostgreSQL. None if it has had no job that shows this."""
        if time.monotonic() < self._trusted_until:
            return self._seen_on_postgres
        try:
            if (found := _is_on_postgres(requests)) is None:
                return self._seen_on_postgres
            self._seen_on_postgres = found
        except (AuthError, BrokerError, MalformedReply):
            pass  # A proxy may pass on only some routes.
        except FAILED_READ:
            return self._seen_on_postgres
        self._trusted_until = time.monotonic() + _TRUSTED_SECONDS
        return self._seen_on_postgres


def _is_on_postgres(requests: Requests) -> bool | None:
    jobs, held = requests.ask(Request("/stats", _counts))
    if any(held[name] for name in _HELD_IN_PROCESS):
        return False
    if any(jobs[state] for state in ("waiting", "prioritized", "delayed", "active")):
        return True
    # SQLite counts completed jobs that are only on disk, but leaves them out of the index.
    if jobs["completed"] and held["jobIndex"] >= jobs["completed"] + jobs["dlq"] + jobs[BLOCKED]:
        return True
    # On every storage, `collections` leaves out failed jobs and those that a worker has parked.
    return True if jobs[BLOCKED] and _has_job_with_dependencies(requests) else None


def _has_job_with_dependencies(requests: Requests) -> bool:
    pages = requests.side_by_side(
        lambda queue: requests.listing(queue, BLOCKED, 0, 5),
        requests.queues()[:_MOST_QUEUES_SEARCHED],
    )
    # One that was added since the counts were read proves nothing.
    found = any(job.depends_on for page in pages for job in page)
    return found and not requests.ask(Request("/stats", _counts))[1]["waitingDepsTotal"]


def _counts(reply: Any) -> tuple[_Counts, _Counts]:
    states = ("waiting", "prioritized", "delayed", "active", "completed", "dlq", BLOCKED)
    return (
        {state: int(reply["stats"][state]) for state in states},
        {name: int(reply["collections"][name]) for name in (*_HELD_IN_PROCESS, "jobIndex")},
    )
