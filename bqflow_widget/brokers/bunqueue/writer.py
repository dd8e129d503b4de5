"""What is safe to do to a Bunqueue job, and what follows from it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import cast

from bqflow_widget.actions.editing import ChangeDelay, ChangePriority, Log, UpdateData
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.actions.retrying import Promote, Retry
from bqflow_widget.brokers.bunqueue import dialect
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.job_commands import REQUESTS_PER_COMMAND, JobCommands
from bqflow_widget.brokers.bunqueue.option_rules import apply_options, key_is_held
from bqflow_widget.brokers.bunqueue.reader import BunqueueReader
from bqflow_widget.brokers.bunqueue.repair_lock import RepairLock
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ
from bqflow_widget.brokers.bunqueue.unique_keys import KeyHolders
from bqflow_widget.brokers.bunqueue.wire import LINK_KEYS
from bqflow_widget.brokers.bunqueue.write_connection import NEEDS_TCP, WriteConnection
from bqflow_widget.creation.checks import checked
from bqflow_widget.creation.problems import expected
from bqflow_widget.errors import ActionRefused, BrokerError
from bqflow_widget.flow.job import BLOCKED, PRESENT, READY, UNFINISHED, UNSTARTED, Job, awaits
from bqflow_widget.flow.wording import clock, count, named, some_jobs
from bqflow_widget.protocols.action import Action, ActionPlan, AllowedStates, WriteRules
from bqflow_widget.protocols.plan_context import PlanContext
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Writer

COMMANDS_PER_MINUTE = 9_000
"""The broker allows each connection 10,000 by default."""

_MOST_LOG_LINES = 100
_RETRY_ERASES = (
    "A retry erases the job's dead-letter entry. Only the first six errors are kept, in the "
    "job's timeline."
)

_GATES: dict[type[Action], AllowedStates] = {
    Remove: AllowedStates(
        UNSTARTED,
        "Only a job that has not started can be removed.",
        {
            "failed": "Bunqueue cannot remove a failed job safely. The job stays until it expires.",
            "completed": "Bunqueue cannot remove a completed job.",
        },
    ),
    Detach: AllowedStates(
        UNFINISHED,
        "Bunqueue detaches a finished child only on PostgreSQL.",
    ),
}
_POSTGRES_GATES = _GATES | {Detach: AllowedStates(PRESENT)}


class BunqueueWriter(Writer):
    def __init__(self, backend: BunqueueBackend, writes: WriteConnection) -> None:
        self._backend = backend
        self._writes = writes
        self._budget = Budget(COMMANDS_PER_MINUTE)
        self.obstacle = None if backend.settings.tcp else NEEDS_TCP

    @property
    def write_rules(self) -> WriteRules:
        allowed_states = _POSTGRES_GATES if self._backend.storage.on_postgres else _GATES
        return WriteRules(allowed_states, retry_erases=_RETRY_ERASES)

    def check(self, action: Action) -> None:
        match action:
            case ChangePriority():
                checked(dialect.priority, action.priority, "priority")
            case UpdateData(data=dict(data)):
                dialect.refuse_link_keys(dict.fromkeys(data.keys() - LINK_KEYS))

    def refine(self, plan: ActionPlan, context: PlanContext) -> None:
        job, parent = plan.job, plan.parent
        match plan.action:
            case Retry():
                plan.effects.append(f"The job gets {count(job.max_attempts, 'new attempt')}.")
            case Log():
                Log.warn_if_full(plan, context, _MOST_LOG_LINES)
            case UpdateData(data=data) if not isinstance(data, dict):
                if job.parent or job.children or job.depends_on:
                    wanted = "an object, since the job's links are stored in it"
                    raise expected(wanted, data, "data")
            case Detach() if parent and not awaits(parent, job):
                why = (
                    "has stopped waiting for it"
                    if parent.state == BLOCKED
                    else f"is {parent.state}"
                )
                raise ActionRefused(
                    "Only a child that its parent is waiting for can be detached, and "
                    f"{named(parent)} {why}."
                )
        requests = cast(BunqueueReader, context.reader).requests
        apply_options(plan, context, lambda: not requests.is_version_2_8)
        if minutes := len(plan.commands) * REQUESTS_PER_COMMAND // COMMANDS_PER_MINUTE:
            plan.warnings.append(
                f"This takes at least {minutes} min, because the jobs are removed one by one "
                "within the broker's rate limit. It is safe to stop partway."
            )
        if self._backend.storage.on_postgres:
            plan.warnings += _postgres_warnings(plan.action, job)
        elif parent and any(isinstance(action, Detach) for action, _ in plan.commands):
            plan.warnings += _detachment_warnings(plan, parent, context)

    def refusals(self, plans: Sequence[ActionPlan], task: Task) -> list[ActionRefused | None]:
        requests = self._backend.reader(task).requests

        def ask(command: Reply) -> Reply:
            with suppress(BrokerError):  # The holder has just gone.
                return requests.ask(Request(None, dict, command["cmd"], command))
            return {}

        holders = KeyHolders(ask, requests.now())

        def refusal(plan: ActionPlan) -> ActionRefused | None:
            job = plan.job
            if not (isinstance(plan.action, Retry) and (key := job.options.get("uniqueKey"))):
                return None
            if not requests.transport_selected:
                requests.select_transport_by_job(job.id)
            try:
                holder = holders.of(job.queue, key)
            except FAILED_READ:
                plan.warnings.append(
                    "The retry will be refused if another job holds the same uniqueKey by then."
                )
                return None
            return key_is_held(job, holder) if holder and holder != job.id else None

        return list(map(refusal, plans))

    def wait_for_budget(self, task: Task) -> None:
        self._budget.make_room(task, 2 * REQUESTS_PER_COMMAND)

    def repair_lock(self, task: Task) -> AbstractContextManager[None]:
        return RepairLock(self._writes, self._budget).hold(task)

    @contextmanager
    def session(self) -> Iterator[JobCommands]:
        with self._writes.verified() as tcp:
            yield JobCommands(tcp, self._writes, self._budget)


def _postgres_warnings(action: Action, job: Job) -> Iterator[str]:
    if isinstance(action, ChangeDelay) and job.state in READY:
        yield (
            "If a worker takes the job just before the command arrives, the job may run twice. "
            "The action record says so if that happens."
        )
    if isinstance(action, Retry | Promote | ChangeDelay) and job.depends_on:
        yield "The broker will show the job as waiting-children until a worker takes it."


def _detachment_warnings(plan: ActionPlan, parent: Job, context: PlanContext) -> Iterator[str]:
    if plan.releases and parent.due_at and parent.due_at > context.reader.now():
        yield f"{named(parent)} will run now, although it is delayed until {clock(parent.due_at)}."
    siblings = context.read(dict.fromkeys(parent.depends_on, parent))
    if gone := [job for job in siblings if job.completed_before_removal]:
        yield (
            f"{named(parent)} also loses the result of {some_jobs(gone)}. When a child is "
            "detached, the broker forgets the results of children that removeOnComplete has "
            "removed."
        )
