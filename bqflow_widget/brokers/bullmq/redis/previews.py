"""What only BullMQ adds to a plan: the effects that surprise, and the refusals."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from bqflow_widget.actions.writer import ActionPlan
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.script_calls import is_tolerated
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.wording import count, named, some_jobs
from bqflow_widget.protocols.reading import Reader

MOST_REMOVED = 20_000
DEEPEST_REMOVED = 2000
"""The script calls itself for each level, and Lua's stack would overflow partway."""
MOST_LIST_STEPS = 100_000_000
"""Each waiting job that is removed is searched for in its list. This many take a second or two."""


def refined(plan: ActionPlan, caller: Caller, reader: Reader) -> ActionPlan:
    refine = _REFINERS.get(plan.action)
    plan = refine(plan, caller, reader) if refine else plan
    if skipping := [job for job in plan.releases if job.priority or job.options.get("delay")]:
        return _warn(
            plan, f"{some_jobs(skipping)} will run next, despite its own delay or priority."
        )
    return plan


def _retry(plan: ActionPlan, caller: Caller, reader: Reader) -> ActionPlan:
    job, parent = plan.job, plan.parent
    left = max(job.max_attempts - job.attempts, 1)
    kept = f"BullMQ keeps its count of attempts, so it gets {count(left, 'more attempt')}."
    plan = replace(plan, effects=(*plan.effects, kept))
    if parent and parent.pending_failure:
        return _warn(plan, f"{named(parent)} will still fail first, when a worker takes it.")
    if not parent or parent.state != BLOCKED or not is_tolerated(job, parent):
        return plan
    again = f"{named(parent)} had let it go, and will wait for it again."
    return replace(plan, effects=(*plan.effects, again), warnings=())


def _detach(plan: ActionPlan, caller: Caller, reader: Reader) -> ActionPlan:
    job, parent = plan.job, plan.parent
    if parent and not _is_pending(job, parent, caller):
        raise ActionRefused(
            f"BullMQ can detach only a child that is still awaited, and {named(parent)} has "
            f"already taken note of how {named(job)} ended."
        )
    _refuse_colons([parent] if parent else [])
    return plan


def _remove(plan: ActionPlan, caller: Caller, reader: Reader) -> ActionPlan:
    job, parent = plan.job, plan.parent
    _refuse_colons(plan.removes[1:])
    _refuse_long_removal(plan, caller)
    if parent is None or parent.state in ABSENT:
        return plan
    if caller.one("ZSCORE", f"{parent.key}:unsuccessful", job.key) is not None:
        raise ActionRefused(
            f"{named(parent)} could then never succeed: BullMQ would keep counting "
            f"{named(job)} as a failed child. Retry it, or remove the parent, which takes it along."
        )
    if _is_pending(job, parent, caller):
        _refuse_colons([parent])
    elif job.state == "completed" and job.key in parent.children:
        return replace(plan, effects=(*plan.effects, f"{named(parent)} keeps its result."))
    return plan


def _remove_unprocessed(plan: ActionPlan, caller: Caller, reader: Reader) -> ActionPlan:
    parent = plan.job
    _refuse_long_removal(plan, caller)
    doomed = {job.key for job in plan.removes}
    linked = {key: job for job in (parent, *plan.removes) for key in job.depends_on}
    others = reader.read({key: job for key, job in linked.items() if key not in doomed}).values()
    kept = [job for job in others if not job.succeeded]
    _refuse_colons([parent, *plan.removes, *kept])
    unlocked = reader.facts([job for job in kept if job.state == "active"]).jobs
    if stalled := [job for job in kept if job.key in unlocked]:
        raise ActionRefused(
            f"BullMQ would delete {some_jobs(stalled)} too, which is active but has lost its "
            "worker. Start a worker, which recovers it, and try again."
        )
    awaited = [job for job in kept if linked[job.key] is parent]
    gone = [job for job in awaited if job.state == "missing"]
    if not gone or parent.state != BLOCKED:
        return plan
    # The last effect counted on the parent still waiting for those.
    effects = [*plan.effects[:-1], f"Gives up on {some_jobs(gone)}, which the broker has lost."]
    if rest := [job for job in awaited if job.state != "missing"]:
        return replace(
            plan, effects=(*effects, f"{named(parent)} still waits for {some_jobs(rest)}.")
        )
    release = f"Releases {named(parent)}, which will run without these results."
    return replace(plan, effects=(*effects, release), releases=(parent,))


def _log(plan: ActionPlan, caller: Caller, reader: Reader) -> ActionPlan:
    if (level := plan.arguments["level"]) == "info":
        return plan
    return _warn(plan, f"BullMQ's log has no levels, so the line begins with [{level}].")


def _is_pending(job: Job, parent: Job, caller: Caller) -> bool:
    return bool(caller.one("SISMEMBER", f"{parent.key}:dependencies", job.key))


def _refuse_colons(jobs: tuple[Job, ...] | list[Job]) -> None:
    if odd := [job for job in jobs if ":" in job.id]:
        raise ActionRefused(
            f"The id of {some_jobs(odd)} holds a colon. BullMQ's script would take it for a job "
            "of another queue, and strand it or leave its id behind. Act on that job itself."
        )


def _refuse_long_removal(plan: ActionPlan, caller: Caller) -> None:
    """Redis serves nobody else while the script runs."""
    depths: dict[str | None, int] = {}
    for job in plan.removes:
        depths[job.key] = depths.get(job.parent, 0) + 1
    waiting = Counter(queue_key(job) for job in plan.removes if job.state == "waiting")
    steps = sum(
        number * caller.one("LLEN", f"{queue}:{place}")
        for queue, number in waiting.items()
        for place in ("wait", "paused")
    )
    if len(depths) > MOST_REMOVED or max(depths.values()) > DEEPEST_REMOVED:
        why = f"the limits are {MOST_REMOVED:,} jobs and {DEEPEST_REMOVED:,} levels"
    elif steps > MOST_LIST_STEPS:
        why = "each must be searched for in a long waiting list"
    else:
        return
    raise ActionRefused(
        f"Removing {count(len(depths), 'job')} at once would hold Redis up for too long: {why}. "
        "Start further down the flow."
    )


def _warn(plan: ActionPlan, warning: str) -> ActionPlan:
    return replace(plan, warnings=(*plan.warnings, warning))


_REFINERS: Mapping[str, Callable[[ActionPlan, Caller, Reader], ActionPlan]] = {
    "retry": _retry,
    "remove_child_dependency": _detach,
    "remove": _remove,
    "remove_unprocessed_children": _remove_unprocessed,
    "log": _log,
}
