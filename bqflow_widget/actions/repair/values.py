"""What a repair will do, what it leaves, and what came of it."""

from typing import Literal

from bqflow_widget.flow.job import Value

StepOutcome = Literal["done", "refused", "unknown", "pending"]
SkipKind = Literal["needs-person", "refused", "held-up", "not-chosen", "tolerated", "orphan"]
Stop = Literal["canary", "timeout", "failed-again", "cancelled", "broker"]


class RepairStep(Value):
    """One action on one job."""

    key: str
    action: str
    """The method of `broker.job(key)`: `retry` or `promote`."""
    name: str
    queue: str
    flow: str
    """The key of its flow's root."""
    error: str = ""
    """What it failed with, with what varies masked. Empty for a job that its child failed."""
    waits: bool = False
    """It is sent only once the jobs below it are done."""
    after: tuple[str, ...] = ()
    """The keys of the nearest steps below it."""

    def __repr__(self) -> str:
        return f"RepairStep({self.action} {self.key!r}{', once ready' * self.waits})"


class StepResult(RepairStep):
    outcome: StepOutcome
    """`done`: the broker took the write. `unknown`: its reply was lost. `pending`: not sent."""
    message: str

    def __repr__(self) -> str:
        return f"StepResult({self.action} {self.key!r}: {self.outcome})"


class Skipped(Value):
    """A job that a repair leaves as it is."""

    key: str
    kind: SkipKind
    reason: str
    detail: str = ""
    """What sets it apart within its kind: the blocker's cause, or its `ErrorGroup.id`."""

    def __repr__(self) -> str:
        return f"Skipped({self.key!r}: {self.reason})"
