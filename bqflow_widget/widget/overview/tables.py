"""The overview's queues and schedulers, as tables that can be sorted."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar

from bqflow_widget.api.problem import Problem
from bqflow_widget.flow.job import State
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.wording import count, one_line, span
from bqflow_widget.view.styles import Tone
from bqflow_widget.widget import messages

T = TypeVar("T")

_STATUS_TONES: dict[str, Tone] = {"overdue": "red", "stopped": "red", "running": "blue"}


class Order(NamedTuple):
    title: str
    descending: bool


class Column(NamedTuple, Generic[T]):
    title: str
    value: Callable[[T], Any]
    """What it is sorted by. None is not known, and sorts last."""
    cell: Callable[[T], messages.Cell]
    is_number: bool = False
    tip: str = ""


def table(
    columns: Sequence[Column[T]], rows: Sequence[T], order: Order, most: int
) -> messages.Table:
    """A column that is empty in every row is left out, unless the rows are sorted by it."""
    value = next(column.value for column in columns if column.title == order.title)
    known = sorted((r for r in rows if value(r) is not None), key=value, reverse=order.descending)
    shown = [*known, *(row for row in rows if value(row) is None)][:most]
    used = [
        column
        for column in columns
        if column.title == order.title or any(column.cell(row)["text"] for row in rows)
    ]
    return {
        "columns": [{"title": c.title, "tip": c.tip, "is_number": c.is_number} for c in used],
        "rows": [[column.cell(row) for column in used] for row in shown],
        "sorted_by": order.title,
        "descending": order.descending,
    }


def queue_columns(problems: Sequence[Problem]) -> list[Column[QueueOverview]]:
    of_queue = Counter(problem.queue for problem in problems)
    # A queue ranks as its worst problem does.
    rank = {each.queue: place for place, each in reversed(list(enumerate(problems)))}

    def status(queue: QueueOverview) -> messages.Cell:
        if number := of_queue[queue.name]:
            return _cell(count(number, "problem"), "red", "problems", queue.name)
        return _cell("" if queue.counts else "not read", "amber")

    def in_state(title: str, state: State) -> Column[QueueOverview]:
        return _numbers(title, lambda queue: queue.counts.get(state), f"Jobs in {state}")

    def limits(queue: QueueOverview) -> str:
        return ", ".join(filter(None, ["paused" if queue.paused else "", queue.limits]))

    return [
        _words("Queue", lambda queue: queue.name),
        Column("Status", lambda queue: rank.get(queue.name), status),
        _numbers(
            "Waiting", lambda q: q.ready if q.counts else None, "Waiting and prioritized jobs"
        ),
        in_state("Active", "active"),
        in_state("Delayed", "delayed"),
        in_state("Blocked", "waiting-children"),
        in_state("Failed", "failed"),
        in_state("Done", "completed"),
        _numbers("Workers", lambda queue: queue.workers, "Workers that are connected"),
        Column(
            "Oldest wait",
            lambda queue: queue.oldest_ready,
            lambda queue: _cell("" if queue.oldest_ready is None else span(queue.oldest_ready)),
            True,
            "How long the oldest ready job has waited",
        ),
        _numbers("Added/min", lambda queue: queue.added_per_minute, "Jobs added a minute"),
        _numbers("Finished/min", lambda queue: queue.finished_per_minute, "Jobs finished a minute"),
        Column(
            "Limits",
            lambda queue: limits(queue) or None,
            lambda queue: _cell(limits(queue), "amber" if queue.paused else None),
        ),
    ]


def scheduler_columns() -> list[Column[Scheduler]]:
    def status(scheduler: Scheduler) -> messages.Cell:
        late = f", {span(scheduler.overdue)} late" if scheduler.overdue else ""
        return _cell(scheduler.status + late, _STATUS_TONES.get(scheduler.status))

    def next_run(scheduler: Scheduler) -> messages.Cell:
        if scheduler.next_run is None:
            return _cell("")
        left = scheduler.next_run - scheduler.read_at
        return _cell(f"in {span(left)}" if left > timedelta() else f"{span(left)} ago")

    def last_run(scheduler: Scheduler) -> messages.Cell:
        error = scheduler.last_run.error if scheduler.last_run else None
        words = ": ".join(filter(None, [scheduler.last_outcome, error]))
        return _cell(words, "red" if scheduler.last_outcome == "failed" else None)

    return [
        Column(
            "Scheduler", lambda s: s.id, lambda s: _cell(s.id, None, "scheduler", scheduler_key(s))
        ),
        Column("Status", lambda s: (not s.problem, s.last_outcome != "failed", s.status), status),
        _words("Queue", lambda scheduler: scheduler.queue),
        _words("Schedule", lambda scheduler: scheduler.schedule),
        Column("Next run", lambda scheduler: scheduler.next_run, next_run),
        Column("Last run", lambda scheduler: scheduler.last_outcome, last_run),
    ]


def scheduler_key(scheduler: Scheduler) -> str:
    """Two queues may each have a scheduler of one id."""
    return json.dumps([scheduler.queue, scheduler.id])


def _cell(
    text: str, tone: Tone | None = None, link: messages.CellLink = "", target: str = ""
) -> messages.Cell:
    return {"text": one_line(text), "tone": tone, "link": link, "target": target}


def _words(title: str, value: Callable[[T], str]) -> Column[T]:
    return Column(title, lambda row: value(row).casefold(), lambda row: _cell(value(row)))


def _numbers(title: str, value: Callable[[T], float | None], tip: str) -> Column[T]:
    def cell(row: T) -> messages.Cell:
        if (number := value(row)) is None:
            return _cell("")
        text = f"{number:,.0f}" if number >= 10 else f"{round(number, 1):g}"
        return _cell(text, None if number else "grey")

    return Column(title, value, cell, True, tip)
