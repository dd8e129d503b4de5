"""Holds a verdict against what the broker then did. Nothing here uses bqflow's reading of a job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

import bqflow_widget as bq
from benchmarks.trials.flows import Flow, Job, Queue

States = Mapping[str, str]
"""By job id, as the broker's own client gives them."""
GONE = "unknown"
BLOCKED = "waiting-children"

_NOBODY_LISTED = {Queue.ABSENT, Queue.KILLED}
_TAKES_NOTHING = {Queue.UNSTARTED, Queue.SUSPENDED, Queue.FROZEN, Queue.CLOGGED}
_STRUCK = {Queue.FROZEN, Queue.KILLED, Queue.RELIEVED, Queue.UNCHECKED}
TRUE_OF = {
    "paused": {Queue.PAUSED},
    "no-worker": _NOBODY_LISTED | {Queue.UNSTARTED, Queue.FROZEN},
    "idle-worker": _TAKES_NOTHING,
    "stalled": _STRUCK,
    "hung": {Queue.HANGING, Queue.CLOGGED, Queue.FROZEN},
}
"""The queues in which each cause can need a person."""


def true_of(cause: str, unlisted: set[Queue]) -> set[Queue]:
    """A worker that takes nothing, and that the broker does not list, is as good as absent."""
    return TRUE_OF[cause] | (unlisted & _TAKES_NOTHING if cause == "no-worker" else set())


class Outcome(StrEnum):
    """From the best to the worst. The rule for each is in docs/trials.md."""

    RIGHT = "Right"
    WARNED = "Warned"
    NOT_YET_ADDED = "Not yet added"
    IDLE_AHEAD = "Idle ahead"
    NOTHING_TO_COMPARE = "Nothing to compare"
    TOO_EARLY = "Too early"
    STARVED = "Starved"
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

    @property
    def status(self) -> str:
        return self.verdict.status if self.verdict else "not found"


@dataclass
class Diary:
    """What the trial itself saw happen, and when."""

    broker: str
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
    if reading.status == "not found":
        gone = all(rest[job.id] == GONE for job in flow.last)
        return _right_if(finished and gone, "it had not finished, or had not removed itself")
    if reading.status == "done":
        return _right_if(finished, "it had not finished")
    if reading.status == "failed":
        return _right_if(any(rest[job.id] == "failed" for job in flow.last), "it had not failed")
    if reading.status == "stuck":
        return _judge_stuck(reading, finished, diary)
    if finished:
        return Outcome.RIGHT, ""
    holding = [job for last in flow.last for job in _holding(last, rest, diary.broker)]
    excuses = [(_excuse(job, reading, rest, diary), job) for job in holding]
    outcome, job = max(excuses, key=lambda excuse: list(Outcome).index(excuse[0]))
    return outcome, f"it came to rest at {job.id}, {rest[job.id]} in {job.queue}"


def _right_if(holds: bool, otherwise: str) -> tuple[Outcome, str]:
    return (Outcome.RIGHT, "") if holds else (Outcome.WRONG, otherwise)


def _judge_stuck(reading: Reading, finished: bool, diary: Diary) -> tuple[Outcome, str]:
    blockers = [blocker for blocker in reading.verdict.blockers if blocker.needs_person]
    untrue = [
        blocker.cause
        for blocker in blockers
        if blocker.cause in TRUE_OF
        and not queues_of(blocker, reading.flow) <= true_of(blocker.cause, diary.unlisted)
    ]
    if not (finished or untrue):
        return Outcome.RIGHT, ""
    claimed = untrue or [blocker.cause for blocker in blockers]
    reason = f"{'it finished' if finished else 'its queue was sound'} despite {', '.join(claimed)}"
    since = reading.began - diary.patience
    lagged = any(start < reading.ended and end > since for start, end in diary.lags)
    # A longer hold-up costs a hung handler its lock, and so frees its job, whenever it comes.
    if set(claimed) == {"hung"}:
        lagged |= any(end - start > diary.patience for start, end in diary.lags)
    timed = set(claimed) <= {"idle-worker", "stalled", "hung", "parked"}
    return Outcome.STARVED if lagged and timed else Outcome.WRONG, reason


def queues_of(blocker: bq.Blocker, flow: Flow) -> set[Queue]:
    return {flow.jobs[job_id(key)].queue for key in blocker.keys}


def _holding(job: Job, rest: States, broker: str) -> Iterator[Job]:
    """The jobs at which the unfinished work below `job` ends."""
    state = rest[job.id]
    if state == "completed":
        return
    if state == GONE:
        dropped = broker == "bunqueue" and job.options.keys() & {"removeOnFail", "removeOnComplete"}
        if job.script.get("lost") or (dropped == {"removeOnFail"} and not job.is_tolerated):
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
    if before == GONE:
        return Outcome.NOT_YET_ADDED if after != GONE else Outcome.WRONG
    if job.id in diary.hung:
        return _excuse_hang(job.id, job, reading, diary)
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
