"""The public face of a difference between two flows."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any, overload

from bqflow_widget.export.diff_picture import draw_diff
from bqflow_widget.export.disk import PathLike, text_or_file
from bqflow_widget.export.display import picture_bundle
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.diff.compare import JobChange, compare
from bqflow_widget.flow.diff.wording import change_table, is_empty, summarise
from bqflow_widget.flow.graph import Edge
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Blocker, Verdict


class FlowDiff:
    """What differs between two flows; false if nothing does. A notebook shows a picture.

    Get one from `before.diff(after)`.
    """

    def __init__(self, before: Analysis, after: Analysis) -> None:
        self._difference = compare(before, after)

    @property
    def same_flow(self) -> bool:
        """True for two readings of one flow; false for two runs, matched by place and name."""
        return self._difference.same_flow

    @property
    def matches(self) -> Mapping[str, str]:
        """For each job that is in both: from its earlier key to its later one."""
        return MappingProxyType(self._difference.matches)

    @property
    def added(self) -> tuple[Job, ...]:
        return self._difference.added

    @property
    def gone(self) -> tuple[Job, ...]:
        return self._difference.gone

    @property
    def changed(self) -> tuple[JobChange, ...]:
        """New failures first, then recoveries, what slowed most, and other changes of state."""
        return self._difference.changed

    @property
    def began_failing(self) -> tuple[JobChange, ...]:
        return tuple(change for change in self.changed if change.began_failing)

    @property
    def slower(self) -> tuple[JobChange, ...]:
        """The jobs that ran at least half as long again, and 100 ms longer; the worst first."""
        slower = (change for change in self.changed if change.slower_by > timedelta())
        return tuple(sorted(slower, key=lambda change: -change.slower_by))

    @property
    def links_added(self) -> tuple[Edge, ...]:
        return self._difference.links_added

    @property
    def links_gone(self) -> tuple[Edge, ...]:
        """With the earlier flow's keys."""
        return self._difference.links_gone

    @property
    def verdict_before(self) -> Verdict:
        return self._difference.before.verdict

    @property
    def verdict_after(self) -> Verdict:
        return self._difference.after.verdict

    @property
    def blockers_added(self) -> tuple[Blocker, ...]:
        return self._difference.blockers_added

    @property
    def blockers_gone(self) -> tuple[Blocker, ...]:
        return self._difference.blockers_gone

    @property
    def summary(self) -> str:
        return summarise(self._difference)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with no payloads."""
        return {
            "summary": self.summary,
            "same_flow": self.same_flow,
            "status_before": self.verdict_before.status,
            "status_after": self.verdict_after.status,
            "blockers_added": [_blocker(blocker) for blocker in self.blockers_added],
            "blockers_gone": [_blocker(blocker) for blocker in self.blockers_gone],
            "added": [_job(job) for job in self.added],
            "gone": [_job(job) for job in self.gone],
            "changed": [_change(change) for change in self.changed],
            "links_added": [link._asdict() for link in self.links_added],
            "links_gone": [link._asdict() for link in self.links_gone],
        }

    @overload
    def to_svg(self, path: None = None) -> str: ...
    @overload
    def to_svg(self, path: PathLike) -> Path: ...
    def to_svg(self, path: PathLike | None = None) -> str | Path:
        """The later flow with its changes marked: as text, or written to `path`."""
        return text_or_file(draw_diff(self._difference), path)

    def __bool__(self) -> bool:
        return not is_empty(self._difference)

    def __repr__(self) -> str:
        table = change_table(self._difference)
        return f"{self.summary}\n\n{text_table(table)}" if table[1:] else self.summary

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        table = change_table(self._difference)
        return picture_bundle(repr(self), self.to_svg(), self.summary, table, lead=False)


def _blocker(blocker: Blocker) -> dict[str, Any]:
    return {"cause": blocker.cause, "message": blocker.message, "keys": list(blocker.keys)}


def _job(job: Job) -> dict[str, Any]:
    names = ("key", "name", "queue", "state", "attempts", "error")
    seconds = None if job.duration is None else job.duration.total_seconds()
    return {**{name: getattr(job, name) for name in names}, "seconds": seconds}


def _change(change: JobChange) -> dict[str, Any]:
    return {
        "before": _job(change.before),
        "after": _job(change.after),
        "fields": list(change.fields),
        "description": change.description,
        "began_failing": change.began_failing,
        "slower_by_seconds": change.slower_by.total_seconds(),
    }
