"""What came of a write, as told by its plan and by reading the job afterwards."""

from itertools import pairwise

from bqflow_widget.actions.job_changes import is_another
from bqflow_widget.flow.job import ABSENT, QUEUED, Job
from bqflow_widget.flow.wording import count, some_jobs
from bqflow_widget.protocols.action import ActionPlan, JobAction


def summary(plan: ActionPlan) -> str:
    """What a plan that was carried out has done, with the warnings that came with it."""
    job = plan.job
    said = [plan.done or plan.action.done.format(plan.action.target(job))]
    if others := [gone for gone in plan.removes if gone.key != job.key]:
        said.append(f"This also deleted {count(len(others), 'job')}: {some_jobs(others, 10)}.")
    if plan.releases:
        said.append(f"{some_jobs(plan.releases)} can run now.")
    return " ".join([*said, *plan.warnings])


def took_effect(command: JobAction, now: Job) -> bool:
    """Whether the effect can be seen. If not, the command may still be on its way."""
    action, before = command
    if now.state in ABSENT:
        return now.state == "missing" and action.explains_absence(before)
    return not is_another(before, now) and action.took_effect(before, now)


def race(plan: ActionPlan, now: Job) -> str | None:
    """What went wrong in the moment between the last read and the command, if anything did."""
    before = plan.job
    if is_another(before, now):
        return "The id now belongs to another job. The write may have changed that job instead."
    states = [entry.state for entry in now.timeline[len(before.timeline) :]]
    taken = any(was == "active" and then in QUEUED for was, then in pairwise([*states, now.state]))
    if taken and plan.action.moves_job:
        return (
            "The job may run twice: a worker took it just before the command arrived, and the "
            "broker then put it back in the queue."
        )
    return None
