"""What a survey keeps of the jobs that wait for others, and what follows from that alone."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import attrgetter
from sys import intern

from msgspec import Struct

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob


class Waiter(Struct, gc=False):
    """What a survey keeps of a linked job. Times are in epoch milliseconds."""

    key: str
    queue: str
    state: str
    created_at: float
    parent: str | None
    needs: tuple[str, ...]
    deadline: float
    """When the broker gives up on the job."""

    @classmethod
    def of(cls, stored: StoredJob, deadline: float = math.inf) -> "Waiter":
        place = intern(stored.queue), intern(stored.state)
        links = stored.parent_id, stored.depends_on
        return cls(stored.id, *place, stored.created_at, *links, deadline)


class Dependencies:
    def __init__(self) -> None:
        self.blocked: dict[str, Waiter] = {}
        self._followers: defaultdict[str, list[Waiter]] = defaultdict(list)

    def add_blocked(self, page: Iterable[StoredJob], lifetime_ms: float) -> None:
        for stored in page:
            deadline = min(ttl_end(stored), stored.created_at + lifetime_ms)
            self.blocked[stored.id] = self.add(stored, deadline)

    def add(self, stored: StoredJob, deadline: float = math.inf) -> Waiter:
        waiter, needs = Waiter.of(stored, deadline), stored.depends_on
        if needs != stored.children_ids:  # A child has a link to its parent.
            for key in set(needs).difference(stored.children_ids):
                self._followers[key].append(waiter)
        return waiter

    def followers(self, keys: Collection[str]) -> list[Waiter]:
        """The other jobs that come after these, directly or not, with no link that leads there."""
        found: dict[str, Waiter] = {}
        reached = list(keys)
        for key in reached:
            for waiter in self._followers.get(key, ()):
                if waiter.key not in keys and waiter.key not in found:
                    found[waiter.key] = waiter
                    reached.append(waiter.key)
        return list(found.values())

    def deadlines(self) -> dict[str, float]:
        """For each awaited job, the first deadline among all that wait for it, directly or not."""
        found: dict[str, float] = {}
        for first in sorted(self.blocked.values(), key=attrgetter("deadline")):
            reached = [first]
            for waiter in reached:
                for key in waiter.needs:
                    if key not in found:
                        found[key] = first.deadline
                        if key in self.blocked:
                            reached.append(self.blocked[key])
        return found

    def held_by_cycles(self) -> set[str]:
        """The keys that are left when every job that could be released has been."""
        blocked = self.blocked
        unmet: dict[str, int] = {}
        waiters: defaultdict[str, list[str]] = defaultdict(list)
        for waiter in blocked.values():
            for key in waiter.needs:
                if key in blocked:
                    unmet[waiter.key] = unmet.get(waiter.key, 0) + 1
                    waiters[key].append(waiter.key)
        released = [key for key in waiters if key not in unmet]
        for done in released:
            for key in waiters.get(done, ()):
                unmet[key] -= 1
                if not unmet[key]:
                    released.append(key)
        return {key for key, left in unmet.items() if left}


def ttl_end(stored: StoredJob) -> float:
    return stored.created_at + stored.ttl if isinstance(stored.ttl, int | float) else math.inf
