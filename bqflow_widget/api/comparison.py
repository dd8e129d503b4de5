"""The public face of a run, compared with earlier ones."""

from collections.abc import Sequence
from datetime import timedelta
from typing import overload

from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.timing.usual import Stage, compare_stages
from bqflow_widget.flow.wording import count, listed, one_line, span

_STAGES_SHOWN = 20


class Comparison(Sequence[Stage]):
    """A flow's stages, those that lost the most time first. Get one from `history.compare`."""

    def __init__(self, analysis: Analysis) -> None:
        self._runs = len(analysis.snapshot.earlier_runs)
        self._stages = tuple(compare_stages(analysis.graph)) if self._runs else ()

    @property
    def runs(self) -> int:
        """How many earlier runs it rests on."""
        return self._runs

    @property
    def slower(self) -> tuple[Stage, ...]:
        return tuple(stage for stage in self._stages if stage.slower)

    @property
    def summary(self) -> str:
        if not self._stages:
            return "No earlier run to compare with."
        runs = count(self._runs, "earlier run")
        if not self.slower:
            return f"No stage is slower than in {runs}."
        return f"Slower than in {runs}: {listed([_words(stage) for stage in self.slower])}."

    @overload
    def __getitem__(self, index: int) -> Stage: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Stage, ...]: ...
    def __getitem__(self, index: int | slice) -> Stage | tuple[Stage, ...]:
        return self._stages[index]

    def __len__(self) -> int:
        return len(self._stages)

    def __repr__(self) -> str:
        head = ["stage", "queue", "waiting", "usually", "running", "usually", "slower by"]
        rows = [
            [
                *(one_line(text, 40) for text in (s.name, s.queue)),
                *map(span, (s.waiting, s.usual_waiting, s.running, s.usual_running)),
                f"{s.ratio:.1f}×",
            ]
            for s in self._stages[:_STAGES_SHOWN]
        ]
        return f"{self.summary}\n\n{text_table([head, *rows])}" if rows else self.summary


def _words(stage: Stage) -> str:
    def lost(times: tuple[str, timedelta, timedelta]) -> timedelta:
        return times[1] - times[2]

    verb, now, usual = max(
        ("ran", stage.running, stage.usual_running),
        ("waited", stage.waiting, stage.usual_waiting),
        key=lost,
    )
    return f"{one_line(stage.name or stage.queue, 60)} {verb} {span(now)} (usually {span(usual)})"
