"""What the latest jobs of a queue tell of those that come and go."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.arrivals import Arrival, Rank, window_start, with_arrivals
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.flow.job import FINISHED, READY, Job
from bqflow_widget.flow.snapshot import Activity, Gap, Tally

_LONGEST_LINE = 20_000
_LISTED = (*sorted(READY), *sorted(FINISHED))
"""The states whose newest jobs are listed."""


def add_traffic(
    requests: Requests,
    found: Mapping[str, Activity | Gap],
    seen: Mapping[str, Mapping[str, Job]],
    counts: Mapping[str, Mapping[str, int]],
    patience: timedelta,
) -> dict[str, Activity | Gap]:
    """`seen` has each queue's latest jobs, and `counts` how many it has in each state."""
    read = {queue: own for queue, own in found.items() if isinstance(own, Activity)}
    tallies = requests.ask_all(
        {
            queue: tally_of(requests, queue)
            for queue in read
            # Such jobs leave the listings as they complete.
            if any(job.options.get("removeOnComplete") for job in seen[queue].values())
            or not all(can_list(requests, *each) for each in counts.get(queue, {}).items())
        }
    )
    changed = {}
    for queue, activity in read.items():
        if isinstance(tally := tallies.get(queue), Tally):
            activity = activity.model_copy(update={"tally": tally})
        elif tally is not None:
            continue  # Listings alone would give rates that are too low.
        jobs = list(seen[queue].values())
        changed[queue] = _with_listed(activity, jobs, counts.get(queue, {}), patience)
    return {**found, **changed}


def can_list(requests: Requests, state: str, size: int) -> bool:
    """HTTP reaches the newest of a line only by an offset, and a deep one holds SQLite up."""
    return state not in READY or size <= _LONGEST_LINE or requests.on_tcp


def _with_listed(
    activity: Activity, jobs: Sequence[Job], counts: Mapping[str, int], patience: timedelta
) -> Activity:
    start = window_start(patience, activity.read_at)
    times = [(job, at) for job in jobs if job.state != "delayed" and (at := _ready_at(job))]
    since = min((at for _, at in times if at >= start), default=start)
    for state in _LISTED:
        listed = [job.created_at for job in jobs if job.state == state and job.created_at]
        if 0 < len(listed) < counts.get(state, 0):
            since = max(since, min(listed))
    arrivals = [
        Arrival(at, _rank(job), job.state not in READY)
        for job, at in times
        if at >= since or (activity.tally and job.state not in FINISHED)
    ]
    return with_arrivals(activity, arrivals, min(since, activity.read_at))


def _ready_at(job: Job) -> datetime | None:
    return job.due_at or job.created_at


def _rank(job: Job) -> Rank:
    return Rank(job.priority, bool(job.options.get("lifo")), "groupId" in job.options)


def tally_of(requests: Requests, queue: str) -> Request[Tally]:
    def pick(reply: Any) -> Tally:
        counts = reply["counts"]
        others = sum(int(counts[state]) for state in (*READY, "active"))
        return Tally(at=requests.now(), completed=int(counts["totalCompleted"]), others=others)

    return Request("/dashboard/queues/{queue}", pick, queue=queue)
