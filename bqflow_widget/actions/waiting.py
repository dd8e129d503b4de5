"""Waiting for one job. It polls, because a broker's own wait may not return when the job fails."""

import time
from typing import Any

from bqflow_widget.actions.job_changes import difference, is_another
from bqflow_widget.actions.operator import Operator, SeenJob
from bqflow_widget.errors import JobFailed, JobNotFound, WaitTimeout
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, one_line, state_word
from bqflow_widget.protocols.task import Task

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


def result_of(seen: SeenJob, operator: Operator, seconds: float, task: Task) -> Any:
    deadline = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    with operator.backend.reader(task).job_queries().catch_result(seen.job) as caught:
        while True:
            task.check()
            now = operator.read(seen.job, task)
            if is_another(seen.job, now):
                raise JobNotFound(str(difference(seen.job, now)))
            seen.note(now)
            if now.state == "completed":
                return now.result
            if now.state == "failed":
                why = one_line(now.error or "the broker gives no reason", 500)
                raise JobFailed(f"{named(now)} failed: {why}", now)
            if now.state == "missing":
                return (caught() or _result_kept_by_parent(seen.job, operator, task))[0]
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(
                    f"{named(seen.job)} is still {state_word(now)} after {seconds:g} s.",
                    in_python="To see why, use broker.flow(job.key).why().",
                )
            task.sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_PAUSE)


def _result_kept_by_parent(job: Job, operator: Operator, task: Task) -> tuple[Any]:
    if job.parent:
        reader = operator.backend.reader(task)
        parent = reader.read({job.parent: job})[job.parent]
        removed = reader.read({job.key: parent})[job.key]
        if removed.succeeded:
            return (removed.result,)
    removal = [option for option in ("removeOnComplete", "removeOnFail") if job.options.get(option)]
    why = f"It has {' and '.join(removal)} set" if removal else "Someone may have removed it"
    raise JobNotFound(f"{named(job)} is gone, and the broker kept no result. {why}.")
