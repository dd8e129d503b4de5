"""Follows the jobs that a repair has sent, and then their flows, until they end."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from pydantic import AwareDatetime

from bqflow_widget.actions.repair.tracking import JobTracker, TrackedJob
from bqflow_widget.actions.repair.values import FinishedRun
from bqflow_widget.api.waiting import is_decided
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.verdict.error_groups import error_groups
from bqflow_widget.flow.verdict.values import ErrorGroup
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.scan import flows_of

_MOST_ERRORS = 3
_LEAST_SECONDS_BETWEEN_VERDICTS = 0.5


class RepairOutcome(Value):
    """What became of the jobs that one run of a repair sent, and of their flows. All are keys."""

    at: AwareDatetime
    """When the broker was read."""
    succeeded: tuple[str, ...] = ()
    failed_again: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    """Waiting, running, or between two attempts."""
    unknown: tuple[str, ...] = ()
    """Gone, and the broker does not record why."""
    errors: tuple[ErrorGroup, ...] = ()
    """Of the jobs that failed again, most common first."""
    flows: tuple[str, ...] = ()
    """The root of every flow in which a job was sent."""
    flows_finished: tuple[str, ...] = ()
    flows_pending: tuple[str, ...] = ()
    """These may yet finish with no further repair."""
    flows_unknown: tuple[str, ...] = ()
    """Gone, and the broker does not record why."""

    @property
    def settled(self) -> bool:
        """Whether a longer wait would change nothing."""
        return not (self.pending or self.flows_pending)

    @property
    def summary(self) -> str:
        if not self.flows:
            return "No job was sent."
        jobs = {
            "succeeded": self.succeeded,
            "failed again": self.failed_again,
            "still pending": self.pending,
            "gone": self.unknown,
        }
        said = ", ".join(f"{len(keys):,} {word}" for word, keys in jobs.items() if keys)
        if len(self.flows) > 1:
            flows = f"{len(self.flows_finished):,} of {len(self.flows):,} flows finished"
            return f"{said}. {flows}{' so far' if self.flows_pending else ''}."
        endings = {
            "finished": self.flows_finished,
            "has not finished yet": self.flows_pending,
            "is gone": self.flows_unknown,
            "did not finish": self.flows,
        }
        return f"{said}. The flow {next(words for words, keys in endings.items() if keys)}."

    @property
    def lines(self) -> tuple[str, ...]:
        """The details under `summary`."""
        lines = [
            f"{count(len(group.keys), 'job')} failed with: {group.message or 'no error message'}"
            for group in self.errors[:_MOST_ERRORS]
        ]
        if (others := len(self.errors) - _MOST_ERRORS) > 0:
            lines.append(f"And {count(others, 'more error')}.")
        for noun, keys in (("job", self.unknown), ("flow", self.flows_unknown)):
            if keys:
                gone = f"{count(len(keys), noun)} {'is' if len(keys) == 1 else 'are'} gone"
                lines.append(f"{gone}, and the broker does not record why.")
        return tuple(lines)

    def __repr__(self) -> str:
        return "\n".join([self.summary, *[f"  {line}" for line in self.lines]])

    __str__ = __repr__


class OutcomePoller:
    """A job or a flow that has ended is not read again."""

    def __init__(self, run: FinishedRun, backend: Backend, task: Task) -> None:
        self._backend, self._task = backend, task
        self._tracker = JobTracker(backend, task)
        self._flow_of = {step.key: step.flow for step in run.steps if step.was_sent}
        self._last_jobs = {root: run.last_jobs[root] for root in self._flow_of.values()}
        self._seen = run.jobs
        self._jobs = {key: TrackedJob("pending", run.jobs[key]) for key in self._flow_of}
        self._ended: dict[str, str] = {}
        """For each flow that is no longer pending: "finished", "held" or "unknown"."""
        self._next_verdict = 0.0

    def poll(self, timeout: float, so_far: Callable[[RepairOutcome], object]) -> RepairOutcome:
        outcome, told = None, None
        for _ in self._tracker.polls(timeout, lambda: len(self._ended) - len(self._pending)):
            self._poll_once()
            outcome = self._outcome()
            if (news := (outcome.pending, outcome.flows_pending)) != told:
                told = news
                so_far(outcome)
            if outcome.settled:
                break
            total = len(self._jobs)
            self._task.report("Waiting for the jobs", total - len(outcome.pending), total)
        return outcome or self._outcome()

    @property
    def _pending(self) -> list[str]:
        return [key for key, each in self._jobs.items() if each.kind == "pending"]

    def _poll_once(self) -> None:
        self._jobs |= self._track(self._pending)
        busy = {self._flow_of[key] for key in self._pending}
        roots = [root for root in self._last_jobs if root not in busy and root not in self._ended]
        last = self._track(key for root in roots for key in self._last_jobs[root])
        for root in roots:
            kinds = {last[key].kind for key in self._last_jobs[root]}
            if "failed" in kinds:
                self._ended[root] = "held"
            elif "pending" not in kinds:
                self._ended[root] = "unknown" if "unknown" in kinds else "finished"
        if time.monotonic() >= self._next_verdict:
            self._find_held([root for root in roots if root not in self._ended], last)

    def _track(self, keys: Iterable[str]) -> dict[str, TrackedJob]:
        wanted = dict.fromkeys(keys)
        known = {
            key: each for key in wanted if (each := self._jobs.get(key)) and each.kind != "pending"
        }
        unknown = {key: self._seen[key] for key in wanted if key not in known}
        return known | self._tracker.of(unknown, self._flow_of)

    def _find_held(self, roots: list[str], last: dict[str, TrackedJob]) -> None:
        """Only a verdict tells that something else holds a flow up, and it reads the whole flow."""
        starts = {
            key: root
            for root in roots
            for key in self._last_jobs[root]
            if last[key].kind == "pending"
        }
        if not starts:
            return
        began = time.monotonic()
        jobs = [last[key].job for key in starts]
        for snapshot in flows_of(jobs, self._backend, self._task, usual=None)[0]:
            verdict = Analysis(snapshot).verdict
            if verdict.status != "done" and is_decided(verdict):
                self._ended |= {starts[key]: "held" for key in starts.keys() & snapshot.jobs.keys()}
        now = time.monotonic()
        self._next_verdict = now + max(_LEAST_SECONDS_BETWEEN_VERDICTS, 5 * (now - began))

    def _outcome(self) -> RepairOutcome:
        def jobs(kind: str) -> tuple[str, ...]:
            return tuple(key for key, each in self._jobs.items() if each.kind == kind)

        def flows(ending: str | None) -> tuple[str, ...]:
            return tuple(root for root in self._last_jobs if self._ended.get(root) == ending)

        return RepairOutcome(
            at=datetime.now(UTC),
            succeeded=jobs("succeeded"),
            failed_again=jobs("failed"),
            pending=jobs("pending"),
            unknown=jobs("unknown"),
            errors=tuple(error_groups(self._jobs[key].job for key in jobs("failed"))),
            flows=tuple(self._last_jobs),
            flows_finished=flows("finished"),
            flows_pending=flows(None),
            flows_unknown=flows("unknown"),
        )
