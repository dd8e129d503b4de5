"""A flow as the explorer gets it from an investigation."""

from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.investigations.entries import Entry


class RecordedFlow(Flow):
    def __init__(self, flow: Flow, entry: Entry) -> None:
        super().__init__(analysis_of(flow).snapshot)
        self.entry = entry


def with_its_entry(reading: Reading[Flow]) -> Flow:
    return RecordedFlow(reading.value, reading.entry) if reading.entry else reading.value
