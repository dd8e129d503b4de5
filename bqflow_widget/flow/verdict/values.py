"""The answer to "why is this flow not finished?", as values."""

from datetime import timedelta
from typing import Literal, get_args

from pydantic import AwareDatetime

from bqflow_widget.flow.advice import MessageText
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.snapshot import Finding, Replacement
from bqflow_widget.flow.wording import clock, count, span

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
    "paused",
    "no-worker",
    "stalled",
    "hung",
    "idle-worker",
    "unknown",
    "rate-limited",
    "concurrency",
    "backlog",
    "backoff",
    "delayed",
    "active",
    "replaced",
]
STATUSES_WORST_FIRST: tuple[Status, ...] = get_args(Status)
CAUSES_WORST_FIRST: tuple[Cause, ...] = get_args(Cause)
MOST_ACTIONS = 10
"""A blocker of more jobs than this names an action for only so many of them."""


class Remedy(Value):
    """A thing to do. With an `action`, that method of `broker.job(key)` does it."""

    text: MessageText
    action: str | None = None
    key: str | None = None
    ready: bool = True
    """False while the remedies before it must take effect first."""
    alternative: bool = False
    """It is done instead of the remedies before it, not after them."""
    replay: bool = False
    """`broker.replay(flow)` does it. `key` is then the job that needs a new start."""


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
        return f"{count(len(self.keys), 'job')}: {self.message or 'no reason recorded'}"


class Blocker(Value):
    """Jobs that hold the flow up for one reason."""

    cause: Cause
    keys: tuple[str, ...]
    message: str
    needs_person: bool
    detail: str = ""
    """What sets the group apart within its cause: the error with its ids masked, or the queue."""
    evidence: tuple[MessageText, ...] = ()
    remedies: tuple[Remedy, ...] = ()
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

    def __str__(self) -> str:
        least, most = (span(end - self.at + self.left) for end in (self.earliest, self.latest))
        between = "" if least == most else f"{least} to {most}, "
        return f"about {span(self.left)} to go ({between}from {count(self.runs, 'earlier run')})"


class Verdict(Value):
    status: Status
    summary: str
    """The headline, then the counts and the time left."""
    headline: str
    counts: dict[str, int]
    blockers: tuple[Blocker, ...] = ()
    """Worst first."""
    tolerated: tuple[ErrorGroup, ...] = ()
    """The failures that hold nothing up, the largest group first."""
    warnings: tuple[Finding, ...] = ()
    """What may stop a flow that is not stuck yet. `flow.findings` has them too."""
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
        lines += [f"warning: {warning.code}: {warning.message}" for warning in self.warnings]
        for blocker in self.blockers[:_BLOCKERS_SHOWN]:
            lines += ["", f"{blocker.cause}: {blocker.message}"]
            lines += [f"  - {fact}" for fact in blocker.evidence]
            lines += [f"  {n}. {remedy.text}" for n, remedy in enumerate(blocker.remedies, 1)]
        if len(self.blockers) > _BLOCKERS_SHOWN:
            lines += ["", f"and {len(self.blockers) - _BLOCKERS_SHOWN:,} more in .blockers"]
        for group in self.tolerated[:_BLOCKERS_SHOWN]:
            lines += ["", f"tolerated: {group.words}"]
            lines += [f"  - For example: {group.example}"] * (group.example != group.message)
        return "\n".join(lines)

    __repr__ = __str__


_BLOCKERS_SHOWN = 10
