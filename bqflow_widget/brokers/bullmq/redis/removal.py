"""Where BullMQ's Lua scripts would remove the wrong jobs, or hold Redis up."""

from collections import Counter

from bqflow_widget.actions.removal import Detach, Remove, RemoveUnprocessedChildren
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.queries import BullMQQueries
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.wording import count, some_jobs
from bqflow_widget.protocols.action import ActionPlan
from bqflow_widget.protocols.plan_context import PlanContext

MOST_REMOVED = 20_000
DEEPEST_REMOVED = 2000
"""The script calls itself for each level, and Lua's stack would overflow partway."""
MOST_LIST_STEPS = 100_000_000
"""Each waiting job that is removed is searched for in its list. This many take a second or two."""


def refine_removal(plan: ActionPlan, context: PlanContext, queries: BullMQQueries) -> None:
    if plan.removes:
        _refuse_long_removal(plan, queries)
    if isinstance(plan.action, RemoveUnprocessedChildren):
        _refine_unprocessed(plan, context)
    elif isinstance(plan.action, Remove | Detach):
        _refuse_colons(plan.removes[1:])
        if (parent := plan.parent) and ":" in parent.id and queries.is_pending(plan.job, parent):
            _refuse_colons([parent])


def _refine_unprocessed(plan: ActionPlan, context: PlanContext) -> None:
    parent = plan.job
    removed = {job.key for job in plan.removes}
    waiters = {key: job for job in (parent, *plan.removes) for key in job.depends_on}
    others = context.read({key: job for key, job in waiters.items() if key not in removed})
    kept = [job for job in others if not job.succeeded]
    _refuse_colons([parent, *plan.removes, *kept])
    unlocked = context.reader.facts(
        [job for job in kept if job.state == "active" and job.parent]
    ).jobs
    if stalled := [job for job in kept if job.key in unlocked]:
        raise ActionRefused(
            f"BullMQ would delete {some_jobs(stalled)} too, which is active but has lost its "
            "worker. Start a worker, which recovers it, and try again."
        )
    # The script also drops the dependencies on children that no longer exist.
    awaited = [job for job in kept if waiters[job.key] is parent]
    gone = [job for job in awaited if job.state == "missing" or job.parent != parent.key]
    if gone and parent.state == BLOCKED:
        plan.effects.append(
            f"The parent also stops waiting for {some_jobs(gone)}, which the broker no longer has."
        )
        plan.leaving = [*plan.leaving, *gone]


def _refuse_colons(jobs: list[Job]) -> None:
    if odd := [job for job in jobs if ":" in job.id]:
        raise ActionRefused(
            f"The id of {some_jobs(odd)} contains a colon. BullMQ's script would mistake it for "
            "a job of another queue, and leave it waiting forever or only partly removed. Act "
            "on that job directly."
        )


def _refuse_long_removal(plan: ActionPlan, queries: BullMQQueries) -> None:
    """Redis serves nobody else while the script runs."""
    depths: dict[str | None, int] = {}
    for job in plan.removes:
        depths[job.key] = depths.get(job.parent, 0) + 1
    waiting = Counter(queue_key(job) for job in plan.removes if job.state == "waiting")
    steps = sum(number * queries.waiting_count(queue) for queue, number in waiting.items())
    if len(depths) > MOST_REMOVED or max(depths.values()) > DEEPEST_REMOVED:
        why = f"the limits are {MOST_REMOVED:,} jobs and {DEEPEST_REMOVED:,} levels"
    elif steps > MOST_LIST_STEPS:
        why = "each must be searched for in a long waiting list"
    else:
        return
    raise ActionRefused(
        f"Removing {count(len(depths), 'job')} at once would block Redis for too long: {why}. "
        "Remove some of the children first."
    )
