"""Counts the jobs of queues, and reads their latest events."""

from collections.abc import Mapping, Sequence

from bqflow_widget.brokers.arrivals import window_start
from bqflow_widget.brokers.bullmq.queue_overviews import FEW_QUEUES, CountedQueue, overviews_of
from bqflow_widget.brokers.bullmq.queue_state import EVENTS
from bqflow_widget.brokers.bullmq.redis.connection import Command, first_refusal
from bqflow_widget.brokers.bullmq.redis.keys import SORTED_STATES
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.redis.traffic import parse_events, read_moves
from bqflow_widget.flow.job import State
from bqflow_widget.flow.overview.queues import COUNTED_STATES, QueueOverview
from bqflow_widget.flow.snapshot import PATIENCE
from bqflow_widget.protocols.reading import Reader


def read_overviews(reader: Reader, caller: Caller, keys: Mapping[str, str]) -> list[QueueOverview]:
    """`keys` has the key of each queue, by its name."""
    now = reader.now()
    first = max(0, round(window_start(PATIENCE, now).timestamp() * 1000))
    replies = caller.ask_grouped({key: _counting(key, first) for key in keys.values()})
    newest = {key: own[-1] for key, own in replies.items() if isinstance(own[-1], list)}
    if sum(len(entries) == EVENTS for entries in newest.values()) <= FEW_QUEUES:
        events = read_moves(caller, newest, PATIENCE, now)
    else:
        events = {key: parse_events(entries) for key, entries in newest.items()}
    counted = {
        name: CountedQueue(key, _counts(replies[key][:-1]), events.get(key))
        for name, key in keys.items()
    }
    return overviews_of(counted, lambda later: reader.facts([], later), now)


def _counting(queue: str, first_event: int) -> list[Command]:
    return [
        *(("LLEN", f"{queue}:{part}") for part in ("wait", "paused", "active")),
        *(("ZCARD", f"{queue}:{state}") for state in SORTED_STATES),
        ("XREVRANGE", f"{queue}:events", "+", first_event, "COUNT", EVENTS),
    ]


def _counts(replies: Sequence[int]) -> dict[State, int]:
    if first_refusal(replies):
        return {}
    wait, paused, active, *others = replies
    counts = dict(zip(SORTED_STATES, others, strict=True))
    counts["waiting"], counts["active"] = wait + paused, active
    return {state: counts[state] for state in COUNTED_STATES}
