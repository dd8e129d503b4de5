"""What a queue's events tell of the jobs that come and go, on any storage."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from bqflow_widget.brokers.arrivals import Arrival, Rank, window_start, with_arrivals
from bqflow_widget.brokers.bullmq.queue_state import PastEvent
from bqflow_widget.brokers.queue_clues import pace
from bqflow_widget.flow.snapshot import Activity

TRAFFIC_EVENTS = 1000
"""About 250 jobs' worth."""

_SPED_UP = 1.3


def lately(events: Sequence[PastEvent], patience: timedelta, now: datetime) -> list[PastEvent]:
    """Those by which a job joined the line or left it, in the time that counts."""
    start = window_start(patience, now)
    return [each for each in events if each.kind in ("waiting", "active") and each.at >= start]


def with_traffic(
    activity: Activity, events: Sequence[PastEvent], ranks: Mapping[str, Rank]
) -> Activity:
    """`events` are from `lately`, the newest first. `ranks` lacks the jobs that are gone."""
    now = activity.read_at
    if not events or (since := events[-1].at) >= now:
        return activity.model_copy(update={"added_per_minute": None if events else 0})
    taken: set[str] = set()
    joined = []
    for event in events:
        if event.kind == "active":
            taken.add(event.job_id)
        else:
            joined.append((event, event.job_id in taken))
    # Jobs that were removed when they finished were most likely like those that run now.
    known = (ranks[e.job_id] for e, is_taken in joined if is_taken and e.job_id in ranks)
    gone = next(known, Rank())
    arrivals = [
        Arrival(event.at, ranks.get(event.job_id, gone), is_taken) for event, is_taken in joined
    ]
    takes = [event.at for event in events if event.kind == "active"]
    whole = pace(takes, now)
    recent = pace((at for at in takes if at - since > (now - since) / 2), now)
    # Workers that were added or came back count at once.
    rate = recent if whole and recent and recent > whole * _SPED_UP else whole
    activity = activity.model_copy(update={"per_minute": rate or activity.per_minute})
    return with_arrivals(activity, arrivals, since)
