"""Help with advice that is no Job method: to repair, replay or save the flow, or to add a job."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.creation.document import as_json
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import clock, named
from bqflow_widget.widget.create.prefill import Prefill

_WITHOUT_A_SAFE_FIX = ("missing", "stranded", "parked", "cycle", "lost", "expired")


class Addition(NamedTuple):
    label: str
    prefill: Prefill


def repair_steps(flow: Flow) -> list[Remedy]:
    """The remedies that a repair would carry out."""
    return [
        remedy
        for blocker in flow.why().blockers
        if blocker.needs_person and blocker.cause in REPAIRABLE
        for remedy in blocker.remedies
        if remedy.action in ("retry", "promote")
    ]


def replay_remedy(flow: Flow) -> Remedy | None:
    """A replay that the flow needs comes before one that is only an alternative."""
    blockers = (blocker for blocker in flow.why().blockers if blocker.needs_person)
    replays = (remedy for blocker in blockers for remedy in blocker.remedies if remedy.replay)
    return min(replays, key=lambda remedy: remedy.alternative, default=None)


def what_finishes(flow: Flow) -> Literal["replay", "repair", "first-remedy"] | None:
    """The button to highlight. None if a handler threw UnrecoverableError."""
    if (replay := replay_remedy(flow)) and not replay.alternative:
        return "replay"
    steps = repair_steps(flow)
    if any(job.gave_up for step in steps if (job := flow.jobs.get(step.key or ""))):
        return None
    is_one_step = len({step.key for step in steps}) <= 1 and all(step.ready for step in steps)
    return "first-remedy" if is_one_step else "repair"


def ruled_out(flow: Flow | None, action: str) -> str:
    """Why the flow allows none of its jobs this action. Empty if it does."""
    is_repeat = action == Retry.name and flow is not None and flow.replaced_by
    return "This flow was replayed, so a retry would repeat its work." if is_repeat else ""


def should_save(flow: Flow) -> bool:
    return any(blocker.cause in _WITHOUT_A_SAFE_FIX for blocker in flow.why().blockers)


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
        f"This adds {named(job)} again, as a child of {named(parent)}. Its data and options went "
        "with it: fill them in, and check its name."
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
