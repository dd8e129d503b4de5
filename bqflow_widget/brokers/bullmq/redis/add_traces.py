"""Reads some jobs' past events, and deduplication keys. A stream has no index, so it is walked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from importlib.resources import files
from typing import Any

from bqflow_widget.brokers.bullmq.add_traces import KINDS, JobEvent, KeyHolder
from bqflow_widget.brokers.bullmq.queue_state import stored_time
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.repeated_adds import deduplication_of, is_uuid

_SCRIPT = files(__package__).joinpath("job_events.lua").read_bytes()
_FIRST_PAGE = 100
_LARGEST_PAGE = 2000
_PAGE_BYTES = 512 * 1024
"""An event holds its job's result, which can be large."""
_MOST_PAGES = 24
_PAGES_AT_ONCE = 4


@dataclass
class _Walk:
    """One queue's events, from the newest back to the adding of each job."""

    stream: str
    ids: Sequence[str]
    left: int
    start: str = "+"
    page: int = _FIRST_PAGE
    found: list[JobEvent] = field(default_factory=list)

    def command(self, scripted: bool) -> Command:
        if scripted:
            return ("EVAL_RO", _SCRIPT, 1, self.stream, self.start, self.left, *self.ids)
        return ("XREVRANGE", self.stream, self.start, "-", "COUNT", self.page)

    def take_page(self, entries: Sequence[Any]) -> None:
        self.take(len(entries), entries[-1][0] if len(entries) == self.page else "", entries)
        size = sum(len(text) for _, fields in entries for text in fields)
        fitting = _PAGE_BYTES * len(entries) // max(1, size)
        self.page = max(1, min(fitting, _LARGEST_PAGE, self.left))

    def take(self, looked_at: int, last: str, entries: Sequence[Any]) -> None:
        ids = set(self.ids)
        named = (_event(*entry) for entry in entries if not ids.isdisjoint(entry[1]))
        self.found += [e for e in named if e and (e.job_id in ids or e.dropped_id in ids)]
        added = {event.job_id for event in self.found if event.kind == "added"}
        self.start, self.left = f"({last}", self.left - looked_at if last and ids - added else 0


class RedisAddTraces:
    def __init__(self, caller: Caller, now: Callable[[], datetime]) -> None:
        self._caller, self._now = caller, now

    def events(self, ids: Mapping[str, Sequence[str]], most: int) -> dict[str, list[JobEvent]]:
        walks = {queue: _Walk(f"{queue}:events", own, most) for queue, own in ids.items()}
        # The first page is all that a quiet queue or a new job needs.
        self._step(list(walks.values()), scripted=False, at_once=len(walks))
        for _ in range(_MOST_PAGES):
            unfinished = [walk for walk in walks.values() if walk.left > 0]
            self._step(unfinished, self._caller.server.runs_scripts, _PAGES_AT_ONCE)
        return {queue: walk.found for queue, walk in walks.items()}

    def holders(self, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], KeyHolder]:
        keys = {(queue, name): f"{queue}:de:{name}" for queue, name in wanted}
        replies = self._caller.ask_grouped(
            {pair: [("GET", key), ("PTTL", key)] for pair, key in keys.items()}
        )
        return {
            pair: KeyHolder(job_id, self._expiry(ttl))
            for pair, (job_id, ttl) in replies.items()
            if not isinstance(job_id, Refusal | None) and isinstance(ttl, int)
        }

    def _expiry(self, ttl: int) -> datetime | None:
        return self._now() + timedelta(milliseconds=min(ttl, 2**42)) if ttl >= 0 else None

    def _step(self, walks: Sequence[_Walk], scripted: bool, at_once: int) -> None:
        for group in self._caller.by_slot(walks, lambda walk: walk.stream):
            for part in slices(group, at_once):
                replies = self._caller.ask(part[0].stream, [w.command(scripted) for w in part])
                for walk, reply in zip(part, replies, strict=True):
                    self._take(walk, reply, scripted)

    def _take(self, walk: _Walk, reply: Any, scripted: bool) -> None:
        if isinstance(reply, Refusal) and scripted:
            self._caller.server.runs_scripts = False
        elif isinstance(reply, Refusal):
            walk.left = 0
        elif scripted:
            walk.take(*reply)
        else:
            walk.take_page(reply)


def without_made_up_ids(caller: Caller, jobs: Sequence[Job]) -> list[Job]:
    """Nobody adds again an id that the client made up, so most flows need no walk."""
    unsure = [job for job in jobs if is_uuid(job.id) and not deduplication_of(job)]
    options = caller.ask_each([("HGET", job.key, "opts") for job in unsure])
    made_up = [job for job, text in zip(unsure, options, strict=True) if '"jobId"' not in str(text)]
    return [job for job in jobs if job not in made_up]


def _event(entry_id: str, flat: Sequence[str]) -> JobEvent | None:
    fields = dict(zip(flat[::2], flat[1::2], strict=False))
    at = stored_time(entry_id.partition("-")[0])
    if at is None or fields.get("event") not in KINDS:
        return None
    name = fields.get("deduplicationId") or fields.get("debounceId", "")
    dropped_id = fields.get("deduplicatedJobId", "")
    return JobEvent(at, fields["event"], fields.get("jobId", ""), dropped_id, name)
