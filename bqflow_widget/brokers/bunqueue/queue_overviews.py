"""Each queue's row in the overview."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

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
_BETWEEN_TALLIES = timedelta(seconds=1)

_Rates = tuple[float | None, float | None]


def read_overviews(
    requests: Requests, places: Places, finder: FactFinder, names: Sequence[str]
) -> list[QueueOverview]:
    facts, summed = finder.of_queues(names)
    # The summary of all queues leaves out blocked jobs.
    own = places.counts(list(summed))
    counts = {name: _counts(summed.get(name), own.get(name, {}), facts[name]) for name in names}
    in_use = [name for name in names if any(counts[name].values()) or facts[name].workers]
    rates: dict[str, _Rates] = {name: (0, 0) for name in names if counts[name]}
    rates |= dict.fromkeys(in_use, (None, None))
    in_use.sort(key=lambda name: (facts[name].active or 0, facts[name].ready or 0), reverse=True)
    rates |= _rates(requests, finder, {name: facts[name] for name in in_use[:_MOST_TIMED_QUEUES]})
    now = requests.now()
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


def _rates(
    requests: Requests, finder: FactFinder, queues: Mapping[str, QueueFacts]
) -> dict[str, _Rates]:
    """Added and finished a minute."""
    found = finder.activity_in(dict.fromkeys(queues, ()), PATIENCE, requests.now())
    seen = {name: own for name, own in found.items() if not isinstance(own, Gap)}
    # Jobs that are removed as they complete are in no listing, so only two counts give the rates.
    hidden = [name for name, own in seen.items() if own.tally or own.untraced or _is_unlisted(own)]
    rates: dict[str, _Rates] = {
        name: (own.added_per_minute or 0, own.per_minute or 0) for name, own in seen.items()
    }
    rates |= dict.fromkeys(hidden, (None, None))
    served = [name for name in hidden if queues[name].workers or queues[name].active]
    if not served:
        return rates
    first = requests.ask_all({name: tally_of(requests, name) for name in served})
    requests.task.sleep(_BETWEEN_TALLIES.total_seconds())
    second = requests.ask_all({name: tally_of(requests, name) for name in served})
    for name in served:
        if isinstance(old := first[name], Tally) and isinstance(new := second[name], Tally):
            looks = (Activity(read_at=tally.at, tally=tally) for tally in (old, new))
            if counted := with_counted_rates(*looks):
                rates[name] = counted.added_per_minute, counted.per_minute
    return rates


def _is_unlisted(activity: Activity) -> bool:
    """TCP tells that a job completed lately, though none is listed."""
    is_recent = activity.moved_at and activity.read_at - activity.moved_at < PATIENCE
    return bool(is_recent and not activity.arrivals and not activity.per_minute)
