"""A broker's problems, queues and losses, as series with bounded labels and no job text."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.overview.affected import FAILURES
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.histories.metric_labels import OTHER, LabelLimit, queue_label
from bqflow_widget.histories.monitor import PassOverview

MOST_QUEUES = 200
MOST_ERRORS_OF_A_QUEUE = 10
RECENT = timedelta(minutes=15)


def gauge(
    name: str, meaning: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float | None]
) -> Metric:
    """A value that could not be seen has no series, since 0 would be a claim."""
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, value)
    return family


class ProblemSeries:
    """A series that ends resolves its alert, so it ends only once a pass has ruled it out."""

    def __init__(self, every: float) -> None:
        # A failure must still be recent when the next pass finds it.
        self._recent = max(RECENT, timedelta(seconds=2 * every))
        self._problems: list[ProblemSummary] = []
        self._queues = LabelLimit[str](MOST_QUEUES)
        self._errors: dict[str, LabelLimit[str]] = {}

    def update(self, overview: PassOverview, now: float) -> list[Metric]:
        self._problems = [*overview.problems, *_not_ruled_out(self._problems, overview)]
        series = self._by_labels(now)
        read_at = overview.survey.captured_at

        def is_failing(problem: ProblemSummary) -> bool:
            if problem.cause not in FAILURES or problem.last_seen is None:
                return False
            return problem.ongoing or read_at - problem.last_seen <= self._recent

        def each_series(
            name: str, meaning: str, value: Callable[[list[ProblemSummary]], float]
        ) -> Metric:
            values = {labels: value(own) for labels, own in series.items()}
            return gauge(name, meaning, ["queue", "cause", "error_group"], values)

        return [
            each_series(
                "bqflow_problem_jobs",
                "Jobs that have this problem.",
                lambda own: sum(each.count for each in own),
            ),
            each_series(
                "bqflow_problem_flows",
                "Flows that this problem blocks or has failed.",
                lambda own: len({root for each in own for root in each.roots}),
            ),
            each_series(
                "bqflow_problem_failing",
                "Whether jobs have failed in this way recently.",
                lambda own: any(map(is_failing, own)),
            ),
        ]

    def _by_labels(self, now: float) -> Mapping[tuple[str, ...], list[ProblemSummary]]:
        by_queue = grouped(self._problems, lambda each: queue_label(each.queue))
        queues = self._queues.admit(by_queue, now)
        self._errors = {
            queue: self._errors.get(queue) or LabelLimit(MOST_ERRORS_OF_A_QUEUE) for queue in queues
        }
        errors = {
            queue: limit.admit(
                [each.error.id for each in by_queue.get(queue, ()) if each.error], now
            )
            for queue, limit in self._errors.items()
        }

        def labels(problem: ProblemSummary) -> tuple[str, ...]:
            queue, error = queue_label(problem.queue), problem.error.id if problem.error else ""
            return (
                queue if queue in queues else OTHER,
                problem.cause,
                error if not error or error in errors.get(queue, ()) else OTHER,
            )

        return grouped(self._problems, labels)


def _not_ruled_out(
    earlier: Iterable[ProblemSummary], overview: PassOverview
) -> Iterator[ProblemSummary]:
    """The earlier problems that this pass did not find, but may have overlooked."""
    found = {each.id for each in overview.problems}
    counts = {queue.name: queue.counts for queue in overview.queues if queue.counts}
    unjudged = {key for each in overview.problems if each.status == "unknown" for key in each.keys}
    cut = {each.queue for each in overview.problems if each.at_least}
    for problem in earlier:
        if problem.id in found:
            continue
        if problem.queue is None:
            is_unread = not (overview.complete or counts)
        elif problem.queue not in counts:
            is_unread = not overview.complete
        else:
            is_unread = problem.cause in FAILURES and problem.queue in cut
        if is_unread or (problem.status != "unknown" and not unjudged.isdisjoint(problem.keys)):
            yield problem


class QueueSeries:
    def __init__(self) -> None:
        self._queues = LabelLimit[str](MOST_QUEUES)

    def update(self, overview: PassOverview, now: float) -> list[Metric]:
        troubled = {problem.queue for problem in overview.problems}
        ranked = sorted(overview.queues, key=lambda q: (q.name not in troubled, -q.ready, q.name))
        named = self._queues.admit((queue_label(queue.name) for queue in ranked), now)
        series = grouped(
            ranked, lambda queue: label if (label := queue_label(queue.name)) in named else OTHER
        )
        jobs: Counter[tuple[str, ...]] = Counter()
        for label, queues in series.items():
            for queue in queues:
                jobs.update({(label, state): number for state, number in queue.counts.items()})

        def each_queue(
            name: str,
            meaning: str,
            value: Callable[[QueueOverview], float | None],
            merge: Callable[[list[float]], float] = sum,
        ) -> Metric:
            values: dict[tuple[str, ...], float | None] = {}
            for label, queues in series.items():
                known = [number for number in map(value, queues) if number is not None]
                values[label,] = merge(known) if known else None
            return gauge(name, meaning, ["queue"], values)

        return [
            gauge("bqflow_queue_jobs", "Jobs in this state.", ["queue", "state"], jobs),
            each_queue("bqflow_queue_workers", "Connected workers.", lambda q: q.workers),
            each_queue("bqflow_queue_paused", "Whether it is paused.", lambda q: q.paused, max),
            each_queue(
                "bqflow_queue_oldest_ready_seconds",
                "How long the oldest ready job has waited for a worker.",
                _oldest_ready_seconds,
                max,
            ),
        ]


def _oldest_ready_seconds(queue: QueueOverview) -> float | None:
    if queue.oldest_ready is not None:
        return queue.oldest_ready.total_seconds()
    return 0 if queue.counts and not queue.ready else None


class _Loss(NamedTuple):
    at: float
    labels: tuple[str, ...]
    number: int


class LossSeries:
    """A gauge, since Prometheus sees no increase in a counter that is new with its first loss."""

    def __init__(self) -> None:
        self._losses: deque[_Loss] = deque()
        self._queues = LabelLimit[str](MOST_QUEUES)

    def update(self, by_kind: Mapping[str, Mapping[str, int]], now: float) -> Metric:
        """`by_kind` has the new losses of each kind, by queue."""
        for kind, by_queue in by_kind.items():
            named = self._queues.admit(map(queue_label, by_queue), now)
            for queue, number in by_queue.items():
                label = queue_label(queue) if queue_label(queue) in named else OTHER
                self._losses.append(_Loss(now, (label, kind), number))
        while self._losses and now - self._losses[0].at > RECENT.total_seconds():
            self._losses.popleft()
        recent: Counter[tuple[str, ...]] = Counter()
        for loss in self._losses:
            recent[loss.labels] += loss.number
        meaning = "Jobs or flows that left the broker without succeeding, in the last 15 minutes."
        return gauge("bqflow_recent_losses", meaning, ["queue", "kind"], recent)
