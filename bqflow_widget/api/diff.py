"""The public face of a difference between two flows."""

from pathlib import Path
from typing import Any, overload

from bqflow_widget.export.diff_picture import draw_diff
from bqflow_widget.export.disk import PathLike, text_or_file
from bqflow_widget.export.display import picture_bundle
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.diff.compare import Difference, JobChange
from bqflow_widget.flow.diff.wording import change_table, is_empty, summarise
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.verdict.values import Blocker


class FlowDiff(Difference):
    """What differs between two flows; false if nothing does. A notebook shows a picture.

    Get one from `before.diff(after)`.
    """

    @property
    def summary(self) -> str:
        return summarise(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with no payloads."""
        return {
            "summary": self.summary,
            "same_flow": self.same_flow,
            "related": self.related,
            "status_before": self.verdict_before.status,
            "status_after": self.verdict_after.status,
            "blockers_added": [_blocker(blocker) for blocker in self.blockers_added],
            "blockers_gone": [_blocker(blocker) for blocker in self.blockers_gone],
            "added": [_job(job) for job in self.added],
            "gone": [_job(job) for job in self.gone],
            "changed": [_change(change) for change in self.changed],
            "happened": {key: list(each) for key, each in self.happened.items()},
            "links_added": [link._asdict() for link in self.links_added],
            "links_gone": [link._asdict() for link in self.links_gone],
        }

    @overload
    def to_svg(self, path: None = None) -> str: ...
    @overload
    def to_svg(self, path: PathLike) -> Path: ...
    def to_svg(self, path: PathLike | None = None) -> str | Path:
        """The later flow with its changes marked: as text, or written to `path`."""
        return text_or_file(draw_diff(self), path)

    def __bool__(self) -> bool:
        return not is_empty(self)

    def __repr__(self) -> str:
        table = change_table(self)
        return f"{self.summary}\n\n{text_table(table)}" if table[1:] else self.summary

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        table = change_table(self)
        return picture_bundle(repr(self), self.to_svg(), self.summary, table, lead=False)


def _blocker(blocker: Blocker) -> dict[str, Any]:
    return {"cause": blocker.cause, "message": blocker.message, "keys": list(blocker.keys)}


def _job(job: Job) -> dict[str, Any]:
    names = ("key", "name", "queue", "state", "attempts")
    seconds = None if job.duration is None else job.duration.total_seconds()
    error = job.error and mask_credentials(job.error)
    return {**{name: getattr(job, name) for name in names}, "error": error, "seconds": seconds}


def _change(change: JobChange) -> dict[str, Any]:
    return {
        "before": _job(change.before),
        "after": _job(change.after),
        "fields": list(change.fields),
        "description": change.description,
        "began_failing": change.began_failing,
        "slower_by_seconds": change.slower_by.total_seconds(),
        "phase": change.phase,
    }
