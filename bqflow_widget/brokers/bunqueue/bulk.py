"""Fetches many jobs in few requests: it reads a few singly, and then lists their queues."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import compress, filterfalse, islice
from typing import Any

from msgspec.structs import replace

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob, stored_job
from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.sibling_pages import sibling_pages
from bqflow_widget.brokers.bunqueue.wire import is_chain_step, parse_job
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.job import BLOCKED, Job, missing_job, unavailable_job
from bqflow_widget.reading.gc_tuning import gc_paused
from bqflow_widget.reading.read_ahead import read_ahead

# Single reads for HTTP and for TCP: how many are cheaper than listings, and how many at most.
_CHEAP_SINGLES = {False: 24, True: 300}
_MOST_SINGLES = {False: 600, True: 4000}
_SAMPLES_BEFORE_LISTING = 3
_GONE_BEFORE_FULL_SCAN = 16
_FEW_QUEUES = 100
_LARGEST_BATCH = 10_000
_WORTH_A_THREAD = 1000
_MOST_SIBLINGS = 2000


class BulkReads:
    def __init__(
        self, requests: Requests, listings: Listings, payloads: bool, finished: bool
    ) -> None:
        self.chain_steps: set[str] = set()
        self.all_listed = False
        """Every linked job on the broker has been parsed, so one that was not is gone."""
        self._seen: set[str] = set()
        self._queues_seen: set[str] = set()
        self._needing_single_read: set[str] = set()
        self._gone_in_a_row = 0
        self._full_scan_failed = False
        self._tried_whole: set[str] = set()
        self._requests = requests
        self._listings = listings
        self._payloads = payloads
        self._finished = finished
        self._listed: dict[str, StoredJob] = {}
        self._singles = 0
        self._samples: defaultdict[str, list[datetime]] = defaultdict(list)
        self._times_listed: Counter[str] = Counter()
        self._wanted: Mapping[str, Job | None] = {}
        self._found: dict[str, Job] = {}
        self._results: dict[str, dict[str, Any]] = {}

    def parse(self, raw: Any, job_id: str) -> Job:
        return self.parse_all({job_id: stored_job(raw)})[job_id]

    @gc_paused()
    def parse_all(self, stored: Mapping[str, StoredJob]) -> dict[str, Job]:
        payloads = self._payloads
        jobs = {key: parse_job(each, key, payloads=payloads) for key, each in stored.items()}
        self._seen.update(jobs)
        self._queues_seen.update(each.queue for each in stored.values())
        steps = compress(stored, map(is_chain_step, stored.values()))
        self.chain_steps.update(key for key in steps if jobs[key].problem is None)
        return jobs

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        self._results.clear()
        self._wanted, self._found = wanted, {}
        found = self._found
        # A job that is asked for again must come from the broker, not from an earlier listing.
        held = [key for key in filter(self._listed.__contains__, wanted) if key not in self._seen]
        found.update(self.parse_all({key: self._listed.pop(key) for key in held}))
        unlisted = list(filterfalse(found.__contains__, wanted))
        if not self._finished and _CHEAP_SINGLES[self._requests.on_tcp] < len(unlisted):
            self._list_siblings(unlisted)
        order = filterfalse(found.__contains__, _sampling_order(unlisted))
        while unread := len(wanted) - len(found):
            on_tcp = self._requests.on_tcp
            if not self._may_read_singly():
                reason = (
                    "it was not read, to limit the load on the broker. More jobs can be read "
                    "over its TCP port"
                )
                found.update({key: unavailable_job(key, key, "cap", reason) for key in order})
            elif self._requests.down or self._singles + unread <= self._cheap_singles:
                self._read_singly(islice(order, None if self._requests.transport_selected else 1))
            elif min(self._gone_in_a_row, unread) >= _GONE_BEFORE_FULL_SCAN and (
                not self._full_scan_failed
            ):
                self._scan_all_queues()
            else:
                self._read_singly(
                    islice(order, max(10 if on_tcp else 1, self._sample_size(unread)))
                )
                self._list_sampled_queues()
        return found

    def _list_siblings(self, keys: list[str]) -> None:
        """Lists these jobs without the rest of their flow, if they seem to share a queue."""
        if len(keys) > _MOST_SIBLINGS or not self._may_read_singly():
            return
        ends = min(keys), max(keys)
        self._read_singly(ends)
        first, last = (self._found[key] for key in ends)
        if not (first.created_at and last.created_at and first.queue == last.queue):
            return
        place = first.created_at, first.id
        for page in sibling_pages(self._requests, self._listings, first.queue, place, len(keys)):
            self._take_page(page)
            if len(self._found) == len(self._wanted):
                return

    def _sample_size(self, unread: int) -> int:
        """It grows with the queues, but not so far that many samples share one and are wasted."""
        queues = len({job.queue for job in self._found.values()})
        if queues <= _SAMPLES_BEFORE_LISTING:
            return 1
        each = len(self._found) / queues
        return queues**2 if each < 2 else min(queues, int(unread / each / 5))

    def _may_read_singly(self) -> bool:
        """No listing can spare a read of a queue's only job, so each queue allows one more."""
        return self._singles < _MOST_SINGLES[self._requests.on_tcp] + len(self._queues_seen)

    @property
    def _cheap_singles(self) -> int:
        """A listing brings the flow's finished jobs along, so it pays later if none is wanted."""
        return _CHEAP_SINGLES[self._requests.on_tcp or not self._finished]

    def _read_singly(self, unread: Iterable[str]) -> None:
        keys = list(unread)
        self._singles += len(keys)
        for key, raw in self._requests.jobs(keys).items():
            self._gone_in_a_row = self._gone_in_a_row + 1 if raw is None else 0
            if isinstance(raw, BqflowError):
                self._found[key] = unavailable_job(key, key, "unreadable", str(raw))
            elif raw is None:
                self._explain_absence(key)
            else:
                self._requests.select_transport(raw)
                job = self._found[key] = self.parse(raw, key)
                if job.created_at:
                    self._samples[job.queue].append(job.created_at)

    def _list_sampled_queues(self) -> None:
        if len(self._found) < len(self._wanted):
            untried = [queue for queue in self._samples if queue not in self._tried_whole]
            self._tried_whole.update(untried)
            pages = self._listings.across(self._listings.whole, untried)
            for queue, whole in zip(untried, pages, strict=True):
                if whole is not None:
                    del self._samples[queue]
                    self._take_page(whole, stale=("active", BLOCKED))
        for queue, times in list(self._samples.items()):
            # Each further listing of a queue needs twice as many samples from it.
            if len(times) < _SAMPLES_BEFORE_LISTING << self._times_listed[queue]:
                continue
            del self._samples[queue]
            self._times_listed[queue] += 1
            window = Window.around(times) or Window()
            expected = len(self._wanted) - len(self._found)
            most = _LARGEST_BATCH + 2 * expected
            for state, size in self._listings.counts(queue).items():
                if not self._finished and len(self._found) == len(self._wanted):
                    return
                scan = self._listings.scan(queue, state, size, window, most=most, expected=expected)
                for page in read_ahead(scan) if min(size, expected) > _WORTH_A_THREAD else scan:
                    self._take_page(page)

    def _take_page(self, page: list[StoredJob], stale: tuple[str, ...] = ("active",)) -> None:
        """Jobs that are not wanted yet are held, since a later level may ask for them.

        A listing does not confirm an earlier reading of a job in a `stale` state. On SQLite it has
        an old heartbeat; on PostgreSQL, unless it is of one state, dependencies that were let go.
        """
        if again := {job.id for job in page if job.state in stale and job.id in self._seen}:
            self._needing_single_read |= again
            page = [job for job in page if job.id not in again]
        wanted = {job.id: job for job in page if job.id in self._wanted}
        if len(wanted) < len(page):
            self._listed.update((job.id, job) for job in page if job.id not in wanted)
        self._found.update(self.parse_all(wanted))
        self._requests.task.report("Reading jobs", len(self._found), len(self._wanted))

    def _scan_all_queues(self) -> None:
        """When most jobs are gone, listing those that remain beats asking for each id."""
        self._gone_in_a_row = 0
        if not self.all_listed and not self._list_everywhere():
            self._full_scan_failed = True
            return
        for key in self._wanted:
            unseen = key not in self._found and not (self.all_listed and key in self._seen)
            if unseen and key not in self._needing_single_read and self._may_read_singly():
                self._explain_absence(key)

    def _list_everywhere(self) -> bool:
        window = Window.around(job.created_at for job in self._wanted.values() if job)
        gaps = self._listings.gaps
        try:
            queues = self._requests.queues()
        except FAILED_READ:
            return False
        if window is None or len(queues) > max(_FEW_QUEUES, len(self._wanted) - len(self._found)):
            return False
        for pages in self._listings.across(
            lambda queue: list(self._listings.within(queue, window, window)), queues
        ):
            for page in pages:
                self._take_page(page)
        return self._listings.gaps == gaps

    def _explain_absence(self, key: str) -> None:
        """A parent keeps the result of a child that was removed when it completed."""
        self._found[key] = missing_job(key, key)
        parent = self._wanted[key]
        if parent is None or parent.state == "completed" or key not in parent.children:
            return
        if parent.key not in self._results:
            self._singles += 1
            try:
                values = self._requests.children_values(parent.key)
            except FAILED_READ as error:
                reason = f"it is gone, and whether it succeeded could not be read. {error}"
                self._found[key] = unavailable_job(key, key, "unreadable", reason)
                return
            # A bare id marks a removed child, which saves reading its removed siblings.
            for sibling in values.keys() & self._wanted.keys() - self._found.keys():
                self._found[sibling] = self._removed_after_success(sibling, values[sibling])
            self._results[parent.key] = {name.rpartition(":")[2]: values[name] for name in values}
        if key in self._results[parent.key]:
            self._found[key] = self._removed_after_success(key, self._results[parent.key][key])

    def _removed_after_success(self, key: str, result: Any) -> Job:
        payload = {"result": result, "has_result": True} if self._payloads else {}
        return replace(
            missing_job(key, key),
            completed_before_removal=True,
            has_payloads=self._payloads,
            **payload,
        )


def _sampling_order(keys: list[str]) -> list[str]:
    """Reorders keys so that the first few are fair samples: both ends, then all over."""
    if len(keys) <= _SAMPLES_BEFORE_LISTING:
        return keys
    inner = sorted(range(1, len(keys) - 1), key=lambda n: n * 0.6180339887 % 1)
    return [keys[0], keys[-1], *[keys[n] for n in inner]]
