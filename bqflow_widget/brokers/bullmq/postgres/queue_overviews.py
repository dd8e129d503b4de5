"""Counts the jobs of queues, and reads their latest events."""

from collections.abc import Sequence
from datetime import timedelta

from bqflow_widget.brokers.arrivals import window_start
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.facts import read_facts
from bqflow_widget.brokers.bullmq.postgres.places import sizes_of
from bqflow_widget.brokers.bullmq.queue_overviews import FEW_QUEUES, CountedQueue, overviews_of
from bqflow_widget.brokers.bullmq.queue_state import EVENTS, PastEvent, stored_time
from bqflow_widget.brokers.bullmq.traffic import TRAFFIC_EVENTS
from bqflow_widget.flow.overview.queues import COUNTED_STATES, QueueOverview
from bqflow_widget.flow.snapshot import PATIENCE

_MOVES = """
    SELECT own, created_at_ms, event FROM json_array_elements_text($1) own, LATERAL (
        SELECT id, created_at_ms, event FROM event WHERE queue = own ORDER BY id DESC LIMIT $2
    ) latest WHERE event IN ('waiting', 'active') AND created_at_ms >= $3 ORDER BY id DESC
"""


def read_overviews(reads: Reads, queues: Sequence[str], patience: timedelta) -> list[QueueOverview]:
    sizes = sizes_of(reads, queues)
    most = TRAFFIC_EVENTS if len(queues) <= FEW_QUEUES else EVENTS
    first = round(window_start(PATIENCE, reads.now()).timestamp() * 1000)
    events: dict[str, list[PastEvent]] = {name: [] for name in queues}
    for name, stored, kind in reads.rows(_MOVES, list(queues), most, first):
        if at := stored_time(stored):
            events[name].append(PastEvent(at, kind, ""))
    counted = {
        name: CountedQueue(name, {s: sizes.get((name, s), 0) for s in COUNTED_STATES}, events[name])
        for name in queues
    }
    return overviews_of(counted, lambda later: read_facts(reads, [], later, patience), reads.now())
