"""The answer to "why is this flow not finished?", as values."""

from datetime import timedelta
from typing import Literal, get_args

from pydantic import AwareDatetime, Field

from bqflow_widget.flow.advice import MessageText
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.snapshot import Finding, Replacement
from bqflow_widget.flow.wording import clock, count, listed, one_line, span

Status = Literal["failed", "stuck", "unknown", "running", "done"]
Cause = Literal[
    "will-fail",
    "failed",
    "missing",
    "lost",
    "expired",
    "stranded",
    "parked",
    "cycle",
    "server",
    "paused",
    "no-worker",
    "stalled",
    "hung",
    "idle-worker",
    "starved",
    "scheduler",
    "unknown",
    "rate-limited",
    "concurrency",
    "backlog",
    "backoff",
    "delayed",
    "active",
    "replaced",
]
Fix = Literal["data", "code", "credentials", "account"]
DataEdit = Literal["in-place", "replay"]
STATUSES_WORST_FIRST: tuple[Status, ...] = get_args(Status)
NOT_HEALTHY: tuple[Status, ...] = ("failed", "stuck", "unknown")
CAUSES_WORST_FIRST: tuple[Cause, ...] = get_args(Cause)
MOST_ACTIONS = 10
"""A blocker of more jobs than this names an action for only so many of them."""


class Remedy(Value):
    """A thing to do. With an `action`, that method of `broker.job(key)` does it."""

    text: MessageText
    action: str | None = None
    key: str | None = None
    arguments: dict[str, int] = Field(default_factory=dict)
    """Those to give that method."""
    ready: bool = True
    """False while the remedies before it must take effect first, and after UnrecoverableError."""
    alternative: bool = False
    """It is done instead of the remedies before it, not after them."""
    replay: bool = False
    """`broker.replay(flow)` does it. `key` is then the job that needs a new start."""
    fix_first: Fix | None = None
    """What most likely must be corrected before this retry can succeed."""
    edit_data: DataEdit | None = None
    """How to correct the data of job `key`: with `update_data`, or in a replay of the flow."""

    def __hash__(self) -> int:
        return hash((self.text, self.action, self.key))


class ErrorGroup(Value):
    """Jobs whose errors mean the same."""

    id: str
    """The same for this error in any flow, list or file."""
    message: str
    """What the errors share: a JSON body is cut down to its message, and what varies is masked."""
    example: str
    """The error of the first job, unmasked."""
    keys: tuple[str, ...]

    def __repr__(self) -> str:
        return f"ErrorGroup({self.id}, {count(len(self.keys), 'job')}: {self.message})"

    @property
    def words(self) -> str:
        return f"{count(len(self.keys), 'job')}: {self.message or 'no error message'}"


class Blocker(Value):
    """Jobs that hold the flow up for one reason."""

    cause: Cause
    keys: tuple[str, ...]
    message: str
    """What has happened, in one short sentence."""
    needs_person: bool
    explanation: str = ""
    """The sentences that follow `message`."""
    detail: str = ""
    """What sets the group apart within its cause: the error with its ids masked, or the queue."""
    evidence: tuple[MessageText, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    hint: str = ""
    """The first step for all of its jobs, where the first remedy is for only one of them."""
    prevention: tuple[str, ...] = ()
    """Advice for next time."""
    error: ErrorGroup | None = None
    """For `failed`, their error; for `will-fail`, that of the jobs that caused it."""

    def __repr__(self) -> str:
        return f"Blocker({self.cause}: {self.message})"


class Eta(Value):
    """When a running flow will finish, if it goes as earlier runs did."""

    at: AwareDatetime
    left: timedelta
    """From the reading until `at`."""
    earliest: AwareDatetime
    latest: AwareDatetime
    runs: int
    """How many earlier runs it rests on. The range is from the fastest to the slowest."""

    @property
    def basis(self) -> str:
        """Such as "5 earlier runs (23 s to 31 s)"."""
        least, most = (span(end - self.at + self.left) for end in (self.earliest, self.latest))
        return count(self.runs, "earlier run") + ("" if least == most else f" ({least} to {most})")

    def __str__(self) -> str:
        return f"about {span(self.left)} left, going by {self.basis}"


class Verdict(Value):
    status: Status
    summary: str
    """The headline and the detail, then the counts and the time left."""
    headline: str
    """What has happened, on one short line."""
    detail: str = ""
    """The sentences that follow the headline."""
    hint: MessageText = ""
    """The first thing to do."""
    counts: dict[str, int]
    blockers: tuple[Blocker, ...] = ()
    """Worst first."""
    tolerated: tuple[ErrorGroup, ...] = ()
    """The failures that hold nothing up, the largest group first."""
    deleted_failures: tuple[ErrorGroup, ...] = ()
    """Failed children that were deleted, so that their parent stopped waiting for them."""
    warnings: tuple[Finding, ...] = ()
    """What may stop the flow, or let it finish with work left out. `flow.findings` has them too."""
    expires_at: AwareDatetime | None = None
    """When the broker will delete the first of the blocked jobs."""
    eta: Eta | None = None
    """Of a running flow, where a history has enough earlier runs."""
    replays: tuple[Replacement, ...] = ()
    """The copies that replays have made of the flow, oldest first."""
    captured_at: AwareDatetime | None = None
    """When the flow was read. Words such as "41 s ago" count from then."""

    @property
    def replaced_by(self) -> str | None:
        """The key of the latest copy's root, if the flow has been replayed."""
        return self.replays[-1].key if self.replays else None

    @property
    def prevention(self) -> tuple[str, ...]:
        """The blockers' advice for next time, each piece once."""
        return tuple(dict.fromkeys(text for each in self.blockers for text in each.prevention))

    def __eq__(self, other: object) -> bool:
        """Two readings that say the same are equal, whenever they were made."""
        if not isinstance(other, Verdict):
            return NotImplemented
        return dict(self, captured_at=None) == dict(other, captured_at=None)

    def __str__(self) -> str:
        is_replaced = self.blockers and self.blockers[0].cause == "replaced"
        lines = [f"{'REPLACED' if is_replaced else self.status.upper()}  {self.summary}"]
        if self.captured_at:
            lines.append(f"As of {clock(self.captured_at)}.")
        lines += [f"Warning: {warning.message}" for warning in self.warnings]
        for blocker in self.blockers[:_BLOCKERS_SHOWN]:
            lines += ["", *self._lines_about(blocker)]
        if len(self.blockers) > _BLOCKERS_SHOWN:
            lines += ["", f"{len(self.blockers) - _BLOCKERS_SHOWN:,} more are in .blockers."]
        for group in self.tolerated[:_BLOCKERS_SHOWN]:
            lines += ["", f"Tolerated failure of {group.words}"]
            lines += [f"  - For example: {group.example}"] * (group.example != group.message)
        if self.prevention:
            lines += ["", "Next time:", *[f"  - {advice}" for advice in self.prevention]]
        return "\n".join(lines)

    def _lines_about(self, blocker: Blocker) -> list[str]:
        keys = [one_line(key) for key in blocker.keys[:3]] + [""] * (len(blocker.keys) - 3)
        lines = [f"{'Jobs' if keys[1:] else 'Job'}: {listed(keys)}"] if keys else []
        if blocker is not self.blockers[0]:  # The summary has its words.
            lines.insert(0, f"{blocker.message.rstrip('.')}. {blocker.explanation}".strip())
        lines += [f"  - {fact}" for fact in blocker.evidence]
        lines += ["What to do:"] * bool(blocker.remedies)
        return lines + [f"  {n}. {remedy.text}" for n, remedy in enumerate(blocker.remedies, 1)]

    __repr__ = __str__


_BLOCKERS_SHOWN = 10
