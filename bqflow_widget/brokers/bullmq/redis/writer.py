"""The Job methods on BullMQ."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bqflow_widget.actions.gates import QUEUED, UNFINISHED, UNSTARTED, Gate
from bqflow_widget.actions.never import NeverOffered
from bqflow_widget.actions.writer import ActionPlan, Command, WriteRules, WriteSession
from bqflow_widget.brokers.bullmq.dialect import LOWEST_PRIORITY
from bqflow_widget.brokers.bullmq.redis.backend import BullMQBackend
from bqflow_widget.brokers.bullmq.redis.conditional_write import Condition, run_guarded
from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.previews import refined
from bqflow_widget.brokers.bullmq.redis.script_calls import calls_for, conditions_for, needs_parent
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import ActionRefused, BrokerError, BrokerUnavailable, InvalidInput
from bqflow_widget.flow.job import BLOCKED, FINISHED, Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.reading import Search
from bqflow_widget.protocols.task import Task

WRITE_RULES = WriteRules(
    gates={
        "remove": Gate(UNSTARTED | FINISHED),
        "remove_child_dependency": Gate(
            UNFINISHED | {"failed"}, "Its parent has its result already."
        ),
        "update_data": Gate(UNFINISHED | {"failed"}, "It will not run again."),
        "change_delay": Gate(
            frozenset({"delayed"}), "BullMQ changes the delay only of a job that is delayed."
        ),
        "change_priority": Gate(
            QUEUED | {BLOCKED}, "Only a job that is yet to start can be given a priority."
        ),
    },
    removes_safely=True,
    priority_note="Jobs with priority 0 run first, then 1, then 2, and so on.",
    never_offered=(
        NeverOffered(
            "pause",
            "BullMQ 5 and 6 pause in different ways, and the wrong one loses jobs. "
            "Pause a queue with the client that your workers use.",
        ),
    ),
)

_DECLINED = {
    -1: "the job is gone",
    -3: "the job is no longer in that state",
    -5: "its parent is gone",
    -8: "it is the next run of a job scheduler, so remove the scheduler instead",
}
_DECLINED_BY_ACTION = {
    ("remove", 0): "a worker holds this job, or one below it",
    ("remove_child_dependency", 1): "its parent no longer waits for it",
}


class BullMQWriter:
    """Is its own channel: each write is one command, which tests its own conditions."""

    write_rules = WRITE_RULES
    obstacle = None

    def __init__(self, backend: BullMQBackend) -> None:
        self._backend = backend
        self._caller = Caller(backend.server)

    def check(self, action: str, arguments: Mapping[str, Any]) -> None:
        if action == "change_priority" and not 0 <= arguments["priority"] <= LOWEST_PRIORITY:
            raise InvalidInput(
                f"priority must be from 0 to {LOWEST_PRIORITY:,} on BullMQ, "
                f"not {arguments['priority']:,}. {WRITE_RULES.priority_note}"
            )
        if action == "update_progress" and arguments["message"] is not None:
            raise InvalidInput(
                "BullMQ's progress has no message. "
                'Give a dict, such as {"percent": 50, "message": "halfway"}.'
            )

    def waiters(self, keys: Collection[str]) -> Search:
        """None: all that waits for a job is its parent."""
        return Search()

    def refine(self, plan: ActionPlan) -> ActionPlan:
        plan = refined(plan, self._caller, self._backend.reader(Task(), payloads=False))
        # The write tests these itself. This lets a preview tell of them, with no script.
        conditions = [condition for step in plan.steps for condition in self._conditions(step)]
        replies = self._caller.ask_each([condition.command for condition in conditions])
        for condition, reply in zip(conditions, replies, strict=True):
            if isinstance(reply, Refusal):
                raise ActionRefused(
                    f"Redis refused a check before the write: {one_line(str(reply))}."
                )
            if not condition.holds(reply):
                raise ActionRefused(condition.otherwise)
        return plan

    def channel(self) -> AbstractContextManager[WriteSession]:
        return nullcontext(self)

    def read(self, job: Job) -> Job:
        return self._read(job.key)

    def send(self, step: Command) -> bool:
        try:
            conditions, calls = self._conditions(step), calls_for(step, self._caller)
        except BrokerUnavailable as error:
            raise ActionRefused(f"Nothing was changed. {error}") from error
        if not calls:
            return False
        result, *_ = run_guarded(self._caller, [queue_key(step.job)], conditions, calls)
        if why := _DECLINED.get(result) or _DECLINED_BY_ACTION.get((step.action, result)):
            raise BrokerError(why, why)
        return step.action != "remove_deduplication_key" or bool(result)

    def close(self) -> None:
        """The backend has the sockets."""

    def _conditions(self, step: Command) -> list[Condition]:
        parent = self._read(step.job.parent) if step.job.parent and needs_parent(step) else None
        if parent and parent.state == "unavailable":
            raise ActionRefused(f"Its parent {named(parent)} cannot be read: {parent.reason}.")
        return conditions_for(step, parent, self._backend.version)

    def _read(self, key: str) -> Job:
        return self._backend.reader(Task(), payloads=False).read({key: None})[key]
