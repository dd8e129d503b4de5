"""Brings the flow that is to be replayed up to date, and tells what the user has not seen."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import PENDING, PRESENT, Job
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.wording import named, some_jobs

_AS_IT_WAS_LINKED = ("parent", "children", "depends_on")


class ReplaySource(NamedTuple):
    """The flow that a replay copies."""

    flow: Analysis
    """Each job as it is now or, if it is gone, as it was last seen, with its data."""
    gone: frozenset[str] = frozenset()
    """The jobs that have left the broker since, with no sign of how they ended."""

    @property
    def may_have_succeeded(self) -> list[Job]:
        """Gone jobs that remove themselves when they complete, and that nothing still holds up."""
        jobs, graph = self.flow.snapshot.jobs, self.flow.graph
        held = {
            later
            for key, job in jobs.items()
            if job.state in PRESENT and not job.succeeded and key not in self.gone
            for later in graph.after(key)
        }
        pending = list(held)
        for key in pending:
            pending += (above := set(graph.after(key)) - held)
            held |= above
        return [
            job
            for key, job in jobs.items()
            if key in self.gone and key not in held and job.options.get("removeOnComplete")
        ]


def lacks_contents(job: Job) -> bool:
    """Whether the job is gone, and no reading has kept its data for a copy."""
    was_read = job.failed_before_removal and job.created_at and job.has_payloads
    return job.state == "missing" and not was_read


def is_same_flow(seen: Snapshot, now: Snapshot) -> bool:
    """False if its ids belong to other jobs, as on another broker or after they were reused."""
    return any(_is_same(job, now.jobs.get(key)) for key, job in seen.jobs.items())


def brought_up_to_date(seen: Snapshot, now: Snapshot | None) -> ReplaySource:
    """`now` is None if the broker that the flow was read from has nothing left of it."""
    fresh = now.jobs if now else {}
    if now and (
        "detached" in now.departed.values()
        or any(j.state in PRESENT and not _is_same(j, seen.jobs.get(k)) for k, j in fresh.items())
    ):
        return ReplaySource(Analysis(now))
    jobs, gone = dict(seen.jobs), set()
    for key, old in seen.jobs.items():
        new = fresh.get(key)
        if old.state not in PRESENT:
            jobs[key] = new if new and new.succeeded and not old.succeeded else old
        elif new and new.state != "missing":
            links = {name: getattr(old, name) for name in _AS_IT_WAS_LINKED}
            jobs[key] = replace(new, **links)
        elif new and new.succeeded:
            jobs[key] = replace(old, state="completed")
        elif not old.succeeded:
            gone.add(key)
    return ReplaySource(Analysis(seen.model_copy(update={"jobs": jobs})), frozenset(gone))


def unseen_changes(
    shown: ReplaySource, now: ReplaySource, copied: Collection[str], *, unfinished_only: bool
) -> Iterator[str]:
    """How a replay of the jobs `copied` would no longer be the one that was shown."""
    old, new = shown.flow.snapshot.jobs, now.flow.snapshot.jobs
    pairs = [(old[key], new[key]) for key in copied if key in new]
    # The preview has warned already that a pending job may be done twice.
    if done := [
        job
        for was, job in pairs
        if job.succeeded and not was.succeeded and (unfinished_only or was.state not in PENDING)
    ]:
        yield f"{some_jobs(done)} succeeded"
    if moving := [job for was, job in pairs if job.state in PENDING and was.state not in PENDING]:
        yield f"{some_jobs(moving)} became ready or started"
    # A NaN is unequal to itself, but is written the same.
    if edited := [j for was, j in pairs if was.data != j.data and repr(was.data) != repr(j.data)]:
        yield f"the data of {named(edited[0])} changed"
    if gained := [j for k, j in new.items() if j.state in PRESENT and not _is_same(j, old.get(k))]:
        yield f"{some_jobs(gained)} joined the flow"
    if left := [old[key] for key in copied if key not in new]:
        yield f"{some_jobs(left)} left the flow"


def _is_same(job: Job, other: Job | None) -> bool:
    if other is None or job.state not in PRESENT or other.state not in PRESENT:
        return False
    return (job.queue, job.created_at) == (other.queue, other.created_at)
