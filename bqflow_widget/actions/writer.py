"""What a kind of broker must provide for the Job methods.

The gates, fresh checks, previews, confirmation and record are built on it. `arguments` have
been checked for type and JSON form, and are, by action:

    update_data      data
    update_progress  progress (a number from 0 to 100, or a dict), message (text or None)
    log              message, level ("info", "warn" or "error")
    clear_logs       keep (how many of the newest lines stay)
    change_delay     delay (milliseconds from now)
    change_priority  priority, lifo (a bool or None)
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from bqflow_widget.actions.gates import Gate
from bqflow_widget.actions.never import NeverOffered
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.reading import Search


@dataclass(frozen=True)
class WriteRules:
    """How a kind of broker behaves under writes, as far as gates and previews need to know."""

    gates: Mapping[str, Gate] = field(default_factory=dict)
    """Replace those of `ACTIONS`. A gate with no states is an action that is not offered."""
    removes_safely: bool = False
    """Its own removals unlink a job from its parent and take its descendants along.

    Then each is one step. Otherwise they are made of single detachments and removals.
    """
    priority_note: str = ""
    """A sentence on which priorities run first."""
    never_offered: tuple[NeverOffered, ...] = ()
    """Besides those that hold for every broker."""


class Command(NamedTuple):
    """One command. `job` is its target, as it was last read."""

    action: str
    job: Job
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class ActionPlan:
    """What an action will send, and what will follow."""

    action: str
    job: Job
    arguments: Mapping[str, Any]
    steps: tuple[Command, ...]
    effects: tuple[str, ...]
    """Sentences for the preview."""
    warnings: tuple[str, ...] = ()
    parent: Job | None = None
    """Read for a retry, a detachment and a removal. It may be `missing`."""
    releases: tuple[Job, ...] = ()
    """Blocked jobs that become ready."""
    removes: tuple[Job, ...] = ()


class WriteSession(Protocol):
    """A connection that is fit to write on, held by one thread for one action."""

    def read(self, job: Job) -> Job:
        """The job as it is now, or `missing`, in as few round trips as can be."""

    def send(self, step: Command) -> bool:
        """Sends the step once, and never again. False if there was nothing for it to do.

        Raises `BrokerError` or `ActionRefused` if the broker declined and nothing changed,
        and `BrokerUnavailable` if the reply was lost.
        """


class Writer(Protocol):
    """Making one does no I/O; threads may share it. Only `channel` may change the broker."""

    @property
    def write_rules(self) -> WriteRules: ...

    @property
    def obstacle(self) -> str | None:
        """Why these connection settings allow no write at all, if they allow none."""

    def check(self, action: str, arguments: Mapping[str, Any]) -> None:
        """Raises `InvalidInput` for arguments that this broker cannot take. Does no I/O."""

    def waiters(self, keys: Collection[str]) -> Search:
        """Blocked jobs that depend on any of these. Their own parents may be left out."""

    def refine(self, plan: ActionPlan) -> ActionPlan:
        """The plan with what only this broker knows. Raises `ActionRefused` if it is unsafe."""

    def channel(self) -> AbstractContextManager[WriteSession]:
        """Raises before anything is written if the broker cannot be reached or proved."""

    def close(self) -> None: ...


class JobQueries(Protocol):
    """The reads whose answers have the shape that the broker's official client gives them."""

    def to_json(self, job: Job) -> dict[str, Any]: ...

    def as_json(self, job: Job) -> dict[str, Any]: ...

    def dependencies(self, job: Job) -> dict[str, Any]:
        """At least `processed` and `unprocessed`. Every value has a length."""

    def children_values(self, job: Job) -> dict[str, Any]: ...

    def failed_children_values(self, job: Job) -> dict[str, str]: ...

    def ignored_children_failures(self, job: Job) -> dict[str, str]: ...

    def catch_result(self, job: Job) -> AbstractContextManager[Callable[[], tuple[Any] | None]]:
        """Entered for a wait, since `removeOnComplete` deletes a job with its result.

        The function is called if the job disappears. It gives `(result,)` if it completed.
        """
