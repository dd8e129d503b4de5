"""Reads jobs with pipelined commands, for a user who may not run scripts.

It also reads jobs that are too large for the script, by checking sizes before fetching values.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.decoding import MAX_CHILDREN, MAX_PAYLOAD_BYTES
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal, first_refusal
from bqflow_widget.brokers.bullmq.redis.keys import SORTED_STATES, collections_of
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.rows import FIELDS, LIGHT_FIELDS, Row
from bqflow_widget.flow.grouping import slices

_SLICE_JOBS = 500
_SLICE_BYTES = 4 * 2**20
_SLICE_CHILDREN = 10_000
_SLICES_AT_ONCE = 10
_PAGE = 5000
_PROBED_TOGETHER = 50


class TooManyChildren(NamedTuple):
    number: int


RowOrError = Row | Refusal | TooManyChildren


class _Size(NamedTuple):
    key: str
    payload: int
    children: int

    @property
    def listed_at_once(self) -> bool:
        return 0 < self.children <= _SLICE_CHILDREN


class PipelineRead:
    """Reads jobs that share a slot. `queues` gives the key of each one's queue."""

    def __init__(
        self, caller: Caller, queues: Mapping[str, str], *, payloads: bool, finished: bool
    ) -> None:
        self._caller = caller
        self._queues = queues
        self._payloads = payloads
        self._finished = finished

    def read(self, keys: Sequence[str], spend: Callable[[int], None]) -> dict[str, RowOrError]:
        """`spend` is told the size of the payloads before they are fetched, and may raise."""
        sizes = self._sizes(keys)
        spend(sum(size.payload for size in sizes if size.payload <= MAX_PAYLOAD_BYTES))
        found = self._read(sizes)
        # A job that was running when it was measured may have added children since.
        if grown := [size.key for size in sizes if not size.children and _blocked(found[size.key])]:
            found.update(self._read(self._sizes(grown)))
        return found

    def _sizes(self, keys: Sequence[str]) -> list[_Size]:
        # Most levels are all leaves, which one command shows for a whole group.
        groups = list(slices(keys, _PROBED_TOGETHER))
        commands: list[Command] = [
            ("EXISTS", *[name for key in group for name in collections_of(key)]) for group in groups
        ]
        if self._payloads:
            commands += [("HSTRLEN", key, field) for key in keys for field in FIELDS[-2:]]
        replies = self._caller.ask(keys[0], commands)
        lengths = _numbers(replies[len(groups) :], 0) or [0, 0] * len(keys)
        parents = [k for group, found in zip(groups, replies, strict=False) if found for k in group]
        counting = {key: self._on_children(key, "SCARD", "HLEN", "ZCARD") for key in parents}
        commands = [command for own in counting.values() for command in own]
        counts = iter(_numbers(self._caller.ask(keys[0], commands), 1))
        children = {key: sum(islice(counts, len(own))) for key, own in counting.items()}
        return [
            _Size(key, data + result, children.get(key, 0))
            for key, data, result in zip(keys, lengths[::2], lengths[1::2], strict=True)
        ]

    def _read(self, sizes: Sequence[_Size]) -> dict[str, RowOrError]:
        found: dict[str, RowOrError] = {}
        parts = _sliced(sizes)
        while window := list(islice(parts, _SLICES_AT_ONCE)):
            batches = [self._commands(part) for part in window]
            replies = self._caller.ask_transactions(sizes[0].key, batches)
            for part, answers in zip(window, replies, strict=True):
                found.update(self._rows(part, iter(answers)))
        for key, _, children in sizes:
            row = found[key]
            if children > MAX_CHILDREN:
                found[key] = TooManyChildren(children)
            elif children > _SLICE_CHILDREN and isinstance(row, list):
                # Children leave the first collection for the others, so none is missed.
                scans = self._on_children(key, "SSCAN", "HSCAN", "ZSCAN")
                paged = [_scanned(self._caller, *scan) for scan in scans]
                found[key] = first_refusal(paged) or [*row[:-1], self._all_four(paged)]
        return found

    def _on_children(
        self, key: str, on_set: str, on_hash: str, on_sorted: str
    ) -> list[tuple[str, str]]:
        """A command for each of the job's child collections that is to be read."""
        awaited, processed, tolerated, unsuccessful = collections_of(key)
        hashes = [processed, tolerated] if self._finished else [tolerated]
        return [(on_set, awaited), *[(on_hash, name) for name in hashes], (on_sorted, unsuccessful)]

    def _all_four(self, collections: list[Any]) -> list[Any]:
        return collections if self._finished else [collections[0], [], *collections[1:]]

    def _ids_by_queue(self, part: Sequence[_Size]) -> dict[str, list[str]]:
        ids: dict[str, list[str]] = {}
        for size in part:
            queue = self._queues[size.key]
            ids.setdefault(queue, []).append(size.key[len(queue) + 1 :])
        return ids

    def _commands(self, part: Sequence[_Size]) -> list[Command]:
        commands: list[Command] = []
        for queue, ids in self._ids_by_queue(part).items():
            commands += state_commands(queue, ids)
        for size in part:
            whole = self._payloads and size.payload <= MAX_PAYLOAD_BYTES
            commands.append(("HMGET", size.key, *(FIELDS if whole else LIGHT_FIELDS)))
            if size.listed_at_once:
                *unordered, ranked = self._on_children(size.key, "SMEMBERS", "HKEYS", "ZRANGE")
                commands += [*unordered, (*ranked, 0, -1)]
        return commands

    def _rows(
        self, part: Sequence[_Size], replies: Iterator[Any]
    ) -> Iterator[tuple[str, RowOrError]]:
        places: dict[str, Any] = {}
        for queue, ids in self._ids_by_queue(part).items():
            states = states_from(ids, replies)
            for job_id in ids:
                place = states if isinstance(states, Refusal) else states.get(job_id)
                places[f"{queue}:{job_id}"] = place or ("waiting", None)
        for size in part:
            values, place = next(replies), places[size.key]
            children = []
            if size.listed_at_once:
                children = self._all_four(list(islice(replies, 4 if self._finished else 3)))
            yield size.key, first_refusal([values, place, *children]) or [*values, *place, children]


def state_commands(queue: str, ids: Sequence[str]) -> list[Command]:
    return [
        *[("ZMSCORE", f"{queue}:{state}", *ids) for state in SORTED_STATES],
        ("LRANGE", f"{queue}:active", 0, -1),
    ]


def states_from(
    ids: Sequence[str], replies: Iterator[Any]
) -> dict[str, tuple[str, str | None]] | Refusal:
    """Takes the replies to `state_commands`. Gives a state and any delay's score, by id.

    A job that is left out is taken to be waiting, since searching the wait list is O(n).
    """
    *sets, active = answers = list(islice(replies, len(SORTED_STATES) + 1))
    if refusal := first_refusal(answers):
        return refusal
    states: dict[str, tuple[str, str | None]] = dict.fromkeys(active, ("active", None))
    for state, scores in zip(SORTED_STATES, sets, strict=True):
        for job_id, score in zip(ids, scores, strict=True):
            if score is not None:
                states[job_id] = state, score if state == "delayed" else None
    return states


def _sliced(sizes: Sequence[_Size]) -> Iterator[list[_Size]]:
    part: list[_Size] = []
    payload = children = 0
    for size in sizes:
        payload, children = payload + size.payload, children + size.children
        if part and (
            len(part) == _SLICE_JOBS or payload > _SLICE_BYTES or children > _SLICE_CHILDREN
        ):
            yield part
            part, payload, children = [], size.payload, size.children
        part.append(size)
    yield part


def _scanned(caller: Caller, command: str, key: str) -> list[str] | Refusal:
    names: list[str] = []
    cursor = "0"
    while True:
        (page,) = caller.ask(key, [(command, key, cursor, "COUNT", _PAGE)])
        if isinstance(page, Refusal):
            return page
        cursor, entries = page
        names += entries if command == "SSCAN" else entries[::2]
        if cursor == "0":
            return names


def _blocked(answer: RowOrError) -> bool:
    return isinstance(answer, list) and answer[-3] == "waiting-children"


def _numbers(replies: Sequence[Any], refused: int) -> list[int]:
    """What is refused here is refused again, and reported, when the job is read."""
    return [refused if isinstance(reply, Refusal) else reply for reply in replies]
