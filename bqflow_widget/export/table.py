"""A flow, or a list of flows, as a pandas table. A notebook keeps one, so it is masked."""

import json
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any, get_args

from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT, Job, State
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.redaction import mask_job
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.timing.critical_path import find_critical_path, split
from bqflow_widget.flow.timing.phases import PHASES, Timing
from bqflow_widget.flow.verdict.error_groups import error_groups, error_text
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST
from bqflow_widget.flow.wording import STATE_WORDS

if TYPE_CHECKING:
    import pandas

TIME = "datetime64[us, UTC]"
LENGTH = "timedelta64[us]"
# Kept in Python, because Arrow, which pandas prefers, refuses text with a lone surrogate.
TEXT = "string[python]"
_COLUMNS = {
    **dict.fromkeys(["id", "queue", "name"], TEXT),
    "state": "category",
    **dict.fromkeys(["parent", "error"], TEXT),
    **dict.fromkeys(["attempts", "max_attempts", "priority"], "Int64"),
    "progress": "Float64",
    **dict.fromkeys(["created_at", "due_at", "started_at", "finished_at"], TIME),
    "duration": LENGTH,
    **dict.fromkeys(["children", "depends_on", "data", "result"], "object"),
}
_UNKNOWN_WHEN_ABSENT = {"attempts", "max_attempts", "priority", "progress"}
_FLOW_COLUMNS = {
    **dict.fromkeys(["root", "name", "queue"], TEXT),
    "status": "category",
    **dict.fromkeys(["cause", "detail", "error", "error_group", "headline"], TEXT),
    **dict.fromkeys(["tolerated", "deleted_failures"], "int64"),
    **dict.fromkeys(["created_at", "expires_at"], TIME),
    **dict.fromkeys(["age", "time_left"], LENGTH),
    "queues": "object",
}


class _JobTable:
    """A row for each job, with the columns that need no flow."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        pd = self._pd = require("pandas", extra="pandas", needed_by="to_pandas()")
        self._index = pd.Index([job.key for job in jobs], dtype=TEXT, name="key")
        self._columns: dict[str, Any] = {}
        for name, dtype in (_COLUMNS | {"state": pd.CategoricalDtype(get_args(State))}).items():
            value, unknown = attrgetter(name), ABSENT if name in _UNKNOWN_WHEN_ABSENT else ()
            self.add(name, [None if job.state in unknown else value(job) for job in jobs], dtype)

    def add(self, name: str, values: list[Any], dtype: Any) -> None:
        self._columns[name] = self._pd.Series(values, index=self._index, dtype=dtype)

    def frame(self) -> "pandas.DataFrame":
        frame: pandas.DataFrame = self._pd.DataFrame(self._columns)
        return frame


def matches_frame(found: Sequence[tuple[Job, Match]]) -> "pandas.DataFrame":
    table = _JobTable([mask_job(job) for job, _ in found])
    table.add("worker", [job.worker for job, _ in found], TEXT)
    for name in Match._fields:
        table.add(name, [getattr(match, name) for _, match in found], TEXT)
    return table.frame()


def data_frame(analysis: Analysis) -> "pandas.DataFrame":
    jobs = list(analysis.graph.jobs.values())
    masked = list(map(mask_job, jobs))
    table = _JobTable(masked)
    add = table.add
    timing = Timing(analysis.graph)
    splits = [split(segments) if segments else {} for segments in map(timing.segments, jobs)]
    for phase in PHASES:
        add(f"time_{phase}", [lengths.get(phase) for lengths in splits], LENGTH)
    critical = {step.key for step in find_critical_path(analysis).steps}
    add("critical", [job.key in critical for job in jobs], "bool")
    causes = {key: each.cause for each in reversed(analysis.verdict.blockers) for key in each.keys}
    add("cause", [causes.get(job.key) for job in jobs], TEXT)
    add("root", [analysis.snapshot.root] * len(jobs), TEXT)
    groups = error_groups(job for job in jobs if error_text(job))
    group_of = {key: group for group in groups for key in group.keys}
    in_order = [group_of.get(job.key) for job in jobs]
    add("error_group", [group and group.id for group in in_order], TEXT)
    add("error_message", [group and group.message for group in in_order], TEXT)
    add("errors", [tuple(failure.error for failure in job.failures) for job in masked], "object")
    add("worker", [job.worker for job in jobs], TEXT)
    add("deferrals", [None if job.state in ABSENT else job.deferrals for job in jobs], "Int64")
    add("progress_detail", list(map(_progress_detail, masked)), "object")
    return table.frame()


def flows_frame(flows: Sequence[FlowSummary]) -> "pandas.DataFrame":
    pd = require("pandas", extra="pandas", needed_by="to_pandas()")
    dtypes = _FLOW_COLUMNS | {"status": pd.CategoricalDtype(STATUSES_WORST_FIRST, ordered=True)}
    columns = {
        name: pd.Series(list(map(attrgetter(name), flows)), dtype=dtype)
        for name, dtype in dtypes.items()
    }
    columns["jobs"] = pd.Series([sum(flow.counts.values()) for flow in flows], dtype="int64")
    for state, word in STATE_WORDS.items():
        counts = [flow.counts.get(state, 0) for flow in flows]
        columns[f"jobs_{word}"] = pd.Series(counts, dtype="int64")
    frame: pandas.DataFrame = pd.DataFrame(columns)
    return frame


def _progress_detail(job: Job) -> Any:
    """Progress that is an object is kept as its JSON text."""
    if job.progress_message and job.progress_message.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(job.progress_message)
    return job.progress_message
