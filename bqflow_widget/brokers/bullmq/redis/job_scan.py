"""Searches jobs: lists their keys, rules most of them out, and reads the rest."""

from collections.abc import Iterator

from bqflow_widget.brokers.bullmq.decoding import search_stopped
from bqflow_widget.brokers.bullmq.redis.job_keys import JobKeys, refusal_notes
from bqflow_widget.brokers.bullmq.redis.jobs import Jobs
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.known_queues import KnownQueues
from bqflow_widget.brokers.bullmq.redis.prefilter import Prefilter
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.protocols.reading import MOVED_TOO_FAST, ScanPage

_READ_AT_ONCE = 2000


class JobScan:
    def __init__(self, caller: Caller, names: KeyNames, jobs: Jobs, query: JobQuery) -> None:
        self._caller = caller
        self._names = names
        self._jobs = jobs
        self._query = query
        self._prefilter = Prefilter(caller, query)
        self._scanned = 0

    def pages(self, known: KnownQueues, most: int) -> Iterator[ScanPage]:
        # A search must be able to show that a job is absent, so it takes no queues from memory.
        queues, notes = known.find(self._query.queue, fresh=True)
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
