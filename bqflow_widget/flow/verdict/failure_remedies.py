"""What to do about failed jobs, with the step that can work first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.ttl import ended_ttl
from bqflow_widget.flow.verdict.error_kinds import error_class, failed_alike, kind_of_error
from bqflow_widget.flow.verdict.last_resorts import unrecoverable
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, DataEdit, Fix, Remedy
from bqflow_widget.flow.wording import called, count, named, some_jobs

_WHY_NO_RETRY: dict[Fix, str] = {
    "data": "The error is about the input, so a retry alone would fail again.",
    "code": "The error points to a bug or to unexpected data, so a retry alone would fail again.",
    "credentials": "The worker was refused access, so a retry alone would fail again.",
    "account": "The error is about the account's billing, so a retry alone would fail again.",
}
_FIX_AND_RETRY: dict[tuple[Fix, DataEdit | None], str] = {
    ("data", "in-place"): "Edit the job data or fix the code, then retry {}.",
    ("code", "in-place"): "Fix the code or edit the job data, then retry {}.",
    ("data", "replay"): "Replay with corrected data, or fix the code and then retry {}.",
    ("code", "replay"): "Fix the code and then retry {}, or replay with corrected data.",
    ("credentials", None): "Correct the worker's credentials or permissions, then retry {}.",
    ("account", None): "Add credit or raise the quota at that service, then retry {}.",
}


class Correction(NamedTuple):
    """What must change before a retry can succeed."""

    fix: Fix
    why: str


def needed_correction(job: Job) -> Correction | None:
    kind = kind_of_error(job)
    fix = None if kind == "temporary" else kind
    if job.gave_up:
        threw = error_class(job).endswith("UnrecoverableError")
        refusal = "threw UnrecoverableError" if threw else "refused further attempts"
        return Correction(fix or "data", f"The handler {refusal}, which says that no retry helps.")
    if fix:
        return Correction(fix, _WHY_NO_RETRY[fix])
    if kind is None and failed_alike(job):
        why = "Every attempt failed with the same error, so a retry alone will probably fail too."
        return Correction("data", why)
    return None


def way_to_edit(snapshot: Snapshot) -> DataEdit:
    return "replay" if snapshot.source.rules.locks_failed_data else "in-place"


def retry_words(jobs: str, fix: Fix | None, edit: DataEdit | None) -> str:
    return (_FIX_AND_RETRY[fix, edit] if fix else "Retry {}.").format(jobs)


class RetryPlan:
    """From the leaves up: a parent that is retried early runs without its children's results."""

    def __init__(
        self,
        trace: DependencyTrace,
        origins: Sequence[Job],
        failed_above: Sequence[Job],
        fix: Fix | None,
    ) -> None:
        self._trace, self._origins, self._above, self._fix = trace, origins, failed_above, fix
        self._way_to_edit = way_to_edit(trace.graph.snapshot)
        self._edit = self._way_to_edit if fix in ("data", "code") else None
        shown = [*origins[:MOST_ACTIONS], *failed_above[:MOST_ACTIONS]]
        self._name = called if len(set(map(called, shown))) == len(shown) else named

    def steps(self) -> Iterator[Remedy]:
        for job in self._origins[:MOST_ACTIONS]:
            yield from self._of_origin(job)
        if len(self._origins) > MOST_ACTIONS:
            others = count(len(self._origins) - MOST_ACTIONS, "job")
            yield Remedy(text=f"If that works, retry the other {others}. A repair does them all.")
        for job in self._above[:MOST_ACTIONS]:
            if last_resort := unrecoverable(self._trace, job):
                yield last_resort
                return
            wait = f"Wait until all children of {self._name(job)} have completed"
            if job.pending_failure and not _is_marked_again(job):
                wait += ", and a worker has applied its pending failure"
            yield Remedy(text=f"{wait}.")
            yield from self._retries(job, Remedy(text=f"Retry {self._name(job)}.", ready=False))

    def alternatives(self) -> Iterator[Remedy]:
        job, snapshot = self._origins[0], self._trace.graph.snapshot
        is_open_question = not self._fix and kind_of_error(job) is None and not failed_child(job)
        if is_open_question and job.attempts and not unrecoverable(self._trace, job):
            replay = self._way_to_edit == "replay"
            way = "replay with corrected data" if replay else "edit it before you retry"
            whose = self._name(job) if len(self._origins) == 1 else "a job"
            yield Remedy(
                text=f"If the data of {whose} is wrong, {way}.",
                key=job.key,
                replay=replay,
                edit_data=self._way_to_edit,
                alternative=True,
            )
        parent = self._trace.waiter.get(job.key)
        if parent is None or not self._trace.is_held(parent) or job.parent != parent.key:
            return
        can_detach = snapshot.source.rules.can_detach_failed and not ended_ttl(parent, snapshot)
        if len(self._origins) == 1 and can_detach:
            text = f"Or detach {self._name(job)}, so that its parent runs without its result."
            yield Remedy(text=text, action="remove_child_dependency", key=job.key, alternative=True)

    def hint(self, first: Remedy) -> str:
        """For several jobs, where the first step names only one of them."""
        if len(self._origins) < 2 or first.action != "retry":
            return ""
        return self._retry_words(f"the {len(self._origins):,} failed jobs")

    def _of_origin(self, job: Job) -> Iterator[Remedy]:
        if last_resort := unrecoverable(self._trace, job):
            yield last_resort
            return
        unmet = [self._trace.graph.jobs.get(key) for key in self._trace.needed_before_retry(job)]
        pending = [needed for needed in unmet if needed and needed.state != "missing"]
        if pending:
            yield Remedy(text=f"Wait for {some_jobs(pending)} to complete.")
        name = self._name(job)
        is_said = self._fix and job is not self._origins[0]
        retry = Remedy(
            text=f"After the correction, retry {name}." if is_said else self._retry_words(name),
            ready=not (pending or job.gave_up),
            fix_first=self._fix,
            edit_data=self._edit,
        )
        yield from self._retries(job, retry)

    def _retry_words(self, jobs: str) -> str:
        return retry_words(jobs, self._fix, self._edit)

    def _retries(self, job: Job, first: Remedy) -> Iterator[Remedy]:
        yield first.model_copy(update={"action": "retry", "key": job.key})
        if _is_marked_again(job):
            text = (
                f"Retry {self._name(job)} a second time: the first retry only clears BullMQ's "
                "pending failure."
            )
            yield Remedy(text=text, action="retry", key=job.key, ready=False)


def _is_marked_again(job: Job) -> bool:
    return job.state == "failed" and bool(job.pending_failure)
