"""What a kind of broker must provide for the Job methods and for adding flows."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeVar

from bqflow_widget.creation.created import Created
from bqflow_widget.creation.plan import CreationPlan, Dialect
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.action import Action, ActionPlan, JobAction, WriteRules
from bqflow_widget.protocols.plan_context import PlanContext
from bqflow_widget.protocols.task import Task

T = TypeVar("T")


class WriteSession(Protocol):
    """A connection that is fit to write on, held by one thread for one action."""

    def read(self, job: Job) -> Job:
        """The job as it is now, or `missing`, in as few round trips as can be."""

    def send(self, command: JobAction) -> bool:
        """Sends it once, and never again. False if there was nothing for it to do.

        Raises `BrokerError` or `ActionRefused` if the broker declined and nothing changed,
        and `BrokerUnavailable` if the reply was lost.
        """


class Writer(Protocol):
    """Making one does no I/O; threads may share it. Only a session changes the broker."""

    obstacle: str | None
    """Why these connection settings allow no write at all, if they allow none."""

    @property
    def write_rules(self) -> WriteRules: ...

    def check(self, action: Action) -> None:
        """Raises `InvalidInput` for arguments that this broker cannot take. Does no I/O."""

    def refine(self, plan: ActionPlan, context: PlanContext) -> None:
        """Adds what only this broker knows. Raises `ActionRefused` if the plan is unsafe."""

    def refusals(self, plans: Sequence[ActionPlan], task: Task) -> list[ActionRefused | None]:
        """For each plan, a precondition of its commands that fails now.

        What costs a read for each job is asked here, in bulk. It may add warnings too.
        """
        return [None] * len(plans)

    def wait_for_budget(self, task: Task) -> None:
        """Waits for the budget of one action here, since a session's wait cannot be cancelled."""
        task.check()

    def repair_lock(self, task: Task) -> AbstractContextManager[None]:
        """Waits until no other repair is writing, and keeps them out. Hold it for a moment only.

        A broker whose writes test atomically that the job is unchanged needs none.
        """
        return nullcontext()

    def session(self) -> AbstractContextManager[WriteSession]:
        """Raises before any write if the broker cannot be reached, or is another one."""


class Sender(Protocol):
    def send(self, command: Callable[[], T], find_out: Callable[[], T | None] | None = None) -> T:
        """Calls `command` once, and `find_out` if its reply is lost."""


class Creator(Protocol):
    dialect: Dialect

    def root_key(self, plan: CreationPlan) -> str:
        """The key that the first new flow will have. Does no I/O."""

    def create(self, plan: CreationPlan, write: Sender) -> Created:
        """Sends a plan of at least one job."""
