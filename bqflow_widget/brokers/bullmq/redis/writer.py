"""The Job methods on BullMQ's Redis storage."""

from collections.abc import Sequence

from bqflow_widget.actions.editing import RemoveDeduplicationKey, UpdateData
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.brokers.bullmq.redis.backend import BullMQBackend
from bqflow_widget.brokers.bullmq.redis.conditional_write import Call, Condition, run_if
from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.removal import refine_removal
from bqflow_widget.brokers.bullmq.redis.retried_children import settled_children, settling
from bqflow_widget.brokers.bullmq.redis.script_calls import calls_for, conditions_for
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.write_rules import (
    WRITE_RULES,
    just_changed,
    raise_if_declined,
    refine,
    retry_relinks,
)
from bqflow_widget.brokers.bullmq.writing import (
    AtomicWriter,
    before_the_write,
    deduplicated_retries,
    first_refusals,
    updated_data,
    warn_of_duplicate,
)
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, named, one_line, some_jobs
from bqflow_widget.protocols.action import ActionPlan, JobAction
from bqflow_widget.protocols.plan_context import PlanContext
from bqflow_widget.protocols.task import Task


class BullMQWriter(AtomicWriter):
    """Each write is one command."""

    write_rules = WRITE_RULES

    def __init__(self, backend: BullMQBackend) -> None:
        self._backend = backend
        self._caller = Caller(backend.server)

    def refine(self, plan: ActionPlan, context: PlanContext) -> None:
        queries = self._backend.reader(Task()).job_queries()
        refine_removal(plan, context, queries)
        refine(plan, context, queries)
        if isinstance(plan.action, Retry) and plan.parent and retry_relinks(plan.job, plan.parent):
            plan.effects.append(f"{named(plan.parent)} loses its copy of this job's error.")
        if early := [job for job in plan.releases if job.priority or job.options.get("delay")]:
            warning = (
                f"{some_jobs(early)} will run next: BullMQ ignores its delay and priority here."
            )
            plan.warnings.append(warning)

    def refusals(self, plans: Sequence[ActionPlan], task: Task) -> list[ActionRefused | None]:
        """Tests the write's conditions with plain reads, so that a preview can report them."""
        caller, version = Caller(self._backend.server, task), self._backend.version
        _warn_of_duplicates(plans, caller)
        retries = [plan for plan in plans if isinstance(plan.action, Retry)]
        settled = settled_children([plan.job for plan in retries], caller)
        for plan in retries:
            if own := settled.get(plan.job.key):
                plan.effects.append(
                    f"BullMQ still counts {count(len(own), 'child job')} as failed by mistake. "
                    f"The retry corrects that, so {named(plan.job)} gets every result."
                )
        groups = [
            conditions_for(p.action, p.job, p.parent, version, settled.get(p.job.key, {}))
            for p in plans
        ]
        conditions = [condition for group in groups for condition in group]
        replies = caller.ask_each([condition.command for condition in conditions])
        reasons = map(_unmet, conditions, replies)
        return first_refusals(groups, reasons)

    def read(self, job: Job) -> Job:
        return self._read(job.key, payloads=job.has_payloads)

    def send(self, command: JobAction) -> bool:
        action, job = command
        with before_the_write():
            parent = self._parent(job) if isinstance(action, Retry | Remove | Detach) else None
            if isinstance(action, UpdateData):
                calls, on_data = self._data_update(action, job)
            else:
                calls, on_data = calls_for(action, job, self._caller), []
            retried = [job] if isinstance(action, Retry) else []
            settled = settled_children(retried, self._caller).get(job.key, {})
        if not calls:
            return False
        calls += settling(job.key, list(settled))
        if parent and isinstance(action, Remove | Detach):
            # BullMQ 5.42 to 5.46 list a failed child as both pending and unsuccessful.
            calls += settling(parent.key, [job.key])
        conditions = conditions_for(action, job, parent, self._backend.version, settled) + on_data
        result, *_ = run_if(self._caller, [queue_key(job)], conditions, calls)
        raise_if_declined(action, result)
        return bool(result) or not isinstance(action, RemoveDeduplicationKey)

    def _data_update(self, action: UpdateData, job: Job) -> tuple[list[Call], list[Condition]]:
        stored = self._caller.one("HGET", job.key, "data")
        call = Call("updateData", [job.key], [updated_data(action, job, stored or "")])
        unchanged = Condition(("HGET", job.key, "data"), stored or False, just_changed(job))
        return [call], [unchanged]

    def _parent(self, job: Job) -> Job | None:
        parent = self._read(job.parent) if job.parent else None
        if parent and parent.state == "unavailable":
            raise ActionRefused(f"Its parent {named(parent)} cannot be read: {parent.reason}.")
        return parent

    def _read(self, key: str, *, payloads: bool = False) -> Job:
        return self._backend.reader(Task(), payloads=payloads).read({key: None})[key]


def _warn_of_duplicates(plans: Sequence[ActionPlan], caller: Caller) -> None:
    keyed = deduplicated_retries(plans)
    holders = caller.ask_each([("GET", f"{queue_key(plan.job)}:de:{key}") for plan, key in keyed])
    for (plan, _), holder in zip(keyed, holders, strict=True):
        if isinstance(holder, str) and not isinstance(holder, Refusal) and holder != plan.job.id:
            warn_of_duplicate(plan, holder)


def _unmet(condition: Condition, reply: object) -> ActionRefused | None:
    if isinstance(reply, Refusal):
        return ActionRefused(f"Redis refused a check before the write: {one_line(str(reply))}.")
    return None if condition.holds(reply) else ActionRefused(condition.otherwise)
