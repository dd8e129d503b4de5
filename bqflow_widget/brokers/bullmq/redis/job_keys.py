"""Lists the keys of a search's jobs. Once listed, a job is found whatever state it moves to."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import State
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import listed, one_line

STATE_OF_PART: dict[str, State] = {
    "failed": "failed",
    "active": "active",
    "waiting-children": "waiting-children",
    "delayed": "delayed",
    "prioritized": "prioritized",
    "paused": "waiting",
    "wait": "waiting",
    "completed": "completed",
}
LISTS = ("active", "paused", "wait")
_HEAD = 500
_PAGE = 2000
_OVERLAP = 50
_PAGES_AT_ONCE = 25
_TURN = 100


class Place(NamedTuple):
    """One of the lists and sorted sets in which a queue keeps its jobs' ids."""

    queue: str
    part: str

    def size(self) -> Command:
        return "LLEN" if self.part in LISTS else "ZCARD", f"{self.queue}:{self.part}"

    def page(self, start: int, length: int) -> Command:
        """From the end at which jobs arrive. Those that leave by the other end shift nothing."""
        command = "LRANGE" if self.part in LISTS else "ZREVRANGE"
        return command, f"{self.queue}:{self.part}", start, start + length - 1

    def from_oldest(self, start: int, length: int) -> Command:
        if self.part in LISTS:
            return "LRANGE", f"{self.queue}:{self.part}", -start - length, -start - 1
        return "ZRANGE", f"{self.queue}:{self.part}", start, start + length - 1


def refusal_notes(names: KeyNames, queues: Collection[str]) -> list[Finding]:
    if not queues:
        return []
    shown = listed([one_line(names.queue_name(key)) for key in sorted(queues)])
    return [ReadGap.UNREADABLE.note(f"Redis refused to list the jobs of {shown}.")]


class JobKeys:
    def __init__(self, caller: Caller, queues: Sequence[str], states: Collection[State]) -> None:
        self.total = 0
        """How many jobs there were when the listing began."""
        self.refused: set[str] = set()
        self.slipped = False
        """Jobs moved so fast that some may have been passed over."""
        self._caller = caller
        self._queues = queues
        self._parts = [
            part for part, state in STATE_OF_PART.items() if state in states or not states
        ]
        self._sizes: dict[Place, int] = {}
        self._given: set[str] = set()

    def newest(self) -> list[str]:
        """The first few hundred of every place."""
        heads = self._read_heads(self._queues)
        self.total = sum(self._sizes.values())
        return self._in_turns(heads)

    def rest(self, most: int) -> list[str]:
        """Those that `newest` left out, or about `most` of them."""
        queues = list(dict.fromkeys(at.queue for at, size in self._sizes.items() if size > _HEAD))
        keys = self._in_turns(self._read_heads(queues))  # Any place may have grown since.
        longest = max(self._sizes.values(), default=0)
        long = {place: size for place, size in self._sizes.items() if size > _HEAD}
        # One page more than the size calls for takes in the jobs that newcomers pushed back.
        pages = [
            (place, start)
            for start in range(0, min(longest, most + _HEAD) + _PAGE, _PAGE)
            for place, size in long.items()
            if start < size + _PAGE
        ]
        last_pages: dict[Place, list[str]] = {}
        for part in slices(pages, _PAGES_AT_ONCE):
            if len(keys) >= most:
                break
            commands = [place.page(start, _PAGE + _OVERLAP) for place, start in part]
            for (place, _), ids in zip(part, self._caller.ask_each(commands), strict=True):
                if isinstance(ids, Refusal):
                    self.refused.add(place.queue)
                    continue
                new = self._new(place, ids)
                whole = len(last_pages.get(place, ())) == _PAGE + _OVERLAP
                self.slipped |= whole and bool(ids) and len(new) == len(ids)
                last_pages[place] = ids
                keys += new
        # A job that moved on before its page was read is now at the head of another place.
        for place, ids in self._read_heads(queues).items():
            keys += (new := self._new(place, ids))
            self.slipped |= len(new) == _HEAD and len(keys) < most
        return keys

    def _read_heads(self, queues: Sequence[str]) -> dict[Place, list[str]]:
        """Each queue is read in a transaction, so no job is between two places."""
        heads = {}
        for group in self._caller.by_slot(queues):
            places = [[Place(queue, part) for part in self._parts] for queue in group]
            batches = [
                [command for place in own for command in (place.size(), place.page(0, _HEAD))]
                for own in places
            ]
            answers = self._caller.ask_transactions(group[0], batches)
            for own, replies in zip(places, answers, strict=True):
                for place, size, ids in zip(own, replies[::2], replies[1::2], strict=True):
                    if isinstance(size, Refusal) or isinstance(ids, Refusal):
                        self.refused.add(place.queue)
                    else:
                        self._sizes[place], heads[place] = size, ids
        return heads

    def _in_turns(self, heads: dict[Place, list[str]]) -> list[str]:
        """So that a search which ends early has seen the newest jobs of every place."""
        return [
            key
            for start in range(0, _HEAD, _TURN)
            for place, ids in heads.items()
            for key in self._new(place, ids[start : start + _TURN])
        ]

    def _new(self, place: Place, ids: list[str]) -> list[str]:
        start, given = f"{place.queue}:", self._given
        keys = [key for job_id in ids if (key := start + job_id) not in given]
        given.update(keys)
        return keys
