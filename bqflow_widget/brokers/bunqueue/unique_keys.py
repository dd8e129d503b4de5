"""Finds which job holds a `uniqueKey`. Only TCP tells."""

from collections.abc import Callable
from datetime import datetime

from bqflow_widget.brokers.bunqueue.job_fields import stored_job
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.flow.job import UNFINISHED

_PAGE = 2000
_MOST_LISTED = 10_000
"""For each state."""


class KeyHolders:
    """`ask` sends a command, and gives its reply. Without `search`, no queue is listed.

    `now` is by the broker's clock.
    """

    def __init__(
        self, ask: Callable[[Reply], Reply], now: datetime, *, search: bool = True
    ) -> None:
        self._ask = ask
        self._now_ms = now.timestamp() * 1000
        self._search = search
        self._unfinished: dict[str, dict[str, str]] = {}

    def of(self, queue: str, key: str) -> str | None:
        reply = self._ask({"cmd": "GetDeduplicationJobId", "queue": queue, "deduplicationId": key})
        if not (named := (reply.get("data") or {}).get("jobId")):
            return None
        job = self._ask({"cmd": "GetJob", "id": named}).get("job") or {}
        ttl = job.get("deduplicationTtl")
        if job.get("state") in UNFINISHED:
            return str(named)
        # PostgreSQL names the first job that has the key, even one that has finished with it.
        if self._search and (holder := self._holders_in(queue).get(key)):
            return holder
        return str(named) if ttl and job["createdAt"] + ttl > self._now_ms else None

    def _holders_in(self, queue: str) -> dict[str, str]:
        if queue not in self._unfinished:
            holders = self._unfinished[queue] = {}
            for state in sorted(UNFINISHED):
                for offset in range(0, _MOST_LISTED, _PAGE):
                    listing = {"queue": queue, "state": state, "offset": offset, "limit": _PAGE}
                    jobs = self._ask({"cmd": "GetJobs", **listing}).get("jobs") or []
                    holders.update((job.unique_key, job.id) for job in map(stored_job, jobs))
                    if len(jobs) < _PAGE:
                        break
        return self._unfinished[queue]
