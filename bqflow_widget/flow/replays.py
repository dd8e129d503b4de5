"""What a broker keeps about a replay, so that everyone sees it and nobody repeats it unasked."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Replacement
from bqflow_widget.flow.wording import clock, count, one_line

_STORED = TypeAdapter(tuple[Replacement, ...])


class ReplayMark(NamedTuple):
    """Stored in the same write as the copy. It outlives the jobs of both flows."""

    jobs: Sequence[Job]
    """The old jobs. Each is marked, since any of them may be the last that the broker has."""
    replays: tuple[Replacement, ...]
    """The earlier ones, then this one."""

    @property
    def claim(self) -> str:
        """The write is refused if this name is taken, so of two replays at once, one is made."""
        return f"{mark_name(self.jobs[0])}#{len(self.replays)}"

    @property
    def text(self) -> str:
        return _STORED.dump_json(self.replays).decode()


JUST_REPLAYED = "Someone else has just replayed this flow, so nothing was added."


def mark_name(job: Job) -> str:
    """It has the creation time, so a later job with the same id is not marked."""
    created = round(job.created_at.timestamp() * 1000) if job.created_at else ""
    return f"{job.queue}:{job.id}@{created}"


def parse_replays(text: object) -> tuple[Replacement, ...]:
    """Empty for anything but the `text` of a mark."""
    try:
        return _STORED.validate_json(text) if isinstance(text, str) else ()
    except ValidationError:
        return ()


def in_order(found: Iterable[Iterable[Replacement]]) -> tuple[Replacement, ...]:
    """Each once, oldest first."""
    unique = {each.key: each for replays in found for each in replays}
    return tuple(sorted(unique.values(), key=lambda each: each.at))


def replayed_as(replays: Sequence[Replacement]) -> str:
    """Such as "replayed as X at …". It names the first copy and the latest."""
    first, *others = (f"as {one_line(each.key, 200)} at {clock(each.at)}" for each in replays)
    if not others:
        return f"replayed {first}"
    return f"replayed {count(len(replays), 'time')}, first {first} and last {others[-1]}"
