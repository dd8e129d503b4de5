"""A Gantt chart of jobs that need not share a flow, as values. A long gap has a row of its own."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from bqflow_widget.flow.job import FIRST_TIME
from bqflow_widget.flow.timing.sequence import GAP_WORDS, JobSequence, TimelineStep
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.wording import called, count, one_line, span, title_of
from bqflow_widget.view.styles import STATES, shown_state
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import (
    NO_TIMES,
    Row,
    bar_between,
    job_bars,
    job_sentences,
    running_time,
    whole_axis,
)

_FIRST_SHOWN, _LAST_SHOWN = 10, 30
_LEAST_GAP = timedelta(milliseconds=100)
_LEAST_GAP_WIDTH = 0.04


class SequenceChart:
    def __init__(self, sequence: JobSequence) -> None:
        self._sequence = sequence
        self.origin = sequence.origin or FIRST_TIME
        self.axis: Axis = whole_axis(sequence.lives.values(), self.origin)

    def shown(self) -> list[TimelineStep | int]:
        """The first and last steps, and the one with the verdict. A number counts the others."""
        steps, deciding = self._sequence.steps, self._sequence.deciding
        items: list[TimelineStep | int] = []
        for place, step in enumerate(steps):
            is_deciding = deciding is not None and step.job.key == deciding[0].key
            if is_deciding or not _FIRST_SHOWN <= place < len(steps) - _LAST_SHOWN:
                items.append(step)
            elif isinstance(items[-1], int):
                items[-1] += 1
            else:
                items.append(1)
        return items

    def rows(self) -> list[Row]:
        """A row that is not a job's has an empty id."""
        rows: list[Row] = []
        has_waiting = False
        for item in self.shown():
            if isinstance(item, int):
                rows.append(_between(count(item, "more job"), "", count(item, "more job")))
                continue
            # The jobs that have not started all wait in the same gap.
            rows += [] if has_waiting else self._gap_row(item)
            rows.append(self._job_row(item))
            has_waiting = item.start is None
        return rows

    def _job_row(self, step: TimelineStep) -> Row:
        job, life = step.job, self._sequence.lives[step.job.key]
        look, ran, title = STATES[shown_state(job)], running_time(life), title_of(job)
        error = error_text(job)
        return Row(
            id=job.key,
            is_group=False,
            depth=0,
            symbol=look.symbol,
            tone=look.tone,
            title=one_line(title, 60),
            aside=one_line(job.id if title == job.queue else job.queue, 60),
            critical=False,
            ran="" if ran is None else span(ran),
            description=". ".join([*job_sentences(job, life), *[f"Error: {error}"] * bool(error)]),
            bars=job_bars(life, self.origin, self.axis),
            note="" if life else NO_TIMES,
        )

    def _gap_row(self, step: TimelineStep) -> Iterator[Row]:
        if step.gap_cause is None or step.gap < _LEAST_GAP:
            return
        until = step.start or self._sequence.lives[step.job.key][-1].end
        left, right = self._place(until - step.gap), self._place(until)
        if right - left >= _LEAST_GAP_WIDTH:
            cause = GAP_WORDS[step.gap_cause]
            words = f"No job ran for {span(step.gap)}, while {called(step.job)} was {cause}"
            row = _between(f"{span(step.gap)} gap", cause, words)
            yield row._replace(bars=[bar_between("gap", left, right, tip=words)])

    def _place(self, moment: datetime) -> float:
        return self.axis.place((moment - self.origin).total_seconds())


def _between(title: str, aside: str, description: str) -> Row:
    return Row(
        id="",
        is_group=False,
        depth=0,
        symbol="⋮",
        tone="grey",
        title=title,
        aside=aside,
        critical=False,
        ran="",
        description=description,
        bars=[],
        note="",
    )
