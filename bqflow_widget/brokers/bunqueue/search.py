"""Finds jobs that no link points to: the later steps of a chain, or the members of any flow."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from bqflow_widget.brokers.bunqueue.bulk import BulkReads
from bqflow_widget.brokers.bunqueue.job_fields import IrregularJob, StoredJob
from bqflow_widget.brokers.bunqueue.later_steps import (
    list_unfinished,
    read_steps_between,
    unsearched_note,
)
from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.places import Place, Places
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.storage import StorageProbe
from bqflow_widget.brokers.bunqueue.wire import is_chain_step
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import READY, Job, State
from bqflow_widget.flow.snapshot import Finding, Rules, Severity
from bqflow_widget.flow.wording import count, listed, one_line, some_jobs, span
from bqflow_widget.protocols.reading import ScanPage, Search
from bqflow_widget.reading.reused_ids import continuations

_MOST_EXTRA_REQUESTS = 500
"""In a search for later steps, beyond those that each queue needs."""
_PAGE_JOBS = 5000
# A client that pushes a chain step by step is done with it this soon.
_STEP_BY_STEP_MS = 5000
# The flows that need a person hold jobs in the first of these states.
_WORST_STATES_FIRST = (
    *("waiting-children", "failed", "active", "delayed"),
    *("paused", "prioritized", "waiting", "completed"),
)


class _Share(NamedTuple):
    """How many jobs to list, at `most`, of the `size` that a queue holds in a state."""

    queue: str
    state: str
    size: int
    most: int


class Searches:
    def __init__(
        self,
        requests: Requests,
        listings: Listings,
        places: Places,
        bulk: BulkReads,
        storage: StorageProbe,
    ) -> None:
        self._places = places
        self._storage = storage
        self._requests = requests
        self._listings = listings
        self._bulk = bulk
        self._searched: Window | None = None
        self._candidates: dict[str, StoredJob] = {}
        self._exhaustive = True
        self._searched_all: dict[bool, bool] = {}
        """By whether the flow seemed finished: whether no later step can have been passed over."""

    @cached_property
    def _rules(self) -> Rules:
        return self._storage.rules(self._requests)

    @property
    def _gaps(self) -> int:
        return self._listings.gaps + self._places.listings.gaps

    def later_jobs(self, jobs: Mapping[str, Job]) -> Search:
        chained = not self._bulk.chain_steps.isdisjoint(jobs)
        window = Window.around(job.created_at for job in jobs.values())
        if window is None or not (chained or _may_be_awaited(jobs.values())):
            return Search()
        if self._searched is None:
            self._list_candidates(jobs, window, chained)
        # Only one instant shared by several steps shows that the chain was made at once.
        readable = sum(job.created_at is not None for job in jobs.values())
        at_once = readable > 1 and window.last - window.first < 1.5
        searched_later = self._searched and self._searched.last > window.last + 1
        if chained and not (at_once or searched_later or self._waiters_of(jobs)):
            self._list_candidates(jobs, Window(window.first, window.last + _STEP_BY_STEP_MS), True)
        if later := self._continuations(jobs):
            return Search(later)
        finished = all(job.succeeded for job in jobs.values())
        if (chained or finished) and finished not in self._searched_all:
            if chained and finished:
                self._list_moving_queues_again(self._searched or window)
            self._searched_all[finished] = self._search_other_times(jobs, window, finished)
            if later := self._continuations(jobs):
                return Search(later)
        strays = self._strays(jobs, window) if chained else {}
        # Whichever flow they belong to, steps that have completed hold nothing up.
        beyond = [*strays.values(), *self._waiters_of(strays).values()]
        are_done = all(step.state == "completed" for step in beyond)
        notes = [
            *self._caveats(jobs, chained),
            *(
                [unsearched_note(jobs.values())]
                if chained and self._may_have_missed(finished)
                else []
            ),
            *_stray_notes(list(strays), "info" if are_done else "warning"),
            *self.deleted_step_notes(jobs.values()),
        ]
        return Search(notes=notes)

    def deleted_step_notes(self, jobs: Collection[Job]) -> list[Finding]:
        return self._expiry_notes(self._old_steps(jobs), _awaited(jobs))

    def member_pages(
        self, most: int, queues: Sequence[str] | None, states: Collection[State] | None
    ) -> Iterator[ScanPage]:
        """A queue's failed jobs come in one page, so that its dead letters are read only once."""
        gaps = self._gaps
        is_filtered = queues is not None or states is not None
        queues = self._requests.queues() if queues is None else queues
        members: list[Job] = []
        old_steps: dict[str, Job] = {}
        awaited: set[str] = set()
        for page in self._members_of(queues, _as_listed(states), most):
            members += [job for job in page.jobs if _is_in(job, states)]
            old_steps |= self._old_steps(page.jobs)
            awaited |= _awaited(page.jobs)
            if len(members) >= _PAGE_JOBS:
                yield page._replace(jobs=members)
                members = []
        looked, total = page.scanned, page.total
        if self._requests.down:
            raise self._requests.down
        if total > most or self._gaps > gaps:
            message = (
                f"Looked at {looked:,} of {count(total, 'job')} in "
                f"{count(len(queues), 'queue')}, blocked and failed jobs first, so flows may "
                "be missing from this list. " + advise("Raise {limit} to look at more jobs.")
                if total > most
                else "Some jobs could not be listed, or changed state during the scan, so flows "
                "may be missing from this list. Scan again."
            )
            notes = [ReadGap.CAP.note(message)]
        elif is_filtered:
            notes = []
        else:
            self._bulk.all_listed = True
            notes = self._expiry_notes(old_steps, awaited)
        yield ScanPage(members, looked, total, notes)

    def _members_of(
        self, queues: Sequence[str], wanted: Collection[str] | None, most: int
    ) -> Iterator[ScanPage]:
        """Small queues come first, each in one request."""
        small: set[str] = set()
        looked = 0
        pages = self._listings.across(self._listings.whole, queues)
        for number, (queue, page) in enumerate(zip(queues, pages, strict=True)):
            self._requests.task.report("Looking at the queues", number, len(queues))
            if page is None:
                continue
            self._requests.select_transport(next(iter(page), None))
            self._places.keep_queue(queue, page)
            if wanted is not None:
                page = [stored for stored in page if stored.state in wanted]
            # Half of the limit is kept for the worst states of the larger queues.
            if looked + len(page) > most // 2:
                break
            small.add(queue)
            looked += len(page)
            yield ScanPage(self._linked_among(page), looked, looked)
        large = [queue for queue in queues if queue not in small]
        sizes = self._places.counts(large)
        counts = {
            queue: {s: n for s, n in sizes[queue].items() if wanted is None or s in wanted}
            for queue in large
        }
        total = looked + sum(sum(states.values()) for states in counts.values())
        yield ScanPage((), looked, total)
        for listed_jobs, linked in self._members_in(_shares(counts, most - looked)):
            looked += listed_jobs
            self._requests.task.report("Looking for flows", looked, min(total, most))
            yield ScanPage(linked, looked, total)

    def _members_in(self, shares: list[_Share]) -> Iterator[tuple[int, list[Job]]]:
        """Short shares are listed side by side, and a long one page by page."""
        for is_long, run in groupby(shares, lambda s: s.most > _PAGE_JOBS and s.state != "failed"):
            if is_long:
                yield from chain.from_iterable(map(self._pages_of, run))
                continue
            for pages in self._listings.across(
                lambda share: list(self._pages_of(share)), list(run), lambda s: (s.queue, s.most)
            ):
                yield sum(size for size, _ in pages), [job for _, own in pages for job in own]

    def _pages_of(self, share: _Share) -> Iterator[tuple[int, list[Job]]]:
        queue, state, size, most = share
        looked = 0
        pages = self._listings.scan(
            queue, state, size, Window(), most=most, expected=most, longest=_PAGE_JOBS
        )
        if most == size:  # The search for problems outside flows then needs no request.
            pages = self._places.keeping_ends(Place(queue, state, size), pages)
        for page in pages:
            page = page if most == size else page[: most - looked]
            looked += len(page)
            yield len(page), self._linked_among(page)

    def _linked_among(self, page: list[StoredJob]) -> list[Job]:
        return list(self._bulk.parse_all({job.id: job for job in page if _is_linked(job)}).values())

    def _list_candidates(self, jobs: Mapping[str, Job], window: Window, exact: bool) -> None:
        self._searched = window
        # A job that was added on its own, at any later time, can wait for one of ours.
        blocked = window if exact else Window(window.first)
        gaps = self._listings.gaps
        own = [job.queue for job in jobs.values() if job.queue]
        try:
            queues = list(dict.fromkeys([*own, *self._requests.queues()]))
        except FAILED_READ:
            queues, self._exhaustive = list(dict.fromkeys(own)), False
        # A large queue also needs its counts, and a page for each state.
        allowed = self._requests.sent + (2 + len(_WORST_STATES_FIRST)) * len(queues)
        allowed += _MOST_EXTRA_REQUESTS

        def linked_in(queue: str) -> list[StoredJob]:
            if self._requests.sent >= allowed:
                self._exhaustive = False
                return []
            pages = self._listings.within(queue, window, blocked)
            return [stored for page in pages for stored in page if _is_linked(stored)]

        self._requests.task.report("Looking for later steps", 0, len(queues))
        for number, linked in enumerate(self._listings.across(linked_in, queues), 1):
            self._candidates.update((stored.id, stored) for stored in linked)
            self._requests.task.report("Looking for later steps", number, len(queues))
        self._exhaustive &= self._listings.gaps == gaps

    def _list_moving_queues_again(self, window: Window) -> None:
        """A step that changed its state between two listings was in neither of them."""

        def steps_in(queue: str) -> list[StoredJob]:
            pages = self._listings.within(queue, window, window)
            return [stored for page in pages for stored in page if stored.depends_on]

        for steps in self._listings.across(steps_in, sorted(self._listings.listed_in_motion)):
            self._candidates.update((stored.id, stored) for stored in steps)

    def _continuations(self, jobs: Mapping[str, Job]) -> list[Job]:
        later = list(self._bulk.parse_all(self._waiters_of(jobs)).values())
        return list(continuations(later, jobs))

    def _search_other_times(self, jobs: Mapping[str, Job], window: Window, finished: bool) -> bool:
        """Gives whether the search was whole. A step behind an unfinished one is blocked."""
        listed_jobs, is_whole = list_unfinished(self._listings, only_blocked=not finished)
        self._candidates.update((stored.id, stored) for stored in listed_jobs)
        if self._listings.partly_listed and any(job.succeeded for job in jobs.values()):
            self._candidates |= read_steps_between(self._requests, self._candidates, jobs, window)
        return is_whole

    def _may_have_missed(self, finished: bool) -> bool:
        """Whether a flow could be called done while a step that was not found is unfinished."""
        return finished and self._exhaustive and not self._searched_all[finished]

    def _old_steps(self, jobs: Iterable[Job]) -> dict[str, Job]:
        """Steps of chains that took so long that the broker would have deleted any after them."""
        if not self._bulk.chain_steps:
            return {}
        lifetime, now = self._rules.blocked_lifetime, self._requests.now()
        return {
            job.key: job
            for job in jobs
            if job.key in self._bulk.chain_steps
            and lifetime
            and job.created_at
            and (job.ended_at if job.state == "completed" and job.ended_at else now)
            - job.created_at
            > lifetime
        }

    def _expiry_notes(self, old_steps: Mapping[str, Job], awaited: set[str]) -> list[Finding]:
        late = [job for key, job in old_steps.items() if key not in awaited]
        if not (late and (lifetime := self._rules.blocked_lifetime)):
            return []
        message = (
            f"Any steps after {some_jobs(late)} may have been deleted: the broker deletes a step "
            f"that is still blocked after {span(lifetime)}. {self._rules.lifetime_note}"
        ).strip()
        return [ReadGap.LATER_STEPS.note(message, (job.key for job in late))]

    def _waiters_of(self, jobs: Collection[str]) -> dict[str, StoredJob]:
        waiters: defaultdict[str, list[StoredJob]] = defaultdict(list)
        for key, stored in self._candidates.items():
            if key not in jobs:
                for needed in stored.depends_on:
                    waiters[needed].append(stored)
        found: dict[str, StoredJob] = {}
        reached = list(jobs)
        for key in reached:
            for stored in waiters.pop(key, ()):
                found[stored.id] = stored
                reached.append(stored.id)
        return found

    def _strays(self, jobs: Mapping[str, Job], window: Window) -> dict[str, StoredJob]:
        """Steps made with ours that follow a removed step, which may have followed ours."""
        if not any(job.state == "completed" for job in jobs.values()):
            return {}
        return {
            key: stored
            for key, stored in self._candidates.items()
            if key not in jobs
            and is_chain_step(stored)
            and window.first <= stored.created_at <= window.last
            and any(needed not in self._candidates for needed in stored.depends_on)
        }

    def _caveats(self, jobs: Mapping[str, Job], chained: bool) -> list[Finding]:
        if not self._exhaustive:
            message = (
                "The search for later steps reached its limit or could not read some jobs, so "
                "steps after the last one shown may be missing."
            )
            return [ReadGap.CAP.note(message)]
        if chained and any(job.succeeded for job in jobs.values()) and self._forgets_queues():
            message = (
                "Bunqueue 2.8 does not list queues that hold only completed jobs, "
                "so later steps that completed in other queues may be missing."
            )
            return [ReadGap.LATER_STEPS.note(message, severity="info")]
        return []

    def _forgets_queues(self) -> bool:
        try:
            return self._requests.is_version_2_8
        except FAILED_READ:
            return True


def _as_listed(states: Collection[State] | None) -> set[str] | None:
    """A paused queue lists its ready jobs under `paused`."""
    if states is None:
        return None
    return {*states} if READY.isdisjoint(states) else {*states, "paused"}


def _is_in(job: Job, states: Collection[State] | None) -> bool:
    return states is None or job.state in states or job.state == "unavailable"


def _shares(counts: Mapping[str, Mapping[str, int]], limit: int) -> list[_Share]:
    shares = []
    for state in _WORST_STATES_FIRST:
        # Small queues first, so that one long backlog does not use up the limit.
        for size, queue in sorted((n[state], name) for name, n in counts.items() if state in n):
            if limit > 0:
                shares.append(_Share(queue, state, size, min(size, limit)))
                limit -= size
    return shares


def _awaited(jobs: Iterable[Job]) -> set[str]:
    return {key for job in jobs for key in job.depends_on}


def _may_be_awaited(jobs: Iterable[Job]) -> bool:
    """A job outside any parent's flow, or one that waits for more than its children."""
    return any(
        job.parent is None and (not job.children or not set(job.depends_on) <= set(job.children))
        for job in jobs
        if job.created_at
    )


def _is_linked(stored: StoredJob) -> bool:
    """True as well if a link field is absent, so that the snapshot is reported as malformed."""
    if stored.parent_id or stored.children_ids or stored.depends_on or is_chain_step(stored):
        return True
    return isinstance(stored, IrregularJob) and stored.may_have_links


def _stray_notes(strays: list[str], severity: Severity) -> list[Finding]:
    if not strays:
        return []
    message = (
        "This flow may have more steps, after a step that was removed. These jobs were created "
        "at the same moment and follow a removed step: "
        f"{listed([one_line(key, 60) for key in strays])}."
    )
    return [ReadGap.LATER_STEPS.note(message, severity=severity)]
