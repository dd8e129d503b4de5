"""Reads further back in the events of busy queues, and the options of the jobs that joined them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.arrivals import Rank, window_start
from bqflow_widget.brokers.bullmq.queue_state import EVENTS, PastEvent, stored_number, stored_time
from bqflow_widget.brokers.bullmq.redis.connection import Command
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.rows import parse_result
from bqflow_widget.brokers.bullmq.traffic import TRAFFIC_EVENTS, lately

_MOST_BYTES = 2**20
"""Of one queue's events, which hold the results of jobs."""


def read_moves(
    caller: Caller, newest: Mapping[str, Sequence[Any]], patience: timedelta, now: datetime
) -> dict[str, list[PastEvent]]:
    """`newest` has the latest entries of each queue's stream."""
    start = window_start(patience, now)
    older = caller.ask_grouped({q: _further_back(q, own, start) for q, own in newest.items()})
    events = {}
    for queue, entries in newest.items():
        # The page begins with the entry that the first one ended with.
        more = [entry for page in older[queue] if isinstance(page, list) for entry in page[1:]]
        events[queue] = lately(parse_events([*entries, *more]), patience, now)
    return events


def read_traffic(
    caller: Caller, newest: Mapping[str, Sequence[Any]], patience: timedelta, now: datetime
) -> dict[str, tuple[list[PastEvent], dict[str, Rank]]]:
    """As `read_moves`, with the ranks of the jobs that joined. Up to two round trips."""
    events = read_moves(caller, newest, patience, now)
    # Where no job is taken, the order does not matter.
    joined = {
        queue: list({event.job_id for event in own if event.kind == "waiting"})
        for queue, own in events.items()
        if any(event.kind == "active" for event in own)
    }
    rows = caller.ask_grouped(
        {q: [("HMGET", f"{q}:{n}", "priority", "opts") for n in ids] for q, ids in joined.items()}
    )
    ranks: dict[str, dict[str, Rank]] = {queue: {} for queue in events}
    for queue, ids in joined.items():
        for job_id, row in zip(ids, rows[queue], strict=True):
            if isinstance(row, list) and row[1] is not None:
                ranks[queue][job_id] = _rank(*row)
    return {queue: (events[queue], ranks[queue]) for queue in events}


def parse_events(entries: Sequence[Any]) -> list[PastEvent]:
    events = []
    for entry_id, flat in entries:
        fields = dict(zip(flat[::2], flat[1::2], strict=False))
        if at := stored_time(entry_id.partition("-")[0]):
            events.append(PastEvent(at, *(fields.get(n, "") for n in ("event", "jobId", "prev"))))
    return events


def _further_back(queue: str, newest: Sequence[Any], start: datetime) -> list[Command]:
    if len(newest) < EVENTS or (stored_time(newest[-1][0].partition("-")[0]) or start) <= start:
        return []
    size = sum(len(text) for _, flat in newest for text in flat) or 1
    most = min(TRAFFIC_EVENTS, _MOST_BYTES * EVENTS // size) - EVENTS
    first = max(0, round(start.timestamp() * 1000))
    return [("XREVRANGE", f"{queue}:events", newest[-1][0], first, "COUNT", most)] * (most > 1)


def _rank(priority: str | None, opts: str) -> Rank:
    if number := stored_number(priority):
        return Rank(number)  # On Redis, lifo does nothing for a job with a priority.
    options = parse_result(opts).get("result") if "lifo" in opts else None
    return Rank(0, isinstance(options, dict) and bool(options.get("lifo")))
