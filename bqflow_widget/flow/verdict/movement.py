"""Whether a queue moves, and whether its active jobs do: time as evidence."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import ActiveJob, Facts, Snapshot, UsualDuration
from bqflow_widget.flow.verdict.headway import Headway, Place, headway_of

HUNG_AFTER_PATIENCES = 10
_HUNG_AFTER_USUAL = 20
_FEWEST_LIKE_JOBS = 5
_MILLISECOND = timedelta(milliseconds=1)
# A worker connects a moment before it takes its first job.
_WORKER_START = timedelta(seconds=5)
_LIMITS_UNSEEN = ("limits-need-tcp", "limits-failed")


class QueueMovement:
    """Of one queue, as one flow sees it."""

    def __init__(
        self, snapshot: Snapshot, facts: Facts, pending: Sequence[Job], members: Sequence[Job]
    ) -> None:
        """`members` are all of the flow's jobs in the queue, and `pending` its blockers there."""
        self.snapshot, self.pending, self._members = snapshot, pending, members
        self.queue = pending[0].queue
        self.facts = facts.of(pending[0])[0]
        self.activity = self.facts.activity
        self.runs = self.activity.runs if self.activity else {}
        self.patience = snapshot.patience
        # A watch reads jobs more often than queues, and nothing is known of the time since.
        self.now = self.activity.read_at if self.activity else snapshot.captured_at
        self._usual: dict[str, UsualDuration | None] = {}
        self._headways: dict[Place, Headway] = {}

    @cached_property
    def waited(self) -> timedelta | None:
        """How long the first of the flow's ready or overdue jobs has been so."""
        times = (self._ready_since(job) for job in self.pending if self._is_ready(job))
        first = min(filter(None, times), default=None)
        return self.now - first if first else None

    @cached_property
    def moved_at(self) -> datetime | None:
        times = [time for job in self._members for time in (job.started_at, job.ended_at)]
        times.append(self.activity.moved_at if self.activity else None)
        return max(filter(None, times), default=None)

    def moved_within(self, length: timedelta) -> bool:
        return self.moved_at is not None and self.now - self.moved_at <= length

    @cached_property
    def seems_still(self) -> bool:
        """A job has outwaited the patience, and no trace shows a worker taking any."""
        outwaited = self.waited is not None and self.waited > self.patience
        return outwaited and not self.moved_within(self.patience)

    @cached_property
    def is_busy(self) -> bool:
        """Whether a worker is at work on some job, and so may have no room for another."""
        unseen = self.activity is not None and (self.facts.active or 0) > len(self.runs) > 0
        return unseen or any(not (r.abandoned or self.is_hung(r)) for r in self.runs.values())

    @cached_property
    def holds_no_lease(self) -> bool:
        """Whether every active job of the queue, if it has any, was left by its worker."""
        left = sum(run.abandoned for run in self.runs.values())
        return self.facts.active is not None and self.facts.active <= left

    @cached_property
    def is_idle(self) -> bool:
        """Nothing takes jobs from the queue, and neither a limit nor a long job explains it."""
        facts = self.facts
        if self.activity is None or not self.seems_still or self.is_busy or facts.rate_limited:
            return False
        # Only a limit on the whole queue counts the jobs of a worker that has gone.
        unseen = any(gap.kind in _LIMITS_UNSEEN for gap in facts.unseen)
        limited = facts.concurrency or (unseen and not self._workers_are_silent)
        abandoned = any(run.abandoned for run in self.runs.values())
        if limited and abandoned and facts.checks_stalls is not False:
            return False  # The stall check is about to free a place.
        grace = min(self.patience, _WORKER_START)
        return not facts.workers or any(
            worker.connected_at is None or self.now - worker.connected_at >= grace
            for worker in facts.workers
        )

    @property
    def _workers_are_silent(self) -> bool:
        """A frozen worker stays listed for a while, but would not use a place that came free."""
        beats = [worker.last_seen or self.now for worker in self.facts.workers or ()]
        return bool(beats) and self.now - max(beats) > self.patience

    @cached_property
    def may_give_jobs_back(self) -> bool:
        """Whether a handler has called rateLimit(), or may be between two such calls."""
        if limit := self.facts.rate_limit:
            return limit.limiter == "manual"
        return self.moved_within(self.patience * 2) and any(
            job.deferrals > 1 and job.state != "delayed" and not job.children
            for job in self.pending
        )

    @property
    def may_move_unseen(self) -> bool:
        """Whether jobs may have completed within the patience, and left no trace."""
        if not (self.activity and self.activity.untraced):
            return False
        return self.now - (self.activity.traced_from or self.now) < self.patience

    @cached_property
    def shows_a_worker(self) -> bool:
        """Whether its movement proves a worker that the broker does not list."""
        if self.activity is None or self.activity.moving:
            return self.activity is not None
        recent = self.moved_within(self.patience)
        if self.facts.workers is None:
            return self.is_busy or self.facts.rate_limited
        # Where workers are listed, a lease outlives one that has died.
        return self.is_busy and recent and not self.snapshot.source.rules.workers_always_listed

    def is_hung(self, run: ActiveJob) -> bool:
        age, long = self.now - run.started_at, self.patience * HUNG_AFTER_PATIENCES
        if age <= long or run.abandoned:
            return False
        if run.progressed_at and self.now - run.progressed_at <= long:
            return False
        usual = self.usual(run.name)
        return usual is not None and age / _HUNG_AFTER_USUAL > usual.slowest

    def usual(self, name: str) -> UsualDuration | None:
        """How long jobs of this name take, if enough have completed, in the flow or the queue."""
        if name not in self._usual:
            own = usual_durations(
                (job.name, job.duration)
                for job in self._members
                if job.name == name and job.state == "completed"
            )
            found = [own.get(name), self.activity.usual.get(name) if self.activity else None]
            samples = list(filter(None, found))
            # The two may be of the same jobs, so their numbers are not added.
            jobs = max((sample.jobs for sample in samples), default=0)
            self._usual[name] = (
                UsualDuration(jobs=jobs, slowest=max(sample.slowest for sample in samples))
                if jobs >= _FEWEST_LIKE_JOBS
                else None
            )
        return self._usual[name]

    def headway(self, job: Job) -> Headway:
        """Whether the line ahead of the job shrinks."""
        if not (self.activity and self.activity.arrivals and self._is_ready(job)):
            return Headway()
        if (place := Place.of(job, self.in_line_since(job))) not in self._headways:
            order = self.snapshot.source.rules.priority_order
            self._headways[place] = headway_of(place, self.facts, order, self.patience)
        return self._headways[place]

    def in_line_since(self, job: Job) -> datetime:
        """A job joins the line anew after an attempt, and after a delay that left no due time."""
        times, delay = [self._ready_since(job), job.started_at], job.options.get("delay")
        age = self.now - (job.created_at or self.now)
        if isinstance(delay, int | float) and 0 < delay < age / _MILLISECOND:
            times.append(self.now - age + delay * _MILLISECOND)
        return max(filter(None, times), default=self.now)

    def _is_ready(self, job: Job) -> bool:
        if job.state == "delayed":
            return bool(job.due_at and job.due_at <= self.now and not job.retry_at)
        return job.state != "active"

    def _ready_since(self, job: Job) -> datetime | None:
        jobs = self.snapshot.jobs
        times = [job.created_at, job.due_at, job.timeline[-1].at if job.timeline else None]
        if needed := job.children or job.depends_on:
            times += [jobs[key].ended_at for key in needed if key in jobs]
        return max(filter(None, times), default=None)


def movements(snapshot: Snapshot, facts: Facts, pending: Iterable[Job]) -> dict[str, QueueMovement]:
    """For each queue that holds one of these jobs."""
    blockers = grouped(pending, lambda job: job.queue)
    members: dict[str, list[Job]] = {queue: [] for queue in blockers}
    for job in snapshot.jobs.values() if members else ():
        if job.started_at and job.queue in members:
            members[job.queue].append(job)
    return {q: QueueMovement(snapshot, facts, jobs, members[q]) for q, jobs in blockers.items()}


def usual_durations(completed: Iterable[tuple[str, timedelta | None]]) -> dict[str, UsualDuration]:
    """From the names and durations of completed jobs."""
    by_name: defaultdict[str, list[timedelta]] = defaultdict(list)
    for name, duration in completed:
        if duration is not None and timedelta() <= duration < timedelta(days=365):
            by_name[name].append(duration)
    return {name: UsualDuration(jobs=len(own), slowest=max(own)) for name, own in by_name.items()}
