"""Each queue's row in the overview."""

import time
from collections.abc import Mapping, Sequence

from bqflow_widget.brokers.bunqueue.facts import FactFinder
from bqflow_widget.brokers.bunqueue.places import Places
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.traffic import tally_of
from bqflow_widget.flow.job import BLOCKED, State
from bqflow_widget.flow.overview.queues import COUNTED_STATES, QueueOverview
from bqflow_widget.flow.snapshot import PATIENCE, Activity, Gap, QueueFacts, Tally
from bqflow_widget.reading.tallies import with_counted_rates

_MOST_TIMED_QUEUES = 40
"""The rates cost several requests for each queue, so only the busiest queues get them."""
_SECONDS_BETWEEN_TALLIES = 1

_Rates = tuple[float | None, float | None]


class QueueOverviews:
    def __init__(self, requests: Requests, places: Places, finder: FactFinder) -> None:
        self._requests, self._places, self._finder = requests, places, finder
        self._tallies: dict[str, Tally] = {}
        self._tallied_at = 0.0

    def read(self, names: Sequence[str]) -> list[QueueOverview]:
        facts, summed = self._finder.of_queues(names)
        # The summary of all queues leaves out blocked jobs.
        own = self._places.counts(list(summed))
        counts = {name: _counts(summed.get(name), own.get(name, {}), facts[name]) for name in names}
        in_use = [name for name in names if any(counts[name].values()) or facts[name].workers]
        rates: dict[str, _Rates] = {name: (0, 0) for name in names if counts[name]}
        rates |= dict.fromkeys(in_use, (None, None))
        in_use.sort(
            key=lambda name: (facts[name].active or 0, facts[name].ready or 0), reverse=True
        )
        rates |= self._rates({name: facts[name] for name in in_use[:_MOST_TIMED_QUEUES]})
        now = self._requests.now()
        return [
            QueueOverview(
                name=name,
                read_at=now,
                counts=counts[name],
                facts=facts[name],
                added_per_minute=rates.get(name, (None, None))[0],
                finished_per_minute=rates.get(name, (None, None))[1],
            )
            for name in names
        ]

    def with_counted_rates(self, queues: Sequence[QueueOverview]) -> list[QueueOverview]:
        """Counts again, and waits only if little time has passed since `read`."""
        requests, first = self._requests, self._tallies
        if first and (wait := self._tallied_at + _SECONDS_BETWEEN_TALLIES - time.monotonic()) > 0:
            requests.task.sleep(wait)
        rates = {}
        for name, new in self._tally(list(first)).items():
            looks = (Activity(read_at=tally.at, tally=tally) for tally in (first[name], new))
            if counted := with_counted_rates(*looks):
                rates[name] = {
                    "added_per_minute": counted.added_per_minute,
                    "finished_per_minute": counted.per_minute,
                }
        return [each.model_copy(update=rates.get(each.name)) for each in queues]

    def _rates(self, queues: Mapping[str, QueueFacts]) -> dict[str, _Rates]:
        """Added and finished a minute."""
        found = self._finder.recent_activity(list(queues), self._requests.now())
        seen = {name: own for name, own in found.items() if not isinstance(own, Gap)}
        # Jobs that are removed as they complete are in no listing, so only counts give the rates.
        hidden = [n for n, own in seen.items() if own.tally or own.untraced or _is_unlisted(own)]
        self._tallies = self._tally([n for n in hidden if queues[n].workers or queues[n].active])
        self._tallied_at = time.monotonic()
        rates: dict[str, _Rates] = {
            name: (own.added_per_minute or 0, own.per_minute or 0) for name, own in seen.items()
        }
        return rates | dict.fromkeys(hidden, (None, None))

    def _tally(self, names: Sequence[str]) -> dict[str, Tally]:
        answers = self._requests.ask_all({name: tally_of(self._requests, name) for name in names})
        return {name: own for name, own in answers.items() if isinstance(own, Tally)}


def _counts(
    summed: Mapping[str, int] | None, own: Mapping[str, int], facts: QueueFacts
) -> dict[State, int]:
    if summed is None:  # A queue that has only a cron is not listed.
        is_unread = any(gap.kind == "queues-failed" for gap in facts.unseen)
        return {} if is_unread else dict.fromkeys(COUNTED_STATES, 0)
    counts = {state: summed.get(state, 0) for state in COUNTED_STATES}
    counts["waiting"] += summed.get("paused", 0)
    counts[BLOCKED] = own.get(BLOCKED, 0)
    return counts


def _is_unlisted(activity: Activity) -> bool:
    """TCP tells that a job completed lately, though none is listed."""
    is_recent = activity.moved_at and activity.read_at - activity.moved_at < PATIENCE
    return bool(is_recent and not activity.arrivals and not activity.per_minute)
