"""The brokers and clients that are tried, and the queues that a round has on each."""

from enum import StrEnum


class Queue(StrEnum):
    """A round has one queue for each condition of its workers."""

    HEALTHY = "healthy"
    SPARE = "spare"
    """Healthy too, so that flows cross queues."""
    TRIMMED = "trimmed"
    """Healthy. On BullMQ, its jobs keep only the last few that completed."""
    BACKLOG = "backlog"
    SLOW = "slow"
    """Every slot is taken by a job that runs for longer than `patience`."""
    LIMITED = "rate-limited"
    """The limit's window is longer than `patience`."""
    ABSENT = "absent"
    PAUSED = "paused"
    UNSTARTED = "worker-not-started"
    SUSPENDED = "worker-paused"
    FROZEN = "frozen"
    KILLED = "killed"
    RELIEVED = "one-of-two-killed"
    UNCHECKED = "no-stall-check"
    """One of two is killed, and the other has `skipStalledCheck`."""
    HANGING = "hanging"
    """Some handlers never return, and there are slots to spare."""
    CRAWLING = "crawling"
    """Some jobs run for as long as a hung one, but report progress."""
    CLOGGED = "clogged"
    """The only slot goes to a handler that never returns."""
    OVERTAKEN = "overtaken"
    """Jobs of a higher priority keep arriving."""
    NO_LIMITER = "no-limiter"
    """The handler calls `rateLimit()` on a BullMQ worker that has no `limiter`."""
    FEW_FAILURES_KEPT = "few-failures-kept"
    """On BullMQ, each failure removes an earlier one, through a count in `removeOnFail`."""
    OWN_LIMITER = "own-limiter"
    """A Bunqueue worker has a `limiter`, which the broker does not know of."""


SOUND = (Queue.HEALTHY, Queue.SPARE, Queue.TRIMMED)
LONG_RUNS = (Queue.HANGING, Queue.CRAWLING, Queue.CLOGGED)
LEAVES_ONLY = (Queue.OVERTAKEN, Queue.NO_LIMITER, Queue.FEW_FAILURES_KEPT)


class Setup(StrEnum):
    """A broker, with where it keeps its jobs, how it is read, its client, or its server's fault."""

    BUNQUEUE = "bunqueue"
    BUNQUEUE_HTTP = "bunqueue-http"
    BULLMQ = "bullmq"
    BULLMQ_POSTGRES = "bullmq-postgres"
    BULLMQ_5_7 = "bullmq-5.7"
    BULLMQ_5_45 = "bullmq-5.45"
    PYTHON = "bullmq-python"
    POSTGRES_PYTHON = "bullmq-postgres-python"
    FULL = "bullmq-full"
    NO_REPLICAS = "bullmq-no-replicas"
    EVICTING = "bullmq-evicting"
    POSTGRES_READ_ONLY = "bullmq-postgres-read-only"

    @property
    def broker(self) -> str:
        return self.partition("-")[0]

    @property
    def on_postgres(self) -> bool:
        return "postgres" in self

    @property
    def is_main(self) -> bool:
        """The others vary one thing, so they get fewer flows and no restart."""
        return not (self.has_old_workers or self.has_python_workers or self.has_server_fault)

    @property
    def has_old_workers(self) -> bool:
        return self in (Setup.BULLMQ_5_7, Setup.BULLMQ_5_45)

    @property
    def has_python_workers(self) -> bool:
        return self in (Setup.PYTHON, Setup.POSTGRES_PYTHON)

    @property
    def refuses_writes(self) -> bool:
        return self in (Setup.FULL, Setup.NO_REPLICAS, Setup.POSTGRES_READ_ONLY)

    @property
    def has_server_fault(self) -> bool:
        return self.refuses_writes or self is Setup.EVICTING

    @property
    def troubles(self) -> tuple[Queue, ...]:
        if self.has_server_fault:
            return Queue.BACKLOG, Queue.SLOW  # They keep flows running until the fault is made.
        left_out = {*SOUND, Queue.OWN_LIMITER}
        if self.broker == "bunqueue":
            left_out = {*SOUND, Queue.NO_LIMITER, Queue.FEW_FAILURES_KEPT}
        elif self.has_python_workers:
            # The trial's Python worker only takes jobs and ends them.
            left_out |= {Queue.NO_LIMITER, Queue.CRAWLING, Queue.SUSPENDED, Queue.UNCHECKED}
        return tuple(queue for queue in Queue if queue not in left_out)
