"""What an action provides to the brokers and the widget. The actions are in `actions/`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from bqflow_widget.flow.job import PRESENT, Job, State
from bqflow_widget.flow.wording import named

if TYPE_CHECKING:
    from bqflow_widget.protocols.plan_context import PlanContext


class AllowedStates(NamedTuple):
    """The states that allow an action, and why the others do not."""

    states: frozenset[State]
    otherwise: str = ""
    by_state: Mapping[State, str] = {}
    """Replaces `otherwise` in these states."""


class FormField(NamedTuple):
    """How a form asks for one argument."""

    name: str
    label: str
    kind: Literal["json", "number", "duration", "text", "lines", "choice"]
    initial: Callable[[Job], object] = lambda job: ""
    placeholder: str = ""
    choices: Mapping[str, object] = {}


class Action:
    """A subclass is one Job method. An instance holds checked arguments, and fits any job.

    `__init__` takes the method's arguments, and raises `InvalidInput` for bad ones.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    verb: ClassVar[str] = ""
    """Stands before the target on a button, where `label` would not read well."""
    summary: ClassVar[str]
    done: ClassVar[str]
    """The record's sentence, with `{}` for the target."""
    effect: ClassVar[str]
    """The preview's sentence, likewise, unless `prepare` is overridden."""
    allowed_states: ClassVar[AllowedStates] = AllowedStates(PRESENT)
    """Holds unless the broker's `WriteRules` replace it."""
    needs_confirmation: ClassVar[bool] = False
    previewed: ClassVar[bool] = False
    """A form shows its preview first, although the method takes no `confirm`."""
    moves_job: ClassVar[bool] = False
    """It changes the job's state, so no broker may allow it for an active job."""
    in_inspector: ClassVar[bool] = False
    fields: ClassVar[Sequence[FormField]] = ()
    hint: ClassVar[str] = ""
    """Shown above the fields."""

    @staticmethod
    def target(job: Job) -> str:
        return named(job)

    @staticmethod
    def why_not(job: Job) -> str | None:
        """What rules it out for this job, other than the state. Reads nothing."""
        return None

    def prepare(self, plan: "ActionPlan", context: "PlanContext") -> None:
        """Fills in what will follow on any broker. Raises `ActionRefused` if that is unsafe."""
        plan.effects.append(self.effect.format(self.target(plan.job)))

    def conflict(self, seen: Job, now: Job) -> str | None:
        """Someone else's change that this action would overwrite, as a sentence."""
        return None

    def took_effect(self, before: Job, now: Job) -> bool:
        """After a lost reply: whether the effect shows on the job."""
        return False

    def explains_absence(self, before: Job) -> bool:
        """After a lost reply: whether the job's being gone shows the effect."""
        return False


class NeverOffered(NamedTuple):
    """Official methods that bqflow leaves out, and why."""

    methods: str
    reason: str


class WriteRules(NamedTuple):
    allowed_states: Mapping[type[Action], AllowedStates]
    """Replace the actions' own."""
    removes_subtree: bool = False
    """One command detaches a job and removes it with its descendants."""
    retry_relinks: Callable[[Job, Job], bool] = lambda child, parent: False
    """Whether retrying this child makes it a dependency again of the parent that let it go."""
    retry_erases: str = ""
    """For previews: the evidence of a failure that the broker drops when the job is retried."""
    never_offered: tuple[NeverOffered, ...] = ()
    """Besides those that hold for every broker."""
    refused_fields: Mapping[type[Action], tuple[str, ...]] = {}
    """Arguments that this broker has no place for, so that no form offers them."""


class JobAction(NamedTuple):
    """An action and its target, as that was last read. A session sends it as one command."""

    action: Action
    job: Job


@dataclass
class ActionPlan:
    """What an action will send, and what will follow. The action and the broker fill it in."""

    action: Action
    job: Job
    commands: list[JobAction]
    effects: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    """These quote the job's data, so they stay out of the record."""
    done: str | None = None
    """Replaces the action's sentence for the record."""
    removes: list[Job] = field(default_factory=list)
    deleted_log_lines: int = 0
    parent: Job | None = None
    """The parent that is affected. It may be `missing`."""
    leaving: list[Job] = field(default_factory=list)
    """Children that the blocked parent stops waiting for."""
    unmet: list[Job] = field(default_factory=list)
    """All that the parent waits for now, if any child is leaving."""

    @property
    def still_awaited(self) -> list[Job]:
        keys = {job.key for job in self.leaving}
        return [job for job in self.unmet if job.key not in keys]

    @property
    def releases(self) -> list[Job]:
        """Blocked jobs that become ready."""
        return [self.parent] if self.parent and self.leaving and not self.still_awaited else []
