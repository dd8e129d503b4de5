"""Reads the facts that verdicts need about queues, and looks twice where once cannot tell."""

from collections.abc import Sequence
from datetime import timedelta

from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.snapshot import Activity, Facts, QueueFacts, UsualDuration
from bqflow_widget.flow.verdict.headway import LONG_BACKLOG, STARVED_AFTER_PATIENCES
from bqflow_widget.flow.verdict.movement import HUNG_AFTER_PATIENCES, QueueMovement, movements
from bqflow_widget.protocols.reading import Reader, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import pending
from bqflow_widget.reading.confirmation import TracedFlow
from bqflow_widget.reading.retention_facts import with_retention
from bqflow_widget.reading.server_facts import with_server_facts
from bqflow_widget.reading.tallies import with_counted_rates

SECOND_LOOK_AFTER = timedelta(seconds=0.4)
_LOOK_AT_PROGRESS = timedelta(seconds=2)
_JUST_NOW = timedelta(seconds=1)
_LOOK_AT_COUNTS = timedelta(seconds=2)


class QueueFactsReader:
    """Serves one operation, in which it waits for a second look once at most."""

    def __init__(
        self, reader: Reader, task: Task, usual: UsualTimes | None, earlier: Facts | None = None
    ) -> None:
        """A watch passes what it read last as `earlier`."""
        self._reader, self._task, self._usual, self._earlier = reader, task, usual, earlier
        self._second_look: Facts | None = None

    def facts(self, traced: Sequence[TracedFlow], alike: Sequence[Job] = ()) -> Facts:
        """For all of these flows at once, and for the pending jobs of flows that are `alike`."""
        facts = with_server_facts(self._of_pending_jobs(traced, alike), traced, self._reader)
        return with_retention(facts, traced, self._reader)

    def _of_pending_jobs(self, traced: Sequence[TracedFlow], alike: Sequence[Job]) -> Facts:
        flows = [TracedFlow(each, jobs) for each, blocking in traced if (jobs := pending(blocking))]
        if not flows:
            return Facts()
        later = {
            j.queue: j for each in flows for j in each.flow.jobs.values() if j.state == BLOCKED
        }
        asked = [*(job for _, jobs in flows for job in jobs), *alike]
        facts = self._reader.facts(asked, list(later.values()))
        timed = [each for each in _movements(flows, facts) if _time_matters(each)]
        if not timed:
            return facts
        facts = self._with_activity(facts, timed)
        if self._second_look:
            return _compared(self._second_look, facts, just_before=True)
        if self._earlier:
            facts = _compared(self._earlier, facts, just_before=False)
        queues = _movements(flows, facts)
        pauses = [(each.queue, pause) for each in queues if (pause := _pause(each, self._earlier))]
        if not pauses:
            return facts
        self._task.report("Looking again at the queues", 0)
        self._task.sleep(max(pause for _, pause in pauses).total_seconds())
        doubtful = dict(pauses)
        self._second_look = self._again(facts, [q for q in queues if q.queue in doubtful])
        return self._second_look

    def _again(self, first: Facts, queues: Sequence[QueueMovement]) -> Facts:
        jobs = [job for queue in queues for job in queue.pending]
        second = self._with_activity(self._reader.facts(jobs), queues)
        second = _compared(first, second, just_before=True)
        replaced = {job.key for job in jobs}
        kept = {key: own for key, own in first.jobs.items() if key not in replaced}
        return Facts(queues=first.queues | second.queues, jobs=kept | second.jobs)

    def _with_activity(self, facts: Facts, queues: Sequence[QueueMovement]) -> Facts:
        jobs = [job for queue in queues for job in queue.pending]
        found = self._reader.activity(jobs, queues[0].patience)
        running = {(job.queue, job.name): job for job in jobs if job.state == "active"}
        usual = self._usual(list(running.values())) if self._usual else {}
        for job in running.values():
            if job.key in usual and isinstance(own := found.get(job.queue), Activity):
                found[job.queue] = _with_usual(own, job.name, usual[job.key])
        changed = {}
        for name, seen in found.items():
            queue = facts.queues[name]
            changed[name] = queue.model_copy(
                update={"activity": seen}
                if isinstance(seen, Activity)
                else {"unseen": (*queue.unseen, seen)}
            )
        return Facts(queues=facts.queues | changed, jobs=facts.jobs)


def _movements(flows: Sequence[TracedFlow], facts: Facts) -> list[QueueMovement]:
    return [q for each in flows for q in movements(each.flow, facts, each.blocking).values()]


def _time_matters(queue: QueueMovement) -> bool:
    facts = queue.facts
    if facts.paused is None:
        return False
    starts = [job.started_at for job in queue.pending if job.state == "active" and job.started_at]
    if starts and queue.now - min(starts) > queue.patience * HUNG_AFTER_PATIENCES:
        return True
    if starts and _lacks_stall_check(facts):
        return True
    if queue.may_give_jobs_back:
        return True
    if queue.waited is None or facts.paused:
        return bool(starts) and _lease_without_worker(queue)
    if facts.workers and _may_be_overtaken(queue, queue.waited):
        return True
    if facts.workers:
        return queue.seems_still or (facts.ready or 0) >= LONG_BACKLOG
    # A worker that cannot be listed may be between two jobs, and so hold no lock.
    if facts.workers is None or queue.snapshot.source.rules.workers_always_listed:
        return True
    return bool(facts.active) or queue.moved_within(_JUST_NOW)


def _may_be_overtaken(queue: QueueMovement, waited: timedelta) -> bool:
    """A job with a priority is the usual one to be, so it is checked early."""
    is_long = waited > queue.patience * STARVED_AFTER_PATIENCES
    return is_long or (waited > _JUST_NOW and any(job.priority for job in queue.pending))


def _lacks_stall_check(facts: QueueFacts) -> bool:
    """The sign of one check lapses a moment before the next is made, so one look may miss it."""
    return facts.checks_stalls is False and facts.workers != ()


def _lease_without_worker(queue: QueueMovement) -> bool:
    return queue.facts.workers == () and queue.snapshot.source.rules.workers_always_listed


def _pause(queue: QueueMovement, earlier: Facts | None) -> timedelta:
    """How long to wait for a second look at the queue. Zero if the first one tells."""
    facts, activity = queue.facts, queue.activity
    if activity is None:
        return timedelta()
    last = earlier.of(queue.pending[0])[0] if earlier else QueueFacts()
    if any(
        queue.is_hung(run) and run.progress_mark is not None and not run.progressed_at
        for key, run in activity.runs.items()
        if not (last.activity and key in last.activity.runs)
    ):
        return max(SECOND_LOOK_AFTER, min(_LOOK_AT_PROGRESS, queue.patience * HUNG_AFTER_PATIENCES))
    # A watch has its next reading for this.
    if not earlier and any(queue.headway(job).outlook == "unmeasured" for job in queue.pending):
        return _LOOK_AT_COUNTS
    if _lacks_stall_check(facts) and not _lacks_stall_check(last) and _has_stalled(queue):
        doubt = True
    elif facts.workers:
        doubt = queue.is_idle and not activity.conclusive
    elif queue.shows_a_worker:
        doubt = False
    else:
        unproven = queue.seems_still and not activity.conclusive
        doubt = queue.is_busy or queue.moved_within(_JUST_NOW) or unproven
    return SECOND_LOOK_AFTER if doubt else timedelta()


def _has_stalled(queue: QueueMovement) -> bool:
    return any(queue.runs[job.key].abandoned for job in queue.pending if job.key in queue.runs)


def _with_usual(seen: Activity, name: str, kept: UsualDuration) -> Activity:
    """The broker's times and a history's may be of the same jobs, so they are not added."""
    own = seen.usual.get(name, kept)
    both = UsualDuration(jobs=max(own.jobs, kept.jobs), slowest=max(own.slowest, kept.slowest))
    return seen.model_copy(update={"usual": seen.usual | {name: both}})


def _compared(first: Facts, second: Facts, *, just_before: bool) -> Facts:
    """The second look, with what the two show together."""
    queues = {}
    for name in first.queues.keys() & second.queues.keys():
        old, new = first.queues[name], second.queues[name]
        checks = True if just_before and old.checks_stalls else new.checks_stalls
        activity = with_counted_rates(old.activity, _since(old, new, just_before))
        seen = {"activity": activity, "checks_stalls": checks}
        queues[name] = new.model_copy(update=seen)
    return Facts(queues=second.queues | queues, jobs=second.jobs)


def _since(first: QueueFacts, second: QueueFacts, just_before: bool) -> Activity | None:
    old, new = first.activity, second.activity
    if old is None or new is None or new.read_at <= old.read_at:
        return new
    # Counts show the movement of jobs that are removed as they finish, and so leave no trace.
    taken = max(
        (first.ready or 0) - (second.ready or 0),
        (second.finished or 0) - (first.finished or 0),
        new.untraced - old.untraced,
    )
    traced = new.moved_at is not None and (old.moved_at is None or new.moved_at > old.moved_at)
    if not traced and new.traced_from and new.traced_from < old.read_at:
        taken = 0  # They were removed, or given children.
    moved, between = taken > 0 or traced, new.read_at - old.read_at
    runs = {}
    for key, run in new.runs.items():
        was = old.runs.get(key)
        if was and was.started_at == run.started_at:
            seen = was.progressed_at if was.progress_mark == run.progress_mark else new.read_at
            latest = max(filter(None, [seen, run.progressed_at]), default=None)
            runs[key] = run.model_copy(update={"progressed_at": latest})
    counted_at = new.read_at if taken > 0 and not traced else None
    counted_pace = taken * (timedelta(minutes=1) / between) if taken > 0 else None
    watched = between >= SECOND_LOOK_AFTER and not (moved or first.rate_limited or first.paused)
    return new.model_copy(
        update={
            "moved_at": max(filter(None, [old.moved_at, new.moved_at, counted_at]), default=None),
            # From the first look on, the count of untraced jobs shows any that completes.
            "traced_from": (old.traced_from or old.read_at) if new.untraced else new.traced_from,
            "moving": just_before and (moved or old.moving),
            "conclusive": new.conclusive or watched or (just_before and old.conclusive),
            "per_minute": new.per_minute or counted_pace or (old.per_minute if moved else None),
            "runs": new.runs | runs,
        }
    )
