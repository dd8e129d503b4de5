"""The time that a job took once its dependencies had let it go, and where that time went."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Literal, get_args

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import LONGEST_DURATION
from bqflow_widget.flow.timing.phases import PHASE_WORDS, Timing

OwnPhase = Literal["running", "worker", "retries", "delay", "failed", "unknown"]
OWN_PHASES: tuple[OwnPhase, ...] = get_args(OwnPhase)
OWN_PHASE_WORDS: dict[OwnPhase, str] = {
    "running": PHASE_WORDS["running"],
    "worker": PHASE_WORDS["worker"],
    "retries": "in retries and backoff",
    "delay": "in a delay",
    "failed": PHASE_WORDS["failed"],
    "unknown": "in steps that the broker did not record",
}
OwnTime = Mapping[OwnPhase, timedelta]

# No two runs take the same time. A change counts when it passes both of these.
_NOTABLE_RATIO = 1.5
_NOTABLE_TIME = timedelta(milliseconds=100)
_NO_TIME = timedelta()


def own_time(timing: Timing, job: Job) -> OwnTime:
    """Has only the phases that the job has been in.

    BullMQ keeps the times of the last attempt alone, so there `retries` holds the earlier ones.
    """
    spent: dict[OwnPhase, timedelta] = {}
    has_retried = job.attempts > (job.state == "failed")
    is_retrying = has_retried and not job.timeline
    for segment in timing.segments(job):
        if segment.phase == "dependencies":
            continue
        phase: OwnPhase = segment.phase
        if phase == "unknown" and not spent and _may_be_blocked(timing, job):
            if not is_retrying:
                continue
        elif phase in ("delay", "unknown") and is_retrying:
            phase = "retries"
        spent[phase] = spent.get(phase, _NO_TIME) + (segment.end - segment.start)
        is_retrying = is_retrying or (has_retried and segment.failed)
    return spent


def whole(spent: OwnTime) -> timedelta:
    return min(sum(spent.values(), _NO_TIME), LONGEST_DURATION)


def grew_most(before: OwnTime, after: OwnTime) -> OwnPhase:
    return max(OWN_PHASES, key=lambda each: after.get(each, _NO_TIME) - before.get(each, _NO_TIME))


def is_notably_longer(length: timedelta, than: timedelta) -> bool:
    return length - than >= _NOTABLE_TIME and length >= than * _NOTABLE_RATIO


def _may_be_blocked(timing: Timing, job: Job) -> bool:
    """The end of a dependency is not on record, as when it was removed on completion."""
    if job.deferrals or not timing.graph.before(job.key):
        return False
    release = timing.release(job)
    return not (release and release.certain)
