"""A replay's mark is a delayed job in a queue of its own, which no worker serves.

Only jobs outlast a restart, and only a job can be added in the same command as the copy.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import count
from typing import Any

from bqflow_widget.brokers.bunqueue.ids import MARKS_QUEUE
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.replays import ReplayMark, in_order, mark_name, parse_replays
from bqflow_widget.flow.snapshot import Replacement

_LONGEST_DELAY = 365 * 86_400_000.0
_PAGE = 1000


def mark_job(mark: ReplayMark) -> Reply:
    """For `PUSHF`, which refuses the whole batch if the id is taken."""
    data = {"replays": mark.text, "jobs": " ".join(_digest(mark_name(job)) for job in mark.jobs)}
    fields = {"name": "replay", "data": data, "delay": _LONGEST_DELAY, "ttl": _LONGEST_DELAY}
    return {"id": mark_id(mark), "queue": MARKS_QUEUE, "input": fields | {"durable": True}}


def mark_id(mark: ReplayMark) -> str:
    return f"bqflow-replay-{_digest(mark.claim)}"


def read_replays(requests: Requests, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
    if not (marks := list(_marks(requests))):
        return {}
    keys = {_digest(mark_name(job)): job.key for job in jobs}
    found: defaultdict[str, list[tuple[Replacement, ...]]] = defaultdict(list)
    for data in marks:
        marked = keys.keys() & str(data.get("jobs")).split()
        if marked and (replays := parse_replays(data.get("replays"))):
            for digest in marked:
                found[keys[digest]].append(replays)
    return {key: in_order(replays) for key, replays in found.items()}


def _marks(requests: Requests) -> Iterator[dict[str, Any]]:
    for offset in count(0, _PAGE):
        page = requests.listing(MARKS_QUEUE, "delayed", offset, _PAGE)
        yield from (job.data for job in page if isinstance(job.data, dict))
        if len(page) < _PAGE or offset >= 100 * _PAGE:
            return


def _digest(name: str) -> str:
    return sha256(json.dumps(name).encode()).hexdigest()[:20]
