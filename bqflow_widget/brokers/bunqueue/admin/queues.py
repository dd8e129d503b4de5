"""A queue's counts, limits and stall settings."""

from datetime import timedelta

from pydantic import AliasPath, Field

from bqflow_widget.brokers.bunqueue.admin.base import (
    Answer,
    Duration,
    Milliseconds,
    Routes,
    as_typed,
    given,
    parsed,
    queue_argument,
)
from bqflow_widget.brokers.bunqueue.dialect import DAY, YEAR
from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.creation import checks
from bqflow_widget.errors import ActionRefused, InvalidInput
from bqflow_widget.flow import wording
from bqflow_widget.protocols.calls import public_call

_POSITIVE = checks.integer(1, 2**31 - 1)
_STALL_CHECKS: dict[str, checks.Check] = {
    "enabled": checks.boolean,
    "stallInterval": checks.milliseconds(DAY, least=1),
    "maxStalls": _POSITIVE,
    "gracePeriod": checks.milliseconds(DAY),
}


class QueueSummary(Answer):
    name: str
    paused: bool
    counts: dict[str, int]
    """By state. The broker leaves `waiting-children` out here; `queue_counts` has it."""


class QueueCounts(Answer):
    waiting: int
    prioritized: int
    delayed: int
    waiting_children: int = Field(validation_alias="waiting-children")
    active: int
    completed: int
    failed: int
    paused: int
    """The ready jobs of a paused queue, which then do not count as waiting or prioritized."""


class QueueLimits(Answer):
    rate_limit: int | None = Field(None, validation_alias=AliasPath("rateLimit", "max"))
    """The most jobs that start in each `rate_duration`."""
    rate_duration: Milliseconds | None = Field(
        None, validation_alias=AliasPath("rateLimit", "duration")
    )
    concurrency: int | None = Field(validation_alias="concurrencyLimit")
    maxed: bool
    """As many jobs are active as `concurrency` allows."""


class StallConfig(Answer):
    enabled: bool
    stall_interval: Milliseconds
    """An active job with no heartbeat for this long is stalled."""
    max_stalls: int
    """A job that stalls this often fails."""
    grace_period: Milliseconds
    """How long a job runs before it is first checked."""


class Queues(Routes):
    @public_call("read")
    def queues(self) -> list[QueueSummary]:
        """Every queue. Bunqueue 2.8 soon forgets those that hold only completed jobs."""
        return self._get(list[QueueSummary], "/queues/summary")

    @public_call("read")
    def queue_counts(self, queue: str) -> QueueCounts:
        """All zero for a queue that does not exist."""
        return self._of_queue(QueueCounts, queue, "/counts", "counts")

    @public_call("read")
    def is_paused(self, queue: str) -> bool:
        return self._of_queue(bool, queue, "/paused", "paused")

    @public_call("write")
    def resume_queue(self, queue: str) -> None:
        """Lets workers take the jobs of a paused queue again: those of every flow."""
        with self._writing("resume_queue", queue) as write:
            if not self.is_paused(queue):
                raise ActionRefused(
                    f"The queue {write.target} is not paused. broker.queues() shows which are."
                )
            self._send(write, "Resume", lambda: not self.is_paused(queue))
            write.message = f"Resumed the queue {write.target}."

    @public_call("write")
    def promote_jobs(self, queue: str, count: int | None = None) -> int:
        """Makes the queue's delayed jobs ready, oldest first, and gives their number.

        Jobs that wait on other jobs stay as they are.
        """
        with self._writing("promote_jobs", queue) as write:
            fields = given({"count": _POSITIVE}, locals())
            write.arguments = as_typed(fields)
            fields["queue"] = write.target
            promoted = self._call(
                write, lambda tcp: parsed(int, tcp.call("PromoteJobs", **fields), "count")
            )
            write.message = f"Promoted {wording.count(promoted, 'job')}."
            return promoted

    @public_call("read")
    def queue_limits(self, queue: str) -> QueueLimits:
        """The rate and concurrency limits. No HTTP route gives them, so this needs `tcp=`."""
        name, requests = queue_argument(queue), self._requests()
        requests.require_tcp(name)
        reply = requests.ask(Request(None, as_json_data, "GetQueueLimits", queue=name))
        return parsed(QueueLimits, reply, "data", "limits")

    @public_call("write")
    def set_rate_limit(self, queue: str, limit: int, duration: Duration = 1000) -> None:
        """Lets at most `limit` jobs start in each `duration`."""
        with self._writing("set_rate_limit", queue) as write:
            limit = checks.checked(_POSITIVE, limit, "limit")
            length = round(checks.checked(checks.milliseconds(YEAR, 1), duration, "duration"))
            window = timedelta(milliseconds=length)

            def holds() -> bool:
                now = self.queue_limits(queue)
                return (now.rate_limit, now.rate_duration) == (limit, window)

            self._send(write, "RateLimit", holds, limit=limit, duration=length)
            write.message = f"At most {wording.count(limit, 'job')} per {wording.span(window)}."

    @public_call("write")
    def clear_rate_limit(self, queue: str) -> None:
        with self._writing("clear_rate_limit", queue) as write:
            self._send(write, "RateLimitClear", lambda: self.queue_limits(queue).rate_limit is None)
            write.message = "No rate limit."

    @public_call("write")
    def set_concurrency(self, queue: str, limit: int) -> None:
        """Lets at most `limit` of the queue's jobs be active at once, over all workers."""
        with self._writing("set_concurrency", queue) as write:
            limit = checks.checked(_POSITIVE, limit, "limit")
            self._send(
                write,
                "SetConcurrency",
                lambda: self.queue_limits(queue).concurrency == limit,
                limit=limit,
            )
            write.message = f"At most {wording.count(limit, 'job')} active at once."

    @public_call("write")
    def clear_concurrency(self, queue: str) -> None:
        with self._writing("clear_concurrency", queue) as write:
            self._send(
                write, "ClearConcurrency", lambda: self.queue_limits(queue).concurrency is None
            )
            write.message = "No concurrency limit."

    @public_call("read")
    def stall_config(self, queue: str) -> StallConfig:
        return self._of_queue(StallConfig, queue, "/stall-config", "config")

    @public_call("write")
    def set_stall_config(
        self,
        queue: str,
        *,
        enabled: bool | None = None,
        stall_interval: Duration | None = None,
        max_stalls: int | None = None,
        grace_period: Duration | None = None,
    ) -> None:
        """Changes the settings that are given, and keeps the others."""
        with self._writing("set_stall_config", queue) as write:
            config = given(_STALL_CHECKS, locals())
            if not config:
                raise InvalidInput("Give a setting to change, such as stall_interval=60_000.")
            self._configure(write, "SetStallConfig", "/stall-config", config)
