"""What a repair will do, what it leaves, and what came of it."""

from typing import Literal

from pydantic import InstanceOf

from bqflow_widget.flow.job import Job, Value

StepOutcome = Literal["done", "refused", "unknown", "pending"]
SkipKind = Literal[
    "needs-person",
    "refused",
    "held-up",
    "not-chosen",
    "tolerated",
    "orphan",
    "replaced",
    "failed-again",
]
Stop = Literal["canary", "timeout", "failed-again", "cancelled", "broker"]

OUTCOME_WORDS: dict[StepOutcome, str] = {
    "done": "sent",
    "unknown": "reply lost",
    "refused": "refused",
    "pending": "not sent",
}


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
    """`done`: sent, though the job may fail. `unknown`: its reply was lost. `pending`: unsent."""
    message: str

    @property
    def was_sent(self) -> bool:
        return self.outcome in ("done", "unknown")

    def __repr__(self) -> str:
        return f"StepResult({self.action} {self.key!r}: {OUTCOME_WORDS[self.outcome]})"


class RepairSettings(Value):
    """The arguments of `Repair.run` that say how it runs."""

    rate: float | None
    canary: int
    timeout: float
    reason: str


class FinishedRun(Value):
    """All that is known of one run of a repair when it ends."""

    steps: tuple[StepResult, ...]
    settings: RepairSettings
    stopped_by: Stop | None
    stopped: str | None
    canaries_passed: bool
    last_jobs: dict[str, tuple[str, ...]]
    """For each flow's root, the jobs whose success finishes the flow."""
    jobs: dict[str, InstanceOf[Job]]
    """The last jobs, and each step's job just before its write, all without data."""


class Skipped(Value):
    """A job that a repair leaves as it is."""

    key: str
    kind: SkipKind
    reason: str
    detail: str = ""
    """What sets it apart within its kind: the blocker's cause, or its `ErrorGroup.id`."""

    def __repr__(self) -> str:
        return f"Skipped({self.key!r}: {self.reason})"
