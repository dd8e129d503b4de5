"""The waves in which a step job added its children, told from their times."""

from datetime import datetime, timedelta
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job

ONE_BATCH = timedelta(seconds=1)
"""The jobs of one batch get their creation times one by one."""


class Wave(NamedTuple):
    jobs: list[Job]
    start: datetime
    added: datetime
    """When the last of them was created."""
    end: datetime | None
    """None while any of them holds the parent."""


def waves_of(job: Job, graph: Graph) -> list[Wave]:
    """In order. Empty for a job that never gave itself back to its queue."""
    if not (job.deferrals and job.children and job.created_at):
        return []
    children = (graph.jobs[key] for key in graph.before(job.key))
    dated = sorted(
        ((child.created_at, child) for child in children if child.created_at),
        key=lambda pair: pair[0],
    )
    if not dated:
        return []
    now, awaited = graph.snapshot.captured_at, set(job.depends_on)

    def end_of(child: Job) -> datetime | None:
        return child.ended_at if child.succeeded or child.key not in awaited else None

    # A wave can begin only once all before it have ended.
    breaks, busy_until = [], dated[0][0]
    for place, (created, child) in enumerate(dated):
        if place and created >= busy_until:
            breaks.append(place)
        busy_until = max(busy_until, end_of(child) or now)
    # A quick child can end before its sibling is added, so only the longest pauses count.
    with_parent = dated[0][0] - job.created_at < ONE_BATCH
    most = job.deferrals + job.attempts + with_parent - (job.state != "active")
    breaks.sort(key=lambda place: dated[place - 1][0] - dated[place][0])
    bounds = sorted(breaks[:most])
    waves = []
    for first, after in zip([0, *bounds], [*bounds, len(dated)], strict=True):
        jobs = [child for _, child in dated[first:after]]
        ends = list(filter(None, map(end_of, jobs)))
        end = max(ends) if len(ends) == len(jobs) else None
        waves.append(Wave(jobs, dated[first][0], dated[after - 1][0], end))
    return waves
