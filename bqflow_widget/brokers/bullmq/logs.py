"""A job's log, of which only the end is read."""

from collections.abc import Sequence

from bqflow_widget.flow.job import LogLine
from bqflow_widget.flow.wording import count

MAX_LOG_LINES = 1000


def log_from(last: Sequence[str], total: int) -> tuple[LogLine, ...]:
    if total > MAX_LOG_LINES:
        last = [f"({count(total - MAX_LOG_LINES, 'earlier line')} not read)", *last]
    return tuple(LogLine(message=line) for line in last)
