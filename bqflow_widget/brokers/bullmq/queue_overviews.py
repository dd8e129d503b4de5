"""A queue's row in the overview, on any storage."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.queue_state import PastEvent
from bqflow_widget.brokers.bullmq.traffic import lately, with_traffic
from bqflow_widget.flow.job import BLOCKED, Job, State
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.snapshot import PATIENCE, Activity, Facts

FEW_QUEUES = 50
"""With more queues than this, the rates come from fewer events of each."""


class CountedQueue(NamedTuple):
    key: str
    counts: dict[State, int]
    events: Sequence[PastEvent] | None
    """The newest first. None if they could not be read."""


def overviews_of(
    queues: Mapping[str, CountedQueue], facts_of: Callable[[Sequence[Job]], Facts], now: datetime
) -> list[QueueOverview]:
    """`facts_of` reads the queues of the jobs that it is given, and nothing of the jobs."""
    later = [Job(key=f"{q.key}:0", id="0", state=BLOCKED, queue=name) for name, q in queues.items()]
    facts = facts_of(later).queues
    overviews = []
    for name, (_, counts, events) in queues.items():
        added = finished = None
        if events is not None:
            pace = with_traffic(Activity(read_at=now), lately(events, PATIENCE, now), {})
            added, finished = pace.added_per_minute, pace.per_minute or 0
        overviews.append(
            QueueOverview(
                name=name,
                read_at=now,
                counts=counts,
                facts=facts[name],
                added_per_minute=added,
                finished_per_minute=finished,
            )
        )
    return overviews
