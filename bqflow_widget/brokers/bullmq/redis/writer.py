"""The Job methods on BullMQ's Redis storage."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

from bqflow_widget.actions.editing import RemoveDeduplicationKey
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.actions.running import Retry
from bqflow_widget.brokers.bullmq.redis.backend import BullMQBackend
from bqflow_widget.brokers.bullmq.redis.conditional_write import Condition, run_if
from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.removal import refine_removal
from bqflow_widget.brokers.bullmq.redis.script_calls import calls_for, conditions_for
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.write_rules import WRITE_RULES, check, refine
from bqflow_widget.errors import ActionRefused, BrokerError, BrokerUnavailable
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.action import Action, ActionPlan, Command, Surroundings
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Writer, WriteSession

_DECLINED = {
    -1: "the job is gone",
    -3: "the job is no longer in that state",
    -5: "its parent is gone",
    -8: "it is the next run of a job scheduler, so remove the scheduler instead",
}
_DECLINED_BY_ACTION: dict[tuple[type[Action], int], str] = {
    (Remove, 0): "a worker holds this job, or one below it",
    (Detach, 1): "its parent no longer waits for it",
}


class BullMQWriter(Writer):
    """Is its own session: each write is one command, which tests its own conditions."""

    write_rules = WRITE_RULES
    obstacle = None
    check = staticmethod(check)

    def __init__(self, backend: BullMQBackend) -> None:
        self._backend = backend
        self._caller = Caller(backend.server)

    def refine(self, plan: ActionPlan, around: Surroundings) -> None:
        refine_removal(plan, self._caller, around, self)
        refine(plan, self)

    def is_pending(self, child: Job, parent: Job) -> bool:
        return bool(self._caller.one("SISMEMBER", f"{parent.key}:dependencies", child.key))

    def is_unsuccessful(self, child: Job, parent: Job) -> bool:
        return self._caller.one("ZSCORE", f"{parent.key}:unsuccessful", child.key) is not None

    def refusals(self, plans: Sequence[ActionPlan]) -> list[str | None]:
        """The write tests these itself. Plain reads let a preview tell of them too."""
        version = self._backend.version
        groups = [conditions_for(plan.action, plan.job, plan.parent, version) for plan in plans]
        conditions = [condition for group in groups for condition in group]
        replies = self._caller.ask_each([condition.command for condition in conditions])
        reasons = map(_unmet, conditions, replies)
        return [next(filter(None, list(islice(reasons, len(group)))), None) for group in groups]

    def session(self) -> AbstractContextManager[WriteSession]:
        return nullcontext(self)

    def read(self, job: Job) -> Job:
        return self._read(job.key)

    def send(self, command: Command) -> bool:
        action, job = command
        try:
            parent = self._parent(job) if isinstance(action, Retry | Remove | Detach) else None
            calls = calls_for(action, job, self._caller)
        except BrokerUnavailable as error:
            raise ActionRefused(f"Nothing was changed. {error}") from error
        if not calls:
            return False
        conditions = conditions_for(action, job, parent, self._backend.version)
        result, *_ = run_if(self._caller, [queue_key(job)], conditions, calls)
        if why := _DECLINED.get(result) or _DECLINED_BY_ACTION.get((type(action), result)):
            raise BrokerError(why, why)
        return bool(result) or not isinstance(action, RemoveDeduplicationKey)

    def _parent(self, job: Job) -> Job | None:
        parent = self._read(job.parent) if job.parent else None
        if parent and parent.state == "unavailable":
            raise ActionRefused(f"Its parent {named(parent)} cannot be read: {parent.reason}.")
        return parent

    def _read(self, key: str) -> Job:
        return self._backend.reader(Task(), payloads=False).read({key: None})[key]


def _unmet(condition: Condition, reply: object) -> str | None:
    if isinstance(reply, Refusal):
        return f"Redis refused a check before the write: {one_line(str(reply))}."
    return None if condition.holds(reply) else condition.otherwise
