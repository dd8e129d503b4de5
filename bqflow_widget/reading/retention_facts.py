"""Reads how near the failed jobs that hold flows up are to being deleted."""

from collections.abc import Iterable
from datetime import datetime

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import FIRST_TIME, Job
from bqflow_widget.flow.retention import retention_of, strictest
from bqflow_widget.flow.snapshot import Facts, JobFacts, Retention
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.reading.confirmation import TracedFlow

_MOST_RANKED = 50


def with_retention(facts: Facts, traced: Iterable[TracedFlow], reader: Reader) -> Facts:
    """Of each flow's failed children in a queue, only the oldest is asked about: it goes first."""
    oldest = [
        min(jobs, key=_age_order)
        for flow in traced
        for jobs in grouped(filter(_is_failed_child, flow.blocking), lambda j: j.queue).values()
    ]
    if not oldest:
        return facts
    limits = reader.failure_retention(list({job.queue: job for job in oldest}.values()))
    counted = [
        job
        for job in sorted(oldest, key=_age_order)
        if (limit := strictest([limits.get(job.queue), _own_limit(job)])) and limit.count
    ]
    newer = reader.newer_failures(counted[:_MOST_RANKED]) if counted else {}
    found = {
        job.key: JobFacts(queue_retention=limits.get(job.queue), newer_failures=newer.get(job.key))
        for job in oldest
        if job.queue in limits or job.key in newer
    }
    return facts.model_copy(update={"jobs": facts.jobs | found})


def _is_failed_child(job: Job) -> bool:
    return job.state == "failed" and job.parent is not None


def _own_limit(job: Job) -> Retention | None:
    return retention_of(job.options.get("removeOnFail"))


def _age_order(job: Job) -> tuple[datetime, str]:
    return job.finished_at or FIRST_TIME, job.id
