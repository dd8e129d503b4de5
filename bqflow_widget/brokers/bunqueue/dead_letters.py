"""What only the dead-letter queue knows of a failed job: some reasons, and automatic retries."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job

_PAGE = 250

Entries = dict[str, dict[str, Any]]


class DeadLetters:
    def __init__(self, requests: Requests) -> None:
        self._remember = False
        self._read: dict[str, tuple[Entries, Iterator[Entries]]] = {}
        self._requests = requests
        self._auto_retries: dict[str, int] = {}

    def remembering(self) -> "DeadLetters":
        """One for a single scan, which reads each page of a dead-letter queue only once."""
        other = DeadLetters(self._requests)
        other._remember, other._auto_retries = True, self._auto_retries
        return other

    def enrich(self, jobs: dict[str, Job]) -> dict[str, Job]:
        failed = grouped((j for j in jobs.values() if j.state == "failed"), lambda job: job.queue)

        def entries_of(queue: str) -> Entries:
            with suppress(*FAILED_READ):
                retries = self._retries_allowed(queue)
                keys = {job.key for job in failed[queue] if retries or not _explains_itself(job)}
                return self._entries(queue, keys, retries)
            return {}

        for entries in self._requests.side_by_side(entries_of, list(failed)):
            for key, update in entries.items():
                jobs[key] = replace(jobs[key], **update)
        return jobs

    def _retries_allowed(self, queue: str) -> int:
        if queue not in self._auto_retries:
            request = Request("/queues/{queue}/dlq-config", _auto_retries, queue=queue)
            self._auto_retries[queue] = self._requests.ask(request)
        return self._auto_retries[queue]

    def _entries(self, queue: str, keys: set[str], retries: int) -> Entries:
        if not keys:
            return {}
        entries, pages = self._read.pop(queue, ({}, self._pages(queue, retries)))
        while not keys <= entries.keys() and (page := next(pages, None)) is not None:
            entries.update(page)
        if self._remember:
            self._read[queue] = entries, pages
        return {key: entries[key] for key in keys & entries.keys()}

    def _pages(self, queue: str, retries: int) -> Iterator[Entries]:
        """The oldest page, which gives the total, and then from the newest backwards."""

        def page(reply: Any) -> tuple[int, Entries]:
            entries = {entry["job"]["id"]: _fields(entry, retries) for entry in reply["entries"]}
            return int(reply["total"]), entries

        request = partial(Request, "/queues/{queue}/dlq", page, queue=queue, limit=_PAGE)
        total, oldest = self._requests.ask(request())
        yield oldest
        for offset in range(total - _PAGE, 0, -_PAGE):
            yield self._requests.ask(request(offset=offset))[1]


def _auto_retries(reply: Any) -> int:
    return int(reply["config"]["maxAutoRetries"]) if reply["config"]["autoRetry"] else 0


def _explains_itself(job: Job) -> bool:
    """Not so if its child or a stall failed it, or if its timeline was cut."""
    return bool(job.error and job.finished_at and job.timeline_complete)


def _fields(entry: Any, retries: int) -> dict[str, Any]:
    # That the attempts ran out would hide the class of an error with no message.
    telling = entry["reason"] not in ("unknown", "max_attempts_exceeded")
    reason = entry.get("error") or (telling and entry["reason"])
    due = entry.get("nextRetryAt") if entry.get("retryCount", 0) < retries else None
    return {
        "error": str(reason) if reason else None,
        "finished_at": datetime.fromtimestamp(entry["enteredAt"] / 1000, UTC),
        "retry_at": datetime.fromtimestamp(due / 1000, UTC) if due else None,
    }
