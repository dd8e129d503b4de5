"""Rules out the jobs that cannot match a query, by their stored text alone."""

from collections.abc import Sequence
from importlib.resources import files
from operator import methodcaller

import msgpack

from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.query import JobQuery

_SCRIPT = files(__package__).joinpath("sift_jobs.lua").read_bytes()
_SLICE = 250
"""Jobs in one run of the script, which then holds Redis for a millisecond or two."""
_SLICES_AT_ONCE = 80
_BYTES_AT_ONCE = 4 * 2**20


class Prefilter:
    def __init__(self, caller: Caller, query: JobQuery) -> None:
        self._caller = caller
        self._query = query
        self._clues = msgpack.packb([sorted(clue) for clue in query.clues], use_bin_type=False)
        self._fields = [
            *(["data"] if query.reads_data else []),
            *(["name"] if query.text or query.name else []),
            *(["failedReason", "defa"] if query.text or query.error else []),
            *(["opts"] if query.trace_id else []),
        ]
        self._slice = _SLICE
        self._wary = True
        """Measuring slows the script, so it is left out after a window with no large job."""

    @property
    def window(self) -> int:
        """How many keys to give `candidates`."""
        return self._slice * _SLICES_AT_ONCE

    def candidates(self, keys: Sequence[str]) -> tuple[Sequence[str], list[str]]:
        """The jobs that may match or could not be told, and those that it did not get to."""
        if not self._query.clues:
            return keys, []
        picked: list[str] = []
        unseen: list[str] = []
        for group in self._caller.by_slot(keys):
            own = self._by_script(group) if self._caller.server.runs_scripts else None
            own_picked, own_unseen = own or (self._by_pipeline(group), [])
            picked += own_picked
            unseen += own_unseen
        return picked, unseen

    def _by_script(self, keys: Sequence[str]) -> tuple[list[str], list[str]] | None:
        parts = list(slices(keys, self._slice))
        arguments = (self._clues, int(bool(self._query.text)), int(self._wary), *self._fields)
        commands = [("EVAL_RO", _SCRIPT, len(part), *part, *arguments) for part in parts]
        replies = self._caller.run_for_key(keys[0], methodcaller("ask", commands))
        if any(isinstance(reply, Refusal) for reply in replies):
            self._caller.server.runs_scripts = False
            return None
        picked: list[str] = []
        unseen: list[str] = []
        for part, (reached, *places) in zip(parts, replies, strict=True):
            picked += [part[place - 1] for place in sorted(set(places))]
            unseen += part[reached:]
        self._wary = bool(unseen or picked)
        # Large jobs fill a run early. Giving it fewer keys saves sending the rest again.
        usual = (len(keys) - len(unseen)) // len(parts)
        self._slice = usual if unseen else min(_SLICE, 2 * self._slice)
        return picked, unseen

    def _by_pipeline(self, keys: Sequence[str]) -> list[str]:
        """For a user who may not run scripts. Sizes come first, to bound what Redis must buffer."""
        sizes = self._caller.ask(keys[0], [("HSTRLEN", key, self._fields[0]) for key in keys])
        picked: list[str] = []
        batches: list[list[str]] = [[]]
        room = _BYTES_AT_ONCE
        for key, size in zip(keys, sizes, strict=True):
            if isinstance(size, Refusal) or size > _BYTES_AT_ONCE:
                picked.append(key)
                continue
            if size > room:
                batches.append([])
                room = _BYTES_AT_ONCE
            batches[-1].append(key)
            room -= size
        for batch in batches:
            rows = self._caller.ask(keys[0], [("HMGET", key, *self._fields) for key in batch])
            picked += [
                key
                for key, row in zip(batch, rows, strict=True)
                if isinstance(row, Refusal)
                or self._query.may_match(" ".join([key, *filter(None, row)]))
            ]
        return picked
