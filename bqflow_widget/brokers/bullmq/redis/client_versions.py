"""Options that a queue's workers would ignore, going by the version that the queue has stored."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.creation.problems import quoted
from bqflow_widget.flow.advice import advise

# Node's Queue writes it from 5.20 on. BullMQ Pro has its own name and numbers.
_STORED = re.compile(r"bullmq:(\d{1,4})\.(\d{1,4})\.\d{1,4}")


class _Need(NamedTuple):
    path: tuple[str, ...]
    since: tuple[int, int]
    otherwise: str
    """What an older worker does."""
    harmful: bool = False
    """It strands or loses a job."""


_NEEDS = (
    _Need(("continueParentOnFailure",), (5, 47), "leaves the parent waiting forever", True),
    _Need(("deduplication", "keepLastIfActive"), (5, 72), "never adds the job that was kept", True),
    _Need(("backoff", "jitter"), (5, 54), "retries with no jitter"),
)


def review_for_workers(plan: CreationPlan, prefix: str, caller: Caller) -> list[str]:
    """Refuses an option that would do harm, and gives notes on the others.

    A replay only gets notes, since its options cannot be edited.
    """
    used = {(job.queue, need): job for job in reversed(plan.jobs) for need in _needs_of(job)}
    if not used:
        return []
    queues = list(dict.fromkeys(job.queue for job in plan.jobs))
    stored = caller.ask_each([("HGET", f"{prefix}:{queue}:meta", "version") for queue in queues])
    versions = {
        queue: (int(found[1]), int(found[2]))
        for queue, text in zip(queues, stored, strict=True)
        if (found := _STORED.fullmatch(str(text)))
    }
    # A queue that only flows add to stores no version. Its neighbours' is then the best clue.
    newest = max(versions, key=versions.__getitem__, default=None)
    notes = []
    for (queue, need), job in used.items():
        source = queue if queue in versions else newest
        if source is None or versions[source] >= need.since:
            continue
        said = (
            f"needs workers of BullMQ {_dotted(need.since)} or later, but the queue "
            f"{quoted(source)} was last opened by BullMQ {_dotted(versions[source])}. "
            f"An older worker {need.otherwise}."
        )
        if need.harmful and source == queue and not plan.mark:
            cure = advise(
                " Upgrade the workers, or leave the option out. If they are newer already, open "
                "a Queue with their version, or connect with {version} if all clients run BullMQ 6",
                version="6",
            )
            raise job.problem(said + cure, "opts", *need.path)
        notes.append(f"In {quoted(queue)}, {'.'.join(need.path)} {said}")
    return notes


def _needs_of(job: NewJob) -> Iterator[_Need]:
    for need in _NEEDS if job.opts else ():
        value: Any = job.opts
        for name in need.path:
            value = value and value.get(name)
        if value:
            yield need


def _dotted(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
