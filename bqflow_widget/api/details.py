"""What `Broker.details` gives."""

from typing import Any, NamedTuple

from bqflow_widget.flow.job import Job, LogLine
from bqflow_widget.flow.masking import masked_repr


class JobDetails(NamedTuple):
    job: Job
    logs: tuple[LogLine, ...]
    raw: Any
    """The broker's own record, as JSON data."""

    def __repr__(self) -> str:
        return masked_repr(self)
