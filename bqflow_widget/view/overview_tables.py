"""The parts of an overview as tables of text, for a cell's output and for a terminal."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from bqflow_widget.flow.job import BLOCKED, State
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.problem_wording import size_words, time_words
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.wording import one_line, span

_COUNTED: tuple[State, ...] = ("active", "delayed", BLOCKED, "failed")
_NOT_KNOWN = "?"


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def problem_table(problems: Sequence[ProblemSummary]) -> Table:
    rows = [
        (
            each.status,
            one_line(each.headline, 160),
            one_line(each.queue or "", 40),
            size_words(each),
            time_words(each),
            one_line(each.hint),
        )
        for each in problems
    ]
    return _table(("Status", "Problem", "Queue", "Affects", "When", "What to do"), rows)


def queue_table(queues: Sequence[QueueOverview]) -> Table:
    columns = (
        *("Queue", "Waiting", "Active", "Delayed", "Blocked", "Failed", "Workers"),
        *("Oldest wait", "Added/min", "Finished/min", "Limits"),
    )
    return _table(columns, list(map(_queue_cells, queues)))


def scheduler_table(schedulers: Sequence[Scheduler]) -> Table:
    rows = [
        (
            one_line(each.id, 60),
            one_line(each.queue, 40),
            one_line(each.schedule, 60),
            each.status,
            _next_run(each),
            each.last_outcome or "",
        )
        for each in schedulers
    ]
    return _table(("Scheduler", "Queue", "Schedule", "Status", "Next run", "Last run"), rows)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Without the columns that are empty."""
    used = [place for place in range(len(columns)) if any(row[place] for row in rows)]
    return Table([columns[n] for n in used], [[row[n] for n in used] for row in rows])


def _queue_cells(queue: QueueOverview) -> tuple[str, ...]:
    counts = [queue.ready, *(queue.counts.get(state, 0) for state in _COUNTED)]
    return (
        one_line(queue.name, 40),
        *(f"{number:,}" if queue.counts else _NOT_KNOWN for number in counts),
        _NOT_KNOWN if queue.workers is None else f"{queue.workers:,}",
        "" if queue.oldest_ready is None else span(queue.oldest_ready),
        _pace(queue.added_per_minute),
        _pace(queue.finished_per_minute),
        ", ".join(filter(None, ["paused" if queue.paused else "", queue.limits])),
    )


def _pace(per_minute: float | None) -> str:
    if per_minute is None:
        return ""
    return f"{per_minute:.1f}" if 0 < per_minute < 10 else f"{per_minute:,.0f}"


def _next_run(scheduler: Scheduler) -> str:
    if scheduler.overdue:
        return f"{span(scheduler.overdue)} late"
    if scheduler.next_run is None:
        return ""
    left = scheduler.next_run - scheduler.read_at
    return f"in {span(left)}" if left > timedelta() else "now"
