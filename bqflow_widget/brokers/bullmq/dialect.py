"""The flows that BullMQ accepts: its options, and the shapes that a strict tree can hold."""

import re
from collections.abc import Iterator, Mapping

from bqflow_widget.creation import checks
from bqflow_widget.creation.plan import POLICIES, CreationPlan, Dialect, NewJob
from bqflow_widget.creation.planning import refuse_repeated_ids
from bqflow_widget.creation.problems import Problem, expected, quoted, written
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import count

LOWEST_PRIORITY = 2**21 - 1

_MIB = 2**20
_LONGEST_DELAY = 10 * 365 * 86_400_000
_LAST_MILLISECOND = 253_402_300_799_000 - _LONGEST_DELAY  # Python's dates end with the year 9999.
_text = checks.text(1024)


def parents_of(plan: CreationPlan) -> dict[NewJob, NewJob]:
    """A step that runs after another is that one's parent."""
    parents = {job: job.parent for job in plan.jobs if job.parent}
    for job in plan.jobs:
        if job.previous and parents.setdefault(job.previous, job) is not job:
            first = written(parents[job.previous].path)
            raise job.problem(
                f"would be the second job to run after {quoted(job.previous.name)}, with {first}. "
                "In BullMQ only a job's one parent can wait for it, so one job cannot feed "
                "several. Have its processor add them, or use add, where children run first"
            )
    return parents


def _queue_name(value: object) -> str:
    name = _text(value)
    if ":" in name:
        raise Problem(
            'a queue\'s name cannot hold ":"; ' + advise("to set a prefix, connect with {prefix}")
        )
    return name


def _job_id(value: object) -> str:
    job_id = _text(value)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", job_id):
        raise Problem(f'BullMQ counts its own ids in whole numbers; use "job-{job_id[:20]}"')
    if ":" in job_id:
        raise Problem('cannot hold ":", where BullMQ\'s scripts split a key')
    return job_id


def _delay(value: object) -> int:
    return round(checks.milliseconds(_LONGEST_DELAY)(value))


def _jitter(value: object) -> float:
    if checks.is_number(value, 0, 1):
        return float(value) if 0 < value < 1 else int(value)
    raise expected("a number from 0 to 1", value)


_whole_backoff = checks.fields({"type": _text, "delay": _delay, "jitter": _jitter}, ["type"])
_kept_jobs = checks.fields(dict.fromkeys(["age", "count", "limit"], checks.integer(0)))


def _backoff(value: object) -> object:
    if isinstance(value, Mapping):
        return _whole_backoff(value)
    return {"type": "fixed", "delay": _delay(value)}


def _retention(value: object) -> object:
    if isinstance(value, bool):
        return value
    kept = checks.number_or_object(checks.integer(0), _kept_jobs)(value)
    if kept == {}:
        raise Problem("needs an age in seconds, or a count")
    return kept


def _review(plan: CreationPlan) -> list[str]:
    refuse_repeated_ids(plan, per_queue=True)
    parents = parents_of(plan)
    risky = 0
    for job in plan.jobs:
        if not job.opts:
            continue
        if job in parents and "parent" in job.opts:
            raise job.problem(
                "it has a parent already, by its place in the input", "opts", "parent"
            )
        has_parent = job in parents or "parent" in job.opts
        if job.policies and not has_parent:
            why = "a failure policy says what happens to the job that waits for this one"
            raise job.problem(f"{why}, and none does", "opts", job.policies[0])
        if "deduplication" in job.opts and (has_parent or job.children or job.previous):
            why = "only a job with no parent and no children can be deduplicated"
            raise job.problem(f"{why}; a jobId refuses a second copy", "opts", "deduplication")
        risky += bool(
            has_parent and job.opts.get("removeOnFail", False) is not False and not job.policies
        )
    notes = list(_backoff_notes(plan))
    if risky:
        notes.append(
            f"removeOnFail is set on {count(risky, 'job')} with no failure policy. When such a job "
            "fails and is deleted, its parent runs as if nothing had failed. On PostgreSQL, a "
            "count or an age leaves the parent waiting forever instead."
        )
    return notes


def _backoff_notes(plan: CreationPlan) -> Iterator[str]:
    kinds = {job.opts["backoff"]["type"] for job in plan.jobs if "backoff" in job.opts}
    for kind in sorted(kinds - {"fixed", "exponential"}):
        yield (
            f"The backoff type {quoted(kind)} is not built in. Unless the worker has a "
            "backoffStrategy, a failed attempt leaves the job active until it stalls."
        )


DIALECT = Dialect(
    name=_text,
    queue=_queue_name,
    options={
        "jobId": _job_id,
        "priority": checks.integer(0, LOWEST_PRIORITY),
        "delay": _delay,
        "attempts": checks.integer(0, 2**31),
        "backoff": _backoff,
        "lifo": checks.boolean,
        "removeOnComplete": _retention,
        "removeOnFail": _retention,
        "keepLogs": checks.integer(0, 2**31),
        "stackTraceLimit": checks.integer(0, 2**31),
        "sizeLimit": checks.integer(0, 2**31),
        "timestamp": checks.integer(1, _LAST_MILLISECOND),
        "parent": checks.fields({"id": _text, "queue": _text}, ["id", "queue"]),
        "deduplication": checks.fields(
            {
                "id": _text,
                "ttl": _delay,
                **dict.fromkeys(["extend", "replace", "keepLastIfActive"], checks.boolean),
            },
            ["id"],
        ),
        **dict.fromkeys(POLICIES, checks.boolean),
    },
    refused_options={
        "repeat": "a job in a flow cannot repeat; use one of BullMQ's job schedulers",
        "debounce": "BullMQ has replaced it with deduplication",
        "timeout": "BullMQ has no time-out for a job; enforce one in its processor",
        "stallTimeout": "in BullMQ this is the worker's lockDuration",
        "durable": "BullMQ has no such option; durability is a setting of Redis",
        "group": "groups belong to BullMQ Pro, which bqflow does not write to",
    },
    max_jobs=20_000,  # One script adds them all, and past five seconds Redis fails other clients.
    max_depth=500,
    max_data_size=10 * _MIB,
    max_total_data_size=64 * _MIB,
    review=_review,
    object_data=False,
    one_waiter=True,
    any_integer=True,
)
