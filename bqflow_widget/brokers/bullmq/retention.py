"""The limit on a queue's failed jobs, which BullMQ stores only in the options of each job."""

from collections.abc import Iterable, Mapping

from bqflow_widget.brokers.bullmq.queries import json_value
from bqflow_widget.flow.retention import retention_of, strictest
from bqflow_widget.flow.snapshot import Retention

LATEST_FAILURES = 20
"""How many of a queue's failed jobs are read for their `removeOnFail`."""


def limits_in(options: Mapping[str, Iterable[object]]) -> dict[str, Retention]:
    """By queue, from the stored options of its latest failed jobs."""
    limits = {queue: strictest(map(_limit, texts)) for queue, texts in options.items()}
    return {queue: limit for queue, limit in limits.items() if limit}


def _limit(text: object) -> Retention | None:
    options = json_value(text) if isinstance(text, str) and "removeOnFail" in text else None
    return retention_of(options.get("removeOnFail")) if isinstance(options, dict) else None
