"""A replay's marks are fields of a hash beside each old queue, and so in that queue's slot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from redis.crc import key_slot

from bqflow_widget.brokers.bullmq.redis.conditional_write import SET_FIELDS, Call, Condition
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import BrokerError
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.replays import JUST_REPLAYED, ReplayMark, mark_name, parse_replays
from bqflow_widget.flow.snapshot import Replacement
from bqflow_widget.flow.wording import one_line

_SLICE = 1000


def _by_hash(prefix: str, jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """BullMQ allows no such id as "bqflow:replays", so the hash is never a job's."""
    found: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        queue = job.queue if ":" in job.queue else f"{prefix}:{job.queue}"
        found[f"{queue}:bqflow:replays"].append(job)
    return found


def mark_write(
    mark: ReplayMark, prefix: str, slot: int | None
) -> tuple[list[Condition], list[Call]]:
    """On a cluster, one write reaches one `slot`, so old queues in any other get no mark."""
    conditions, calls = [], []
    for key, jobs in _by_hash(prefix, mark.jobs).items():
        if slot in (None, key_slot(key.encode())):
            conditions.append(Condition(("HEXISTS", key, mark.claim), False, JUST_REPLAYED))
            for part in slices([mark.claim, *map(mark_name, jobs)], _SLICE):
                calls.append(Call(SET_FIELDS, [key], [mark.text, *part]))
    return conditions, calls


def read_replays(
    caller: Caller, prefix: str, jobs: Sequence[Job]
) -> dict[str, tuple[Replacement, ...]]:
    parts = [(key, p) for key, own in _by_hash(prefix, jobs).items() for p in slices(own, _SLICE)]
    commands: list[Command] = [("HMGET", key, *map(mark_name, part)) for key, part in parts]
    found = {}
    for (_, part), texts in zip(parts, caller.ask_each(commands), strict=True):
        if isinstance(texts, Refusal):
            said = one_line(str(texts))
            raise BrokerError(f"Redis refused to show which flows were replayed: {said}", said)
        for job, text in zip(part, texts, strict=True):
            if text and (replays := parse_replays(text)):
                found[job.key] = replays
    return found
