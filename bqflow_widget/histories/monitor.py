"""Repeats the pass over a broker, and between passes records the flows that events announce."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple

from bqflow_widget.errors import AuthError, BqflowError, Cancelled, HistoryError
from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.problems import find_problems
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.histories.capture import Capture
from bqflow_widget.histories.earlier_runs import usual_times
from bqflow_widget.histories.event_log import EventLog
from bqflow_widget.histories.pass_listing import without_backlog_gaps
from bqflow_widget.histories.queries import Queries
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.listener import FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS
from bqflow_widget.reading.survey import survey

_TICK_SECONDS = 0.05
_NEW_JOBS_AT_ONCE = 200
# The monitor leaves half of the request budget unused, after a first burst.
_SHARE_OF_BUDGET = 0.5
_BURST_SECONDS = 5.0


class PassOverview(NamedTuple):
    survey: Survey
    problems: tuple[ProblemSummary, ...]
    began_at: datetime
    """By the broker's clock."""

    @property
    def queues(self) -> tuple[QueueOverview, ...]:
        return self.survey.queues

    @property
    def complete(self) -> bool:
        return is_whole(self.survey.notes)


class Pass(NamedTuple):
    changed: int = 0
    """Flows with a new version, since the last pass."""
    missed: int = 0
    """Jobs of flows that came and went unrecorded, since the last pass."""
    notes: tuple[Finding, ...] = ()
    error: BqflowError | None = None
    """Why the broker could not be read, or else why the history could not be written."""
    overview: PassOverview | None = None
    """None only if the broker could not be read."""


class Monitor:
    def __init__(
        self, queries: Queries, backend: Backend, task: Task, *, payloads: bool, limit: int
    ) -> None:
        self._queries, self._backend, self._task = queries, backend, task
        self._payloads, self._limit = payloads, limit
        self.events = EventLog(backend)
        self._changed: set[int] = set()
        self._spent, self._paid_until = backend.budget_spent, 0.0

    def passes(self, every: float) -> Generator[Pass, None, None]:
        """Until the task is cancelled. Only credentials that never worked end it with an error."""
        retry, has_worked = FIRST_RETRY_SECONDS, False
        with closing(self.events), suppress(Cancelled):
            while True:
                started = time.monotonic()
                result = self._pass()
                if isinstance(result.error, AuthError) and not has_worked:
                    raise result.error
                yield result
                if result.error:
                    self._task.sleep(min(retry, every))
                    retry = min(2 * retry, LONGEST_RETRY_SECONDS)
                else:
                    retry, has_worked = FIRST_RETRY_SECONDS, True
                    # A slow pass is followed by a rest as long, to spare the broker.
                    self._follow_until(max(started + every, 2 * time.monotonic() - started))

    def _pass(self) -> Pass:
        try:
            self._task.sleep(self._owed())
            overview_once = cache(self._overview)
            try:
                capture = self._capture()
                changed, notes = capture.everything(self._limit, lambda: overview_once().survey)
            except HistoryError as error:  # Alarms and metrics go on without the history.
                return Pass(error=error, overview=overview_once())
            self._changed.update(changed)
            overview, notes = overview_once(), without_backlog_gaps(notes)
        except Cancelled:
            raise
        except BqflowError as error:
            return Pass(error=error)
        result = Pass(len(self._changed), self.events.missed, tuple(notes), overview=overview)
        self._changed.clear()
        self.events.turn_over()
        return result

    def _overview(self) -> PassOverview:
        began_at = self._backend.reader(self._task).now()
        usual = usual_times(self._queries, self._backend.source.address)
        found = survey(self._backend, self._task, limit=self._limit, usual=usual)
        return PassOverview(found, tuple(find_problems(found)), began_at)

    def _follow_until(self, end: float) -> None:
        while (left := end - time.monotonic()) > 0:
            self._task.sleep(min(left, _TICK_SECONDS))
            if self._owed() > 0 or not (keys := self.events.take_added(_NEW_JOBS_AT_ONCE)):
                continue
            try:
                changed = self._capture().new_flows(keys)
            except Cancelled:
                raise
            except BqflowError:
                return  # The pass will say what is wrong.
            self._changed.update(changed)

    def _capture(self) -> Capture:
        parts = self._queries, self._backend, self._task
        return Capture(*parts, payloads=self._payloads, events=self.events)

    def _owed(self) -> float:
        """The seconds to wait before the next request."""
        now, spent = time.monotonic(), self._backend.budget_spent
        self._paid_until = max(self._paid_until, now) + (spent - self._spent) / _SHARE_OF_BUDGET
        self._spent = spent
        return self._paid_until - now - _BURST_SECONDS / _SHARE_OF_BUDGET
