"""What is wrong on a whole broker, with its queues and schedulers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar, overload

from markupsafe import Markup

from bqflow_widget.api.door import Door
from bqflow_widget.api.problem import Problem
from bqflow_widget.export.overview_frames import (
    PROBLEM_COLUMNS,
    QUEUE_COLUMNS,
    SCHEDULER_COLUMNS,
    frame_of,
)
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.coverage import Coverage, Covered
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem_wording import totals
from bqflow_widget.flow.overview.problems import find_problems, worst_status
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.verdict.values import Status
from bqflow_widget.flow.wording import clock, count
from bqflow_widget.view.html import FullRow, cell_output, html_table
from bqflow_widget.view.overview_tables import Table, problem_table, queue_table, scheduler_table

if TYPE_CHECKING:
    import pandas

T = TypeVar("T", bound=Problem | QueueOverview | Scheduler)

_ROWS_SHOWN = 30


class _Layout(NamedTuple):
    noun: str
    table: Callable[..., Table]
    columns: Mapping[str, str]


_PROBLEMS = _Layout("problem", problem_table, PROBLEM_COLUMNS)
_QUEUES = _Layout("queue", queue_table, QUEUE_COLUMNS)
_SCHEDULERS = _Layout("scheduler", scheduler_table, SCHEDULER_COLUMNS)


class OverviewPart(Sequence[T]):
    """The problems, queues or schedulers of an overview, worst first."""

    def __init__(self, items: Iterable[T], layout: _Layout) -> None:
        self._items, self._layout = tuple(items), layout

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each, in this order."""
        return frame_of((item.row() for item in self._items), self._layout.columns)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "OverviewPart[T]": ...
    def __getitem__(self, index: int | slice) -> "T | OverviewPart[T]":
        if isinstance(index, slice):
            return OverviewPart(self._items[index], self._layout)
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OverviewPart | list | tuple) and self._items == tuple(other)

    def __hash__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        if not self:
            return f"No {self._layout.noun}s."
        table = self._layout.table(self._items[:_ROWS_SHOWN])
        return "\n".join([text_table([table.columns, *table.rows]), *self._rest()])

    def _repr_html_(self) -> str:
        return cell_output([] if self else [repr(self)], self._html_table())

    def _html_table(self) -> Markup:
        table = self._layout.table(self._items[:_ROWS_SHOWN])
        return html_table(table.columns, [*table.rows, *map(FullRow, self._rest())])

    def _rest(self) -> list[str]:
        hidden = len(self) - _ROWS_SHOWN
        return [f"and {count(hidden, f'more {self._layout.noun}')}"] if hidden > 0 else []


class Overview(Covered):
    """A broker at one moment. Get one from `broker.overview()`."""

    def __init__(self, survey: Survey, door: Door) -> None:
        self._survey, self._door = survey, door
        self._coverage = Coverage(survey.notes)

    @cached_property
    def problems(self) -> OverviewPart[Problem]:
        flows = {each.snapshot.root: each for each in self._survey.flows}
        problems = (
            Problem._of(each, tuple(flows[root] for root in each.roots), self._coverage, self._door)
            for each in find_problems(self._survey)
        )
        return OverviewPart(problems, _PROBLEMS)

    @cached_property
    def queues(self) -> OverviewPart[QueueOverview]:
        """Those with a problem come first, then those with the most jobs waiting."""
        ranks = {each.queue: rank for rank, each in reversed(list(enumerate(self.problems)))}
        last = len(self.problems)
        queues = sorted(
            self._survey.queues,
            key=lambda each: (ranks.get(each.name, last), -each.ready, each.name),
        )
        return OverviewPart(queues, _QUEUES)

    @cached_property
    def schedulers(self) -> OverviewPart[Scheduler]:
        schedulers = sorted(
            self._survey.schedulers, key=lambda each: (not each.problem, each.queue, each.id)
        )
        return OverviewPart(schedulers, _SCHEDULERS)

    @property
    def status(self) -> Status:
        """That of the worst problem. With none it is `done`, or `unknown` if this is incomplete."""
        return worst_status(self.problems, is_complete=self.complete)

    @property
    def complete(self) -> bool:
        """False if a problem may be missing, or may be larger than it shows."""
        return self._coverage.complete and not self.partial

    @property
    def partial(self) -> bool:
        """True of those that `so_far` is given, while the reading goes on."""
        return self._survey.partial

    @property
    def queue(self) -> str | None:
        """The only queue that was read, if one was named."""
        return self._survey.queue

    @property
    def captured_at(self) -> datetime:
        return self._survey.captured_at

    @property
    def headline(self) -> str:
        return totals(self.problems, self._survey)

    def __repr__(self) -> str:
        return "\n\n".join(["\n".join(self._preface()), *map(repr, filter(None, self._parts()))])

    def _repr_html_(self) -> str:
        return cell_output(self._preface(), *[part._html_table() for part in self._parts()])

    def _parts(
        self,
    ) -> tuple[OverviewPart[Problem], OverviewPart[QueueOverview], OverviewPart[Scheduler]]:
        return self.problems, self.queues, self.schedulers

    def _preface(self) -> list[str]:
        return [
            f"{self.headline}. As of {clock(self.captured_at)}.",
            *[note.message for note in self.notes],
        ]
