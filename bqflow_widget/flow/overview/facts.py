"""What a survey of a whole broker read. Its problems are computed from this alone."""

from dataclasses import dataclass
from datetime import datetime

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.snapshot import Count, Finding, Source


class UnreadJobs(Value):
    """The rest of a line that one cause holds up as a whole."""

    queue: str
    like: str
    """The key of a job of that line which was read."""
    count: Count
    """From the queue's counts."""


@dataclass(frozen=True)
class Survey:
    source: Source
    captured_at: datetime
    queue: str | None = None
    """The only queue that was surveyed, if one was named."""
    flows: tuple[Analysis, ...] = ()
    """Those that are failed, stuck or unknown, and that no replay has replaced."""
    plain: tuple[Analysis, ...] = ()
    """Jobs in no flow, as one snapshot a queue. Of its verdict, only the blockers apply."""
    unread: tuple[UnreadJobs, ...] = ()
    queues: tuple[QueueOverview, ...] = ()
    schedulers: tuple[Scheduler, ...] = ()
    """Worst first."""
    notes: tuple[Finding, ...] = ()
    partial: bool = False
    """The survey is still going on."""
