"""The public face of a run, compared with earlier ones."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import overload

from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import UNFINISHED
from bqflow_widget.flow.pipelines import ANY
from bqflow_widget.flow.snapshot import StageTimes
from bqflow_widget.flow.timing.own_time import OWN_PHASE_WORDS, is_notably_longer
from bqflow_widget.flow.timing.stages import median_of, total_of
from bqflow_widget.flow.timing.usual import Stage, compare_stages, duration_of, is_unusual
from bqflow_widget.flow.wording import count, one_line, span

_STAGES_SHOWN = 20
_STAGES_IN_THE_SUMMARY = 2


class Comparison(Sequence[Stage]):
    """A flow's stages, those that lost the most time first. Get one from `history.compare`."""

    def __init__(self, analysis: Analysis) -> None:
        self._snapshot = snapshot = analysis.snapshot
        stages, self._new = compare_stages(analysis.graph) if snapshot.earlier_runs else ([], [])
        self._stages = tuple(stages)
        self._durations = [r.duration for r in snapshot.earlier_runs if r.duration is not None]

    @property
    def runs(self) -> int:
        """How many earlier runs it rests on."""
        return len(self._snapshot.earlier_runs)

    @property
    def slower(self) -> tuple[Stage, ...]:
        return tuple(stage for stage in self._stages if stage.slower)

    @property
    def duration(self) -> timedelta | None:
        """Of the whole run, so far."""
        return duration_of(self._snapshot)

    @property
    def usual_duration(self) -> timedelta | None:
        return median_of(self._durations) if self._durations else None

    @property
    def is_slower(self) -> bool:
        """Whether a stage is slower, or the run as a whole."""
        return bool(self.slower) or self._is_long()

    @property
    def summary(self) -> str:
        if not self.runs:
            return "No earlier run to compare with."
        runs = count(self.runs, "earlier run")
        if any(run.by_shape for run in self._snapshot.earlier_runs):
            runs += " with the same queues and shape"
        if not self.is_slower:
            return f"No stage is slower than in {runs}."
        return " ".join([f"Slower than {runs}{self._whole_run()}.", *self._reasons()])

    @overload
    def __getitem__(self, index: int) -> Stage: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Stage, ...]: ...
    def __getitem__(self, index: int | slice) -> Stage | tuple[Stage, ...]:
        return self._stages[index]

    def __len__(self) -> int:
        return len(self._stages)

    def __repr__(self) -> str:
        head = ["stage", "queue", "took", "usually", "ratio", "time lost"]
        rows = [
            [
                *(one_line(text, 40) for text in (stage.name, stage.queue)),
                *map(span, (stage.now, stage.usual)),
                f"{stage.ratio:.1f}×",
                OWN_PHASE_WORDS[stage.phase] if stage.slower else "",
            ]
            for stage in self._stages[:_STAGES_SHOWN]
        ]
        return f"{self.summary}\n\n{text_table([head, *rows])}" if rows else self.summary

    def _is_long(self) -> bool:
        duration = self.duration
        return bool(duration and self._durations and is_unusual(duration, self._durations))

    def _whole_run(self) -> str:
        duration, usual = self.duration, self.usual_duration
        if duration is None or usual is None or not self._is_long():
            return " in some stages" if len(self.slower) > 1 else " in one stage"
        goes_on = any(job.state in UNFINISHED for job in self._snapshot.jobs.values())
        return f": {span(duration)}{' so far' if goes_on else ''}, usually {span(usual)}"

    def _reasons(self) -> Iterator[str]:
        slower, usual = self.slower, self.usual_duration or timedelta()
        yield from map(_lost, slower[:_STAGES_IN_THE_SUMMARY])
        if more := slower[_STAGES_IN_THE_SUMMARY:]:
            yield f"{count(len(more), 'more stage')} {'are' if more[1:] else 'is'} slower."
        new = [each for each in self._new[:1] if is_notably_longer(usual + total_of(each), usual)]
        for stage in new:
            yield f"{_called(stage)} is new, and took {span(total_of(stage))}."
        if not (slower or new):
            yield "No single stage accounts for it."


def _lost(stage: Stage) -> str:
    now, usual = stage.phases[stage.phase], stage.usual_phases[stage.phase]
    spent = f"spent {span(now)} {OWN_PHASE_WORDS[stage.phase]}"
    what = f"ran for {span(now)}" if stage.phase == "running" else spent
    return f"{_called(stage)} {what} (usually {span(usual) if usual else 'none'})."


def _called(stage: Stage | StageTimes) -> str:
    if stage.name in ("", ANY):
        return f"A job in {one_line(stage.queue, 60)}"
    return one_line(stage.name, 60)
