"""Help with advice that is no Job method: to save the flow, or to add a job."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bqflow_widget.actions.retrying import Retry
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.creation.document import as_json
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.verdict.retention_warnings import REMOVE_ON_FAIL
from bqflow_widget.flow.wording import clock, named
from bqflow_widget.widget.create.prefill import Prefill

_WITHOUT_A_SAFE_FIX = ("missing", "stranded", "parked", "cycle", "lost", "expired")


class Addition(NamedTuple):
    label: str
    prefill: Prefill


def ruled_out(flow: Flow | None, action: str) -> str:
    """Why the flow allows none of its jobs this action. Empty if it does."""
    is_repeat = action == Retry.name and flow is not None and flow.replaced_by
    return "This flow was replayed, so a retry would repeat its work." if is_repeat else ""


def should_save(flow: Flow) -> bool:
    """Whether the flow's data is needed for a fix, and the broker may not keep it."""
    verdict = flow.why()
    at_risk = (key for each in verdict.warnings if each.code == REMOVE_ON_FAIL for key in each.keys)
    return (
        any(blocker.cause in _WITHOUT_A_SAFE_FIX for blocker in verdict.blockers)
        or any(flow.jobs[key].state == "failed" for key in at_risk)
        or bool(verdict.deleted_failures)
    )


def save(flow: Flow) -> str:
    """The file's name has the time of the reading, so that it replaces no other file."""
    name = re.sub(r"[^\w-]+", "-", flow.root.id, flags=re.ASCII)[-40:]
    path = flow.save(f"bqflow-{name}-{flow.captured_at:%Y%m%d-%H%M%S-%f}.json.gz").resolve()
    return f"Saved the flow as of {clock(flow.captured_at)}, with its jobs' data, to {path}."


def additions(flow: Flow) -> Iterator[Addition]:
    """Jobs to add, on brokers where an existing parent can take a new child."""
    analysis = analysis_of(flow)
    rules = analysis.snapshot.source.rules
    for blocker in flow.why().blockers:
        for job in (flow.jobs[key] for key in blocker.keys):
            if blocker.cause == "missing" and rules.loses_jobs_by == "eviction":
                waiters = (flow.jobs[key] for key in analysis.graph.after(job.key))
                yield from (_again(job, one) for one in waiters if one.state == BLOCKED)
            elif blocker.cause == "stranded" and rules.strands_jobs_by == "reused-id":
                yield _fresh_child(job)


def _again(job: Job, parent: Job) -> Addition:
    note = (
        f"This adds {named(job)} again, as a child of {named(parent)}. The broker lost its data "
        "and options: fill them in, and check the job's name."
    )
    text = _child_of(parent, job.label, job.queue, jobId=job.id)
    return Addition(f"Add {named(job)} again…", Prefill(text, note))


def _fresh_child(parent: Job) -> Addition:
    note = (
        f"{named(parent)} runs once this new child completes. Give it a name, a queue and data "
        "that one of your workers accepts."
    )
    return Addition(f"Add a child to {named(parent)}…", Prefill(_child_of(parent, "", ""), note))


def _child_of(parent: Job, name: str, queue: str, **options: str) -> str:
    link = {"parent": {"id": parent.id, "queue": parent.queue}}
    return as_json({"name": name, "queueName": queue, "data": {}, "opts": options | link})
