"""Picks the few jobs of a queue whose verdicts show whether the rest are held up."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.brokers.bunqueue.places import SHORT_LIST, Place, Places, total_size
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Finding

_STATES = ("active", "paused", "prioritized", "waiting", "delayed", BLOCKED)
# The verdict asks two questions about each.
_MOST_GROUPS = 1000

_due = attrgetter("run_at")
_Groups = dict[tuple[str, bool, str], StoredJob]
"""By queue, whether the job is delayed, and group."""


class Representatives:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.seen_whole: set[Place] = set()
        """The places in which every group was seen."""
        self.notes: list[Finding] = []

    def pages(
        self, queues: Sequence[str], *, delays_end_unseen: bool
    ) -> Iterator[tuple[list[StoredJob], int, int]]:
        """Each with how many jobs it and those before it stand for, and how many all do.

        With `delays_end_unseen`, a job is still listed as delayed when it has come due.
        """
        places = self._places.of(queues, _STATES)
        done, total = 0, total_size(places)
        samples = self._places.listings.across(
            self._sample, places, lambda place: (place.queue, min(place.size, SHORT_LIST))
        )
        groups: _Groups = {}
        for place, sample in zip(places, samples, strict=True):
            pages: Iterable[list[StoredJob]] = [sample]
            if place.size <= SHORT_LIST:
                self.seen_whole.add(place)
            elif _hides_more(place, sample, delays_end_unseen):
                self.seen_whole.add(place)
                pages = self._places.newest_first(place)
            chosen: list[StoredJob] = []
            for page in pages:
                if place.state == "active":
                    yield page, done, total
                    continue
                chosen = _ends(place.state, [*chosen, *page])
                if place.state != BLOCKED:
                    _keep_oldest_of_groups(page, groups)
                yield [], done, total
            done += place.size
            yield chosen, done, total
        if len(groups) > _MOST_GROUPS:
            message = (
                f"Of {len(groups):,} groups with waiting jobs, only the {_MOST_GROUPS:,} that "
                "have waited longest were checked for a pause or a rate limit."
            )
            self.notes.append(ReadGap.CAP.note(message))
        yield sorted(groups.values(), key=_due)[:_MOST_GROUPS], total, total

    def _sample(self, place: Place) -> list[StoredJob]:
        if place.state == "active" and place.size > SHORT_LIST:
            return []
        return self._places.ends(place, both=place.state not in (BLOCKED, "delayed"))


def _hides_more(place: Place, sample: list[StoredJob], delays_end_unseen: bool) -> bool:
    """Whether a long list must be read whole. The broker sorts it only by creation time."""
    if place.state == "active" or (place.state == "delayed" and delays_end_unseen):
        return True
    return place.state != BLOCKED and any(stored.group_id is not None for stored in sample)


def _ends(state: str, jobs: list[StoredJob]) -> list[StoredJob]:
    if not jobs or state == BLOCKED:
        return jobs[:1]
    if state == "delayed":
        return [min(jobs, key=_due)]
    orders = (_due, attrgetter("created_at"), lambda job: (-job.priority, job.run_at))
    ends = (pick(jobs, key=order) for order in orders for pick in (min, max))
    return list({stored.id: stored for stored in ends}.values())


def _keep_oldest_of_groups(page: list[StoredJob], oldest: _Groups) -> None:
    for stored in page:
        if stored.group_id is not None:
            group = stored.queue, stored.state == "delayed", str(stored.group_id)
            oldest[group] = min(oldest.get(group, stored), stored, key=_due)
