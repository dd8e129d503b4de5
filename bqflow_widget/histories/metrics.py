"""Serves what a monitor has seen to Prometheus. prometheus_rules.yml has the alerts on it."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bqflow_widget.errors import HistoryError, InvalidInput
from bqflow_widget.export.disk import os_reason
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST
from bqflow_widget.histories.alarms.losses import Losses
from bqflow_widget.histories.metric_series import LossSeries, ProblemSeries, QueueSeries, gauge
from bqflow_widget.histories.monitor import Pass
from bqflow_widget.histories.queries import Queries


class Metrics(Collector):
    """A scrape reads nothing, and gets the whole of one pass."""

    def __init__(
        self, queries: Queries, address: str, host: str, port: int, every: float = 30.0
    ) -> None:
        self.undelivered = 0
        self.count_error: HistoryError | None = None
        """Why the flows could not be counted after the last pass."""
        self._queries, self._address, self._every = queries, address, every
        self._problems, self._queues, self._losses = (
            ProblemSeries(every),
            QueueSeries(),
            LossSeries(),
        )
        self._flows: Counter[tuple[str, ...]] = Counter()
        self._last_problems: list[Metric] = []
        self._passed_at, self._read_at, self._missed = 0.0, 0.0, 0
        self._recent_losses = self._losses.update({}, time.monotonic())
        self._families = list(self._about_monitor(is_up=False, is_complete=False))
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            reason = os_reason(error)
            raise InvalidInput(f"Could not serve metrics on {host}:{port}: {reason}.") from None

    def update(self, result: Pass) -> None:
        """While the broker is out of reach, its problems stay, so that no alert is resolved."""
        overview, now, queues, is_up = result.overview, time.monotonic(), [], False
        self.count_error = None
        if overview:
            self._last_problems = self._problems.update(overview, now)
            queues, self._read_at = self._queues.update(overview, now), time.time()
        if not result.error:
            self._missed += result.missed
            try:
                self._flows, is_up, self._passed_at = self._count_flows(), True, time.time()
            except HistoryError as error:
                self.count_error = error
        is_complete = bool(overview and overview.complete) and Coverage(result.notes).complete
        reached = "Whether the last pass could read the broker."
        self._families = [
            *self._about_monitor(is_up=is_up, is_complete=is_complete),
            GaugeMetricFamily("bqflow_broker_up", reached, overview is not None),
            *self._last_problems,
            *queues,
        ]

    def count_losses(self, losses: Losses) -> None:
        """After every pass, so that earlier losses expire."""
        by_kind = {
            "failed-jobs": Counter(each.job.queue for each in losses.failures),
            "unfinished-flows": Counter(flow.queue for flow in losses.flows),
            "unfinished-jobs": Counter(losses.emptied)
            | Counter(each.job.queue for each in losses.children),
        }
        self._recent_losses = self._losses.update(by_kind, time.monotonic())

    def collect(self) -> Iterator[Metric]:
        yield from self._families
        yield self._recent_losses
        yield GaugeMetricFamily("bqflow_undelivered", "Messages to try again.", self.undelivered)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _count_flows(self) -> Counter[tuple[str, ...]]:
        # A series that was seen stays, at zero, so that an alert on it can end.
        zeros = [*self._flows, *((status, "") for status in STATUSES_WORST_FIRST)]
        counts: Counter[tuple[str, ...]] = Counter(dict.fromkeys(zeros, 0))
        counts.update((f.status, f.cause or "") for f in self._queries.unfinished(self._address))
        counts["done", ""] = self._queries.count_done(self._address)
        return counts

    def _about_monitor(self, *, is_up: bool, is_complete: bool) -> Iterator[Metric]:
        yield gauge("bqflow_flows", "Flows on the broker.", ["status", "cause"], self._flows)
        yield CounterMetricFamily("bqflow_missed_jobs", "Came and went unread.", self._missed)
        for name, meaning, value in [
            ("up", "Whether the last pass succeeded.", is_up),
            ("complete", "Whether the last pass read everything.", is_complete),
            ("last_pass_timestamp_seconds", "When a pass last succeeded.", self._passed_at),
            ("last_read_timestamp_seconds", "When the broker was last read.", self._read_at),
            ("last_attempt_timestamp_seconds", "When a pass last ended at all.", time.time()),
            ("pass_interval_seconds", "The time between passes.", self._every),
        ]:
            yield GaugeMetricFamily(f"bqflow_{name}", meaning, value)
