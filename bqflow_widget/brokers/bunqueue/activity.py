"""What the workers of queues have done lately, from the latest jobs in each state."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.bunqueue.job_fields import stored_job
from bqflow_widget.brokers.bunqueue.progress_log import ProgressLog
from bqflow_widget.brokers.bunqueue.request import LISTING, Request, stall_interval
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.settings import COMPLETED_CACHE
from bqflow_widget.brokers.bunqueue.traffic import add_traffic, can_list
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.brokers.queue_clues import pace, progress_mark
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.job import FINISHED, READY, Job, moment
from bqflow_widget.flow.snapshot import ActiveJob, Activity, Gap
from bqflow_widget.flow.verdict.movement import usual_durations

_SAMPLES = {"active": 100, "delayed": 5} | dict.fromkeys((*READY, *FINISHED), 50)
_SAMPLE_BYTES = 2**20
_FEWEST_SAMPLED = 5
_RUNS_READ_SINGLY = 20


def read_activity(
    requests: Requests,
    by_queue: Mapping[str, Sequence[Job]],
    counts: Mapping[str, Mapping[str, int]],
    patience: timedelta,
    now: datetime,
    progress: ProgressLog,
) -> dict[str, Activity | Gap]:
    """`counts` has the number of each queue's jobs in each state."""
    most = max(_FEWEST_SAMPLED, _SAMPLE_BYTES // requests.bytes_per_job)
    pages = requests.ask_all(
        {
            (queue, state): sample_of(
                queue, state, size, min(sample, most), oldest=state == "active"
            )
            for queue in by_queue
            for state, sample in _SAMPLES.items()
            if (size := counts.get(queue, {}).get(state)) and can_list(requests, state, size)
        }
    )
    found: dict[str, Activity | Gap] = {}
    seen: defaultdict[str, dict[str, Job]] = defaultdict(dict)
    for (queue, _), page in pages.items():
        if isinstance(page, BqflowError):
            found[queue] = Gap(kind="activity-failed", error=page.message)
        else:
            seen[queue].update((job.key, job) for job in page)
    runs = _runs(requests, by_queue, seen, now - patience, now)
    for queue in by_queue.keys() - found.keys():
        jobs = seen[queue].values()
        starts = [start for job in jobs if (start := _last_start(job))]
        done = [job for job in jobs if job.state == "completed"]
        failed = [job for job in jobs if job.state == "failed"]
        # Each sample reaches back to another time, so each has its own pace.
        ends = [job.ended_at for job in done], [_last_start(job) for job in failed]
        found[queue] = Activity(
            read_at=now,
            moved_at=max(filter(None, [*starts, *(job.ended_at for job in jobs)]), default=None),
            per_minute=sum(pace(filter(None, times), now) or 0 for times in ends) or None,
            runs={key: progress.compared(key, run, now) for key, run in runs[queue].items()},
            usual=usual_durations((job.name, job.duration) for job in done),
        )
    found = add_traffic(requests, found, seen, counts, patience)
    return found | _with_removed_jobs(requests, found, counts, now - patience)


def _with_removed_jobs(
    requests: Requests,
    found: Mapping[str, Activity | Gap],
    counts: Mapping[str, Mapping[str, int]],
    long_ago: datetime,
) -> dict[str, Activity | Gap]:
    """A job with removeOnComplete is in no listing. TCP tells when the last one completed, and
    HTTP only how many did."""
    still = {
        queue: seen
        for queue, seen in found.items()
        if isinstance(seen, Activity) and not (seen.moved_at and seen.moved_at >= long_ago)
    }
    drops_oldest = sum(own["completed"] for own in counts.values()) > 0.9 * COMPLETED_CACHE

    def request(queue: str, seen: Activity) -> Request[Activity]:
        def pick(reply: Any) -> Activity:
            if "counts" in reply:
                held, ever = (int(reply["counts"][n]) for n in ("completed", "totalCompleted"))
                untraced = 0 if held and drops_oldest else max(0, ever - held)
                return seen.model_copy(update={"untraced": untraced})
            last = reply["data"]["meta"]["prevTS"]
            times = filter(None, [seen.moved_at, moment(last) if last else None])
            return seen.model_copy(update={"moved_at": max(times, default=None)})

        latest = {"type": "completed", "start": 0, "end": 0}
        return Request("/dashboard/queues/{queue}", pick, "Metrics", latest, queue=queue)

    answers = requests.ask_all({queue: request(queue, seen) for queue, seen in still.items()})
    return {
        queue: seen
        if isinstance(seen, Activity)
        else Gap(kind="activity-failed", error=seen.message)
        for queue, seen in answers.items()
    }


def sample_of(queue: str, state: str, size: int, limit: int, *, oldest: bool) -> Request[list[Job]]:
    """The oldest or the newest of the `size` jobs in a state, by their creation."""

    def jobs(reply: Any) -> list[Job]:
        return [parse_job(job, job.id, payloads=False) for job in map(stored_job, reply["jobs"])]

    offset = 0 if oldest else max(0, size - limit)
    # Only TCP can list from the newest.
    order = {"asc": oldest, "offset": 0}
    return Request(
        LISTING, jobs, "GetJobs", order, queue=queue, state=state, limit=limit, offset=offset
    )


def _runs(
    requests: Requests,
    by_queue: Mapping[str, Sequence[Job]],
    seen: Mapping[str, Mapping[str, Job]],
    long_ago: datetime,
    now: datetime,
) -> dict[str, dict[str, ActiveJob]]:
    """A listing may hold an old heartbeat and progress, so long runs are read one by one."""
    active: dict[str, list[Job]] = {}
    long: dict[str, str] = {}
    for queue, own in by_queue.items():
        jobs = {job.key: job for job in (*own, *seen[queue].values()) if job.state == "active"}
        old = [job for job in jobs.values() if job.started_at and job.started_at < long_ago]
        long.update((job.key, queue) for job in old[:_RUNS_READ_SINGLY])
        # One that is not read again cannot be judged, and is left out.
        unjudged = {job.key for job in old[_RUNS_READ_SINGLY:]}
        active[queue] = [job for key, job in jobs.items() if key not in unjudged]
    fresh = requests.ask_all({key: _single(key) for key in long})
    limits = requests.ask_all({queue: stall_interval(queue) for queue in long.values()})
    runs: dict[str, dict[str, ActiveJob]] = {queue: {} for queue in by_queue}
    for queue, listed in active.items():
        for job in (fresh.get(each.key, each) for each in listed):
            if isinstance(job, Job) and job.state == "active" and job.started_at:
                limit = limits[queue] if job.key in fresh else None
                own_limit = job.options.get("stallTimeout")
                silence = now - (job.heartbeat_at or now)
                progress = f"{job.progress} {job.progress_message}"
                reported = job.progress or job.progress_message
                runs[queue][job.key] = ActiveJob(
                    name=job.name,
                    started_at=job.started_at,
                    abandoned=isinstance(limit, timedelta) and not own_limit and silence > limit,
                    progress_mark=progress_mark(progress) if reported else None,
                )
    return runs


def _single(key: str) -> Request[Job]:
    return Request(
        "/jobs/{id}", lambda r: parse_job(r["job"], key, payloads=False), "GetJob", id=key
    )


def _last_start(job: Job) -> datetime | None:
    """A job between attempts has its start only in its timeline."""
    starts = [step.at for step in job.timeline if step.state == "active"]
    return job.started_at or max(starts, default=None)
