"""A flow as the explorer gets it from a history."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.history import History, queries_of
from bqflow_widget.histories.entries import KeptFlow

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Version


class HistoryFlow(Flow):
    """One version of a run, with the list of all its versions."""

    outage = ""
    """Why the broker did not answer, if that is why the history did."""

    def __init__(self, flow: Flow, run: KeptFlow, versions: Sequence["Version"]) -> None:
        super().__init__(analysis_of(flow).snapshot)
        self.run, self.versions = run, versions
        self.index = max(sum(each.at <= flow.captured_at for each in versions) - 1, 0)


def read_from_history(
    history: History,
    job_id: str,
    queue: str | None = None,
    broker: Broker | None = None,
    at: datetime | None = None,
) -> HistoryFlow:
    queries = queries_of(history)
    flow = history.flow(job_id, at, queue=queue, broker=broker)
    found, _ = queries.locate(job_id, queue, broker.address if broker else None, at)
    return HistoryFlow(flow, queries.flows_by_id([found])[0], queries.versions(found))
