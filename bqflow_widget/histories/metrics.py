"""What a monitor has seen, for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import os_reason
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST
from bqflow_widget.histories.monitor import Pass
from bqflow_widget.histories.queries import Queries


class Metrics(Collector):
    """A scrape reads nothing. No label holds job text, so their number is bounded."""

    def __init__(self, queries: Queries, address: str, host: str, port: int) -> None:
        self.undelivered = 0
        self._queries, self._address = queries, address
        self._flows: Counter[tuple[str, str]] = Counter()
        self._up, self._passed_at, self._missed = False, 0.0, 0
        self._complete = False
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            reason = os_reason(error)
            raise InvalidInput(f"Could not serve metrics on {host}:{port}: {reason}.") from None

    def update(self, result: Pass) -> None:
        self._up = False
        if result.error:
            return
        flows = Counter((f.status, f.cause or "") for f in self._queries.unfinished(self._address))
        # A series that was seen stays, at zero, so that an alert on it can end.
        zeros = [*self._flows, *((status, "") for status in STATUSES_WORST_FIRST)]
        counts: Counter[tuple[str, str]] = Counter(dict.fromkeys(zeros, 0))
        counts.update(flows)
        counts["done", ""] = self._queries.count_done(self._address)
        self._complete = Coverage(result.notes).complete
        self._flows, self._up, self._passed_at = counts, True, time.time()
        self._missed += result.missed

    def collect(self) -> Iterator[Metric]:
        flows = GaugeMetricFamily(
            "bqflow_flows", "Flows on the broker.", labels=["status", "cause"]
        )
        for labels, number in self._flows.items():
            flows.add_metric(labels, number)
        yield flows
        yield GaugeMetricFamily("bqflow_up", "Whether the last pass succeeded.", int(self._up))
        yield GaugeMetricFamily(
            "bqflow_complete", "Whether the counts are of every flow.", int(self._complete)
        )
        yield GaugeMetricFamily(
            "bqflow_last_pass_timestamp_seconds", "When a pass last succeeded.", self._passed_at
        )
        yield CounterMetricFamily("bqflow_missed_jobs", "Came and went unread.", self._missed)
        yield GaugeMetricFamily("bqflow_undelivered", "Messages to try again.", self.undelivered)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
