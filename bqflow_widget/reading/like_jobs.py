"""Reads what a comparison needs: like jobs that succeeded, and the ancestors of both sides."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.grouping import grouped, slices
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.like_jobs import ComparedJobs, like_successes, period_around
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.reading import Reader, SampleRequest
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.gc_tuning import gc_less_often

# More successes than this make no factor clearer.
_MOST_SUCCESSES = 4000
_FEWEST_IN_A_QUEUE = 500
_NEIGHBOURS = 200
_MOST_LEVELS = 50
_JOBS_IN_A_READ = 5000


@gc_less_often()
def read_comparison(
    reader: Reader, task: Task, jobs: Sequence[Job], seen_at: datetime | None, *, newest_only: bool
) -> ComparedJobs:
    """`seen_at` is when `jobs` were listed. It is taken to be their last change if not known."""
    with reader.instant():
        affected, notes = _with_data(reader, task, jobs)
        times = (job.ended_at or job.started_at or job.created_at for job in affected)
        now = seen_at or max(filter(None, times), default=reader.now())
        queues = grouped(affected, lambda job: job.queue)
        completed: list[Job] = []
        for own in queues.values():
            task.report("Reading jobs that succeeded", len(completed))
            most = max(_FEWEST_IN_A_QUEUE, _MOST_SUCCESSES * len(own) // len(affected))
            request = SampleRequest(own[0], period_around(own, now), _NEIGHBOURS, most)
            sample = reader.completed_sample(request)
            completed += sample.jobs
            notes += sample.notes
        like = like_successes(affected, completed)
        # Later successes come without the failures of their time, as if the trouble had ended.
        others = [job for job in like if (job.ended_at or now) <= now] or like
        ancestors = read_ancestors(reader, task, [*affected, *others]) if others else []
    notes += [note for note in reader.notes() if note.code != "payload-limit"]
    return ComparedJobs(affected, list(map(_slim, others)), ancestors, notes, newest_only)


def read_ancestors(reader: Reader, task: Task, jobs: Iterable[Job]) -> list[Job]:
    """Those that the broker still has."""
    found: dict[str, Job] = {}
    for _ in range(_MOST_LEVELS):
        wanted = {job.parent: job for job in jobs if job.parent and job.parent not in found}
        if not wanted:
            break
        level = _read(reader, task, wanted, "Reading parents")
        found |= level
        jobs = level.values()
    return [_slim(job) for job in found.values() if job.state not in ABSENT]


def _with_data(reader: Reader, task: Task, jobs: Sequence[Job]) -> tuple[list[Job], list[Finding]]:
    """A job that has been retried since keeps the state, worker and times that it was seen with."""
    present = [job for job in jobs if job.state not in ABSENT]
    wanted = dict.fromkeys(job.key for job in present if not job.has_payloads)
    read = _read(reader, task, wanted, "Reading jobs")
    found, unreadable = [], 0
    for job in present:
        now = read.get(job.key, job)
        if now.state == "unavailable":
            unreadable += 1
        elif now.state == job.state and now.created_at == job.created_at:
            found.append(now)
        elif now.created_at == job.created_at:
            found.append(
                replace(job, data=now.data, options=now.options, has_payloads=now.has_payloads)
            )
    notes = []
    if unreadable:
        notes.append(ReadGap.UNREADABLE.note(f"Could not read {count(unreadable, 'job')}."))
    if gone := len(jobs) - len(found) - unreadable:
        message = f"Not compared: {count(gone, 'job')} that the broker no longer has."
        notes.append(Finding(code="removed", severity="info", message=message))
    return found, notes


def _read(
    reader: Reader, task: Task, wanted: Mapping[str, Job | None], stage: str
) -> dict[str, Job]:
    found: dict[str, Job] = {}
    for keys in slices(list(wanted), _JOBS_IN_A_READ):
        found |= reader.read({key: wanted[key] for key in keys})
        task.report(stage, len(found), len(wanted))
    return found


def _slim(job: Job) -> Job:
    """Without what no factor is about, since an investigation stores it."""
    return replace(job, result=None, has_result=False, children=(), depends_on=())
