"""The flows that Bunqueue accepts: its options, its limits, and its traps."""

import re
import time
from collections.abc import Sequence
from numbers import Integral

from bqflow_widget.brokers.bunqueue.ids import MAX_ID_LENGTH, unaddressable
from bqflow_widget.creation import checks
from bqflow_widget.creation.plan import POLICIES, CreationPlan, Dialect, NewJob
from bqflow_widget.creation.planning import refuse_repeated_ids
from bqflow_widget.creation.problems import Path, Problem, expected, quoted
from bqflow_widget.flow.wording import count, listed

HOUR = 3_600_000
DAY = 24 * HOUR
YEAR = 365 * DAY
MIB = 1024 * 1024

_NOT_IN_QUEUE = re.compile(r"[^A-Za-z0-9_.:-]")
_LAST_MILLISECOND = 253_402_300_799_999 - YEAR  # Python's dates end with the year 9999.

job_name = checks.text(256)
_id_text = checks.text(MAX_ID_LENGTH)
priority = checks.integer(-1_000_000, 1_000_000)


def queue_name(value: object) -> str:
    name = job_name(value)
    if bad := _NOT_IN_QUEUE.search(name):
        raise Problem(f"cannot hold {quoted(bad[0])}; use ASCII letters, digits and _ . : -")
    if name in (".", ".."):
        raise Problem(f"the broker's HTTP routes cannot address a queue named {quoted(name)}")
    return name


def addressable_id(value: object) -> str:
    """An id that `/jobs/:id`, which decodes nothing, can be asked for."""
    job_id = _id_text(value)
    if why := unaddressable(job_id):
        raise Problem(
            f"the job could not be read over HTTP, as {why}. Use ASCII letters, digits and - _ ."
        )
    return job_id


def _flow_job_id(value: object) -> str:
    job_id = addressable_id(value)
    if ":" in job_id:
        raise Problem('the id of a job in a flow cannot hold ":"')
    return job_id


def _group_id(value: object) -> str:
    if isinstance(value, Integral | float):
        return str(checks.integer(-checks.MAX_SAFE_INTEGER)(value))
    group = job_name(value)
    if "\0" in group:
        raise Problem("cannot hold a NUL character")
    return group


def _removal_flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise expected("true or false (Bunqueue keeps no count or age)", value)


JOB_OPTIONS: dict[str, checks.Check] = {
    "jobId": addressable_id,
    "priority": priority,
    "delay": checks.milliseconds(YEAR),
    "attempts": checks.integer(1, 1000),
    "backoff": checks.number_or_object(
        checks.milliseconds(DAY),
        checks.fields(
            {"type": checks.one_of("fixed", "exponential"), "delay": checks.milliseconds(DAY)},
            required=["type", "delay"],
        ),
    ),
    "timeout": checks.milliseconds(DAY),
    "lifo": checks.boolean,
    "durable": checks.boolean,
    "removeOnComplete": _removal_flag,
    "removeOnFail": _removal_flag,
}
"""What single jobs and the jobs of a flow have in common."""
WIRE_NAMES = {"attempts": "maxAttempts", "jobId": "customId"}

_GROUP_PRIORITY = checks.integer(0, 2**21 - 1)
_FLOW_OPTIONS: dict[str, checks.Check] = {
    **JOB_OPTIONS,
    "jobId": _flow_job_id,
    "stallTimeout": checks.milliseconds(DAY),
    "stackTraceLimit": checks.integer(0, 10_000),
    "keepLogs": checks.integer(0, 1_000_000),
    "sizeLimit": checks.integer(0, 10 * MIB),
    "timestamp": checks.integer(0, _LAST_MILLISECOND),
    **dict.fromkeys(POLICIES, checks.boolean),
    "group": checks.fields(
        {"id": _group_id, "priority": _GROUP_PRIORITY, "maxSize": checks.integer(1)},
        required=["id"],
    ),
}


def refuse_link_keys(data: object, job_path: Path = ()) -> None:
    for key in data if isinstance(data, dict) else ():
        if key.startswith("__"):
            raise Problem("keys that begin with __ are kept for links", *job_path, "data", key)


def _review(plan: CreationPlan) -> list[str]:
    refuse_repeated_ids(plan)
    for job in plan.jobs:
        refuse_link_keys(job.data, job.path)
        if job.opts:
            _check_options(job)
    return [*_expiry_notes(plan), *_stranding_notes(plan)]


def _check_options(job: NewJob) -> None:
    if job.parent is None and job.policies:
        raise job.problem(
            "a failure policy says what happens to the job's parent, and this job has none. Set "
            "it on a child in add or add_bulk, or on a parallel job in add_bulk_then",
            "opts",
            job.policies[0],
        )
    group = job.opts.get("group")
    if group and "priority" not in group and job.opts.get("priority", 0) < 0:
        raise job.problem("cannot be negative for a job in a group", "opts", "priority")


def _expiry_notes(plan: CreationPlan) -> list[str]:
    now = time.time() * 1000

    def created(job: NewJob) -> float:
        return float(job.opts.get("timestamp", now))

    doomed = [
        waiter
        for job in plan.jobs
        for needed, waiter in ((job, job.parent), (job.previous, job))
        if needed and waiter and (needed.opts or waiter.opts)
        if max(now, created(needed) + needed.opts.get("delay", 0)) >= created(waiter) + HOUR
    ]
    if not doomed:
        return []
    return [
        f"The broker would delete {_some(doomed)} before it runs. With memory or SQLite storage, "
        "Bunqueue deletes a job that is still blocked after an hour, and a delay or timestamp "
        "here is longer than that."
    ]


def _stranding_notes(plan: CreationPlan) -> list[str]:
    awaited = {job.previous for job in plan.jobs}
    risky = [
        job
        for job in plan.jobs
        if job.opts.get("removeOnFail") and not job.policies and (job.parent or job in awaited)
    ]
    if not risky:
        return []
    return [
        f"removeOnFail is set on {_some(risky)}, with no failure policy. A failure would leave "
        "nothing to retry, and the job that waits for it would never run."
    ]


def _some(jobs: Sequence[NewJob]) -> str:
    distinct = dict.fromkeys(jobs)
    names = listed([quoted(name) for name in dict.fromkeys(job.name for job in distinct)])
    return names if len(distinct) == 1 else f"{count(len(distinct), 'job')} ({names})"


DIALECT = Dialect(
    name=job_name,
    queue=queue_name,
    options=_FLOW_OPTIONS,
    refused_options={
        "repeat": "a job in a flow cannot repeat; for a schedule, use add_cron",
        "deduplication": "a job in a flow cannot be deduplicated; a jobId refuses a second copy",
        "debounce": "a job in a flow cannot be debounced",
        "parent": "links come from the input's shape; write the job among its parent's children",
        "ttl": "FlowProducer has no such option; add_job has",
        "tags": "FlowProducer has no such option; add_job has",
    },
    max_jobs=10_000,
    max_depth=100,
    max_data_size=10 * MIB,
    max_total_data_size=64 * MIB,
    review=_review,
    stores_types=True,
)
