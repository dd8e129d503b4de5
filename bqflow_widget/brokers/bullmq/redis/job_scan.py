"""Searches jobs: lists their keys, rules most of them out, and reads the rest."""

from collections.abc import Iterator

from bqflow_widget.brokers.bullmq.decoding import search_stopped
from bqflow_widget.brokers.bullmq.redis.discovery import find_queues
from bqflow_widget.brokers.bullmq.redis.job_keys import JobKeys, refusal_notes
from bqflow_widget.brokers.bullmq.redis.jobs import Jobs
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.lookup import no_queues_note
from bqflow_widget.brokers.bullmq.redis.prefilter import Prefilter
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import MOVED_TOO_FAST, ScanPage, no_such_queue

_READ_AT_ONCE = 2000


class JobScan:
    def __init__(self, caller: Caller, names: KeyNames, jobs: Jobs, query: JobQuery) -> None:
        self._caller = caller
        self._names = names
        self._jobs = jobs
        self._query = query
        self._prefilter = Prefilter(caller, query)
        self._scanned = 0

    def pages(self, most: int) -> Iterator[ScanPage]:
        queues, notes = self._queues()
        keys = JobKeys(self._caller, queues, self._query.states)
        try:
            yield from self._search(keys.newest()[:most], keys.total)
            if left := most - self._scanned:
                yield from self._search(keys.rest(left)[:left], keys.total)
        except InvalidInput:
            notes.append(search_stopped())
        notes += refusal_notes(self._names, keys.refused)
        notes += [MOVED_TOO_FAST] if keys.slipped else []
        yield ScanPage((), self._scanned, max(keys.total, self._scanned), notes)

    def _queues(self) -> tuple[list[str], list[Finding]]:
        name = self._query.queue
        guesses = self._names.queue_keys(name) if name else []
        exist = self._caller.ask_each([("EXISTS", f"{key}:meta") for key in guesses])
        if named := [key for key, found in zip(guesses, exist, strict=True) if found]:
            return named[:1], []
        queues = find_queues(self._caller)
        ours = queues.under(self._names.prefix)
        if not (ours or queues.gap):
            return [], [no_queues_note(self._caller, queues)]
        if name:
            return [], [no_such_queue(name, [self._names.queue_name(key) for key in ours])]
        gap = queues.gap
        return ours, [ReadGap.CAP.note(gap)] if gap else []

    def _search(self, keys: list[str], total: int) -> Iterator[ScanPage]:
        while keys:
            size = self._prefilter.window
            window = keys[:size]
            picked, unseen = self._prefilter.candidates(window)
            keys[:size] = unseen
            self._scanned += len(window) - len(unseen) - len(picked)
            for part in list(slices(picked, _READ_AT_ONCE)) or [[]]:
                jobs = list(self._jobs.read(dict.fromkeys(part)).values())
                self._scanned += len(part)
                yield ScanPage(jobs, self._scanned, max(total, self._scanned))
