"""The public face of a critical path."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any, overload

from bqflow_widget.export.disk import PathLike, text_or_file
from bqflow_widget.export.display import picture_bundle
from bqflow_widget.export.gantt import draw_gantt
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.timing.critical_path import Step, find_critical_path, step_table
from bqflow_widget.flow.timing.phases import Phase
from bqflow_widget.view.timing_chart import TimingChart


class CriticalPath(Sequence[Step]):
    """The jobs that set a flow's duration, in running order. A notebook shows a Gantt chart.

    Get one from `flow.critical_path()`.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._path = find_critical_path(analysis)

    @property
    def duration(self) -> timedelta:
        """From creation to the last job's end; if it has not ended, to when the flow was read."""
        return sum(self.totals.values(), timedelta())

    @property
    def totals(self) -> Mapping[Phase, timedelta]:
        """The duration, split by what the path was doing. Each moment counts once."""
        return MappingProxyType(self._path.totals)

    @property
    def summary(self) -> str:
        return self._path.summary

    @overload
    def to_svg(self, path: None = None) -> str: ...
    @overload
    def to_svg(self, path: PathLike) -> Path: ...
    def to_svg(self, path: PathLike | None = None) -> str | Path:
        """The Gantt chart of the whole flow: as text, or written to `path`."""
        return text_or_file(draw_gantt(TimingChart(self._analysis)), path)

    def __len__(self) -> int:
        return len(self._path.steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Step, ...]: ...
    def __getitem__(self, index: int | slice) -> Step | tuple[Step, ...]:
        return self._path.steps[index]

    def __eq__(self, other: object) -> bool:
        return self._path == other._path if isinstance(other, CriticalPath) else NotImplemented

    def __repr__(self) -> str:
        return f"{self.summary}\n\n{text_table(self._table())}"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return picture_bundle(repr(self), self.to_svg(), self.summary, self._table(), lead=True)

    def _table(self) -> list[list[str]]:
        return step_table(self._path, self._analysis.graph.jobs)
