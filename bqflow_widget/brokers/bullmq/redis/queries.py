"""What a job's keys tell beyond a `Job`: for the Job methods, and for planning a write."""

from collections.abc import Iterator, Sequence
from typing import Any

from bqflow_widget.brokers.bullmq.queries import (
    EVENTS_SEARCHED,
    MOVES,
    Move,
    StoredJobQueries,
    json_value,
)
from bqflow_widget.brokers.bullmq.redis.keys import collections_of, queue_key
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.job import Job

_EVENTS_AT_ONCE = 500


class BullMQQueries(StoredJobQueries):
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def stored(self, job: Job) -> dict[str, str]:
        return self._caller.hash(job.key)

    def dependencies(self, job: Job) -> dict[str, Any]:
        awaited, _, _, unsuccessful = collections_of(job.key)
        return {
            # In this order, a child that ends meanwhile is not missed.
            "unprocessed": sorted(self._caller.one("SMEMBERS", awaited)),
            "processed": self.children_values(job),
            "failed": self._caller.one("ZRANGE", unsuccessful, 0, -1),
            "ignored": self.ignored_children_failures(job),
        }

    def children_values(self, job: Job) -> dict[str, Any]:
        results = self._caller.hash(f"{job.key}:processed")
        return {key: json_value(text) for key, text in results.items()}

    def ignored_children_failures(self, job: Job) -> dict[str, str]:
        return self._caller.hash(f"{job.key}:failed")

    def recent_moves(self, jobs: Sequence[Job]) -> Iterator[Move]:
        stream, newest = f"{queue_key(jobs[0])}:events", "+"
        for _ in range(EVENTS_SEARCHED // _EVENTS_AT_ONCE):
            self._caller.task.check()
            page = self._caller.one("XREVRANGE", stream, newest, "-", "COUNT", _EVENTS_AT_ONCE)
            for _, values in page:
                event = dict(zip(values[::2], values[1::2], strict=True))
                if event.get("event") in MOVES:
                    yield Move(event.get("jobId", ""), event["event"], event.get("failedReason"))
            if len(page) < _EVENTS_AT_ONCE:
                return
            newest = page[-1][0]

    def is_pending(self, child: Job, parent: Job) -> bool:
        return bool(self._caller.one("SISMEMBER", f"{parent.key}:dependencies", child.key))

    def is_unsuccessful(self, child: Job, parent: Job) -> bool:
        """Older clients also list there a child that is pending, or that has completed since."""
        listed = self._caller.one("ZSCORE", f"{parent.key}:unsuccessful", child.key) is not None
        return listed and not (
            self.is_pending(child, parent)
            or self._caller.one("HEXISTS", f"{parent.key}:processed", child.key)
        )

    def is_next_scheduled_run(self, job: Job) -> bool:
        if not job.id.startswith("repeat:"):
            return False
        scheduler, _, due = job.id.removeprefix("repeat:").rpartition(":")
        score = self._caller.one("ZSCORE", f"{queue_key(job)}:repeat", scheduler)
        return score is not None and f"{float(score):.0f}" == due

    def waiting_count(self, queue: str) -> int:
        """`queue` is the queue's key."""
        return sum(self._caller.one("LLEN", f"{queue}:{part}") for part in ("wait", "paused"))

    def result_in_events(self, job: Job) -> tuple[Any] | None:
        stream = f"{queue_key(job)}:events"
        for _, values in self._caller.one("XREVRANGE", stream, "+", "-", "COUNT", EVENTS_SEARCHED):
            event = dict(zip(values[::2], values[1::2], strict=True))
            if event.get("jobId") == job.id and event.get("event") != "removed":
                completed = event.get("event") == "completed"
                return (json_value(event.get("returnvalue")),) if completed else None
        return None
