"""Runs a repair: at a steady pace, canaries first, and each parent once its children are done."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from bqflow_widget.actions.job_changes import has_run_since, is_another
from bqflow_widget.actions.operator import Operator
from bqflow_widget.actions.repair.planning import RepairPlan
from bqflow_widget.actions.repair.tracking import JobTracker, TrackedJob
from bqflow_widget.actions.repair.values import (
    FinishedRun,
    RepairSettings,
    StepOutcome,
    StepResult,
    Stop,
)
from bqflow_widget.actions.repair.wording import NOT_SENT, canary_failure
from bqflow_widget.actions.replayed import RecentReplays, retry_refusal
from bqflow_widget.actions.retrying import Retry, TooEarly
from bqflow_widget.errors import (
    ActionRefused,
    BqflowError,
    Cancelled,
    OutcomeUnknown,
    TargetMismatch,
)
from bqflow_widget.flow.job import FINISHED, UNFINISHED, Job
from bqflow_widget.flow.links import tolerates_failure
from bqflow_widget.flow.ttl import ttl_end
from bqflow_widget.flow.wording import clock, count, named, some_jobs
from bqflow_widget.protocols.action import ActionPlan, JobAction
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.protocols.task import Task

_MOST_FAULTS_IN_A_ROW = 10
_LOCK_SECONDS = 1.0
_FIRST_OF_TWO = "A first retry was sent, which only clears BullMQ's pending failure."


class _Stopped(Exception):
    def __init__(self, cause: Stop, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class RepairRun:
    """`finished` says how far it got, however it ended."""

    def __init__(
        self,
        plan: RepairPlan,
        settings: RepairSettings,
        operator: Operator,
        task: Task,
    ) -> None:
        self._steps = {each.step.key: each for each in plan.steps}
        self._last_jobs = plan.last_jobs
        self._operator, self._settings, self._task = operator, settings, task
        self._tracker = JobTracker(operator.backend, task)
        self._canaries_passed = False
        self._outcomes: dict[str, tuple[StepOutcome, str]] = {}
        self._sent: dict[str, Job] = {}
        """Each job as it was just before its write."""
        self._awaited: dict[str, dict[str, Job]] = {
            key: {below: self._steps[below].job for below in each.step.after}
            for key, each in self._steps.items()
            if each.plan is None
        }
        """For each step that still waits, the jobs that are not yet seen to be done."""
        self._replays = RecentReplays([each.job for each in plan.steps], self._reader)
        self._next_write = 0.0
        self._lock, self._lock_ends = ExitStack(), 0.0
        self._faults = 0
        self._stop: tuple[Stop, str] | None = None

    @property
    def finished(self) -> FinishedRun:
        stopped_by, stopped = self._stop or (None, None)
        jobs = {job.key: job for last in self._last_jobs.values() for job in last}
        jobs |= {key: each.job for key, each in self._steps.items()} | self._sent
        return FinishedRun(
            steps=tuple(map(self._result, self._steps)),
            settings=self._settings,
            stopped_by=stopped_by,
            stopped=stopped,
            canaries_passed=self._canaries_passed,
            last_jobs={root: tuple(j.key for j in last) for root, last in self._last_jobs.items()},
            jobs=jobs,
        )

    def _result(self, key: str) -> StepResult:
        outcome, message = self._outcomes.get(key) or ("pending", self._why_unsent(key))
        return StepResult(**dict(self._steps[key].step), outcome=outcome, message=message)

    def _why_unsent(self, key: str) -> str:
        """Children are named only after a time-out: only then were they read a moment ago."""
        below = self._awaited.get(key, {}) if self._stop and self._stop[0] == "timeout" else {}
        # While a step below is unsent, the other children are not read, and may be done.
        awaited = [job for job in below.values() if job.key in self._awaited] or [*below.values()]
        return f"It was still waiting for {some_jobs(awaited)}." if awaited else NOT_SENT

    def run(self) -> None:
        ready = [each.plan for each in self._steps.values() if each.plan]
        try:
            self._send_all(self._planned_again(ready))
            self._await_canaries()
            self._retry_parents()
            self._await_canaries()  # If only parents were left to send.
            self._report("Finished")
        except _Stopped as stopped:
            self._stop = stopped.cause, str(stopped)
        except Cancelled:
            if self._unsent:
                self._stop = "cancelled", "The repair was cancelled."
        except BqflowError as error:
            self._stop = "broker", f"The repair could not go on. {error}"
        except BaseException:
            self._stop = "cancelled", "The repair was interrupted."
            raise
        finally:
            self._release_lock()

    @property
    def _unsent(self) -> int:
        ended = sum(outcome != "pending" for outcome, _ in self._outcomes.values())
        return len(self._steps) - ended

    def _planned_again(self, plans: list[ActionPlan]) -> list[ActionPlan]:
        """Plans from a file have no commands, and are checked against the broker as it is now."""
        if all(plan.commands for plan in plans):
            return plans
        planner, sound = self._operator.planner(self._task), []
        fresh = planner.plan_all([JobAction(plan.action, plan.job) for plan in plans])
        for old, new in zip(plans, fresh, strict=True):
            if isinstance(new, ActionRefused):
                self._end(old.job, "refused", new.plain)
            elif has_run_since(old.job, new.job) or len(new.warnings) > len(old.warnings):
                self._end(old.job, "refused", f"{named(old.job)} has changed since the preview.")
            else:
                sound.append(new)
        return sound

    def _send_all(self, plans: Iterable[ActionPlan]) -> None:
        for plan in plans:
            if len(self._sent) == self._settings.canary:
                self._await_canaries()
            self._send(plan)

    def _send(self, plan: ActionPlan) -> None:
        job = plan.job
        # Only the first of two retries leaves an outcome on a step that is yet to be sent.
        earlier = f" {_FIRST_OF_TWO}" if job.key in self._outcomes else ""
        self._report("Sending")
        self._wait_to_write()
        if isinstance(plan.action, Retry) and (replays := self._replays.of(job)):
            self._end(job, "refused", retry_refusal(job, replays).plain)
            return
        if (end := ttl_end(job)) and self._has_ttl and end <= self._reader().now():
            self._end(job, "refused", f"Its ttl ended at {clock(end)}, so a retry would delete it.")
            return
        # This outcome remains if an interrupt comes during the write.
        self._end(job, "unknown", "The repair was interrupted while it sent this step.")
        try:
            entry = self._operator.run_plan(plan)
        except (ActionRefused, OutcomeUnknown) as error:
            self._not_done(job, error)
        except BqflowError:
            del self._outcomes[job.key]
            raise
        else:
            self._faults = 0
            if job.pending_failure and job.state == "failed":
                self._await_second_retry(job)
            else:
                self._sent[job.key] = job
                self._end(job, "done", entry.message + earlier)

    def _wait_to_write(self) -> None:
        """Returns once the rate, the request budget and any other repair allow the next write."""
        if self._next_write >= self._lock_ends:
            self._release_lock()
        self._task.sleep(self._next_write - time.monotonic())
        self._operator.writer.wait_for_budget(self._task)
        if time.monotonic() >= self._lock_ends:
            self._release_lock()
            self._lock.enter_context(self._operator.writer.repair_lock(self._task))
            self._lock_ends = time.monotonic() + _LOCK_SECONDS
        # From now, not from the last step's slot: a slow spell is never made up for with a burst.
        self._next_write = time.monotonic() + (1 / rate if (rate := self._settings.rate) else 0)

    def _release_lock(self) -> None:
        self._lock_ends = 0.0
        self._lock.close()

    def _await_second_retry(self, job: Job) -> None:
        """The first retry only clears BullMQ's pending failure. The second one runs the job."""
        self._end(job, "pending", f"{_FIRST_OF_TWO} Retry it again after a worker has failed it.")
        queued = replace(job, state="waiting")
        self._steps[job.key] = self._steps[job.key]._replace(job=queued)
        self._awaited[job.key] = {}

    def _not_done(self, job: Job, error: ActionRefused | OutcomeUnknown) -> None:
        if isinstance(error, TargetMismatch):
            del self._outcomes[job.key]
            raise error
        if isinstance(error, OutcomeUnknown):
            self._sent[job.key] = job
            self._end(job, "unknown", str(error))
        else:
            self._end(job, "refused", error.plain)
        # A refusal with no `__cause__` is bqflow's own, because the job has changed.
        is_fault = isinstance(error, OutcomeUnknown) or error.__cause__ is not None
        self._faults = self._faults + 1 if is_fault else 0
        if self._faults == _MOST_FAULTS_IN_A_ROW:
            raise _Stopped("broker", f"{self._faults} writes in a row failed. {error}")

    def _await_canaries(self) -> None:
        if self._canaries_passed or not (self._settings.canary and self._sent):
            return
        tracked, left = dict[str, TrackedJob](), self._sent
        for _ in self._polls("Waiting for the trial jobs"):
            tracked |= self._tracker.of(left, self._sent)
            left = {key: job for key, job in left.items() if tracked[key].kind == "pending"}
            if not left:
                break
        if failure := canary_failure(list(tracked.values()), self._unsent, self._settings.timeout):
            raise _Stopped("canary", failure)
        self._canaries_passed = True

    def _retry_parents(self) -> None:
        for _ in self._polls("Waiting for children") if self._awaited else ():
            while self._advance():
                pass
            if not self._awaited:
                break
        if self._awaited:
            left, waited = count(len(self._awaited), "parent"), self._settings.timeout
            raise _Stopped(
                "timeout",
                f"{left} could not be retried: children were still unfinished after {waited:g} s.",
            )
        if self._unsent:
            left = count(self._unsent, "parent")
            raise _Stopped(
                "failed-again", f"{left} could not be retried, because a child did not succeed."
            )

    def _advance(self) -> bool:
        """Takes every waiting step as far as it can go. True if one has ended."""
        before = len(self._awaited)
        # Nothing need be read for a step while a step below it is unsent.
        due = [
            key for key, below in self._awaited.items() if self._awaited.keys().isdisjoint(below)
        ]
        wanted = {key: job for step in due for key, job in self._awaited[step].items()}
        found = self._tracker.of(wanted, self._sent)
        free = {key: self._steps[key].job for key in due if self._is_free(key, found)}
        failed = [now for key, now in self._read(free).items() if self._is_due(free[key], now)]
        commands = [JobAction(Retry(), job) for job in failed]
        plans = self._operator.planner(self._task).plan_all(commands) if commands else []
        for job, plan in zip(failed, plans, strict=True):
            if isinstance(plan, TooEarly):
                self._awaited[job.key] = {other.key: other for other in plan.waiting_for}
            elif isinstance(plan, ActionRefused):
                self._end(job, "refused", plan.plain)
            else:
                self._send_all([plan])
        return bool(self._awaited) and len(self._awaited) < before

    def _is_free(self, key: str, found: dict[str, TrackedJob]) -> bool:
        awaited = self._awaited[key]
        for seen in list(awaited.values()):
            kind, now = found[seen.key]
            if kind in ("failed", "unknown") and not tolerates_failure(now):
                what = "has failed" if kind == "failed" else "is gone"
                self._end(
                    self._steps[key].job, "pending", f"It waits for {named(seen)}, which {what}."
                )
                return False
            if kind != "pending":
                del awaited[seen.key]
        return not awaited

    def _is_due(self, seen: Job, now: Job) -> bool:
        """A job with a pending failure can be retried only once a worker has failed it."""
        if now.state == "unavailable" or (now.state in UNFINISHED and seen.state not in FINISHED):
            return False
        again = has_run_since(seen, now) if seen.state == "failed" else self._ran_twice(seen, now)
        if now.state != "failed" or again or is_another(seen, now):
            self._end(
                seen, "refused", f"{named(seen)} has been retried or removed by someone else."
            )
            return False
        return True

    @staticmethod
    def _ran_twice(seen: Job, now: Job) -> bool:
        return now.attempts > seen.attempts + 1

    def _read(self, jobs: dict[str, Job]) -> dict[str, Job]:
        return self._reader().read(dict.fromkeys(jobs)) if jobs else {}

    def _reader(self) -> Reader:
        return self._operator.backend.reader(self._task, payloads=False)

    @property
    def _has_ttl(self) -> bool:
        return self._operator.backend.source.rules.enforces_ttl

    def _polls(self, stage: str) -> Iterator[None]:
        self._release_lock()
        for _ in self._tracker.polls(self._settings.timeout, lambda: len(self._sent)):
            self._report(stage)
            yield
            self._release_lock()

    def _end(self, job: Job, outcome: StepOutcome, message: str) -> None:
        self._outcomes[job.key] = outcome, message
        self._awaited.pop(job.key, None)

    def _report(self, stage: str) -> None:
        self._task.report(stage, len(self._outcomes), len(self._steps))
