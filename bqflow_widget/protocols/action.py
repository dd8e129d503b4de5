"""What an action is, and the plan that it makes for a job. The actions are in `actions/`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.identity import as_linked
from bqflow_widget.flow.job import PRESENT, Job, State
from bqflow_widget.flow.snapshot import Rules
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.reading import Reader, Search


class Gate(NamedTuple):
    """The states that allow an action, and why the others do not."""

    states: frozenset[State]
    otherwise: str = ""
    by_state: Mapping[State, str] = {}
    """Replaces `otherwise` in these states."""


class Field(NamedTuple):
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
    gate: ClassVar[Gate] = Gate(PRESENT)
    """Holds unless the broker's `WriteRules` replace it."""
    needs_confirmation: ClassVar[bool] = False
    previewed: ClassVar[bool] = False
    """A form shows its preview first, although the method takes no `confirm`."""
    moves_job: ClassVar[bool] = False
    """It changes the job's state, so no broker may allow it for an active job."""
    in_inspector: ClassVar[bool] = False
    fields: ClassVar[Sequence[Field]] = ()
    hint: ClassVar[str] = ""
    """Shown above the fields."""

    @staticmethod
    def target(job: Job) -> str:
        return named(job)

    @staticmethod
    def why_not(job: Job) -> str | None:
        """What rules it out for this job, other than the state. Reads nothing."""
        return None

    def prepare(self, plan: "ActionPlan", around: "Surroundings") -> None:
        """Fills in what will follow on any broker. Raises `ActionRefused` if that is unsafe."""
        plan.effects.append(self.effect.format(self.target(plan.job)))

    def conflict(self, seen: Job, now: Job) -> str | None:
        """What has changed since the user saw the job that this action would overwrite."""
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
    gates: Mapping[type[Action], Gate]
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


class Command(NamedTuple):
    """One write to the broker. `job` is its target, as it was last read."""

    action: Action
    job: Job


@dataclass
class ActionPlan:
    """What an action will send, and what will follow. The action and the broker fill it in."""

    action: Action
    job: Job
    commands: list[Command]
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


class Surroundings:
    """The jobs around those being planned, each read once. An unreadable one refuses the plan."""

    def __init__(self, reader: Reader, rules: Rules, write_rules: WriteRules) -> None:
        self.reader = reader
        self.rules = rules
        self.write_rules = write_rules
        self._jobs: dict[str, Job] = {}
        self._by_link: dict[tuple[str, str], Job] = {}
        self._blocked: Search | None = None
        self._waiters: defaultdict[str, list[Job]] = defaultdict(list)

    def know(self, jobs: Iterable[Job]) -> None:
        self._jobs.update((job.key, job) for job in jobs if job.state in PRESENT or job.succeeded)

    def read(self, wanted: Mapping[str, Job | None]) -> list[Job]:
        known = {key: self._known(key, referrer) for key, referrer in wanted.items()}
        new = {key: wanted[key] for key, job in known.items() if job is None}
        found = self.reader.read(new) if new else {}
        for key, job in found.items():
            referrer = new[key]
            # Whether a missing job had succeeded shows only when it is read through its parent.
            if job.state != "missing" or (referrer and referrer.parent == key):
                self._jobs[key] = job
            if referrer:
                self._by_link[key, referrer.key] = job
        jobs = {key: job or found[key] for key, job in known.items()}
        return list(as_linked(jobs, wanted).values())

    def _known(self, key: str, referrer: Job | None) -> Job | None:
        job = self._jobs.get(key)
        if referrer is None or referrer.parent == key or (job and job.parent == referrer.key):
            return job
        stranger = job is None or job.state == "missing" or key in referrer.children
        return self._by_link.get((key, referrer.key)) if stranger else job

    def children(self, parents: Iterable[Job]) -> list[Job]:
        """Without the jobs that a parent lists, but that do not name it."""
        wanted = {key: job for job in parents for key in job.children}
        jobs = self._readable(wanted)
        return [job for job in jobs if job.state == "missing" or job.parent == wanted[job.key].key]

    def parent(self, job: Job) -> Job | None:
        return self._readable({job.parent: job})[0] if job.parent else None

    def unmet(self, job: Job) -> list[Job]:
        needed = self._readable(dict.fromkeys(job.depends_on, job))
        return [other for other in needed if not other.succeeded]

    def waiters(self, keys: Collection[str]) -> Search:
        """Blocked jobs that depend on any of these. Their own parents may be left out."""
        if self._blocked is None:
            self._blocked = self.reader.blocked_jobs(next(iter(keys)))
            for job in self._blocked.jobs:
                for key in job.depends_on:
                    self._waiters[key].append(job)
        found = {job.key: job for key in sorted(keys) for job in self._waiters[key]}
        return self._blocked._replace(jobs=list(found.values()))

    def _readable(self, wanted: Mapping[str, Job]) -> list[Job]:
        for job in (jobs := self.read(wanted)):
            if job.state == "unavailable":
                raise ActionRefused(
                    f"What would follow cannot be told, because {named(job)} cannot be read: "
                    f"{one_line(job.reason or '').rstrip('.')}."
                )
        return jobs
