"""Holds a verdict against what the broker then did. Nothing here uses bqflow's reading of a job."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

import bqflow_widget as bq
from benchmarks.trials.flows import Flow, Job
from benchmarks.trials.setups import Queue, Setup

States = Mapping[str, str]
"""By job id, as the broker's own client gives them."""
GONE = "unknown"
BLOCKED = "waiting-children"
ENDED = ("done", "failed", "not found")
STARVED_AFTER = 11
"""Ten times `patience`, and one more for a newer job to be seen going first."""
_FIRST_PYTHON_STALL_CHECK_MS = 35_000

_NOBODY_LISTED = {Queue.ABSENT, Queue.KILLED}
_TAKES_NOTHING = {Queue.UNSTARTED, Queue.SUSPENDED, Queue.FROZEN, Queue.CLOGGED}
_STRUCK = {Queue.FROZEN, Queue.KILLED, Queue.RELIEVED, Queue.UNCHECKED}
TRUE_OF = {
    "paused": {Queue.PAUSED},
    "no-worker": _NOBODY_LISTED | {Queue.UNSTARTED, Queue.FROZEN},
    "idle-worker": _TAKES_NOTHING,
    "stalled": _STRUCK,
    "hung": {Queue.HANGING, Queue.CLOGGED, Queue.FROZEN},
    "starved": {Queue.OVERTAKEN},
    "rate-limited": {Queue.NO_LIMITER},
}
"""The queues in which each cause can need a person."""


def true_of(cause: str, unlisted: set[Queue]) -> set[Queue]:
    """A worker that takes nothing, and that the broker does not list, is as good as absent."""
    return TRUE_OF[cause] | (unlisted & _TAKES_NOTHING if cause == "no-worker" else set())


class Outcome(StrEnum):
    """From the best to the worst. Those between are wrong too, but for a reason that is known."""

    RIGHT = "Right"
    WARNED = "Warned"
    NOT_YET_ADDED = "Not yet added"
    IDLE_AHEAD = "Idle ahead"
    NOTHING_TO_COMPARE = "Nothing to compare"
    TOO_EARLY = "Too early"
    MACHINE_BUSY = "Machine busy"
    UNDECIDED = "Undecided"
    WRONG = "Wrong"


@dataclass
class Reading:
    """One verdict, with the broker's states just before it. Times are in ms since the epoch."""

    flow: Flow
    states: States
    began: float
    ended: float
    verdict: bq.Verdict | None
    """None if every job that was asked for is gone."""
    after: States
    """The states just after a verdict that the flow has ended; for any other, those before it."""

    @property
    def status(self) -> str:
        return self.verdict.status if self.verdict else "not found"


@dataclass
class Diary:
    """What the trial itself saw happen, and when."""

    setup: Setup
    patience: float
    struck: float
    """When the workers were killed or frozen, and the queue paused."""
    unlisted: set[Queue]
    """The queues whose worker the broker's own client did not list after the restart."""
    added: Mapping[int, float]
    ended: Mapping[str, float]
    """When a worker heard that the broker had taken a job's latest result or failure."""
    joined: Mapping[str, float]
    """When a step job had added each child."""
    hung: Mapping[str, float]
    """When each handler began to hang; by a queue's name, when the latest there did."""
    looping: Mapping[str, float]
    """When each job that its handler keeps giving back was taken for the third time."""
    moved: Mapping[str, float]
    """When a job of each flow last started or ended, by its seed."""
    slowest: Mapping[str, float]
    lags: list[tuple[float, float]]

    def hung_after(self, queue: Queue) -> float:
        return max(10 * self.patience, 20 * self.slowest.get(queue, 0))


def job_id(key: str) -> str:
    return key.rpartition(":")[2]


def has_finished(flow: Flow, states: States) -> bool:
    return all(
        states[job.id] == "completed"
        or (states[job.id] == GONE and "removeOnComplete" in job.options)
        for job in flow.last
    )


def judge(reading: Reading, rest: States, diary: Diary) -> tuple[Outcome, str]:
    """The outcome and its reason. `rest` is where the flow came to rest with no help."""
    flow, finished = reading.flow, has_finished(reading.flow, rest)
    if reading.status == "unknown":
        return Outcome.UNDECIDED, reading.verdict.headline
    if reading.status in ENDED:
        return _judge_ended(reading, rest)
    if reading.status == "stuck":
        return _judge_stuck(reading, rest, diary)
    if finished:
        return Outcome.RIGHT, ""
    holding = holding_up(flow, rest)
    excuses = [(_excuse(job, reading, rest, diary), job) for job in holding]
    outcome, job = max(excuses, key=lambda excuse: list(Outcome).index(excuse[0]))
    return outcome, f"it came to rest at {job.id}, {rest[job.id]} in {job.queue}"


def _right_if(holds: bool, otherwise: str) -> tuple[Outcome, str]:
    return (Outcome.RIGHT, "") if holds else (Outcome.WRONG, otherwise)


def _judge_ended(reading: Reading, rest: States) -> tuple[Outcome, str]:
    """It must be so when it is said, and not only in the end."""
    flow, now = reading.flow, reading.after
    if reading.status == "failed":
        if not any(now[job.id] == rest[job.id] == "failed" for job in flow.last):
            return Outcome.WRONG, "it had not failed"
        return _right_if(bool(reading.verdict.blockers), "it names no blocker")
    if reading.status == "not found" and any(now[job.id] != GONE for job in flow.last):
        return Outcome.WRONG, "it had not removed itself"
    return _right_if(has_finished(flow, now), "it had not finished")


def _judge_stuck(reading: Reading, rest: States, diary: Diary) -> tuple[Outcome, str]:
    blockers = [blocker for blocker in reading.verdict.blockers if blocker.needs_person]
    if not any(blocker.keys for blocker in blockers):
        return Outcome.WRONG, "it names no blocker that needs a person"
    finished = has_finished(reading.flow, rest)
    if finished and _warns_of_its_release(reading, rest):
        return Outcome.RIGHT, ""
    untrue = [each.cause for each in blockers if not _is_true(each, reading, rest, diary)]
    if not (finished or untrue):
        return Outcome.RIGHT, ""
    claimed = untrue or [blocker.cause for blocker in blockers]
    reason = f"{'it finished despite' if finished else 'there was no'} {', '.join(claimed)}"
    since = reading.began - diary.patience
    lagged = any(start < reading.ended and end > since for start, end in diary.lags)
    # A longer hold-up costs a hung handler its lock, and so frees its job, whenever it comes.
    if set(claimed) == {"hung"}:
        lagged |= any(end - start > diary.patience for start, end in diary.lags)
    timed = set(claimed) <= {"idle-worker", "stalled", "hung", "parked", "starved"}
    return Outcome.MACHINE_BUSY if lagged and timed else Outcome.WRONG, reason


def _is_true(blocker: bq.Blocker, reading: Reading, rest: States, diary: Diary) -> bool:
    jobs = [reading.flow.jobs[job_id(key)] for key in blocker.keys]
    match blocker.cause:
        case "server":
            return diary.setup.refuses_writes
        case "failed":
            return all(rest[job.id] in ("failed", GONE) for job in jobs)
        case "missing":
            return all(rest[job.id] == GONE for job in jobs)
        case "expired":
            return all(job.script.get("expires") for job in jobs)
        case cause if cause in TRUE_OF:
            return {job.queue for job in jobs} <= true_of(cause, diary.unlisted)
    return any(rest[job.id] != "completed" for job in jobs)


def _warns_of_its_release(reading: Reading, rest: States) -> bool:
    """Later failures removed the failed jobs that held it, as the verdict said they would."""
    verdict = reading.verdict
    held = {key for blocker in verdict.blockers if blocker.needs_person for key in blocker.keys}
    return held <= warned_of_removal(verdict) and all(rest[job_id(key)] == GONE for key in held)


def warned_of_removal(verdict: bq.Verdict) -> set[str]:
    warnings = [warning for warning in verdict.warnings if warning.code == "remove-on-fail"]
    return {key for warning in warnings for key in warning.keys}


def holding_up(flow: Flow, rest: States) -> list[Job]:
    return [job for last in flow.last for job in _holding(last, rest, flow.broker)]


def queues_of(blocker: bq.Blocker, flow: Flow) -> set[Queue]:
    return {flow.jobs[job_id(key)].queue for key in blocker.keys}


def _holding(job: Job, rest: States, broker: str) -> Iterator[Job]:
    """The jobs at which the unfinished work below `job` ends."""
    state = rest[job.id]
    if state == "completed":
        return
    if state == GONE:
        dropped = broker == "bunqueue" and job.options.keys() & {"removeOnFail", "removeOnComplete"}
        lost = job.script.get("lost") or job.script.get("expires")
        if lost or (dropped == {"removeOnFail"} and not job.is_tolerated):
            yield job
        return
    below = []
    if state in (BLOCKED, "failed") or job.script.get("polling"):
        for wave in ([*job.children, *job.after], *job.waves):
            if below and all(rest[needed.id] == GONE for needed in wave):
                break  # It was never added.
            awaited = [j for j in wave if not (j.is_tolerated and rest[j.id] == "failed")]
            below += [end for needed in awaited for end in _holding(needed, rest, broker)]
    if not below and state == BLOCKED:
        below = [needed for needed in job.needs if rest[needed.id] == "failed"]
    yield from below or [job]


def _excuse(job: Job, reading: Reading, rest: States, diary: Diary) -> Outcome:
    """Why `running` was all that could be said, though `job` then held the flow up."""
    before, after = reading.states[job.id], rest[job.id]
    just_struck = job.queue in _STRUCK and reading.began < diary.struck + diary.patience
    if diary.setup.has_python_workers and job.queue is Queue.FROZEN and before == "active":
        just_struck = reading.began < diary.struck + _FIRST_PYTHON_STALL_CHECK_MS
    if before == GONE:
        return Outcome.NOT_YET_ADDED if after != GONE else Outcome.WRONG
    if job.id in diary.hung:
        return _excuse_hang(job.id, job, reading, diary)
    if job.queue is Queue.OVERTAKEN:
        since = max(diary.struck, diary.added[reading.flow.seed])
        early = reading.began < since + STARVED_AFTER * diary.patience
        return Outcome.TOO_EARLY if early else Outcome.WRONG
    if job.queue is Queue.NO_LIMITER:
        early = reading.began < diary.looping.get(job.id, math.inf)
        return Outcome.TOO_EARLY if early else Outcome.WRONG
    if before == "active" and just_struck:
        return Outcome.TOO_EARLY
    if job.queue not in _NOBODY_LISTED | _TAKES_NOTHING or after in (BLOCKED, "failed", GONE):
        return Outcome.WRONG
    if before in (BLOCKED, "delayed") or any(reading.states[j.id] == "active" for j in job.needs):
        return _excuse_ahead(job, reading, diary, just_struck)
    if job.queue in _NOBODY_LISTED:
        return Outcome.TOO_EARLY if just_struck else Outcome.WRONG
    if reading.began < _ready_by(job, reading.flow, diary) + diary.patience:
        return Outcome.TOO_EARLY
    if job.queue is Queue.CLOGGED:
        return _excuse_hang(Queue.CLOGGED, job, reading, diary)
    return Outcome.WRONG


def _excuse_hang(what: str, job: Job, reading: Reading, diary: Diary) -> Outcome:
    if job.name.startswith("only-"):
        return Outcome.NOTHING_TO_COMPARE
    early = reading.began < diary.hung[what] + diary.hung_after(job.queue)
    return Outcome.TOO_EARLY if early else Outcome.WRONG


def _excuse_ahead(job: Job, reading: Reading, diary: Diary, just_struck: bool) -> Outcome:
    if any(
        warning.code == "no-worker-ahead"
        and any(reading.flow.jobs[job_id(key)].queue is job.queue for key in warning.keys)
        for warning in reading.verdict.warnings
    ):
        return Outcome.WARNED
    if job.queue in _TAKES_NOTHING:
        return Outcome.IDLE_AHEAD
    return Outcome.TOO_EARLY if just_struck else Outcome.WRONG


def _ready_by(job: Job, flow: Flow, diary: Diary) -> float:
    """The latest moment from which it can have waited, ready, beside a worker that was at fault."""
    delay = job.options.get("delay", 0)
    moves = [diary.ended.get(other.id, 0) for other in _below(job)]
    moves.append(diary.joined.get(job.id, 0))
    return max(diary.struck, diary.added[flow.seed] + delay, *moves)


def _below(job: Job) -> Iterator[Job]:
    for needed in job.needs:
        yield needed
        yield from _below(needed)
