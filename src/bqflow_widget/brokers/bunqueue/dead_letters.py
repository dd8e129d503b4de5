"""A job that was failed by its child or by a stall has its reason only in the dead-letter queue."""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from bqflow_widget.brokers.bunqueue.ids import queue_path
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.flow.job import Job

_PAGE = 250
_MOST_PAGES = 8

Entries = dict[str, dict[str, Any]]


def with_reasons(jobs: dict[str, Job], requests: Requests) -> dict[str, Job]:
    unexplained: defaultdict[str, set[str]] = defaultdict(set)
    for key, job in jobs.items():
        if job.state == "failed" and not (job.error and job.finished_at and job.timeline_complete):
            unexplained[job.queue].add(key)
    for queue, keys in unexplained.items():
        with suppress(*FAILED_READ):
            for key, update in _entries(queue, keys, requests).items():
                jobs[key] = jobs[key].model_copy(update=update)
    return jobs


def _entries(queue: str, keys: set[str], requests: Requests) -> Entries:
    """Reads the oldest page, which gives the total, and then from the newest backwards."""
    path = queue_path(queue, "/dlq")
    total, entries = requests.get(path, _page, limit=_PAGE)
    for offset in range(total - _PAGE, 0, -_PAGE)[: _MOST_PAGES - 1]:
        if keys <= entries.keys():
            break
        entries.update(requests.get(path, _page, limit=_PAGE, offset=offset)[1])
    return {key: entries[key] for key in keys & entries.keys()}


def _page(reply: Any) -> tuple[int, Entries]:
    return int(reply["total"]), {
        entry["job"]["id"]: {
            "error": str(entry.get("error") or entry["reason"]),
            "finished_at": datetime.fromtimestamp(entry["enteredAt"] / 1000, UTC),
        }
        for entry in reply["entries"]
    }
