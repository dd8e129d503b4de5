"""Sentences about a queue and the jobs that are pending in it, which several causes share."""

from collections.abc import Iterator
from datetime import timedelta

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Gap, GapKind, Limiter, QueueFacts, Rules
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.movement import QueueMovement
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import (
    broker_name,
    count,
    listed,
    one_line,
    queue_words,
    span,
    subject,
)

_GAPS: dict[GapKind, str] = {
    "queue-not-read": "The state of the job's queue was not read.",
    "queue-refused": "Redis refused to show the queue: ",
    "queues-failed": "The queues could not be read. ",
    "workers-failed": "The workers could not be read. ",
    "workers-refused": "Workers cannot be listed: this user may not run CLIENT LIST.",
    "workers-on-primary": "Workers connect to the primary, and this Redis is a replica.",
    "workers-unnamed": "Redis cannot list a worker whose connection has no name.",
    "workers-busy": "A worker whose connection dropped, as in a restart or failover, is not listed "
    "until it next waits for a job.",
    "activity-failed": "The workers' recent activity could not be read. ",
    "stall-settings-failed": "Stall settings could not be read. ",
    "stall-detection-off": "Stall detection is off, so a dead worker would go unnoticed.",
    "limits-failed": "The limits could not be read. ",
    "limits-need-tcp": advise("Rate and concurrency limits can only be read with {tcp}."),
    "group-failed": "A group could not be read. ",
    "groups-need-tcp": advise("Whether a job's group is paused can only be read with {tcp}."),
    "other": "",
}
_RATE_LIMITS: dict[Limiter, str] = {
    "token-bucket": "The rate limit is {jobs} in {period}.",
    "fixed-window": "The rate limit is {jobs} per {period}.",
    "worker": "The workers' limiter allows {jobs} per time window.",
    "manual": "rateLimit() was called on the queue, and lasts for another {period}.",
}


def _gap_words(gap: Gap) -> str:
    words = _GAPS[gap.kind] + gap.error
    return words if words.endswith(".") else words + "."


class PendingGroup(Evidence):
    """Jobs of one queue with one cause. The evidence is that of the first."""

    def __init__(
        self, trace: DependencyTrace, jobs: list[Job], movement: QueueMovement, needs_person: bool
    ) -> None:
        super().__init__(trace, jobs[0], movement)
        self.jobs, self.needs_person = jobs, needs_person
        self.queue = queue_words(self.job.queue)
        self.broker = broker_name(self.snapshot)
        self.unseen = [_gap_words(gap) for gap in self.facts.unseen]

    def they(self, one: str, many: str) -> str:
        """The subject, with the form of the verb that fits it."""
        return f"{subject(self.jobs)} {one if len(self.jobs) == 1 else many}"

    @property
    def waiting(self) -> str:
        """Such as "3 jobs of this flow are waiting", to follow a sentence about the queue."""
        return f"{self._counted('is', 'are')} waiting"

    @property
    def workers(self) -> str:
        workers = self.facts.workers
        if workers is None:
            return ""
        if not workers and self.served:
            return f"The broker lists no worker for {self.queue}, but its jobs are being taken."
        if not workers:
            return f"The broker lists no worker for {self.queue}."
        names = listed([one_line(worker.name or worker.id, 40) for worker in workers])
        return f"The broker lists {count(len(workers), 'worker')} for {self.queue}: {names}."

    @property
    def load(self) -> str:
        facts = self.facts
        if facts.ready is None or facts.active is None:
            return ""
        return (
            f"The whole queue has {count(facts.ready, 'job')} waiting and {facts.active:,} active."
        )

    @property
    def last_move(self) -> str:
        if self.movement.activity is None:
            return ""
        if (moved := self.movement.moved_at) is None:
            return "There is no sign that a worker has ever taken a job from this queue."
        return f"A worker last took or finished a job in this queue {span(self.now - moved)} ago."

    @property
    def has_waited(self) -> str:
        waited = span(self.movement.waited or timedelta())
        state = "overdue" if self.job.state == "delayed" else "waiting"
        return f"{self._counted('has', 'have')} been {state} there for {waited}."

    @property
    def start_worker(self) -> Remedy:
        text = f"Start a worker for {self.queue}. If one is running, check its queue name."
        return Remedy(text=text)

    @property
    def rate_limit(self) -> str:
        if (limit := self.facts.rate_limit) is None:
            return ""
        words = _RATE_LIMITS[limit.limiter]
        return words.format(jobs=count(limit.jobs, "job"), period=span(limit.period))

    def _counted(self, one: str, many: str) -> str:
        in_flow = self.job.parent or self.job.depends_on or self.trace.waiter.get(self.job.key)
        where = " of this flow" if in_flow else ""
        return f"{count(len(self.jobs), 'job')}{where} {one if len(self.jobs) == 1 else many}"


def near_miss_words(facts: QueueFacts) -> Iterator[str]:
    for miss in facts.near_misses:
        if miss.queue is not None:
            yield f"A worker is listening on {queue_words(miss.queue)}, a very similar name."
            continue
        prefix = "" if miss.prefix is None else f"under the prefix {one_line(miss.prefix, 60)!r}"
        database = "" if miss.database is None else f"in database {miss.database}"
        place = " ".join(filter(None, [prefix, database]))
        yield f"A worker is listening on the same queue name, but {place}."


def resume_remedy(job: Job, rules: Rules) -> Remedy:
    text = f"Resume {queue_words(job.queue)}, unless it was paused on purpose."
    if rules.can_resume:
        return Remedy(text=text, action="resume_queue", key=job.key)
    return Remedy(text=text)
