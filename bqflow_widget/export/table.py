"""Jobs, or a list of flows, as a pandas table. A notebook keeps one, so it is masked."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any, get_args

from bqflow_widget.export.data_columns import TEXT, data_columns
from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT, Job, State
from bqflow_widget.flow.job_context import contexts_of
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.redaction import mask_job
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.timing.phases import PHASES
from bqflow_widget.flow.verdict.error_groups import error_pattern, group_id, pattern_words
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST
from bqflow_widget.flow.wording import STATE_WORDS

if TYPE_CHECKING:
    import pandas

TIME = "datetime64[us, UTC]"
LENGTH = "timedelta64[us]"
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
_CONTEXT_COLUMNS = {"critical": "boolean", "cause": TEXT, "root": TEXT}
_LATER_COLUMNS = {"worker": TEXT, "deferrals": "Int64", "trace_id": TEXT}
_UNKNOWN_WHEN_ABSENT = {"attempts", "max_attempts", "priority", "progress", "deferrals"}
_FLOW_COLUMNS = {
    **dict.fromkeys(["root", "name", "queue"], TEXT),
    "status": "category",
    **dict.fromkeys(["cause", "detail", "error", "error_group", "error_message", "headline"], TEXT),
    **dict.fromkeys(["tolerated", "deleted_failures"], "int64"),
    **dict.fromkeys(["created_at", "expires_at"], TIME),
    **dict.fromkeys(["age", "duration", "time_left"], LENGTH),
    "queues": "object",
}


def pandas_module() -> ModuleType:
    return require("pandas", extra="pandas", needed_by="to_pandas()")


def jobs_frame(
    jobs: Sequence[Job],
    flows: Sequence[Analysis | None],
    paths: Sequence[str],
    matches: Sequence[Match] | None = None,
) -> "pandas.DataFrame":
    """A row for each job, by key. `flows` has the flow of each, where that is known."""
    pd = pandas_module()
    masked, contexts = list(map(mask_job, jobs)), contexts_of(jobs, flows)
    columns: dict[str, Any] = {}

    def add(name: str, values: list[Any], dtype: Any) -> None:
        columns[name] = pd.Series(values, dtype=dtype)

    def add_fields(dtypes: Mapping[str, Any]) -> None:
        for name, dtype in dtypes.items():
            value, unknown = attrgetter(name), ABSENT if name in _UNKNOWN_WHEN_ABSENT else ()
            add(name, [None if job.state in unknown else value(job) for job in masked], dtype)

    add_fields(_COLUMNS | {"state": pd.CategoricalDtype(get_args(State))})
    for phase in PHASES:
        add(f"time_{phase}", [each.times.get(phase) for each in contexts], LENGTH)
    for name, dtype in _CONTEXT_COLUMNS.items():
        add(name, list(map(attrgetter(name), contexts)), dtype)
    patterns = list(map(_error_pattern, jobs))
    for name, convert in (("error_group", group_id), ("error_message", pattern_words)):
        converted = {pattern: convert(pattern) for pattern in set(patterns) if pattern}
        add(name, list(map(converted.get, patterns)), TEXT)
    add("errors", [tuple(failure.error for failure in job.failures) for job in masked], "object")
    add_fields(_LATER_COLUMNS)
    add("progress_detail", list(map(_progress_detail, masked)), "object")
    for name in () if matches is None else Match._fields:
        add(name, list(map(attrgetter(name), matches or ())), TEXT)
    for column in data_columns(jobs, paths):
        add(*column)
    frame: pandas.DataFrame = pd.DataFrame(columns)
    frame.index = pd.Index([job.key for job in jobs], dtype=TEXT, name="key")
    return frame


def flows_frame(flows: Sequence[FlowSummary]) -> "pandas.DataFrame":
    pd = pandas_module()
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


def _error_pattern(job: Job) -> str:
    return error_pattern(job) if job.error or job.pending_failure or job.stack else ""


def _progress_detail(job: Job) -> Any:
    """Progress that is an object is kept as its JSON text."""
    if job.progress_message and job.progress_message.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(job.progress_message)
    return job.progress_message
