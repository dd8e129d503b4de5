"""Looks twice at a job that is gone, where the end of its running siblings will tell its fate."""

from collections.abc import Iterator, Mapping

from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.reading.queue_facts import SECOND_LOOK_AFTER
from bqflow_widget.reading.traversal import Traversal

_MOST_JOBS = 30


def wait_for_siblings(traversal: Traversal) -> None:
    """Only for a broker on which a removal can hide a success."""
    keys = set(_in_doubt(traversal.jobs))
    if 0 < len(keys) <= _MOST_JOBS:
        traversal.task.report("Looking again at the jobs", 0)
        traversal.task.sleep(SECOND_LOOK_AFTER.total_seconds())
        traversal.reread(keys)
        traversal.settle()


def _in_doubt(jobs: Mapping[str, Job]) -> Iterator[str]:
    """Each waiter that has only gone and running jobs left to wait for, and those jobs."""
    for waiter in [job for job in jobs.values() if job.state == BLOCKED]:
        unmet = [jobs[key] for key in waiter.depends_on if key in jobs and not jobs[key].succeeded]
        undecided = all(job.problem != "not-completed" for job in unmet)
        if undecided and {job.state for job in unmet} == {"missing", "active"}:
            yield from (waiter.key, *(job.key for job in unmet))
