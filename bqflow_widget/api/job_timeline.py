"""The public face of a search's matches on one timeline."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, overload

from bqflow_widget.export.disk import PathLike, text_or_file
from bqflow_widget.export.gantt import draw_rows
from bqflow_widget.export.svg import svg_image
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.coverage import Coverage, Covered
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.timing.sequence import GAP_WORDS, JobSequence, TimelineStep
from bqflow_widget.flow.verdict.values import Verdict
from bqflow_widget.flow.wording import (
    called,
    clock,
    count,
    one_line,
    sentences,
    some_jobs,
    span,
    title_of,
)
from bqflow_widget.view.html import cell_output, html_table
from bqflow_widget.view.sequence_chart import SequenceChart

_COLUMNS = ("Job", "Key", "State", "Started", "Took", "Gap before it")


class JobTimeline(Covered, Sequence[TimelineStep]):
    """Jobs in the order in which they ran. A notebook shows a Gantt chart.

    Get one from `jobs.timeline()`.
    """

    def __init__(self, sequence: JobSequence, coverage: Coverage) -> None:
        self._sequence = sequence
        self._coverage = coverage | Coverage(tuple(sequence.notes))

    @property
    def duration(self) -> timedelta:
        """From the first job's creation to the last job's end, or else to when it was read."""
        return self._sequence.duration

    @property
    def verdict(self) -> Verdict | None:
        """That of the last job's flow, unless an earlier job's flow is worse off.

        None if there are no jobs, or the broker deleted the last job before it was seen to succeed.
        """
        return deciding[1] if (deciding := self._sequence.deciding) else None

    @property
    def trace_ids(self) -> tuple[str, ...]:
        """The jobs' traces, each once, the earliest first."""
        return tuple(dict.fromkeys(filter(None, (step.job.trace_id for step in self))))

    @property
    def summary(self) -> str:
        return self._sequence.summary

    @overload
    def to_svg(self, path: None = None) -> str: ...
    @overload
    def to_svg(self, path: PathLike) -> Path: ...
    def to_svg(self, path: PathLike | None = None) -> str | Path:
        """The Gantt chart: as text, or written to `path`."""
        chart = chart_of(self)
        return text_or_file(
            draw_rows(chart.rows(), chart.axis, self._sequence.origin, self.summary), path
        )

    def __len__(self) -> int:
        return len(self._sequence.steps)

    @overload
    def __getitem__(self, index: int) -> TimelineStep: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[TimelineStep, ...]: ...
    def __getitem__(self, index: int | slice) -> TimelineStep | tuple[TimelineStep, ...]:
        return self._sequence.steps[index]

    def __repr__(self) -> str:
        table = ["", text_table([_COLUMNS, *self._rows()])] if self else []
        return "\n".join([*self._preface(), *table])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        picture = [svg_image(self.to_svg(), self.summary)] if self else []
        html = cell_output(self._preface(), *picture, html_table(_COLUMNS, self._rows()))
        return {"text/plain": repr(self), "text/html": html}

    def _preface(self) -> list[str]:
        lines = []
        if verdict := self.verdict:
            lines.append(f"{verdict.status.upper()}  {sentences(*outcome_words(self))}")
            lines += [f"What to do: {verdict.hint}"] * bool(verdict.hint)
        return [*lines, self.summary, *trace_words(self), *(note.message for note in self.notes)]

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (count(item, "more job"), *[""] * (len(_COLUMNS) - 1))
            if isinstance(item, int)
            else _cells(item)
            for item in chart_of(self).shown()
        ]


def chart_of(timeline: JobTimeline) -> SequenceChart:
    return SequenceChart(timeline._sequence)


def deciding_job(timeline: JobTimeline) -> Job | None:
    """The job whose flow has the timeline's verdict."""
    return deciding[0] if (deciding := timeline._sequence.deciding) else None


def outcome_words(timeline: JobTimeline) -> tuple[str, str]:
    """A headline and its detail. Nothing on a broker says whether another job should follow."""
    verdict = timeline.verdict
    if verdict is None:
        return "", ""
    last = timeline[-1].job
    if verdict.status != "done" or not last.succeeded or verdict.deleted_failures:
        return verdict.headline.rstrip(".") + ".", verdict.detail
    detail = "No later job matches." if timeline.complete else "Later jobs may be missing."
    if failed := [step.job for step in timeline if step.job.has_failed]:
        detail = f"Before it, {some_jobs(failed)} failed. {detail}"
    return f"The last job, {called(last)}, completed.", detail


def trace_words(timeline: JobTimeline) -> list[str]:
    traces = timeline.trace_ids
    if len(traces) > 1:
        return [f"The jobs are in {count(len(traces), 'trace')}. The first is {traces[0]}."]
    return [f"Trace {trace}" for trace in traces]


def _cells(step: TimelineStep) -> tuple[str, ...]:
    job = step.job
    return (
        one_line(title_of(job), 30),
        one_line(job.key, len(job.key) + 1),
        job.state,
        clock(step.start) if step.start else "",
        span(step.end - step.start) if step.start and step.end else "",
        f"{span(step.gap)} {GAP_WORDS[step.gap_cause]}" if step.gap_cause else "",
    )
