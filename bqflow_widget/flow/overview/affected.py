"""Sorts the blockers of many flows and plain jobs by cause, queue and error."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.child_failure import child_failure, failed_child
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job, missing_job
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.verdict.error_groups import error_pattern
from bqflow_widget.flow.verdict.values import Blocker, Cause

FAILURES: tuple[Cause, ...] = ("failed", "will-fail")

_ERROR_CLASS = re.compile(r"^[\w.]*(?:Error|Exception): ")


class Kind(NamedTuple):
    """What the jobs of one problem share."""

    cause: Cause
    queue: str
    detail: str | None = None
    """The `error_pattern` of a failure, or the fault of a server."""


class Blocked(NamedTuple):
    job: Job
    blocker: Blocker
    analysis: Analysis
    in_flow: bool


@dataclass
class Affected:
    """The jobs of one problem."""

    own: list[Blocked] = field(default_factory=list)
    parents: list[Blocked] = field(default_factory=list)
    """Still failed, or marked to fail, by a child that has been retried or deleted since."""
    children: list[Job] = field(default_factory=list)
    """Those children, each with the error that it had, where that is known."""

    @property
    def every(self) -> list[Blocked]:
        return [*self.own, *self.parents]


def affected_by_kind(survey: Survey) -> dict[Kind, Affected]:
    found: dict[Kind, Affected] = {}
    parents: list[Blocked] = []
    for in_flow, analyses in ((True, survey.flows), (False, survey.plain)):
        for analysis in analyses:
            for kind, blocked in _in_need(analysis, in_flow, survey.queue):
                if kind is None:
                    parents.append(blocked)
                else:
                    found.setdefault(kind, Affected()).own.append(blocked)
    _add_parents(parents, found)
    return found


def _in_need(
    analysis: Analysis, in_flow: bool, only: str | None
) -> Iterator[tuple[Kind | None, Blocked]]:
    """The kind is None for a parent whose failure is that of its child."""
    snapshot, verdict = analysis.snapshot, analysis.verdict
    # A job that failed in the chosen queue may have its cause in another.
    is_passed_up = only is not None and any(
        job.queue == only and failed_child(job) for job in snapshot.jobs.values()
    )
    shows_doubts = verdict.status == "unknown" or not in_flow
    for blocker in verdict.blockers:
        cause = blocker.cause
        if not (blocker.needs_person or (cause == "unknown" and shows_doubts)):
            continue
        jobs = [snapshot.jobs[key] for key in blocker.keys]
        pattern = error_pattern(jobs[0]) if cause in FAILURES else None
        is_meant = cause in ("missing", "cycle") or (is_passed_up and cause in FAILURES)
        cycle_queue = min(job.queue for job in jobs) if cause == "cycle" else ""
        for job in jobs:
            queue = cycle_queue or _queue_of(job, analysis)
            if not (is_meant or only in (None, queue)):
                continue
            blocked, server = (
                Blocked(job, blocker, analysis, in_flow),
                snapshot.facts.of(job)[0].server,
            )
            if cause in FAILURES and failed_child(job):
                yield None, blocked
            elif cause in ("server", "unknown") and server and server.fault:
                yield Kind("server", "", server.fault), blocked
            else:
                yield Kind(cause, queue, pattern), blocked


def _queue_of(job: Job, analysis: Analysis) -> str:
    """A job that is gone may have left no queue's name, and then counts in its waiter's."""
    if job.queue:
        return job.queue
    waiters = (analysis.snapshot.jobs[key].queue for key in analysis.graph.after(job.key))
    return next(filter(None, waiters), "")


def _add_parents(parents: list[Blocked], found: dict[Kind, Affected]) -> None:
    failed = {kind: each.own for kind, each in found.items() if kind.cause == "failed"}
    listed = {blocked.job.key for own in failed.values() for blocked in own}
    in_flows = [kind for kind, own in failed.items() if any(each.in_flow for each in own)]
    by_queue = grouped(in_flows, lambda kind: kind.queue)
    by_error = grouped(in_flows, lambda kind: kind.detail)
    for parent in parents:
        snapshot = parent.analysis.snapshot
        child, error = _first_failure(parent.job, snapshot.jobs)
        if child.key in listed:
            continue
        # After a retry BullMQ keeps only the stack, which puts the error's class first.
        texts = (
            [error, _ERROR_CLASS.sub("", error)] if error and not snapshot.errors_redacted else []
        )
        readings = [replace(child, error=text) for text in texts]
        kinds = {Kind("failed", child.queue, error_pattern(job)): job for job in readings}
        # A child that is gone may have left only its queue, or only its error.
        if not kinds:
            alike = by_queue.get(child.queue, [])
        elif not child.queue:
            alike = by_error.get(next(iter(kinds)).detail, [])
        else:
            alike = [kind for kind in kinds if kind in failed][:1]
        if len(alike) == 1:
            found[alike[0]].parents.append(parent)
            continue
        children = readings[-1:] if child.earlier_stacks and not child.timeline else readings[:1]
        pattern = error_pattern(children[0]) if children else None
        kind = Kind("failed", child.queue or parent.job.queue, pattern)
        affected = found.setdefault(kind, Affected())
        affected.parents.append(parent)
        affected.children += children


def _first_failure(parent: Job, jobs: Mapping[str, Job]) -> tuple[Job, str]:
    """The job whose failure was passed up to this parent, and its error if that is on record."""
    job, error, seen = parent, parent.error or parent.pending_failure or "", {parent.key}
    while (child := child_failure(job, error)) and child.key not in seen:
        seen.add(child.key)
        job = jobs.get(child.key) or missing_job(child.key, child.key)
        earlier = job.failures[-1].error if job.failures else ""
        error = job.error or job.pending_failure or child.error or earlier
    return job, "" if child else error
