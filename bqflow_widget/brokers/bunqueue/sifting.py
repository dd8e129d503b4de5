"""Finds the jobs that will never run, though their queues may be healthy.

The broker cannot filter, so every unfinished job is listed. Only the links of blocked jobs are
kept, and each job that is listed after them is ticked off as one that they may wait for.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter

from bqflow_widget.brokers.bunqueue.dependencies import Dependencies, Waiter, ttl_end
from bqflow_widget.brokers.bunqueue.job_fields import IrregularJob, StoredJob, stored_job
from bqflow_widget.brokers.bunqueue.listing import SHORT_PAGE
from bqflow_widget.brokers.bunqueue.places import Place, Places, total_size
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import BLOCKED, READY
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count

# In the order that jobs pass through them, so that one which moves on is not missed.
_PENDING = ("delayed", "paused", "prioritized", "waiting", "active")
# For HTTP and for TCP.
_MOST_SINGLES = {False: 100, True: 1000}
_MOST_IN_DOUBT = {False: 100, True: 600}
_MOST_LISTED_BY_TIME = 200_000
_MOST_LISTED_FOR_BRANCHES = 5000
_FLOW_SPAN_MS = 2000
_PAGE = 2000

Pages = Iterator[list[StoredJob]]


class Sifting:
    """One pass over the broker, which gives suspects in the queues `own`."""

    def __init__(self, requests: Requests, places: Places, own: Sequence[str]) -> None:
        self._requests, self._places = requests, places
        self._own = dict.fromkeys(own)
        self._others = [queue for queue in requests.queues() if queue not in self._own]
        self._dependencies = Dependencies()
        self._now_ms = requests.now().timestamp() * 1000
        self._deadlines: dict[str, float] = {}
        self._unseen: set[str] = set()
        """The keys that are awaited, and have not been found yet."""
        self._completed: set[str] = set()
        """The keys that are awaited, and have completed."""
        self._unlisted_queues = [*own, *self._others]
        self.has_all_blocked = False
        self.scanned = self.total = 0
        self.notes: list[Finding] = []

    def pages(
        self,
        lifetime: timedelta | None,
        groups_seen: Collection[Place],
        keeps_completed: Callable[[], bool],
    ) -> Pages:
        """`lifetime` is that of a blocked job. `keeps_completed` is asked only if it matters."""
        own = list(self._own)
        blocked = self._places.of([*own, *self._others], [BLOCKED])
        pending = self._places.of(own, _PENDING)
        self.total = total_size([*blocked, *pending])
        lifetime_ms = lifetime.total_seconds() * 1000 if lifetime else math.inf
        expired: set[str] = set()
        for page in self._places.pages(blocked):
            self._dependencies.add_blocked(page, lifetime_ms)
            expired.update(stored.id for stored in page if ttl_end(stored) <= self._now_ms)
            self.scanned += len(page)
            yield [stored for stored in page if _is_malformed(stored) and stored.queue in self._own]
        self.has_all_blocked = True

        index = self._dependencies.blocked
        waiters = [waiter for waiter in index.values() if waiter.queue in self._own]
        self._deadlines = self._dependencies.deadlines()
        self._unseen = {key for waiter in waiters for key in waiter.needs if key not in index}
        strays = [each for each in waiters if each.parent and each.parent not in index]
        for whole in (True, False):
            places = [place for place in pending if (place in groups_seen) is whole]
            for page in self._listed(places):
                strays += [Waiter.of(s) for s in page if s.parent_id and s.parent_id not in index]
                yield [stored for stored in page if self._is_suspect(stored, not whole)]
        self._unlisted_queues = self._others
        yield from self._look_for_unseen(waiters)
        self.scanned = self.total  # On a busy broker, the counts were never exact.

        wrong = expired | self._dependencies.held_by_cycles()
        sure, in_doubt = self._with_unmet_needs(waiters, wrong)
        yield from self._still_blocked(sure)
        yield from self._orphans(strays)
        most = _MOST_IN_DOUBT[self._requests.on_tcp]
        if len(in_doubt) > most and not keeps_completed():
            self.notes.append(_doubt_note(len(in_doubt), most))
            in_doubt = sorted(in_doubt, key=attrgetter("created_at"))[:most]
        yield from self._still_blocked(in_doubt)

    def may_be_blocked(self, key: str) -> bool:
        return not self.has_all_blocked or key in self._dependencies.blocked

    def later_jobs(self, keys: Collection[str], branches_since: float | None) -> list[StoredJob]:
        """The jobs that come after these. A tree's other branches were added `branches_since`."""
        if branches_since is not None:
            self._add_branches(branches_since - _FLOW_SPAN_MS)
        later = self._dependencies.followers(keys)
        return [stored for page in self._read_again(later) for stored in page]

    def _add_branches(self, since: float) -> None:
        """They decide no status, so a long list is passed over."""
        queues, self._unlisted_queues = self._unlisted_queues, []
        places = [
            *self._places.of(queues, _PENDING),
            *self._places.of([*self._own, *self._others], ["failed", "completed"]),
        ]
        room, chosen = _MOST_LISTED_FOR_BRANCHES, []
        for place in sorted(places, key=attrgetter("size")):
            if (room := room - max(place.size, SHORT_PAGE // 10)) >= 0:
                chosen.append(place)
        for page in self._places.pages(chosen):
            self._note_followers([stored for stored in page if stored.created_at >= since])

    def _listed(self, places: Sequence[Place]) -> Pages:
        for page in self._places.pages(places):
            self._unseen.difference_update([stored.id for stored in page])
            self._note_followers(page)
            self.scanned += len(page)
            yield page

    def _note_followers(self, page: list[StoredJob]) -> None:
        for stored in page:
            if stored.depends_on and stored.depends_on != stored.children_ids:
                self._dependencies.add(stored)

    def _is_suspect(self, stored: StoredJob, group_unseen: bool) -> bool:
        if _is_malformed(stored) or (group_unseen and stored.group_id is not None):
            return True
        if stored.ttl is not None and ttl_end(stored) <= max(self._now_ms, stored.run_at):
            return True
        return stored.state == "delayed" and stored.run_at > self._deadlines.get(
            stored.id, math.inf
        )

    def _look_for_unseen(self, waiters: Sequence[Waiter]) -> Pages:
        """Lists other places until the rest are few enough to ask for. Its pages are empty."""
        unseen, few = self._unseen, _MOST_SINGLES[self._requests.on_tcp]
        if len(unseen) > few:
            elsewhere = self._places.of(self._others, _PENDING)
            self.total += total_size(elsewhere)
            yield from ([] for _ in self._listed(elsewhere))
            self._unlisted_queues = []
        if len(unseen) > few:
            first = min(each.created_at for each in waiters if not unseen.isdisjoint(each.needs))
            for page in self._since(first - _FLOW_SPAN_MS, ["failed", "completed"]):
                self._tick_off([stored for stored in page if stored.id in unseen])
                yield []
                if len(unseen) <= few:
                    break
        if len(unseen) <= few:
            self._tick_off(_present(self._requests.jobs(sorted(unseen))))

    def _orphans(self, strays: Sequence[Waiter]) -> Pages:
        """Of the jobs whose parent was not listed as blocked, those whose parent is gone."""
        parents = {each.parent for each in strays if each.parent}
        few = _MOST_SINGLES[self._requests.on_tcp]
        if len(parents) > few:
            # They were added after the blocked jobs were listed, or have failed or been released.
            first = min(each.created_at for each in strays) - _FLOW_SPAN_MS
            for page in self._since(first, [BLOCKED, "failed", "completed"]):
                parents.difference_update(stored.id for stored in page)
                yield []
                if len(parents) <= few:
                    break
        if len(parents) <= few:
            parents -= {stored.id for stored in _present(self._requests.jobs(sorted(parents)))}
        for page in self._read_again([each for each in strays if each.parent in parents]):
            yield from _in_parts([stored for stored in page if stored.state != "completed"])

    def _since(self, created_at: float, states: Sequence[str]) -> Pages:
        places = self._places.of([*self._own, *self._others], states)
        yield from self._places.pages([place for place in places if place.size <= SHORT_PAGE])
        room = _MOST_LISTED_BY_TIME
        for place in (place for place in places if place.size > SHORT_PAGE):
            for page in self._places.since(place, created_at):
                yield page
                if (room := room - len(page)) <= 0:
                    return

    def _tick_off(self, found: Sequence[StoredJob]) -> None:
        self._unseen.difference_update(stored.id for stored in found)
        self._completed.update(stored.id for stored in found if stored.state == "completed")

    def _with_unmet_needs(
        self, waiters: Sequence[Waiter], wrong: Collection[str]
    ) -> tuple[list[Waiter], list[Waiter]]:
        """Those that nothing will release, and those that wait for a removed job among others.

        A job that was removed when it completed looks the same as one that was cancelled.
        """
        gone = self._unseen
        ended = gone | self._completed
        sure, in_doubt = [], []
        for waiter in waiters:
            if waiter.key in wrong or ended.issuperset(waiter.needs):
                sure.append(waiter)
            elif not gone.isdisjoint(waiter.needs):
                in_doubt.append(waiter)
        return sure, in_doubt

    def _still_blocked(self, waiters: Sequence[Waiter]) -> Pages:
        """On a busy broker, many were released while the other jobs were listed."""
        for page in self._read_again(waiters):
            yield from _in_parts([s for s in page if s.state == BLOCKED or _is_malformed(s)])

    def _read_again(self, waiters: Sequence[Waiter]) -> Pages:
        unread = {waiter.key: waiter for waiter in waiters}
        if 0 < len(unread) <= _MOST_SINGLES[self._requests.on_tcp]:
            found = _present(self._requests.jobs(list(unread)))
            yield [stored for stored in found if unread.pop(stored.id, None)]
            # A crowded broker denies the ids of blocked jobs, and only lists them.
            unread = {key: each for key, each in unread.items() if each.state == BLOCKED}
        by_place = grouped(unread.values(), attrgetter("queue", "state"))
        for (queue, state), own in by_place.items():
            keys, first = {each.key for each in own}, min(each.created_at for each in own)
            for place in self._places.of([queue], [state, "paused"] if state in READY else [state]):
                for page in self._places.since(place, first) if keys else ():
                    found = [stored for stored in page if stored.id in keys]
                    keys.difference_update(stored.id for stored in found)
                    yield found
                    if not keys:
                        break


def _in_parts(jobs: list[StoredJob]) -> Pages:
    return (jobs[n : n + _PAGE] for n in range(0, len(jobs) or 1, _PAGE))


def _is_malformed(stored: StoredJob) -> bool:
    return type(stored) is IrregularJob and bool(stored.fault)


def _present(answers: Mapping[str, object]) -> list[StoredJob]:
    return [stored_job(raw) for raw in answers.values() if isinstance(raw, dict | StoredJob)]


def _doubt_note(found: int, read: int) -> Finding:
    """It leaves the answer complete: with removeOnComplete, a healthy broker always has these."""
    message = (
        f"{count(found - read, 'blocked job')} with a removed child went unchecked: only the "
        f"oldest {read:,} were opened. removeOnComplete removes children too, and each of these "
        "jobs still waits for others. If its child was cancelled, it will show as stuck once the "
        "others have finished."
    )
    return Finding(code="sampled", severity="warning", message=message)
